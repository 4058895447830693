"""The retention of run logs."""

from datetime import UTC, datetime

from mfg_ops.enums import DagName, StepState
from mfg_ops.store.migrate import open_store
from mfg_ops.store.repositories import runs
from mfg_ops.store.repositories.runs import StepResult


def test_delete_old_runs_keeps_first_last_successful_and_unfinished_runs(plant_harness):
    step_states = [StepState.SUCCESS] * 3 + [StepState.FAILED, StepState.RUNNING] + [StepState.FAILED] * 3
    with open_store(plant_harness.services.get_url("store")) as store:
        for index, state in enumerate(step_states):
            run = runs.create_run(store, DagName.SCORING, str(index), datetime.now(UTC), ["step"], is_full_run=True)
            runs.save_step_result(store, run, StepResult("step", state, None, "", {}))
            if state != StepState.RUNNING:
                runs.finish_run(store, run)
        runs.delete_old_runs(store, DagName.SCORING, retained_count=2)
    assert plant_harness.query_store("SELECT key::int FROM runs ORDER BY id") == [(0,), (2,), (4,), (6,), (7,)]
