"""A plant's config together with access to its source database, its store and its model registry."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from mfg_ops.config import PlantConfig
from mfg_ops.config.redaction import get_url_passwords, redact_quoted_urls
from mfg_ops.errors import ServiceError
from mfg_ops.registry.entities import StoppedServer
from mfg_ops.store.database import Database
from mfg_ops.store.migrate import open_store
from mfg_ops.store.source import open_source

if TYPE_CHECKING:
    from mfg_ops.registry.client import Registry

REDACTED = "***"


class Services(Protocol):
    """A provider of the URLs of a plant's servers."""

    def get_url(self, service_name: str) -> str:
        """Return the URL of "source", "store" or "mlflow". An embedded server is started if it is not running."""


@dataclass(frozen=True)
class PlantContext:
    """The config of one plant, and a factory for connections to its servers."""

    config: PlantConfig
    services: Services
    find_stopped_mlflow: Callable[[], StoppedServer | None] = lambda: None

    def open_source(self) -> AbstractContextManager[Database]:
        """Open a connection to the source database."""
        return open_source(self.services.get_url("source"))

    def open_store(self) -> AbstractContextManager[Database]:
        """Open a connection to the store, and apply its pending migrations."""
        return open_store(self.services.get_url("store"))

    @contextmanager
    def open_registry(self) -> Iterator[Registry]:
        """Open an MLflow client. A `ServiceError` in the block is raised again with its secrets redacted."""
        from mfg_ops.registry.client import open_registry  # MLflow is slow to import.

        try:
            with open_registry(self.find_stopped_mlflow() or self.services.get_url("mlflow")) as registry:
                yield registry
        except ServiceError as error:
            raise ServiceError(self.redact_secrets(str(error))) from None

    def redact_secrets(self, text: str) -> str:
        """Replace the config's alert secrets and server passwords in `text`, because libraries quote them in errors."""
        for secret in self.config.alerts.secret_values:
            text = text.replace(secret.get_secret_value(), REDACTED)
        server_urls = [self.config.source, self.config.store, self.config.mlflow]
        for url in filter(None, server_urls):
            for password in get_url_passwords(url):
                text = text.replace(f":{password}@", f":{REDACTED}@")
        return redact_quoted_urls(text)
