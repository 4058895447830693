"""The table that stores the row versions of a layout: its definition, and the copying of source rows into it.

The temporary table `incoming_rows` has the source rows that were transferred, without their window features.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import batched

from psycopg2.sql import SQL, Composable, Identifier

from mfg_ops.store.database import Database, compose, join_sql
from mfg_ops.store.repositories.records import ROWS_SCHEMA, Snapshot
from mfg_ops.store.sync.source_records import SourceRecords

# A heap row must fit in 8 kB, and Postgres moves only values of more than 24 bytes out of it. A wider table is
# therefore stored in composite groups of columns, which are large enough to be moved.
MAX_INLINE_ROW_BYTES = 7_800
VARIABLE_WIDTH_BYTES = 32  # The worst case, with alignment.
FIXED_WIDTH_BYTES = 8
COLUMNS_PER_GROUP = 16
INCOMING_ROWS = Identifier("incoming_rows")


@dataclass(frozen=True)
class SensorColumns:
    """The window features of one sensor, as SQL for the store.

    Attributes
    ----------
    values : dict of str to Composable
        The expression of each feature, by name.
    join : Composable
        The join with `snapshot_row` that the expressions need.
    changed_keys : Composable
        A query for the `key` of each row whose features changed in this sync.
    checked_keys : Composable
        A query for the `key` of each row whose window this sync has summarized.
    """

    values: dict[str, Composable]
    join: Composable
    changed_keys: Composable
    checked_keys: Composable


def choose_group_size(sql_types: Iterable[str]) -> int:
    """Return the size of the composite groups, or 0 if every row of `sql_types` fits in a heap page without them."""
    row_bytes = sum(
        VARIABLE_WIDTH_BYTES if sql_type in ("text", "numeric") else FIXED_WIDTH_BYTES for sql_type in sql_types
    )
    return COLUMNS_PER_GROUP if row_bytes > MAX_INLINE_ROW_BYTES else 0


def create_layout_table(store: Database, snapshot: Snapshot) -> None:
    """Create `snapshot.table`, and the types of its composite groups."""
    column_definitions: list[Composable] = [
        SQL(f'c{index} text COLLATE "C"' if sql_type == "text" else f"c{index} {sql_type}")
        for index, sql_type in enumerate(snapshot.columns.values())
    ]
    if snapshot.columns_per_group:
        column_definitions = _create_group_types(store, snapshot, column_definitions)
    store.execute(
        """CREATE TABLE {table} (
               added_in bigint, removed_in bigint, row_hash uuid, key text COLLATE "C", {column_definitions},
               censored_cells jsonb
           )""",
        table=snapshot.table,
        column_definitions=join_sql(column_definitions),
    )


def compose_row_query(records: SourceRecords, snapshot: Snapshot, from_clause: Composable) -> Composable:
    """Return a source query whose result has the columns of `snapshot.table`, with NULL for the window features."""
    values = [*records.column_expressions, *[SQL("NULL::float8")] * len(snapshot.sensor_columns)]
    if snapshot.columns_per_group:
        values = _compose_groups(snapshot, values)
    return compose(
        """SELECT {id}::bigint AS added_in, NULL::bigint AS removed_in, {row_hash}, {key}, {values},
                  {censored_cells} {from_clause}""",
        id=snapshot.id,
        row_hash=records.hash_expression,
        key=records.key_expression,
        values=join_sql(values),
        censored_cells=records.source.compose_censored_cells(),
        from_clause=from_clause,
    )


def copy_incoming_rows(store: Database, records: SourceRecords, snapshot: Snapshot, from_clause: Composable) -> None:
    """Create `incoming_rows` from the source's rows in `from_clause`."""
    store.execute("CREATE TEMP TABLE incoming_rows (LIKE {table}) ON COMMIT DROP", table=snapshot.table)
    store.stream_copy(INCOMING_ROWS, records.source.database, compose_row_query(records, snapshot, from_clause))
    store.execute("ANALYZE incoming_rows (key)")


def insert_incoming_rows(
    store: Database, snapshot: Snapshot, sensors: Sequence[SensorColumns], condition: Composable
) -> None:
    """Insert the rows of `incoming_rows` that satisfy `condition`, with the window features of `sensors`."""
    features = {name: value for sensor in sensors for name, value in sensor.values.items()}
    values = [features.get(name) or snapshot.compose_column(name) for name in snapshot.columns]
    if snapshot.columns_per_group:
        values = [
            compose("{row}::{type}", row=row, type=_get_group_type(snapshot, index))
            for index, row in enumerate(_compose_groups(snapshot, values))
        ]
    # Compiling the expressions of hundreds of features takes longer than evaluating them.
    store.execute(
        """SET LOCAL jit = off;
           INSERT INTO {table} SELECT added_in, removed_in, row_hash, snapshot_row.key, {values}, censored_cells
           FROM incoming_rows AS snapshot_row {joins} WHERE {condition}""",
        table=snapshot.table,
        values=join_sql(values),
        joins=SQL(" ").join(sensor.join for sensor in sensors),
        condition=condition,
    )


def _compose_groups(snapshot: Snapshot, values: list[Composable]) -> list[Composable]:
    groups = batched(values, snapshot.columns_per_group, strict=False)
    return [compose("ROW({values})", values=join_sql(group)) for group in groups]


def _get_group_type(snapshot: Snapshot, index: int) -> Identifier:
    return Identifier(ROWS_SCHEMA, f"layout_{snapshot.layout_id}_g{index}")


def _create_group_types(store: Database, snapshot: Snapshot, column_definitions: list[Composable]) -> list[Composable]:
    """Create a composite type for each group of columns, and return the definitions of the group columns."""
    group_definitions = []
    for index, group in enumerate(batched(column_definitions, snapshot.columns_per_group, strict=False)):
        type_name = _get_group_type(snapshot, index)
        store.execute("CREATE TYPE {name} AS ({fields})", name=type_name, fields=join_sql(group))
        group_definitions.append(compose("{name} {type}", name=Identifier(f"g{index}"), type=type_name))
    return group_definitions
