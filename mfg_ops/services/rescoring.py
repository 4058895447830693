"""Updating a model's predictions or forecasts after its champion changed outside a run."""

from contextlib import suppress
from dataclasses import replace
from uuid import uuid4

from mfg_ops.alerts.state import update_alerts
from mfg_ops.alerts.system_checks import check_step_result
from mfg_ops.enums import DagName, StepState
from mfg_ops.errors import MfgOpsError
from mfg_ops.pipeline import StepContext
from mfg_ops.steps.runner import execute_step, get_effective_time
from mfg_ops.store.repositories import runs

RESCORING_DAG_NAME = "rescore"  # The value of runs.dag. No Airflow DAG has this name.


def rescore_model(context: StepContext) -> str | None:
    """Run the model's scoring step on the stored data. Return its error message if it fails.

    A failure raises a `failed_step` alert and no exception: the champion has already changed, and a caller that
    retried a rollback would go back two champions.
    """
    store = context.store
    step = context.config.get_model_kind(context.name).build_scoring_step(context.name)

    # Nothing is synced, so the results get the as-of time of the latest run. With a later time they would take
    # precedence over the results of a run in progress, which has newer readings.
    latest_runs = (runs.get_latest_run(store, dag_name) for dag_name in (DagName.NIGHTLY, DagName.MONITORING))
    data_as_of = max((run.as_of for run in latest_runs if run), default=context.as_of)
    run = runs.create_run(
        store, RESCORING_DAG_NAME, uuid4().hex, get_effective_time(store), [step.name], is_full_run=False
    )
    with suppress(MfgOpsError):  # The step's stored result contains the message.
        execute_step(context.plant, replace(run, as_of=data_as_of), step)
    runs.finish_run(store, run)

    (step_result,) = runs.list_step_results(store, run)
    check_result = check_step_result(step_result, step.failure_severity)
    if check_result is not None:
        update_alerts(store, [check_result], context.as_of)
    return None if step_result.state == StepState.SUCCESS else step_result.message
