"""The options that control how a file is read."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

from mfg_ops.enums import DateOrder, DecimalMark, Quoting
from mfg_ops.files.formats import TableFormat


@dataclass(frozen=True)
class ReadOptions:
    """What is known about a file before it is read. An option that is None is inferred from the file."""

    # These are the user's command-line options.
    sheet: str | None = None
    all_sheets: bool = False
    encoding: str | None = None
    quoting: Quoting | None = None
    header_line: int | None = None
    footer_lines: int | None = None
    decimal_mark: DecimalMark | None = None
    date_order: DateOrder | None = None
    time_format: str | None = None  # In the syntax of strptime.
    abbreviation_zone: str | None = None  # The time zone that defines abbreviations such as CST.
    missing_words: frozenset[str] = frozenset()  # These cells are missing values, except in a text column.
    skipped_labels: frozenset[str] = frozenset()  # A row that starts with one of these cells is not data.
    kept_labels: frozenset[str] = frozenset()  # A row that starts with one of these cells is data.

    # These come from the table or the model that receives the rows.
    table_format: TableFormat = field(default_factory=TableFormat)
    known_columns: frozenset[str] = frozenset()  # Header cells are matched to these case-insensitively.
    categorical_columns: frozenset[str] = frozenset()  # These stay text unless all values are integers or times.
    time_columns: frozenset[str] = frozenset()  # These must contain dates or timestamps.
    numeric_columns: frozenset[str] = frozenset()  # These must contain numbers.
    key_columns: tuple[str, ...] = ()
    default_zone: str | None = None  # The config's time zone, which applies if `abbreviation_zone` is None.
    ignore_unknown_columns: bool = False  # An invalid column outside `known_columns` is returned as text.

    def add_columns(
        self,
        known: Iterable[str] = (),
        categorical: Iterable[str] = (),
        time: Iterable[str] = (),
        numeric: Iterable[str] = (),
    ) -> Self:
        """Return a copy with more expected columns. Categorical, time and numeric columns are also known columns."""
        categorical_columns = self.categorical_columns.union(categorical)
        time_columns = self.time_columns.union(time)
        numeric_columns = self.numeric_columns.union(numeric)
        return replace(
            self,
            known_columns=self.known_columns.union(known, categorical_columns, time_columns, numeric_columns),
            categorical_columns=categorical_columns,
            time_columns=time_columns,
            numeric_columns=numeric_columns,
        )

    def add_default_zone(self, zone_name: str) -> Self:
        """Return a copy with `zone_name` as its `default_zone`, unless it has one."""
        return replace(self, default_zone=self.default_zone or zone_name)

    def apply_table_format(self, table_format: TableFormat) -> Self:
        """Return a copy that reads a file under `table_format`. The options of this object take precedence."""
        return replace(
            self,
            table_format=table_format,
            all_sheets=self.all_sheets or (table_format.all_sheets and self.sheet is None),
            time_format=self.time_format or table_format.time_format,
            abbreviation_zone=self.abbreviation_zone or table_format.abbreviation_zone,
            missing_words=self.missing_words | table_format.missing_words,
            skipped_labels=self.skipped_labels | (table_format.skipped_labels - self.kept_labels),
            kept_labels=self.kept_labels | (table_format.kept_labels - self.skipped_labels),
        )
