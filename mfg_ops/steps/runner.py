"""The lifecycle of a run, which the local executor and the Airflow tasks share: start, execute each step, finish."""

import logging
import time
import traceback
from datetime import UTC, datetime
from pkgutil import resolve_name

from mfg_ops.config import PlantConfig
from mfg_ops.context import PlantContext
from mfg_ops.enums import DagName, StepState
from mfg_ops.errors import DataError, MfgOpsError, ServiceError, UsageError
from mfg_ops.pipeline import Step, StepContext, StepOutput
from mfg_ops.steps.plan import build_plan
from mfg_ops.store.database import Database
from mfg_ops.store.repositories import records, runs
from mfg_ops.store.repositories.config_entries import save_config_entries
from mfg_ops.store.repositories.runs import Run, StepResult

RETAINED_SCORING_RUN_COUNT = 100

logger = logging.getLogger(__name__)


def parse_as_of(config: PlantConfig, as_of: str | None, option_name: str = "as-of") -> datetime:
    """Parse the ISO 8601 time `as_of` and return it in UTC. An empty value means now.

    A time without an offset is in the plant's time zone. An invalid or future time raises a `UsageError` that names
    `option_name`.
    """
    now = datetime.now(UTC)
    if not as_of:
        return now
    try:
        parsed_time = datetime.fromisoformat(as_of)
    except ValueError:
        raise UsageError(f'{option_name}: "{as_of}" is not a time. Write it as in 2026-12-01T06:00.') from None
    if parsed_time.tzinfo is None:
        parsed_time = parsed_time.replace(tzinfo=config.zone)
    if parsed_time > now:
        raise UsageError(f"{option_name}: {as_of} is in the future.")
    try:
        return parsed_time.astimezone(UTC)
    except OverflowError:
        raise UsageError(f"{option_name}: {as_of} is before the year 1 in UTC. Give a later time.") from None


def get_effective_time(store: Database) -> datetime:
    """Return the current time, minus the lag of the last run's as-of time if that run replayed the past."""
    return datetime.now(UTC) - runs.get_as_of_lag(store)


def start_run(plant: PlantContext, dag_name: DagName, run_key: str, as_of: str | None, steps: list[Step]) -> Run:
    """Create a run of `steps`, or return the existing run with `run_key`, so that a retry keeps its as-of time."""
    from mfg_ops.alerts.channels import validate_channel_urls  # Apprise is slow to import.

    validate_channel_urls(plant.config)
    as_of_time = parse_as_of(plant.config, as_of)
    with plant.open_store() as store:
        if existing_run := runs.find_run(store, dag_name, run_key):
            return existing_run
        last_times = {dag_name: runs.get_last_as_of(store, dag_name)}
        # The nightly run and the scoring run sync the same tables. They may overlap, so "now" is always accepted.
        if as_of and dag_name == DagName.NIGHTLY:
            last_times[DagName.SCORING] = records.find_latest_partial_as_of(store)
        if as_of and dag_name == DagName.SCORING:
            last_times[DagName.NIGHTLY] = runs.get_last_as_of(store, DagName.NIGHTLY)
        for last_dag_name, last_as_of in last_times.items():
            if last_as_of and as_of_time < last_as_of:
                raise UsageError(
                    f"as-of: the last {last_dag_name.name.lower()} run was as of "
                    f"{last_as_of.astimezone(plant.config.zone).isoformat()}, and the as-of time only moves forward. "
                    "Give that time or a later one."
                )
        if dag_name == DagName.SCORING:
            runs.delete_old_runs(store, dag_name, RETAINED_SCORING_RUN_COUNT - 1)
        save_config_entries(store, plant.config)
        is_full_run = steps == build_plan(plant.config, dag_name)
        return runs.create_run(store, dag_name, run_key, as_of_time, [step.name for step in steps], is_full_run)


def execute_step(plant: PlantContext, run: Run, step: Step) -> StepResult:
    """Execute `step` while holding its lock, and store its result.

    A failure is stored and then raised as an `MfgOpsError` whose message has its secrets redacted.
    """
    started_at = time.monotonic()
    try:
        with plant.open_store() as store:
            result = _execute_if_unblocked(StepContext(plant, store, step.resource_name, run.as_of, run), run, step)
            runs.save_step_result(store, run, result)
            return result
    except MfgOpsError as error:
        failure = type(error)(plant.redact_secrets(str(error)))
    except Exception as error:
        logger.error(plant.redact_secrets(traceback.format_exc()))
        failure = MfgOpsError(plant.redact_secrets(f"unexpected {type(error).__name__}: {error}"))
    except BaseException as interruption:  # This is Airflow's task timeout, or a signal.
        elapsed_seconds = time.monotonic() - started_at
        message = (
            f"interrupted by {type(interruption).__name__} after {elapsed_seconds:.0f} s; under Airflow, the timeout "
            f"of this step is {step.timeout.total_seconds():.0f} s."
        )
        _record_failure(plant, run, step, elapsed_seconds, message)
        raise
    _record_failure(plant, run, step, time.monotonic() - started_at, str(failure))
    # The failure is raised outside the handler, so that the unredacted exception does not become its context.
    raise failure


def finish_run(plant: PlantContext, run: Run) -> Run:
    """Mark `run` as finished, and return it with its final state."""
    with plant.open_store() as store:
        return runs.finish_run(store, run)


def _execute_if_unblocked(context: StepContext, run: Run, step: Step) -> StepResult:
    """Call the function of `step`, or return a blocked result if a step that it requires has not succeeded."""
    started_at = time.monotonic()
    results = runs.list_step_results(context.store, run)
    succeeded_names = {result.step for result in results if result.state == StepState.SUCCESS}
    unmet_names = sorted(set(step.requires_success_of) - succeeded_names)
    if unmet_names:
        return StepResult(step.name, StepState.BLOCKED, None, f"requires {', '.join(unmet_names)}", {})

    logger.info("Starting step %s as of %s", step.name, run.as_of.isoformat())
    runs.save_step_result(context.store, run, StepResult(step.name, StepState.RUNNING, None, "", {}))
    context.store.acquire_lock(step.name)
    output: StepOutput = resolve_name(step.callable)(context)
    elapsed_seconds = time.monotonic() - started_at
    logger.info("Finished step %s in %.1f s: %s", step.name, elapsed_seconds, output.message)
    return StepResult(step.name, StepState.SUCCESS, elapsed_seconds, output.message, dict(output.metrics))


def _record_failure(plant: PlantContext, run: Run, step: Step, elapsed_seconds: float, message: str) -> None:
    """Store a failed result through a new connection, because the step's own connection may be broken."""
    try:
        with plant.open_store() as store:
            runs.save_step_result(store, run, StepResult(step.name, StepState.FAILED, elapsed_seconds, message, {}))
    except ServiceError, DataError:
        logger.error("The failure of %s could not be recorded in the store.", step.name)
