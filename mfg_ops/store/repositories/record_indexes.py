"""The indexes on the stored rows of a table with models, and the queries that read only its newest rows."""

from datetime import date, datetime

from psycopg2.sql import SQL, Composable, Identifier

from mfg_ops.store.database import Database, compose, join_sql
from mfg_ops.store.repositories.records import ROWS_SCHEMA, Snapshot
from mfg_ops.store.source.table import MAX_DATE, MIN_DATE

KEY_ORDER_SAMPLE_SIZE = 1_000  # The key is increasing if this many of the newest rows
RECENT_KEY_COUNT = 2_000  # are all among this many rows with the largest keys.
MAX_POSTING_LIST_LENGTH = 500  # A backward scan returns the rows of one B-tree entry in forward order.


def ensure_indexes(store: Database, snapshot: Snapshot, time_column: str | None) -> None:
    """Create the missing indexes of the snapshot's layout: by key text, by sync, by typed key and by time."""
    key_columns = [snapshot.compose_index_column(name) for name in snapshot.key]
    columns_by_suffix: dict[str, list[Composable]] = {
        "key": [SQL("key")],
        "added_in": [SQL("added_in")],
        "typed_key": key_columns,
    }
    if time_column and [time_column] != snapshot.key:
        suffix = f"time_{list(snapshot.columns).index(time_column)}"
        columns_by_suffix[suffix] = [snapshot.compose_index_column(time_column), *key_columns]
    has_new_index = False
    for suffix, columns in columns_by_suffix.items():
        name = f"layout_{snapshot.layout_id}_by_{suffix}"
        # IF NOT EXISTS would lock the table, and so wait for autovacuum, even if the index exists.
        if not store.fetch_value("SELECT to_regclass({name})", name=f"{ROWS_SCHEMA}.{name}"):
            store.execute(
                "CREATE INDEX {name} ON {table} ({columns})",
                name=Identifier(name),
                table=snapshot.table,
                columns=join_sql(columns),
            )
            has_new_index = True
    if has_new_index:
        store.execute("ANALYZE {table}", table=snapshot.table)


def find_newest_time(store: Database, snapshot: Snapshot, time_column: str) -> date | datetime | None:
    """Return the latest plausible value of `time_column`, or None if there is none."""
    return store.fetch_value(
        "SELECT {time} {from_clause} AND {time} >= {min_date} AND {time} < {max_date} ORDER BY {time} DESC LIMIT 1",
        time=snapshot.compose_column(time_column),
        from_clause=snapshot.from_clause,
        min_date=MIN_DATE.isoformat(),
        max_date=MAX_DATE.isoformat(),
    )


def find_recent_key_bound(store: Database, snapshot: Snapshot, time_column: str | None) -> list[str] | None:
    """Return the values, as text, of the smallest of the `RECENT_KEY_COUNT` largest keys.

    The result is None unless the key is increasing, so that new rows can be expected above that bound. The age of a row
    is given by `time_column` or, if it is None, by the order in which the syncs inserted the rows.
    """
    key_columns = [snapshot.compose_column(name) for name in snapshot.key]
    bound = store.fetch_value(
        "SELECT ARRAY[{values}] {from_clause} ORDER BY {order} OFFSET {count} - 1 LIMIT 1",
        values=join_sql(compose("{column}::text", column=column) for column in key_columns),
        from_clause=snapshot.from_clause,
        order=join_sql(compose("{column} DESC", column=column) for column in key_columns),
        count=RECENT_KEY_COUNT,
    )
    if bound is None:
        return None
    if time_column:
        template = """SELECT {is_recent} AS is_recent {from_clause} AND {time} IS NOT NULL
                      ORDER BY {time} DESC LIMIT {count}"""
    else:
        # Among equal values of `added_in`, a backward index scan returns the rows that were inserted last.
        # The subquery omits a new version of an old row, and "+ 0" makes it use the index on the key.
        template = """SELECT is_recent FROM (
                          SELECT * FROM (
                              SELECT {is_recent} AS is_recent, key, added_in, ctid AS row_id
                              FROM {table} AS snapshot_row ORDER BY added_in DESC LIMIT {count} + {margin}
                          ) AS last_rows ORDER BY added_in DESC, row_id DESC LIMIT {count}
                      ) AS newest
                      WHERE (SELECT min(added_in + 0) FROM {table} WHERE key = newest.key) = newest.added_in"""
    newest_rows = compose(
        template,
        is_recent=compose("({key}) >= ({bound})", key=join_sql(key_columns), bound=join_sql(bound)),
        from_clause=snapshot.from_clause,
        table=snapshot.table,
        time=snapshot.compose_column(time_column) if time_column else None,
        count=KEY_ORDER_SAMPLE_SIZE,
        margin=MAX_POSTING_LIST_LENGTH,
    )
    with store.open_transaction():
        store.execute("SET LOCAL enable_seqscan = off")
        is_increasing = store.fetch_value("SELECT bool_and(is_recent) FROM ({rows}) AS newest_rows", rows=newest_rows)
    return bound if is_increasing else None
