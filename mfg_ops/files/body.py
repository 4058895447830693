"""A description of a file's typical data row, with which other lines are compared."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd

from mfg_ops.cells.syntax import CellKind, parse_cell
from mfg_ops.files.raw_cells import NULL_MARKERS
from mfg_ops.files.times import TIMESTAMP_PATTERN

type Row = Sequence[str]  # An empty cell is an empty string.

BODY_SAMPLE_LINE_COUNT = 300
NUMBER_START = "[-+\u2212(<>≤≥]?=? ?[.,]?\\d"
NUMBER_OR_TIME_PATTERN = re.compile(rf"{NUMBER_START}[\d\s.,:/'()%+\-TZEe]*|{TIMESTAMP_PATTERN}")
UNIT_PATTERN = re.compile(
    r"(?i)[(\[].*[)\]]|(1/|\D).*[°%/µμ²³·].*|[°%µμ].*|-|deg ?[cf]|(yy|dd|hh)\S+( \S+)?"
    "|[kmncdgh]?([smgltvawnjkcf]|pa|bar|hz|wh|nm)"
    "|min|h|rpm|pp[mb]|psi|ph|db|pcs|utc|units?|counts?|volts|days|hours|minutes|seconds"
)
SHORT_WORD_PATTERN = re.compile(r"\D\S{0,4}")  # It is a unit only in a row that has no identifier.
# A row of units can have these cells in a text column.
UNIT_LABEL_PATTERN = re.compile(
    r"[(\[].*[)\]]|-*|(units?|uom|text|string|einheit|unité|단위|単位|单位):?", re.IGNORECASE
)


def list_rows(cells: pd.DataFrame) -> dict[int, Row]:
    """Return the rows of `cells` by line number."""
    return dict(zip(cells.index, cells.to_numpy(dtype=object, na_value="").tolist(), strict=True))


def get_label(row: Row) -> str:
    """Return the first non-empty cell of `row`."""
    return next(filter(None, row))


def compute_shape(cell: str) -> str:
    """Replace each number in `cell` with 9, so that "S1" and "S20" are equal."""
    return re.sub(r"[-+]?\d[\d.,]*", "9", cell)


def is_absent_number(cell: str) -> bool:
    """Return whether `cell` is a word that replaces a number, such as "Bad Input" or "n.d."."""
    return parse_cell(cell).kind in (CellKind.MISSING, CellKind.NOT_DETECTED)


@dataclass(frozen=True)
class Body:
    """The properties of lines that are probably data rows. A column is identified by its index in a `Row`."""

    filled_column_count: int
    numeric_columns: frozenset[int]  # Most of their cells start with a number or are times.
    time_columns: frozenset[int]
    shapes: list[Counter[str]]  # The results of `compute_shape` for the cells of each column.
    rows: list[Row]

    @classmethod
    def from_cells(cls, cells: pd.DataFrame) -> Self:
        """Describe the second half of the first BODY_SAMPLE_LINE_COUNT lines, which is below any title or header."""
        first_lines = cells.iloc[:BODY_SAMPLE_LINE_COUNT]
        rows = list(list_rows(first_lines.iloc[len(first_lines) // 2 :]).values())
        columns = [list(filter(None, column)) for column in zip(*rows, strict=True)]
        numeric_columns = set()
        time_columns = set()
        for index, column in enumerate(columns):
            time_count = sum(1 for cell in column if re.fullmatch(TIMESTAMP_PATTERN, cell))
            texts = [cell for cell in column if not re.match(NUMBER_START, cell)]
            text_count = sum(1 for cell in texts if not is_absent_number(cell))
            if time_count > len(column) / 2:
                time_columns.add(index)
            elif len(column) - len(texts) > text_count or (column and not text_count):
                numeric_columns.add(index)
        shapes = [Counter(map(compute_shape, column)) for column in columns]
        return cls(
            sum(map(bool, columns)), frozenset(numeric_columns | time_columns), frozenset(time_columns), shapes, rows
        )

    def get_text_flags(self, row: Row) -> list[bool]:
        """Return, for each non-empty cell of `row` in a numeric column, whether it is not a number or a time."""
        return [
            not NUMBER_OR_TIME_PATTERN.fullmatch(row[index])
            and not (re.match(NUMBER_START, row[index]) and self._is_typical(row, index))
            for index in self.numeric_columns
            if row[index] and row[index].lower() not in NULL_MARKERS
        ]

    def has_time(self, row: Row) -> bool:
        """Return whether `row` has a time in a time column."""
        return any(re.fullmatch(TIMESTAMP_PATTERN, row[index]) for index in self.time_columns)

    def is_data_row(self, row: Row) -> bool:
        """Return whether `row` has a number, a time, only words that replace numbers, or a typical identifier."""
        if not all(self.get_text_flags(row)):
            return True
        if all(is_absent_number(row[index]) for index in self.numeric_columns) and set(row) - {"", "-"}:
            return True
        return any(
            cell and not UNIT_LABEL_PATTERN.fullmatch(cell) and self._is_typical(row, index)
            for index, cell in enumerate(row)
            if index not in self.numeric_columns
        )

    def is_unit_row(self, row: Row) -> bool:
        """Return whether `row` is not data, has mostly units in the numeric columns, and has no other content."""
        if not self.numeric_columns or self.is_data_row(row):
            return False
        text_cells = [
            cell for index, cell in enumerate(row) if self.shapes[index] and index not in self.numeric_columns
        ]
        numeric_cells = [row[index] for index in self.numeric_columns if row[index]]
        has_no_identifier = bool(text_cells) or not row[0]
        unit_count = sum(
            1
            for cell in numeric_cells
            if UNIT_PATTERN.fullmatch(cell) or (has_no_identifier and SHORT_WORD_PATTERN.fullmatch(cell))
        )
        return unit_count >= len(numeric_cells) / 2 > 0 and all(map(UNIT_LABEL_PATTERN.fullmatch, text_cells))

    def _is_typical(self, row: Row, index: int) -> bool:
        """Return whether another row has a cell of the same shape. In a short file, `rows` can include `row`."""
        self_count = 1 if row in self.rows else 0
        return self.shapes[index][compute_shape(row[index])] > self_count
