"""Listing, acknowledging and silencing alerts, and testing the notification channels."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING
from uuid import uuid4

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.config import PlantConfig
from mfg_ops.config.fields import parse_duration_days
from mfg_ops.context import PlantContext
from mfg_ops.enums import OperatorAction, Severity
from mfg_ops.errors import UsageError
from mfg_ops.services.subjects import resolve_alert_subject
from mfg_ops.steps.runner import get_effective_time
from mfg_ops.store.repositories import alerts
from mfg_ops.store.repositories.alerts import ActiveSilence, Alert, AlertEvent

if TYPE_CHECKING:
    from mfg_ops.alerts.channels import Channel

DEFAULT_EVENT_LIMIT = 1_000
TEST_MESSAGE_TITLE = "mfg-ops: test"
TEST_MESSAGE_BODY = "This is a test message. mfg-ops sends alerts to this channel."


@dataclass(frozen=True)
class OpenAlert:
    """An alert that is not resolved.

    Attributes
    ----------
    kind : str
        An `AlertKind`, or a value that a model kind defines.
    silenced_until : datetime or None
        The end of the subject's silence, or None if no silence is active.
    is_delivered : bool
        Whether at least one channel has a route that matches the alert, and all that do have received its
        latest notification.
    """

    subject: AlertSubject
    kind: str
    severity: Severity
    raised_at: datetime
    text: str
    acknowledged_at: datetime | None
    silenced_until: datetime | None
    is_delivered: bool


@dataclass(frozen=True)
class Acknowledgment:
    """The subject whose open alerts were acknowledged."""

    subject: AlertSubject


@dataclass(frozen=True)
class Silence:
    """The subject of a silence and its end time. `until` is None if the action ended a silence."""

    subject: AlertSubject
    until: datetime | None


@dataclass(frozen=True)
class RecipientTestResult:
    """Whether one recipient's server accepted the test message. `error` is the cause of a failure, if it is known."""

    label: str
    service_name: str
    is_accepted: bool
    error: str | None = None


def list_open_alerts(plant: PlantContext, subject: AlertSubject | None = None) -> list[OpenAlert]:
    """Return the open alerts of `subject`, or of all subjects if it is None, most urgent first."""
    channels = _build_channels(plant.config)
    with plant.open_store() as store:
        now = get_effective_time(store)
        stored_alerts = alerts.list_open_alerts(store)
    return [_build_open_alert(alert, channels, now) for alert in stored_alerts if subject in (None, alert.subject)]


def list_alert_events(
    plant: PlantContext, subject: AlertSubject | None = None, limit: int = DEFAULT_EVENT_LIMIT
) -> list[AlertEvent]:
    """Return the latest `limit` notifications and operator actions of `subject`, or of all subjects, newest first."""
    subject_filter = subject.to_columns() if subject else {}
    with plant.open_store() as store:
        return alerts.list_alert_events(store, limit=limit, timezone=plant.config.timezone, **subject_filter)


def acknowledge_alerts(plant: PlantContext, name: str, group: str | None, actor: str, reason: str) -> Acknowledgment:
    """Stop the reminders for the open alerts of subject `name`. An escalation or a resolution is still sent."""
    with plant.open_store() as store:
        subject = resolve_alert_subject(plant.config, store, name, group)
        if not any(alert.subject == subject for alert in alerts.list_open_alerts(store)):
            raise UsageError(f"{name} has no open alert. To suppress future alerts, use `mfg-ops silence`.")
        now = get_effective_time(store)
        alerts.record_operator_action(store, subject, now, OperatorAction.ACKNOWLEDGE, actor, reason)
    return Acknowledgment(subject)


def silence_alerts(
    plant: PlantContext, name: str, group: str | None, duration: str, actor: str, reason: str
) -> Silence:
    """Suppress the notifications of subject `name`, except resolutions.

    `duration` is a string such as "12h" or "7d". The value "0" ends an active silence.
    """
    if duration == "0":
        return end_silence(plant, name, group, actor, reason)
    try:
        days = parse_duration_days(duration)
    except ValueError as error:
        raise UsageError(f"Silence duration: {error}") from None
    with plant.open_store() as store:
        subject = resolve_alert_subject(plant.config, store, name, group)
        now = get_effective_time(store)
        until = now + timedelta(days=days)
        alerts.record_operator_action(store, subject, now, OperatorAction.SILENCE, actor, reason, until)
    return Silence(subject, until)


def list_silences(plant: PlantContext, subject: AlertSubject | None = None) -> list[ActiveSilence]:
    """Return the active silence of `subject`, or those of all subjects. A silenced subject may have no open alert."""
    with plant.open_store() as store:
        silences = alerts.list_active_silences(store, get_effective_time(store))
    return [silence for silence in silences if subject in (None, silence.subject)]


def end_silence(plant: PlantContext, name: str, group: str | None, actor: str, reason: str = "") -> Silence:
    """End the silence of subject `name`. Without an active silence, as after a double submit, nothing is recorded."""
    with plant.open_store() as store, store.open_transaction():
        alerts.lock_alerts(store)
        subject = resolve_alert_subject(plant.config, store, name, group)
        now = get_effective_time(store)
        if any(silence.subject == subject for silence in alerts.list_active_silences(store, now)):
            alerts.record_operator_action(store, subject, now, OperatorAction.SILENCE, actor, reason, now)
    return Silence(subject, None)


def send_test_message(plant: PlantContext) -> list[RecipientTestResult]:
    """Send a test message to all channels concurrently, and return the result for each recipient."""
    channels = _build_channels(plant.config)
    if not channels:
        raise UsageError("The config has no notification channel. Add a URL under alerts.to.")
    with ThreadPoolExecutor(len(channels)) as executor:
        return [result for results in executor.map(_test_channel, channels) for result in results]


def _test_channel(channel: Channel) -> list[RecipientTestResult]:
    from mfg_ops.alerts.webhook_channel import WebhookChannel
    from mfg_ops.alerts.webhook_payload import format_test_payload

    if isinstance(channel, WebhookChannel):
        failure = channel.send_event(str(uuid4()), format_test_payload(TEST_MESSAGE_BODY))
        error = failure.description if failure else None
        return [RecipientTestResult(channel.config_key, "Standard Webhooks", failure is None, error)]
    failed_recipients = channel.send(TEST_MESSAGE_TITLE, TEST_MESSAGE_BODY)
    service_name = str(channel.service.service_name)
    return [
        RecipientTestResult(recipient.label, service_name, is_accepted=recipient not in failed_recipients)
        for recipient in channel.recipients
    ]


def _build_channels(config: PlantConfig) -> list[Channel]:
    from mfg_ops.alerts.channels import build_channels  # Apprise is slow to import.

    return build_channels(config)


def _build_open_alert(alert: Alert, channels: Iterable[Channel], now: datetime) -> OpenAlert:
    """Add the delivery state to a stored alert, and drop a silence that has ended by `now`."""
    subscribed_channel_ids = {
        channel.id for channel in channels if channel.route.matches_alert(alert.subject, alert.kind, alert.severity)
    }
    return OpenAlert(
        subject=alert.subject,
        kind=alert.kind,
        severity=alert.severity,
        raised_at=alert.raised_at,
        text=alert.text,
        acknowledged_at=alert.acknowledged_at,
        silenced_until=alert.silenced_until if alert.is_silenced(now) else None,
        is_delivered=bool(subscribed_channel_ids) and subscribed_channel_ids <= set(alert.delivery_ids),
    )
