"""Detection of a transaction pooler, through which session settings and advisory locks do not work."""

from mfg_ops.errors import DataError
from mfg_ops.store.database import Database, connect

PROBE_COUNT = 3


def require_dedicated_session(store: Database, url: str) -> None:
    """Raise `DataError` if the statements of `store` can run on a server session that other clients share.

    A pooler reports a process id of its own at login. With session pooling, each client still keeps one backend.
    """
    if _fetch_backend_pid(store) == store.connection.get_backend_pid():
        return
    store_pids = set()
    probe_pids = set()
    with connect(url, "store") as probe:
        for _ in range(PROBE_COUNT):
            store_pids.add(_fetch_backend_pid(store))
            probe_pids.add(_fetch_backend_pid(probe))
    if len(store_pids) > 1 or store_pids & probe_pids:
        raise DataError(
            "store: the URL points to a connection pooler in transaction mode, where the locks that keep steps from "
            "running twice do not work. Connect to Postgres directly, or set PgBouncer's pool_mode to session."
        )


def _fetch_backend_pid(database: Database) -> int:
    return database.fetch_value("SELECT pg_backend_pid()")
