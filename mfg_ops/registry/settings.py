"""MLflow client settings that apply only while a registry is open.

MLflow reads its settings from environment variables on every call and has no per-client equivalent. The process may
be a user's Celery worker, so each variable is restored when the last registry closes.
"""

import logging
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

if TYPE_CHECKING:
    from requests import PreparedRequest

# Identifies the password of an embedded MLflow server, in a URL or in the environment.
EMBEDDED_PASSWORD_PREFIX = "mfg-ops-embedded-"
AUTH_PROVIDER_NAME = "mfg-ops-embedded"
PASSWORD_VARIABLE = "MLFLOW_TRACKING_PASSWORD"
# The user's own values take precedence over these.
DEFAULT_VARIABLES = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",  # With MLflow's default, each call to a dead server takes minutes.
}
# These replace the user's values, which describe another server. None unsets a variable.
EMBEDDED_OVERRIDES = {
    "MLFLOW_TRACKING_AUTH": AUTH_PROVIDER_NAME,
    "MLFLOW_TRACKING_AWS_SIGV4": None,
    "MLFLOW_TRACKING_CLIENT_CERT_PATH": None,
    "MLFLOW_TRACKING_SERVER_CERT_PATH": None,
    "MLFLOW_WORKSPACE": None,
}
MANAGED_VARIABLES = (*DEFAULT_VARIABLES, *EMBEDDED_OVERRIDES, PASSWORD_VARIABLE)


class ClientSettings:
    """The settings of all open registries. The web UI opens them from several threads at once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open_urls: list[str] = []
        self._user_environment: dict[str, str] = {}
        self._user_log_level = logging.NOTSET

    @contextmanager
    def apply_for_server(self, url: str) -> Iterator[str]:
        """Apply the settings for the server at `url`, and yield the URL to pass to MLflow.

        MLflow quotes that URL in errors and logs, so it excludes the embedded login, which
        `authenticate_request` adds.
        """
        with self._lock:
            if not self._open_urls:
                self._user_environment = dict(os.environ)
                self._user_log_level = logging.getLogger("mlflow").level
            self._open_urls.append(url)
            self._update_process_settings()
        try:
            yield _get_origin(url) if _has_embedded_login(url) else url
        finally:
            with self._lock:
                self._open_urls.remove(url)
                self._update_process_settings()

    def authenticate_request(self, request: PreparedRequest) -> PreparedRequest:
        """Add an embedded server's login to `request` only if it is addressed to that server."""
        from requests.auth import HTTPBasicAuth  # Every command imports this module, and few need `requests`.

        with self._lock:
            embedded_urls = [url for url in self._open_urls if _has_embedded_login(url)]
        for url in embedded_urls:
            if _get_origin(url) == _get_origin(request.url or ""):
                parts = urlsplit(url)
                return HTTPBasicAuth(parts.username or "", parts.password or "")(request)
        return request

    def _update_process_settings(self) -> None:
        """Set the environment and MLflow's log level for the open registries, or restore them if none is open."""
        variables: dict[str, str | None] = dict(self._user_environment)
        for url in self._open_urls:
            variables |= _get_overrides(url, self._user_environment)
        for name in MANAGED_VARIABLES:
            value = variables.get(name)
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        is_quiet = bool(self._open_urls) and "MLFLOW_LOGGING_LEVEL" not in self._user_environment
        logging.getLogger("mlflow").setLevel(logging.ERROR if is_quiet else self._user_log_level)


def has_embedded_password(environment: Mapping[str, str]) -> bool:
    """Return whether `environment` passes the password of an embedded server to MLflow clients."""
    return environment.get(PASSWORD_VARIABLE, "").startswith(EMBEDDED_PASSWORD_PREFIX)


def _get_overrides(url: str, user_environment: Mapping[str, str]) -> dict[str, str | None]:
    """Return the environment variables for a client of `url`. None means that the variable must be unset."""
    overrides: dict[str, str | None] = {
        name: user_environment.get(name, default) for name, default in DEFAULT_VARIABLES.items()
    }
    if _has_embedded_login(url):
        overrides |= EMBEDDED_OVERRIDES
    # A shell that has evaluated `mfg-ops env` holds an embedded password, which MLflow would send to any server.
    if has_embedded_password(user_environment):
        overrides[PASSWORD_VARIABLE] = None
    return overrides


def _has_embedded_login(url: str) -> bool:
    return (urlsplit(url).password or "").startswith(EMBEDDED_PASSWORD_PREFIX)


def _get_origin(url: str) -> str:
    """Return the scheme, host and port of `url`, without its credentials."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


client_settings = ClientSettings()
