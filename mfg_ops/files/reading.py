"""Reading of a file into a typed table."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from mfg_ops.errors import DataError
from mfg_ops.files.columns import convert_columns
from mfg_ops.files.delimited import read_delimited
from mfg_ops.files.layout import SHEET_COLUMN, DataRows, concatenate_sheets, extract_rows, name_columns
from mfg_ops.files.options import ReadOptions
from mfg_ops.files.parquet import PARQUET_SUFFIXES, read_parquet
from mfg_ops.files.raw_cells import validate_byte_count
from mfg_ops.files.typed_table import TypedTable
from mfg_ops.files.workbook import WORKBOOK_SUFFIXES, read_workbook


def read_table(path: Path, options: ReadOptions) -> TypedTable:
    """Read the table in a workbook, a Parquet file or a delimited text file, which may be compressed.

    Raise DataError, with the file name in its message, if the file is invalid, ambiguous or too large.
    """
    try:
        rows, delimiter = _read_rows(path, options)
        if options.all_sheets:
            options = options.add_columns(categorical=[SHEET_COLUMN])
        columns = convert_columns(rows.cells, rows.is_number, delimiter, options)
    except DataError as error:
        raise DataError(f"{path.name}: {error}") from None
    return TypedTable(
        pd.DataFrame({name: column.values for name, column in columns.items()}, rows.cells.index, copy=False),
        {name: column.format for name, column in columns.items()},
        delimiter,
        [*rows.notes, *(note for column in columns.values() for note in column.notes)],
    )


def _read_rows(path: Path, options: ReadOptions) -> tuple[DataRows, str | None]:
    """Return the data rows, which the reader for the file's suffix provides, and the delimiter, if there is one."""
    validate_byte_count(path.stat().st_size)
    suffix = path.suffix.lower()
    if suffix in PARQUET_SUFFIXES:
        raw = read_parquet(path)
        return name_columns(raw, raw.cells, dict(enumerate(raw.cells.columns)), [], options), None
    if suffix not in WORKBOOK_SUFFIXES:
        raw = read_delimited(path, options)
        return extract_rows(raw, options), raw.delimiter
    sheets = read_workbook(path, options)
    if not sheets:
        raise DataError("The file is empty. Export it again.")
    if options.all_sheets:
        return concatenate_sheets(sheets, options), None
    rows = extract_rows(sheets[0], options)
    return replace(rows, notes=[f"Sheet: {sheets[0].sheet_name}", *rows.notes]), None
