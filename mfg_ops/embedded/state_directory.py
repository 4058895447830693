"""The home directory (MFG_OPS_HOME), which holds the data, secrets, ports and locks of the embedded services."""

import fcntl
import json
import os
import secrets
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

LOOPBACK_HOST = "127.0.0.1"
PRIVATE_FILE_MODE = 0o600
PRIVATE_DIRECTORY_MODE = 0o700


@dataclass(frozen=True)
class StateDirectory:
    """A home directory. It is created when it is first written to."""

    path: Path

    @classmethod
    def from_config_path(cls, config_path: Path) -> Self:
        """Return the directory that MFG_OPS_HOME names, or else `.mfg-ops` beside the config file."""
        return cls(Path(os.environ.get("MFG_OPS_HOME") or config_path.parent / ".mfg-ops").absolute())

    def ensure_directory(self, name: str) -> Path:
        """Return the subdirectory `name`, and create it with owner-only access if it does not exist.

        An existing home keeps its permissions, because it may be a directory that the user also uses for other files.
        """
        if not self.path.exists():
            self.path.mkdir(PRIVATE_DIRECTORY_MODE, parents=True, exist_ok=True)
            write_private_file(self.path / ".gitignore", "*\n")
        directory = self.path / name
        directory.mkdir(PRIVATE_DIRECTORY_MODE, exist_ok=True)
        return directory

    def open_lock_file(self, file_name: str) -> IO[str]:
        """Open or create `run/<file_name>`, without locking or truncating it."""
        return open(self.ensure_directory("run") / file_name, "a+", opener=_open_private_file)

    @contextmanager
    def hold_lock(self, name: str) -> Iterator[None]:
        """Wait for an exclusive lock on `run/<name>.lock`, and hold it until the block ends."""
        with self.open_lock_file(f"{name}.lock") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            yield

    def is_locked(self, file_name: str) -> bool:
        """Return whether any process has a lock on `run/<file_name>`. The kernel releases the locks of a dead one."""
        # The test briefly takes the lock itself, so concurrent tests must be serialized.
        with self.hold_lock("probe"), self.open_lock_file(file_name) as lock_file:
            try:
                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
            return False

    def get_secret(self, name: str, byte_count: int = 16) -> str:
        """Return the secret `name` in hexadecimal. The first call generates it from `byte_count` random bytes."""
        return self._update_entry("secrets", name, lambda secret: secret or secrets.token_hex(byte_count))

    def get_port(self, service_name: str) -> int:
        """Return the port recorded for a service. The first call assigns a free one."""
        return self._update_entry("ports", service_name, lambda port: port or _find_free_port())

    def ensure_free_port(self, service_name: str) -> int:
        """Return the recorded port if it is free, so that the service keeps its URL. Otherwise assign a new one."""
        return self._update_entry("ports", service_name, _find_free_port)

    def _update_entry[T: (str, int)](self, file_stem: str, key: str, compute_value: Callable[[T | None], T]) -> T:
        """Atomically replace `key` in `<file_stem>.json` by `compute_value(stored value)`, and return the new value."""
        with self.hold_lock(file_stem):
            path = self.path / f"{file_stem}.json"
            entries = json.loads(path.read_text()) if path.exists() else {}
            value = compute_value(entries.get(key))
            if value != entries.get(key):
                write_private_file(path, json.dumps(entries | {key: value}, indent=2))
            return value


def write_private_file(path: Path, text: str) -> None:
    """Write a file atomically, with owner-only access."""
    temporary_path = path.with_name(f"{path.name}.{os.getpid()}")
    with open(temporary_path, "w", opener=_open_private_file) as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    temporary_path.replace(path)


def _open_private_file(path: str, flags: int) -> int:
    return os.open(path, flags, PRIVATE_FILE_MODE)


def _find_free_port(preferred_port: int | None = None) -> int:
    """Return `preferred_port` if it can be bound on the loopback interface, or else a port that the kernel selects."""
    if preferred_port:
        with suppress(OSError), socket.create_server((LOOPBACK_HOST, preferred_port)):
            return preferred_port
    with socket.create_server((LOOPBACK_HOST, 0)) as server:
        return server.getsockname()[1]
