"""Incremental computation of a sensor's window features.

A sync summarizes the windows that are new. To find late and corrected readings, it also checks the recent windows and,
in a nightly run, the next part of the older ones. It stores only the summaries that changed.
"""

import logging
import math
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
from psycopg2.sql import SQL, Composable, Identifier

from mfg_ops.preprocessing.arrays import FloatArray, IntArray
from mfg_ops.sensors.features import (
    is_summary_selected,
    list_features,
)
from mfg_ops.sensors.statistics import FIRST_TIME_INDEX, ROW_COUNT_INDEX
from mfg_ops.store.database import Database, compose, join_identifiers
from mfg_ops.store.repositories import window_features
from mfg_ops.store.repositories.records import Snapshot
from mfg_ops.store.repositories.window_features import SensorState
from mfg_ops.store.source.sensors import SensorSource
from mfg_ops.store.sync.record_comparison import list_recent_keys
from mfg_ops.store.sync.record_layouts import SensorColumns
from mfg_ops.store.sync.window_summaries import WindowSummarizer, get_longest_window

logger = logging.getLogger(__name__)

NIGHTLY_RECENT_PERIOD = timedelta(days=3)
SCORING_RECENT_PERIOD = timedelta(hours=6)
MAX_FULL_COMPARISON_READINGS = 1_000_000
PART_READINGS = 250_000  # With more readings, the older windows are divided into parts of this many,
MAX_PART_COUNT = 100  # but into no more parts than this.
PART_SPAN_FACTOR = 4  # A part consists of interleaved time spans, each this many times as long as the longest window.
MAX_SELECTED_KEYS = 20_000  # If more rows have changed recently, all windows are checked.
MIN_REMAINING_FRACTION = 0.5
RELATIVE_TOLERANCE = 1e-9
ABSOLUTE_TOLERANCE = 1e-12  # As a fraction of the largest statistic of the summary.


