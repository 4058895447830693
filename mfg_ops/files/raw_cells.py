"""The contents of a file as text, before the header and the column types are detected."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mfg_ops.errors import DataError
from mfg_ops.limits import MAX_COLUMNS, MAX_FILE_BYTES

SAMPLE_SIZE = 500
MAX_QUOTED_LENGTH = 80
# Unlike the other missing words, these are never labels among integer codes, nor column names.
NULL_MARKERS = frozenset({"na", "n/a", "#n/a", "nan", "null"})


@dataclass(frozen=True)
class RawCells:
    """The cells of a file or a sheet as stripped strings, with NaN for an empty cell.

    The index is the 1-based line number, and the column labels are 0-based positions.
    """

    cells: pd.DataFrame
    delimiter: str | None = None
    field_counts: pd.Series | None = None  # The number of fields on each line of a delimited file.
    # Marks the cells that the file stores as numbers. Their text has a decimal point in every locale.
    is_number: pd.DataFrame = field(default_factory=pd.DataFrame)
    sheet_name: str | None = None


def normalize_text(text: str) -> str:
    """Return `text` in Unicode form NFC, without a byte order mark or NUL characters, which Postgres rejects."""
    return unicodedata.normalize("NFC", text).replace("\0", "").removeprefix("\ufeff")


def strip_cells(cells: pd.Series) -> pd.Series:
    """Return `cells` without surrounding whitespace, and with NaN for the cells that are then empty."""
    # Arrow would otherwise concatenate the chunks for each later selection of rows.
    texts = pc.utf8_trim_whitespace(pa.chunked_array(pa.array(cells)).combine_chunks())
    is_empty = pc.equal(pc.binary_length(texts), 0)
    if is_empty.true_count:
        texts = pc.if_else(is_empty, None, texts)
    return pd.Series(texts, cells.index, dtype="str", name=cells.name)


def match_pattern(values: pd.Series, pattern: str) -> pd.Series:
    """Return whether each element of `values` matches the RE2 `pattern` as a whole. NaN does not match.

    `Series.str.fullmatch` parses the pattern in Python on each call, which is slow for a file with many columns.
    """
    if values.empty:
        return pd.Series(False, values.index)
    matches = pc.match_substring_regex(pa.array(values), f"^(?:{pattern})$").fill_null(False)
    return pd.Series(matches.to_numpy(zero_copy_only=False), values.index)


def match_all(values: pd.Series, pattern: str) -> bool:
    """Return whether all `values` except NaN match `pattern`. Testing a sample first avoids most full scans."""
    return all(match_pattern(part, pattern).sum() == part.count() for part in (sample_values(values), values))


def sample_values(values: pd.Series) -> pd.Series:
    """Return up to SAMPLE_SIZE evenly spaced elements of `values`, without NaN."""
    positions = np.flatnonzero(values.notna())
    return values.iloc[positions[:: 1 + len(positions) // SAMPLE_SIZE]]


def map_distinct(values: pd.Series, convert: Callable[[str], str | None]) -> pd.Series:
    """Apply `convert` once to each distinct element of `values`, which has no NaN. None becomes NaN."""
    codes, distinct_values = pd.factorize(values)
    converted_values = pd.array([convert(text) for text in distinct_values.tolist()], dtype="str")
    return pd.Series(converted_values.take(codes), values.index, name=values.name)


def describe_first_cell(values: pd.Series) -> str:
    """Return the start of an error message about the first element of `values`, a part of a named column."""
    values = values.dropna()
    return f'Line {values.index[0]}: "{values.iloc[0][:MAX_QUOTED_LENGTH]}" in column "{values.name}"'


def validate_byte_count(byte_count: int) -> None:
    """Raise DataError if a file's size after decompression exceeds the limit."""
    if byte_count > MAX_FILE_BYTES:
        raise DataError(f"The data is larger than {MAX_FILE_BYTES // 10**6:,} MB, the limit for one load. Split it.")


def validate_column_count(column_count: int) -> None:
    """Raise DataError if `column_count` exceeds the limit."""
    if column_count > MAX_COLUMNS:
        raise DataError(f"The file has {column_count:,} columns, and the limit is {MAX_COLUMNS:,}.")
