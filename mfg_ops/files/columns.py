"""Selection of each column's type, and conversion of its cells.

The precedence is the role that the config or the model gives the column, the type that its table stores, and then its
own values.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import pandas as pd
import pyarrow as pa

from mfg_ops.cells.inference import find_dominant_unit
from mfg_ops.cells.syntax import DURATION_UNIT, MISSING_WORDS
from mfg_ops.enums import DecimalMark
from mfg_ops.errors import DataError
from mfg_ops.files import numbers, times
from mfg_ops.files.decimal_marks import MarkEvidence, select_decimal_mark
from mfg_ops.files.formats import (
    FRACTION_TYPES,
    MEASUREMENT_TYPES,
    NUMBER_TYPES,
    TIME_TYPES,
    UNDECIDED_TYPES,
    ColumnFormat,
    ColumnType,
)
from mfg_ops.files.numbers import NumberCells, ParsedNumbers
from mfg_ops.files.options import ReadOptions
from mfg_ops.files.raw_cells import NULL_MARKERS, describe_first_cell, match_all, match_pattern, sample_values
from mfg_ops.files.time_columns import combine_dates_and_times, is_numeric_time

BOOLEAN_PATTERN = "(?i)true|false"
LEADING_ZERO_PATTERN = "0[0-9]+"
FRACTION_PATTERN = "[+-]?[0-9]*[.,][0-9]+"
MAX_REPORTED_WORDS = 3


@dataclass(frozen=True)
class Column:
    """A converted column. `values` is in Postgres input syntax, and omits missing values or has NaN for them."""

    values: pd.Series
    format: ColumnFormat
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _NumericColumn:
    """A column of numbers whose decimal mark has not been selected yet."""

    cells: NumberCells
    evidence: MarkEvidence
    notes: list[str]


def convert_columns(
    cells: pd.DataFrame, is_number: pd.DataFrame, delimiter: str | None, options: ReadOptions
) -> dict[str, Column]:
    """Convert each column of `cells`. `is_number` marks the cells that the file stores as numbers."""
    combined_cells = combine_dates_and_times(cells, options)
    options = replace(options, time_columns=options.time_columns.union(combined_cells))

    def classify_column(name: str) -> Column | _NumericColumn:
        return _classify_column(combined_cells.get(name, cells[name]), is_number.get(name), delimiter, options)

    columns = _map_columns(classify_column, cells, options)
    evidence = {name: column.evidence for name, column in columns.items() if isinstance(column, _NumericColumn)}

    def convert_numbers(name: str) -> Column:
        column = columns[name]
        if isinstance(column, Column):
            return column
        return _convert_numbers(column, select_decimal_mark(name, evidence, delimiter, options), options)

    return _map_columns(convert_numbers, cells, options)


def derive_text_format(values: pd.Series) -> ColumnFormat:
    """Return the format of a text column of a table that has none stored, from a sample of its `values`."""
    values = values[~values.str.lower().isin(MISSING_WORDS)]
    # A column that contains only distinct numbers is text because it is a key.
    is_key = values.is_unique and numbers.are_plain_numbers(values)
    if values.empty or is_key or _has_leading_zeros(values) or find_dominant_unit(values):
        return ColumnFormat(ColumnType.TEXT)
    return ColumnFormat(ColumnType.MOSTLY_NUMERIC if numbers.is_mostly_numeric(values) else ColumnType.TEXT)


def _map_columns[T](convert: Callable[[str], T], cells: pd.DataFrame, options: ReadOptions) -> dict[str, T | Column]:
    """Apply `convert` to each column name in parallel. Arrow's functions release the interpreter lock."""

    def convert_column(name: str) -> T | Column:
        try:
            return convert(name)
        except DataError:
            if options.ignore_unknown_columns and name not in options.known_columns:
                return Column(cells[name], ColumnFormat(ColumnType.TEXT))
            raise

    with ThreadPoolExecutor(pa.cpu_count()) as executor:
        return dict(zip(cells.columns, executor.map(convert_column, cells.columns), strict=True))


