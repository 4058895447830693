"""Inference of a source table's column roles from its names, its types and a sample of its rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import pandas as pd

from mfg_ops.names import ROW_ID_COLUMN
from mfg_ops.preprocessing import MAX_CATEGORIES
from mfg_ops.services.config_draft.name_patterns import NamePattern
from mfg_ops.store.source import NUMERIC_TYPES, TIME_TYPES
from mfg_ops.store.source.sampling import TableSample

MAX_LOW_CARDINALITY = 20  # A target or a numeric category has at most this many distinct values.
MAX_COMPOSITE_KEY_CANDIDATES = 5
MIN_READINGS_PER_UNIT = 20
MAX_DUPLICATE_READING_FRACTION = 0.05
COMMON_SENTINELS = (-200, -999, -9999, -99999, 9999, 99999)
MIN_SENTINEL_FRACTION = 0.005
MAX_LOOKUP_ROWS = 1000


class TagColumns(NamedTuple):
    """The columns of a historian's table that contain the tag name and its value."""

    tag: str
    value: str


@dataclass(frozen=True)
class TableProfile:
    """The inferred config values of one table. A value is None or empty if no column fits the role."""

    sample: TableSample

    @cached_property
    def distinct_counts(self) -> pd.Series:
        """The number of distinct values of each column in the sample."""
        return self.sample.rows.nunique()

    @property
    def time_columns(self) -> list[str]:
        """All date and timestamp columns."""
        return self._select_columns(*TIME_TYPES)

    @cached_property
    def is_lookup_table(self) -> bool:
        """Whether the table names things, such as machines or defect codes, and has no events to model.

        It is small, has no time of its own, and has two of three signs: a foreign key refers to it, a text column other
        than the key is unique, and no column is fractional.
        """
        row_count = len(self.sample.rows)
        event_times = [name for name in self.time_columns if not NamePattern.MODIFICATION_TIME.matches_name(name)]
        if event_times or row_count > MAX_LOOKUP_ROWS:
            return False
        text_columns = self._select_non_key_columns("text")
        has_unique_names = any(self.distinct_counts[name] == row_count for name in text_columns)
        has_no_fractions = not self._select_columns("double precision", "numeric")
        return [self.sample.is_referenced, has_unique_names, has_no_fractions].count(True) >= 2

    @cached_property
    def time_column(self) -> str | None:
        """The time column with the fewest missing values. A modification time is used only if there is no other."""

        def rank_column(name: str) -> tuple[bool, int, bool]:
            is_date = self.sample.types[name] == "date"
            return NamePattern.MODIFICATION_TIME.matches_name(name), self._count_missing(name), is_date

        return min(self.time_columns, key=rank_column, default=None)

    @cached_property
    def key_columns(self) -> list[str]:
        """The primary key, or else the first unique candidate: an id, the first column, the time, or a pair.

        The row number that `load` adds is the last candidate, because it does not identify a row in a later file.
        """
        if self.sample.primary_key:
            return self.sample.primary_key
        column_types = self.sample.types
        columns = [
            name for name in self._select_columns("bigint", "text", *TIME_TYPES) if not self._count_missing(name)
        ]
        id_columns = NamePattern.ID.select_names(columns)
        first_column = next(iter(column_types))
        single_keys = [[name] for name in (*id_columns, first_column, self.time_column) if name in columns]

        non_integer_columns = [name for name in columns if column_types[name] != "bigint"]
        pair_columns = list(dict.fromkeys([*id_columns, *non_integer_columns]))[:MAX_COMPOSITE_KEY_CANDIDATES]
        composite_keys = [list(pair) for pair in combinations(pair_columns, 2)]
        row_id_keys = [[ROW_ID_COLUMN]] if ROW_ID_COLUMN in column_types else []
        candidates = single_keys + composite_keys + row_id_keys
        return next((key for key in candidates if not self.sample.rows.duplicated(key).any()), [])

    @cached_property
    def target_column(self) -> str | None:
        """The last low-cardinality column that is named like a target.

        If there is none, a table without a unit column uses its last column, if that contains labels or is binary.
        """
        candidates = [
            name
            for name in self._select_non_key_columns("bigint", "text", "boolean")
            if 2 <= self.distinct_counts[name] <= MAX_LOW_CARDINALITY
        ]
        named_candidates = NamePattern.TARGET.select_names(candidates)
        if named_candidates:
            return named_candidates[-1]
        last_column = [name for name in self.sample.types if name != ROW_ID_COLUMN][-1]
        if self.unit_column or last_column not in candidates:
            return None
        is_label_column = self.sample.types[last_column] != "bigint" or self.distinct_counts[last_column] == 2
        return last_column if is_label_column else None

    @cached_property
    def group_column(self) -> str | None:
        """The first column that is named like a batch and has many values, but not one for each row."""
        return _get_first(
            name
            for name in NamePattern.BATCH.select_names(self._select_non_key_columns("bigint", "text"))
            if MAX_LOW_CARDINALITY < self.distinct_counts[name] < len(self.sample.rows)
        )

    @property
    def categorical_columns(self) -> list[str]:
        """The low-cardinality integer columns that are named like categories."""
        return [
            name
            for name in NamePattern.CATEGORY.select_names(self._select_non_key_columns("bigint"))
            if 2 < self.distinct_counts[name] <= MAX_LOW_CARDINALITY and name != self.target_column
        ]

    @property
    def ignored_columns(self) -> list[str]:
        """The high-cardinality columns that contain free text or foreign keys."""
        text_columns = self._select_non_key_columns("text")
        id_columns = NamePattern.ID.select_names(self._select_non_key_columns("bigint"))
        return [
            name
            for name in text_columns + id_columns
            if self.distinct_counts[name] > MAX_CATEGORIES and name != self.group_column
        ]

    @cached_property
    def sentinels(self) -> list[int]:
        """The values of `COMMON_SENTINELS` that encode a missing value in at least one numeric column."""
        columns = [self.sample.rows[name].astype(float) for name in self._select_columns(*NUMERIC_TYPES)]
        return [value for value in COMMON_SENTINELS if any(_is_sentinel(value, column) for column in columns)]

    @cached_property
    def unit_column(self) -> str | None:
        """The first column whose values each have many readings, and rarely two at the same time."""
        if self.time_column is None:
            return None
        rows = self.sample.rows
        discrete_columns = self._select_columns("text", "bigint")
        candidates = [
            *NamePattern.UNIT.select_names(discrete_columns),
            *NamePattern.ID.select_names(discrete_columns),
            *self._select_columns("text"),
        ]
        return _get_first(
            name
            for name in candidates
            if 0 < MIN_READINGS_PER_UNIT * self.distinct_counts[name] <= len(rows)
            and rows.duplicated([name, self.time_column]).mean() < MAX_DUPLICATE_READING_FRACTION
        )

    @cached_property
    def measurement_columns(self) -> list[str]:
        """The numeric columns other than the unit, the key and ids."""
        return [
            name
            for name in self._select_non_key_columns(*NUMERIC_TYPES)
            if name != self.unit_column and not NamePattern.ID.matches_name(name)
        ]

    @cached_property
    def signal_column(self) -> str | None:
        """The column that measures a filter's wear, if the table contains sensor readings by unit."""
        if not self.unit_column or self.target_column or self.tag_columns:
            return None
        candidates = NamePattern.PRESSURE_DROP.select_names(self.measurement_columns)
        if NamePattern.READINGS_TABLE.matches_name(self.sample.name) or NamePattern.UNIT.matches_name(self.unit_column):
            candidates += NamePattern.PRESSURE.select_names(self.measurement_columns)
            candidates += self.measurement_columns
        return _get_first(candidates)

    @cached_property
    def tag_columns(self) -> TagColumns | None:
        """The tag and value columns, if the table is a historian's."""
        tag_column = _get_first(NamePattern.TAG.select_names(self._select_columns("text")))
        value_column = _get_first(NamePattern.TAG_VALUE.select_names(self._select_columns(*NUMERIC_TYPES)))
        if tag_column and value_column and self.time_column:
            return TagColumns(tag_column, value_column)
        return None

    def list_frequent_values(self, column: str, limit: int) -> list[str]:
        """Return up to `limit` values of `column` as text, most frequent first."""
        return [str(value) for value in self.sample.rows[column].value_counts().index[:limit]]

    def _select_columns(self, *sql_types: str) -> list[str]:
        types = self.sample.types
        return [name for name, sql_type in types.items() if sql_type in sql_types and name != ROW_ID_COLUMN]

    def _select_non_key_columns(self, *sql_types: str) -> list[str]:
        return [name for name in self._select_columns(*sql_types) if name not in self.key_columns]

    def _count_missing(self, column: str) -> int:
        return int(self.sample.rows[column].isna().sum())


def _get_first(names: Iterable[str]) -> str | None:
    return next(iter(names), None)


def _is_sentinel(value: int, column: pd.Series) -> bool:
    """Return whether `value` is frequent in `column`, and more than half its magnitude from every other value."""
    other_values = column[column != value].dropna()
    if other_values.empty or (column == value).mean() <= MIN_SENTINEL_FRACTION:
        return False
    return bool((other_values - value).abs().min() > abs(value) / 2)
