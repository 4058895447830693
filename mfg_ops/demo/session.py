"""Setting up the simulated plant with its own embedded services, and running its nightly DAG."""

import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from mfg_ops.config import PlantConfig, load_config
from mfg_ops.context import PlantContext
from mfg_ops.demo.simulation import DEMO_CONFIG_PATH, write_tables
from mfg_ops.demo.webhook import WebhookReceiver
from mfg_ops.embedded import EmbeddedServices, StateDirectory
from mfg_ops.embedded.airflow_client import POLL_INTERVAL_SECONDS
from mfg_ops.enums import DagName, RunState, StepState
from mfg_ops.errors import MfgOpsError, UsageError
from mfg_ops.services.loading import load_file
from mfg_ops.services.status import find_latest_run
from mfg_ops.steps.plan import get_dag_id
from mfg_ops.store.repositories.runs import StepResult

UNFINISHED_STEP_STATES = (StepState.WAITING, StepState.RUNNING)

type ProgressCallback = Callable[[str], None]


@dataclass(frozen=True)
class DemoSession:
    """The simulated plant while its services and its webhook receiver are running."""

    config_path: Path
    services: EmbeddedServices
    webhook: WebhookReceiver

    @property
    def plant(self) -> PlantContext:
        """The context of the simulated plant."""
        return PlantContext(self.services.config, self.services)

    def run_nightly_dag(self, report_progress: ProgressCallback, on_result: Callable[[StepResult], None]) -> None:
        """Trigger the nightly DAG and wait for its end. `on_result` is called once for each finished step."""
        dag_id = get_dag_id(DagName.NIGHTLY)
        client = self.services.airflow.create_client()
        report_progress(f"Running {dag_id} under Airflow's scheduler")
        dag_run = client.trigger_dag(dag_id)
        reported_steps = set()
        final_state = None
        while final_state is None:
            time.sleep(POLL_INTERVAL_SECONDS)
            self.services.acquire(*self.services.list_servers())  # This raises if a server has exited.
            final_state = client.get_final_state(dag_run)
            run = find_latest_run(self.plant, DagName.NIGHTLY)
            for result in run.steps if run else []:
                if result.state not in UNFINISHED_STEP_STATES and result.step not in reported_steps:
                    reported_steps.add(result.step)
                    on_result(result)
        if final_state != RunState.SUCCESS:
            raise MfgOpsError(
                f"The nightly run failed. Its task logs are in {self.services.airflow.directory / 'logs'}"
            )


@contextmanager
def open_demo_session(user_config_path: Path, report_progress: ProgressCallback) -> Iterator[DemoSession]:
    """Simulate a new plant, start its services and load its tables.

    The demo uses one subdirectory of the state directory of `user_config_path`, and changes no other data there.
    """
    user_home = StateDirectory.from_config_path(user_config_path)
    if user_home.is_locked("demo.lock"):
        raise UsageError(f"A demo is already running in {user_home.path}. Stop it with Ctrl-C first.")
    with user_home.hold_lock("demo"), WebhookReceiver() as webhook:
        directory = user_home.ensure_directory("mfg-ops-demo")
        config_path = directory / "plant.yaml"
        home = StateDirectory(directory / ".mfg-ops")
        EmbeddedServices(PlantConfig(), config_path, home).stop_all()
        shutil.rmtree(directory)
        directory.mkdir(0o700)

        report_progress(f"Simulating a plant in {directory}")
        alerts_section = f'alerts:\n  to: ["{webhook.url}"]  # This webhook exists only while the demo runs.\n'
        config_path.write_text(f"{DEMO_CONFIG_PATH.read_text()}\n{alerts_section}")
        with EmbeddedServices(load_config(config_path), config_path, home) as services:
            session = DemoSession(config_path, services, webhook)
            report_progress("Starting MLflow and Airflow")
            services.acquire(services.postgres)
            with ThreadPoolExecutor(max_workers=1) as executor:
                load_future = executor.submit(_load_simulated_tables, session.plant, directory, report_progress)
                services.acquire(*services.list_servers())
                load_future.result()
            yield session


def load_tables_into_deployment(plant: PlantContext, report_progress: ProgressCallback) -> None:
    """Load the simulated tables into a deployment that has its own services and uses the demo's config."""
    if plant.config != load_config(DEMO_CONFIG_PATH):
        raise UsageError(
            f"--load-only requires the config {DEMO_CONFIG_PATH}. Otherwise simulated rows would mix with real ones."
        )
    with TemporaryDirectory() as temporary_directory:
        _load_simulated_tables(plant, Path(temporary_directory), report_progress)


def _load_simulated_tables(plant: PlantContext, output_directory: Path, report_progress: ProgressCallback) -> None:
    for path in write_tables(output_directory, datetime.now(UTC)):
        result = load_file(plant, path, path.stem, replace=True)
        report_progress(f"  {path.stem}: {result.added_count:,} rows")
