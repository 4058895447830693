"""Reading of Excel and OpenDocument workbooks into cells of text."""

import re
import zipfile
from collections.abc import Iterable, Iterator
from datetime import timedelta
from pathlib import Path
from string import ascii_uppercase
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from mfg_ops.errors import DataError, format_suggestion
from mfg_ops.files.header import HEADER_SEARCH_LINE_COUNT
from mfg_ops.files.options import ReadOptions
from mfg_ops.files.raw_cells import RawCells, normalize_text, validate_column_count
from mfg_ops.limits import MAX_FILE_BYTES, MAX_WORKBOOK_CELLS

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

type CellRange = tuple[tuple[int, int], tuple[int, int]]  # The 0-based first and last (row, column).

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
DIMENSION_PATTERN = re.compile(rb'<dimension ref="\w+:(?P<column>[A-Z]+)(?P<row>\d+)"')
DIMENSION_SEARCH_BYTES = 4096
STYLES_MEMBER = "xl/styles.xml"
ZERO_PADDING_PATTERN = "00+"  # A number format that shows 7 as 007.
ODS_TABLE_NAMESPACE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def read_workbook(path: Path, options: ReadOptions) -> list[RawCells]:
    """Read the sheets that `options` select. By default, only one visible sheet may have a table."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    _validate_workbook_size(path)
    is_ods = path.suffix.lower() == ".ods"
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            visible_names = [
                sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible
            ]
            names = _select_sheet_names(workbook.sheet_names, visible_names, options)
            sheets = [workbook.get_sheet_by_name(name, load_merged_cells=not is_ods) for name in names]
    except CalamineError as error:
        raise DataError(f"The workbook cannot be opened: {error}. Save it again, without a password.") from None
    sheets = [sheet for sheet in sheets if sheet.height]
    if len(sheets) > 1 and not options.all_sheets:
        sheets = [sheet for sheet in sheets if _has_known_name(sheet, options.known_columns)] or sheets
    if len(sheets) > 1 and not options.all_sheets:
        raise DataError(
            f"The sheets {', '.join(sheet.name for sheet in sheets)} all contain rows. Select one with --sheet, or "
            "pass --all-sheets."
        )
    return [
        _read_sheet(path, sheet, _read_ods_merges(path, sheet.name) if is_ods else sheet.merged_cell_ranges)
        for sheet in sheets
    ]


def _select_sheet_names(names: list[str], visible_names: list[str], options: ReadOptions) -> list[str]:
    if options.sheet is not None:
        if options.sheet not in names:
            suggestion = format_suggestion(options.sheet, names, f"It has {', '.join(names)}.")
            raise DataError(f'The workbook has no sheet "{options.sheet}". {suggestion}')
        return [options.sheet]
    if not options.all_sheets and options.table_format.sheet in names:
        return [options.table_format.sheet]
    return visible_names


def _has_known_name(sheet: CalamineSheet, known_columns: Iterable[str]) -> bool:
    """Return whether `sheet` can have the header of the table, unlike a sheet of remarks."""
    cells = {str(cell).strip().casefold() for row in sheet.to_python(nrows=HEADER_SEARCH_LINE_COUNT) for cell in row}
    return any(name.casefold() in cells for name in known_columns)


def _read_sheet(path: Path, sheet: CalamineSheet, merges: Iterable[CellRange]) -> RawCells:
    """Return the cells of `sheet`. Every cell of a merge has its value, except in a title that spans the sheet."""
    validate_column_count(sheet.width)
    values = np.array(sheet.to_python(skip_empty_area=False), dtype=object)
    is_number = np.vectorize(lambda value: type(value) in (int, float), otypes=[bool])(values)
    texts = np.vectorize(_format_cell, otypes=[object])(values)
    for row, column, width in _find_zero_padded_cells(path, sheet.name):
        if texts[row, column].isdigit():
            texts[row, column] = texts[row, column].zfill(width)
    for (first_row, first_column), (last_row, last_column) in merges:
        is_title = last_column - first_column + 1 >= max(sheet.width, 2)
        if not is_title and first_row < texts.shape[0] and first_column < texts.shape[1]:
            for grid in (texts, is_number):
                grid[first_row : last_row + 1, first_column : last_column + 1] = grid[first_row, first_column]
    lines = pd.RangeIndex(1, len(texts) + 1)
    cells = pd.DataFrame(texts, lines, dtype="str")
    return RawCells(cells, is_number=pd.DataFrame(is_number, lines), sheet_name=sheet.name)


def _format_cell(value: Any) -> str | None:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, timedelta):
        hours, seconds = divmod(abs(value.total_seconds()), 3600)
        sign = "-" if value < timedelta(0) else ""
        return f"{sign}{hours:02.0f}:{seconds // 60:02.0f}:{seconds % 60:06.3f}"
    return normalize_text(str(value)).strip() or None


def _find_zero_padded_cells(path: Path, sheet_name: str) -> Iterator[tuple[int, int, int]]:
    """Yield the 0-based row and column, and the digit count, of each number with a format such as 000.

    Calamine does not expose number formats. openpyxl is much slower, so it reads only workbooks with such a format.
    """
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as zip_file:
        styles = zip_file.read(STYLES_MEMBER) if STYLES_MEMBER in zip_file.namelist() else b""
    if not re.search(f'formatCode="{ZERO_PADDING_PATTERN}"'.encode(), styles):
        return
    from openpyxl import load_workbook

    with path.open("rb") as file:
        sheet = load_workbook(file, read_only=True, data_only=True)[sheet_name]
        sheet.reset_dimensions()  # Some programs declare a wrong dimension.
        for row in sheet.iter_rows():
            for cell in row:
                if isinstance(cell.value, int | float) and re.fullmatch(ZERO_PADDING_PATTERN, cell.number_format):
                    yield cell.row - 1, cell.column - 1, len(cell.number_format)


def _read_ods_merges(path: Path, sheet_name: str) -> Iterator[CellRange]:
    """Yield the merged ranges of an OpenDocument sheet, which calamine does not expose."""

    def get_count(element: ElementTree.Element, attribute: str) -> int:
        return int(element.get(f"{ODS_TABLE_NAMESPACE}number-{attribute}", 1))

    is_selected = False
    row = 0
    with zipfile.ZipFile(path) as zip_file, zip_file.open("content.xml") as content:
        for event, element in ElementTree.iterparse(content, ("start", "end")):
            if event == "start" and element.tag == f"{ODS_TABLE_NAMESPACE}table":
                is_selected = element.get(f"{ODS_TABLE_NAMESPACE}name") == sheet_name
                row = 0
            elif event == "end" and element.tag == f"{ODS_TABLE_NAMESPACE}table-row":
                column = 0
                for cell in element if is_selected else ():
                    last_row = row + get_count(cell, "rows-spanned") - 1
                    last_column = column + get_count(cell, "columns-spanned") - 1
                    if (last_row, last_column) != (row, column):
                        yield (row, column), (last_row, last_column)
                    column += get_count(cell, "columns-repeated")
                row += get_count(element, "rows-repeated")
                element.clear()


def _validate_workbook_size(path: Path) -> None:
    """Raise DataError if a zipped workbook is too large, without parsing it.

    A small file can decompress to gigabytes, and one distant cell can extend a sheet to billions of cells.
    """
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as zip_file:
        uncompressed_bytes = sum(member.file_size for member in zip_file.infolist())
        cell_count = max((_read_cell_count(zip_file, name) for name in zip_file.namelist()), default=0)
    if uncompressed_bytes > MAX_FILE_BYTES or cell_count > MAX_WORKBOOK_CELLS:
        raise DataError(
            f"The workbook spans more than {MAX_WORKBOOK_CELLS:,} cells or decompresses to more than "
            f"{MAX_FILE_BYTES // 10**6:,} MB. Delete any cells far outside the table, or save it as CSV."
        )


def _read_cell_count(zip_file: zipfile.ZipFile, member_name: str) -> int:
    """Return the number of cells that a worksheet declares, or 0 if the member declares no dimension."""
    with zip_file.open(member_name) as member:
        match = DIMENSION_PATTERN.search(member.read(DIMENSION_SEARCH_BYTES))
    if not match:
        return 0
    column_count = 0
    for letter in match["column"].decode():
        column_count = column_count * len(ascii_uppercase) + ascii_uppercase.index(letter) + 1
    return column_count * int(match["row"])
