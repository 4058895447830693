"""The channels of a config, the Apprise channel and its recipients, and the heartbeat request.

A channel's URL is a secret, so it must not appear in a log, an error message or the store.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from http import HTTPStatus
from http.client import HTTP_PORT, HTTPS_PORT
from typing import Any

import requests
from apprise import Apprise, NotifyFormat, NotifyType
from apprise.conversion import convert_between
from apprise.plugins.email import NotifyEmail
from pydantic import SecretStr

from mfg_ops.alerts.apprise_services import create_service, split_service
from mfg_ops.alerts.formatting import format_message, get_status_label
from mfg_ops.alerts.log_filter import suppress_library_logs
from mfg_ops.alerts.routing import Route
from mfg_ops.alerts.transport import TIMEOUT_SECONDS, check_tcp_connection, compute_delivery_id, iter_attempts
from mfg_ops.alerts.webhook_channel import WebhookChannel
from mfg_ops.config import PlantConfig
from mfg_ops.enums import NotificationReason, Severity
from mfg_ops.errors import UsageError
from mfg_ops.store.repositories.outbox import Notification

NOTIFY_TYPES: dict[str, NotifyType] = {
    Severity.CRITICAL: NotifyType.FAILURE,
    Severity.WARNING: NotifyType.WARNING,
    NotificationReason.RESOLVED: NotifyType.SUCCESS,
}

# The Apprise services whose URL names the server, and which deliver the text unchanged.
GENERIC_SERVICE_NAMES = ("JSON", "XML", "Form", "E-Mail")
# Chat services parse @name, <!channel> and <url|label> as markup even in plain text.
MARKUP_HOMOGLYPHS = str.maketrans("@<>", "\uff20\u2039\u203a")


@dataclass(frozen=True)
class Recipient:
    """One address, phone number or chat of a channel. A channel without separate targets has one recipient.

    Attributes
    ----------
    id : str
        The digest under which deliveries are stored.
    label : str
        The name for error messages. It contains no credential.
    service : apprise.NotifyBase
        The Apprise service that sends to this recipient only.
    """

    id: str
    label: str
    service: Any = field(repr=False)

    def deliver(self, notifications: Sequence[Notification]) -> bool:
        """Send `notifications`, most urgent first, as one message with retries, and return whether it was accepted."""
        title, body = format_message(notifications, self._fits_size_limit)
        timeout_seconds = min(*self.service.request_timeout, TIMEOUT_SECONDS)
        status_label = get_status_label(notifications[0])
        return any(self.send(title, body, status_label) for _ in iter_attempts(timeout_seconds))

    @suppress_library_logs()
    def send(self, title: str, body: str, status_label: str = Severity.INFO) -> bool:
        """Send one message without retries, and return whether it was accepted."""
        notify_type = NOTIFY_TYPES.get(status_label, NotifyType.INFO)
        client = Apprise([self.service])
        return bool(client.notify(self._escape_markup(body), title, notify_type, body_format=NotifyFormat.TEXT))

    def _escape_markup(self, text: str) -> str:
        return text if _is_generic_service(self.service) else text.translate(MARKUP_HOMOGLYPHS)

    def _fits_size_limit(self, title: str, body: str) -> bool:
        """Return whether the message is within the service's limits on length and line count, where 0 is no limit.

        The length includes the title and is counted in bytes, as the strictest services count it.
        """
        text = f"{title}\r\n{self._escape_markup(body)}"
        converted_text = convert_between(NotifyFormat.TEXT, self.service.resolve_format(NotifyFormat.TEXT), text)
        is_too_long = 0 < self.service.body_maxlen < len(converted_text.encode())
        has_too_many_lines = 0 < self.service.body_max_line_count <= body.count("\n")
        return not is_too_long and not has_too_many_lines


@dataclass(frozen=True)
class AppriseChannel:
    """The `url` entries of `alerts.to` that have one URL. `config_key`, such as "alerts.to.0", names it in errors."""

    config_key: str
    url: SecretStr
    route: Route

    @property
    def id(self) -> str:
        """The digest of the URL, under which the channel's deliveries and its failure state are stored."""
        return compute_delivery_id(self.url.get_secret_value())

    @cached_property
    def service(self) -> Any:
        """The Apprise service for the URL. An invalid URL raises `UsageError`."""
        service = create_service(self.url.get_secret_value())
        if service is None:
            raise UsageError(
                f"{self.config_key}: this is not a valid Apprise URL. "
                "A plain webhook is written json://HOST/PATH, or jsons://HOST/PATH for HTTPS. "
                'For signed events, use the keys "webhook" and "secret".'
            )
        return service

    @cached_property
    @suppress_library_logs()
    def recipients(self) -> list[Recipient]:
        """The recipients. An id does not depend on the URL's other targets, so editing those repeats no delivery."""
        services = split_service(self.url.get_secret_value(), self.service)
        if not services:
            return [Recipient(self.id, self.config_key, self.service)]
        account_id = self.service.url_id() or self.id
        recipients = []
        for target_number, (target, service) in enumerate(services.items(), start=1):
            # A target other than a mail address can be a credential, such as an ntfy topic or a device token.
            target_name = target if isinstance(service, NotifyEmail) else f"target {target_number}"
            label = f"{self.config_key} ({target_name})" if len(services) > 1 else self.config_key
            recipients.append(Recipient(compute_delivery_id(f"{account_id} {target}"), label, service))
        return recipients

    def check_connection(self) -> None:
        """Validate the URL and, for a webhook or a mail server, open a TCP connection without sending a message."""
        service = self.service
        if not _is_generic_service(service):
            return
        host = getattr(service, "smtp_host", None) or service.host
        port = service.port or (HTTPS_PORT if service.secure else HTTP_PORT)
        check_tcp_connection(self.config_key, host, port)

    def send(self, title: str, body: str) -> list[Recipient]:
        """Send one message to each recipient without retries, and return the recipients for which it failed."""
        return [recipient for recipient in self.recipients if not recipient.send(title, body)]


