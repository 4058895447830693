"""COPY in Postgres's binary format, which the server loads about twice as fast as text.

A row is its number of fields, followed by each field's length and big-endian value. psycopg2 has no encoder for it.
"""

import struct
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from itertools import chain
from typing import IO, cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from psycopg2.sql import Identifier

from mfg_ops.files import ColumnType
from mfg_ops.store.database import Database, compose, join_identifiers

BATCH_CELLS = 500_000
QUEUE_LENGTH = 4
HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
TRAILER = struct.pack(">h", -1)
NULL_FIELD = struct.pack(">i", -1)
EPOCH_DAYS = 10_957  # Postgres counts from 2000, and Arrow from 1970.
EPOCH_MICROSECONDS = EPOCH_DAYS * 86_400 * 10**6
NUMERIC_NEGATIVE = 0x4000
# For each SQL type: the Arrow type that parses it, the NumPy type of its field, and the offset of its values.
FIXED_WIDTH_TYPES = {
    "bigint": (pa.int64(), "int64", 0),
    "double precision": (pa.float64(), "float64", 0),
    "boolean": (pa.bool_(), "int8", 0),
    "date": (pa.date32(), "int32", EPOCH_DAYS),
    "timestamp": (pa.timestamp("us"), "int64", EPOCH_MICROSECONDS),
    "timestamptz": (pa.timestamp("us", "UTC"), "int64", EPOCH_MICROSECONDS),
}


@dataclass(frozen=True)
class _ChunkReader:
    """The file object through which psycopg2 reads `chunks`. It accepts more bytes than it requests."""

    chunks: Iterator[bytes]

    def read(self, _size: int) -> bytes:
        return next(self.chunks, b"")


def copy_cells(
    source: Database, table: Identifier, cells: pd.DataFrame, types: Mapping[str, ColumnType], freeze: bool = False
) -> None:
    """Append `cells` to `table`, whose columns have `types`. A thread encodes rows while Postgres stores others."""
    statement = compose(
        "COPY {table} ({columns}) FROM STDIN (FORMAT binary, FREEZE {freeze})",
        table=table,
        columns=join_identifiers(cells.columns),
        freeze=freeze,
    )
    encode_rows = partial(_encode_rows, [types[name].sql_type for name in cells.columns])
    batches = pa.Table.from_pandas(cells, preserve_index=False).to_batches(BATCH_CELLS // len(cells.columns))
    with ThreadPoolExecutor(1) as executor:
        chunks = executor.map(encode_rows, filter(len, batches), buffersize=QUEUE_LENGTH)
        source.execute_copy(statement, cast("IO[bytes]", _ChunkReader(chain([HEADER], chunks, [TRAILER]))))


def _encode_rows(sql_types: list[str], batch: pa.RecordBatch) -> bytes:
    fields = [_encode_column(column, sql_type) for column, sql_type in zip(batch.columns, sql_types, strict=True)]
    field_count = struct.pack(">h", len(fields))
    rows = pc.binary_join_element_wise(field_count, *(field.fill_null(NULL_FIELD) for field in fields), b"")
    return rows.buffers()[2][: pc.sum(pc.binary_length(rows)).as_py()].to_pybytes()


def _encode_column(column: pa.Array, sql_type: str) -> pa.Array:
    """Return the length and the value of each field, or null."""
    if sql_type not in FIXED_WIDTH_TYPES:
        if sql_type == "numeric":
            column = pa.array([text and _encode_numeric(text) for text in column.to_pylist()], pa.binary())
        values = column.cast(pa.binary())
        lengths = pc.binary_length(values).fill_null(0).to_numpy().astype(">i4")
        return pc.binary_join_element_wise(_view_as_binary(lengths), values, b"")

    arrow_type, dtype, offset = FIXED_WIDTH_TYPES[sql_type]
    if pa.types.is_large_string(column.type) and pa.types.is_integer(arrow_type):
        column = pc.ascii_ltrim(column, "+")
    values = column.cast(arrow_type).cast(dtype)
    fields = np.empty(len(values), [("length", ">i4"), ("value", np.dtype(dtype).newbyteorder(">"))])
    fields["length"] = np.dtype(dtype).itemsize
    fields["value"] = values.fill_null(0).to_numpy() - offset
    return _view_as_binary(fields, validity=values.is_valid().buffers()[1])


def _view_as_binary(items: np.ndarray, validity: pa.Buffer | None = None) -> pa.Array:
    offsets = np.arange(len(items) + 1, dtype=np.int32) * items.itemsize
    return pa.Array.from_buffers(
        pa.binary(), len(items), [validity, pa.py_buffer(offsets), pa.py_buffer(items.view("u1"))]
    )


def _encode_numeric(text: str) -> bytes:
    """Return the digit count, weight, sign and scale of a `numeric` value, followed by its digits in base 10,000."""
    is_negative, digits, exponent = cast("tuple[int, tuple[int, ...], int]", Decimal(text).as_tuple())
    padded_digits = "".join(map(str, digits)) + "0" * (exponent % 4)
    padded_digits = "0" * (-len(padded_digits) % 4) + padded_digits
    groups = [int(padded_digits[start : start + 4]) for start in range(0, len(padded_digits), 4)]
    weight = len(groups) - 1 + exponent // 4
    sign = NUMERIC_NEGATIVE if is_negative else 0
    return struct.pack(f">4h{len(groups)}h", len(groups), weight, sign, max(-exponent, 0), *groups)
