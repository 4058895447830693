"""The MLflow authentication provider that logs in to an embedded server."""

from collections.abc import Callable
from functools import cache

from mlflow.tracking.request_auth.abstract_request_auth_provider import RequestAuthProvider
from mlflow.tracking.request_auth.registry import _request_auth_provider_registry
from requests import PreparedRequest

from mfg_ops.registry.settings import AUTH_PROVIDER_NAME, client_settings


class EmbeddedAuthProvider(RequestAuthProvider):
    """Adds the embedded server's login to requests.

    It takes precedence over MLFLOW_TRACKING_PASSWORD, MLFLOW_TRACKING_TOKEN, ~/.mlflow/credentials and ~/.netrc.
    """

    def get_name(self) -> str:
        return AUTH_PROVIDER_NAME

    def get_auth(self) -> Callable[[PreparedRequest], PreparedRequest]:
        return client_settings.authenticate_request


@cache
def register_auth_provider() -> None:
    """Register the provider directly. An entry point would load mfg-ops into every program that imports MLflow."""
    _request_auth_provider_registry.register(EmbeddedAuthProvider)
