"""The step that syncs a filter group's readings and logs, and the validation of their source tables."""

from datetime import UTC, datetime
from functools import partial
from math import ceil
from typing import Any

from mfg_ops.alerts.state import update_alerts
from mfg_ops.alerts.system_checks import check_missing_readings
from mfg_ops.alerts.time_checks import check_invalid_times, describe_invalid_times, describe_isolated_readings
from mfg_ops.config import FilterGroupConfig, PlantConfig
from mfg_ops.config.filters import ReplacementLogConfig
from mfg_ops.context import PlantContext
from mfg_ops.enums import DagName
from mfg_ops.errors import DataError, raise_if_problems
from mfg_ops.pipeline import (
    PARTITION_COUNT_METRIC,
    SYNC_ACTION,
    StepContext,
    StepOutput,
    compute_digest,
    format_step_name,
)
from mfg_ops.store.database import Database
from mfg_ops.store.repositories.history_cutoffs import count_skipped_readings
from mfg_ops.store.repositories.readings import find_isolated_days
from mfg_ops.store.source import NUMERIC_TYPES, TIME_TYPES, SourceTable
from mfg_ops.store.source.invalid_times import find_invalid_times
from mfg_ops.store.source.readings import ALL_TIME, ReadingSource, ReplacementLog, list_example_tags, open_reading_table
from mfg_ops.store.sync.planned_stops import PlannedStopTable, sync_planned_stops
from mfg_ops.store.sync.readings import ReadingChanges, ReadingSynchronizer, find_sync_state
from mfg_ops.store.sync.reconciliation import FULL_SCOPE, ComparisonScope, select_comparison_scope
from mfg_ops.store.sync.replacements import sync_cleanings, sync_replacements

MAX_FORECAST_PARTITIONS = 64
# A sync fails if its number of unparseable readings exceeds both of these limits.
MAX_UNPARSEABLE_COUNT = 100
MAX_UNPARSEABLE_FRACTION = 0.5
# A change to one of these keys changes the result of the source query, so the next sync compares all readings.
SOURCE_CONFIG_KEYS = {"table", "query", "unit", "time", "signal", "airflow", "environment", "tags"}


def sync_readings(context: StepContext, confirmed: bool = False) -> StepOutput:
    """Sync the readings, logs and stops of the group `context.name` in one transaction, and update its alerts.

    Unless `confirmed` is true, a unit keeps its stored readings if the source lacks many of them or the newest ones.
    """
    group_name = context.name
    store = context.store
    with context.plant.open_source() as source, store.open_transaction():
        reading_source, logs = _validate_source_tables(context.config, group_name, source, context.as_of)
        changes, scope = _sync_due_readings(context, reading_source, confirmed)
        sync_replacements(store, group_name, logs.get("replacements"))
        sync_cleanings(store, group_name, logs.get("cleanings"))
        sync_planned_stops(store, group_name, PlannedStopTable.from_config(context.config, group_name, source))
        time_problems = _find_time_problems(group_name, reading_source, logs, context.as_of)
        time_problems |= describe_isolated_readings(group_name, find_isolated_days(store, group_name))
        subject_name = _get_alert_subject_name(context)
        check_results = [check_invalid_times(subject_name, time_problems)]
        if changes.deferred_counts or scope.is_full:  # A partial comparison cannot show that no loss remains.
            check_results.append(check_missing_readings(subject_name, group_name, changes.deferred_counts))
        update_alerts(store, check_results, context.as_of)
    message = _format_message(group_name, changes, scope, has_invalid_times=bool(time_problems))
    return StepOutput(message, _build_metrics(changes, _count_forecast_partitions(context)))


def check_readings(plant: PlantContext, group_name: str, is_store_available: bool) -> None:
    """Raise DataError if the group's source tables have invalid columns, times or tags, for `mfg-ops check`.

    If `is_store_available`, the isolated readings that earlier syncs quarantined are also reported.
    """
    with plant.open_source() as source:
        reading_source, logs = _validate_source_tables(plant.config, group_name, source, datetime.now(UTC))
        PlannedStopTable.from_config(plant.config, group_name, source)
        problems = _find_time_problems(group_name, reading_source, logs)
        if not problems:
            _require_matching_tags(group_name, reading_source)
    if is_store_available:
        with plant.open_store() as store:
            problems |= describe_isolated_readings(group_name, find_isolated_days(store, group_name))
    raise_if_problems(list(problems.values()))


