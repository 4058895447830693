"""Postgres transaction snapshots of several databases at one instant, for a consistent backup."""

from collections.abc import Mapping

import psycopg2.errors
from psycopg2.extensions import TRANSACTION_STATUS_IDLE
from psycopg2.sql import Identifier

from mfg_ops.store.database import Database, join_sql

LOCKABLE_RELATIONS_QUERY = """
    SELECT pg_class.oid, nspname, relname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'v') AND nspname !~ '^pg_' AND nspname <> 'information_schema'
    ORDER BY pg_class.oid
"""
EXPORT_SNAPSHOT_QUERY = "SELECT pg_export_snapshot() AS id, pg_current_snapshot()::text AS visibility"


def try_export_snapshots(databases: Mapping[str, Database]) -> dict[str, str] | None:
    """Return a snapshot id for each database, all of the same instant, or None if a concurrent write prevented it.

    The databases must be in one cluster. A snapshot cannot be shared between databases, but transaction ids are
    cluster-wide. Snapshots with equal `pg_current_snapshot()` therefore see exactly the same transactions.

    TRUNCATE, DROP and ALTER ignore snapshots, so every table and view is locked against them first. Other writes are
    not blocked. The ids and the locks last until `release_snapshot`.
    """
    try:
        locked_relations = {name: _begin_and_lock_relations(database) for name, database in databases.items()}
    except psycopg2.errors.LockNotAvailable, psycopg2.errors.UndefinedTable, psycopg2.errors.InvalidSchemaName:
        pass
    else:
        snapshots = {name: database.fetch_one(EXPORT_SNAPSHOT_QUERY) for name, database in databases.items()}
        visible_relations = {name: database.fetch_all(LOCKABLE_RELATIONS_QUERY) for name, database in databases.items()}
        is_same_instant = len({snapshot.visibility for snapshot in snapshots.values()}) == 1
        if is_same_instant and visible_relations == locked_relations:
            return {name: snapshot.id for name, snapshot in snapshots.items()}
    for database in databases.values():
        release_snapshot(database)
    return None


def release_snapshot(database: Database) -> None:
    """End the transaction that holds the exported snapshot and the locks, if one is open."""
    if database.connection.info.transaction_status != TRANSACTION_STATUS_IDLE:
        database.execute("ROLLBACK")


def _begin_and_lock_relations(database: Database) -> list[tuple[int, str, str]]:
    """Begin a transaction and return the relations that it locked. LOCK does not yet take the snapshot."""
    relations = database.fetch_all(LOCKABLE_RELATIONS_QUERY)
    database.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
    if relations:
        # Without NOWAIT, this could deadlock with a step's transaction and abort it.
        tables = join_sql(Identifier(relation.nspname, relation.relname) for relation in relations)
        database.execute("LOCK TABLE {tables} IN ACCESS SHARE MODE NOWAIT", tables=tables)
    return relations
