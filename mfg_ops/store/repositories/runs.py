"""The log of pipeline runs and their steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from psycopg2.sql import SQL

from mfg_ops.enums import DagName, RunState, StepState
from mfg_ops.store.database import Database, compose_json

# A smaller difference between a run's start and its as-of time is startup delay, and not a replay of the past.
MIN_AS_OF_LAG = timedelta(minutes=1)
MAX_RUN_DURATION = timedelta(days=1)  # An unfinished run that is older was killed.
BLOCKED_MESSAGE = "not run, because an upstream step did not finish"
INTERRUPTED_MESSAGE = "stopped before it could finish"
RUN_COLUMNS = SQL("id, dag, key, as_of, state, started_at, finished_at, is_full_run")


@dataclass(frozen=True)
class Run:
    """One execution of a DAG, or of a single step outside the DAGs."""

    id: int
    dag: str  # A `DagName`, or "rescore" for the scoring step that follows a change of champion.
    key: str  # A retry has the same key, and so continues the same run.
    as_of: datetime
    state: RunState
    started_at: datetime
    finished_at: datetime | None
    is_full_run: bool  # False if the run was limited to some tables, models or filter groups.


@dataclass(frozen=True)
class NightlyRunTimes:
    """The as-of times that determine whether a nightly run is overdue. Each is None if there is no such run.

    Attributes
    ----------
    first_run_as_of : datetime or None
        The earliest run of any DAG.
    last_finished_as_of : datetime or None
        The latest full nightly run that finished, with or without success.
    first_unfinished_as_of : datetime or None
        The earliest full nightly run that started after the last finished one.
    """

    first_run_as_of: datetime | None
    last_finished_as_of: datetime | None
    first_unfinished_as_of: datetime | None


@dataclass(frozen=True)
class StepResult:
    """The state and the output of one step in a run."""

    step: str
    state: StepState
    seconds: float | None
    message: str
    metrics: dict[str, Any]


def find_run(store: Database, dag: DagName, key: str) -> Run | None:
    """Return the run of `dag` with `key`, or None if there is none."""
    row = store.fetch_one(
        "SELECT {columns} FROM runs WHERE dag = {dag} AND key = {key}", columns=RUN_COLUMNS, dag=dag, key=key
    )
    return _build_run(row) if row else None


def get_latest_run(store: Database, dag: DagName) -> Run | None:
    """Return the most recently created run of `dag`, or None if there is none."""
    row = store.fetch_one(
        "SELECT {columns} FROM runs WHERE dag = {dag} ORDER BY id DESC LIMIT 1", columns=RUN_COLUMNS, dag=dag
    )
    return _build_run(row) if row else None


def get_latest_full_run(store: Database, dag: DagName) -> Run | None:
    """Return the most recently created run of `dag` that was not limited by `--only`, or None if there is none."""
    row = store.fetch_one(
        "SELECT {columns} FROM runs WHERE dag = {dag} AND is_full_run ORDER BY id DESC LIMIT 1",
        columns=RUN_COLUMNS,
        dag=dag,
    )
    return _build_run(row) if row else None


def delete_old_runs(store: Database, dag: DagName, retained_count: int) -> None:
    """Delete the runs of `dag` before its newest `retained_count`, with their steps.

    The store's first run is kept, because a missing first nightly run is measured from it. So are the last successful
    full run and a run that may still be in progress.
    """
    store.execute(
        """WITH old_runs AS (
               SELECT id FROM (SELECT * FROM runs WHERE dag = {dag} ORDER BY id DESC OFFSET {retained_count}) AS older
               WHERE id > (SELECT min(id) FROM runs)
                 AND id <> (SELECT coalesce(max(id), 0) FROM runs
                            WHERE dag = {dag} AND is_full_run AND state = {success})
                 AND (finished_at IS NOT NULL OR started_at < now() - {max_duration})
           ), deleted_steps AS (
               DELETE FROM run_steps WHERE run_id IN (SELECT id FROM old_runs)
           )
           DELETE FROM runs WHERE id IN (SELECT id FROM old_runs)""",
        dag=dag,
        retained_count=retained_count,
        success=RunState.SUCCESS,
        max_duration=MAX_RUN_DURATION,
    )


def get_last_as_of(store: Database, dag: DagName) -> datetime | None:
    """Return the latest as-of time among the finished runs of `dag`."""
    return store.fetch_value("SELECT max(as_of) FROM runs WHERE dag = {dag} AND finished_at IS NOT NULL", dag=dag)


def get_as_of_lag(store: Database) -> timedelta:
    """Return how far the latest run's as-of time was behind the wall clock, or zero if it was current."""
    lag = store.fetch_value("SELECT started_at - as_of AS lag FROM runs ORDER BY id DESC LIMIT 1")
    if lag is None or lag <= MIN_AS_OF_LAG:
        return timedelta()
    return lag


