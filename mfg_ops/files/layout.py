"""Extraction of the named data rows from the cells of a file or of its sheets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from mfg_ops.errors import DataError
from mfg_ops.files.body import Body, list_rows
from mfg_ops.files.header import HEADER_SEARCH_LINE_COUNT, build_column_names, detect_header_line, join_header_lines
from mfg_ops.files.options import ReadOptions
from mfg_ops.files.raw_cells import RawCells
from mfg_ops.files.rows import drop_labeled_rows, find_non_data_lines

SHEET_COLUMN = "sheet"
MAX_REPORTED_LINES = 10


@dataclass(frozen=True)
class DataRows:
    """The data rows of a file with their column names, and notes on the skipped lines. See `RawCells`."""

    cells: pd.DataFrame
    is_number: pd.DataFrame
    notes: list[str]


def extract_rows(raw: RawCells, options: ReadOptions) -> DataRows:
    """Find the header of `raw`, and return the data rows below it."""
    is_filled = raw.cells.notna()
    cells = _select_rows(raw.cells.loc[:, is_filled.any()], is_filled.any(axis=1))
    cells, labeled_lines = drop_labeled_rows(cells, options.skipped_labels)
    if cells.empty:
        raise DataError("The file is empty. Export it again.")

    if options.header_line and options.header_line not in cells.index:
        raise DataError(f"--header-line: line {options.header_line} is empty.")
    first_rows = list_rows(cells.head(HEADER_SEARCH_LINE_COUNT + (options.header_line or 0)))
    body = Body.from_cells(cells)
    if raw.field_counts is not None:  # A surplus field on one line is not a column.
        field_count = raw.field_counts.loc[list(first_rows)].mode().max()
        body = replace(body, filled_column_count=min(body.filled_column_count, field_count))
    header_line = options.header_line or detect_header_line(first_rows, body, options)
    header = pd.Series(join_header_lines(first_rows, header_line, options.known_columns), cells.columns)
    notes = [f"The header ends on line {header_line}."] if header_line > cells.index[0] else []

    rows = cells.loc[header_line + 1 :]
    skipped_lines = {"selected by --skip-rows": labeled_lines} if labeled_lines else {}
    if len(rows):
        is_ragged = _find_ragged_rows(raw, rows, header_line)
        skipped_lines |= find_non_data_lines(rows, first_rows[header_line], Body.from_cells(rows), is_ragged, options)
    for reason, lines in skipped_lines.items():
        notes.append(_describe_skipped_lines(lines, reason))
        rows = rows.drop(lines, errors="ignore")

    header = header[(header != "") | rows.notna().any()]
    _validate_field_counts(raw, rows, header_line, header.index.max() + 1)
    return name_columns(raw, rows[header.index], header.to_dict(), notes, options)


def name_columns(
    raw: RawCells, rows: pd.DataFrame, header: dict[int, str], notes: list[str], options: ReadOptions
) -> DataRows:
    """Return `rows`, which are a part of `raw.cells`, with the names of `header`, a map from positions to cells."""
    names = dict(zip(header, build_column_names(header, options.known_columns), strict=True))
    is_number = raw.is_number.filter(names).rename(columns=names)
    return DataRows(rows.set_axis(list(names.values()), axis=1), is_number, notes)


def concatenate_sheets(sheets: Sequence[RawCells], options: ReadOptions) -> DataRows:
    """Return the data rows of all `sheets`, with the sheet name as the first column.

    A line number becomes text such as '4 of sheet "May"', which completes the messages that cite it.
    """
    parts: list[DataRows] = []
    for raw in sheets:
        try:
            part = extract_rows(raw, options)
        except DataError as error:
            raise DataError(f'Sheet "{raw.sheet_name}": {error}') from None
        names = set(part.cells.columns)
        if SHEET_COLUMN in names:
            raise DataError(f'--all-sheets adds the column "{SHEET_COLUMN}", which the sheets have. Rename it.')
        first_names = set(parts[0].cells.columns) - {SHEET_COLUMN} if parts else names
        if not (names <= first_names or first_names <= names):
            raise DataError(
                f'The sheets "{sheets[0].sheet_name}" and "{raw.sheet_name}" have different columns, such as '
                f'"{min(names - first_names)}". Match their headers, hide one of them, or select one with --sheet.'
            )
        options = options.add_columns(known=names)
        lines = {line: f'{line} of sheet "{raw.sheet_name}"' for line in raw.cells.index}
        cells = part.cells.rename(index=lines)
        cells.insert(0, SHEET_COLUMN, pd.Series(raw.sheet_name, cells.index, dtype="str"))
        notes = [f'Sheet "{raw.sheet_name}": {note}' for note in part.notes]
        parts.append(DataRows(cells, part.is_number.rename(index=lines), notes))
    return DataRows(
        pd.concat([part.cells for part in parts]).astype("str"),
        pd.concat([part.is_number for part in parts]).eq(True),
        [note for part in parts for note in part.notes],
    )


def _select_rows(cells: pd.DataFrame, is_selected: pd.Series) -> pd.DataFrame:
    return cells if is_selected.all() else cells[is_selected]  # Selecting all rows would copy them.


def _find_ragged_rows(raw: RawCells, rows: pd.DataFrame, header_line: int) -> pd.Series:
    """Return whether each line has another number of fields than both the header and the first row."""
    if raw.field_counts is None:
        return pd.Series(dtype=bool)
    return ~raw.field_counts.isin(raw.field_counts[[header_line, rows.index[0]]])


def _validate_field_counts(raw: RawCells, rows: pd.DataFrame, header_line: int, used_count: int) -> None:
    """Raise DataError if a row lacks a used field, or has a value beyond the header. Trailing delimiters are valid."""
    if raw.field_counts is None:
        return
    header_count = raw.field_counts[header_line]
    field_counts = raw.field_counts.loc[rows.index]
    is_invalid = rows.loc[:, header_count:].notna().any(axis=1)
    if not is_invalid.any():
        is_invalid = field_counts < used_count
    if is_invalid.any():
        line = is_invalid.idxmax()
        raise DataError(
            f"Line {line} has {field_counts[line]} fields, and the header has {header_count}. Correct its delimiters "
            "or quotes or, if it is a footer, pass --footer-lines."
        )


def _describe_skipped_lines(lines: Sequence[int], reason: str) -> str:
    if len(lines) == 1:
        return f"Line {lines[0]} is {reason}, and was skipped."
    suffix = f" and {len(lines) - MAX_REPORTED_LINES:,} more" if len(lines) > MAX_REPORTED_LINES else ""
    return f"Each of the lines {', '.join(map(str, lines[:MAX_REPORTED_LINES]))}{suffix} is {reason}, and was skipped."
