"""Conversion of locale-formatted numbers to Postgres input syntax. `mfg_ops.cells` defines units and censoring."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Self

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mfg_ops.cells.inference import MIN_UNIT_FRACTION, find_dominant_unit, infer_unit
from mfg_ops.cells.syntax import DURATION_UNIT, CellKind, parse_cell, split_cell
from mfg_ops.enums import DecimalMark
from mfg_ops.errors import DataError
from mfg_ops.files.decimal_marks import CHARACTERS, NUMBER_PATTERNS, OTHER_MARKS, MarkEvidence
from mfg_ops.files.formats import ColumnType
from mfg_ops.files.raw_cells import describe_first_cell, map_distinct, match_all, match_pattern, sample_values
from mfg_ops.text import build_number_pattern

MAX_BIGINT_LENGTH = 18  # Every integer with this many characters fits in 64 bits.
INTEGER_PATTERN = r"[+-]?(0|[1-9][0-9]*)(\.0*)?"
PLAIN_NUMBER_PATTERN = build_number_pattern()
LOCALIZED_NUMBER_PATTERN = "|".join(NUMBER_PATTERNS.values())
POINT_PROOF_PATTERN = r"[+-]?(0?\.[0-9]+|[0-9]+\.([0-9]{1,2}|[0-9]{4,}))"  # The point cannot separate thousands.
# This maps full-width characters, spaces and signs to ASCII. NFKC normalization would also turn 10³ into 103.
ASCII_TRANSLATION = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans(
    "\u00a0\u202f\u2009\u2212\u2013\u2019", "   --'"
)
COMPARATORS = {CellKind.BELOW: "<", CellKind.ABOVE: ">"}


@dataclass(frozen=True)
class ParsedNumbers:
    """A converted column. `invalid_values` are the cells with other text, which `values` contains unchanged."""

    values: pd.Series
    type: ColumnType
    unit: str
    invalid_values: pd.Series


@dataclass(frozen=True)
class NumberCells:
    """The cells of a numeric column, grouped by the conversion that they need. Only plain cells can be NaN."""

    values: pd.Series
    bare_numbers: pd.Series  # Text cells that are only a number, with either decimal mark.
    other_cells: pd.Series  # Text cells with a comparator, a unit, a special character or a word.
    is_plain: bool  # All values are numbers in Postgres input syntax, if the decimal mark is the point.

    @classmethod
    def from_values(cls, values: pd.Series, is_number: pd.Series | None, is_plain: bool) -> Self:
        """Group `values`. `is_number` marks the cells that a file stores as numbers, which need no conversion."""
        texts = values if is_number is None else values[~is_number.loc[values.index]]
        if is_plain:
            return cls(values, texts, texts.iloc[:0], is_plain)
        is_bare = match_pattern(texts, LOCALIZED_NUMBER_PATTERN)
        return cls(values, texts[is_bare], texts[~is_bare], is_plain)

    def collect_evidence(self, delimiter: str | None) -> MarkEvidence:
        """Return what the cells show about the decimal mark."""
        if self.is_plain:
            # No value has a comma, so one proof in the sample decides the column.
            if match_pattern(sample_values(self.bare_numbers), POINT_PROOF_PATTERN).any():
                return MarkEvidence(proven_mark=DecimalMark.POINT)
            if not self.bare_numbers.str.contains(".", regex=False).any():
                return MarkEvidence()
            return MarkEvidence.from_numbers(self.bare_numbers.dropna(), delimiter)
        other_numbers = map_distinct(self.other_cells, _extract_number).dropna()
        return MarkEvidence.from_numbers(pd.concat([self.bare_numbers, other_numbers]), delimiter)

    def convert(self, mark: DecimalMark, stored_unit: str) -> ParsedNumbers:
        """Convert the cells with `mark`. Without a `stored_unit`, the unit is the most frequent one."""
        if self.is_plain and mark == DecimalMark.POINT:
            return ParsedNumbers(*narrow_number_type(self.values), stored_unit, self.other_cells)
        numbers = self.bare_numbers.where(match_pattern(self.bare_numbers, NUMBER_PATTERNS[mark]))
        numbers = numbers.str.replace(f"[{CHARACTERS[OTHER_MARKS[mark]]} ']", "", regex=True)
        numbers = numbers.str.replace(CHARACTERS[mark], ".")

        texts = map_distinct(self.other_cells, lambda text: _delocalize_cell(text, mark)).dropna()
        unit = stored_unit
        if not unit and len(texts) >= len(self.values) - len(texts):
            unit = find_dominant_unit(sample_values(texts))
        other_values = map_distinct(texts, lambda text: _remove_unit(text, unit)).reindex(self.other_cells.index)

        converted_values = pd.concat([numbers, other_values]).reindex(self.values.index)
        is_text_cell = self.values.index.isin(self.bare_numbers.dropna().index.append(self.other_cells.index))
        invalid_values = self.values[converted_values.isna() & is_text_cell]
        _reject_other_mark(invalid_values)
        values = converted_values.fillna(self.values)
        if invalid_values.empty and match_pattern(other_values, PLAIN_NUMBER_PATTERN).all():
            return ParsedNumbers(*narrow_number_type(values), unit, invalid_values)
        return ParsedNumbers(values, ColumnType.MOSTLY_NUMERIC, unit, invalid_values)


def are_plain_numbers(values: pd.Series) -> bool:
    """Return whether `values` has finite numbers in Postgres input syntax, and otherwise only NaN."""
    try:
        # A failing cast is slow, so the sample is tested first.
        pa.array(sample_values(values)).cast(pa.float64())
        return bool(pc.all(pc.is_finite(pa.array(values).cast(pa.float64()))).as_py())
    except pa.ArrowInvalid:
        return False


def is_mostly_numeric(sample: pd.Series) -> bool:
    """Return whether `sample`, which has no missing value, has more quantities than text, and has one unit."""
    texts = [
        _delocalize_cell(text, DecimalMark.POINT) or _delocalize_cell(text, DecimalMark.COMMA) or text
        for text in sample
    ]
    unit = find_dominant_unit(texts)
    kinds = Counter(parse_cell(text, unit).kind for text in texts)
    text_count = kinds[CellKind.TEXT]
    quantity_count = len(texts) - text_count - kinds[CellKind.NOT_DETECTED]
    if text_count and quantity_count <= text_count:
        return False
    if not unit:
        return True
    other_unit_count = sum(
        1 for text in texts if parse_cell(text, unit).kind == CellKind.TEXT and parse_cell(text).unit
    )
    if quantity_count < MIN_UNIT_FRACTION * (quantity_count + other_unit_count):
        return False
    # Letters that directly follow an integer, as in "12A", can be part of a code.
    is_code_like = unit != DURATION_UNIT and any(re.fullmatch("[0-9]+[A-Za-z].*", text) for text in texts)
    return not is_code_like or infer_unit(texts) is not None


def narrow_number_type(numbers: pd.Series) -> tuple[pd.Series, ColumnType]:
    """Return the plain `numbers` and their type. If all are integers, fractions such as ".0" are removed."""
    if not match_all(numbers, INTEGER_PATTERN):
        return numbers, ColumnType.DOUBLE_PRECISION
    has_fraction = numbers.str.contains(".", regex=False)
    if has_fraction.any():
        numbers = numbers.mask(has_fraction, numbers.str.rstrip("0").str.rstrip("."))
    return numbers, ColumnType.BIGINT if numbers.str.len().max() <= MAX_BIGINT_LENGTH else ColumnType.NUMERIC


def remove_trailing_zeros(values: pd.Series) -> pd.Series:
    """Write 7.50 as 7.5 and 7.0 as 7, as Postgres does when it converts a numeric column to text."""
    return values.str.replace(r"^([+-]?[0-9]+)(?:\.0*|(\.[0-9]*[1-9])0*)$", r"\1\2", regex=True)


def _normalize_symbols(text: str) -> str:
    """Convert digits, spaces and signs to ASCII, and the accounting formats "(5)" and "5-" to "-5"."""
    return re.sub(r"^\((\d.*)\)$|^(\d.*)-$", r"-\1\2", text.translate(ASCII_TRANSLATION))


def _extract_number(text: str) -> str | None:
    parts = split_cell(_normalize_symbols(text))
    return parts[1] if parts else None


def _delocalize_cell(text: str, mark: DecimalMark) -> str | None:
    """Return `text` with a decimal point and no thousands separators, or None if its number is invalid with `mark`."""
    text = _normalize_symbols(text)
    parts = split_cell(text)
    if parts is None:
        return text.replace(",", ".") if re.fullmatch(r"[\d:]+:\d\d,\d+", text) else text
    comparator, number, unit = parts
    if not re.fullmatch(NUMBER_PATTERNS[mark], number):
        return None
    number = re.sub(f"[{CHARACTERS[OTHER_MARKS[mark]]} ']", "", number).replace(",", ".")
    return f"{comparator}{number}{unit}"


def _remove_unit(text: str, unit: str) -> str | None:
    """Return the number of `text`, with its comparator, or None if `text` is not a value in `unit`."""
    cell = parse_cell(text, unit)
    if cell.kind == CellKind.NOT_DETECTED:
        return text
    if cell.kind in (CellKind.TEXT, CellKind.MISSING):
        return None
    return COMPARATORS.get(cell.kind, "") + repr(cell.number).removesuffix(".0")


def _reject_other_mark(invalid_values: pd.Series) -> None:
    """Raise DataError for a number with a point in a column of decimal commas. As text, it would look valid."""
    numbers = invalid_values[match_pattern(invalid_values, f"[<>]? ?(?:{PLAIN_NUMBER_PATTERN})")]
    if len(numbers):
        raise DataError(
            f"{describe_first_cell(numbers)} is not a number with a decimal comma. Use one decimal mark in the column, "
            "or pass --decimal point."
        )
