"""The rules that decide when an alert causes a notification. The functions are pure."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.config import RemindersConfig
from mfg_ops.enums import AlertKind, NotificationReason, Severity
from mfg_ops.store.repositories.alerts import Alert

# Run start times vary, so a reminder is also due in a run that starts this much before its interval has elapsed.
REMINDER_TOLERANCE = timedelta(minutes=10)


@dataclass(frozen=True)
class CheckResult:
    """The result of evaluating one alert condition for one subject.

    A check that cannot evaluate its condition returns no result, and an open alert then stays open.

    Attributes
    ----------
    subject : AlertSubject
        The unit, table, model or step that was checked.
    kind : str
        The condition that was checked: an `AlertKind`, or a value that a model kind defines.
    severity : Severity or None
        None means that the check passed, which resolves the open alert.
    text : str
        The alert's text, or the resolution's text. A resolution with an empty text sends no notification.
    causes : frozenset of str
        Stable identifiers of the individual problems. A cause that the open alert lacks triggers a notification.
    days_left : float or None
        The sort key among alerts of one severity. A lower value is more urgent.
    read_at : datetime or None
        The time of the last observation of the subject. It is stored when the alert is raised.
    """

    subject: AlertSubject
    kind: str
    severity: Severity | None
    text: str = ""
    causes: frozenset[str] = frozenset()
    days_left: float | None = None
    read_at: datetime | None = None


def get_notification_reason(alert: Alert | None, result: CheckResult) -> NotificationReason | None:
    """Return the reason to notify about `result`, or None. `alert` is the open alert with the same subject and kind."""
    if result.severity is None:
        return NotificationReason.RESOLVED if alert and result.text else None
    if alert is None:
        return NotificationReason.RAISED
    if result.severity.rank > alert.max_severity.rank:
        return NotificationReason.ESCALATED
    if result.severity.rank > alert.severity.rank:
        # The alert is returning to a severity that it has had before, so it is not escalated a second time.
        return NotificationReason.REMINDER
    if result.causes.difference(alert.causes):
        return NotificationReason.CAUSES_ADDED
    return None


def get_reminder_reason(alert: Alert, reminders: RemindersConfig, now: datetime) -> NotificationReason | None:
    """Return the reason to notify again about an open `alert` that has not changed, or None."""
    if alert.acknowledged_at:
        return None
    if alert.silenced_until:
        if now < alert.silenced_until:
            return None
        if alert.last_notified_at < alert.silenced_until:
            return NotificationReason.SILENCE_ENDED
    if alert.kind == AlertKind.ORDER_DUE:  # The unit's `filter_life` alert sends the reminders.
        return None
    interval_days = getattr(reminders, alert.severity, None)  # The severity `info` has no reminder interval.
    if interval_days and now - alert.last_notified_at >= timedelta(days=interval_days) - REMINDER_TOLERANCE:
        return NotificationReason.REMINDER
    return None