type Channel = AppriseChannel | WebhookChannel


def build_channels(config: PlantConfig) -> list[Channel]:
    """Return the channels of `alerts.to`. The entries with one URL form one channel, with the key of the first."""
    indices_by_address: dict[tuple[SecretStr | None, SecretStr | None], list[int]] = {}
    for index, entry in enumerate(config.alerts.to):
        indices_by_address.setdefault((entry.url, entry.webhook), []).append(index)

    channels: list[Channel] = []
    for (url, webhook_url), indices in indices_by_address.items():
        config_key = f"alerts.to.{indices[0]}"
        route = Route([config.alerts.to[index] for index in indices], config)
        if url is not None:
            channels.append(AppriseChannel(config_key, url, route))
        elif webhook_url is not None:
            secrets = list(dict.fromkeys(entry.secret for entry in route.entries if entry.secret))
            channels.append(WebhookChannel(config_key, webhook_url, secrets, route))
    return channels


def validate_channel_urls(config: PlantConfig) -> None:
    """Raise `UsageError` if a `url` of `alerts.to` is not a valid Apprise URL."""
    for channel in build_channels(config):
        if isinstance(channel, AppriseChannel):
            channel.service  # noqa: B018  (The property parses the URL.)


@suppress_library_logs()
def send_heartbeat(url: SecretStr) -> str:
    """Request `url` and describe the result. Only a 2xx status is a success: a redirect may lead to a login page."""
    try:
        response = requests.get(url.get_secret_value(), timeout=TIMEOUT_SECONDS, allow_redirects=False)
    except requests.RequestException:
        return "alerts.heartbeat did not respond"
    if HTTPStatus.OK <= response.status_code < HTTPStatus.MULTIPLE_CHOICES:
        return "heartbeat sent"
    remedy = "Redirects are not followed: use the final URL" if response.is_redirect else "Check the URL"
    return f"alerts.heartbeat failed with HTTP status {response.status_code}. {remedy}"


def _is_generic_service(service: Any) -> bool:
    return str(service.service_name) in GENERIC_SERVICE_NAMES
