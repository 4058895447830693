"""Remaining useful life (RUL) forecasts.

The table `forecasts` is the history, and users query it. `latest_forecast_keys` locates each unit's latest row.
"""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from datetime import date, datetime, timedelta
from typing import Any

from mfg_ops.enums import FilterCondition, FilterState
from mfg_ops.store.database import Database, compose_json, join_identifiers

DEFAULT_HISTORY_LIMIT = 1_000
# Each call of `downsample_history` scans only this period, because earlier calls have processed the older rows.
DOWNSAMPLING_WINDOW = timedelta(days=3)


@dataclass  # A frozen dataclass takes several times as long to construct, which delays the listings of a large fleet.
class Forecast:
    """The RUL of one unit in days from `as_of`. The day counts are None if the data does not support a forecast.

    The field names are the columns of `mfg_ops.forecasts` and the keys of `mfg-ops filters --json`.
    """

    group: str
    as_of: datetime
    unit: str
    state: FilterState
    rul_days: float | None
    lower_days: float | None
    upper_days: float | None
    at_least: bool  # The signal is flat, so `rul_days` is a lower bound and there is no upper bound.
    replace_by: date | None  # The date that is `lower_days` after `as_of`. An overdue date is kept.
    chance_due: float | None  # The probability of reaching the limit within `warn_days`.
    unseen: float | None  # The fraction of the unit's load under conditions outside the training range.
    age_days: float | None
    replacements: int
    reading: float | None  # The last measured value of the signal.
    read_at: datetime | None
    at_limit: bool  # The readings have reached the limit, regardless of the model.
    stuck_days: float  # The duration for which the signal has been implausibly constant.
    note: str
    model_version: int | None  # None if the trend fallback made the forecast.
    condition: FilterCondition = FilterCondition.NORMAL
    normalized_reading: float | None = None  # `reading` at the rated airflow, if it shows the filter's wear.
    valid_at: datetime | None = None  # The last reading before any leak or sensor fault. The days count down from it.
    inferred: bool = False  # The last replacement is in the signal only, and not in the log.
    cleanings: int = 0  # The number of cleanings of the current filter.
    age_limited: bool = False  # `max_age_days` comes before the limit.
    max_silence_days: float | None = 0  # The longest normal time without a reading, or None if it is unlimited.
    # The remaining fields are None unless the group has `costs` and the unit has a forecast pressure curve.
    economic_date: date | None = None  # The date of `economic_age_days`, or `replace_by` if that is earlier.
    annual_saving: float | None = None  # The saving from replacing at `economic_age_days`, not `present_age_days`.
    economic_age_days: float | None = None  # The replacement age with the lowest cost per day.
    economic_reading: float | None = None  # The forecast signal at `economic_age_days`.
    present_age_days: float | None = None  # The age at which the plant's present practice would replace the filter.

    @property
    def installed_at(self) -> datetime | None:
        """The installation time of the current filter, or None if its age is unknown."""
        return None if self.age_days is None else self.as_of - timedelta(days=self.age_days)


FORECAST_FIELD_NAMES = [field.name for field in fields(Forecast)]
FORECAST_COLUMNS = join_identifiers(FORECAST_FIELD_NAMES)
STATE_INDEX = FORECAST_FIELD_NAMES.index("state")
CONDITION_INDEX = FORECAST_FIELD_NAMES.index("condition")


def save_forecasts(store: Database, run_id: int | None, forecasts: Iterable[Forecast]) -> None:
    """Save `forecasts`, replacing any with the same key. Each becomes its unit's latest, unless a later one exists.

    `run_id` is None outside a run.
    """
    store.execute(
        """CREATE TEMP TABLE new_forecasts AS
           SELECT {columns} FROM jsonb_populate_recordset(NULL::forecasts, {rows});
           DELETE FROM forecasts WHERE ("group", as_of, unit) IN (SELECT "group", as_of, unit FROM new_forecasts);
           INSERT INTO forecasts ({columns}) SELECT {columns} FROM new_forecasts;
           INSERT INTO latest_forecast_keys AS latest ("group", unit, as_of, run_id, last_replace_by)
           SELECT "group", unit, as_of, {run_id}, replace_by FROM new_forecasts ORDER BY unit
           ON CONFLICT ("group", unit) DO UPDATE SET as_of = excluded.as_of, run_id = excluded.run_id,
               last_replace_by = coalesce(excluded.last_replace_by, latest.last_replace_by)
           WHERE latest.as_of <= excluded.as_of;
           DROP TABLE new_forecasts""",
        columns=FORECAST_COLUMNS,
        run_id=run_id,
        rows=compose_json([asdict(forecast) for forecast in forecasts]),
    )


