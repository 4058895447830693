"""The step that syncs a record table from the source to the store, and the validation of that table."""

from contextlib import nullcontext
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, NoReturn

from mfg_ops.alerts.state import update_alerts
from mfg_ops.alerts.system_checks import check_sync_volume
from mfg_ops.alerts.time_checks import check_invalid_times, describe_invalid_times
from mfg_ops.cells.syntax import MISSING_WORDS
from mfg_ops.config import PlantConfig
from mfg_ops.context import PlantContext
from mfg_ops.errors import DataError, raise_if_problems
from mfg_ops.limits import MAX_CELLS, MAX_COLUMNS, MAX_ROWS
from mfg_ops.pipeline import SYNC_ACTION, TABLES_SECTION, StepContext, StepOutput, format_step_name
from mfg_ops.steps.column_parsing import ParsedTable, parse_text_columns
from mfg_ops.store.database import Database
from mfg_ops.store.repositories import record_indexes, records, runs
from mfg_ops.store.repositories.records import RecordChanges, Snapshot
from mfg_ops.store.repositories.snapshot_retention import prune_partial_snapshots
from mfg_ops.store.source import NUMERIC_TYPES, TIME_TYPES, SourceTable
from mfg_ops.store.source.invalid_times import find_invalid_times
from mfg_ops.store.source.table import UnparseableValues
from mfg_ops.store.sync.record_layouts import SensorColumns
from mfg_ops.store.sync.records import RecordSynchronizer

MIN_GUARDED_ROWS = 10  # A smaller table may lose any number of rows without confirmation.
MIN_REMAINING_FRACTION = 0.5
FEATURE_LIST_KEYS = (".ignore", ".trusted_features")  # These config keys can name a window feature.
MAX_CHECKED_CELLS = 2 * 10**6  # `check` looks for unused columns in a sample of this size.
SYNC_HISTORY_LENGTH = 14  # The number of past syncs that define the normal number of new rows.


def sync_table(context: StepContext, confirmed: bool = False) -> StepOutput:
    """Sync the table `context.name` in one transaction, and update its alerts.

    Unless `confirmed` is true, a dropped or retyped column, or the loss of most rows, raises DataError and leaves the
    store unchanged. The checks and the reported counts cover the period since the last full sync, including the rows
    that scoring runs have synced meanwhile.
    """
    table_name = context.name
    store = context.store
    table_config = context.config.tables[table_name]
    previous = records.find_latest_snapshot(store, table_name, include_partial=False)
    latest = records.find_latest_snapshot(store, table_name)
    as_of = context.as_of
    if previous and latest and (confirmed or previous.as_of <= as_of):
        # A scoring run may have started after this run. Its rows must not be taken for deleted ones.
        as_of = max(as_of, latest.as_of)
    guarded_snapshot = None if confirmed else previous
    with context.plant.open_source() as source, store.open_transaction():
        parsed = _validate_source_table(context.config, table_name, source, store, confirmed)
        table = parsed.table
        synchronizer = RecordSynchronizer(table_name, table, table_config.key, table_config.time, as_of)
        validate_changes = partial(_validate_row_count, table, guarded_snapshot)
        changes = synchronizer.sync_changes(
            store, validate_changes, partial(_sync_sensors, context, synchronizer, confirmed)
        )
        snapshot = records.require_latest_snapshot(store, table_name)
        if previous and latest != previous and snapshot.layout_id == previous.layout_id:
            changes = records.count_changes(store, previous, snapshot)
        if not snapshot.is_partial and context.config.get_table_models(table_name):
            record_indexes.ensure_indexes(store, snapshot, table_config.time)
        prune_partial_snapshots(store, table_name, context.retention_cutoff)
        time_problems = _find_time_problems(table_name, table, table_config.time)
        update_alerts(store, [check_invalid_times(table_name, time_problems)], context.as_of)
        if guarded_snapshot:
            _update_volume_alert(context, guarded_snapshot, changes)
    message = _format_message(table_name, changes, parsed, has_invalid_times=bool(time_problems))
    return StepOutput(message, _build_metrics(changes, parsed.unparseable_values))


