"""The `mfg-ops` command line. Each command imports its dependencies when it runs, so that `--help` starts quickly."""

import gc
import io
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from mfg_ops import __version__
from mfg_ops.cli import (
    alerts,
    config,
    data_files,
    demo,
    embedded,
    experiments,
    filters,
    forecast_accuracy,
    models,
    planning,
    predictions,
    runs,
    units,
)
from mfg_ops.cli.common import ExitCode
from mfg_ops.errors import MfgOpsError, UsageError

# With the default of 2,000 allocations, a listing of 10,000 units spends a tenth of its time in garbage collection.
GC_ALLOCATION_THRESHOLD = 100_000
# The commands by name, in the order of `--help`.
COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo.run_demo,
    "init": config.draft_config,
    "check": config.check_config,
    "schema": config.print_schema,
    "up": embedded.start_services,
    "down": embedded.stop_services,
    "env": embedded.print_environment,
    "backup": embedded.create_backup,
    "restore": embedded.restore_backup,
    "load": data_files.load_file,
    "run": runs.run_nightly_pipeline,
    "watch": runs.run_monitoring_pipeline,
    "score": runs.run_scoring_pipeline,
    "confirm": runs.confirm_sync,
    "status": runs.show_status,
    "export": data_files.export_table,
    "models": models.list_models,
    "promote": models.promote_version,
    "reject": models.reject_challenger,
    "rollback": models.roll_back_champion,
    "decisions": models.list_decisions,
    "predictions": predictions.list_predictions,
    "predict": data_files.predict_file,
    "training-set": data_files.export_training_set,
    "filters": filters.list_filters,
    "plan": planning.show_plan,
    "replaced": filters.record_replacement,
    "retire": units.retire_unit,
    "merge": units.merge_unit,
    "reinstate": units.reinstate_unit,
    "retired": units.list_retired_units,
    "alerts": alerts.list_alerts,
    "ack": alerts.acknowledge_alerts,
    "silence": alerts.silence_alerts,
    "test-alert": alerts.send_test_message,
    "backtest": experiments.run_backtest,
    "forecast-accuracy": forecast_accuracy.show_forecast_accuracy,
    "compare-imputers": experiments.compare_imputers,
    "compare-samplers": experiments.compare_samplers,
}

app = typer.Typer(
    help="Nightly missing-value imputation, defect classification and filter life forecasts for factories.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command_name, command_function in COMMANDS.items():
    app.command(command_name)(command_function)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(__version__)
        raise typer.Exit


@app.callback()
def parse_global_options(
    context: typer.Context,
    config_path: Annotated[
        Path, typer.Option("--config", envvar="MFG_OPS_CONFIG", help="The plant's config file.")
    ] = Path("plant.yaml"),
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Store the absolute config path in `context`, where `get_config_path` reads it."""
    context.obj = config_path.absolute()


def main(arguments: list[str] | None = None) -> None:
    """Run the command in `arguments`, by default `sys.argv`, and exit. An expected error prints no traceback."""
    # Without this, importing MLflow creates a telemetry client and writes an installation id to the user's home.
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    # Otherwise pydantic reads the entry points of every installed package, and its plugins would see the config.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    gc.set_threshold(GC_ALLOCATION_THRESHOLD)
    _install_signal_handlers()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name with a character outside the locale's encoding must not abort the command.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="mfg-ops")
    except (MfgOpsError, OSError) as error:
        print(error, file=sys.stderr)
        sys.exit(int(ExitCode.USAGE_ERROR if isinstance(error, UsageError) else ExitCode.FAILURE))


def _install_signal_handlers() -> None:
    """Raise KeyboardInterrupt on SIGTERM and SIGHUP, so that a command stops the services that it started."""
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, signal.default_int_handler)
