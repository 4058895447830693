"""Starting the embedded services on demand, and stopping them when no command uses them."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Self

from mfg_ops.config import PlantConfig, load_config
from mfg_ops.context import PlantContext
from mfg_ops.embedded import airflow, mlflow
from mfg_ops.embedded.daemon import defer_signals
from mfg_ops.embedded.postgres import PostgresService
from mfg_ops.embedded.retention import apply_log_retention
from mfg_ops.embedded.service import Service
from mfg_ops.embedded.state_directory import LOOPBACK_HOST, PRIVATE_FILE_MODE, StateDirectory
from mfg_ops.registry.entities import StoppedServer


class EmbeddedServices:
    """The Postgres, MLflow and Airflow of one home directory.

    A service runs while a command uses it, or from `mfg-ops up` until `mfg-ops down`. Each command holds a lease, which
    is a shared file lock, on the services that it has acquired. Leaving the context releases the leases, and stops each
    service that has no other lease and that `start_persistent` has not marked as persistent.
    """

    def __init__(self, config: PlantConfig, config_path: Path, home: StateDirectory | None = None) -> None:
        self.config = config
        self.home = home or StateDirectory.from_config_path(config_path)
        self.postgres = PostgresService(self.home)
        self.mlflow = mlflow.MlflowService(self.home, self.postgres)
        self.airflow = airflow.AirflowService(self.home, self.postgres, config_path)
        self._shutdown_order = (self.airflow, self.mlflow, self.postgres)
        self._leases: dict[Service, IO[str]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self.home.path.exists():
            return
        with defer_signals():
            for lease in self._leases.values():
                lease.close()
            self._leases.clear()
            for service in self._shutdown_order:
                if self._get_persistence_marker(service).exists() or self._is_leased(service):
                    continue
                with self.home.hold_lock(service.name):
                    # Another command may have acquired the service while this one waited for the lock.
                    if not self._is_leased(service):
                        service.stop()

    def get_url(self, service_name: str) -> str:
        """Return the URL of "source", "store" or "mlflow". An embedded service is started first."""
        if not self._get_external_url(service_name):
            self.acquire(self.mlflow if service_name == "mlflow" else self.postgres)
        return self.get_url_without_starting(service_name)

    def get_url_without_starting(self, service_name: str) -> str:
        """Return the URL of "source", "store" or "mlflow". That of an embedded service includes its credentials."""
        external_url = self._get_external_url(service_name)
        if external_url:
            return external_url
        if service_name == "mlflow":
            return self.mlflow.get_login_url()
        return self.postgres.get_url(service_name)

    def find_stopped_mlflow(self) -> StoppedServer | None:
        """Return the embedded MLflow if its data can be read without starting it. Postgres is then started."""
        if self._get_external_url("mlflow") or not self.mlflow.is_stopped_and_current():
            return None
        self.acquire(self.postgres)
        database_url = self.postgres.get_url("mlflow", "postgresql+psycopg2")
        return StoppedServer(database_url, self.mlflow.artifact_directory, lambda: self.get_url("mlflow"))

    def acquire(self, *services: Service) -> None:
        """Lease `services` and Postgres until the context exits, and wait until they are healthy.

        Services that are not running start concurrently. ServiceError is raised if one fails to start, or has exited
        since an earlier call.
        """
        if any(service is not self.postgres for service in services):
            self.acquire(self.postgres)
        _exclude_loopback_from_proxy()
        for service in services:
            if service in self._leases:
                continue
            with self.home.hold_lock(service.name):
                self._leases[service] = self.home.open_lock_file(_get_lease_file_name(service))
                fcntl.flock(self._leases[service], fcntl.LOCK_SH)
                if not service.is_running():
                    self._get_persistence_marker(service).unlink(missing_ok=True)
                    service.start()
        for service in services:
            service.wait_until_healthy()

    def list_servers(self) -> list[Service]:
        """Return the embedded HTTP servers that the config needs: Airflow, and MLflow unless it is external."""
        if self._get_external_url("mlflow"):
            return [self.airflow]
        return [self.mlflow, self.airflow]

    def start_persistent(self, db_only: bool = False) -> None:
        """Start the services, or only Postgres, and keep them running until `stop_all` is called."""
        self.rotate_logs()
        _exclude_loopback_from_proxy()
        if db_only:
            self.acquire(self.postgres)
        else:
            self._stop_unauthenticated_servers()
            self.acquire(*self.list_servers())
        for service in self._leases:
            self._get_persistence_marker(service).touch(PRIVATE_FILE_MODE)

    def stop_all(self) -> list[str]:
        """Stop every service of the home, even if a command uses it. Return the names of those that were running."""
        if not self.home.path.exists():
            return []
        stopped_names = []
        with defer_signals():
            for service in self._shutdown_order:
                with self.home.hold_lock(service.name):
                    if any(daemon.is_running() for daemon in service.daemons):
                        stopped_names.append(service.name)
                    service.stop()
                    self._get_persistence_marker(service).unlink(missing_ok=True)
        return stopped_names

    def rotate_logs(self) -> None:
        """Apply `keep_days` to the home's logs, at most once a day."""
        if self.airflow.config_path.exists():  # Without the config file, this home's keep_days is unknown.
            apply_log_retention(self.home, self.config.keep_days)

    def get_connection_variables(self) -> dict[str, str]:
        """Return the URLs, usernames and passwords that `mfg-ops env` prints, by environment variable name."""
        variables = {
            "MFG_OPS_SOURCE_URL": self.get_url_without_starting("source"),
            "MFG_OPS_STORE_URL": self.get_url_without_starting("store"),
            "MLFLOW_TRACKING_URI": self.get_url_without_starting("mlflow"),
            "AIRFLOW_URL": f"http://{self.airflow.address}",
            "AIRFLOW_USER": airflow.ADMIN_USERNAME,
            "AIRFLOW_PASSWORD": self.airflow.get_password(),
            "AIRFLOW_VIEWER_PASSWORD": self.airflow.get_password(airflow.VIEWER_USERNAME),
            "MFG_OPS_API_URL": f"http://{self.airflow.address}/plant/api",
            "MFG_OPS_API_TOKEN": self.airflow.get_api_token(),
        }
        if not self._get_external_url("store"):
            variables["MFG_OPS_READER_URL"] = self.postgres.get_reader_url()
        # The embedded MLflow's credentials are separate from its URI, which is displayed. With an external MLflow, the
        # same variables hold the user's own credentials, and must not be overwritten.
        if not self._get_external_url("mlflow"):
            variables["MLFLOW_TRACKING_URI"] = f"http://{self.mlflow.address}"
            variables["MLFLOW_TRACKING_USERNAME"] = mlflow.ADMIN_USERNAME
            variables["MLFLOW_TRACKING_PASSWORD"] = self.mlflow.get_password()
        return variables

    def _stop_unauthenticated_servers(self) -> None:
        """Stop an MLflow that release 0.1.0 started without authentication.

        Airflow is stopped too, because its scheduler has loaded code that does not log in to MLflow.
        """
        if self.mlflow.allows_anonymous_access():
            for server in (self.airflow, self.mlflow):
                with self.home.hold_lock(server.name):
                    server.stop()

    def _get_external_url(self, service_name: str) -> str | None:
        """Return the URL in the config, or else the deployment's default. None selects the embedded service."""
        configured_url = getattr(self.config, service_name)
        if configured_url:
            return configured_url.get_secret_value()
        return os.environ.get(f"MFG_OPS_DEFAULT_{service_name.upper()}")

    def _is_leased(self, service: Service) -> bool:
        return self.home.is_locked(_get_lease_file_name(service))

    def _get_persistence_marker(self, service: Service) -> Path:
        """Return the path of the file that exists from `mfg-ops up` until `mfg-ops down`."""
        return self.home.ensure_directory("run") / f"{service.name}.up"


@contextmanager
def open_plant(config_path: Path, required: bool = True) -> Iterator[PlantContext]:
    """Load the config, and yield a context whose embedded services start on first use.

    If `required` is False, a missing config file is treated as an empty config.
    """
    config = load_config(config_path, required=required)
    with EmbeddedServices(config, config_path) as services:
        services.rotate_logs()
        yield PlantContext(config, services, services.find_stopped_mlflow)


def _get_lease_file_name(service: Service) -> str:
    return f"{service.name}.users"


def _exclude_loopback_from_proxy() -> None:
    """Add the loopback address to NO_PROXY, because an HTTP proxy cannot reach this machine's loopback interface."""
    excluded_hosts = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
    if excluded_hosts == "*" or LOOPBACK_HOST in excluded_hosts.split(","):
        return
    for name in ("no_proxy", "NO_PROXY"):
        os.environ[name] = f"{excluded_hosts},{LOOPBACK_HOST}".lstrip(",")
