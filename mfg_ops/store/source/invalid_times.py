"""Detection of rows whose time cannot be correct: implausible dates, and times after the wall clock."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from psycopg2.sql import Composable

from mfg_ops.store.database import compose
from mfg_ops.store.source.table import MAX_DATE, MIN_DATE, ZONELESS_TIME_MARGIN, SourceTable, compose_raw_column

CLOCK_TOLERANCE = timedelta(minutes=10)
MAX_ZONE_DIFFERENCE = timedelta(hours=26)  # Between UTC-12 and UTC+14.


@dataclass(frozen=True)
class InvalidTimes:
    """The counts of invalid times in one column."""

    config_key: str  # The key that names the column.
    table: SourceTable
    column: str
    checked_at: datetime
    implausible_count: int
    implausible_example: str | None
    future_count: int
    max_lead: timedelta | None  # Among the future times that a wrong time zone could explain.


def find_invalid_times(
    config_key: str,
    table: SourceTable,
    column: str,
    from_clause: Composable | None = None,
    as_of: datetime | None = None,
) -> InvalidTimes:
    """Count the invalid times in `column`. `from_clause` includes a WHERE, and defaults to the whole table.

    The reference is the wall clock, because later rows are valid in a run for a past time. It is the run's `as_of` if
    the table is an export that ends at that time in UTC.
    """
    from_clause = from_clause or table.compose_from_clause()
    now = datetime.now(UTC)
    if as_of and _has_utc_end_time(table, column, from_clause, as_of, now):
        now = as_of
    # The index condition may widen this range by the margin. All times in it are valid, and are not read.
    valid_start = datetime.combine(MIN_DATE, datetime.min.time(), UTC) + 2 * ZONELESS_TIME_MARGIN
    valid_end = now - MAX_ZONE_DIFFERENCE - ZONELESS_TIME_MARGIN
    counts = table.database.fetch_one(
        """SELECT count(*) FILTER (WHERE time IS NULL) AS implausible_count,
                  min(raw_text) FILTER (WHERE time IS NULL) AS implausible_example,
                  count(*) FILTER (WHERE time > {latest_valid}) AS future_count,
                  max(time) FILTER (WHERE time > {latest_valid} AND time <= {latest_valid} + {max_zone_difference})
                      - {now} AS max_lead
           FROM (
               SELECT {value}::text AS raw_text, {timestamp} AS time
               {from_clause} AND NOT ({is_in_valid_range})
           ) AS candidates""",
        value=compose_raw_column(column),
        timestamp=table.compose_timestamp(column),
        from_clause=from_clause,
        is_in_valid_range=table.compose_index_condition(column, valid_start, valid_end),
        now=now,
        latest_valid=now + CLOCK_TOLERANCE,
        max_zone_difference=MAX_ZONE_DIFFERENCE,
    )
    return InvalidTimes(config_key, table, column, now, **counts._asdict())


def _has_utc_end_time(table: SourceTable, column: str, from_clause: Composable, as_of: datetime, now: datetime) -> bool:
    """Return whether the zoneless `column` would have no time after `as_of` if it were read as UTC.

    A live table has rows up to `now`, so the result is false for an `as_of` within about a day of it.
    """
    end = as_of - (as_of.astimezone(ZoneInfo(table.timezone)).utcoffset() or timedelta()) + CLOCK_TOLERANCE
    if table.get_type(column) == "timestamptz" or not as_of + CLOCK_TOLERANCE < end < now - MAX_ZONE_DIFFERENCE:
        return False
    later_rows = compose(
        "SELECT {from_clause} AND {is_in_range} AND {timestamp} > {end}",
        from_clause=from_clause,
        is_in_range=table.compose_index_condition(column, end, datetime.combine(MAX_DATE, datetime.min.time(), UTC)),
        timestamp=table.compose_timestamp(column),
        end=end,
    )
    return not table.database.has_rows(later_rows)
