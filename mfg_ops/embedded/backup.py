"""Backing up the home directory to one file, and restoring it.

The databases are stored as logical dumps, so that any later major version of Postgres can restore them.
"""

import logging
import os
import re
import shutil
import subprocess
import tarfile
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from mfg_ops.config import PlantConfig
from mfg_ops.embedded.file_snapshot import FileSnapshot
from mfg_ops.embedded.postgres import DATABASE_NAMES, PostgresService
from mfg_ops.embedded.service import build_environment
from mfg_ops.embedded.state_directory import PRIVATE_FILE_MODE, StateDirectory
from mfg_ops.embedded.supervisor import EmbeddedServices
from mfg_ops.errors import DataError, ServiceError, UsageError
from mfg_ops.store.database import Database, connect
from mfg_ops.store.reader_role import grant_reader_privileges
from mfg_ops.store.repositories.backup_snapshots import release_snapshot, try_export_snapshots

# These paths are relative to the home.
BACKED_UP_PATHS = ("secrets.json", "ports.json", "airflow/release", "mlflow/release", "mlflow/artifacts")
CLUSTER_PATH = "postgres/data"
LINK_DIRECTORY_NAME = "backup-links"
STAGING_DIRECTORY_NAME = "restoring"

SNAPSHOT_TIMEOUT_SECONDS = 1800
RETRY_DELAY_SECONDS = 0.05
DUMP_LOCK_TIMEOUT_MILLISECONDS = 5000
DUMP_HEADER_BYTES = 256
MAX_ERROR_OUTPUT_LENGTH = 500

logger = logging.getLogger(__name__)


class LockTimeoutError(ServiceError):
    """A Postgres client program timed out while waiting for a table lock."""


def create_backup(services: EmbeddedServices, backup_path: Path) -> None:
    """Write a point-in-time backup of the home to `backup_path`, without stopping the services.

    The file contains the passwords, so only its owner can read it.
    """
    home = services.home
    if not (home.path / CLUSTER_PATH).exists():
        raise UsageError(f"There is no embedded database in {home.path} to back up.")
    if backup_path.exists():
        raise UsageError(f"{backup_path} exists, and a backup never overwrites a file. Choose another file name.")
    services.acquire(services.postgres)
    with home.hold_lock("backup"), TemporaryDirectory(dir=backup_path.parent) as directory_name, ExitStack() as cleanup:
        dump_directory = Path(directory_name)
        shutil.rmtree(home.ensure_directory(LINK_DIRECTORY_NAME))  # A killed backup leaves its links behind.
        link_directory = home.ensure_directory(LINK_DIRECTORY_NAME)  # Hard links must be on the home's file system.
        cleanup.callback(shutil.rmtree, link_directory)
        _capture_state(services.postgres, FileSnapshot(home.path, BACKED_UP_PATHS, link_directory), dump_directory)
        temporary_path = dump_directory / "backup"
        _write_archive(temporary_path, dump_directory, link_directory)
        temporary_path.rename(backup_path)


def restore_backup(home: StateDirectory, backup_path: Path) -> None:
    """Restore a backup into a home that has no database.

    The data is restored in a staging directory and then moved, so that a failure leaves the home unchanged.
    """
    if (home.path / CLUSTER_PATH).exists():
        raise UsageError(f"{home.path} already has a database. Run `mfg-ops down` and move that directory first.")
    staging_home = StateDirectory(home.ensure_directory(STAGING_DIRECTORY_NAME))
    services = EmbeddedServices(PlantConfig(), backup_path, staging_home)
    try:
        # A killed restore leaves its server and its files behind.
        services.stop_all()
        shutil.rmtree(staging_home.path)
        with tarfile.open(backup_path) as archive:
            archive.extractall(home.ensure_directory(STAGING_DIRECTORY_NAME), filter="data")
        _restore_databases(services)
        for relative_path in map(Path, (*BACKED_UP_PATHS, CLUSTER_PATH)):
            if (staging_home.path / relative_path).exists():
                home.ensure_directory(str(relative_path.parent))
                (staging_home.path / relative_path).replace(home.path / relative_path)
    except (tarfile.TarError, EOFError) as error:
        raise DataError(f"{backup_path} is not a complete mfg-ops backup: {error}. Nothing was restored.") from None
    finally:
        shutil.rmtree(staging_home.path, ignore_errors=True)


