"""Locate the Postgres executables, and the user that runs them."""

import os
import pwd
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mfg_ops.embedded.conda_postgres import install_postgres, list_installed_bin_directories
from mfg_ops.errors import ServiceError

MIN_MAJOR_VERSION = 14
DEFAULT_MAJOR_VERSION = 18
DEBIAN_INSTALL_DIRECTORY = Path("/usr/lib/postgresql")


def get_unprivileged_options() -> dict[str, Any]:
    """Return the `subprocess` options that drop root privileges, which Postgres refuses to run with."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def ensure_bin_directory(min_version: int = MIN_MAJOR_VERSION, *, exact: bool = False) -> Path:
    """Return the `bin` directory of a suitable Postgres, installing one from conda-forge if there is none.

    Parameters
    ----------
    min_version : int
        The lowest acceptable major version.
    exact : bool, default=False
        Accept only `min_version`. A data directory opens only with the major version that created it.
    """
    for directory in _iter_candidate_directories():
        version = _read_major_version(directory)
        if version is None:
            continue
        if version == min_version or (version > min_version and not exact):
            return directory
    directory = install_postgres(min_version if exact else max(min_version, DEFAULT_MAJOR_VERSION))
    if _read_major_version(directory) is None:
        raise ServiceError(
            f"{directory / 'initdb'} cannot be executed. Under root, the user `nobody` needs access to that path. "
            "Otherwise delete its installation directory, so that it is installed again."
        )
    return directory


def _iter_candidate_directories() -> Iterator[Path]:
    """Yield `bin` directories in order of preference: PATH, Debian's packages, earlier conda-forge installations."""
    executable = shutil.which("postgres")
    if executable:
        yield Path(executable).resolve().parent
    yield from sorted(DEBIAN_INSTALL_DIRECTORY.glob("*/bin"), reverse=True)
    yield from list_installed_bin_directories()


def _read_major_version(bin_directory: Path) -> int | None:
    """Return the major version of the server in `bin_directory`, or None if it cannot be executed."""
    try:
        process = subprocess.run(
            [bin_directory / "initdb", "--version"],
            capture_output=True,
            text=True,
            cwd="/",
            **get_unprivileged_options(),
        )
    except OSError:
        return None
    match = re.search(r"\) (\d+)", process.stdout)
    return int(match[1]) if match else None
