"""Helpers that run the CLI, query the real services behind it, and manage the processes that tests start."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import closing, contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import psutil
import psycopg2
import pytest
import requests
import yaml

REPOSITORY_ROOT = Path(__file__).parents[1]
SHARED_DIRECTORY = Path(os.environ.get("MFG_OPS_SHARED") or REPOSITORY_ROOT.parent / "shared")
POLL_INTERVAL_SECONDS = 0.2

# Config sections for the data of `factories.make_parts_frame` and `factories.make_filter_readings`.
PARTS_CONFIG = {
    "tables": {"parts": {"key": "id", "impute": "median"}},
    "models": {"scrap": {"table": "parts", "target": "result", "budget": 2}},
}
FILTERS_CONFIG = {"filters": {"air": {"table": "readings", "unit": "unit", "time": "at", "signal": "dp", "limit": 500}}}


@dataclass
class CommandResult:
    """The exit code and the output of one CLI command."""

    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def csv(self):
        return pd.read_csv(io.StringIO(self.stdout))

    def assert_exit_code(self, expected_exit_code):
        """Fail with the command's output if the exit code differs. None accepts any exit code."""
        if expected_exit_code is not None:
            assert self.exit_code == expected_exit_code, self.stdout + self.stderr


class PlantHarness:
    """A plant whose config is in `directory`. Its commands run in this process and use the running `services`."""

    def __init__(self, directory, services):
        self.directory = directory
        self.services = services
        self.config_path = directory / "plant.yaml"

    def write_config(self, **sections):
        """Write plant.yaml with the given top-level keys. The schedule is disabled by default."""
        self.config_path.write_text(yaml.safe_dump({"schedule": None} | sections, allow_unicode=True))

    def run_cli(self, *arguments, expected_exit_code=0):
        return run_cli(self.config_path, *arguments, expected_exit_code=expected_exit_code)

    def get_json(self, *arguments):
        """Run a command with `--json` and return its parsed output, regardless of the exit code."""
        return self.run_cli(*arguments, "--json", expected_exit_code=None).json

    def load_frame(self, table_name, frame, *options):
        """Load `frame` into a source table through a CSV file and `mfg-ops load`."""
        csv_path = self.directory / "rows.csv"
        frame.to_csv(csv_path, index=False)
        return self.run_cli("load", csv_path, "--table", table_name, *options)

    def query_source(self, statement, *parameters):
        return execute_sql(self.services.get_url("source"), statement, *parameters)

    def query_store(self, statement, *parameters):
        return execute_sql(self.services.get_url("store"), f"SET search_path = mfg_ops; {statement}", *parameters)

    @property
    def mlflow_client(self):
        from mlflow import MlflowClient  # The import takes seconds, and most tests do not need it.

        url = self.services.get_url("mlflow")
        return MlflowClient(tracking_uri=url, registry_uri=url)

    def get_steps(self, run_key="last_run"):
        """Return the step results under `run_key` in `status --json`, by step name."""
        return {step["step"]: step for step in self.get_json("status")[run_key]["steps"]}

    def reset_data(self):
        """Empty the source, the store and the registry."""
        self.query_source("DROP SCHEMA IF EXISTS public, lab CASCADE; CREATE SCHEMA public")
        self.query_store("DROP SCHEMA IF EXISTS mfg_ops, mfg_ops_rows, mfg_ops_filled, mfg_ops_predictions CASCADE")
        execute_sql(self.services.postgres.get_url("mlflow"), "TRUNCATE registered_models, runs CASCADE")


def run_cli(config_path, *arguments, expected_exit_code=0):
    """Run a CLI command in this process and capture its output."""
    from mfg_ops.cli import main

    # Some commands write to `sys.stdout.buffer`, which a StringIO lacks.
    stdout = io.TextIOWrapper(io.BytesIO(), write_through=True)
    stderr = io.TextIOWrapper(io.BytesIO(), write_through=True)
    with redirect_stdout(stdout), redirect_stderr(stderr), pytest.raises(SystemExit) as exit_info:
        main(["--config", str(config_path), *map(str, arguments)])
    result = CommandResult(exit_info.value.code, stdout.buffer.getvalue().decode(), stderr.buffer.getvalue().decode())
    result.assert_exit_code(expected_exit_code)
    return result


def run_command(directory, *arguments, expected_exit_code=0, launcher=(sys.executable, "-m", "mfg_ops"), **variables):
    """Run a CLI command as a subprocess in `directory`, with the additional environment `variables`."""
    process = subprocess.run(
        [*launcher, *map(str, arguments)],
        cwd=directory,
        env=build_environment(**variables),
        capture_output=True,
        text=True,
    )
    result = CommandResult(process.returncode, process.stdout, process.stderr)
    result.assert_exit_code(expected_exit_code)
    return result


def build_environment(**variables):
    """Return this process's environment without its `MFG_OPS_*` variables, plus `variables`."""
    return {name: value for name, value in os.environ.items() if not name.startswith("MFG_OPS_")} | variables


def skip_unless(condition, reason):
    """Skip the test if `condition` is false. In CI, fail it instead."""
    if condition:
        return
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def require_executable(name):
    """Return the path of an executable on PATH. Skip the test if it is not installed."""
    path = shutil.which(name)
    skip_unless(path, f"{name} is not installed; .ci/tools installs it")
    return path


def execute_sql(url, statement, *parameters):
    """Execute and commit `statement` on a new connection. Return its rows, or None if it has no result set."""
    with closing(psycopg2.connect(url)) as connection, connection, connection.cursor() as cursor:
        cursor.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description else None


@contextmanager
def run_server(command, variables=None, **popen_options):
    """Start `command` in the background and yield its process. On exit, kill it and its descendants."""
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = build_environment(PATH=search_path) | (variables or {})
    with subprocess.Popen(command, env=environment, start_new_session=True, **popen_options) as process:
        try:
            yield process
        finally:
            kill_process_tree(process.pid)


def kill_process_tree(pid):
    """Send SIGKILL to a process and all its descendants."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        for process in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def find_processes_using(directory):
    """Return the other processes that have their working directory or an open file under `directory`."""
    processes = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            paths = [process.cwd(), *(file.path for file in process.open_files())]
            if process.pid != os.getpid() and any(Path(path).is_relative_to(directory) for path in paths):
                processes.append(process)
    return processes


def is_url_healthy(url):
    """Return whether a GET request to `url` succeeds."""
    try:
        return requests.get(url, timeout=30).ok
    except requests.ConnectionError:
        return False


def wait_until(condition, timeout_seconds=240):
    """Poll `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"The condition was still false after {timeout_seconds} seconds."
        time.sleep(POLL_INTERVAL_SECONDS)
    return result


def get_received_alerts(receiver):
    """Return the heading of each notification that a webhook or a mailbox has received, without the group name.

    Examples of headings are "WARNING F1" and "CRITICAL F1, reminder".
    """
    headings = []
    for message in receiver.messages:
        for notification in message["message"].split("\n\n"):
            heading = notification.partition(": ")[0]
            headings.append(re.sub(r" \(\w+\)", "", heading))
    return headings
