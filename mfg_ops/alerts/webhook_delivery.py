"""Routing of the outbox's notifications to a webhook channel, and their delivery as one request each, in order."""

import logging
import time
from dataclasses import dataclass
from datetime import datetime

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.alerts.formatting import sanitize_text
from mfg_ops.alerts.routing import Route, get_unit_config
from mfg_ops.alerts.webhook_channel import WebhookChannel
from mfg_ops.alerts.webhook_payload import EventType, format_payload
from mfg_ops.enums import NotificationReason, Severity
from mfg_ops.store.database import Database
from mfg_ops.store.repositories import alerts, forecasts, outbox, webhook_requests
from mfg_ops.store.repositories.webhook_requests import AlertChange, WebhookRequest

MAX_DELIVERY_SECONDS = 300  # For each channel and run. The next run sends the remaining requests.

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class WebhookDeliveryResult:
    """The number of accepted requests, and the description of the first failure, if any."""

    accepted_count: int
    error: str | None


def enqueue_requests(store: Database, channel: WebhookChannel, now: datetime) -> None:
    """Store a request for each unrouted notification that `channel` receives."""
    groups = channel.route.config.filters
    with store.open_transaction():
        alerts.lock_alerts(store)  # No notification with an id below the new cursor can commit later.
        changes = webhook_requests.list_unrouted_changes(store, channel.id, now)
        max_severities: dict[int, Severity] = {}
        for event in webhook_requests.list_routed_events(store, channel.id, {change.alert_id for change in changes}):
            _track_event(max_severities, event.alert_id, EventType(event.event_type), Severity(event.severity))

        routed_changes = []
        for change in changes:
            event_type = select_event_type(change, channel.route, max_severities.get(change.alert_id))
            if event_type is not None:
                _track_event(max_severities, change.alert_id, event_type, change.severity)
                routed_changes.append((event_type, change))

        routed_groups = {change.subject.group for _, change in routed_changes if change.subject.group}
        forecasts_by_subject = {
            AlertSubject.for_unit(forecast.group, forecast.unit): forecast
            for forecast in forecasts.list_latest_forecasts(store, routed_groups)
        }
        requests = []
        for event_type, change in routed_changes:
            unit_config = get_unit_config(groups, change.subject)
            body = format_payload(event_type, change, unit_config, forecasts_by_subject.get(change.subject))
            requests.append(WebhookRequest(change.notification_id, event_type, change.severity, body))
        webhook_requests.add_requests(store, channel.id, requests)


def select_event_type(change: AlertChange, route: Route, max_severity: Severity | None) -> EventType | None:
    """Return the type under which a channel receives `change`, or None if it does not receive it.

    `max_severity` is the highest severity of the alert's earlier events on this channel, or None if the alert is not
    open there. Each channel therefore gets `alert.raised` first and `alert.resolved` last, whatever its route omits.
    """
    if change.reason == NotificationReason.RESOLVED:
        return None if max_severity is None else EventType.RESOLVED
    if change.is_silenced or not route.matches_alert(change.subject, change.kind, change.severity):
        return None
    if max_severity is None:
        return EventType.RAISED
    return EventType.ESCALATED if change.severity.rank > max_severity.rank else EventType.REMINDED


def send_pending_requests(store: Database, channel: WebhookChannel) -> WebhookDeliveryResult:
    """Send the pending requests one at a time, and record each delivery before the next request.

    A rejected request blocks the later requests of its subject. Any other failure blocks all later requests.
    """
    deadline = time.monotonic() + MAX_DELIVERY_SECONDS
    accepted_count = 0
    errors = []
    blocked_subjects = set()
    for request in webhook_requests.list_pending_requests(store, channel.id):
        if request.subject in blocked_subjects:
            continue
        failure = channel.deliver_event(request.event_id, request.body)
        if failure is None:
            outbox.record_delivery(store, channel.id, [request.notification_id])
            accepted_count += 1
        elif failure.is_rejection:
            errors.append(f"{failure.description} for {sanitize_text(request.subject.name)}")
            blocked_subjects.add(request.subject)
        else:
            errors.append(failure.description)
            break
        if time.monotonic() >= deadline:
            logger.warning("Delivery to %s stopped after %d s", channel.config_key, MAX_DELIVERY_SECONDS)
            break
    if accepted_count:
        logger.info("Delivered %d event(s) to %s", accepted_count, channel.config_key)
    return WebhookDeliveryResult(accepted_count, next(iter(errors), None))


def _track_event(max_severities: dict[int, Severity], alert_id: int, event_type: EventType, severity: Severity) -> None:
    """Update `max_severities`, which has an entry for each alert that is open on the channel."""
    if event_type == EventType.RESOLVED:
        del max_severities[alert_id]
    elif event_type != EventType.REMINDED:
        max_severities[alert_id] = severity
