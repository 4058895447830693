"""Checksums of key ranges, which show where a record table differs from its snapshot without transferring a row.

The source and the store each assign their rows to buckets by key, and sum the 64-bit hashes of each bucket's rows. The
seeds are random for each comparison, so a collision does not recur. If the servers hash equal values differently, as
with another encoding or byte order, the checksums differ and the row hashes decide.

`hash_record_extended` is not used. It is linear in the hashes of the fields, so values that are swapped between rows
leave its sum unchanged. Postgres's hash functions also only have to agree with equality, and `HASH_TEMPLATES` corrects
for the differences that they ignore.
"""

import random
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

from psycopg2.sql import SQL, Composable

from mfg_ops.store.database import Database, compose
from mfg_ops.store.repositories.records import Snapshot
from mfg_ops.store.sync.source_records import SourceRecords

ROWS_PER_BUCKET = 32
MAX_BUCKET_COUNT = 2**17
# Integer keys that differ only in this many low bits share a bucket, so a scan in key order has few cache misses.
KEY_RANGE_BITS = 4

# The collation "C" compares bytes. A nondeterministic collation can give "a" and "A" the same hash.
_TEXT_HASH = 'hashtextextended({value}::text COLLATE "C", {seed})'
_EPOCH_HASH = "hashfloat8extended(date_part('epoch', {value}), {seed})"
# The hash of a value, by stored SQL type. An array gives access to the hash functions of date and timestamptz.
HASH_TEMPLATES = {
    "boolean": "hashint4extended({value}::integer, {seed})",
    "date": "hash_array_extended(ARRAY[{value}], {seed})",
    "text": _TEXT_HASH,
    # These three hash functions fold a value to 32 bits, so the seed supplies the other bits.
    "bigint": "hashint8extended({value}, {value} # {seed})",
    "timestamp": "timestamp_hash_extended({value}, " + _EPOCH_HASH + ")",
    "timestamptz": "hash_array_extended(ARRAY[{value}], " + _EPOCH_HASH + ")",
    # The hash function of floats ignores the sign of zero, and that of numeric ignores the sign and the scale.
    "double precision": "coalesce(hashfloat8extended(nullif({value}, 0), {seed}), " + _TEXT_HASH + ")",
    "numeric": _TEXT_HASH,
}


class RowConditions(NamedTuple):
    """The conditions on `source_row` and on `snapshot_row` outside of which source and snapshot have the same rows."""

    source: Composable
    stored: Composable


ALL_ROWS = RowConditions(SQL("true"), SQL("true"))
NO_ROWS = RowConditions(SQL("false"), SQL("false"))


def locate_differences(store: Database, records: SourceRecords, snapshot: Snapshot) -> RowConditions:
    """Return the conditions for the buckets that differ. `snapshot` must have the columns and the key of `records`.

    All rows with equal keys are in one bucket, so the conditions also select every duplicate and NULL key.
    """
    if snapshot.columns_per_group:
        return ALL_ROWS  # The store would decompress a group again for each of its columns.
    source = records.source
    bucket_count = min(1 << (snapshot.row_count // ROWS_PER_BUCKET).bit_length(), MAX_BUCKET_COUNT)
    hasher = _RowHasher(source.columns, records.key, bucket_count, random.SystemRandom().getrandbits(64))
    source_query = hasher.compose_checksum_query(
        source.compose_column, source.compose_censored_cells(), records.from_clause
    )
    stored_query = hasher.compose_checksum_query(snapshot.compose_column, SQL("censored_cells"), snapshot.from_clause)
    with ThreadPoolExecutor(1) as executor:
        source_future = executor.submit(_fetch_checksums, source.database, source_query)
        different_checksums = _fetch_checksums(store, stored_query) ^ source_future.result()
    if not different_checksums:
        return NO_ROWS
    buckets = {int(checksum.partition(":")[0]) for checksum in different_checksums}
    return RowConditions(
        hasher.compose_bucket_condition(source.compose_column, buckets),
        hasher.compose_bucket_condition(snapshot.compose_column, buckets),
    )


def _fetch_checksums(database: Database, query: Composable) -> set[str]:
    """Return the entries "BUCKET:CHECKSUM" of `query`. The connection must be in a transaction."""
    # The aggregate must fit in memory, and compiling the hashes of many columns takes longer than evaluating them.
    database.execute("SET LOCAL work_mem = '64MB'; SET LOCAL jit = off")
    return set((database.fetch_value(query) or "").split())


@dataclass(frozen=True)
class _RowHasher:
    """Composes the same hashes for either server. `compose_column` returns that server's expression for a column."""

    column_types: Mapping[str, str]
    key: Sequence[str]
    bucket_count: int  # A power of 2.
    seed: int

    def compose_checksum_query(
        self, compose_column: Callable[[str], Composable], censored_cells: Composable, from_clause: Composable
    ) -> Composable:
        """Return a query for one string with the entry "BUCKET:CHECKSUM" of each bucket that has rows."""
        values = [(compose_column(name), sql_type) for name, sql_type in self.column_types.items()]
        # The second hash makes the sum depend on which values share a row. OFFSET 0 evaluates `row_hash` once, and
        # hides the key's statistics, from which the planner would expect too many groups for a hash aggregate.
        return compose(
            """SELECT string_agg(bucket || ':' || checksum, ' ') FROM (
                   SELECT bucket, sum(hashint8extended(row_hash, row_hash)) AS checksum
                   FROM (SELECT {bucket} AS bucket, {row_hash} AS row_hash {from_clause} OFFSET 0) AS hashed_rows
                   GROUP BY bucket
               ) AS checksums""",
            bucket=self._compose_bucket(compose_column),
            row_hash=self._compose_hash([*values, (censored_cells, "text")]),
            from_clause=from_clause,
        )

    def compose_bucket_condition(self, compose_column: Callable[[str], Composable], buckets: set[int]) -> Composable:
        """Return the condition that a row is in one of `buckets`."""
        bitmap = bytearray(self.bucket_count // 8 + 1)
        for bucket in buckets:
            bitmap[bucket // 8] |= 1 << bucket % 8
        template = "get_bit({bitmap}, {bucket}) <> 0"
        return compose(template, bitmap=bytes(bitmap), bucket=self._compose_bucket(compose_column))

    def _compose_bucket(self, compose_column: Callable[[str], Composable]) -> Composable:
        values = [(compose_column(name), self.column_types[name]) for name in self.key]
        last_value, last_type = values[-1]
        if last_type == "bigint":
            values[-1] = compose("({value} >> {bits})", value=last_value, bits=KEY_RANGE_BITS), last_type
        return compose("({hash} & {mask})::integer", hash=self._compose_hash(values), mask=self.bucket_count - 1)

    def _compose_hash(self, values: Sequence[tuple[Composable, str]]) -> Composable:
        """Return the XOR of the hashes of the (expression, SQL type) pairs. Each position has its own seed."""
        generator = random.Random(self.seed)
        hashes = []
        for value, sql_type in values:
            seed, null_hash = (compose("{number}::bigint", number=generator.getrandbits(63)) for _ in range(2))
            value_hash = compose(HASH_TEMPLATES[sql_type], value=value, seed=seed)
            hashes.append(compose("coalesce({value_hash}, {null_hash})", value_hash=value_hash, null_hash=null_hash))
        return compose("({hashes})", hashes=SQL(" # ").join(hashes))
