"""The step of a scoring run that syncs the new and recently changed rows of a record table."""

from dataclasses import replace
from functools import partial

from mfg_ops.config import SupervisedModelConfig
from mfg_ops.errors import DataError
from mfg_ops.pipeline import SYNC_ACTION, TABLES_SECTION, StepContext, StepOutput, format_step_name
from mfg_ops.steps.column_parsing import restore_parsers
from mfg_ops.steps.sync_table import get_max_row_count, raise_size_error, resolve_source_table
from mfg_ops.store.database import Database
from mfg_ops.store.repositories import record_indexes, records
from mfg_ops.store.repositories.records import RecordChanges, Snapshot
from mfg_ops.store.source import SourceTable
from mfg_ops.store.sync.recent_records import RecentRecordSynchronizer, select_recent_rows
from mfg_ops.store.sync.record_layouts import SensorColumns


def sync_recent_rows(context: StepContext) -> StepOutput:
    """Sync the recent rows of the table `context.name` into a partial snapshot, in one transaction.

    The step keeps the columns of the latest snapshot. It leaves the first sync, deletions, changes of the columns and
    the table's alerts to the nightly sync.
    """
    store = context.store
    table_config = context.config.tables[context.name]
    store.acquire_lock(format_step_name(TABLES_SECTION, context.name, SYNC_ACTION))
    previous = records.find_latest_snapshot(store, context.name)
    if previous is None:
        return StepOutput("not synced yet; the first nightly run does that")
    if previous.as_of > context.as_of:
        return StepOutput("a later run has already synced the table")

    models = context.config.get_table_models(context.name).values()
    label_delays = sorted({model.label_delay for model in models if isinstance(model, SupervisedModelConfig)})
    with context.plant.open_source() as source:
        table = _open_snapshot_columns(context, source, previous)
        record_indexes.ensure_indexes(store, previous, table_config.time)
        store.prefer_index_scans()
        recent_rows = select_recent_rows(store, table, previous, table_config.time, label_delays, context.as_of)
        synchronizer = RecentRecordSynchronizer(
            context.name, recent_rows.table, table_config.key, table_config.time, context.as_of
        )
        changes, compared_count = synchronizer.sync_recent_changes(
            store,
            previous,
            partial(_validate_size, context.name, table),
            partial(_sync_sensors, context, synchronizer, previous),
        )
    message = f"{compared_count:,} rows compared: {changes.new_count:,} new, {changes.changed_count:,} changed"
    if recent_rows.advice:
        message += f"; {recent_rows.advice}"
    return StepOutput(message, {"compared": compared_count, "new": changes.new_count, "changed": changes.changed_count})


def _open_snapshot_columns(context: StepContext, source: Database, previous: Snapshot) -> SourceTable:
    """Return the source table with the columns of `previous`. Raise DataError if it no longer has them."""
    table_config = context.config.tables[context.name]
    table = resolve_source_table(context.config, context.name, source)
    stored_types = {name: type_ for name, type_ in previous.columns.items() if name not in previous.sensor_columns}
    table = replace(table, type_oids={name: table.type_oids[name] for name in stored_types if name in table.type_oids})
    table = restore_parsers(table, table_config, previous)
    current_types = table.columns
    for name, stored_type in stored_types.items():
        if current_types.get(name) != stored_type:
            raise _build_layout_error(context, f'column "{name}" of {table.description} was dropped or changed type')
    if previous.key != list(table_config.key):
        raise _build_layout_error(context, '"key" has changed')
    if table_config.time and table_config.time not in stored_types:
        raise _build_layout_error(context, f'the time column "{table_config.time}" was added')
    return table


def _sync_sensors(
    context: StepContext, synchronizer: RecentRecordSynchronizer, previous: Snapshot
) -> list[SensorColumns]:
    """Update the recent windows, and return the features of `previous`. A new feature waits for the nightly sync."""
    sensors: list[SensorColumns] | None = []
    if context.config.tables[context.name].sensors:
        from mfg_ops.steps.sensor_features import sync_recent_sensors  # It imports NumPy and pandas.

        sensors = sync_recent_sensors(context, synchronizer, previous)
    if sensors is None or [name for sensor in sensors for name in sensor.values] != previous.sensor_columns:
        raise _build_layout_error(context, '"sensors" has changed')
    return sensors


def _validate_size(table_name: str, table: SourceTable, changes: RecordChanges) -> None:
    if changes.row_count > get_max_row_count(table):
        raise_size_error(table_name, table)


def _build_layout_error(context: StepContext, change: str) -> DataError:
    return DataError(
        f"tables.{context.name}: {change} since the last nightly sync, so new rows cannot be scored. "
        f"Run `mfg-ops run --only {context.name}`."
    )
