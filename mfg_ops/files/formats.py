"""The formats that are inferred from a file, and that a table stores in order to read later files."""

from dataclasses import dataclass, field
from enum import StrEnum

from mfg_ops.cells.syntax import DURATION_UNIT
from mfg_ops.enums import DateOrder, DecimalMark


class ColumnType(StrEnum):
    """The type of a column. The values are stored with each table."""

    BIGINT = "bigint"
    NUMERIC = "numeric"
    DOUBLE_PRECISION = "double precision"
    BOOLEAN = "boolean"
    DATE = "date"
    TIMESTAMP = "timestamp"
    TIMESTAMPTZ = "timestamptz"
    TEXT = "text"
    MOSTLY_NUMERIC = "mostly numeric"  # Numbers with censored values such as "<0.01", or with some text.
    EMPTY = "empty"
    PLACEHOLDERS = "placeholders"  # Only words such as "None", which can be labels or missing numbers.

    @property
    def sql_type(self) -> str:
        """The Postgres type that stores every value of this type."""
        if self in (ColumnType.MOSTLY_NUMERIC, ColumnType.PLACEHOLDERS):
            return "text"
        return "double precision" if self == ColumnType.EMPTY else self.value


NUMBER_TYPES = (ColumnType.BIGINT, ColumnType.NUMERIC, ColumnType.DOUBLE_PRECISION)
MEASUREMENT_TYPES = (*NUMBER_TYPES, ColumnType.MOSTLY_NUMERIC)
FRACTION_TYPES = (ColumnType.DOUBLE_PRECISION, ColumnType.MOSTLY_NUMERIC)
TIME_TYPES = (ColumnType.DATE, ColumnType.TIMESTAMP, ColumnType.TIMESTAMPTZ)
UNDECIDED_TYPES = (ColumnType.EMPTY, ColumnType.PLACEHOLDERS)


@dataclass(frozen=True)
class ColumnFormat:
    """The type of a column, and the notation of its values."""

    type: ColumnType = ColumnType.EMPTY
    unit: str = ""
    decimal_marks: frozenset[DecimalMark] = frozenset()  # Each mark that a file has used in this column.
    date_order: DateOrder | None = None
    # This replaces the marks of a table that had none stored: its integers are in the thousands, so 1.408 is 1408.
    has_thousands: bool = False

    def format_description(self) -> str:
        """Return a phrase such as "double precision, decimal comma, in Pa"."""
        phrases = [self.type.value, *(f"decimal {mark}" for mark in sorted(self.decimal_marks))]
        if self.unit:
            phrases.append("durations in seconds" if self.unit == DURATION_UNIT else f"in {self.unit}")
        if self.date_order:
            phrases.append(self.date_order.value)
        return ", ".join(phrases)


@dataclass(frozen=True)
class TableFormat:
    """The read options that a table stores. The fields from `sheet` on have the meaning of those of `ReadOptions`.

    The encoding and line numbers are not stored, because they would misread a different file without an error.
    """

    columns: dict[str, ColumnFormat] = field(default_factory=dict)
    key: tuple[str, ...] = ()
    delimiter: str | None = None
    sheet: str | None = None
    all_sheets: bool = False
    time_format: str | None = None
    abbreviation_zone: str | None = None
    missing_words: frozenset[str] = frozenset()
    skipped_labels: frozenset[str] = frozenset()
    kept_labels: frozenset[str] = frozenset()

    def get_column(self, name: str) -> ColumnFormat:
        """Return the format of column `name`, which is EMPTY for an unknown column."""
        return self.columns.get(name, ColumnFormat())

    def get_decimal_marks(self, name: str) -> frozenset[DecimalMark]:
        """Return the marks of column `name`, or those of all columns if it has had no fraction."""
        all_marks = (mark for column in self.columns.values() for mark in column.decimal_marks)
        return self.get_column(name).decimal_marks or frozenset(all_marks)
