"""The callables of the Airflow tasks.

Tasks share state only through the store and MLflow. Each one loads the config again, and finds the stored run through
Airflow's run id.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from pkgutil import resolve_name

from airflow.sdk import get_current_context
from airflow.sdk.exceptions import AirflowFailException

from mfg_ops.context import PlantContext
from mfg_ops.embedded import EmbeddedServices, open_plant
from mfg_ops.embedded.retention import apply_run_retention
from mfg_ops.enums import DagName, RunState, StepState
from mfg_ops.errors import DataError, UsageError
from mfg_ops.pipeline import PARTITION_COUNT_METRIC, Step, StepContext
from mfg_ops.steps import runner
from mfg_ops.steps.plan import build_plan
from mfg_ops.store.repositories import runs
from mfg_ops.store.repositories.runs import Run

logger = logging.getLogger(__name__)


def start_run(config_path: str, dag_name: str) -> None:
    """Create the stored run for the current DAG run, with the as-of time of its `as_of` parameter."""
    with _open_task_plant(config_path) as plant:
        as_of = get_current_context()["params"]["as_of"]
        steps = build_plan(plant.config, DagName(dag_name))
        run = runner.start_run(plant, DagName(dag_name), _get_run_key(), as_of, steps)
        logger.info("The as-of time of this run is %s", run.as_of.isoformat())


def execute_step(config_path: str, dag_name: str, step_name: str) -> list[dict[str, int]] | None:
    """Execute one step. If it reports a partition count, return the keyword arguments of each `execute_partition`."""
    with _open_task_plant(config_path) as plant:
        step = _require_step(plant, dag_name, step_name)
        result = runner.execute_step(plant, _require_run(plant, dag_name), step)
    if result.state == StepState.BLOCKED:
        raise AirflowFailException(f"Not run: it {result.message}.")
    partition_count = result.metrics.get(PARTITION_COUNT_METRIC)
    if partition_count is None:
        return None
    return [{"partition_index": index, "partition_count": partition_count} for index in range(partition_count)]


def execute_partition(
    config_path: str, dag_name: str, step_name: str, partition_index: int, partition_count: int
) -> None:
    """Call the `partition_callable` of a step with the slice that selects one partition of its work."""
    with _open_task_plant(config_path) as plant, plant.open_store() as store:
        step = _require_step(plant, dag_name, step_name)
        assert step.partition_callable
        run = _require_run(plant, dag_name)
        context = StepContext(plant, store, step.resource_name, run.as_of, run)
        resolve_name(step.partition_callable)(context, slice(partition_index, None, partition_count))


def finish_run(config_path: str, dag_name: str) -> None:
    """Finish the stored run, apply the retention of the embedded Airflow, and fail unless every step has succeeded."""
    with _open_task_plant(config_path) as plant:
        run = runner.finish_run(plant, _require_run(plant, dag_name))
        apply_run_retention(EmbeddedServices(plant.config, Path(config_path)).airflow, plant.config.keep_days)
    if run.state != RunState.SUCCESS:
        raise AirflowFailException("Some steps did not succeed. `mfg-ops status` lists them with their errors.")


@contextmanager
def _open_task_plant(config_path: str) -> Iterator[PlantContext]:
    """Open the plant. An error in the config or the data fails the task without retries, which could not succeed."""
    try:
        with open_plant(Path(config_path)) as plant:
            yield plant
    except (UsageError, DataError) as error:
        raise AirflowFailException(str(error)) from None


def _require_step(plant: PlantContext, dag_name: str, step_name: str) -> Step:
    """Return the step `step_name` of the current config, which may have changed since the DAG was parsed."""
    for step in build_plan(plant.config, DagName(dag_name)):
        if step.name == step_name:
            return step
    raise UsageError(f"{step_name} has been removed from the config.")


def _require_run(plant: PlantContext, dag_name: str) -> Run:
    """Return the stored run that the task `start` created for the current DAG run."""
    with plant.open_store() as store:
        run = runs.find_run(store, DagName(dag_name), _get_run_key())
    if run is None:
        raise UsageError("The run was never started. See the log of the task `start` for the cause.")
    return run


def _get_run_key() -> str:
    """Return the key of the current DAG run. Unlike the run id, it differs if a deleted run is triggered again."""
    dag_run = get_current_context()["dag_run"]
    return f"{dag_run.run_id} {dag_run.run_after.timestamp()}"
