"""Synchronization of a filter group's table of planned stops."""

from dataclasses import dataclass
from typing import Self
from zoneinfo import ZoneInfo

from mfg_ops.config import PlantConfig
from mfg_ops.errors import DataError, raise_if_problems
from mfg_ops.store.database import Database
from mfg_ops.store.repositories.planned_stops import save_planned_stops
from mfg_ops.store.source import TIME_TYPES, SourceTable


@dataclass(frozen=True)
class PlannedStopTable:
    """A source table with one row for each planned stop, which starts at `time_column`."""

    table: SourceTable
    time_column: str

    @classmethod
    def from_config(cls, config: PlantConfig, group_name: str, source: Database) -> Self | None:
        """Look up the group's table of stops, or return None if it has none. Raise DataError if it is invalid.

        The default time column is the table's only date or timestamp column.
        """
        stops = config.filters[group_name].planned_stops
        if stops is None or stops.relation is None:
            return None
        config_key = f"filters.{group_name}.planned_stops"
        table = SourceTable.from_relation(source, stops.relation, config_key, config.timezone)
        time_key = f"{config_key}.time"
        time_columns = [column for column, sql_type in table.columns.items() if sql_type in TIME_TYPES]
        if stops.time is None and len(time_columns) != 1:
            raise DataError(
                f"{time_key}: {table.description} has {len(time_columns)} date or timestamp columns. "
                f"Set this key to the column with the start of a stop. Its columns are: {', '.join(table.columns)}."
            )
        time_column = stops.time or time_columns[0]
        raise_if_problems(
            table.find_missing_columns([(time_key, time_column)])
            + table.find_type_errors(time_key, time_column, TIME_TYPES)
            + table.find_timezone_errors(time_key, time_column)
        )
        return cls(table, time_column)


def sync_planned_stops(store: Database, group_name: str, stop_table: PlannedStopTable | None) -> None:
    """Store the local date of each row of `stop_table` with a plausible time. None deletes the group's stops."""
    if stop_table is None:
        save_planned_stops(store, group_name, [])
        return
    table = stop_table.table
    rows = table.database.fetch_all(
        "SELECT DISTINCT {time} AS start_time {from_clause}",
        time=table.compose_timestamp(stop_table.time_column),
        from_clause=table.compose_from_clause(),
    )
    zone = ZoneInfo(table.timezone)
    save_planned_stops(store, group_name, (row.start_time.astimezone(zone).date() for row in rows if row.start_time))
