"""The timeouts, the retry policy, the delivery ids and the connection check that all channel types share."""

import hashlib
import socket
import time
from collections.abc import Iterator
from urllib.request import getproxies

from mfg_ops.errors import ServiceError

TIMEOUT_SECONDS = 30  # For a connection and for each response, unless an Apprise URL sets `cto` or `rto`.
RETRY_DELAYS_SECONDS = (0, 0.5, 2)  # The delay before each delivery attempt of one run.
CONNECTION_CHECK_TIMEOUT_SECONDS = 5
DELIVERY_ID_LENGTH = 16


def iter_attempts(timeout_seconds: float) -> Iterator[None]:
    """Yield once for each delivery attempt, after its delay. An attempt that lasts `timeout_seconds` is the last."""
    for delay_seconds in RETRY_DELAYS_SECONDS:
        time.sleep(delay_seconds)
        started_at = time.monotonic()
        yield
        if time.monotonic() - started_at >= timeout_seconds:
            return  # The server may still be processing the message, so an immediate retry could duplicate it.


def compute_delivery_id(text: str) -> str:
    """Return the digest that represents the secret address `text` in the store."""
    return hashlib.sha256(text.encode()).hexdigest()[:DELIVERY_ID_LENGTH]


def check_tcp_connection(config_key: str, host: str, port: int) -> None:
    """Raise `ServiceError` if no TCP connection to `host` and `port` can be opened.

    The check is skipped if an HTTP proxy is configured, because a direct connection may be blocked.
    """
    if not getproxies().keys().isdisjoint({"http", "https"}):
        return
    try:
        socket.create_connection((host, port), timeout=CONNECTION_CHECK_TIMEOUT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise ServiceError(f"{config_key}: {host}:{port} cannot be reached ({error}). Check the URL.") from None
