"""The comparison of a record table with a snapshot, by key and row hash.

Its result is the temporary table `changed_keys`, with the keys whose hashes differ. `stored_ctid` is NULL for a new
row, and `is_in_source` is false for a deleted row.
"""

from datetime import datetime

from psycopg2.sql import Composable, Identifier

from mfg_ops.store.database import Database, compose
from mfg_ops.store.repositories.records import RecordChanges, Snapshot
from mfg_ops.store.sync.record_checksums import ALL_ROWS, locate_differences
from mfg_ops.store.sync.source_records import SourceRecords


def compare_all_rows(store: Database, records: SourceRecords, previous: Snapshot) -> RecordChanges:
    """Create `changed_keys` for the whole table. Only the hashes of the buckets that differ are transferred."""
    conditions = locate_differences(store, records, previous)
    hash_table = _copy_source_hashes(store, records, conditions.source)
    return compare_hashes(store, hash_table, previous, conditions.stored)


def compare_selected_rows(store: Database, records: SourceRecords, previous: Snapshot) -> tuple[RecordChanges, int]:
    """Create `changed_keys` for `records`, which may be any subset of the table, so no row counts as deleted.

    Return the changes and the number of compared rows.
    """
    hash_table = _copy_source_hashes(store, records, ALL_ROWS.source)
    # OFFSET 0 makes the join an index lookup for each row.
    query = compose(
        """SELECT source.key, true AS is_in_source, stored_ctid FROM {hash_table} AS source
           LEFT JOIN LATERAL (
               SELECT row_hash, ctid AS stored_ctid {from_clause} AND key = source.key OFFSET 0
           ) AS stored ON true
           WHERE source.row_hash IS DISTINCT FROM stored.row_hash""",
        hash_table=hash_table,
        from_clause=previous.from_clause,
    )
    changes = _create_changed_keys(store, query, previous)
    return changes, store.fetch_value("SELECT count(*) FROM {table}", table=hash_table)


def compare_hashes(
    store: Database, hash_table: Identifier, previous: Snapshot, stored_condition: Composable = ALL_ROWS.stored
) -> RecordChanges:
    """Create `changed_keys` from `hash_table` and the rows of `previous` that satisfy `stored_condition`."""
    query = compose(
        """SELECT key, source.row_hash IS NOT NULL AS is_in_source, stored_ctid FROM {hash_table} AS source
           FULL JOIN (SELECT key, row_hash, ctid AS stored_ctid {from_clause} AND {condition}) AS stored USING (key)
           WHERE source.row_hash IS DISTINCT FROM stored.row_hash""",
        hash_table=hash_table,
        from_clause=previous.from_clause,
        condition=stored_condition,
    )
    return _create_changed_keys(store, query, previous)


def list_recent_keys(store: Database, previous: Snapshot, since: datetime, limit: int) -> list[str]:
    """Return up to `limit` keys of the source's `changed_keys` and of the rows that a sync after `since` changed.

    The first sync of a layout is not counted, because it writes all rows.
    """
    return store.fetch_value(
        """SELECT ARRAY(
               SELECT key FROM changed_keys WHERE is_in_source
               UNION ALL SELECT key {from_clause} AND added_in >= (
                   SELECT min(id) FROM snapshots WHERE layout_id = {layout_id} AND id > layout_id AND as_of > {since}
               )
               LIMIT {limit}
           )""",
        from_clause=previous.from_clause,
        layout_id=previous.layout_id,
        since=since,
        limit=limit,
    )


def _copy_source_hashes(store: Database, records: SourceRecords, condition: Composable) -> Identifier:
    """Copy the key and hash of each source row that satisfies `condition` to a temporary table, and return its name.

    Raise DataError if one of the keys is NULL or a duplicate.
    """
    hash_query = compose(
        "SELECT {key}, {row_hash} {from_clause} AND {condition}",
        key=records.key_expression,
        row_hash=records.hash_expression,
        from_clause=records.from_clause,
        condition=condition,
    )
    # The hashes are joined in memory, and a small sample gives the planner enough statistics.
    store.execute("SET LOCAL work_mem = '64MB'; SET LOCAL default_statistics_target = 10")
    columns = 'key text COLLATE "C", row_hash uuid'
    store.copy_to_temp_table("source_hashes", columns, records.source.database, hash_query)
    hash_table = Identifier("source_hashes")
    records.require_unique_keys(store, hash_table)
    return hash_table


def _create_changed_keys(store: Database, query: Composable, previous: Snapshot) -> RecordChanges:
    """Create `changed_keys` from `query`, and return its counts."""
    store.execute("CREATE TEMP TABLE changed_keys ON COMMIT DROP AS {query}; ANALYZE changed_keys", query=query)
    counts = store.fetch_one(
        """SELECT count(*) FILTER (WHERE stored_ctid IS NULL) AS new_count,
                  count(*) FILTER (WHERE stored_ctid IS NOT NULL AND is_in_source) AS changed_count,
                  count(*) FILTER (WHERE NOT is_in_source) AS deleted_count
           FROM changed_keys"""
    )
    return RecordChanges(previous.row_count + counts.new_count - counts.deleted_count, **counts._asdict())
