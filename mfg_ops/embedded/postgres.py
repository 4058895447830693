"""The embedded Postgres server."""

import hashlib
import os
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from mfg_ops.embedded.daemon import Daemon, is_process_alive
from mfg_ops.embedded.postgres_executables import MIN_MAJOR_VERSION, ensure_bin_directory, get_unprivileged_options
from mfg_ops.embedded.service import Service, build_environment
from mfg_ops.embedded.state_directory import LOOPBACK_HOST, PRIVATE_DIRECTORY_MODE, StateDirectory
from mfg_ops.store.bootstrap import EMBEDDED_READER_ROLE, build_bootstrap_script, build_reader_script

DATABASE_NAMES = ("source", "store", "mlflow", "airflow")
READER_MARKER_FILE_NAME = "mfg_ops_reader.sha256"
FAST_SHUTDOWN_SIGNAL = signal.SIGINT
SHUTDOWN_TIMEOUT_SECONDS = 120
# Every client needs a password. The superuser has none, so it cannot log in.
HBA_CONFIG = f"host all all {LOOPBACK_HOST}/32 scram-sha-256\n"
SERVER_SETTINGS = {
    "listen_addresses": LOOPBACK_HOST,
    "unix_socket_directories": "",  # The home's path can exceed the length limit of a socket path.
    "max_connections": "200",
    "shared_buffers": "256MB",
    "wal_level": "minimal",  # There is no replica, and at this level loading a new table bypasses the WAL.
    "max_wal_senders": "0",
    "max_wal_size": "2GB",
    "work_mem": "64MB",
    "jit": "off",
    "log_min_error_statement": "panic",  # Statements contain user data, which must not be logged.
}


class PostgresService(Service):
    """A Postgres cluster with one database, owned by a role of the same name, for each of `DATABASE_NAMES`."""

    name = "postgres"

    def __init__(self, home: StateDirectory) -> None:
        super().__init__(home)
        self.daemons = [Daemon(home, self.name, FAST_SHUTDOWN_SIGNAL, SHUTDOWN_TIMEOUT_SECONDS)]

    @property
    def data_directory(self) -> Path:
        return self.directory / "data"

    def get_password(self, database_name: str) -> str:
        return self.home.get_secret(f"postgres {database_name}")

    def get_url(self, database_name: str, scheme: str = "postgresql") -> str:
        """Return a database's URL with its owner's credentials."""
        return f"{scheme}://{database_name}:{self.get_password(database_name)}@{self.address}/{database_name}"

    def get_reader_url(self) -> str:
        """Return the store's URL with the credentials of its read-only role."""
        return f"postgresql://{EMBEDDED_READER_ROLE}:{self.get_password('reader')}@{self.address}/store"

    def get_bin_directory(self) -> Path:
        """Return the `bin` directory of the major version that created the cluster, and install it if necessary."""
        major_version = int((self.data_directory / "PG_VERSION").read_text())
        return ensure_bin_directory(major_version, exact=True)

    def start(self) -> None:
        if not self.data_directory.exists():
            self.create_cluster()
        executable = self.get_bin_directory() / "postgres"
        self.stop()
        _delete_stale_pid_file(self.data_directory / "postmaster.pid")
        self._update_reader_role()
        settings = SERVER_SETTINGS | {"port": self.home.ensure_free_port(self.name)}
        arguments = [f"--{name}={value}" for name, value in settings.items()]
        with _open_data_directory(self.data_directory) as (data_path, options):
            self.daemons[0].start([executable, "-D", data_path, *arguments], **options)

    def is_healthy(self) -> bool:
        try:
            fields = (self.data_directory / "postmaster.pid").read_text().split()
        except FileNotFoundError:
            return False
        return fields[-1:] == ["ready"]  # The server writes its status on the last line.

    def create_cluster(self, min_version: int = MIN_MAJOR_VERSION) -> None:
        """Create the data directory, its roles and its databases with a Postgres of at least `min_version`.

        The directory gets its final name last, so that a crash cannot leave a partial cluster.
        """
        bin_directory = ensure_bin_directory(min_version)
        temporary_directory = self.data_directory.with_suffix(".draft")
        shutil.rmtree(temporary_directory, ignore_errors=True)
        temporary_directory.mkdir(PRIVATE_DIRECTORY_MODE)
        script = build_bootstrap_script({name: self.get_password(name) for name in DATABASE_NAMES})
        with _open_data_directory(temporary_directory) as (data_path, options):
            initdb_flags = ["--username=postgres", "--encoding=UTF8", "--no-locale", "--auth=reject"]
            self.daemons[0].run_command([bin_directory / "initdb", "-D", data_path, *initdb_flags], **options)
        (temporary_directory / "pg_hba.conf").write_text(HBA_CONFIG)
        self._run_as_superuser(bin_directory, temporary_directory, "postgres", script)
        temporary_directory.rename(self.data_directory)

    def _update_reader_role(self) -> None:
        """Create the store's read-only role or update its password, unless the cluster has run the same script."""
        script = build_reader_script(self.get_password("reader"))
        digest = hashlib.sha256(script.encode()).hexdigest()
        marker_path = self.data_directory / READER_MARKER_FILE_NAME
        if not marker_path.exists() or marker_path.read_text() != digest:
            self._run_as_superuser(self.get_bin_directory(), self.data_directory, "store", script)
            marker_path.write_text(digest)

    def _run_as_superuser(self, bin_directory: Path, data_directory: Path, database_name: str, script: str) -> None:
        """Run `script` on a stopped cluster in single-user mode, because the superuser cannot log in."""
        with _open_data_directory(data_directory) as (data_path, options):
            flags = ["--single", "-D", data_path, "--exit_on_error=on", "--log_min_error_statement=panic"]
            command: list[str | Path] = [bin_directory / "postgres", *flags, database_name]
            self.daemons[0].run_command(command, input=script.encode(), **options)


@contextmanager
def _open_data_directory(data_directory: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the path through which Postgres can access `data_directory`, and the `subprocess` options to run it with.

    Under root, Postgres runs as `nobody`, who cannot traverse the parent directories. It then inherits a descriptor of
    the directory and accesses it through /proc, so that no permission has to be relaxed.
    """
    user_options = get_unprivileged_options()
    options = {"cwd": "/", "env": build_environment("PG") | {"LC_ALL": "C"}, **user_options}
    if not user_options:
        yield str(data_directory), options
        return
    if data_directory.stat().st_uid != user_options["user"]:
        # The directory itself changes last, so that an interrupted change is resumed.
        for path in (*data_directory.rglob("*"), data_directory):
            os.chown(path, user_options["user"], user_options["group"], follow_symlinks=False)
    descriptor = os.open(data_directory, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}", options | {"pass_fds": [descriptor]}
    finally:
        os.close(descriptor)


def _delete_stale_pid_file(pid_path: Path) -> None:
    """Delete postmaster.pid unless it names a running Postgres.

    After a crash, Postgres refuses to start if any other process has reused its pid.
    """
    with suppress(FileNotFoundError, ValueError, psutil.NoSuchProcess):
        first_line = pid_path.read_text().partition("\n")[0]
        process = psutil.Process(abs(int(first_line)))  # A server in single-user mode negates its pid.
        if is_process_alive(process) and process.name() == "postgres":
            return
    pid_path.unlink(missing_ok=True)
