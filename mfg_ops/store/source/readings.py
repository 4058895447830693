"""Queries for a filter group's readings, from a table with a column for each series or from a historian's tags."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from psycopg2.sql import SQL, Composable, Identifier

from mfg_ops.config import FilterGroupConfig, TagsConfig
from mfg_ops.errors import raise_if_problems
from mfg_ops.store.database import Database, compose, join_sql
from mfg_ops.store.source.historians import HistorianTable, open_historian
from mfg_ops.store.source.table import SourceTable, compose_raw_column

MAX_EXAMPLE_TAGS = 5


class TimeRange(NamedTuple):
    """A half-open interval between two UTC midnights."""

    start: datetime
    end: datetime


# The bounds leave room for the margin of `SourceTable.compose_index_condition` within the range of `datetime`.
ALL_TIME = TimeRange(datetime(1, 1, 9, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC))


@dataclass(frozen=True)
class ReplacementLog:
    """A source table with one row for each filter replacement."""

    table: SourceTable
    unit_column: str
    time_column: str


class _RowMapping(NamedTuple):
    """The SQL fragments that map a source row to a reading."""

    unit: Composable
    series_values: list[Composable]
    join_and_where: Composable  # The end of the FROM clause, and a WHERE clause.


def open_reading_table(source: Database, group: FilterGroupConfig, group_key: str, timezone: str) -> SourceTable:
    """Return the table, query or historian with the readings of `group`, whose config key is `group_key`."""
    if group.historian is None or group.tags is None:
        return SourceTable.from_relation(source, group.relation, f"{group_key}.table", timezone)
    historian_key = f"{group_key}.historian"
    if group.tags.pattern:
        regex = build_tag_regex(group.tags.pattern, None, group.measured_columns)
        is_group_tag = compose("tag ~ {regex}", regex=regex)
    else:
        tags = [tag for tags_by_series in group.tags.units.values() for tag in tags_by_series.values()]
        is_group_tag = compose("tag = ANY({tags})", tags=tags)
    table = open_historian(source, group.historian, historian_key, timezone).filter_tags(is_group_tag)
    raise_if_problems(table.find_ambiguous_tags(historian_key))
    return table


@dataclass(frozen=True)
class ReadingSource:
    """The readings of `group` in `table`, up to `as_of`."""

    table: SourceTable
    group: FilterGroupConfig
    as_of: datetime

    def compose_query(self, time_ranges: Sequence[TimeRange]) -> Composable:
        """Return a query for the readings in `time_ranges`, with the columns unit, time, cells and is_unparseable.

        `cells` is an array with one value for each of the group's series, and NaN for a missing value.
        """
        table = self.table
        mapping = self._build_row_mapping()
        unparseable_conditions = map(table.compose_unparseable_condition, sorted(table.parsed_columns))
        index_conditions = [table.compose_index_condition(self.group.time, start, end) for start, end in time_ranges]
        exact_conditions = [
            compose("time >= {start} AND time < {end}", start=start, end=end) for start, end in time_ranges
        ]
        return compose(
            """SELECT unit, time, cells, is_unparseable FROM (
                   SELECT {unit}::text COLLATE "C" AS unit, {time} AS time, ARRAY[{cells}] AS cells,
                          {is_unparseable} AS is_unparseable
                   FROM ({query}) AS source_row {join_and_where} AND ({index_condition})
               ) AS readings WHERE unit IS NOT NULL AND time <= {as_of} AND ({exact_condition})""",
            unit=mapping.unit,
            time=table.compose_timestamp(self.group.time),
            cells=join_sql(compose("coalesce({value}::float8, 'NaN')", value=value) for value in mapping.series_values),
            is_unparseable=SQL(" OR ").join([SQL("false"), *unparseable_conditions]),
            query=table.query,
            join_and_where=mapping.join_and_where,
            index_condition=SQL(" OR ").join(index_conditions),
            as_of=self.as_of,
            exact_condition=SQL(" OR ").join(exact_conditions),
        )

    def compose_from_clause(self) -> Composable:
        """Return a FROM and WHERE clause for the table's rows that belong to a unit of the group."""
        mapping = self._build_row_mapping()
        return compose(
            "FROM ({query}) AS source_row {join_and_where} AND {unit} IS NOT NULL",
            query=self.table.query,
            join_and_where=mapping.join_and_where,
            unit=mapping.unit,
        )

    def _build_row_mapping(self) -> _RowMapping:
        """Return the fragments for the table's shape. A historian's row has a value for one series only."""
        group = self.group
        tags = group.tags
        unit: Composable = compose_raw_column(group.unit)
        if tags is None:
            return _RowMapping(
                unit, [self.table.compose_column(name) for name in group.measured_columns], SQL("WHERE true")
            )

        tag = compose("{column}::text", column=compose_raw_column(tags.tag))
        series_name: Composable
        tag_mapping = self._compose_tag_mapping(tags)
        if tag_mapping:
            unit = SQL("tag_mapping.unit")
            series_name = SQL("tag_mapping.series_name")
            template = ", ({rows}) AS tag_mapping(tag, unit, series_name) WHERE tag_mapping.tag = {tag}"
            join_and_where = compose(template, rows=tag_mapping, tag=tag)
        elif tags.pattern:
            unit = _compose_tag_field(tag, tags.pattern, "{unit}", group.measured_columns)
            series_name = _compose_tag_field(tag, tags.pattern, "{name}", group.measured_columns)
            join_and_where = SQL("WHERE true")  # A tag that does not match the pattern has a NULL unit.
        else:
            series_name = tag
            join_and_where = compose("WHERE {tag} = ANY({series})", tag=tag, series=list(group.measured_columns))
        value = self.table.compose_column(tags.value)
        series_values = [
            compose(
                "(CASE WHEN {actual} = {expected} THEN {value} END)", actual=series_name, expected=name, value=value
            )
            for name in group.measured_columns
        ]
        return _RowMapping(unit, series_values, join_and_where)

    def _compose_tag_mapping(self, tags: TagsConfig) -> Composable | None:
        """Return a query for each tag with its unit and series, or None if the tags are known only from the rows."""
        if tags.units:
            rows = [
                compose("({tag}, {unit}, {series_name})", tag=tag, unit=unit, series_name=series_name)
                for unit, tags_by_series in tags.units.items()
                for series_name, tag in tags_by_series.items()
            ]
            return compose("VALUES {rows}", rows=join_sql(rows))
        if tags.pattern and isinstance(self.table, HistorianTable) and self.table.layout.dictionary:
            # The pattern is matched once for each tag, and not once for each reading.
            return compose(
                "SELECT DISTINCT tag, {unit}, {series_name} FROM ({dictionary}) AS dictionary",
                unit=_compose_tag_field(Identifier("tag"), tags.pattern, "{unit}", self.group.measured_columns),
                series_name=_compose_tag_field(Identifier("tag"), tags.pattern, "{name}", self.group.measured_columns),
                dictionary=self.table.layout.dictionary,
            )
        return None


