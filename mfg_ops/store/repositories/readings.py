"""The stored sensor readings of filter groups. The table `reading_days` has one row of arrays for each unit and day."""

from collections.abc import Mapping
from datetime import date, datetime, timedelta
from typing import TYPE_CHECKING, Any

from psycopg2.sql import SQL, Composable, Identifier

from mfg_ops.config import FilterGroupConfig
from mfg_ops.store.database import Database, compose, join_identifiers, join_sql
from mfg_ops.store.source import MIN_DATE

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import NDArray

# A clock that was reset to a plausible date, such as 2000-01-01, leaves a few days long before the unit's history.
MAX_ISOLATED_DAYS = 30
MIN_ISOLATION_DAYS = 365
# A change to a day that is older than this increments the group's history revision.
HISTORY_REVISION_AGE = timedelta(days=30)

# In Postgres's binary format, an array is a header followed by a 4-byte length and a value for each element.
HEADER_BYTES_1D = 20
HEADER_BYTES_2D = 28
ELEMENT_BYTES = 12
POSTGRES_EPOCH = "2000-01-01"  # A binary timestamp is a count of microseconds since this date.

# The days of merged units, with the unit's current name in `new_unit`. A day is omitted if it follows the merge, or if
# the current name has readings at the same times, as when the source has renamed the history too.
MERGED_DAYS = compose(
    """(SELECT new_unit, old.* FROM merged_units JOIN reading_days AS old USING ("group")
        WHERE old.unit = old_unit AND old.day <= merged_at::date AND NOT EXISTS (
            SELECT FROM reading_days AS new WHERE (new."group", new.unit, new.day) = (old."group", new_unit, old.day)
            AND new.times[1] <= old.last_time AND old.times[1] <= new.last_time
        ))"""
)
# The stored days under the current name of each unit.
CURRENT_DAYS = compose(
    """(SELECT "group", unit, {columns} FROM reading_days
        UNION ALL SELECT "group", new_unit, {columns} FROM {merged_days} AS merged_days) AS current_days""",
    columns=SQL("day, quarantined, reading_count, last_time, times, columns, series"),
    merged_days=MERGED_DAYS,
)

type StartDays = Mapping[str, date | None]  # The first UTC day to read, by unit. The default is the unit's first day.


def list_units(store: Database, group_name: str, as_of: datetime) -> list[str]:
    """Return the current names of the units with a reading up to the end of the UTC day of `as_of`, in sorted order."""
    # The recursion makes one index lookup for each unit, where DISTINCT would scan all days.
    return store.fetch_value(
        """WITH RECURSIVE stored_units(unit) AS (
               SELECT min(unit) FROM reading_days WHERE "group" = {group_name}
               UNION ALL
               SELECT (SELECT min(unit) FROM reading_days WHERE "group" = {group_name} AND unit > stored_units.unit)
               FROM stored_units WHERE unit IS NOT NULL
           ), requested AS (
               SELECT DISTINCT coalesce(new_unit, unit) AS unit, date '-infinity' AS start_day
               FROM stored_units LEFT JOIN merged_units ON ("group", old_unit) = ({group_name}, unit)
           )
           SELECT ARRAY(SELECT unit FROM requested, LATERAL (SELECT {days} LIMIT 1) AS first_day ORDER BY unit)""",
        group_name=group_name,
        days=_compose_requested_days(group_name, as_of),
    )


def count_readings_by_unit(
    store: Database,
    group_name: str,
    as_of: datetime,
    units: list[str] | None = None,
    start_days: StartDays | None = None,
) -> dict[str, int]:
    """Return the number of readings up to the end of the UTC day of `as_of`, for `units` or for `list_units`."""
    rows = store.fetch_all(
        "SELECT unit, (SELECT coalesce(sum(reading_count), 0) {days}) AS total FROM {requested} ORDER BY position",
        days=_compose_requested_days(group_name, as_of),
        requested=_compose_requested_units(
            list_units(store, group_name, as_of) if units is None else units, start_days
        ),
    )
    return dict(rows)


def fetch_history_revision(store: Database, group_name: str) -> int | None:
    """Return a number that changes whenever the group's older readings do, or None if it has never been synced."""
    template = 'SELECT history_revision FROM reading_sync_states WHERE "group" = {group_name}'
    return store.fetch_value(template, group_name=group_name)


