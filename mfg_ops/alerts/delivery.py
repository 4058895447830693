"""Delivery of the outbox's pending notifications to every recipient."""

import logging
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime

from mfg_ops.alerts.channels import AppriseChannel, Channel, Recipient
from mfg_ops.alerts.webhook_channel import WebhookChannel
from mfg_ops.alerts.webhook_delivery import enqueue_requests, send_pending_requests
from mfg_ops.errors import ServiceError
from mfg_ops.store.database import Database
from mfg_ops.store.repositories import alerts, outbox
from mfg_ops.store.repositories.outbox import Notification

CONNECTIONS_PER_CHANNEL = 3  # Mail servers limit the concurrent connections of one client.

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Message:
    """The pending notifications of one recipient, which are sent as one message."""

    channel: AppriseChannel
    recipient: Recipient
    notifications: Sequence[Notification]


def deliver_notifications(store: Database, channels: Sequence[Channel], now: datetime) -> int:
    """Send the pending notifications, and return the number of accepted messages.

    An Apprise recipient gets one message, and a webhook one request for each event. If one is not accepted,
    `ServiceError` is raised after the other channels have been served. Its notifications stay pending.
    """
    apprise_channels = [channel for channel in channels if isinstance(channel, AppriseChannel)]
    webhook_channels = [channel for channel in channels if isinstance(channel, WebhookChannel)]
    for webhook_channel in webhook_channels:
        enqueue_requests(store, webhook_channel, now)
    messages = _list_pending_messages(store, apprise_channels, now)

    # The threads share the connection, which psycopg2 serializes. None of them opens a transaction.
    with ThreadPoolExecutor(max(len(webhook_channels), 1)) as pool:
        webhook_futures = [pool.submit(send_pending_requests, store, channel) for channel in webhook_channels]
        failed_messages = _send_messages(store, messages)
    _record_channel_states(store, apprise_channels, messages, failed_messages)

    accepted_count = len(messages) - len(failed_messages)
    failure_labels = [message.recipient.label for message in failed_messages]
    for webhook_channel, future in zip(webhook_channels, webhook_futures, strict=True):
        result = future.result()
        accepted_count += result.accepted_count
        outbox.set_channel_failing(store, webhook_channel.id, result.error is not None)
        if result.error:
            failure_labels.append(f"{webhook_channel.config_key} ({result.error})")

    if failure_labels:
        raise ServiceError(
            f"{', '.join(sorted(failure_labels))}: the message was not accepted. Check the URL and its server with "
            "`mfg-ops test-alert`. The notifications stay pending, and each later run retries them."
        )
    return accepted_count


def _record_channel_states(
    store: Database,
    channels: Sequence[AppriseChannel],
    messages: Sequence[_Message],
    failed_messages: Sequence[_Message],
) -> None:
    """Record the notifications that all recipients of a channel have received, and whether the channel is failing."""
    for channel in channels:
        outbox.record_complete_deliveries(store, channel.id, [recipient.id for recipient in channel.recipients])
    failed_channel_ids = {message.channel.id for message in failed_messages}
    for channel_id in {message.channel.id for message in messages}:
        outbox.set_channel_failing(store, channel_id, channel_id in failed_channel_ids)


def _list_pending_messages(store: Database, channels: Sequence[AppriseChannel], now: datetime) -> list[_Message]:
    open_alerts = alerts.list_open_alerts(store)
    messages = []
    for channel in channels:
        open_alert_ids = channel.route.select_alert_ids(open_alerts, now)
        for recipient in channel.recipients:
            notifications = outbox.list_pending_notifications(store, [channel.id, recipient.id], open_alert_ids)
            if notifications:
                messages.append(_Message(channel, recipient, notifications))
    return messages


def _send_messages(store: Database, messages: Sequence[_Message]) -> list[_Message]:
    """Send `messages` concurrently, record each delivery as soon as it succeeds, and return the failed messages.

    Each channel has its own thread pool, so that an unresponsive channel does not delay the others.
    """
    failed_messages = []
    with ExitStack() as exit_stack:
        pools = {
            channel_id: exit_stack.enter_context(ThreadPoolExecutor(CONNECTIONS_PER_CHANNEL))
            for channel_id in {message.channel.id for message in messages}
        }
        messages_by_future: dict[Future[bool], _Message] = {
            pools[message.channel.id].submit(message.recipient.deliver, message.notifications): message
            for message in messages
        }
        for future in as_completed(messages_by_future):
            message = messages_by_future[future]
            if future.result():
                notification_ids = [notification.id for notification in message.notifications]
                outbox.record_delivery(store, message.recipient.id, notification_ids)
                logger.info("Delivered %d notification(s) to %s", len(message.notifications), message.recipient.label)
            else:
                failed_messages.append(message)
    return failed_messages
