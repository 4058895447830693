"""Read access to MLflow: through its server, or through the database and the files of a stopped embedded server."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from mlflow.entities import LoggedModel, Run, ViewType
from mlflow.store.model_registry.rest_store import RestStore as RegistryRestStore
from mlflow.store.tracking.rest_store import RestStore as TrackingRestStore
from mlflow.utils.credentials import get_default_host_creds

from mfg_ops.registry.entities import StoppedServer

PROXIED_ARTIFACT_ROOT = "mlflow-artifacts:/"


@dataclass(frozen=True)
class RegistryReader:
    """MLflow's tracking store and model registry store. Their REST and SQL implementations have the same methods."""

    runs: Any
    models: Any
    artifact_directory: Path | None = None

    @classmethod
    def connect_to_server(cls, url: str) -> Self:
        """Return a reader that sends its requests to the server at `url`."""
        get_credentials = partial(get_default_host_creds, url)
        return cls(TrackingRestStore(get_credentials), RegistryRestStore(get_credentials))

    @classmethod
    def connect_to_database(cls, server: StoppedServer) -> Self:
        """Return a reader of the data of `server`, which remains valid after the server has started."""
        from mfg_ops.registry.sql_stores import RegistrySqlStore, TrackingSqlStore

        runs = TrackingSqlStore(server.database_url, PROXIED_ARTIFACT_ROOT)
        return cls(runs, RegistrySqlStore(server.database_url), server.artifact_directory)

    def search_runs(self, experiment_id: str, filter_string: str) -> list[Run]:
        """Return the first page of the runs that are not deleted and match `filter_string`."""
        return self.runs.search_runs([experiment_id], filter_string, ViewType.ACTIVE_ONLY)

    def list_logged_models(self, run: Run) -> list[LoggedModel]:
        """Return the models of `run`, in the order in which they were logged."""
        models = self.runs.search_logged_models([run.info.experiment_id], f"source_run_id = '{run.info.run_id}'")
        return sorted(models, key=lambda model: model.creation_timestamp)

    def find_local_directory(self, artifact_uri: str) -> Path | None:
        """Return the directory of `artifact_uri`, or None if only a server can resolve it."""
        if self.artifact_directory is None or not artifact_uri.startswith(PROXIED_ARTIFACT_ROOT):
            return None
        return self.artifact_directory / artifact_uri.removeprefix(PROXIED_ARTIFACT_ROOT).lstrip("/")
