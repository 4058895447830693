"""The commands `run`, `watch`, `score`, `confirm` and `status`."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from mfg_ops.cli.common import CsvOption, ExitCode, JsonOption, get_config_path, open_plant
from mfg_ops.cli.json_output import serialize_plant_status
from mfg_ops.cli.output import (
    OutputFormat,
    format_step_result,
    print_csv,
    print_json,
    print_step_progress,
    print_table,
    select_output_format,
)
from mfg_ops.enums import DagName, RunState
from mfg_ops.services.listing_records import StepRecord, build_run_record
from mfg_ops.services.messages import RUN_TITLES

if TYPE_CHECKING:
    from mfg_ops.config import PlantConfig
    from mfg_ops.services.status import PlantStatus, RunSummary
    from mfg_ops.services.tables import TableStatus

STEP_CSV_COLUMNS = ("pipeline", "is_full_run", "as_of", "run_state", *StepRecord.__annotations__)

AsOfOption = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="The run's logical time, such as 2026-12-01T06:00. Later rows are ignored."),
]


def run_nightly_pipeline(
    context: typer.Context,
    only: Annotated[
        str | None, typer.Option(metavar="NAME", help="Run only the steps of one table, model or filter group.")
    ] = None,
    as_of: AsOfOption = None,
) -> None:
    """Run the nightly pipeline now, without Airflow."""
    _run_pipeline(context, DagName.NIGHTLY, as_of, only)


def run_monitoring_pipeline(context: typer.Context, as_of: AsOfOption = None) -> None:
    """Sync readings, forecast and notify. No model is trained."""
    _run_pipeline(context, DagName.MONITORING, as_of, only=None)


def run_scoring_pipeline(
    context: typer.Context,
    only: Annotated[
        str | None, typer.Option(metavar="NAME", help="Score only with one model, or with the models of one table.")
    ] = None,
    as_of: AsOfOption = None,
) -> None:
    """Sync new rows, score them with the champions and notify. No model is trained."""
    _run_pipeline(context, DagName.SCORING, as_of, only)


def confirm_sync(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="An entry under `tables` or `filters` in the config.")],
    undo: Annotated[bool, typer.Option("--undo", help="Restore the group's most recently deleted readings.")] = False,
) -> None:
    """Sync a source that has lost a column or many rows."""
    from mfg_ops.services import sync_confirmation

    with open_plant(context) as plant:
        if undo:
            print(f"{name}: {sync_confirmation.restore_deleted_readings(plant, name):,} readings restored")
            return
        for output in sync_confirmation.confirm_sync(plant, name):
            print(f"{name}: {output.message}")


def show_status(context: typer.Context, as_json: JsonOption = False, as_csv: CsvOption = False) -> None:
    """Show the steps of the latest runs. The exit code is 1 if a nightly run is overdue."""
    from mfg_ops.services.status import get_plant_status

    output_format = select_output_format(as_json, as_csv)
    with open_plant(context) as plant:
        status = get_plant_status(plant)
    match output_format:
        case OutputFormat.JSON:
            print_json(serialize_plant_status(status))
        case OutputFormat.CSV:
            print_csv(STEP_CSV_COLUMNS, _list_step_records(status))
        case OutputFormat.TABLE:
            _print_status(status, plant.config)
    if status.overdue_message:
        raise typer.Exit(ExitCode.FAILURE)


def _run_pipeline(context: typer.Context, dag_name: DagName, as_of: str | None, only: str | None) -> None:
    from mfg_ops import embedded
    from mfg_ops.services.runs import run_pipeline

    open_worker_plant = partial(embedded.open_plant, get_config_path(context))
    with open_plant(context) as plant:
        run = run_pipeline(plant, open_worker_plant, dag_name, as_of, only, print_step_progress)
    title = _format_run_title(dag_name, run.is_full_run)
    if run.state != RunState.SUCCESS:
        print(f"The {title} failed.")
        raise typer.Exit(ExitCode.FAILURE)
    print(f"The {title} succeeded.")


def _format_run_title(dag_name: DagName, is_full_run: bool) -> str:
    return RUN_TITLES[dag_name] if is_full_run else f"partial {RUN_TITLES[dag_name]}"


def _list_step_records(status: PlantStatus) -> list[dict[str, object]]:
    return [
        {"pipeline": dag_name, "is_full_run": run.is_full_run, "as_of": run.as_of, "run_state": run.state, **step}
        for dag_name, run in status.last_runs
        for step in build_run_record(run)["steps"]
    ]


def _print_status(status: PlantStatus, config: PlantConfig) -> None:
    for dag_name, run in status.last_runs:
        _print_run(dag_name, run, config)
    if not status.last_nightly_run:
        print("No nightly run has started yet. `mfg-ops run` starts one.\n")

    rows = (_format_table_row(name, table) for name, table in status.tables.items())
    print_table(["table", "rows", "new", "changed", "deleted", "imputed cells"], rows, "The config has no tables.")
    for channel in status.channels:
        if channel.failing_since:
            since = config.format_local_time(channel.failing_since)
            print(f"\nFAILING {channel.config_key} has accepted no message since {since}. Run `mfg-ops test-alert`.")
    if status.overdue_message:
        print(f"\nOVERDUE {status.overdue_message}")


def _print_run(dag_name: DagName, run: RunSummary, config: PlantConfig) -> None:
    title = _format_run_title(dag_name, run.is_full_run)
    print(f"Last {title}, as of {config.format_local_time(run.as_of)}: {run.state}")
    for result in run.steps:
        print(format_step_result(result))
    print()


def _format_table_row(name: str, table: TableStatus) -> list[str]:
    counts = table.counts
    values = (counts.rows, counts.new, counts.changed, counts.deleted, table.imputed_cell_count)
    return [name, *(f"{value:,}" for value in values)]
