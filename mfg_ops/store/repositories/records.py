"""Snapshots of record tables, and queries for their rows. The store keeps every past version of each row.

A layout is a list of column types and a key. Each layout has its own table in the schema `mfg_ops_rows`, in which a
row version belongs to the snapshots with `added_in <= id < removed_in`. The columns are named by position, so no
source column can collide with these metadata columns.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from typing import TYPE_CHECKING

from psycopg2.sql import SQL, Composable, Identifier

from mfg_ops.errors import DataError
from mfg_ops.store.database import Database, compose, compose_json, join_identifiers, join_sql
from mfg_ops.store.source.column_types import TIME_TYPES, get_arrow_type

if TYPE_CHECKING:
    import pandas as pd

ROWS_SCHEMA = "mfg_ops_rows"
FULL_REFRESH_CHANGE_RATIO = 0.1  # Changed rows, as a fraction of the earlier snapshot's rows.
KEY_INDEX_NAME = ""  # Postgres does not allow an empty column name, so this cannot collide with one.


@dataclass(frozen=True)
class Snapshot:
    """The state of a record table after a sync that changed it."""

    id: int
    table_name: str
    as_of: datetime
    columns: dict[str, str]  # The SQL type of each column, in the source's order.
    key: list[str]
    row_count: int
    layout_id: int  # The id of the first snapshot with these columns and this key.
    columns_per_group: int  # 0 unless the columns are stored in composite groups.
    units: dict[str, str]  # The unit of each column that was parsed from text or an interval.
    sensor_columns: list[str]  # The window features, which follow the source's columns.
    is_partial: bool = False  # A scoring run created it, and no sync has compared all its rows with the source.

    @property
    def table(self) -> Identifier:
        """The table that stores the row versions of this snapshot's layout."""
        return Identifier(ROWS_SCHEMA, f"layout_{self.layout_id}")

    @property
    def from_clause(self) -> Composable:
        """A FROM and WHERE clause that selects this snapshot's rows under the alias `snapshot_row`."""
        return compose(
            "FROM {table} AS snapshot_row WHERE added_in <= {id} AND (removed_in > {id} OR removed_in IS NULL)",
            table=self.table,
            id=self.id,
        )

    @property
    def feature_candidates(self) -> list[str]:
        """The columns whose type a model can use as a feature: all except dates and timestamps."""
        return [name for name, sql_type in self.columns.items() if sql_type not in TIME_TYPES]

    def compose_column(self, column: str) -> Composable:
        """Return the expression for the source column `column` in `from_clause`."""
        return SQL(self._format_column(column, "snapshot_row."))

    def compose_index_column(self, column: str) -> Composable:
        """Return the expression for the source column `column` in an index on `table`."""
        return SQL(f"({self._format_column(column, '')})")

    def _format_column(self, column: str, qualifier: str) -> str:
        index = list(self.columns).index(column)
        if self.columns_per_group:
            return f"({qualifier}g{index // self.columns_per_group}).c{index}"
        return f"{qualifier}c{index}"

    def compose_sort_key(self, first_column: str | None = None) -> Composable:
        """Return an ORDER BY list of `first_column`, if it exists, and the key. The order is independent of locale."""
        sort_columns = self.key
        if first_column and first_column in self.columns:
            sort_columns = [first_column, *self.key]
        return join_sql(map(self.compose_column, sort_columns))

    def get_unique_column_name(self, name: str) -> str:
        """Append underscores to `name` until it differs from all source columns.

        A table that was exported and loaded again already has the columns that the export added.
        """
        while name in self.columns:
            name += "_"
        return name


SNAPSHOT_COLUMNS = join_identifiers(field.name for field in fields(Snapshot))


@dataclass(frozen=True)
class RecordChanges:
    """A table's row count after a sync, and the differences from the previous snapshot."""

    row_count: int
    new_count: int = 0
    changed_count: int = 0
    deleted_count: int = 0


