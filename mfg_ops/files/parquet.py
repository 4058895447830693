"""Reading of Parquet files into cells of text, so that their columns follow the same rules as those of other files."""

import json
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mfg_ops.errors import DataError
from mfg_ops.files.raw_cells import RawCells, normalize_text, strip_cells, validate_byte_count, validate_column_count

PARQUET_SUFFIXES = (".parquet", ".pq")
UNNAMED_INDEX_PREFIX = "__index_level_"  # pandas stores an unnamed index in such a column.


def read_parquet(path: Path) -> RawCells:
    """Read a Parquet file. The result has the column names as its labels, and row numbers as its index."""
    from pyarrow import parquet

    batches = []
    byte_count = 0
    try:
        with parquet.ParquetFile(path) as file:
            schema = file.schema_arrow
            validate_column_count(len(schema))
            for batch in file.iter_batches():
                byte_count += batch.nbytes
                validate_byte_count(byte_count)
                batches.append(batch)
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"The file is not valid Parquet: {error}. Export it again.") from None
    table = pa.Table.from_batches(batches, schema)
    table = table.drop_columns([name for name in table.column_names if name.startswith(UNNAMED_INDEX_PREFIX)])

    texts = pa.table([_format_column(column) for column in table.columns], table.column_names)
    cells = texts.to_pandas().set_axis(pd.RangeIndex(1, len(table) + 1)).apply(strip_cells)
    is_number = {
        position: True
        for position, field in enumerate(table.schema)
        if pa.types.is_floating(field.type) or pa.types.is_decimal(field.type)
    }
    return RawCells(cells, is_number=pd.DataFrame(is_number, cells.index))


def _format_column(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    """Convert `column` to text. Durations become seconds, and lists and structures become JSON."""
    if pa.types.is_dictionary(column.type):
        return _format_column(column.cast(column.type.value_type))
    if pa.types.is_duration(column.type):
        seconds = pc.divide(column, pa.scalar(1, pa.duration("s")))
        return pc.binary_join_element_wise(seconds.cast(pa.string()), "s", " ")
    if pa.types.is_floating(column.type):
        return pc.if_else(pc.is_finite(column), column, None).cast(pa.large_string())
    if pa.types.is_timestamp(column.type):
        return column.cast(pa.timestamp("us", column.type.tz and "UTC"), safe=False).cast(pa.large_string())
    if pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type):
        return column.cast(pa.large_string())
    return pa.array([_format_value(value) for value in column.to_pylist()], pa.large_string())


def _format_value(value: object) -> str | None:
    if value is None:
        return None
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return value.hex() if isinstance(value, bytes) else normalize_text(str(value))
