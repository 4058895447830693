"""Install Postgres from conda-forge, for machines that have no suitable system package."""

import fcntl
import os
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import platformdirs

from mfg_ops.errors import ServiceError

CHANNEL_VARIABLE = "MFG_OPS_CONDA_CHANNEL"
# A conda prefix cannot be moved, so it is installed in place and this file marks it as complete.
COMPLETION_MARKER = "mfg-ops-installed"


def get_install_directory() -> Path:
    """Return the directory that holds one conda prefix for each installed major version.

    Under root, Postgres runs as `nobody`, who cannot read root's home directory.
    """
    if os.geteuid() == 0:
        return platformdirs.site_data_path("mfg-ops")
    return platformdirs.user_data_path("mfg-ops")


def list_installed_bin_directories() -> list[Path]:
    """Return the `bin` directory of each complete installation, newest major version first."""
    markers = get_install_directory().glob(f"postgresql-*/{COMPLETION_MARKER}")
    return sorted((marker.with_name("bin") for marker in markers), reverse=True)


def install_postgres(major_version: int) -> Path:
    """Install `major_version` unless it is already installed, and return its `bin` directory.

    Raises
    ------
    ServiceError
        If the channel is unreachable, has no such version, or the files cannot be written.
    """
    import asyncio

    from rattler.exceptions import GatewayError, InstallerError, InvalidChannelError, SolverError

    prefix = get_install_directory() / f"postgresql-{major_version}"
    previous_umask = os.umask(0o022)  # `nobody` must be able to read and execute the files.
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with prefix.with_name("install.lock").open("a") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            if not (prefix / COMPLETION_MARKER).exists():
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(_install_packages(major_version, prefix))
                (prefix / COMPLETION_MARKER).touch()
    except (GatewayError, InstallerError, InvalidChannelError, SolverError, OSError) as error:
        # The library's message is omitted because it quotes the channel URL, which may contain a token.
        raise ServiceError(
            f"Postgres {major_version} was not found, and installing it from conda-forge into {prefix} failed "
            f"({type(error).__name__}). Install the system package (`apt install postgresql-{major_version}` on "
            f"Debian or Ubuntu; elsewhere, add its `bin` directory to PATH), or set {CHANNEL_VARIABLE} to the URL of "
            "a conda-forge mirror."
        ) from None
    finally:
        os.umask(previous_umask)
    return prefix / "bin"


async def _install_packages(major_version: int, prefix: Path) -> None:
    """Resolve and install the `postgresql` package into `prefix`, with progress on stderr."""
    from rattler import Gateway, VirtualPackage, install, solve

    print(f"Installing Postgres {major_version} from conda-forge into {prefix}.", file=sys.stderr)
    with TemporaryDirectory(dir=prefix.parent) as cache_directory:
        packages = await solve(
            [os.environ.get(CHANNEL_VARIABLE) or "conda-forge"],
            [f"postgresql {major_version}.*"],
            gateway=Gateway(cache_dir=Path(cache_directory, "repodata"), show_progress=True),
            virtual_packages=VirtualPackage.detect(),
        )
        download_megabytes = sum(package.size or 0 for package in packages) / 1e6
        print(f"Downloading {len(packages)} packages ({download_megabytes:.0f} MB).", file=sys.stderr)
        await install(packages, prefix, cache_dir=Path(cache_directory, "packages"), show_progress=True)