def _classify_column(
    cells: pd.Series, is_number: pd.Series | None, delimiter: str | None, options: ReadOptions
) -> Column | _NumericColumn:
    """Convert a column, unless it contains numbers, which also depend on the decimal mark."""
    name = str(cells.name)
    stored = options.table_format.get_column(name)
    text_column = Column(cells, ColumnFormat(ColumnType.TEXT))
    must_be_time = name in options.time_columns or stored.type in TIME_TYPES
    is_categorical = name in options.categorical_columns
    must_be_numeric = name in options.numeric_columns or (stored.type in MEASUREMENT_TYPES and not is_categorical)
    is_stored_as_text = stored.type == ColumnType.TEXT or (is_categorical and stored.type == ColumnType.MOSTLY_NUMERIC)
    if is_stored_as_text and not must_be_time and not must_be_numeric:
        return text_column

    is_plain = numbers.are_plain_numbers(cells)
    values, words = _split_missing_words(cells, is_plain, is_categorical and not must_be_time, options)
    notes = _describe_missing_words(words)
    if values.empty:
        if words.empty or must_be_time or must_be_numeric or stored.type not in UNDECIDED_TYPES:
            return Column(values, stored if stored.type not in UNDECIDED_TYPES else ColumnFormat(), notes)
        return Column(cells, ColumnFormat(ColumnType.PLACEHOLDERS))
    is_plain = is_plain or (len(words) > 0 and numbers.are_plain_numbers(values))
    sample = sample_values(values)

    is_undecided = not must_be_numeric and stored.type in UNDECIDED_TYPES
    if must_be_time or (is_undecided and _is_time(values, sample, is_plain, options)):
        return Column(*times.convert_times(values.dropna(), options), notes)
    if not must_be_numeric and not is_plain and match_all(values, BOOLEAN_PATTERN):
        return Column(values, ColumnFormat(ColumnType.BOOLEAN), notes)

    # A workbook's 007 is the number 7 with a format, which the table has stored as a number.
    if stored.type in NUMBER_TYPES and is_number is not None and is_number.loc[values.dropna().index].all():
        values = values.str.replace("^0+([0-9])", r"\1", regex=True)
    is_measured = name in options.numeric_columns or stored.type in FRACTION_TYPES
    if not is_measured and _has_leading_zeros(values):
        return text_column
    if is_categorical and not _are_numeric_categories(values, is_plain, stored.type, options):
        return text_column
    if not must_be_numeric and not is_plain and not numbers.is_mostly_numeric(sample):
        return text_column
    number_cells = NumberCells.from_values(values, is_number, is_plain)
    return _NumericColumn(number_cells, number_cells.collect_evidence(delimiter), notes)


def _split_missing_words(
    cells: pd.Series, is_plain: bool, is_categorical: bool, options: ReadOptions
) -> tuple[pd.Series, pd.Series]:
    """Return the values of `cells`, and the words that are missing values unless the column is text."""
    if is_plain and not options.missing_words:
        return cells, cells.iloc[:0]  # The empty cells remain, because dropping them would copy the column.
    cells = cells.dropna()
    words = {word.lower() for word in options.missing_words} | (NULL_MARKERS if is_categorical else MISSING_WORDS)
    is_word = cells.str.lower().isin(words)
    return (cells[~is_word] if is_word.any() else cells), cells[is_word]


def _describe_missing_words(words: pd.Series) -> list[str]:
    words = words[~words.str.lower().isin(NULL_MARKERS)]
    if words.empty:
        return []
    examples = ", ".join(f'"{word}"' for word in words.unique()[:MAX_REPORTED_WORDS])
    return [f'Column "{words.name}" has {len(words):,} word(s) for a missing value, such as {examples}.']


def _is_time(values: pd.Series, sample: pd.Series, is_plain: bool, options: ReadOptions) -> bool:
    """Return whether a column without a type contains times."""
    name = str(values.name)
    is_categorical = name in options.categorical_columns
    if not is_plain and times.is_mostly_times(sample):
        return not is_categorical or match_all(values, times.TIMESTAMP_PATTERN)
    if is_categorical and name not in options.key_columns:
        return False
    # Many measurements are in the range of a spreadsheet's day numbers, so that format also requires a name.
    has_format = options.time_format != times.SERIAL_FORMAT and times.matches_format(sample, options.time_format)
    return has_format or is_numeric_time(name, sample)


