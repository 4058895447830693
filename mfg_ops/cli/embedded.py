"""The commands for the embedded services: `up`, `down`, `env`, `backup` and `restore`."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mfg_ops.cli.common import JsonOption, get_config_path
from mfg_ops.cli.output import print_json, print_progress

if TYPE_CHECKING:
    from mfg_ops.embedded import EmbeddedServices

BYTES_PER_MEGABYTE = 10**6


def start_services(
    context: typer.Context, db_only: Annotated[bool, typer.Option("--db-only", help="Start only Postgres.")] = False
) -> None:
    """Start the embedded Postgres, MLflow and Airflow. They run until `down`."""
    from mfg_ops.alerts.channels import validate_channel_urls

    services = _create_configured_services(context)
    validate_channel_urls(services.config)
    with services:
        print_progress(f"Starting the services in {services.home.path}")
        services.start_persistent(db_only)
        print(f"postgres  {services.postgres.address}")
        if not db_only:
            _print_server_addresses(services)
        print("`mfg-ops env` prints the passwords, and `mfg-ops down` stops the services.")


def stop_services(context: typer.Context) -> None:
    """Stop the embedded services. Their data is kept."""
    services = _create_default_services(context)
    stopped_names = services.stop_all()
    if stopped_names:
        print(f"Stopped {', '.join(stopped_names)} in {services.home.path}")
    else:
        print(f"No services were running in {services.home.path}")


def print_environment(context: typer.Context, as_json: JsonOption = False) -> None:
    """Print the connection settings, including passwords."""
    from mfg_ops.registry.settings import PASSWORD_VARIABLE, has_embedded_password

    services = _create_configured_services(context)
    variables = services.get_connection_variables()
    if as_json:
        print_json(variables)
    else:
        for name, value in variables.items():
            print(f"export {name}={shlex.quote(value)}")
        if PASSWORD_VARIABLE not in variables and has_embedded_password(os.environ):
            # An earlier `env` exported the embedded login, and MLFLOW_TRACKING_URI now refers to another server.
            print(f"unset MLFLOW_TRACKING_USERNAME {PASSWORD_VARIABLE}")
    if not services.postgres.is_running():
        print_progress("The embedded services are not running. `mfg-ops up` starts them.")


def create_backup(
    context: typer.Context, file: Annotated[Path, typer.Argument(help="The backup file to write.")]
) -> None:
    """Back up the embedded databases and MLflow artifacts."""
    from mfg_ops.embedded import backup

    with _create_default_services(context) as services:
        backup.create_backup(services, file.absolute())
    megabytes = file.stat().st_size / BYTES_PER_MEGABYTE
    print(f"Wrote {file} ({megabytes:,.1f} MB). It contains the embedded passwords, but not your config.")


def restore_backup(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A file that `mfg-ops backup` wrote.")],
) -> None:
    """Restore a backup. The home directory must have no database."""
    from mfg_ops.embedded import StateDirectory, backup

    home = StateDirectory.from_config_path(get_config_path(context))
    backup.restore_backup(home, file)
    print(f"Restored into {home.path}")


def _create_configured_services(context: typer.Context) -> EmbeddedServices:
    """Return the services for the config file, or for the default config if the file does not exist."""
    from mfg_ops.config import load_config
    from mfg_ops.embedded import EmbeddedServices

    config_path = get_config_path(context)
    return EmbeddedServices(load_config(config_path, required=False), config_path)


def _create_default_services(context: typer.Context) -> EmbeddedServices:
    """Return the services without reading the config file, so that an invalid config cannot block the command."""
    from mfg_ops.config import PlantConfig
    from mfg_ops.embedded import EmbeddedServices

    return EmbeddedServices(PlantConfig(), get_config_path(context))


def _print_server_addresses(services: EmbeddedServices) -> None:
    from mfg_ops.embedded import airflow, mlflow

    servers = services.list_servers()
    for server in servers:
        print(f"{server.name:9} http://{server.address}")
    print(f"plant     http://{services.airflow.address}/plant/")
    print(f"Log in to Airflow as {airflow.ADMIN_USERNAME} with AIRFLOW_PASSWORD.")
    if services.mlflow in servers:
        print(f"Log in to MLflow as {mlflow.ADMIN_USERNAME} with MLFLOW_TRACKING_PASSWORD.")
