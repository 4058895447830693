"""Writing of CSV files in which no cell is evaluated as a spreadsheet formula."""

from collections.abc import Iterator
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mfg_ops.parallel import map_in_threads
from mfg_ops.text import QUOTED_CSV_CHARACTER_PATTERN, escape_formula_array


def write_csv(frame: pd.DataFrame, file: IO[bytes]) -> None:
    """Write `frame` to `file` as UTF-8 CSV, with a header and without the index.

    Arrow's CSV writer is not used because it quotes every string, including numeric strings. That of pandas is many
    times slower.
    """
    header_columns = [_format_fields(pa.array([str(name)])) for name in frame.columns]
    data_columns = map_in_threads(_format_column, (column for _, column in frame.items()))
    for *columns, last_column in (header_columns, data_columns):
        line_ends = pc.binary_join_element_wise(last_column, "\n", "", null_handling="replace")
        file.writelines(
            _iter_text_buffers(pc.binary_join_element_wise(*columns, line_ends, ",", null_handling="replace"))
        )


def _format_column(column: pd.Series) -> pa.Array:
    """Return the CSV fields of `column`, with null for an empty field. Unsigned numbers skip the slow patterns."""
    cells = pa.array(column).cast(pa.string())
    has_only_digits = not any(
        buffer.to_pybytes().translate(None, b"0123456789.") for buffer in _iter_text_buffers(cells)
    )
    return cells if has_only_digits else _format_fields(cells)


def _iter_text_buffers(cells: pa.Array | pa.ChunkedArray) -> Iterator[pa.Buffer]:
    """Yield the concatenated UTF-8 bytes of each chunk of a string array, without copying them."""
    for chunk in cells.chunks if isinstance(cells, pa.ChunkedArray) else [cells]:
        if len(chunk):
            _, offsets, data = chunk.buffers()
            start, end = np.frombuffer(offsets, np.int32)[[chunk.offset, chunk.offset + len(chunk)]]
            yield data[start:end]


def _format_fields(cells: pa.Array) -> pa.Array:
    """Return `cells` as CSV fields: nulls are empty, formulas are escaped, and fields are quoted where necessary."""
    cells = escape_formula_array(cells.fill_null(""))
    quoted_cells = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(cells, QUOTED_CSV_CHARACTER_PATTERN), quoted_cells, cells)
