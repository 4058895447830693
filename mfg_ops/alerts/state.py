"""Alert state transitions. Each transition and its outbox notification are written in one transaction."""

from collections.abc import Sequence
from datetime import datetime

from mfg_ops.alerts.rules import CheckResult, get_notification_reason, get_reminder_reason
from mfg_ops.config import RemindersConfig
from mfg_ops.enums import NotificationReason
from mfg_ops.store.database import Database
from mfg_ops.store.repositories import alerts, outbox
from mfg_ops.store.repositories.alerts import Alert, AlertState

MAX_TEXT_LENGTH = 700


def update_alerts(store: Database, check_results: Sequence[CheckResult], now: datetime) -> int:
    """Raise, update or resolve the alert of each check result, and return the number of notifications added.

    A passing result followed by a failing result for the same subject and kind resolves the open alert and raises a
    new one.
    """
    notification_count = 0
    with store.open_transaction():
        open_alerts = {(alert.subject, alert.kind): alert for alert in alerts.list_open_alerts(store, lock=True)}
        for result in check_results:
            alert = open_alerts.pop((result.subject, result.kind), None)
            reason = get_notification_reason(alert, result)
            alert_id = _save_check_result(store, alert, result, now, will_notify=reason is not None)
            if alert_id is not None and reason is not None:
                outbox.add_notification(store, alert_id, now, reason)
                notification_count += 1
            elif alert_id is not None and result.severity is None:
                outbox.add_notification(store, alert_id, now, NotificationReason.RESOLVED, is_silent=True)
    return notification_count


def reopen_alert(store: Database, alert: Alert, now: datetime) -> None:
    """Reopen the resolved `alert` and notify about it. It replaces an open alert with the same subject and kind."""
    with store.open_transaction():
        update_alerts(store, [CheckResult(alert.subject, alert.kind, None)], now)
        alerts.reopen_alert(store, alert.id)
        outbox.add_notification(store, alert.id, now, NotificationReason.RAISED)


def add_due_reminders(store: Database, reminders: RemindersConfig, now: datetime) -> int:
    """Add a notification for each open alert whose reminder is due or whose silence has ended, and return the count."""
    notification_count = 0
    with store.open_transaction():
        for alert in alerts.list_open_alerts(store, lock=True):
            reason = get_reminder_reason(alert, reminders, now)
            if reason is not None:
                outbox.add_notification(store, alert.id, now, reason)
                notification_count += 1
    return notification_count


def _save_check_result(
    store: Database, alert: Alert | None, result: CheckResult, now: datetime, will_notify: bool
) -> int | None:
    """Apply `result` to the open `alert`, and return the alert's id, or None if the check passed and none is open."""
    text = result.text[:MAX_TEXT_LENGTH]
    if result.severity is None:
        if alert is None:
            return None
        alerts.resolve_alert(store, alert.id, text, now)
        return alert.id
    if alert is None:
        state = AlertState(result.severity, result.severity, text, sorted(result.causes), result.days_left)
        return alerts.create_alert(store, result.subject, result.kind, state, now, result.read_at)
    max_severity = max(result.severity, alert.max_severity, key=lambda severity: severity.rank)
    causes = sorted(result.causes.union(alert.causes))
    state = AlertState(result.severity, max_severity, text, causes, result.days_left)
    alerts.update_alert(store, alert.id, state, clear_acknowledgment=will_notify)
    return alert.id
