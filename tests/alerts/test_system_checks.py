"""The checks for failed steps, overdue runs and sync volume anomalies."""

from datetime import UTC, datetime, timedelta

import pytest

from mfg_ops.alerts.system_checks import check_step_result, check_sync_volume, describe_overdue_run
from mfg_ops.config import PlantConfig
from mfg_ops.enums import Severity, StepState
from mfg_ops.store.repositories.records import RecordChanges
from mfg_ops.store.repositories.runs import NightlyRunTimes, StepResult

STARTED_AT = datetime(2026, 3, 1, tzinfo=UTC)


def make_step_result(state):
    return StepResult("models.scrap.train", state, None, "", {})


@pytest.mark.parametrize("state", [StepState.RUNNING, StepState.WAITING])
def test_check_step_result_reports_unfinished_step_as_killed(state):
    result = check_step_result(make_step_result(state), Severity.WARNING)
    assert result.severity == Severity.WARNING
    assert "out-of-memory" in result.text


def test_check_step_result_ignores_step_that_could_not_start():
    assert check_step_result(make_step_result(StepState.WAITING), Severity.WARNING, could_start=False) is None


def test_describe_overdue_run_reports_unfinished_run_after_grace_period():
    config = PlantConfig(schedule=None)
    run_times = NightlyRunTimes(STARTED_AT, last_finished_as_of=None, first_unfinished_as_of=STARTED_AT)
    assert describe_overdue_run(config, run_times, STARTED_AT + timedelta(hours=5)) is None
    assert "never finished" in describe_overdue_run(config, run_times, STARTED_AT + timedelta(hours=7))


@pytest.mark.parametrize(
    ("recent_insert_counts", "expected_count"),
    [
        pytest.param([5, 10, 5], 1, id="spike"),
        pytest.param([5, 11, 5], 0, id="below spike factor"),
        pytest.param([5, 5], 0, id="short history"),
    ],
)
def test_check_sync_volume_compares_inserts_with_recent_syncs(recent_insert_counts, expected_count):
    changes = RecordChanges(row_count=300, new_count=100, changed_count=0, deleted_count=0)
    assert len(check_sync_volume("parts", changes, recent_insert_counts)) == expected_count