def _sync_due_readings(
    context: StepContext, source: ReadingSource, confirmed: bool
) -> tuple[ReadingChanges, ComparisonScope]:
    """Sync the time ranges that are due in this run. Return the changes and the scope that was compared."""
    dag_name = DagName(context.run.dag) if context.run else DagName.NIGHTLY
    # Including an unset `historian` would change the stored digest of every other group.
    source_keys = SOURCE_CONFIG_KEYS | {"historian"} if source.group.historian else SOURCE_CONFIG_KEYS
    config_hash = compute_digest(source.group.model_dump(include=source_keys), source.table.timezone)
    scope = FULL_SCOPE
    if not confirmed:
        state = find_sync_state(context.store, context.name)
        scope = select_comparison_scope(state, config_hash, context.as_of, dag_name)
    synchronizer = ReadingSynchronizer(context.store, context.name, source, config_hash, confirmed)
    validate_counts = partial(_validate_unparseable_count, context.name, source.table)
    changes = synchronizer.sync_changes(
        scope.time_ranges, validate_counts, is_reconciliation=dag_name == DagName.NIGHTLY
    )
    if changes.new_unit_count and not scope.is_full:  # The first forecast of a unit needs its whole history.
        scope = ComparisonScope([ALL_TIME], "all, for a new unit")
        changes = synchronizer.sync_changes(scope.time_ranges, validate_counts, is_reconciliation=False)
    return changes, scope


def _validate_source_tables(
    config: PlantConfig, group_name: str, source: Database, as_of: datetime
) -> tuple[ReadingSource, dict[str, ReplacementLog]]:
    """Return the group's readings, and its logs by key. Raise DataError if they do not match the config."""
    group = config.filters[group_name]
    group_key = f"filters.{group_name}"
    table = open_reading_table(source, group, group_key, group.timezone or config.timezone)
    key_references, value_references = _list_column_references(group, group_key)
    value_columns = [column for _, column in value_references]
    table = table.parse_numeric_text(value_columns, known_numeric=value_columns)
    problems = table.find_missing_columns(key_references + value_references)
    problems += table.find_type_errors(f"{group_key}.time", group.time, TIME_TYPES)
    for config_key, column in value_references:
        problems += table.find_type_errors(config_key, column, NUMERIC_TYPES)
    problems += table.find_timezone_errors(f"{group_key}.time", group.time)

    logs = {}
    for key, log_config in {"replacements": group.replacements, "cleanings": group.cleanings}.items():
        if log_config is None:
            continue
        log_key = f"{group_key}.{key}"
        log = logs[key] = _resolve_log(group, log_config, log_key, table)
        time_key = f"{log_key}.time"
        problems += log.table.find_missing_columns([(f"{log_key}.unit", log.unit_column), (time_key, log.time_column)])
        problems += log.table.find_timezone_errors(time_key, log.time_column)
        problems += log.table.find_type_errors(time_key, log.time_column, TIME_TYPES)
    raise_if_problems(problems)
    return ReadingSource(table, group, as_of), logs


def _list_column_references(
    group: FilterGroupConfig, group_key: str
) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
    """Return the (config key, column) pairs of the columns that identify a reading, and of those with its values."""
    roles = {group.signal: "signal", group.airflow: "airflow", group.unit: "unit", group.time: "time"}
    key_references = [(f"{group_key}.{roles.get(column, 'tags.tag')}", column) for column in group.reading_key]
    if group.tags:
        return key_references, [(f"{group_key}.tags.value", group.tags.value)]
    value_references = [
        (f"{group_key}.{roles.get(column, 'environment')}", column) for column in group.measured_columns
    ]
    return key_references, value_references


