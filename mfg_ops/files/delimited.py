"""Splitting of CSV and other delimited text files into cells. Arrow decompresses and tokenizes them."""

import csv
import io
import json
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice, zip_longest
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from mfg_ops.enums import Quoting
from mfg_ops.errors import DataError
from mfg_ops.files.options import ReadOptions
from mfg_ops.files.raw_cells import (
    RawCells,
    match_pattern,
    normalize_text,
    strip_cells,
    validate_byte_count,
    validate_column_count,
)
from mfg_ops.limits import MAX_FILE_BYTES

COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
DELIMITERS = "\t;|,"  # The first wins a tie. The comma is last because it may be a decimal mark.
DETECTION_BYTES = 2**21
DETECTION_LINE_COUNT = 500
ARROW_BLOCK_BYTES = 2**24
QUOTE_REMEDY = "Correct the quotes, or pass --quotes none if they are ordinary characters."


def read_delimited(path: Path, options: ReadOptions) -> RawCells:
    """Read a text file whose delimiter is one of DELIMITERS."""
    data = _read_text(path, options.encoding).encode()
    has_quotes = options.quoting != Quoting.NONE and b'"' in data
    delimiter, column_count = _detect_delimiter(data[:DETECTION_BYTES].decode(errors="ignore"), has_quotes)
    validate_column_count(column_count)
    cells, ragged_rows = _tokenize(data, delimiter, column_count, has_quotes)
    if has_quotes and options.quoting is None and _count_lines(data) > len(cells) + len(ragged_rows):
        _reject_stray_quotes(cells, delimiter, ends_with_quote=data[-DETECTION_BYTES:].rstrip().endswith(b'"'))
    if has_quotes and f'{delimiter} "'.encode() in data:
        cells = cells.apply(_unquote_indented_cells)
    del data

    field_counts = pd.Series(column_count, cells.index)
    if ragged_rows:
        ragged_counts = pd.Series({line: len(fields) for line, fields in ragged_rows.items()})
        validate_column_count(ragged_counts.max())
        field_columns = dict(enumerate(zip_longest(*ragged_rows.values())))
        ragged_cells = pd.DataFrame(field_columns, list(ragged_rows), dtype="str")
        cells = pd.concat([cells, ragged_cells]).sort_index()
        field_counts = pd.concat([field_counts, ragged_counts]).sort_index()
    columns = (cells.pop(position) for position in list(cells.columns))
    with ThreadPoolExecutor(pa.cpu_count()) as executor:
        stripped_columns = list(executor.map(strip_cells, columns, buffersize=pa.cpu_count()))
    return RawCells(pd.concat(stripped_columns, axis=1), delimiter, field_counts)


def _read_text(path: Path, encoding: str | None) -> str:
    """Decompress and decode the file. Without `encoding`, it must be UTF-8, UTF-16 or UTF-32."""
    try:
        with pa.input_stream(path.open("rb"), COMPRESSIONS.get(path.suffix.lower())) as stream:
            data = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise DataError(f"The file cannot be read: {error}. Export or copy it again.") from None
    validate_byte_count(len(data))
    try:
        return normalize_text(data.decode(encoding or json.detect_encoding(data)))
    except UnicodeError, LookupError:
        raise DataError(
            f"The file's encoding is not {encoding or 'Unicode'}. Pass --encoding: Excel saves cp1252 in Western "
            "Europe and the Americas, cp1250 or cp1251 in Eastern Europe, cp949 in Korea, cp932 in Japan and gbk in "
            "China."
        ) from None


def _split_lines(text: str, delimiter: str, has_quotes: bool) -> list[list[str]]:
    """Return the fields of the first DETECTION_LINE_COUNT lines of `text`, up to an invalid line."""
    quote_character = '"' if has_quotes else None
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, quotechar=quote_character, skipinitialspace=True
    )
    rows: list[list[str]] = []
    with suppress(csv.Error):  # An open quote exceeds the field size limit. `_tokenize` reports it.
        rows.extend(islice(reader, DETECTION_LINE_COUNT))
    return rows


