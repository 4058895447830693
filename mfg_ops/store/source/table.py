"""A table, view or query of the source: validation of its columns, and the SQL expressions that read them."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Self

import psycopg2
from psycopg2.sql import SQL, Composable, Identifier

from mfg_ops.cells.inference import find_dominant_unit, infer_unit
from mfg_ops.cells.syntax import DURATION_UNIT
from mfg_ops.config import RelationConfig
from mfg_ops.errors import format_suggestion
from mfg_ops.store.database import Database, compose, join_sql
from mfg_ops.store.source.catalog import resolve_relation
from mfg_ops.store.source.cell_parsing import INTERVAL_OID, TIME_OF_DAY_OIDS, ColumnParser
from mfg_ops.store.source.column_types import REAL_OID, get_arrow_type, get_stored_type

if TYPE_CHECKING:
    import pandas as pd

# The zero dates of common systems (0001, 1601, 1753, 1899, 1900, 1970, 1980) and "never" (9999) are outside this range.
MIN_DATE = date(1981, 1, 1)
MAX_DATE = date(2100, 1, 1)  # Exclusive.
UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
ZONELESS_TIME_MARGIN = timedelta(days=2)  # This exceeds any UTC offset plus the truncation to a date.
TYPE_INFERENCE_ROW_COUNT = 5_000
MAX_SAMPLED_CELL_LENGTH = 256  # This exceeds the length of any number with its unit.
MAX_EXAMPLE_LENGTH = 40
DISTINCT_SAMPLE_ROW_COUNT = 200_000


@dataclass(frozen=True)
class UnparseableValues:
    """The values in a parsed text column that are neither measurements nor missing words."""

    column: str
    unparseable_count: int
    parsed_count: int
    example: str


@dataclass(frozen=True)
class SourceTable:
    """A table, view or query of the source. Its SQL expressions refer to a row by the alias `source_row`.

    The validation methods return a list of error messages, each starting with the `config_key` that names the column.
    """

    database: Database
    description: str  # The table as error messages name it.
    query: Composable
    type_oids: dict[str, int]
    timezone: str
    parsers: Mapping[str, ColumnParser] = field(default_factory=dict)  # For the text columns that are read as numbers.
    masked_time_column: str | None = None  # The column whose implausible dates are read as NULL.

    @classmethod
    def from_relation(cls, source: Database, relation: RelationConfig, config_key: str, timezone: str) -> Self:
        """Look up `relation` and its column types. Raise DataError if it names a table that does not exist."""
        query: Composable
        if relation.query:
            description = "the query"
            # The newline ends a trailing SQL comment, which would otherwise swallow the enclosing parenthesis.
            query = SQL(relation.query.strip().rstrip(";") + "\n")
        else:
            description = f"table {relation.name}"
            query = compose("SELECT * FROM {table}", table=resolve_relation(source, relation.name or "", config_key))
        return cls(source, description, query, source.fetch_type_oids(query), timezone)

    @property
    def columns(self) -> dict[str, str]:
        """The stored SQL type of each column."""
        return {name: self.get_type(name) for name in self.type_oids}

    @property
    def parsed_columns(self) -> frozenset[str]:
        """The text and interval columns that are read as numbers."""
        return frozenset(self.parsers)

    @property
    def units(self) -> dict[str, str]:
        """The unit of each parsed column."""
        return {name: parser.unit for name, parser in self.parsers.items()}

    def get_type(self, column: str) -> str:
        """Return the SQL type in which `column` is stored."""
        if column in self.parsers:
            return self.parsers[column].sql_type
        return get_stored_type(self.type_oids[column])

    def find_missing_columns(self, configured_columns: Sequence[tuple[str, str]]) -> list[str]:
        """Return an error for each (config key, column) pair whose column does not exist."""
        configured_names = {column for _, column in configured_columns}
        unconfigured_names = [name for name in self.type_oids if name not in configured_names]
        return [
            f'{config_key}: {self.description} has no column "{column}". '
            + format_suggestion(column, unconfigured_names, "Restore it, or set its new name in the config.")
            for config_key, column in configured_columns
            if column not in self.type_oids
        ]

    def find_type_errors(self, config_key: str, column: str | None, expected_types: tuple[str, ...]) -> list[str]:
        """Return an error if `column` exists and its type is not one of `expected_types`."""
        if column not in self.type_oids or self.get_type(column) in expected_types:
            return []
        return [
            f'{config_key}: column "{column}" of {self.description} has type {self.get_type(column)}; expected '
            f'{" or ".join(expected_types)}. Change its type, or cast it in a "query".'
        ]

    def find_timezone_errors(self, config_key: str, column: str | None) -> list[str]:
        """Return an error if `column` has zoneless times and the server has no data for the table's time zone."""
        if column not in self.type_oids or self.get_type(column) not in ("date", "timestamp"):
            return []
        self.database.execute("SAVEPOINT check_timezone")
        try:
            self.database.execute("SELECT now() AT TIME ZONE {timezone}", timezone=self._timezone_file)
        except psycopg2.errors.InvalidParameterValue:
            self.database.execute("ROLLBACK TO check_timezone")
            return [
                f'{config_key}: the source server has no time zone "{self.timezone}". Set "timezone" to the name of a '
                'region, such as "Europe/Berlin", or update the server\'s tzdata.'
            ]
        return []

    def parse_numeric_text(self, candidates: Collection[str], known_numeric: Collection[str] = ()) -> Self:
        """Return a copy that reads the text and interval columns among `candidates` as numbers, if they are numeric.

        A candidate in `known_numeric` is always parsed. The others, and all units, are decided from a sample of rows.
        """
        parsers = {}
        sampled_columns = []
        for name, type_oid in self.type_oids.items():
            if name not in candidates or get_stored_type(type_oid) != "text" or type_oid in TIME_OF_DAY_OIDS:
                continue
            if type_oid == INTERVAL_OID:
                parsers[name] = ColumnParser(DURATION_UNIT, "double precision")
            else:
                sampled_columns.append(name)
        for name, values in self._sample_text_columns(sampled_columns).items():
            unit = find_dominant_unit(values) if name in known_numeric else infer_unit(values)
            if unit is not None:
                parsers[name] = ColumnParser(unit)
        return replace(self, parsers=parsers)

    def filter_rows(self, condition: Composable) -> Self:
        """Return a copy with only the rows that satisfy `condition`, an expression on `source_row`."""
        template = "SELECT * FROM ({query}) AS source_row WHERE {condition}"
        return replace(self, query=compose(template, query=self.query, condition=condition))

    def has_index_on(self, columns: Sequence[str]) -> bool:
        """Return whether the server can read the rows in the order of `columns` without sorting them.

        Unlike the catalog, the planner also knows this for a view, a query and a partitioned table.
        """
        self.database.execute("SET LOCAL enable_sort = off")
        plan = self.database.fetch_value(
            "EXPLAIN (FORMAT json, COSTS off) SELECT {from_clause} ORDER BY {columns} LIMIT 1",
            from_clause=self.compose_from_clause(),
            columns=join_sql(map(compose_raw_column, columns)),
        )
        self.database.execute("SET LOCAL enable_sort TO DEFAULT")
        return '"Node Type": "Sort"' not in json.dumps(plan)

    def count_unparseable_values(self) -> list[UnparseableValues]:
        """Return the counts for each parsed column that has an unparseable value."""
        if not self._parsed_text_columns:
            return []
        queries = [
            compose(
                """SELECT {column} AS "column", count(*) FILTER (WHERE {is_unparseable}) AS unparseable_count,
                          left(min({raw_value}::text) FILTER (WHERE {is_unparseable}), {max_length}) AS example,
                          count({parsed_value}) AS parsed_count {from_clause}""",
                column=column,
                is_unparseable=self.compose_unparseable_condition(column),
                raw_value=compose_raw_column(column),
                max_length=MAX_EXAMPLE_LENGTH,
                parsed_value=self.compose_column(column),
                from_clause=self.compose_from_clause(),
            )
            for column in self._parsed_text_columns
        ]
        rows = self.database.fetch_all(SQL(" UNION ALL ").join(queries))
        return [UnparseableValues(**row._asdict()) for row in rows if row.unparseable_count]

    def sample_rows(self, max_row_count: int) -> pd.DataFrame:
        """Return all rows, or a sample of at most about `max_row_count`, with the stored types of their columns."""
        row_count = self.database.fetch_value("SELECT count(*) {from_clause}", from_clause=self.compose_from_clause())
        query = compose(
            "SELECT {values} {from_clause} AND abs(hashtext(ROW(source_row.*)::text) % {stride}) = 0",
            values=join_sql(map(self.compose_column, self.columns)),
            from_clause=self.compose_from_clause(),
            stride=1 + row_count // max_row_count,
        )
        return self.database.fetch_frame(query, {name: get_arrow_type(self.get_type(name)) for name in self.columns})

    def sample_distinct_values(self, column: str, limit: int) -> list[str]:
        """Return the `limit` smallest distinct values of `column` as text, among the table's first rows."""
        rows = self.database.fetch_all(
            """SELECT DISTINCT value FROM (SELECT {value}::text AS value {from_clause} LIMIT {row_count}) AS first_rows
               WHERE value IS NOT NULL ORDER BY value LIMIT {limit}""",
            value=compose_raw_column(column),
            from_clause=self.compose_from_clause(),
            row_count=DISTINCT_SAMPLE_ROW_COUNT,
            limit=limit,
        )
        return [row.value for row in rows]

    def fetch_earliest_time(self, column: str) -> datetime | None:
        """Return the earliest plausible time in `column`, or None if there is none."""
        return self.database.fetch_value(
            """SELECT {timestamp}
               FROM (SELECT min({raw_value}) AS {column} {from_clause} AND {raw_value} >= {min_date}) AS source_row""",
            timestamp=self.compose_timestamp(column),
            raw_value=compose_raw_column(column),
            column=Identifier(column),
            from_clause=self.compose_from_clause(),
            min_date=MIN_DATE.isoformat(),
        )

    def compose_column(self, column: str) -> Composable:
        """Return an expression for `column`, converted to its stored type."""
        value = compose_raw_column(column)
        if column in self._parsed_text_columns:
            return self.parsers[column].compose_value(value)
        if column in self.parsers:
            template = "extract(epoch FROM {value})::{sql_type}"
            return compose(template, value=value, sql_type=SQL(self.get_type(column)))
        if column == self.masked_time_column:
            return _mask_implausible_dates(column)
        if self.type_oids[column] == REAL_OID:
            # A direct cast from real to double precision would turn 0.1 into 0.10000000149.
            return compose("{value}::text::double precision", value=value)
        return compose("{value}::{sql_type}", value=value, sql_type=SQL(self.get_type(column)))

    def compose_timestamp(self, column: str) -> Composable:
        """Return `column` as a timestamptz, or NULL for an implausible date. Zoneless times are in `timezone`."""
        time = _mask_implausible_dates(column)
        if self.get_type(column) == "timestamptz":
            return time
        return compose("({time}::timestamp AT TIME ZONE {timezone})", time=time, timezone=self._timezone_file)

    def compose_unparseable_condition(self, column: str) -> Composable:
        """Return the condition that the value of a parsed column is neither a measurement nor a missing word."""
        if column not in self._parsed_text_columns:
            return SQL("false")
        return self.parsers[column].compose_unparseable_condition(compose_raw_column(column))

    def compose_censored_cells(self) -> Composable:
        """Return a jsonb object with the censoring of each censored cell of the row, or NULL if it has none."""
        names = self._parsed_text_columns
        if not names:
            return SQL("NULL::jsonb")
        return compose(
            "nullif(jsonb_strip_nulls(jsonb_object({names}::text[], ARRAY[{values}])), '{{}}')",
            names=names,
            values=join_sql(self.parsers[name].compose_censoring(compose_raw_column(name)) for name in names),
        )

    def compose_index_condition(self, column: str, start: datetime, end: datetime) -> Composable:
        """Return a condition that an index on `column` can serve, for a superset of the times from `start` to `end`."""
        margin = timedelta(0) if self.get_type(column) == "timestamptz" else ZONELESS_TIME_MARGIN
        return compose(
            "{value} BETWEEN {start} AND {end}",
            value=compose_raw_column(column),
            start=(start - margin).isoformat(),
            end=(end + margin).isoformat(),
        )

    def compose_from_clause(self, time_column: str | None = None, as_of: datetime | None = None) -> Composable:
        """Return a FROM and WHERE clause for all rows, except those whose `time_column` is later than `as_of`.

        A row with a NULL or implausible time is included.
        """
        condition: Composable = SQL("true")
        if time_column and as_of:
            # The first comparison accepts most rows without the slower conversion of their time zone.
            condition = compose(
                "({raw_time} < {earlier_time} OR ({time} <= {as_of}) IS NOT FALSE)",
                raw_time=compose_raw_column(time_column),
                earlier_time=(as_of - ZONELESS_TIME_MARGIN).isoformat(),
                time=self.compose_timestamp(time_column),
                as_of=as_of,
            )
        return compose("FROM ({query}) AS source_row WHERE {condition}", query=self.query, condition=condition)

    @property
    def _timezone_file(self) -> str:
        """The zone name with a leading colon, without which Postgres reads a name such as CET as a fixed offset."""
        return f":{self.timezone}"

    @cached_property
    def _parsed_text_columns(self) -> list[str]:
        return sorted(name for name in self.parsers if self.type_oids[name] != INTERVAL_OID)

    def _sample_text_columns(self, columns: Sequence[str]) -> dict[str, list[str]]:
        """Return the non-null values of `columns` in the table's first rows."""
        if not columns:
            return {}
        template = "left({value}::text, {length}) AS {alias}"
        cells = [
            compose(template, value=compose_raw_column(name), length=MAX_SAMPLED_CELL_LENGTH, alias=SQL(f"c{index}"))
            for index, name in enumerate(columns)
        ]
        rows = self.database.fetch_all(
            "SELECT {cells} {from_clause} LIMIT {row_count}",
            cells=join_sql(cells),
            from_clause=self.compose_from_clause(),
            row_count=TYPE_INFERENCE_ROW_COUNT,
        )
        return {name: [row[index] for row in rows if row[index] is not None] for index, name in enumerate(columns)}


def compose_raw_column(column: str) -> Identifier:
    """Return a reference to `column` of `source_row`, without type conversion."""
    return Identifier("source_row", column)


def _mask_implausible_dates(column: str) -> Composable:
    return compose(
        "(CASE WHEN {value} >= {min_date} AND {value} < {max_date} THEN {value} END)",
        value=compose_raw_column(column),
        min_date=MIN_DATE.isoformat(),
        max_date=MAX_DATE.isoformat(),
    )
