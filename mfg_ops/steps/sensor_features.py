"""The window features of a record table: their part of the table's sync, and of `mfg-ops check`."""

from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from mfg_ops.config import PlantConfig
from mfg_ops.config.sensors import Statistic
from mfg_ops.errors import DataError, raise_if_problems
from mfg_ops.limits import MAX_COLUMNS
from mfg_ops.pipeline import StepContext, compute_digest
from mfg_ops.sensors.features import list_features
from mfg_ops.sensors.statistics import ROW_COUNT_INDEX
from mfg_ops.store.database import Database
from mfg_ops.store.repositories import window_features
from mfg_ops.store.repositories.records import Snapshot, require_latest_snapshot
from mfg_ops.store.repositories.window_features import SensorState
from mfg_ops.store.source import SourceTable
from mfg_ops.store.source.sensors import SensorSource
from mfg_ops.store.sync.record_layouts import SensorColumns
from mfg_ops.store.sync.records import RecordSynchronizer
from mfg_ops.store.sync.window_features import WindowSynchronizer
from mfg_ops.store.sync.window_summaries import WindowSummarizer

# A change of these keys changes the meaning of a feature without changing its name, so the stored ones cannot be kept.
DEFINITION_KEYS = {"join", "start", "delay", "phase"}
CHECKED_RECORD_COUNT = 200


def sync_sensors(
    context: StepContext, synchronizer: RecordSynchronizer, previous: Snapshot | None
) -> list[SensorColumns]:
    """Update the window summaries of the table `context.name`, as a `SensorUpdater`, and return its features."""
    config = context.config
    sensor_columns = []
    for name in config.tables[context.name].sensors:
        state = find_sensor_state(context.store, config, context.name, name)
        if state is None:
            definition_hash = _compute_definition_hash(config, context.name, name)
            state = window_features.create_sensor_state(context.store, context.name, name, definition_hash)
        if state.as_of and previous and previous.is_partial:
            # The recent windows are those since the last full sync, however many scoring runs have followed it.
            full_snapshot = require_latest_snapshot(context.store, context.name, include_partial=False)
            state.as_of = min(state.as_of, full_snapshot.as_of)
        sensor_columns.append(_sync_sensor(context, synchronizer, name, state, previous))
    feature_names = [name for columns in sensor_columns for name in columns.values]
    _validate_feature_names(context.name, synchronizer.source, feature_names)
    return sensor_columns


def sync_recent_sensors(
    context: StepContext, synchronizer: RecordSynchronizer, previous: Snapshot
) -> list[SensorColumns] | None:
    """Update the recent window summaries in a partial sync, and return only the features that `previous` has.

    The result is None if the config of a sensor differs from that of its last sync.
    """
    sensor_columns = []
    for name in context.config.tables[context.name].sensors:
        state = find_sensor_state(context.store, context.config, context.name, name)
        if state is None or state.config_hash != _compute_config_hash(context, synchronizer, name):
            return None
        columns = _sync_sensor(context, synchronizer, name, state, previous)
        values = {feature: value for feature, value in columns.values.items() if feature in previous.columns}
        sensor_columns.append(replace(columns, values=values))
    return sensor_columns


def _sync_sensor(
    context: StepContext, synchronizer: RecordSynchronizer, name: str, state: SensorState, previous: Snapshot | None
) -> SensorColumns:
    measurements = {key.measurement for key in state.summary_keys}
    source = SensorSource.from_config(context.config, context.name, name, synchronizer.source, measurements)
    window_synchronizer = WindowSynchronizer(
        context.store, source, state, synchronizer.key_expression, synchronizer.as_of
    )
    config_hash = _compute_config_hash(context, synchronizer, name)
    return window_synchronizer.sync_changes(config_hash, previous, is_nightly=not synchronizer.is_partial)


def _compute_config_hash(context: StepContext, synchronizer: RecordSynchronizer, sensor_name: str) -> str:
    sensor = context.config.tables[context.name].sensors[sensor_name]
    return compute_digest(sensor.model_dump(), synchronizer.time_column, synchronizer.source.timezone)


def find_sensor_state(store: Database, config: PlantConfig, table_name: str, sensor_name: str) -> SensorState | None:
    """Return the state of the sensor's present definition, or None if it has not been synced."""
    definition_hash = _compute_definition_hash(config, table_name, sensor_name)
    return window_features.find_sensor_state(store, table_name, sensor_name, definition_hash)


def check_sensors(config: PlantConfig, table_name: str, records: SourceTable) -> list[str]:
    """Raise DataError if a sensor does not match the source. Return a note on how each matches the newest records."""
    problems = []
    notes = []
    for name in config.tables[table_name].sensors:
        try:
            source = SensorSource.from_config(config, table_name, name, records)
        except DataError as error:
            problems.append(str(error))
        else:
            notes.append(_describe_newest_windows(source))
    raise_if_problems(problems)
    return notes


def _describe_newest_windows(source: SensorSource) -> str:
    """Return the number of features, and how many of the newest records have readings and enough of them."""
    as_of = datetime.now(UTC)
    windows = source.fetch_newest_windows(CHECKED_RECORD_COUNT, as_of)
    summarizer = WindowSummarizer(source, as_of, [], {})
    matched_count = covered_count = 0
    for _, cells in summarizer.summarize_windows(windows):
        has_statistics = ~np.isnan(cells).all(axis=1)
        matched_count += int(has_statistics[:, ROW_COUNT_INDEX].sum())
        covered_count += int(has_statistics[:, list(Statistic).index(Statistic.MEAN)].sum())
    feature_count = len(list_features(source.name, source.config, summarizer.summary_keys))
    note = (
        f"sensor {source.name}: {feature_count} features; {covered_count} of {len(windows)} records checked have values"
    )
    if covered_count < matched_count:
        note += f'; {matched_count - covered_count} have only mostly empty windows, see "max_gap" and "min_coverage"'
    if len(windows) and not matched_count:
        note += '; no reading matches them, check "join", "tags" and "timezone"'
    return note


def _compute_definition_hash(config: PlantConfig, table_name: str, sensor_name: str) -> str:
    return compute_digest(config.tables[table_name].sensors[sensor_name].model_dump(include=DEFINITION_KEYS))


def _validate_feature_names(table_name: str, records: SourceTable, names: list[str]) -> None:
    config_key = f"tables.{table_name}.sensors"
    if len(records.columns) + len(names) > MAX_COLUMNS:
        raise DataError(
            f"{config_key}: with {len(names):,} features, the table exceeds the limit of {MAX_COLUMNS} columns. Select "
            'fewer with "columns" or "statistics".'
        )
    for name in names:
        if name in records.type_oids:
            raise DataError(f'{config_key}: {records.description} already has a column "{name}". Rename the sensor.')
