"""Checks of the pipeline itself: failed steps, an overdue nightly run, and anomalous sync volumes."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from croniter import croniter

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.alerts.rules import CheckResult
from mfg_ops.config import PlantConfig
from mfg_ops.enums import AlertKind, DagName, Severity, StepState
from mfg_ops.store.repositories.records import RecordChanges
from mfg_ops.store.repositories.runs import NightlyRunTimes, StepResult

KILLED_MESSAGE = "Its process was killed, for example by the out-of-memory killer, a restart or a task timeout."
MAX_ERROR_LENGTH = 400
MAX_LISTED_UNITS = 5

# A nightly run is overdue if it has not finished this long after its start or its scheduled time.
NIGHTLY_GRACE_PERIOD = timedelta(hours=6)

MIN_ANOMALY_ROW_COUNT = 20
MIN_MODIFIED_FRACTION = 0.25  # The deleted or the changed rows, relative to the previous row count.
MIN_INSERTED_FRACTION = 0.5  # The new rows, relative to the previous row count.
INSERT_SPIKE_FACTOR = 10  # The new rows, relative to the largest recent count of new rows.
MIN_SYNC_HISTORY_LENGTH = 3


def check_step_result(result: StepResult, failure_severity: Severity, could_start: bool = True) -> CheckResult | None:
    """Check the stored `result` of a step that should have ended.

    `could_start` is whether all steps that it requires have succeeded. The function returns None for a step that an
    upstream failure prevented from starting, because that failure has its own alert.
    """
    subject = AlertSubject.for_system(result.step)
    match result.state:
        case StepState.SUCCESS:
            return CheckResult(subject, AlertKind.FAILED_STEP, None, "The step succeeded again.")
        case StepState.BLOCKED:
            return None
        case StepState.WAITING if not could_start:
            return None
        case StepState.FAILED:
            cause = result.message[:MAX_ERROR_LENGTH]
        case _:
            cause = KILLED_MESSAGE
    text = f"The step failed. {cause} See `mfg-ops status` for details."
    return CheckResult(subject, AlertKind.FAILED_STEP, failure_severity, text)


def describe_overdue_run(config: PlantConfig, run_times: NightlyRunTimes, now: datetime) -> str | None:
    """Return a message if a nightly run should have finished by `now`, and None otherwise."""
    unfinished_at = run_times.first_unfinished_as_of
    if unfinished_at and now - unfinished_at > NIGHTLY_GRACE_PERIOD:
        return f"The nightly run of {config.format_local_time(unfinished_at)} started and never finished."
    last_run_at = run_times.last_finished_as_of or run_times.first_run_as_of
    if not config.schedule or last_run_at is None:
        return None
    due_at = croniter(config.schedule, last_run_at.astimezone(config.zone)).get_next(datetime)
    if now - due_at <= NIGHTLY_GRACE_PERIOD:
        return None
    return (
        f"No nightly run has finished since {config.format_local_time(last_run_at)}, "
        f"and one was due at {config.format_local_time(due_at)}."
    )


def check_nightly_run(config: PlantConfig, run_times: NightlyRunTimes, now: datetime) -> CheckResult:
    """Return a critical result if the nightly run is overdue at `now`, and a passing result otherwise."""
    subject = AlertSubject.for_system(DagName.NIGHTLY.value)
    problem = describe_overdue_run(config, run_times, now)
    if problem is None:
        return CheckResult(subject, AlertKind.MISSING_NIGHTLY_RUN, None, "A nightly run has finished again.")
    text = f"{problem} Check Airflow, or run `mfg-ops run`."
    return CheckResult(subject, AlertKind.MISSING_NIGHTLY_RUN, Severity.CRITICAL, text)


def check_missing_readings(subject_name: str, group_name: str, missing_counts: Mapping[str, int]) -> CheckResult:
    """Return a warning about stored readings that the source lacks, or a passing result if there are none.

    `missing_counts` maps each affected unit of the filter group to its number of missing readings.
    """
    subject = AlertSubject.for_system(subject_name)
    if not missing_counts:
        return CheckResult(subject, AlertKind.VOLUME_ANOMALY, None)
    unit_list = ", ".join(list(missing_counts)[:MAX_LISTED_UNITS])
    if len(missing_counts) > MAX_LISTED_UNITS:
        unit_list += f" and {len(missing_counts) - MAX_LISTED_UNITS:,} more"
    text = (
        f"The source lacks {sum(missing_counts.values()):,} reading(s) of {unit_list}. It may be in the middle of a "
        "reload, so forecasts still use the stored copies. If the loss is intended, run "
        f"`mfg-ops confirm {group_name}`."
    )
    return CheckResult(subject, AlertKind.VOLUME_ANOMALY, Severity.WARNING, text, causes=frozenset(missing_counts))


def check_sync_volume(
    table_name: str, changes: RecordChanges, recent_insert_counts: Sequence[int]
) -> list[CheckResult]:
    """Return a warning if one sync deleted, changed or inserted unusually many rows, and an empty list otherwise.

    `recent_insert_counts` holds the number of new rows of each recent sync. A normal sync returns no passing result,
    because the alert stays open until it expires.
    """
    previous_row_count = changes.row_count - changes.new_count + changes.deleted_count
    modified_threshold = max(MIN_ANOMALY_ROW_COUNT, MIN_MODIFIED_FRACTION * previous_row_count)
    anomalies = []
    if changes.deleted_count >= modified_threshold:
        anomalies.append(f"{changes.deleted_count:,} deleted")
    if changes.changed_count >= modified_threshold:
        anomalies.append(f"{changes.changed_count:,} changed")
    if _is_insert_spike(changes.new_count, previous_row_count, recent_insert_counts):
        anomalies.append(f"{changes.new_count:,} new")
    if not anomalies:
        return []
    text = (
        f"The table had {previous_row_count:,} rows, and one sync found {' and '.join(anomalies)}. "
        "Check that this was intended."
    )
    subject = AlertSubject.for_system(table_name)
    # The text is the cause, so that a second anomaly triggers a notification while the alert is open.
    return [CheckResult(subject, AlertKind.VOLUME_ANOMALY, Severity.WARNING, text, causes=frozenset([text]))]


def _is_insert_spike(insert_count: int, previous_row_count: int, recent_insert_counts: Sequence[int]) -> bool:
    """Return whether `insert_count` is large relative to both the table and the recent syncs."""
    if len(recent_insert_counts) < MIN_SYNC_HISTORY_LENGTH:
        return False
    return insert_count >= max(
        MIN_ANOMALY_ROW_COUNT,
        MIN_INSERTED_FRACTION * previous_row_count,
        INSERT_SPIKE_FACTOR * max(recent_insert_counts),
    )