def create_snapshot(
    store: Database,
    table_name: str,
    as_of: datetime,
    *,
    columns: dict[str, str],
    key: Sequence[str],
    row_count: int,
    layout_id: int | None,
    columns_per_group: int,
    units: Mapping[str, str] | None = None,
    sensor_columns: Sequence[str] = (),
    is_partial: bool = False,
) -> Snapshot:
    """Insert a snapshot and return it. If `layout_id` is None, the snapshot starts a new layout."""
    row = store.fetch_one(
        """INSERT INTO snapshots
               (id, table_name, as_of, columns, key, row_count, layout_id, columns_per_group, units, sensor_columns,
                is_partial)
           OVERRIDING SYSTEM VALUE
           SELECT id, {table_name}, {as_of}, {columns}, {key}, {row_count}, coalesce({layout_id}, id),
                  {columns_per_group}, {units}, {sensor_columns}::text[], {is_partial}
           FROM nextval(pg_get_serial_sequence('snapshots', 'id')) AS id
           RETURNING {snapshot_columns}""",
        table_name=table_name,
        as_of=as_of,
        columns=compose_json(columns, "json"),
        key=list(key),
        row_count=row_count,
        layout_id=layout_id,
        columns_per_group=columns_per_group,
        units=compose_json(dict(units or {}), "json"),
        sensor_columns=list(sensor_columns),
        is_partial=is_partial,
        snapshot_columns=SNAPSHOT_COLUMNS,
    )
    return Snapshot(**row._asdict())


def mark_reconciled(store: Database, table_name: str) -> None:
    """Record that a sync has compared all rows of the table's latest snapshot with the source."""
    store.execute(
        """UPDATE snapshots SET is_partial = false
           WHERE is_partial AND id = (SELECT max(id) FROM snapshots WHERE table_name = {table_name})""",
        table_name=table_name,
    )


def find_latest_partial_as_of(store: Database) -> datetime | None:
    """Return the latest as-of time among the partial snapshots of all tables, or None if there is none."""
    return store.fetch_value("SELECT max(as_of) FROM snapshots WHERE is_partial")


def find_latest_snapshot(store: Database, table_name: str, include_partial: bool = True) -> Snapshot | None:
    """Return the table's latest snapshot, or None if it has never been synced.

    Imputation, training and monitoring pass `include_partial=False`, so that a scoring run cannot change their input.
    """
    row = store.fetch_one(
        """SELECT {columns} FROM snapshots WHERE table_name = {table_name} AND ({include_partial} OR NOT is_partial)
           ORDER BY id DESC LIMIT 1""",
        include_partial=include_partial,
        columns=SNAPSHOT_COLUMNS,
        table_name=table_name,
    )
    return Snapshot(**row._asdict()) if row else None


def require_latest_snapshot(store: Database, table_name: str, include_partial: bool = True) -> Snapshot:
    """Return the table's latest snapshot. Raise DataError if it has never been synced."""
    snapshot = find_latest_snapshot(store, table_name, include_partial)
    if snapshot is None:
        raise DataError(f"Table {table_name} has not been synced yet. Run `mfg-ops run` first.")
    return snapshot


def get_snapshot(store: Database, snapshot_id: int) -> Snapshot:
    """Return the snapshot with the id `snapshot_id`, which must exist."""
    row = store.fetch_one("SELECT {columns} FROM snapshots WHERE id = {id}", columns=SNAPSHOT_COLUMNS, id=snapshot_id)
    return Snapshot(**row._asdict())


def find_earlier_snapshot_id(store: Database, snapshot: Snapshot, min_changed_rows: int) -> int | None:
    """Return the id of the latest full snapshot after which `min_changed_rows` rows of `snapshot` were written."""
    return store.fetch_value(
        """SELECT max(id) FROM snapshots WHERE table_name = {table_name} AND NOT is_partial AND id < (
               SELECT added_in {from_clause} ORDER BY added_in DESC OFFSET {min_changed_rows} - 1 LIMIT 1
           )""",
        table_name=snapshot.table_name,
        from_clause=snapshot.from_clause,
        min_changed_rows=min_changed_rows,
    )