def _resolve_log(
    group: FilterGroupConfig, log_config: ReplacementLogConfig, config_key: str, readings_table: SourceTable
) -> ReplacementLog:
    """Look up the group's replacement log or cleaning log.

    The default time column is the log's only date or timestamp column, or else the one named as in the readings.
    """
    timezone = log_config.timezone or readings_table.timezone
    table = SourceTable.from_relation(readings_table.database, log_config.relation, config_key, timezone)
    time_columns = [column for column, sql_type in table.columns.items() if sql_type in TIME_TYPES]
    default_time_column = time_columns[0] if len(time_columns) == 1 else group.time
    return ReplacementLog(table, log_config.unit or group.unit, log_config.time or default_time_column)


def _require_matching_tags(group_name: str, source: ReadingSource) -> None:
    """Raise DataError if a historian table has rows, but none with a tag of the group."""
    tags = source.group.tags
    table = source.table
    if tags is None or table.database.has_rows(source.compose_query([ALL_TIME])):
        return
    example_tags = list_example_tags(source)
    if example_tags:
        raise DataError(
            f"filters.{group_name}.tags: no row of {table.description} has any of these tags. "
            f"Its tags include: {', '.join(example_tags)}."
        )


def _validate_unparseable_count(
    group_name: str, table: SourceTable, compared_count: int, unparseable_count: int
) -> None:
    if unparseable_count > max(MAX_UNPARSEABLE_FRACTION * compared_count, MAX_UNPARSEABLE_COUNT):
        columns = ", ".join(sorted(table.parsed_columns))
        raise DataError(f"filters.{group_name}: most values of {columns} are not numbers. Correct them.")


def _find_time_problems(
    group_name: str, source: ReadingSource, logs: dict[str, ReplacementLog], as_of: datetime | None = None
) -> dict[str, str]:
    """Return the messages about invalid times in the readings and in `logs`, by cause."""
    group_key = f"filters.{group_name}"
    from_clause = source.compose_from_clause()
    results = [find_invalid_times(f"{group_key}.time", source.table, source.group.time, from_clause, as_of)]
    for key, log in logs.items():
        results.append(find_invalid_times(f"{group_key}.{key}.time", log.table, log.time_column))
    return describe_invalid_times(results)


def _get_alert_subject_name(context: StepContext) -> str:
    """Return the group's name, or the step's name if a table has the same name and would resolve the same alerts."""
    if context.name in context.config.tables:
        return format_step_name("filters", context.name, SYNC_ACTION)
    return context.name


def _count_forecast_partitions(context: StepContext) -> int:
    """Return the number of parallel forecast tasks, or 0 if the forecast step can handle all units itself."""
    state = find_sync_state(context.store, context.name)
    reading_count = state.reading_count if state else 0
    if context.run and context.run.dag == DagName.MONITORING:
        reading_count -= count_skipped_readings(context.store, context.name)
    partition_count = ceil(reading_count / context.config.filters[context.name].readings_per_task)
    return min(partition_count, MAX_FORECAST_PARTITIONS) if partition_count > 1 else 0


def _format_message(group_name: str, changes: ReadingChanges, scope: ComparisonScope, has_invalid_times: bool) -> str:
    clauses = [f"{changes.compared_count:,} readings compared ({scope.description}): {changes.copied_count:,} copied"]
    if changes.unparseable_count:
        clauses.append(f"{changes.unparseable_count:,} with an unparseable value")
    if changes.deleted_count:
        clauses.append(f"{changes.deleted_count:,} deleted")
    if changes.deferred_counts:
        deferred_count = sum(changes.deferred_counts.values())
        clauses.append(f"{deferred_count:,} missing from the source, kept until `mfg-ops confirm {group_name}`")
    if has_invalid_times:
        clauses.append("some times are invalid, see `mfg-ops check`")
    return "; ".join(clauses)


def _build_metrics(changes: ReadingChanges, partition_count: int) -> dict[str, Any]:
    """Return the step's metrics. Their keys are stored, and are part of the output of `status --json`."""
    return {
        "compared": changes.compared_count,
        "days": changes.changed_day_count,
        "moved": changes.copied_count,
        "unreadable": changes.unparseable_count,
        "new_units": changes.new_unit_count,
        "deleted": changes.deleted_count,
        "deferred": changes.deferred_counts,
        PARTITION_COUNT_METRIC: partition_count,
    }