def list_units_forecast_in_run(store: Database, group: str, run_id: int) -> list[str]:
    """Return the units of `group` whose latest forecast was made by the run `run_id`."""
    rows = store.fetch_all(
        'SELECT unit FROM latest_forecast_keys WHERE "group" = {group} AND run_id = {run_id}',
        group=group,
        run_id=run_id,
    )
    return [row.unit for row in rows]


def list_latest_forecasts(store: Database, groups: Iterable[str]) -> list[Forecast]:
    """Return the latest forecast of each unit in `groups`, most urgent first."""
    # The lateral subquery with LIMIT forces one index lookup for each unit instead of a scan of the history.
    rows = store.fetch_all(
        """SELECT forecast.* FROM latest_forecast_keys AS latest, LATERAL (
               SELECT {columns} FROM forecasts
               WHERE ("group", as_of, unit) = (latest."group", latest.as_of, latest.unit) LIMIT 1
           ) AS forecast
           WHERE latest."group" = ANY({groups}::text[])
           ORDER BY NOT at_limit, lower_days, rul_days, forecast."group", forecast.unit""",
        columns=FORECAST_COLUMNS,
        groups=list(groups),
    )
    return [_build_forecast(row) for row in rows]


def index_last_replacement_dates(store: Database) -> dict[tuple[str, str], date]:
    """Return the last `replace_by` that each (group, unit) has had, also if its latest forecast has none."""
    rows = store.fetch_all(
        'SELECT "group", unit, last_replace_by FROM latest_forecast_keys WHERE last_replace_by IS NOT NULL'
    )
    return {(row.group, row.unit): row.last_replace_by for row in rows}


def list_unit_forecasts(store: Database, group: str, unit: str, limit: int = DEFAULT_HISTORY_LIMIT) -> list[Forecast]:
    """Return the last `limit` forecasts of one unit, oldest first."""
    rows = store.fetch_all(
        'SELECT {columns} FROM forecasts WHERE unit = {unit} AND "group" = {group} ORDER BY as_of DESC LIMIT {limit}',
        columns=FORECAST_COLUMNS,
        unit=unit,
        group=group,
        limit=limit,
    )
    return [_build_forecast(row) for row in reversed(rows)]


def downsample_history(store: Database, group: str, before: datetime, retired_units: Iterable[str]) -> None:
    """Keep only each unit's last forecast of each UTC day before `before`.

    `retired_units` keep their history, but no longer have a latest forecast.
    """
    store.execute(
        """DELETE FROM forecasts WHERE ctid = ANY(ARRAY(
               SELECT ctid FROM (
                   SELECT ctid, as_of, lead(as_of) OVER (PARTITION BY unit ORDER BY as_of) AS next_as_of FROM forecasts
                   WHERE "group" = {group} AND as_of BETWEEN {before} - {window} AND {before}
               ) AS candidates WHERE next_as_of::date = as_of::date
           ));
           DELETE FROM latest_forecast_keys WHERE "group" = {group} AND unit = ANY({retired_units}::text[])""",
        group=group,
        before=before,
        window=DOWNSAMPLING_WINDOW,
        retired_units=list(retired_units),
    )


def _build_forecast(row: Any) -> Forecast:
    """Convert a row with `FORECAST_COLUMNS`. For a large fleet, positional arguments are much faster than keywords."""
    values = list(row)
    values[STATE_INDEX] = FilterState(row.state)
    values[CONDITION_INDEX] = FilterCondition(row.condition)
    return Forecast(*values)