def list_example_tags(source: ReadingSource) -> list[str]:
    """Return some tags of a tag table or historian, including those that do not belong to the group."""
    table = source.table
    group = source.group
    if group.historian:
        return open_historian(table.database, group.historian, "historian", table.timezone).list_tags(MAX_EXAMPLE_TAGS)
    return table.sample_distinct_values(group.reading_key[-2], MAX_EXAMPLE_TAGS)


def build_tag_regex(pattern: str, captured_placeholder: str | None, series: Sequence[str]) -> str:
    """Return a regular expression for the tags that match `pattern`, in which "{name}" is one of `series`.

    Its only group is `captured_placeholder`, which is "{unit}" or "{name}".
    """
    placeholder_regexes = {"{unit}": ".+", "{name}": "|".join(map(re.escape, series))}
    regex = ""
    for token in re.split(r"(\{unit\}|\{name\})", pattern):
        if token == captured_placeholder:
            regex += f"({placeholder_regexes[token]})"
        elif token in placeholder_regexes:
            regex += f"(?:{placeholder_regexes[token]})"
        else:
            regex += re.escape(token)
    return f"^{regex}$"


def _compose_tag_field(tag: Composable, pattern: str, placeholder: str, series: Sequence[str]) -> Composable:
    """Return an expression for the part of `tag` that matches `placeholder` in `pattern`."""
    return compose("substring({tag} FROM {regex})", tag=tag, regex=build_tag_regex(pattern, placeholder, series))
