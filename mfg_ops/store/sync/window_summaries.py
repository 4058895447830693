"""Summarization of the source's readings for many windows, in batches whose memory is bounded."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd

from mfg_ops.config.sensors import SensorConfig
from mfg_ops.errors import DataError
from mfg_ops.preprocessing.arrays import FloatArray
from mfg_ops.sensors.features import RecordWindows, SummaryKey, concatenate_summaries, get_max_gap, list_features
from mfg_ops.sensors.readings import MICROSECOND, ReadingGroup, build_series
from mfg_ops.sensors.statistics import SUMMARY_LENGTH, GapEstimate, estimate_max_gap
from mfg_ops.store.source.sensors import SensorSource, TimeRange
from mfg_ops.store.source.table import UNIX_EPOCH

TARGET_BATCH_VALUES = 3_000_000  # The times and values of the readings of one batch.
MAX_BATCH_VALUES = 2 * TARGET_BATCH_VALUES
MAX_WINDOW_VALUES = 40_000_000  # The limit for the windows of a single record.
FIRST_BATCH_SIZE = 500
MAX_BATCH_GROWTH = 8
MAX_TIME_RANGES = 256
MIN_SETTLED_GAP_COUNT = 1_000  # An estimate of `max_gap` from fewer intervals is replaced when twice as many exist.
DEFAULT_WINDOW_LENGTH = timedelta(hours=1)


class _Batch(NamedTuple):
    """Consecutive rows of a frame of windows, with the readings in those windows and in `lookback` before them."""

    rows: pd.DataFrame
    windows: RecordWindows
    lookback: float
    groups: list[ReadingGroup]


@dataclass
class WindowSummarizer:
    """Reads and summarizes the readings of `source` up to `as_of`.

    It adds what it finds to `summary_keys` and `gap_estimates`.
    """

    source: SensorSource
    as_of: datetime
    summary_keys: list[SummaryKey]
    gap_estimates: dict[str, GapEstimate]
    reading_count: int = 0
    _has_estimated_gaps: bool = False

    def summarize_windows(self, windows: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, FloatArray]]:
        """Yield batches of `windows`, which has the source's `window_types`, with their `concatenate_summaries`.

        Each batch is sized from the readings of the previous one. The windows should be sorted by time.
        """
        self._add_summary_keys(self._list_configured_keys())
        windows = self.source.normalize_join_values(windows).fillna({"time": np.inf})
        if windows.empty:
            return
        # The source sends the next batch while this thread summarizes the current one.
        with ThreadPoolExecutor(1) as executor:
            future = executor.submit(self._fetch_batch, windows[:FIRST_BATCH_SIZE], self._get_lookback())
            while len(windows):
                batch = future.result()
                remaining_windows = windows[len(batch.rows) :]
                reading_count = sum(len(group.times) for group in batch.groups)
                if len(remaining_windows):
                    next_windows = remaining_windows[: self._get_next_size(len(batch.rows), reading_count)]
                    future = executor.submit(self._fetch_batch, next_windows, self._get_lookback())
                cells = self._summarize_batch(batch)
                if self.source.config.has_interval and self._get_lookback() > batch.lookback:
                    future = executor.submit(self._fetch_batch, batch.rows, self._get_lookback())
                    continue
                self.reading_count += reading_count
                windows = remaining_windows
                yield batch.rows, cells

    def _get_next_size(self, window_count: int, reading_count: int) -> int:
        reading_values = reading_count * (1 + len(self.source.value_columns))
        summary_values = window_count * len(self.summary_keys) * SUMMARY_LENGTH
        growth = TARGET_BATCH_VALUES / max(reading_values, summary_values, 1)
        return math.ceil(window_count * min(growth, MAX_BATCH_GROWTH))

    def _fetch_batch(self, rows: pd.DataFrame, lookback: float) -> _Batch:
        """Fetch the readings of `rows`, or of fewer of its first rows if they exceed MAX_BATCH_VALUES."""
        source = self.source
        keys = list(map(tuple, rows[source.join_names].to_numpy()))
        windows = RecordWindows(source.config, keys, rows["time"].to_numpy(), rows["start"].to_numpy())
        max_row_count = (MAX_BATCH_VALUES if len(rows) > 1 else MAX_WINDOW_VALUES) // (1 + len(source.value_columns))
        time_ranges = _merge_time_ranges(windows, lookback, (self.as_of - UNIX_EPOCH) / MICROSECOND)
        groups = source.fetch_groups(windows.codes_by_key, time_ranges, max_row_count)
        if groups is not None:
            return _Batch(rows, windows, lookback, groups)
        if len(rows) == 1:
            raise DataError(
                f"{source.config_key}: the readings of one record have over {MAX_WINDOW_VALUES:,} values. "
                'Use shorter "windows" or fewer "columns", or average the readings in a "query".'
            )
        return self._fetch_batch(rows[: math.ceil(len(rows) / MAX_BATCH_GROWTH)], lookback)

    def _summarize_batch(self, batch: _Batch) -> FloatArray:
        config = self.source.config
        estimates = self.gap_estimates
        windows = batch.windows
        summaries: dict[SummaryKey, FloatArray] = {}
        for series in build_series(batch.groups, config, windows.codes_by_key):
            stored = estimates.get(series.name)
            if stored is None or (stored.gap_count < MIN_SETTLED_GAP_COUNT and not self._has_estimated_gaps):
                estimate = estimate_max_gap(series, config)
                if estimate and (stored is None or estimate.gap_count >= 2 * stored.gap_count):
                    estimates[series.name] = stored = estimate
            series_summaries = windows.summarize_series(series, get_max_gap(config, stored.max_gap if stored else None))
            self._add_summary_keys(list(series_summaries))
            summaries |= series_summaries
        self._has_estimated_gaps = True
        return concatenate_summaries(summaries, self.summary_keys, len(batch.rows))

    def _get_lookback(self) -> float:
        """Return the microseconds before a window's start in which a reading that holds at the start can be."""
        config = self.source.config
        # Before the first estimate, this lets it see a series that is slower than the windows are long.
        initial_lookback = 2 * get_longest_window(config)
        gaps = [estimate.max_gap for estimate in self.gap_estimates.values()]
        return get_max_gap(config, max(gaps, default=initial_lookback / MICROSECOND))

    def _list_configured_keys(self) -> list[SummaryKey]:
        """Return the keys that are known without reading: those of named measurements, if there are no phases."""
        config = self.source.config
        names = config.columns if config.tags else self.source.value_columns
        if config.phase:
            return []
        return [SummaryKey(name, label, "") for name in names for label in config.window_lengths]

    def _add_summary_keys(self, keys: list[SummaryKey]) -> None:
        known_keys = set(self.summary_keys)
        self.summary_keys.extend(key for key in keys if key not in known_keys)
        list_features(self.source.name, self.source.config, self.summary_keys)  # It limits their number.


def get_longest_window(config: SensorConfig) -> timedelta:
    """Return the length of the longest window, or DEFAULT_WINDOW_LENGTH if the windows have no fixed length."""
    return max(length or DEFAULT_WINDOW_LENGTH for length in config.window_lengths.values())


def _merge_time_ranges(windows: RecordWindows, margin: float, latest_time: float) -> list[TimeRange]:
    """Return up to MAX_TIME_RANGES sorted ranges with all windows, and `margin` before each, up to `latest_time`."""
    all_bounds = list(windows.bounds_by_label.values())
    starts = np.min([bounds.starts for bounds in all_bounds], axis=0) - margin
    order = np.argsort(starts)
    starts = starts[order]
    ends = np.maximum.accumulate(all_bounds[0].ends[order]).clip(max=latest_time)
    gaps = starts[1:] - ends[:-1]
    longest_gaps = np.argsort(gaps)[1 - MAX_TIME_RANGES :]
    splits = np.sort(longest_gaps[gaps[longest_gaps] > 0])
    return list(zip(starts[np.append(0, splits + 1)], ends[np.append(splits, -1)], strict=True))