def check_table(plant: PlantContext, table_name: str, is_store_available: bool) -> list[str]:
    """Raise DataError if the source table has invalid columns, keys or times, for `mfg-ops check`.

    If `is_store_available`, the columns are also compared with those of the latest snapshot. The result has notes
    about unparseable values and about the columns that the table's models do not use.
    """
    config = plant.config
    table_config = config.tables[table_name]
    with plant.open_source() as source, plant.open_store() if is_store_available else nullcontext() as store:
        parsed = _validate_source_table(config, table_name, source, store)
        table = parsed.table
        synchronizer = RecordSynchronizer(table_name, table, table_config.key, table_config.time, datetime.now(UTC))
        synchronizer.validate_source_keys()
        raise_if_problems(list(_find_time_problems(table_name, table, table_config.time).values()))
        notes = parsed.describe_columns(table_name)
        if table_config.sensors:
            from mfg_ops.steps.sensor_features import check_sensors

            notes += check_sensors(config, table_name, table)
        return notes + _describe_unused_columns(config, table_name, table)


def _sync_sensors(
    context: StepContext, synchronizer: RecordSynchronizer, confirmed: bool, previous: Snapshot | None
) -> list[SensorColumns]:
    if not context.config.tables[context.name].sensors:
        return []
    from mfg_ops.steps.sensor_features import sync_sensors  # Only a table with sensors needs NumPy and pandas.

    return sync_sensors(context, synchronizer, None if confirmed else previous)


