"""The planned stops of filter groups, which are listed in the config or synced from a table in the source."""

from collections.abc import Iterable
from datetime import date

from mfg_ops.config import FilterGroupConfig
from mfg_ops.store.database import Database


def save_planned_stops(store: Database, group_name: str, stop_dates: Iterable[date]) -> None:
    """Replace the group's synced stops with `stop_dates`."""
    store.execute(
        """DELETE FROM planned_stops WHERE "group" = {group_name};
           INSERT INTO planned_stops ("group", stop_date) SELECT DISTINCT {group_name}, unnest({stop_dates}::date[])""",
        group_name=group_name,
        stop_dates=list(stop_dates),
    )


def list_upcoming_stops(store: Database, group_name: str, group: FilterGroupConfig, today: date) -> list[date]:
    """Return the dates of the group's planned stops from `today` on, in ascending order."""
    if group.planned_stops is None:
        return []
    if group.planned_stops.dates is not None:
        return sorted({stop_date for stop_date in group.planned_stops.dates if stop_date >= today})
    rows = store.fetch_all(
        'SELECT stop_date FROM planned_stops WHERE "group" = {group_name} AND stop_date >= {today} ORDER BY stop_date',
        group_name=group_name,
        today=today,
    )
    return [row.stop_date for row in rows]
