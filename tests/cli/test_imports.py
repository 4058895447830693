"""Imports start no service, load heavy libraries only where they are needed, and change no process setting."""

import subprocess
import sys

import pytest
import yaml
from harness import FILTERS_CONFIG, PARTS_CONFIG, REPOSITORY_ROOT, build_environment, run_command

HEAVY_PACKAGES = {"torch", "mlflow", "sklearn", "lightgbm"}
IMPORT_SCRIPT = """
import logging, os
import mfg_ops.embedded, mfg_ops.registry
import mlflow, sklearn  # scikit-learn sets two KMP_* variables.
initial_environment = dict(os.environ)
import mfg_ops.registry.client, mfg_ops.steps.libraries
assert dict(os.environ) == initial_environment
assert not [name for name in os.environ if name.startswith("MLFLOW_")], os.environ.keys()
assert logging.getLogger("mlflow").level == logging.INFO
"""


@pytest.fixture(
    scope="module",
    params=[("-m", "mfg_ops", "--help"), (REPOSITORY_ROOT / "dags/mfg_ops_dags.py",)],
    ids=["help", "dag_parsing"],
)
def startup_trace(request, tmp_path_factory):
    """The working directory of a traced Python process, and the top-level packages that it imported."""
    directory = tmp_path_factory.mktemp("startup")
    (directory / "plant.yaml").write_text(yaml.safe_dump(PARTS_CONFIG | FILTERS_CONFIG))
    launcher = (sys.executable, "-X", "importtime")
    result = run_command(directory, *request.param, launcher=launcher, AIRFLOW_HOME=str(directory))
    module_names = [line.rpartition("|")[2].strip() for line in result.stderr.splitlines()]
    return directory, {name.partition(".")[0] for name in module_names}


def test_startup_imports_no_heavy_package(startup_trace):
    _, imported_packages = startup_trace
    assert "mfg_ops" in imported_packages
    assert not imported_packages & HEAVY_PACKAGES


def test_startup_creates_no_state_directory(startup_trace):
    directory, _ = startup_trace
    assert not (directory / ".mfg-ops").exists()


def test_library_import_changes_no_environment_variable_or_log_level(tmp_path):
    variables = {name: value for name, value in build_environment().items() if not name.startswith("MLFLOW_")}
    subprocess.run([sys.executable, "-c", IMPORT_SCRIPT], cwd=tmp_path, env=variables, check=True)
