"""The notification outbox, the delivery log, and the failure state of each channel.

A delivery id is the id of one recipient, or the id of a channel whose recipients have all received the notification.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.enums import NotificationReason, Severity
from mfg_ops.store.database import Database
from mfg_ops.store.repositories.alerts import URGENCY_ORDER

SILENT_RESOLUTION_TEXT = "The alert no longer applies."


@dataclass(frozen=True)
class Notification:
    """A change to an alert that is to be sent, with the alert's current severity and text."""

    id: int
    reason: NotificationReason
    subject: AlertSubject
    kind: str
    severity: Severity
    text: str


def add_notification(
    store: Database, alert_id: int, now: datetime, reason: NotificationReason, is_silent: bool = False
) -> None:
    """Add a notification to the outbox, with a copy of the alert's severity and text for the history.

    A resolution that `is_silent` is sent only to webhooks, whose receivers track the state of each alert.
    """
    store.execute(
        """INSERT INTO notifications (alert_id, created_at, reason, severity, text, is_silent)
           SELECT id, {now}, {reason}, severity, coalesce({text}, text), {is_silent}
           FROM alerts WHERE id = {alert_id}""",
        alert_id=alert_id,
        now=now,
        reason=reason,
        text=SILENT_RESOLUTION_TEXT if is_silent else None,
        is_silent=is_silent,
    )


def list_pending_notifications(
    store: Database, delivery_ids: Sequence[str], open_alert_ids: Sequence[int]
) -> list[Notification]:
    """Return each alert's latest notification if it has no delivery under `delivery_ids`, most urgent first.

    An open alert is included only if it is in `open_alert_ids`. A resolution is included only if the recipient received
    the alert, and no later notification with the same subject and kind is pending or delivered.
    """
    rows = store.fetch_all(
        """WITH received AS (
               SELECT alert_id, notification_id FROM notifications JOIN deliveries ON notification_id = notifications.id
               WHERE delivery_id = ANY({delivery_ids})
           ), pending AS (
               SELECT alerts.*, latest.id AS notification_id, latest.reason
               FROM alerts, LATERAL (
                   SELECT id, reason, is_silent FROM notifications WHERE alert_id = alerts.id ORDER BY id DESC LIMIT 1
               ) AS latest
               WHERE NOT EXISTS (SELECT FROM received WHERE notification_id = latest.id)
                 AND CASE WHEN resolved_at IS NULL THEN alerts.id = ANY({open_alert_ids}::bigint[])
                     ELSE latest.reason = {resolved} AND NOT is_silent AND alerts.id IN (SELECT alert_id FROM received)
                     END
           )
           SELECT notification_id, reason, "group", unit, kind, severity, text FROM pending
           WHERE NOT EXISTS (
               SELECT FROM alerts AS other JOIN notifications AS later ON later.alert_id = other.id
               WHERE (other."group", other.unit, other.kind) = (pending."group", pending.unit, pending.kind)
                 AND later.id > pending.notification_id
                 AND later.id IN (SELECT notification_id FROM pending UNION SELECT notification_id FROM received)
           )
           ORDER BY resolved_at IS NOT NULL, {order}""",
        delivery_ids=list(delivery_ids),
        open_alert_ids=list(open_alert_ids),
        resolved=NotificationReason.RESOLVED,
        order=URGENCY_ORDER,
    )
    return [
        Notification(
            id=row.notification_id,
            reason=NotificationReason(row.reason),
            subject=AlertSubject.from_columns(row.group, row.unit),
            kind=row.kind,
            severity=Severity(row.severity),
            text=row.text,
        )
        for row in rows
    ]


def record_delivery(store: Database, recipient_id: str, notification_ids: Iterable[int]) -> None:
    """Record that a recipient has received the notifications. It is idempotent: channels can share a recipient."""
    store.execute(
        """INSERT INTO deliveries (notification_id, delivery_id)
           SELECT unnest({notification_ids}::bigint[]), {recipient_id} ON CONFLICT DO NOTHING""",
        notification_ids=list(notification_ids),
        recipient_id=recipient_id,
    )


def record_complete_deliveries(store: Database, channel_id: str, recipient_ids: Sequence[str]) -> None:
    """Record under `channel_id` each notification of an open alert that all of `recipient_ids` have received."""
    store.execute(
        """INSERT INTO deliveries (notification_id, delivery_id)
           SELECT notification_id, {channel_id}
           FROM deliveries JOIN notifications ON notifications.id = notification_id JOIN alerts ON alerts.id = alert_id
           WHERE resolved_at IS NULL AND delivery_id = ANY({recipient_ids})
           GROUP BY notification_id HAVING count(*) = {recipient_count}
           ON CONFLICT DO NOTHING""",
        channel_id=channel_id,
        recipient_ids=list(recipient_ids),
        recipient_count=len(recipient_ids),
    )


def set_channel_failing(store: Database, channel_id: str, is_failing: bool) -> None:
    """Record the result of a channel's last send. A channel that is already failing keeps its first failure time."""
    if is_failing:
        statement = """INSERT INTO failing_channels (channel_id, failing_since) VALUES ({channel_id}, now())
                       ON CONFLICT DO NOTHING"""
    else:
        statement = "DELETE FROM failing_channels WHERE channel_id = {channel_id}"
    store.execute(statement, channel_id=channel_id)


def get_failing_channels(store: Database) -> dict[str, datetime]:
    """Return the time of the first failure, by channel id, for the channels whose last send failed."""
    rows = store.fetch_all("SELECT channel_id, failing_since FROM failing_channels")
    return {row.channel_id: row.failing_since for row in rows}
