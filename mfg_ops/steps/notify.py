"""The last step of every run, which updates the alerts and sends each recipient its pending notifications.

It needs only the store, and it runs even if every other step has failed.
"""

from collections.abc import Iterator, Sequence
from datetime import timedelta

from mfg_ops.alerts.channels import build_channels, send_heartbeat
from mfg_ops.alerts.delivery import deliver_notifications
from mfg_ops.alerts.rules import CheckResult
from mfg_ops.alerts.state import add_due_reminders, update_alerts
from mfg_ops.alerts.system_checks import check_nightly_run, check_step_result
from mfg_ops.enums import AlertKind, DagName, Severity, StepState
from mfg_ops.kinds import get_model_kind
from mfg_ops.pipeline import StepContext, StepOutput
from mfg_ops.steps.plan import NOTIFY_STEP_NAME, build_plan
from mfg_ops.store.repositories import alerts, runs
from mfg_ops.store.repositories.alerts import Alert
from mfg_ops.store.repositories.runs import NightlyRunTimes, Run, StepResult

VOLUME_ANOMALY_LIFETIME = timedelta(days=3)  # The alert is resolved this long after its last notification.


def send_notifications(context: StepContext) -> StepOutput:
    """Run the alert checks, add the due reminders, and deliver the outbox.

    After a full nightly run in which every step has succeeded, also send the heartbeat.
    """
    run = context.run
    assert run, "The notification step needs a run."
    store = context.store
    alerts_config = context.config.alerts
    step_results = [result for result in runs.list_step_results(store, run) if result.step != NOTIFY_STEP_NAME]
    # Under the lock, a replacement that an operator records cannot be overwritten with results from before it.
    with store.open_transaction():
        open_alerts = alerts.list_open_alerts(store, lock=True)
        check_results = [
            *_check_models(context, open_alerts),
            *_check_steps(context, run, step_results),
            _check_schedule(context, run),
            *_resolve_obsolete_alerts(context, open_alerts),
        ]
        notification_count = update_alerts(store, check_results, context.as_of)
    notification_count += add_due_reminders(store, alerts_config.remind, context.as_of)
    message_count = deliver_notifications(store, build_channels(context.config), context.as_of)
    summary = f"new notifications: {notification_count}, messages sent: {message_count}"

    have_all_succeeded = all(result.state == StepState.SUCCESS for result in step_results)
    if alerts_config.heartbeat and _is_full_nightly_run(run) and have_all_succeeded:
        summary += f"; {send_heartbeat(alerts_config.heartbeat)}"
    return StepOutput(summary)


def _is_full_nightly_run(run: Run) -> bool:
    return run.dag == DagName.NIGHTLY and run.is_full_run


def _check_models(context: StepContext, open_alerts: Sequence[Alert]) -> Iterator[CheckResult]:
    """Yield the check results of each model kind that the config uses."""
    kinds = dict.fromkeys(get_model_kind(context.config, name) for name in context.config.model_names)
    for kind in kinds:
        yield from kind.check_alerts(context, open_alerts)


def _check_steps(context: StepContext, run: Run, step_results: Sequence[StepResult]) -> Iterator[CheckResult]:
    """Yield the `failed_step` check result of each step, except those that an upstream failure has blocked."""
    steps_by_name = {step.name: step for step in build_plan(context.config, DagName(run.dag))}
    succeeded_names = {result.step for result in step_results if result.state == StepState.SUCCESS}
    for step_result in step_results:
        step = steps_by_name.get(step_result.step)
        if step is None:  # The step was removed from the config during the run.
            check_result = check_step_result(step_result, Severity.WARNING, could_start=False)
        else:
            could_start = succeeded_names.issuperset(step.requires_success_of)
            check_result = check_step_result(step_result, step.failure_severity, could_start)
        if check_result:
            yield check_result


def _check_schedule(context: StepContext, run: Run) -> CheckResult:
    """Check whether the nightly run is overdue. If `run` is a full nightly run, it counts as finished."""
    if _is_full_nightly_run(run):
        run_times = NightlyRunTimes(run.as_of, last_finished_as_of=run.as_of, first_unfinished_as_of=None)
    else:
        run_times = runs.get_nightly_run_times(context.store)
    return check_nightly_run(context.config, run_times, context.as_of)


def _resolve_obsolete_alerts(context: StepContext, open_alerts: Sequence[Alert]) -> Iterator[CheckResult]:
    """Yield a silent resolution for each alert that has expired or whose subject has been removed from the config."""
    config = context.config
    step_names = {step.name for dag_name in DagName for step in build_plan(config, dag_name)}
    system_names = {DagName.NIGHTLY, *config.tables, *config.model_names, *step_names}
    for alert in open_alerts:
        if alert.subject.is_system:
            is_configured = alert.subject.name in system_names
        else:
            is_configured = alert.subject.group in config.model_names
        has_expired = (
            alert.kind == AlertKind.VOLUME_ANOMALY and context.as_of - alert.last_notified_at > VOLUME_ANOMALY_LIFETIME
        )
        if has_expired or not is_configured:
            yield CheckResult(alert.subject, alert.kind, None)