def _capture_state(postgres: PostgresService, file_snapshot: FileSnapshot, dump_directory: Path) -> None:
    """Dump the databases and update `file_snapshot`, all as of one instant.

    A crash at that instant would leave the same state, and every step recovers from it.
    """
    deadline = time.monotonic() + SNAPSHOT_TIMEOUT_SECONDS
    file_snapshot.update()
    with ExitStack() as connections:
        databases = {name: connections.enter_context(connect(postgres.get_url(name), name)) for name in DATABASE_NAMES}
        while time.monotonic() < deadline:
            snapshot_ids = try_export_snapshots(databases)
            # The files match the snapshots if they are the same in a scan before and in a scan after the export.
            if snapshot_ids and not file_snapshot.update():
                try:
                    _dump_databases(postgres, databases, snapshot_ids, dump_directory)
                    return
                except LockTimeoutError:
                    # pg_dump queued behind a DDL statement that was waiting for the snapshot's lock.
                    logger.info("pg_dump timed out on a table lock. Retrying with new snapshots.")
            for database in databases.values():
                release_snapshot(database)
            time.sleep(RETRY_DELAY_SECONDS)
    raise ServiceError(
        f"No consistent snapshot could be taken in {SNAPSHOT_TIMEOUT_SECONDS} seconds, because a table stayed "
        "exclusively locked or writes never paused. No backup was written. Retry when the load or run has ended."
    )


def _dump_databases(
    postgres: PostgresService, databases: Mapping[str, Database], snapshot_ids: Mapping[str, str], dump_directory: Path
) -> None:
    """Dump the exported snapshots concurrently, and release each one as soon as its dump ends."""

    def dump_database(name: str) -> None:
        logger.info("Dumping the database %s.", name)
        arguments = [
            f"--snapshot={snapshot_ids[name]}",
            f"--lock-wait-timeout={DUMP_LOCK_TIMEOUT_MILLISECONDS}",
            "--format=custom",
            "--compress=1",
            f"--file={_get_dump_path(dump_directory, name)}",
        ]
        try:
            _run_client(postgres, "pg_dump", name, *arguments)
        finally:
            release_snapshot(databases[name])

    with ThreadPoolExecutor(len(snapshot_ids)) as pool:
        futures = [pool.submit(dump_database, name) for name in snapshot_ids]
    for future in futures:
        future.result()


def _write_archive(archive_path: Path, dump_directory: Path, link_directory: Path) -> None:
    """Write the dumps and the linked files to a private tar.gz file, and flush it to disk."""
    with tarfile.open(archive_path, "w:gz", compresslevel=1) as archive:
        for name in DATABASE_NAMES:
            dump_path = _get_dump_path(dump_directory, name)
            archive.add(dump_path, dump_path.name)
            dump_path.unlink()  # Deleting each dump early lowers the peak disk usage.
        for relative_path in BACKED_UP_PATHS:
            if (link_directory / relative_path).exists():
                archive.add(link_directory / relative_path, relative_path)
    archive_path.chmod(PRIVATE_FILE_MODE)
    with archive_path.open("rb") as archive_file:
        os.fsync(archive_file.fileno())


def _restore_databases(services: EmbeddedServices) -> None:
    """Create a cluster in the home of `services`, and restore the dumps that were extracted there."""
    dump_paths = {name: _get_dump_path(services.home.path, name) for name in DATABASE_NAMES}
    for dump_path in dump_paths.values():
        if not dump_path.exists():
            raise tarfile.ReadError(f"{dump_path.name} is missing")
    services.postgres.create_cluster(min_version=_read_dump_major_version(dump_paths["store"]))
    with services:
        services.acquire(services.postgres)
        flags = ["--no-owner", "--no-acl", "--no-comments", "--single-transaction"]
        for name, dump_path in dump_paths.items():
            logger.info("Restoring the database %s.", name)
            _run_client(services.postgres, "pg_restore", name, *flags, dump_path)
        with connect(services.postgres.get_url("store"), "store") as store:
            grant_reader_privileges(store)


def _get_dump_path(directory: Path, database_name: str) -> Path:
    return directory / f"{database_name}.dump"


def _read_dump_major_version(dump_path: Path) -> int:
    """Return the major version of the server that wrote a custom-format dump. Older versions cannot restore it."""
    with dump_path.open("rb") as dump_file:
        header = dump_file.read(DUMP_HEADER_BYTES)
    # The database name is followed by the server version, a string with a 5-byte length prefix.
    match = re.match(rb"PGDMP.*?%b.{5}(\d+)" % dump_path.stem.encode(), header, re.DOTALL)
    if not match:
        raise tarfile.ReadError(f"{dump_path.name} is not a Postgres dump")
    return int(match[1])


def _run_client(postgres: PostgresService, executable_name: str, database_name: str, *arguments: str | Path) -> None:
    """Run pg_dump or pg_restore as the owner of a database. Raise ServiceError with its error output if it fails."""
    database_url = f"postgresql://{database_name}@{postgres.address}/{database_name}"
    process = subprocess.run(
        [postgres.get_bin_directory() / executable_name, f"--dbname={database_url}", *arguments],
        env=build_environment("PG") | {"PGPASSWORD": postgres.get_password(database_name)},
        capture_output=True,
        text=True,
    )
    if process.returncode == 0:
        return
    error_output = process.stderr.strip()[-MAX_ERROR_OUTPUT_LENGTH:]
    message = f"{executable_name} failed on the database {database_name}: {error_output}"
    # The embedded cluster has no locale, so its messages are in English.
    if "canceling statement due to statement timeout" in process.stderr:
        raise LockTimeoutError(message)
    raise ServiceError(message)