def increment_history_revision(store: Database, group_name: str) -> None:
    """Record that the current transaction has changed readings that can be older than `HISTORY_REVISION_AGE`."""
    template = 'UPDATE reading_sync_states SET history_revision = history_revision + 1 WHERE "group" = {group_name}'
    store.execute(template, group_name=group_name)


def find_first_day(store: Database, group_name: str, unit: str) -> date | None:
    """Return the UTC day of the first reading of `unit`, or None if it has no reading."""
    return _aggregate_unit_days(store, group_name, unit, SQL("min(day)"))


def find_last_time(store: Database, group_name: str, unit: str) -> datetime | None:
    """Return the time of the last reading of `unit`, or None if it has no reading."""
    return _aggregate_unit_days(store, group_name, unit, SQL("max(last_time)"))


def compute_checksum(store: Database, group_name: str, as_of: datetime) -> str:
    """Return the sum of the checksums of the group's days up to `as_of`."""
    return store.fetch_value(
        """SELECT sum(checksum::numeric)::text FROM reading_days
           WHERE "group" = {group_name} AND day <= {as_of}::date AND NOT quarantined""",
        group_name=group_name,
        as_of=as_of,
    )


def read_readings(
    store: Database,
    group_name: str,
    group: FilterGroupConfig,
    as_of: datetime,
    units: list[str],
    start_days: StartDays | None = None,
) -> pd.DataFrame:
    """Return the readings of `units` up to `as_of`, under the source's column names.

    The arrays are transferred in Postgres's binary format, which is many times faster than one row for each reading.
    """
    import numpy as np
    import pandas as pd

    rows = _fetch_binary_arrays(store, group_name, group, as_of, _compose_requested_units(units, start_days))
    reading_counts = [len(row.times or b"") // ELEMENT_BYTES for row in rows]
    unit_codes = np.repeat(np.arange(len(units)), reading_counts)
    time_offsets = _decode_elements(rows, "times", "i8").astype("timedelta64[us]")
    columns = {
        group.unit: pd.Categorical.from_codes(unit_codes, units),
        group.time: pd.DatetimeIndex(np.datetime64(POSTGRES_EPOCH, "us") + time_offsets, tz="UTC"),
    }
    for column, alias in zip(group.measured_columns, _list_series_aliases(group), strict=True):
        columns[column] = _decode_elements(rows, alias, "f8")
    frame = pd.DataFrame(columns, copy=False)
    return frame[frame[group.time] <= as_of]


def quarantine_isolated_days(store: Database, group_name: str, units: list[str]) -> None:
    """Set `quarantined` on the first days of `units` that a long gap separates from a larger number of days."""
    changed_count = store.execute(
        """WITH first_days AS (
               SELECT unit, day, lead(day) OVER by_day - day AS gap_days, row_number() OVER by_day AS day_number,
                      count(*) OVER (PARTITION BY unit) AS day_count
               FROM unnest({units}::text[]) AS units(unit), LATERAL (
                   SELECT day FROM reading_days WHERE "group" = {group_name} AND unit = units.unit AND day >= {min_date}
                   ORDER BY day LIMIT 2 * {max_days} + 1
               ) AS days WINDOW by_day AS (PARTITION BY unit ORDER BY day)
           ), flags AS (
               SELECT unit, day, bool_or(gap_days > {min_gap} AND 2 * day_number < day_count)
                                     OVER (PARTITION BY unit ORDER BY day DESC) IS TRUE AS is_isolated
               FROM first_days
           )
           UPDATE reading_days SET quarantined = is_isolated FROM flags
           WHERE ("group", reading_days.unit, reading_days.day) = ({group_name}, flags.unit, flags.day)
             AND quarantined <> is_isolated""",
        group_name=group_name,
        units=units,
        min_date=MIN_DATE,
        max_days=MAX_ISOLATED_DAYS,
        min_gap=MIN_ISOLATION_DAYS,
    )
    if changed_count:
        increment_history_revision(store, group_name)


def find_isolated_days(store: Database, group_name: str) -> dict[str, date]:
    """Return each unit's earliest isolated day among the days that the source still has."""
    rows = store.fetch_all(
        """SELECT unit, min(day) FROM reading_days
           WHERE "group" = {group_name} AND quarantined AND NOT aged_out AND day >= {min_date} GROUP BY unit""",
        group_name=group_name,
        min_date=MIN_DATE,
    )
    return dict(rows)


def compose_day_readings(group_name: str, group: FilterGroupConfig, days_table: str) -> Composable:
    """Return a query with one row for each stored reading of the (unit, day) pairs in `days_table`.

    Its columns are unit, day, time, cells and is_first, which marks the first reading of a day. `cells` has one value
    for each of the group's series, and NULL for a series that was not configured when the day was stored.
    """
    return compose(
        """SELECT unit, day, time, ARRAY[{aliases}] AS cells, time = times[1] AS is_first
           FROM {days_table} JOIN reading_days USING (unit, day), unnest(times, {slices}) AS reading(time, {aliases})
           WHERE "group" = {group_name}""",
        aliases=join_identifiers(_list_series_aliases(group)),
        days_table=Identifier(days_table),
        slices=join_sql(map(_compose_series_slice, group.measured_columns)),
        group_name=group_name,
    )


def _aggregate_unit_days(store: Database, group_name: str, unit: str, aggregate: Composable) -> Any:
    return store.fetch_value(
        'SELECT {aggregate} FROM {current_days} WHERE "group" = {group_name} AND unit = {unit} AND NOT quarantined',
        aggregate=aggregate,
        current_days=CURRENT_DAYS,
        group_name=group_name,
        unit=unit,
    )


def _compose_requested_units(units: list[str], start_days: StartDays | None) -> Composable:
    """Return the relation `requested`, with the columns unit, start_day and position."""
    return compose(
        "unnest({units}::text[], {days}::date[]) WITH ORDINALITY AS requested(unit, start_day, position)",
        units=units,
        days=[(start_days or {}).get(unit) or date.min for unit in units],
    )


def _compose_requested_days(group_name: str, as_of: datetime) -> Composable:
    """Return a FROM and WHERE clause for the days of `requested.unit` from `requested.start_day` to `as_of`."""
    return compose(
        """FROM {current_days} WHERE "group" = {group_name} AND unit = requested.unit
           AND day BETWEEN requested.start_day AND {as_of}::date AND NOT quarantined""",
        current_days=CURRENT_DAYS,
        group_name=group_name,
        as_of=as_of,
    )


def _fetch_binary_arrays(
    store: Database, group_name: str, group: FilterGroupConfig, as_of: datetime, requested: Composable
) -> list[Any]:
    """Return a row for each requested unit, with the concatenated binary elements of its times and of each series."""
    series_columns = [
        compose(
            """string_agg(substr(array_send(coalesce(
                   {series_slice}, array_fill('NaN'::float8, ARRAY[1, cardinality(times)])
               )), {start}), '') AS {alias}""",
            series_slice=_compose_series_slice(column),
            start=HEADER_BYTES_2D + 1,
            alias=SQL(alias),
        )
        for column, alias in zip(group.measured_columns, _list_series_aliases(group), strict=True)
    ]
    return store.fetch_all(
        """SELECT binary_arrays.* FROM {requested}, LATERAL (
               SELECT string_agg(substr(array_send(times), {start}), '') AS times, {series_columns}
               FROM (SELECT * {days} ORDER BY day, last_time) AS days
           ) AS binary_arrays ORDER BY requested.position""",
        requested=requested,
        days=_compose_requested_days(group_name, as_of),
        start=HEADER_BYTES_1D + 1,
        series_columns=join_sql(series_columns),
    )


def _decode_elements(rows: list[Any], column: str, dtype: str) -> NDArray[Any]:
    """Decode the big-endian array elements in `column` of all `rows` into one array of `dtype`."""
    import numpy as np

    element_dtype = np.dtype([("length", ">i4"), ("value", f">{dtype}")])
    arrays = [np.frombuffer(getattr(row, column) or b"", element_dtype)["value"] for row in rows]
    return np.concatenate([np.zeros(0, dtype), *arrays])


def _list_series_aliases(group: FilterGroupConfig) -> list[str]:
    return [f"series_{index}" for index in range(len(group.measured_columns))]


def _compose_series_slice(column: str) -> Composable:
    """Return the slice of a day's two-dimensional `series` array for `column`. It is NULL if the day lacks `column`."""
    return compose("series[array_position(columns, {column}):array_position(columns, {column})]", column=column)