def _has_leading_zeros(values: pd.Series) -> bool:
    """Return whether `values` are identifiers such as "007". Padded numbers with fractions are not."""
    if match_pattern(sample_values(values), FRACTION_PATTERN).any():  # This avoids a scan of most columns.
        return False
    has_zeros = match_pattern(values[values.str.startswith("0")], LEADING_ZERO_PATTERN)
    return bool(has_zeros.any() and not match_pattern(values, FRACTION_PATTERN).any())


def _are_numeric_categories(values: pd.Series, is_plain: bool, stored_type: ColumnType, options: ReadOptions) -> bool:
    """Return whether the identifiers or categories `values` can be stored as numbers without merging two of them."""
    is_key = values.name in options.key_columns
    if stored_type == ColumnType.DOUBLE_PRECISION and (is_plain or match_all(values, numbers.LOCALIZED_NUMBER_PATTERN)):
        return True
    # A new key keeps its spelling, because 1.0 can be followed by 1.1 and 1.10.
    if is_key and stored_type in UNDECIDED_TYPES and values.str.contains(".", regex=False).any():
        return False
    if match_all(values, numbers.INTEGER_PATTERN):
        return True
    if is_key and stored_type in NUMBER_TYPES:
        padded_keys = values[numbers.remove_trailing_zeros(values) != values].dropna()
        if len(padded_keys):
            raise DataError(
                f"{describe_first_cell(padded_keys)} is a text key, and the table has stored its keys as numbers. "
                "Recreate the table with --replace."
            )
    return False


def _convert_numbers(column: _NumericColumn, mark: DecimalMark | None, options: ReadOptions) -> Column:
    name = str(column.cells.values.name)
    stored = options.table_format.get_column(name)
    parsed = column.cells.convert(mark or DecimalMark.POINT, stored.unit)
    _validate_numbers(parsed, column.cells, stored, options)

    notes = column.notes
    if len(parsed.invalid_values):
        notes = [
            *notes,
            f'Column "{name}" has {len(parsed.invalid_values):,} non-numeric value(s), which are kept as text and '
            f'treated as missing, such as "{parsed.invalid_values.iloc[0]}" on line {parsed.invalid_values.index[0]}.',
        ]
    values = parsed.values
    if ColumnType.MOSTLY_NUMERIC in (parsed.type, stored.type):
        values = numbers.remove_trailing_zeros(values)
    marks = frozenset([mark] if mark else [])
    return Column(values, ColumnFormat(parsed.type, parsed.unit, marks), notes)


def _validate_numbers(parsed: ParsedNumbers, cells: NumberCells, stored: ColumnFormat, options: ReadOptions) -> None:
    """Raise DataError if a column that must be numeric is mostly text, or if its unit changes its scale."""
    values = cells.values
    invalid_values = parsed.invalid_values
    must_be_numeric = stored.type in NUMBER_TYPES or values.name in options.numeric_columns or stored.unit
    if must_be_numeric and len(invalid_values) > len(values) / 2:
        expected = f"a number in {stored.unit}" if stored.unit else "a number"
        raise DataError(
            f"{describe_first_cell(invalid_values)} is not {expected}. Correct it or, if it means a missing value, "
            "pass it with --missing."
        )
    if stored.type in NUMBER_TYPES and not stored.unit and parsed.unit in ("%", DURATION_UNIT):
        raise DataError(
            f"{describe_first_cell(values)} has a unit, and the table's numbers have none, so their scales may differ. "
            "Write plain numbers, or recreate the table with --replace."
        )
    has_only_number_cells = cells.is_plain and not cells.bare_numbers.count()
    if stored.unit == "%" and has_only_number_cells and values.astype(float).abs().max() <= 1:
        raise DataError(
            f"{describe_first_cell(values)} may be a fraction that is formatted as a percentage, and the table stores "
            "percentages. Save the file as CSV."
        )
