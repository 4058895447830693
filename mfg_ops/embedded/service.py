"""The base class of the embedded services."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException
from importlib import metadata
from pathlib import Path
from urllib.request import urlopen

from mfg_ops.embedded.daemon import Daemon, poll_until
from mfg_ops.embedded.state_directory import LOOPBACK_HOST, StateDirectory
from mfg_ops.errors import ServiceError

START_TIMEOUT_SECONDS = 180
HTTP_TIMEOUT_SECONDS = 10
VERSION_FILE_NAME = "release"


class Service(ABC):
    """A server that consists of one or more daemons. The first daemon is the one that listens on the port."""

    name: str
    daemons: Sequence[Daemon]

    def __init__(self, home: StateDirectory) -> None:
        self.home = home

    @abstractmethod
    def start(self) -> None:
        """Start the daemons, without waiting for them to become healthy."""

    @abstractmethod
    def is_healthy(self) -> bool:
        """Return whether the service is ready for requests."""

    @property
    def directory(self) -> Path:
        """The service's subdirectory of the home, which is created on access."""
        return self.home.ensure_directory(self.name)

    @property
    def address(self) -> str:
        """The service's `host:port`."""
        return f"{LOOPBACK_HOST}:{self.home.get_port(self.name)}"

    def is_running(self) -> bool:
        return all(daemon.is_running() for daemon in self.daemons)

    def wait_until_healthy(self) -> None:
        """Wait for the health check to pass. Raise ServiceError, naming the log, if a daemon exits or on timeout."""
        has_finished_starting = poll_until(lambda: not self.is_running() or self.is_healthy(), START_TIMEOUT_SECONDS)
        for daemon in self.daemons:
            if not daemon.is_running():
                raise ServiceError(f"{daemon.name} did not start. The cause is at the end of {daemon.log_path}")
        if not has_finished_starting:
            log_paths = ", ".join(str(daemon.log_path) for daemon in self.daemons)
            raise ServiceError(
                f"{self.name} did not start within {START_TIMEOUT_SECONDS} seconds. "
                f"The cause is at the end of {log_paths}"
            )

    def stop(self) -> None:
        """Stop all daemons concurrently."""
        with ThreadPoolExecutor() as pool:
            list(pool.map(Daemon.stop, self.daemons))

    def _fetch_url_path(self, url_path: str) -> bytes | None:
        """Return the response body of an unauthenticated GET request, or None if the request fails."""
        url = f"http://{self.address}{url_path}"
        with suppress(OSError, HTTPException), urlopen(url, timeout=HTTP_TIMEOUT_SECONDS) as response:
            return response.read()
        return None

    def _migrate_on_version_change(self, package_name: str, migrate: Callable[[str | None], None]) -> None:
        """Call `migrate` once for each installed version of a package.

        Its argument is the version that last ran in this home, or None in a new home.
        """
        previous_version = self._read_previous_version()
        installed_version = metadata.version(package_name)
        if previous_version != installed_version:
            migrate(previous_version)
            (self.directory / VERSION_FILE_NAME).write_text(installed_version)

    def _read_previous_version(self) -> str | None:
        """Return the version of the service's package that last ran in this home, or None in a new home."""
        version_path = self.directory / VERSION_FILE_NAME
        return version_path.read_text() if version_path.exists() else None


def build_environment(*excluded_prefixes: str) -> dict[str, str]:
    """Return the environment for a child process, with this interpreter's directory first on PATH.

    Variables that start with one of `excluded_prefixes` are omitted, because they configure the user's other
    installations of the same software.
    """
    environment = {name: value for name, value in os.environ.items() if not name.startswith(excluded_prefixes)}
    environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    return environment
