"""Selection and installation of the embedded Postgres. These tests download Postgres from conda-forge."""

import os
import socket
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from harness import execute_sql, find_processes_using

from mfg_ops.config import PlantConfig
from mfg_ops.embedded import EmbeddedServices, StateDirectory, conda_postgres, postgres_executables
from mfg_ops.embedded.backup import create_backup, restore_backup
from mfg_ops.errors import ServiceError

pytestmark = pytest.mark.xdist_group("postgres_executables")  # The tests share their downloads.

VERSION_QUERY = "SELECT current_setting('server_version_num')::int / 10000"


@contextmanager
def create_readable_directory():
    """Yield a temporary directory that the user `nobody` can read, unlike pytest's temporary directories."""
    with TemporaryDirectory() as directory:
        Path(directory).chmod(0o755)
        yield directory


def set_install_directory(directory, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", directory)
    monkeypatch.setenv("XDG_DATA_DIRS", directory)


@pytest.fixture(scope="module")
def install_directory():
    with create_readable_directory() as directory:
        yield directory


@pytest.fixture(autouse=True)
def hide_system_postgres(install_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    set_install_directory(install_directory, monkeypatch)
    monkeypatch.setattr(postgres_executables, "DEBIAN_INSTALL_DIRECTORY", tmp_path)


def create_services(directory):
    return EmbeddedServices(PlantConfig(), directory / "plant.yaml", StateDirectory(directory / ".mfg-ops"))


def add_version_to_path(major_version, monkeypatch):
    bin_directory = postgres_executables.ensure_bin_directory(major_version, exact=True)
    monkeypatch.setenv("PATH", f"{bin_directory}{os.pathsep}{os.environ['PATH']}")


def test_new_home_installs_the_default_version_with_progress(tmp_path, monkeypatch, capsys):
    with create_readable_directory() as empty_directory:
        set_install_directory(empty_directory, monkeypatch)
        with create_services(tmp_path) as services:
            rows = execute_sql(services.get_url("source"), VERSION_QUERY)
            assert rows == [(postgres_executables.DEFAULT_MAJOR_VERSION,)]
            (executable,) = {Path(process.exe()) for process in find_processes_using(tmp_path)}
            assert executable.is_relative_to(empty_directory)
    assert "Downloading" in capsys.readouterr().err


def test_existing_home_keeps_its_major_version(tmp_path, monkeypatch):
    add_version_to_path(16, monkeypatch)
    with create_services(tmp_path) as services:
        services.acquire(services.postgres)
    add_version_to_path(17, monkeypatch)
    with create_services(tmp_path) as services:
        assert execute_sql(services.get_url("source"), VERSION_QUERY) == [(16,)]


def test_restore_skips_a_postgres_older_than_the_dump(tmp_path, monkeypatch):
    add_version_to_path(17, monkeypatch)
    with create_services(tmp_path / "original") as services:
        execute_sql(services.get_url("source"), "CREATE TABLE samples AS SELECT 7")
        create_backup(services, tmp_path / "backup.tgz")
    add_version_to_path(16, monkeypatch)
    with create_services(tmp_path / "restored") as services:
        restore_backup(services.home, tmp_path / "backup.tgz")
        assert execute_sql(services.get_url("source"), "TABLE samples") == [(7,)]


def test_unreachable_channel_error_names_the_system_package(monkeypatch):
    with socket.socket() as unconnected_socket:
        unconnected_socket.bind(("127.0.0.1", 0))
        port = unconnected_socket.getsockname()[1]
        monkeypatch.setenv(conda_postgres.CHANNEL_VARIABLE, f"http://127.0.0.1:{port}/channel")
        with pytest.raises(ServiceError, match="apt install postgresql-14"):
            postgres_executables.ensure_bin_directory(14, exact=True)
