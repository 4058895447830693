"""Shared fixtures and test ordering. A service starts only when a test requests a fixture that needs it."""

import os
from contextlib import contextmanager
from threading import Lock

import pytest
from harness import SHARED_DIRECTORY, PlantHarness, find_processes_using, run_command, skip_unless
from hypothesis import HealthCheck, settings
from webhook_server import WebhookServer

from mfg_ops.config import PlantConfig
from mfg_ops.embedded import EmbeddedServices, StateDirectory

# Tests also call MLflow directly, without the settings that an open registry applies.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=30, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

_harness_lock = Lock()


@pytest.hookimpl(tryfirst=True)  # xdist reads the group markers in its own implementation of this hook.
def pytest_collection_modifyitems(items):
    """Keep the tests that share a setup on one xdist worker, and run the Airflow and system tests first.

    Those modules take longest, so starting them first leaves no worker idle at the end.
    """
    for item in items:
        if "module_plant_harness" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group(item.getparent(pytest.Module).nodeid))
        elif "class_plant_harness" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group(item.parent.nodeid))
    airflow_modules = {item.path for item in items if item.get_closest_marker("airflow")}
    items.sort(key=lambda item: (item.path not in airflow_modules, item.path.parent.name != "system"))


@pytest.fixture(scope="session")
def shared_directory():
    """The directory of public data sets."""
    skip_unless(SHARED_DIRECTORY.is_dir(), f"the public data is not at {SHARED_DIRECTORY}; set MFG_OPS_SHARED")
    return SHARED_DIRECTORY


@pytest.fixture(scope="session")
def embedded_services(tmp_path_factory):
    """Postgres and MLflow, which run until the end of the session."""
    directory = tmp_path_factory.mktemp("services")
    with EmbeddedServices(PlantConfig(), directory / "plant.yaml", StateDirectory(directory / "home")) as services:
        services.acquire(services.mlflow)
        yield services


@contextmanager
def _open_plant_harness(directory, services):
    """Yield a harness with an empty source, store and registry, and point MFG_OPS_HOME at `services`."""
    if not _harness_lock.acquire(blocking=False):
        pytest.fail(
            "Another plant harness is open, and a second one would reset its databases. "
            "Use class_plant_harness instead of module_plant_harness, or move this test out of the shared scope."
        )
    try:
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setenv("MFG_OPS_HOME", str(services.home.path))
            harness = PlantHarness(directory, services)
            harness.reset_data()
            yield harness
    finally:
        _harness_lock.release()


@pytest.fixture
def plant_harness(embedded_services, tmp_path):
    """An empty plant for one test."""
    with _open_plant_harness(tmp_path, embedded_services) as harness:
        yield harness


@pytest.fixture(scope="class")
def class_plant_harness(embedded_services, tmp_path_factory):
    """An initially empty plant that the tests of one class share."""
    with _open_plant_harness(tmp_path_factory.mktemp("plant"), embedded_services) as harness:
        yield harness


@pytest.fixture(scope="module")
def module_plant_harness(embedded_services, tmp_path_factory):
    """An initially empty plant that the tests of one module share."""
    with _open_plant_harness(tmp_path_factory.mktemp("plant"), embedded_services) as harness:
        yield harness


@pytest.fixture
def project_directory(tmp_path):
    """A directory for a plant with its own home. Its path contains a space, and its services stop after the test."""
    directory = tmp_path / "my plant"
    directory.mkdir()
    yield directory
    run_command(directory, "down")
    for process in find_processes_using(directory):
        process.kill()


@pytest.fixture
def webhook():
    with WebhookServer() as server:
        yield server
