"""The reader that presents any historian's layout as a source table with the columns tag, time and value."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, time, timedelta
from typing import Self

from psycopg2.sql import SQL, Composable

from mfg_ops.config.historian import HISTORIAN_TAG, HISTORIAN_TIME, HISTORIAN_VALUE
from mfg_ops.store.database import Database, compose, join_identifiers
from mfg_ops.store.source.table import MIN_DATE, SourceTable

TYPE_OIDS = {HISTORIAN_TAG: 25, HISTORIAN_TIME: 1184, HISTORIAN_VALUE: 701}  # text, timestamptz, double precision
# An epoch in another unit would overflow `to_timestamp`. Clipped to this limit, it is reported as an invalid time.
MAX_EPOCH_SECONDS = 5e10
ROUNDING_MARGIN = timedelta(seconds=1)  # The longest tick of an epoch.


@dataclass(frozen=True)
class HistorianLayout:
    """The queries that map a historian's tables to tags, times and values.

    Attributes
    ----------
    readings
        A query with the columns `raw_time`, `value` and `series_columns`. `value` is NULL if its quality is bad.
        `raw_time` is a stored column, so that a condition on it can use an index.
    dictionary
        A query with the columns `tag`, `scope` and `series_columns`, or None if `readings` has the column `tag`. Equal
        tags in different scopes are different sensors.
    series_columns
        The columns that join the two queries.
    ticks_per_second
        The resolution of `raw_time` if it counts from the Unix epoch, or None if it is a timestamp in UTC.
    retention_start
        A `raw_time` before which the historian holds no readings, if it records one.
    """

    readings: Composable
    dictionary: Composable | None = None
    series_columns: tuple[str, ...] = ()
    ticks_per_second: int | None = None
    retention_start: int | None = None

    def compose_query(self) -> Composable:
        """Return a query with the columns tag, time, value and raw_time."""
        join: Composable = SQL("")
        if self.dictionary:
            columns = join_identifiers(self.series_columns)
            join = compose("JOIN ({query}) AS dictionary USING ({columns})", query=self.dictionary, columns=columns)
        return compose(
            "SELECT tag::text, {time} AS time, value::float8, raw_time FROM ({readings}) AS readings {join}",
            time=self.compose_time(),
            readings=self.readings,
            join=join,
        )

    def compose_time(self) -> Composable:
        """Return an expression that converts `raw_time` to a timestamptz."""
        if self.ticks_per_second is None:
            return SQL("raw_time::timestamptz")  # The session's time zone is UTC.
        template = "to_timestamp(least(greatest(raw_time::float8 / {ticks}, -{limit}::float8), {limit}::float8))"
        return compose(template, ticks=self.ticks_per_second, limit=MAX_EPOCH_SECONDS)

    def convert_to_raw_time(self, bound: datetime) -> int | str:
        """Return `bound` as a literal that can be compared with `raw_time`."""
        if self.ticks_per_second is None:
            return bound.astimezone(UTC).isoformat()
        return round(bound.timestamp() * self.ticks_per_second)


@dataclass(frozen=True, kw_only=True)
class HistorianTable(SourceTable):
    """A historian, read as a table with the columns tag, time and value."""

    layout: HistorianLayout

    @classmethod
    def from_layout(cls, source: Database, layout: HistorianLayout, description: str, timezone: str) -> Self:
        """Return the table for `layout`. `timezone` is only the default of related tables, since times are absolute."""
        return cls(source, description, layout.compose_query(), TYPE_OIDS, timezone, layout=layout)

    def filter_tags(self, condition: Composable) -> Self:
        """Return a copy without the dictionary entries whose column `tag` fails `condition`."""
        if self.layout.dictionary is None:
            return self
        template = "SELECT * FROM ({dictionary}) AS dictionary WHERE {condition}"
        dictionary = compose(template, dictionary=self.layout.dictionary, condition=condition)
        layout = replace(self.layout, dictionary=dictionary)
        return replace(self, query=layout.compose_query(), layout=layout)

    def list_tags(self, limit: int) -> list[str]:
        """Return the first `limit` tags that have readings. Without a dictionary, they come from a sample of rows."""
        if self.layout.dictionary is None:
            return self.sample_distinct_values(HISTORIAN_TAG, limit)
        rows = self.database.fetch_all(
            """SELECT DISTINCT tag FROM ({series}) AS series
               WHERE raw_time IS NOT NULL AND tag IS NOT NULL ORDER BY tag LIMIT {limit}""",
            series=self._series_starts,
            limit=limit,
        )
        return [row.tag for row in rows]

    def find_ambiguous_tags(self, config_key: str) -> list[str]:
        """Return an error if a tag exists in several scopes, whose readings would otherwise be merged."""
        if self.layout.dictionary is None:
            return []
        row = self.database.fetch_one(
            """SELECT tag, string_agg(DISTINCT scope, ', ') AS scopes FROM ({dictionary}) AS dictionary
               GROUP BY tag HAVING count(DISTINCT scope) > 1 ORDER BY tag LIMIT 1""",
            dictionary=self.layout.dictionary,
        )
        if row is None:
            return []
        return [
            f'{config_key}.scope: the tag "{row.tag}" of {self.description} exists in the scopes {row.scopes}. '
            'Set "scope" to one of them, or to a list if they record the same sensors.'
        ]

    def compose_index_condition(self, column: str, start: datetime, end: datetime) -> Composable:
        """Return a condition on the stored time, which unlike the converted `column` can use an index."""
        return compose(
            "source_row.raw_time BETWEEN {start} AND {end}",
            start=self.layout.convert_to_raw_time(start - ROUNDING_MARGIN),
            end=self.layout.convert_to_raw_time(end + ROUNDING_MARGIN),
        )

    def fetch_earliest_time(self, column: str) -> datetime | None:
        """Return the start of the historian's retention, or else the earliest plausible time, if there is one."""
        starts = self._series_starts
        if self.layout.retention_start:
            starts = compose("SELECT {start} AS raw_time", start=self.layout.retention_start)
        return self.database.fetch_value(
            """SELECT {time} FROM (SELECT min(raw_time) AS raw_time FROM ({series}) AS series) AS earliest
               WHERE raw_time IS NOT NULL""",
            time=self.layout.compose_time(),
            series=starts,
        )

    @property
    def _series_starts(self) -> Composable:
        """A query for the earliest plausible `raw_time` of each tag, or of all readings if there is no dictionary.

        It runs one lookup for each tag, because a historian's index usually starts with the series.
        """
        layout = self.layout
        earliest = compose(
            "SELECT min(raw_time) AS raw_time FROM ({readings}) AS readings WHERE raw_time >= {bound}",
            readings=layout.readings,
            bound=layout.convert_to_raw_time(datetime.combine(MIN_DATE, time(), UTC)),
        )
        if layout.dictionary is None:
            return earliest
        return compose(
            """SELECT tag, ({earliest} AND ({reading_columns}) = ({dictionary_columns})) AS raw_time
               FROM ({dictionary}) AS dictionary OFFSET 0""",
            earliest=earliest,
            reading_columns=join_identifiers(layout.series_columns, "readings"),
            dictionary_columns=join_identifiers(layout.series_columns, "dictionary"),
            dictionary=layout.dictionary,
        )