def count_changes(store: Database, earlier_snapshot: Snapshot, snapshot: Snapshot) -> RecordChanges:
    """Return the net changes between two snapshots of one layout. A row that was added and then changed is new."""
    counts = store.fetch_one(
        """SELECT count(*) FILTER (WHERE is_present AND NOT was_present) AS new_count,
                  count(*) FILTER (WHERE is_present AND was_present) AS changed_count,
                  count(*) FILTER (WHERE was_present AND NOT is_present) AS deleted_count
           FROM (
               SELECT bool_or(added_in <= {earlier_id}) AS was_present,
                      bool_or(removed_in > {id} OR removed_in IS NULL) AS is_present
               FROM {table}
               WHERE added_in <= {id} AND (added_in > {earlier_id} OR removed_in BETWEEN {earlier_id} + 1 AND {id})
               GROUP BY key
           ) AS written_keys""",
        table=snapshot.table,
        earlier_id=earlier_snapshot.id,
        id=snapshot.id,
    )
    return RecordChanges(snapshot.row_count, **counts._asdict())


def is_below_change_threshold(store: Database, snapshot: Snapshot, earlier_snapshot_id: int) -> bool:
    """Return whether both snapshots have the same layout and differ in under FULL_REFRESH_CHANGE_RATIO of the rows."""
    earlier_snapshot = get_snapshot(store, earlier_snapshot_id)
    if earlier_snapshot.layout_id != snapshot.layout_id:
        return False
    added_count = store.fetch_value(
        "SELECT count(*) {from_clause} AND added_in > {id}", from_clause=snapshot.from_clause, id=earlier_snapshot_id
    )
    removed_count = earlier_snapshot.row_count + added_count - snapshot.row_count
    return max(added_count, removed_count) < FULL_REFRESH_CHANGE_RATIO * earlier_snapshot.row_count


def read_changed_keys(store: Database, snapshot: Snapshot, since_snapshot_id: int) -> pd.Index:
    """Return the keys of the rows of `snapshot` that were added or changed after `since_snapshot_id`."""
    return read_records(store, snapshot, [], since_snapshot_id=since_snapshot_id).index


def read_censored_cells(store: Database, snapshot: Snapshot) -> pd.DataFrame:
    """Return the `row` key, `column` and `censoring`, such as "<0.05" or "ND", of each censored cell of `snapshot`."""
    query = compose(
        """SELECT censored_row.key, cell.key, cell.value
           FROM (SELECT key, censored_cells {from_clause} AND censored_cells IS NOT NULL) AS censored_row,
                jsonb_each_text(censored_cells) AS cell
           ORDER BY 1, 2""",
        from_clause=snapshot.from_clause,
    )
    return store.fetch_frame(query, dict.fromkeys(["row", "column", "censoring"], "string"))


def count_distinct_values(store: Database, snapshot: Snapshot, column: str, ignored_words: Collection[str] = ()) -> int:
    """Return the number of distinct values of `column`, apart from NULL and the lower-case `ignored_words`."""
    return store.fetch_value(
        "SELECT count(DISTINCT {value}) {from_clause} AND lower(trim({value}::text)) <> ALL({ignored_words}::text[])",
        value=snapshot.compose_column(column),
        from_clause=snapshot.from_clause,
        ignored_words=sorted(ignored_words),
    )


def read_records(
    store: Database,
    snapshot: Snapshot,
    columns: Sequence[str],
    categorical_columns: Sequence[str] = (),
    since_snapshot_id: int = 0,
    sort_column: str | None = None,
    condition: Composable | None = None,
) -> pd.DataFrame:
    """Return `columns` of the rows that were added or changed after `since_snapshot_id`, without imputed values.

    The index is the key as text. The rows are sorted by `sort_column`, and then by key. `condition` is an SQL
    expression on `snapshot.from_clause` that selects fewer rows.
    """
    query = compose(
        "SELECT {columns} {from_clause} AND added_in > {since_snapshot_id} AND ({condition}) ORDER BY {sort_key}",
        condition=condition or SQL("true"),
        columns=join_sql([SQL("key"), *map(snapshot.compose_column, columns)]),
        from_clause=snapshot.from_clause,
        since_snapshot_id=since_snapshot_id,
        sort_key=snapshot.compose_sort_key(sort_column),
    )
    arrow_types = {name: get_arrow_type(snapshot.columns[name]) for name in columns}
    frame = store.fetch_frame(query, {KEY_INDEX_NAME: "string"} | arrow_types).set_index(KEY_INDEX_NAME)
    return frame.astype({name: "category" for name in categorical_columns if name in columns})
