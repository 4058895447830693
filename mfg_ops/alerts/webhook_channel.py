"""A channel that sends signed requests according to the Standard Webhooks specification."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus
from http.client import HTTP_PORT, HTTPS_PORT
from urllib.parse import urlsplit

import requests
from pydantic import SecretStr
from standardwebhooks import Webhook
from urllib3.exceptions import HTTPError

from mfg_ops import __version__
from mfg_ops.alerts.log_filter import suppress_library_logs
from mfg_ops.alerts.routing import Route
from mfg_ops.alerts.transport import TIMEOUT_SECONDS, check_tcp_connection, compute_delivery_id, iter_attempts

# These client errors concern the connection or the credentials, and not the content of one request.
ENDPOINT_ERROR_STATUSES = (
    HTTPStatus.UNAUTHORIZED,
    HTTPStatus.FORBIDDEN,
    HTTPStatus.REQUEST_TIMEOUT,
    HTTPStatus.GONE,
    HTTPStatus.TOO_MANY_REQUESTS,
)


@dataclass(frozen=True)
class WebhookFailure:
    """The cause of a failed request, without the URL. `is_rejection` means that other events may still be accepted."""

    description: str
    is_rejection: bool = False


@dataclass(frozen=True)
class WebhookChannel:
    """The `webhook` entries of `alerts.to` that have one URL. Each request has a signature for each of `secrets`."""

    config_key: str
    url: SecretStr
    secrets: Sequence[SecretStr]
    route: Route

    @property
    def id(self) -> str:
        """The digest of the URL, under which the channel's requests, deliveries and failure state are stored."""
        return compute_delivery_id(f"webhook {self.url.get_secret_value()}")

    def check_connection(self) -> None:
        """Open a TCP connection to the server without sending a request."""
        parts = urlsplit(self.url.get_secret_value())
        default_port = HTTPS_PORT if parts.scheme == "https" else HTTP_PORT
        check_tcp_connection(self.config_key, parts.hostname or "", parts.port or default_port)

    def deliver_event(self, event_id: str, body: str) -> WebhookFailure | None:
        """Send one event with retries. Return the last failure, or None if the event was accepted."""
        failure = None
        for _ in iter_attempts(TIMEOUT_SECONDS):
            failure = self.send_event(event_id, body)
            if failure is None or failure.is_rejection:
                break
        return failure

    @suppress_library_logs()
    def send_event(self, event_id: str, body: str) -> WebhookFailure | None:
        """Sign and send one event without retries. Return None if the response has a 2xx status."""
        now = datetime.now(UTC)
        signatures = [Webhook(secret.get_secret_value()).sign(event_id, now, body) for secret in self.secrets]
        headers = {
            "Content-Type": "application/json",
            "User-Agent": f"mfg-ops/{__version__}",
            "webhook-id": event_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": " ".join(signatures),
        }
        url = self.url.get_secret_value()
        try:
            # With `stream`, the response body is not read.
            with requests.post(
                url, body.encode(), headers=headers, timeout=TIMEOUT_SECONDS, allow_redirects=False, stream=True
            ) as response:
                status = response.status_code
        except (requests.RequestException, HTTPError, ValueError) as error:  # The error's message quotes the URL.
            return WebhookFailure(f"no response: {type(error).__name__}")
        if HTTPStatus.OK <= status < HTTPStatus.MULTIPLE_CHOICES:
            return None
        if status < HTTPStatus.BAD_REQUEST:
            return WebhookFailure(f"HTTP status {status}; redirects are not followed")
        is_rejection = status < HTTPStatus.INTERNAL_SERVER_ERROR and status not in ENDPOINT_ERROR_STATUSES
        return WebhookFailure(f"HTTP status {status}", is_rejection)