@dataclass(frozen=True)
class WindowSynchronizer:
    """Updates the summaries of one sensor, and its `state`, for the records up to `as_of`."""

    store: Database
    source: SensorSource
    state: SensorState
    record_key: Composable
    as_of: datetime

    def sync_changes(self, config_hash: str, previous: Snapshot | None, is_nightly: bool) -> SensorColumns:
        """Update the summaries in the current transaction. `previous` is the argument of a `SensorUpdater`."""
        state = self.state
        has_same_config = state.config_hash == config_hash
        selection = self._compose_selection(previous, is_nightly) if previous and has_same_config else None
        windows = self._fetch_windows(selection or SQL("true"))
        logger.info("Summarizing %d windows of %s", len(windows), self.source.config_key)
        summarizer = WindowSummarizer(self.source, self.as_of, state.summary_keys, state.gap_estimates)
        changed_ids = [self._store_batch(batch, cells) for batch, cells in summarizer.summarize_windows(windows)]
        if (is_nightly or selection is None) and len(windows):
            state.readings_per_window = summarizer.reading_count / len(windows)
        state.reconciliation_count += int(is_nightly and selection is not None)
        state.config_hash = config_hash
        state.as_of = self.as_of
        window_features.save_sensor_state(self.store, state)
        return self._build_columns(changed_ids if has_same_config else None)

    @property
    def _table_name(self) -> str:
        """The temporary table with the key and the window of each selected record."""
        return f"record_windows_{self.state.id}"

    def _compose_selection(self, previous: Snapshot, is_nightly: bool) -> Composable | None:
        """Return the condition on `record_windows` for the windows to summarize, or None for all of them."""
        source = self.source
        since = (self.state.as_of or self.as_of) - (NIGHTLY_RECENT_PERIOD if is_nightly else SCORING_RECENT_PERIOD)
        keys = list_recent_keys(self.store, previous, since, MAX_SELECTED_KEYS)
        reading_count = self.state.readings_per_window * previous.row_count
        part_count = min(math.ceil(reading_count / PART_READINGS), MAX_PART_COUNT)
        if len(keys) == MAX_SELECTED_KEYS or (is_nightly and reading_count <= MAX_FULL_COMPARISON_READINGS):
            return None
        # Other records can have the same window as one of `keys`, and must get the same features.
        selection = compose(
            "time > {since} OR ({names}) IN (SELECT {names} FROM record_windows WHERE key = ANY({keys}::text[]))",
            since=since,
            names=join_identifiers([*source.join_names, *(["time"] if source.is_limited_by_record_time else [])]),
            keys=keys,
        )
        if not is_nightly:
            return selection
        if source.is_limited_by_record_time:
            span_seconds = PART_SPAN_FACTOR * get_longest_window(source.config).total_seconds()
            part = compose("floor(date_part('epoch', time) / {seconds})::bigint", seconds=span_seconds)
        else:
            part = compose("abs(hashtext(concat({names}))::bigint)", names=join_identifiers(source.join_names))
        return compose(
            "{selection} OR {part} % {part_count} = {part_index}",
            selection=selection,
            part=part,
            part_count=part_count,
            part_index=self.state.reconciliation_count % part_count,
        )

    def _fetch_windows(self, selection: Composable) -> pd.DataFrame:
        """Copy the records that satisfy `selection` to `_table_name`. Return their distinct windows, newest first."""
        source = self.source
        table = Identifier(self._table_name)
        source_query = compose(
            """WITH record_windows AS NOT MATERIALIZED ({windows})
               SELECT key, ('x' || left(md5(record_send(ROW({names}))), 16))::bit(64)::bigint, {names}
               FROM record_windows WHERE {selection}""",
            windows=source.compose_window_query(self.record_key, self.as_of),
            names=join_identifiers(source.window_types),
            selection=selection,
        )
        definitions = ['key text COLLATE "C", window_id bigint, time timestamptz, start timestamptz']
        definitions += [f'{name} text COLLATE "C"' for name in source.join_names]
        self.store.execute("DROP TABLE IF EXISTS pg_temp.{table}", table=table)
        self.store.copy_to_temp_table(self._table_name, ", ".join(definitions), source.records.database, source_query)
        query = compose(
            "SELECT window_id, {values} FROM {table} AS windows ORDER BY windows.time DESC, {order}",
            values=source.compose_window_values(),
            table=table,
            order=join_identifiers([*source.join_names, "window_id"]),
        )
        return self.store.fetch_frame(query, {"window_id": "int64"} | source.window_types).drop_duplicates("window_id")

    def _store_batch(self, batch: pd.DataFrame, cells: FloatArray) -> IntArray:
        """Store the summaries of the new windows and of the stored windows that changed, and return their ids."""
        window_ids = batch["window_id"].to_numpy(dtype=np.int64)
        is_changed = np.ones(len(batch), dtype=bool)
        if self.state.as_of:
            old_cells, is_stored = window_features.load_summaries(self.store, self.state, window_ids)
            is_unselected = [not is_summary_selected(key, self.source.config) for key in self.state.summary_keys]
            is_retained = np.array(is_unselected, dtype=bool) | _find_expired_summaries(old_cells, cells)
            cells[is_retained] = old_cells[is_retained]
            is_changed = ~is_stored | _find_changed_windows(old_cells, cells)
            window_features.delete_summaries(self.store, self.state, window_ids[is_stored & is_changed])
        window_features.insert_summaries(self.store, self.state, window_ids[is_changed], cells[is_changed])
        return window_ids[is_changed]

    def _build_columns(self, changed_ids: list[IntArray] | None) -> SensorColumns:
        """Return the features as SQL. `changed_ids` is None if the stored rows have the features of another config."""
        table = Identifier(self._table_name)
        alias = Identifier(f"sensor_{self.state.id}")
        values = {
            feature.name: compose(
                "coalesce(nullif({alias}.cells[{subscript}], 'NaN'), {default})",
                alias=alias,
                subscript=feature.cell_index + 1,
                default=feature.default,
            )
            for feature in list_features(self.source.name, self.source.config, self.state.summary_keys)
        }
        # The concatenation fetches an array that is stored out of line once, instead of once for each subscript.
        join = compose(
            """LEFT JOIN {table} ON {table}.key = snapshot_row.key LEFT JOIN LATERAL (
                   SELECT cells || '{{}}'::float8[] AS cells FROM window_summaries
                   WHERE sensor_id = {sensor_id} AND window_id = {table}.window_id OFFSET 0
               ) AS {alias} ON true""",
            table=table,
            sensor_id=self.state.id,
            alias=alias,
        )
        checked_keys = compose("SELECT key FROM {table}", table=table)
        changed_keys = checked_keys
        if changed_ids is not None:
            id_array = window_features.format_array(np.concatenate([np.zeros(0, int), *changed_ids]))
            template = "{query} WHERE window_id = ANY({id_array}::bigint[])"
            changed_keys = compose(template, query=checked_keys, id_array=id_array)
        return SensorColumns(values, join, changed_keys, checked_keys)


def _find_expired_summaries(old_cells: FloatArray, new_cells: FloatArray) -> np.ndarray:
    """Return the mask, of shape (n_windows, n_keys), of the summaries whose readings the source has aged out.

    Retention removes the oldest readings first, and downsampling removes most of them. Any other loss is a correction.
    """
    old_counts = np.nan_to_num(old_cells[:, :, ROW_COUNT_INDEX])
    new_counts = np.nan_to_num(new_cells[:, :, ROW_COUNT_INDEX])
    has_first_reading = new_cells[:, :, FIRST_TIME_INDEX] <= old_cells[:, :, FIRST_TIME_INDEX]
    return (new_counts < old_counts) & (~has_first_reading | (new_counts <= MIN_REMAINING_FRACTION * old_counts))


def _find_changed_windows(old_cells: FloatArray, new_cells: FloatArray) -> np.ndarray:
    """Return the mask of the windows whose summaries differ by more than the rounding errors of another batch."""
    old_statistics = old_cells[:, :, :ROW_COUNT_INDEX]
    scales = np.abs(np.nan_to_num(old_statistics)).max(axis=2, keepdims=True)
    is_equal = np.isclose(
        new_cells[:, :, :ROW_COUNT_INDEX], old_statistics, RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE * scales, True
    )
    return ~is_equal.all(axis=(1, 2))
