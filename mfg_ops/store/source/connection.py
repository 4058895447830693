"""The read-only connection to the source, and the translation of its errors."""

from collections.abc import Iterator
from contextlib import contextmanager

import psycopg2

from mfg_ops.errors import DataError, ServiceError
from mfg_ops.store.database import Database, connect, format_database_error

LOCK_TIMEOUT_SECONDS = 60
MAX_REPORTED_LOCKS = 5


@contextmanager
def open_source(url: str) -> Iterator[Database]:
    """Open the source in one read-only transaction, in which every query sees the same rows.

    A lock timeout on this connection raises ServiceError, and an invalid or forbidden query raises DataError.
    """
    with connect(url, "source", read_only=True) as source:
        source.execute("SET LOCAL lock_timeout = {timeout}", timeout=f"{LOCK_TIMEOUT_SECONDS}s")
        try:
            yield source
        except psycopg2.errors.LockNotAvailable as error:
            if not _is_raised_by(error, source):
                raise
            raise ServiceError(
                f"source: waited {LOCK_TIMEOUT_SECONDS} s for a table lock ({_describe_exclusive_locks(source)}). "
                "End the transaction that holds it, or schedule the run for another time."
            ) from None
        except (psycopg2.ProgrammingError, psycopg2.DataError, psycopg2.InternalError) as error:
            if not _is_raised_by(error, source):
                raise
            cause = format_database_error(error)
            raise DataError(f"source: {cause}. Correct the query, or grant the role SELECT.") from None


def _is_raised_by(error: psycopg2.Error, database: Database) -> bool:
    return error.cursor is not None and error.cursor.connection is database.connection


def _describe_exclusive_locks(source: Database) -> str:
    """End the failed transaction, and list the tables that other sessions have locked against reading."""
    source.execute("ROLLBACK")
    locks = source.fetch_all(
        """SELECT relation::regclass::text AS table_name, pid FROM pg_locks JOIN pg_class ON pg_class.oid = relation
           WHERE mode = 'AccessExclusiveLock' AND relkind <> 'i'
             AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
           ORDER BY table_name LIMIT {limit}""",
        limit=MAX_REPORTED_LOCKS,
    )
    return "; ".join(f"{lock.table_name} is locked by process {lock.pid}" for lock in locks) or "now released"
