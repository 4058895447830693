"""The `demo` command."""

import shlex
import signal
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mfg_ops.cli.common import get_config_path, open_plant
from mfg_ops.cli.filters import print_forecasts
from mfg_ops.cli.models import print_models
from mfg_ops.cli.output import print_progress, print_step_progress

if TYPE_CHECKING:
    from mfg_ops.demo.session import DemoSession


def run_demo(
    context: typer.Context,
    serve: Annotated[bool, typer.Option(help="Keep Airflow and MLflow running until Ctrl-C.")] = True,
    load_only: Annotated[
        bool, typer.Option("--load-only", help="Only load the simulated tables. The config must be the demo's.")
    ] = False,
) -> None:
    """Run a simulated plant under Airflow."""
    from mfg_ops.demo.session import load_tables_into_deployment, open_demo_session

    if load_only:
        with open_plant(context) as plant:
            load_tables_into_deployment(plant, print_progress)
        return

    with open_demo_session(get_config_path(context), print_progress) as session:
        session.run_nightly_dag(print_progress, print_step_progress)
        _print_results(session)
        _print_urls(session.services.get_connection_variables())
        _print_shell_settings(session.config_path, session.services.home.path)
        if serve:
            print("Serving until Ctrl-C.", flush=True)
            with suppress(KeyboardInterrupt):
                signal.pause()
        else:
            print("Then `mfg-ops up` starts the web UIs again.", flush=True)
        print_progress("Stopping the services")


def _print_results(session: DemoSession) -> None:
    from mfg_ops.services.filters import list_forecasts
    from mfg_ops.services.models import list_registered_models

    plant = session.plant
    print("\nModels")
    print_models(list_registered_models(plant))
    print("\nFilters (simulated)")
    print_forecasts(list_forecasts(plant), plant.config)
    for message in session.webhook.messages:
        print(f"\nAlert delivered to the demo's webhook\n{message['title']}\n{message['message']}")


def _print_urls(variables: dict[str, str]) -> None:
    """Print the URLs and logins in the connection `variables`. An external MLflow has no login among them."""
    mlflow_line = "MLflow   {MLFLOW_TRACKING_URI}"
    if "MLFLOW_TRACKING_PASSWORD" in variables:
        mlflow_line += "  user {MLFLOW_TRACKING_USERNAME}, password {MLFLOW_TRACKING_PASSWORD}"
    print("\nPlant    {AIRFLOW_URL}/plant/".format_map(variables))
    print("Airflow  {AIRFLOW_URL}  user {AIRFLOW_USER}, password {AIRFLOW_PASSWORD}".format_map(variables))
    print(mlflow_line.format_map(variables))


def _print_shell_settings(config_path: Path, home_path: Path) -> None:
    print("\nTo run `mfg-ops status` and the other commands on this plant:")
    print(f"  export MFG_OPS_CONFIG={shlex.quote(str(config_path))} MFG_OPS_HOME={shlex.quote(str(home_path))}")