def get_nightly_run_times(store: Database) -> NightlyRunTimes:
    """Return the as-of times that determine whether a nightly run is overdue."""
    row = store.fetch_one(
        """WITH nightly_runs AS (SELECT id, as_of, finished_at FROM runs WHERE dag = {dag} AND is_full_run),
                finished_runs AS (SELECT id, as_of FROM nightly_runs WHERE finished_at IS NOT NULL)
           SELECT (SELECT min(as_of) FROM runs) AS first_run_as_of,
                  (SELECT max(as_of) FROM finished_runs) AS last_finished_as_of,
                  (SELECT min(as_of) FROM nightly_runs
                   WHERE id > (SELECT coalesce(max(id), 0) FROM finished_runs)) AS first_unfinished_as_of""",
        dag=DagName.NIGHTLY,
    )
    return NightlyRunTimes(**row._asdict())


def create_run(
    store: Database, dag: str, key: str, as_of: datetime, step_names: Sequence[str], is_full_run: bool
) -> Run:
    """Insert a run and its steps, all in the waiting state."""
    row = store.fetch_one(
        """WITH run AS (
               INSERT INTO runs (dag, key, as_of, is_full_run) VALUES ({dag}, {key}, {as_of}, {is_full_run})
               RETURNING {columns}
           ), steps AS (
               INSERT INTO run_steps (run_id, step, position)
               SELECT id, step, position FROM run, unnest({step_names}::text[]) WITH ORDINALITY AS plan(step, position)
           )
           SELECT {columns} FROM run""",
        columns=RUN_COLUMNS,
        dag=dag,
        key=key,
        as_of=as_of,
        step_names=list(step_names),
        is_full_run=is_full_run,
    )
    return _build_run(row)


def save_step_result(store: Database, run: Run, result: StepResult) -> None:
    """Overwrite the state and the output of one step of `run`."""
    store.execute(
        """UPDATE run_steps SET state = {state}, seconds = {seconds}, message = {message}, metrics = {metrics}
           WHERE run_id = {run_id} AND step = {step}""",
        run_id=run.id,
        **vars(result) | {"metrics": compose_json(result.metrics)},
    )


def finish_run(store: Database, run: Run) -> Run:
    """End `run` and return it with its final state, which is success only if every step succeeded.

    Steps that are still waiting become blocked, and steps that are still running become failed.
    """
    with store.open_transaction():
        _update_step_states(store, run, StepState.WAITING, StepState.BLOCKED, BLOCKED_MESSAGE)
        _update_step_states(store, run, StepState.RUNNING, StepState.FAILED, INTERRUPTED_MESSAGE)
        has_succeeded = all(result.state == StepState.SUCCESS for result in list_step_results(store, run))
        row = store.fetch_one(
            "UPDATE runs SET state = {state}, finished_at = now() WHERE id = {run_id} RETURNING {columns}",
            columns=RUN_COLUMNS,
            state=RunState.SUCCESS if has_succeeded else RunState.FAILED,
            run_id=run.id,
        )
    return _build_run(row)


def list_step_results(store: Database, run: Run) -> list[StepResult]:
    """Return the results of all steps of `run`, in plan order."""
    rows = store.fetch_all(
        "SELECT step, state, seconds, message, metrics FROM run_steps WHERE run_id = {run_id} ORDER BY position",
        run_id=run.id,
    )
    return [StepResult(**row._asdict() | {"state": StepState(row.state)}) for row in rows]


def list_step_metrics(store: Database, step_name: str, limit: int) -> list[dict[str, Any]]:
    """Return the metrics of a step in its last `limit` runs, newest first."""
    rows = store.fetch_all(
        "SELECT metrics FROM run_steps WHERE step = {step_name} ORDER BY run_id DESC LIMIT {limit}",
        step_name=step_name,
        limit=limit,
    )
    return [row.metrics for row in rows]


def _update_step_states(store: Database, run: Run, old_state: StepState, new_state: StepState, message: str) -> None:
    store.execute(
        "UPDATE run_steps SET state = {new_state}, message = {message} WHERE run_id = {run_id} AND state = {old_state}",
        run_id=run.id,
        old_state=old_state,
        new_state=new_state,
        message=message,
    )


def _build_run(row: Any) -> Run:
    return Run(**row._asdict() | {"state": RunState(row.state)})
