"""Selection of the decimal mark of one column.

A column's own values decide. Only a value such as 1.234 is valid with both marks. For a column of such values, its
stored mark, or else its own values and the delimiter, give one reading. The other columns can confirm that reading or
cause a refusal, but they never select a different one.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import pandas as pd

from mfg_ops.enums import DecimalMark
from mfg_ops.errors import DataError
from mfg_ops.files.formats import ColumnType
from mfg_ops.files.options import ReadOptions
from mfg_ops.files.raw_cells import describe_first_cell, match_pattern
from mfg_ops.text import build_number_pattern

OTHER_MARKS = {DecimalMark.POINT: DecimalMark.COMMA, DecimalMark.COMMA: DecimalMark.POINT}
# In Python, \d also matches non-ASCII digits, which Postgres and Arrow cannot parse.
NUMBER_PATTERNS = {
    DecimalMark.POINT: build_number_pattern(".") + r"|[+-]?[1-9][0-9]{0,2}([, '][0-9]{3})+(\.[0-9]*)?",
    DecimalMark.COMMA: build_number_pattern(",") + r"|[+-]?[1-9][0-9]{0,2}([. '][0-9]{3})+(,[0-9]*)?",
}
CHARACTERS = {DecimalMark.POINT: ".", DecimalMark.COMMA: ","}


@dataclass(frozen=True)
class MarkEvidence:
    """What the numbers of one column show about its decimal mark."""

    proven_mark: DecimalMark | None = None
    ambiguous_values: pd.Series | None = None  # The values that each mark reads differently, if there are any.
    looks_grouped: bool = False  # Next to 987, the value 1.551 is probably 1551.
    unproven_mark: DecimalMark | None = None  # Too few values have this mark to decide the others.

    @classmethod
    def from_numbers(cls, numbers: pd.Series, delimiter: str | None) -> Self:
        """Examine `numbers`, which are the numeric parts of a column's cells."""
        separated_numbers = numbers[numbers.str.contains("[.,]")]
        is_valid = {mark: match_pattern(separated_numbers, pattern) for mark, pattern in NUMBER_PATTERNS.items()}
        ambiguous_values = separated_numbers[is_valid[DecimalMark.POINT] & is_valid[DecimalMark.COMMA]]
        proofs = {mark: separated_numbers[is_valid[mark] & ~is_valid[OTHER_MARKS[mark]]] for mark in DecimalMark}
        # The comma wins a tie, because a number with a point is then refused instead of being kept as text.
        mark = max(DecimalMark.COMMA, DecimalMark.POINT, key=lambda mark: len(proofs[mark]))
        if len(proofs[mark]) and _is_proven(mark, proofs[mark], ambiguous_values, numbers, delimiter):
            return cls(proven_mark=mark)
        if ambiguous_values.empty:
            ambiguous_values = proofs[mark]
        return cls(
            ambiguous_values=ambiguous_values if len(ambiguous_values) else None,
            looks_grouped=bool(len(ambiguous_values) and match_pattern(numbers, "[+-]?[1-9][0-9][0-9]").any()),
            unproven_mark=mark if len(proofs[mark]) else None,
        )


def _is_proven(
    mark: DecimalMark, proofs: pd.Series, ambiguous_values: pd.Series, numbers: pd.Series, delimiter: str | None
) -> bool:
    """Return whether the `proofs`, which are valid only with `mark`, decide the column."""
    thousands_separator = CHARACTERS[OTHER_MARKS[mark]]
    if proofs.str.contains(thousands_separator, regex=False).any():
        return True
    if CHARACTERS[mark] == delimiter and numbers.str.contains(delimiter, regex=False).mean() <= 0.5:
        return False  # The values can be lists, such as "1,2".
    # One mistyped value must not multiply the others by 1,000.
    return len(proofs) > ambiguous_values.str.contains(thousands_separator, regex=False).sum()


def select_decimal_mark(
    name: str, evidence_by_column: Mapping[str, MarkEvidence], delimiter: str | None, options: ReadOptions
) -> DecimalMark | None:
    """Return the mark of column `name`, or None if it has no fraction. Raise DataError if it is ambiguous."""
    evidence = evidence_by_column[name]
    values = evidence.ambiguous_values
    if options.decimal_mark or values is None:
        return options.decimal_mark or evidence.proven_mark

    table_format = options.table_format
    proven_marks = {column: other.proven_mark for column, other in evidence_by_column.items() if other.proven_mark}
    # With this mark, the separator in the values is a decimal mark. With the other, they are 1,000 times larger.
    literal_mark = DecimalMark.COMMA if "," in values.iloc[0] else DecimalMark.POINT
    stored_marks = table_format.get_decimal_marks(name)
    if table_format.get_column(name).has_thousands and not evidence.unproven_mark:
        mark = OTHER_MARKS[literal_mark]
        is_confirmed = set(proven_marks.values()) != {literal_mark} and CHARACTERS[mark] != delimiter
    elif len(stored_marks) == 1 and (literal_mark in stored_marks or delimiter == table_format.delimiter):
        (mark,) = stored_marks
        # The file has another locale if the columns that had fractions before now have only the other mark.
        marks = {proven_marks[column] for column in proven_marks if table_format.get_column(column).decimal_marks}
        is_confirmed = marks != {OTHER_MARKS[mark]}
    else:
        mark = OTHER_MARKS[literal_mark] if evidence.looks_grouped else literal_mark
        if delimiter == ",":
            mark = DecimalMark.POINT
        marks = set(proven_marks.values())
        if marks:
            is_confirmed = marks == {mark} or (mark in marks and mark == literal_mark)
        else:
            is_confirmed = _is_conventional(mark, literal_mark, evidence, delimiter, name, options)
        if evidence.unproven_mark and delimiter != ",":
            is_confirmed = False
    if not is_confirmed:
        raise DataError(
            f"{describe_first_cell(values)} may have a decimal mark or a thousands separator. Pass --decimal point or "
            "--decimal comma."
        )
    return mark


def _is_conventional(
    mark: DecimalMark,
    literal_mark: DecimalMark,
    evidence: MarkEvidence,
    delimiter: str | None,
    name: str,
    options: ReadOptions,
) -> bool:
    """Return whether the delimiter implies `mark`. Semicolons and workbooks are common with either mark."""
    if delimiter == ",":
        return literal_mark == DecimalMark.POINT or evidence.looks_grouped or evidence.unproven_mark is not None
    had_integers = options.table_format.get_column(name).type == ColumnType.BIGINT
    had_commas = DecimalMark.COMMA in options.table_format.get_decimal_marks(name)
    return delimiter in ("\t", "|") and mark == literal_mark == DecimalMark.POINT and not (had_integers or had_commas)