def _detect_delimiter(text: str, has_quotes: bool) -> tuple[str, int]:
    """Return the delimiter that splits the most lines, and its most common number of fields.

    A line counts if it has that number of fields, apart from trailing delimiters.
    """
    best_delimiter = ","
    best_field_count = 1
    best_line_count = 0
    for delimiter in DELIMITERS:
        rows = [fields for fields in _split_lines(text, delimiter, has_quotes) if len(fields) > 1]
        if not rows:
            continue
        field_count, _ = max(Counter(map(len, rows)).items(), key=lambda item: item[::-1])
        line_count = sum(1 for fields in rows if abs(len(fields) - field_count) <= fields.count("") + 1)
        if line_count > best_line_count:
            best_delimiter = delimiter
            best_field_count = field_count
            best_line_count = line_count
    return best_delimiter, best_field_count


def _tokenize(
    data: bytes, delimiter: str, column_count: int, has_quotes: bool
) -> tuple[pd.DataFrame, dict[int, list[str]]]:
    """Return the rows that have `column_count` fields, and the fields of the other rows, by line number."""
    ragged_texts: dict[int, str] = {}

    def record_ragged_row(row: arrow_csv.InvalidRow) -> str:
        ragged_texts[row.number] = row.text
        return "skip"

    labels = [str(position) for position in range(column_count)]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(data or b"\n"),
            # Arrow reports the number of a ragged row only in single-threaded mode.
            arrow_csv.ReadOptions(column_names=labels, use_threads=False, block_size=ARROW_BLOCK_BYTES),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                quote_char='"' if has_quotes else False,
                newlines_in_values=has_quotes,
                ignore_empty_lines=False,
                invalid_row_handler=record_ragged_row,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(labels, pa.large_string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        raise DataError(f"A row is longer than {ARROW_BLOCK_BYTES // 2**20} MB. {QUOTE_REMEDY}") from None
    cells = table.to_pandas().set_axis(range(column_count), axis=1)
    cells.index = pd.RangeIndex(1, len(cells) + 1)
    if ragged_texts:
        line_numbers = np.arange(1, len(cells) + len(ragged_texts) + 1)
        cells.index = np.delete(line_numbers, np.array(list(ragged_texts)) - 1)

    ragged_rows = {}
    for line, text in ragged_texts.items():
        rows = _split_lines(text, delimiter, has_quotes)
        if len(rows) != 1 or (text.count('"') % 2 and "\n" in text.strip()):
            raise DataError(f"Line {line} opens a quote that is never closed. {QUOTE_REMEDY}")
        ragged_rows[line] = rows[0]
    return cells, ragged_rows


def _count_lines(data: bytes) -> int:
    """Return the number of physical lines, which exceeds the number of rows if a quoted field has a line break."""
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n") + (data[-1:] not in b"\r\n")


def _reject_stray_quotes(cells: pd.DataFrame, delimiter: str, ends_with_quote: bool) -> None:
    """Raise DataError if a quoted field extends to the end of the file, or joins lines that are complete rows."""
    if cells.empty:
        return
    last_cell = cells.iloc[-1, -1]
    if not ends_with_quote and isinstance(last_cell, str) and re.search("[\r\n]", last_cell.strip()):
        raise DataError(f"Line {cells.index[-1]} opens a quote that is never closed. {QUOTE_REMEDY}")
    field = f"[^{delimiter}\r\n]*"
    delimited_field = f"(?:{field}[{delimiter}])"
    for position, column in cells.items():
        has_line_break = match_pattern(column, "(?s).*[\r\n].*")
        if not has_line_break.any():
            continue
        multiline_cells = column[has_line_break]
        # The cell has the rest of its own row, and ends with the start of another row up to the same column.
        remaining_count = len(cells.columns) - 1 - position
        pattern = f"(?s){delimited_field}{{{remaining_count},}}{field}(?:[\r\n].*)?[\r\n]"
        pattern += f"{delimited_field}{{{position}}}{field}"
        joined_lines = multiline_cells.index[match_pattern(multiline_cells, pattern)]
        if len(joined_lines):
            raise DataError(
                f"Line {joined_lines[0]} opens a quote that joins it with the next row. {QUOTE_REMEDY} If the field "
                "has several lines, pass --quotes standard."
            )


def _unquote_indented_cells(cells: pd.Series) -> pd.Series:
    """Remove the quotes of the fields that have spaces before the opening quote, which Arrow keeps."""
    is_quoted = match_pattern(cells, ' +".*" *')
    return cells.mask(is_quoted, cells[is_quoted].str.strip().str.slice(1, -1).str.replace('""', '"'))
