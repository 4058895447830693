"""The past forecasts and `filter_life` alerts of a filter group, under the current unit names.

Times are days since the Unix epoch, as in the estimator.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from mfg_ops.enums import AlertKind
from mfg_ops.store.database import Database, compose

# The stored names of the requested units: their own, and those of the units that were merged into them.
UNIT_NAMES_QUERY = """
    SELECT unit AS stored_unit, unit FROM unnest({units}::text[]) AS unit
    UNION ALL SELECT old_unit, new_unit FROM merged_units WHERE "group" = {group} AND new_unit = ANY({units}::text[])"""


class IssuedForecasts(NamedTuple):
    """The last forecast of each UTC day for one unit, in time order. An unknown or unbounded value is None."""

    time: list[float]
    rul: list[float | None]  # None also for a flat signal, which has only a lower bound.
    lower: list[float | None]
    upper: list[float | None]


class IssuedAlert(NamedTuple):
    """An alert. `observed_time` identifies its filter, which may have been replaced before `raised_time`."""

    observed_time: float
    raised_time: float


def list_units_forecast_before(store: Database, group: str, units: Iterable[str], time: datetime) -> list[str]:
    """Return those of `units` that have a forecast at or before `time`."""
    rows = store.fetch_all(
        """SELECT DISTINCT names.unit FROM ({names}) AS names, LATERAL (
               SELECT FROM forecasts WHERE unit = stored_unit AND "group" = {group} AND as_of <= {time} LIMIT 1
           ) AS earlier ORDER BY 1""",
        names=compose(UNIT_NAMES_QUERY, group=group, units=list(units)),
        group=group,
        time=time,
    )
    return [row.unit for row in rows]


def index_issued_forecasts(store: Database, group: str, units: Iterable[str]) -> dict[str, IssuedForecasts]:
    """Return the forecasts of each of `units` that has any."""
    rows = store.fetch_all(
        """SELECT unit, array_agg(time ORDER BY time) AS time, array_agg(rul ORDER BY time) AS rul,
                  array_agg(lower_days ORDER BY time) AS lower, array_agg(upper_days ORDER BY time) AS upper
           FROM (
               SELECT DISTINCT ON (names.unit, floor(time)) names.unit, time, lower_days, upper_days,
                      CASE WHEN NOT at_least THEN rul_days END AS rul
               FROM ({names}) AS names JOIN forecasts ON forecasts.unit = stored_unit AND "group" = {group},
                    LATERAL (SELECT date_part('epoch', as_of) / 86400 AS time) AS times
               ORDER BY names.unit, floor(time), time DESC
           ) AS daily GROUP BY unit""",
        names=compose(UNIT_NAMES_QUERY, group=group, units=list(units)),
        group=group,
    )
    return {row.unit: IssuedForecasts(row.time, row.rul, row.lower, row.upper) for row in rows}


def index_issued_alerts(store: Database, group: str, units: Iterable[str]) -> dict[str, list[IssuedAlert]]:
    """Return the open and resolved `filter_life` alerts of each of `units` that has any, oldest first."""
    rows = store.fetch_all(
        """SELECT names.unit, date_part('epoch', coalesce(observed_at, raised_at)) / 86400 AS observed_time,
                  date_part('epoch', raised_at) / 86400 AS raised_time
           FROM ({names}) AS names JOIN alerts ON alerts.unit = stored_unit AND "group" = {group} AND kind = {kind}
           ORDER BY raised_at""",
        names=compose(UNIT_NAMES_QUERY, group=group, units=list(units)),
        group=group,
        kind=AlertKind.FILTER_LIFE,
    )
    alerts_by_unit: dict[str, list[IssuedAlert]] = {}
    for row in rows:
        alerts_by_unit.setdefault(row.unit, []).append(IssuedAlert(row.observed_time, row.raised_time))
    return alerts_by_unit
