"""The requests of each webhook channel. A request is pending until `deliveries` has its notification and channel."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.enums import NotificationReason, Severity
from mfg_ops.store.database import Database, compose_json
from mfg_ops.store.repositories.alerts import SILENCED_UNTIL


@dataclass(frozen=True)
class AlertChange:
    """A notification that has not been routed to a channel, with the fields of its alert."""

    notification_id: int
    created_at: datetime
    reason: NotificationReason
    alert_id: int
    alert_uuid: str
    subject: AlertSubject
    kind: str
    severity: Severity
    text: str
    is_alert_open: bool
    is_silenced: bool


@dataclass(frozen=True)
class WebhookRequest:
    """A notification as one channel receives it. The body is stored, so that a retry sends the same bytes."""

    notification_id: int
    event_type: str
    severity: Severity
    body: str


@dataclass(frozen=True)
class PendingRequest:
    """A request that the channel has not accepted. `event_id` is its `webhook-id` header."""

    notification_id: int
    event_id: str
    subject: AlertSubject
    body: str


def list_unrouted_changes(store: Database, channel_id: str, now: datetime) -> list[AlertChange]:
    """Return the notifications after the channel's cursor, oldest first. A new channel has none.

    The result also has each open alert's latest notification if it precedes the cursor and has no request, with the
    alert's current severity and text. This covers a new channel, a changed route and the end of a silence.
    """
    rows = store.fetch_all(
        """WITH new_ids AS (
               SELECT id FROM notifications
               WHERE id > (SELECT last_notification_id FROM webhook_cursors WHERE channel_id = {channel_id})
           ), latest_ids AS (
               SELECT (SELECT max(id) FROM notifications WHERE alert_id = alerts.id) AS id
               FROM alerts WHERE resolved_at IS NULL
           ), candidates AS (
               SELECT id, bool_or(is_new) AS is_new
               FROM (SELECT id, true AS is_new FROM new_ids UNION ALL SELECT id, false FROM latest_ids) AS all_ids
               GROUP BY id
           )
           SELECT notifications.id AS notification_id, created_at, reason, alert_id, uuid::text AS alert_uuid,
                  "group", unit, kind,
                  CASE WHEN is_new THEN notifications.severity ELSE alerts.severity END AS severity,
                  CASE WHEN is_new THEN notifications.text ELSE alerts.text END AS text,
                  resolved_at IS NULL AS is_alert_open, ({silenced_until} > {now}) IS TRUE AS is_silenced
           FROM candidates JOIN notifications USING (id) JOIN alerts ON alerts.id = alert_id
           WHERE NOT EXISTS (
               SELECT FROM webhook_requests WHERE channel_id = {channel_id} AND notification_id = notifications.id
           )
           ORDER BY notifications.id""",
        channel_id=channel_id,
        silenced_until=SILENCED_UNTIL,
        now=now,
    )
    return [_build_change(row) for row in rows]


def list_routed_events(store: Database, channel_id: str, alert_ids: Iterable[int]) -> list[Any]:
    """Return the channel's requests for `alert_ids` as (alert_id, event_type, severity) rows, in delivery order."""
    return store.fetch_all(
        """SELECT alert_id, event_type, requests.severity
           FROM webhook_requests AS requests JOIN notifications ON notifications.id = notification_id
           WHERE channel_id = {channel_id} AND alert_id = ANY({alert_ids}::bigint[]) ORDER BY requests.id""",
        channel_id=channel_id,
        alert_ids=list(alert_ids),
    )


def add_requests(store: Database, channel_id: str, requests: Sequence[WebhookRequest]) -> None:
    """Append `requests`, and move the cursor to the last notification. The caller must have locked the alerts."""
    store.execute(
        """INSERT INTO webhook_requests (channel_id, notification_id, event_type, severity, body)
           SELECT {channel_id}, notification_id, event_type, severity, body
           FROM jsonb_populate_recordset(NULL::webhook_requests, {rows}) ORDER BY notification_id;
           INSERT INTO webhook_cursors SELECT {channel_id}, coalesce(max(id), 0) FROM notifications
           ON CONFLICT (channel_id) DO UPDATE SET last_notification_id = excluded.last_notification_id""",
        channel_id=channel_id,
        rows=compose_json([vars(request) for request in requests]),
    )


def list_pending_requests(store: Database, channel_id: str) -> list[PendingRequest]:
    """Return the channel's requests that have no delivery, in delivery order."""
    rows = store.fetch_all(
        """SELECT notification_id, event_id::text, "group", unit, body
           FROM webhook_requests AS requests
           JOIN notifications ON notifications.id = notification_id JOIN alerts ON alerts.id = alert_id
           WHERE channel_id = {channel_id} AND NOT EXISTS (
               SELECT FROM deliveries WHERE notification_id = requests.notification_id AND delivery_id = {channel_id}
           )
           ORDER BY requests.id""",
        channel_id=channel_id,
    )
    return [
        PendingRequest(row.notification_id, row.event_id, AlertSubject.from_columns(row.group, row.unit), row.body)
        for row in rows
    ]


def _build_change(row: Any) -> AlertChange:
    values = row._asdict()
    values["subject"] = AlertSubject.from_columns(values.pop("group"), values.pop("unit"))
    return AlertChange(**values | {"reason": NotificationReason(row.reason), "severity": Severity(row.severity)})
