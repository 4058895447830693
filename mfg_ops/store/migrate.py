"""Opening of the store, which first applies any pending Alembic migrations."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg2
from psycopg2.sql import Identifier

from mfg_ops.errors import DataError
from mfg_ops.store.database import Database, connect, format_database_error
from mfg_ops.store.pooling import require_dedicated_session
from mfg_ops.store.reader_role import grant_reader_privileges
from mfg_ops.store.repositories.imputations import IMPUTED_VIEW_SCHEMA
from mfg_ops.store.repositories.prediction_views import PREDICTION_VIEW_SCHEMA
from mfg_ops.store.repositories.records import ROWS_SCHEMA

logger = logging.getLogger(__name__)

SCHEMAS = ("mfg_ops", ROWS_SCHEMA, IMPUTED_VIEW_SCHEMA, PREDICTION_VIEW_SCHEMA)
MIGRATIONS_DIRECTORY = Path(__file__).with_name("migrations")
# The revisions are read from the file names, so that Alembic is imported only when a migration is pending.
REVISIONS = sorted(path.name.partition("_")[0] for path in MIGRATIONS_DIRECTORY.glob("versions/[0-9]*.py"))


@contextmanager
def open_store(url: str) -> Iterator[Database]:
    """Connect to the store at `url`, and create or upgrade its tables if they are not at the latest revision."""
    with connect(url, "store") as store:
        require_dedicated_session(store, url)
        store.execute("SET search_path = mfg_ops")
        if _fetch_revision(store) != REVISIONS[-1]:
            _apply_migrations(url)
        grant_reader_privileges(store)
        yield store


def _fetch_revision(store: Database) -> str | None:
    """Return the store's revision, or None for a new store. Raise DataError if the revision is unknown."""
    if not store.fetch_value("SELECT to_regclass('mfg_ops.alembic_version')"):
        return None
    revision = store.fetch_value("SELECT version_num FROM mfg_ops.alembic_version")
    if revision not in REVISIONS:
        raise DataError(
            f"store: its tables have revision {revision}, from a later release of mfg-ops. Upgrade to open them."
        )
    return revision


def _apply_migrations(url: str) -> None:
    """Create the schemas and apply the pending migrations in one transaction, under a lock against other processes."""
    from alembic import command
    from alembic.config import Config
    from sqlalchemy import NullPool, create_engine

    with connect(url, "store") as store:
        store.acquire_lock("migrations")
        _create_schemas(store)
        logger.info("Upgrading the store to revision %s", REVISIONS[-1])
        engine = create_engine("postgresql+psycopg2://", creator=lambda: psycopg2.connect(url), poolclass=NullPool)
        with engine.begin() as connection:
            connection.exec_driver_sql("SET LOCAL search_path = mfg_ops")
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", str(MIGRATIONS_DIRECTORY).replace("%", "%%"))
            command.upgrade(config, "head")


def _create_schemas(store: Database) -> None:
    """Create the missing schemas. IF NOT EXISTS would require the CREATE privilege even if they all exist."""
    for schema in SCHEMAS:
        try:
            if not store.fetch_value("SELECT to_regnamespace({schema})", schema=schema):
                store.execute("CREATE SCHEMA {schema}", schema=Identifier(schema))
        except psycopg2.errors.InsufficientPrivilege as error:
            raise DataError(f"store: {format_database_error(error)}. Grant the role CREATE on the database.") from None
