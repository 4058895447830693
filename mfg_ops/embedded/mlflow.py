"""The embedded MLflow tracking server and model registry."""

import sys
from importlib import metadata
from pathlib import Path

from mfg_ops.embedded.daemon import Daemon
from mfg_ops.embedded.postgres import PostgresService
from mfg_ops.embedded.service import Service, build_environment
from mfg_ops.embedded.state_directory import LOOPBACK_HOST, StateDirectory, write_private_file
from mfg_ops.registry.settings import EMBEDDED_PASSWORD_PREFIX

ADMIN_USERNAME = "admin"
MLFLOW_COMMAND = [sys.executable, "-m", "mlflow"]
AUTH_CONFIG_FILE_NAME = "auth.ini"
AUTH_DATABASE_FILE_NAME = "auth.db"  # The path is relative to the server's working directory.
# Without the cache, every request hashes the password. The server invalidates an entry when its user changes.
AUTH_CONFIG = f"""[mlflow]
database_uri = sqlite:///{AUTH_DATABASE_FILE_NAME}
admin_username = {ADMIN_USERNAME}
default_permission = NO_PERMISSIONS
auth_cache_ttl_seconds = 86400
"""


class MlflowService(Service):
    """An MLflow server with basic authentication. Its metadata is in Postgres, and its artifacts are in the home."""

    name = "mlflow"

    def __init__(self, home: StateDirectory, postgres: PostgresService) -> None:
        super().__init__(home)
        self.postgres = postgres
        self.daemons = [Daemon(home, self.name)]

    @property
    def artifact_directory(self) -> Path:
        """The directory of the files of all runs and models."""
        return self.directory / "artifacts"

    def is_stopped_and_current(self) -> bool:
        """Return whether the server is not running, and its database is that of the installed MLflow version."""
        with self.home.hold_lock(self.name):  # A start holds the lock while it migrates the database.
            return not self.is_running() and self._read_previous_version() == metadata.version("mlflow")

    def get_password(self) -> str:
        return EMBEDDED_PASSWORD_PREFIX + self.home.get_secret(f"mlflow {ADMIN_USERNAME}")

    def get_login_url(self) -> str:
        """Return the server's URL with the administrator's credentials."""
        return f"http://{ADMIN_USERNAME}:{self.get_password()}@{self.address}"

    def allows_anonymous_access(self) -> bool:
        """Return whether a server is running without authentication, as those of release 0.1.0 do."""
        if not self.is_running():
            return False
        return self._fetch_url_path("/api/2.0/mlflow/experiments/search?max_results=1") is not None

    def start(self) -> None:
        self.stop()
        self._reset_authentication()
        daemon = self.daemons[0]
        options = {"cwd": self.directory, "env": self._build_environment()}
        # MLflow logs this URI and passes it on command lines, so the password is in PGPASSWORD instead.
        database_uri = f"postgresql+psycopg2://mlflow@{self.postgres.address}/mlflow"

        def upgrade_database(previous_version: str | None) -> None:
            if previous_version:  # In a new home, the server creates the tables itself.
                daemon.run_command([*MLFLOW_COMMAND, "db", "upgrade", database_uri], **options)

        self._migrate_on_version_change("mlflow", upgrade_database)
        server_arguments = [
            "--app-name=basic-auth",
            f"--host={LOOPBACK_HOST}",
            f"--port={self.home.ensure_free_port(self.name)}",
            "--workers=1",
            f"--backend-store-uri={database_uri}",
            f"--artifacts-destination={self.artifact_directory.as_uri()}",
        ]
        daemon.start([*MLFLOW_COMMAND, "server", *server_arguments], **options)

    def is_healthy(self) -> bool:
        return self._fetch_url_path("/health") is not None

    def _reset_authentication(self) -> None:
        """Delete the user database and write the authentication config.

        MLflow reads the administrator's password only into an empty user database. Recreating the database at each
        start keeps the password equal to that in secrets.json in every home: new, upgraded or restored.
        """
        for path in self.directory.glob(f"{AUTH_DATABASE_FILE_NAME}*"):
            path.unlink()
        write_private_file(self.directory / AUTH_CONFIG_FILE_NAME, AUTH_CONFIG)

    def _build_environment(self) -> dict[str, str]:
        return build_environment("MLFLOW_", "PG") | {
            "PGPASSWORD": self.postgres.get_password("mlflow"),
            "MLFLOW_AUTH_ADMIN_PASSWORD": self.get_password(),
            "MLFLOW_AUTH_CONFIG_PATH": str(self.directory / AUTH_CONFIG_FILE_NAME),
            "MLFLOW_FLASK_SERVER_SECRET_KEY": self.home.get_secret("mlflow flask", byte_count=32),
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_ENABLE_AI_GATEWAY": "false",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # It would start about a dozen unused processes.
        }
