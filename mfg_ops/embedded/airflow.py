"""The embedded Airflow.

Its three components are started separately, because `airflow standalone` listens on every network interface.
"""

import base64
import json
import sys
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mfg_ops.embedded.daemon import Daemon
from mfg_ops.embedded.postgres import PostgresService
from mfg_ops.embedded.service import Service, build_environment
from mfg_ops.embedded.state_directory import LOOPBACK_HOST, StateDirectory, write_private_file
from mfg_ops.parallel import get_cpu_count

if TYPE_CHECKING:
    from mfg_ops.embedded.airflow_client import AirflowClient

ADMIN_USERNAME = "admin"
VIEWER_USERNAME = "viewer"
PASSWORDS_FILE_NAME = "passwords.json"
MIN_CONCURRENT_TASKS = 2
MAX_CONCURRENT_TASKS = 4
HEALTH_CHECK_COMPONENTS = ("metadatabase", "scheduler", "dag_processor")

AIRFLOW_COMMAND = [sys.executable, "-m", "airflow"]
# Tasks are forked from the scheduler, so they inherit the libraries that it has imported.
PRELOADING_COMMAND = [sys.executable, "-c", "import mfg_ops.steps.libraries, airflow.__main__ as cli; cli.main()"]
COMPONENT_COMMANDS = {
    "api-server": [*AIRFLOW_COMMAND, "api-server"],
    "scheduler": [*PRELOADING_COMMAND, "scheduler", "--skip-serve-logs"],
    "dag-processor": [*AIRFLOW_COMMAND, "dag-processor"],
}
DAG_FILE_TEMPLATE = '''"""Airflow DAGs for this home's plant. `mfg-ops up` writes this file."""

from pathlib import Path

from mfg_ops.orchestration import build_dags

if Path({config_path!r}).exists():
    globals().update(build_dags({config_path!r}))
'''


class AirflowService(Service):
    """An API server, a scheduler with the LocalExecutor and a DAG processor for the plant at `config_path`."""

    name = "airflow"

    def __init__(self, home: StateDirectory, postgres: PostgresService, config_path: Path) -> None:
        super().__init__(home)
        self.postgres = postgres
        self.config_path = config_path
        self.daemons = [Daemon(home, f"airflow-{component}") for component in COMPONENT_COMMANDS]

    def get_password(self, username: str = ADMIN_USERNAME) -> str:
        return self.home.get_secret(f"airflow {username}")

    def get_api_token(self) -> str:
        """Return the bearer token of the read-only JSON API and the metrics. It is not a credential for Airflow."""
        return self.home.get_secret("data api", byte_count=32)

    def create_client(self) -> AirflowClient:
        """Return a REST API client that is logged in as the administrator."""
        from mfg_ops.embedded.airflow_client import AirflowClient  # Most commands do not need `requests`.

        return AirflowClient(f"http://{self.address}", ADMIN_USERNAME, self.get_password())

    def start(self) -> None:
        self.stop()
        self.home.ensure_free_port(self.name)
        dag_directory = self.directory / "dags"
        dag_directory.mkdir(exist_ok=True)
        dag_source = DAG_FILE_TEMPLATE.format(config_path=str(self.config_path))
        write_private_file(dag_directory / "mfg_ops_dags.py", dag_source)
        passwords = {username: self.get_password(username) for username in (ADMIN_USERNAME, VIEWER_USERNAME)}
        write_private_file(self.directory / PASSWORDS_FILE_NAME, json.dumps(passwords))
        options = self._get_process_options()

        def migrate_database(_previous_version: str | None) -> None:
            self.daemons[0].run_command([*AIRFLOW_COMMAND, "db", "migrate"], **options)

        self._migrate_on_version_change("apache-airflow", migrate_database)
        for daemon, command in zip(self.daemons, COMPONENT_COMMANDS.values(), strict=True):
            daemon.start(command, **options)

    def is_healthy(self) -> bool:
        health = json.loads(self._fetch_url_path("/api/v2/monitor/health") or "{}")
        return all(health.get(component, {}).get("status") == "healthy" for component in HEALTH_CHECK_COMPONENTS)

    def delete_records(self, cutoff: datetime) -> None:
        """Delete the DAG runs, task instances, XComs, jobs and audit log entries from before `cutoff`."""
        command = [*AIRFLOW_COMMAND, "db", "clean", f"--clean-before-timestamp={cutoff.isoformat()}"]
        flags = ["--skip-archive", "--batch-size=10000", "--error-on-cleanup-failure", "--yes"]
        Daemon(self.home, "airflow-db-clean").run_command([*command, *flags], **self._get_process_options())

    def _get_process_options(self) -> dict[str, Any]:
        """Return the working directory and the environment of every Airflow process."""
        cpu_count = get_cpu_count()
        task_count = min(max(cpu_count, MIN_CONCURRENT_TASKS), MAX_CONCURRENT_TASKS)
        environment = build_environment("AIRFLOW", "_AIRFLOW") | {
            "AIRFLOW_HOME": str(self.directory),
            "MFG_OPS_API_TOKEN": self.get_api_token(),
            "MFG_OPS_HOME": str(self.home.path),
            "MFG_OPS_CONFIG": str(self.config_path),
            "OMP_NUM_THREADS": str(max(cpu_count // task_count, 1)),
        }
        for name, value in self._build_settings(task_count).items():
            environment[f"AIRFLOW__{name}"] = str(value)
        return {"cwd": self.directory, "env": environment}

    def _build_settings(self, task_count: int) -> dict[str, object]:
        """Return Airflow's options by `SECTION__KEY`, for `task_count` concurrent tasks per DAG."""
        fernet_key = bytes.fromhex(self.home.get_secret("airflow fernet", byte_count=32))
        return {
            "API__BASE_URL": f"http://{self.address}",
            "API__HOST": LOOPBACK_HOST,
            "API__PORT": self.home.get_port(self.name),
            "API__SECRET_KEY": self.home.get_secret("airflow api", byte_count=32),
            "API__WORKERS": 1,
            "API_AUTH__JWT_SECRET": self.home.get_secret("airflow jwt", byte_count=64),
            "CORE__DAGS_ARE_PAUSED_AT_CREATION": False,
            "CORE__EXECUTION_API_SERVER_URL": f"http://{self.address}/execution/",
            "CORE__EXECUTOR": "LocalExecutor",
            "CORE__FERNET_KEY": base64.urlsafe_b64encode(fernet_key).decode(),
            "CORE__LOAD_EXAMPLES": False,
            "CORE__MAX_ACTIVE_TASKS_PER_DAG": task_count,
            # With Python's default, forkserver, each task would import the preloaded libraries again.
            "CORE__MP_START_METHOD": "fork",
            # The extra slot keeps the nightly run from blocking the monitoring run.
            "CORE__PARALLELISM": task_count + 1,
            "CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": self.directory / PASSWORDS_FILE_NAME,
            "CORE__SIMPLE_AUTH_MANAGER_USERS": f"{ADMIN_USERNAME}:admin,{VIEWER_USERNAME}:viewer",
            "DAG_PROCESSOR__PARSING_PROCESSES": 1,
            "DATABASE__SQL_ALCHEMY_CONN": self.postgres.get_url("airflow", scheme="postgresql+psycopg2"),
            "SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": 0.5,
            # Detecting that a task has finished can take one heartbeat interval, so the interval is short. The product
            # of these two options, which is the longest tolerated API outage, equals that of Airflow's defaults.
            "WORKERS__MIN_HEARTBEAT_INTERVAL": 1,
            "WORKERS__MAX_FAILED_HEARTBEATS": 15,
        }