def _describe_unused_columns(config: PlantConfig, table_name: str, table: SourceTable) -> list[str]:
    """Return a note for each column that a model of the table does not use, judged by a sample of rows."""
    models = config.get_table_models(table_name)
    if not models:
        return []
    from mfg_ops.reports.unused_columns import find_unused_columns  # A sync does not need its numerical libraries.

    rows = table.sample_rows(MAX_CHECKED_CELLS // len(table.columns))
    rows = rows.astype(dict.fromkeys(config.tables[table_name].categorical, "category"))
    return [
        f'model {model_name} does not use "{column}": {reason}'
        for model_name in models
        for column, reason in find_unused_columns(config, model_name, table.columns, rows).items()
    ]


def _validate_source_table(
    config: PlantConfig, table_name: str, source: Database, store: Database | None, confirmed: bool = False
) -> ParsedTable:
    """Return the source table, with its numeric text columns parsed.

    Raise DataError if the table does not match the config or, unless `confirmed`, the columns of its latest snapshot.
    """
    table = resolve_source_table(config, table_name, source)
    if len(table.columns) > MAX_COLUMNS or source.has_rows(table.query, more_than=get_max_row_count(table)):
        raise_size_error(table_name, table)
    previous = records.find_latest_snapshot(store, table_name) if store else None
    parsed = parse_text_columns(config, table_name, table, store, previous, confirmed)
    if store and previous and not confirmed:
        unguarded_columns = {*config.get_categorical_columns(table_name), *previous.sensor_columns}
        raise_if_problems(_find_schema_changes(store, previous, parsed.table, unguarded_columns))
    return parsed


def resolve_source_table(config: PlantConfig, table_name: str, source: Database) -> SourceTable:
    """Look up the source table. Raise DataError if it lacks a configured column or its time is invalid."""
    table_config = config.tables[table_name]
    config_key = f"tables.{table_name}"
    timezone = table_config.timezone or config.timezone
    table = SourceTable.from_relation(source, config.get_relation(table_name), config_key, timezone)
    # The references include the models' columns. A renamed target would be imputed, and used as a feature.
    references = [
        (reference_key, column)
        for reference_key, column in config.list_column_references(table_name)
        if not (reference_key.endswith(FEATURE_LIST_KEYS) and table_config.is_window_feature(column))
    ]
    problems = table.find_missing_columns(references)
    problems += table.find_type_errors(f"{config_key}.time", table_config.time, TIME_TYPES)
    raise_if_problems(problems)
    raise_if_problems(table.find_timezone_errors(f"{config_key}.time", table_config.time))
    if table_config.time not in table_config.key:  # A key column must keep even an implausible value.
        table = replace(table, masked_time_column=table_config.time)
    return table


def get_max_row_count(table: SourceTable) -> int:
    """Return the limit on the number of rows for the columns of `table`."""
    return min(MAX_ROWS, MAX_CELLS // len(table.columns))


def raise_size_error(table_name: str, table: SourceTable) -> NoReturn:
    """Raise the DataError for a table that exceeds a size limit."""
    raise DataError(
        f"tables.{table_name}: {table.description} exceeds the limits of {MAX_COLUMNS} columns, {MAX_ROWS:,} rows or "
        f'{MAX_CELLS:,} cells. Select the recent rows or the useful columns in a "query".'
    )


def _find_schema_changes(
    store: Database, previous: Snapshot, table: SourceTable, unguarded_columns: set[str]
) -> list[str]:
    """Return an error for each other column of `previous` that was dropped or has an incompatible type."""
    table_name = previous.table_name
    current_types = table.columns
    problems = []
    for column, previous_type in previous.columns.items():
        if column in unguarded_columns:
            continue
        if column not in current_types:
            change = "no longer exists"
        elif _is_compatible_type(previous_type, current_types[column], is_parsed=column in table.parsed_columns):
            continue
        elif records.count_distinct_values(store, previous, column, MISSING_WORDS) == 0:
            continue  # A column that had no value can get any type.
        else:
            change = f"changed type from {previous_type} to {current_types[column]}"
        problems.append(
            f'tables.{table_name}: column "{column}" of {table.description} {change}. Restore it or, if the change is '
            f"intended, run `mfg-ops confirm {table_name}`."
        )
    return problems


def _is_compatible_type(previous_type: str, current_type: str, is_parsed: bool) -> bool:
    """Return whether a column's type may change without confirmation.

    It may change between numeric types, from date to timestamp, and from text to text that is parsed as numbers.
    """
    return (
        previous_type == current_type
        or (previous_type in NUMERIC_TYPES and current_type in NUMERIC_TYPES)
        or (previous_type == "date" and current_type == "timestamp")
        or (previous_type == "text" and is_parsed)
    )


def _validate_row_count(table: SourceTable, previous: Snapshot | None, changes: RecordChanges) -> None:
    """Raise DataError if the table has under MIN_REMAINING_FRACTION of the rows of `previous`."""
    if previous is None or previous.row_count < MIN_GUARDED_ROWS:
        return
    if changes.row_count < MIN_REMAINING_FRACTION * previous.row_count:
        raise DataError(
            f"tables.{previous.table_name}: {table.description} had {previous.row_count:,} rows, and now has "
            f"{changes.row_count:,}. A reload may be in progress, so nothing was synced. If the loss is intended, run "
            f"`mfg-ops confirm {previous.table_name}`."
        )


def _find_time_problems(table_name: str, table: SourceTable, time_column: str | None) -> dict[str, str]:
    """Return the messages about invalid times in `time_column`, by cause."""
    if time_column is None:
        return {}
    return describe_invalid_times([find_invalid_times(f"tables.{table_name}.time", table, time_column)])


def _update_volume_alert(context: StepContext, previous: Snapshot, changes: RecordChanges) -> None:
    """Raise an alert if `changes` are unusually large. A new layout is exempt, because it changes every row hash."""
    store = context.store
    if records.require_latest_snapshot(store, context.name).layout_id != previous.layout_id:
        return
    step_name = format_step_name(TABLES_SECTION, context.name, SYNC_ACTION)
    history = runs.list_step_metrics(store, step_name, SYNC_HISTORY_LENGTH)
    # A sync that did not succeed has no metrics, and an initial sync inserts every row.
    insert_counts = [metrics["new"] for metrics in history if metrics and metrics["new"] < metrics["rows"]]
    update_alerts(store, check_sync_volume(context.name, changes, insert_counts), context.as_of)


def _format_message(table_name: str, changes: RecordChanges, parsed: ParsedTable, has_invalid_times: bool) -> str:
    clauses = [
        f"{changes.row_count:,} rows: {changes.new_count:,} new, {changes.changed_count:,} changed, "
        f"{changes.deleted_count:,} deleted"
    ]
    clauses += parsed.describe_columns(table_name)
    if has_invalid_times:
        clauses.append("some times are invalid, see `mfg-ops check`")
    return "; ".join(clauses)


def _build_metrics(changes: RecordChanges, unparseable_values: list[UnparseableValues]) -> dict[str, Any]:
    """Return the step's metrics. Their keys are stored, and are part of the output of `status --json`."""
    metrics: dict[str, Any] = {
        "rows": changes.row_count,
        "new": changes.new_count,
        "changed": changes.changed_count,
        "deleted": changes.deleted_count,
    }
    if unparseable_values:
        metrics["set_aside"] = [
            {"column": values.column, "n": values.unparseable_count, "example": values.example}
            for values in unparseable_values
        ]
    return metrics
