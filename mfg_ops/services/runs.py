"""Running a pipeline without Airflow."""

from collections.abc import Callable

from mfg_ops.context import PlantContext
from mfg_ops.enums import DagName
from mfg_ops.errors import UsageError
from mfg_ops.steps import local_executor
from mfg_ops.steps.plan import build_plan
from mfg_ops.store.repositories.runs import Run, StepResult

REQUIRED_SECTIONS = {
    DagName.NIGHTLY: '"tables" or "filters"',
    DagName.MONITORING: '"filters"',
    DagName.SCORING: '"models"',
}


def run_pipeline(
    plant: PlantContext,
    open_worker_plant: local_executor.PlantOpener,
    dag_name: DagName,
    as_of: str | None,
    only: str | None,
    on_result: Callable[[StepResult], None],
) -> Run:
    """Execute the steps of a DAG, or only those of the table, model or filter group `only`, and return the run.

    Each worker process calls `open_worker_plant`. `on_result` is called in this process when a step ends.
    """
    steps = build_plan(plant.config, dag_name, only)
    if not steps:
        raise UsageError(f"The config has no steps to run. Add an entry under {REQUIRED_SECTIONS[dag_name]}.")
    return local_executor.run_pipeline(plant, open_worker_plant, dag_name, as_of, steps, on_result)
