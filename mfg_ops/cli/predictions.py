"""The command `predictions`."""

import sys
from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mfg_ops.cli.common import CsvOption, JsonOption, ModelArgument, open_plant
from mfg_ops.cli.output import OutputFormat, print_progress, print_table, select_output_format
from mfg_ops.errors import UsageError
from mfg_ops.services.listing_formats import format_json

if TYPE_CHECKING:
    from mfg_ops.config import PlantConfig
    from mfg_ops.services.predictions import PredictionRecord

DEFAULT_TABLE_ROW_COUNT = 50
MAX_LIMIT = 10**9


def list_predictions(
    context: typer.Context,
    name: ModelArgument,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="List only rows from this time on, such as 2026-12-01T06:00.")
    ] = None,
    flagged: Annotated[bool, typer.Option("--flagged", help="List only the flagged rows.")] = False,
    limit: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=MAX_LIMIT,
            help=f"List only this many rows. The default is {DEFAULT_TABLE_ROW_COUNT}, and all for JSON and CSV.",
        ),
    ] = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
) -> None:
    """List a model's predictions with their reasons, newest first."""
    from mfg_ops.services import predictions
    from mfg_ops.store.repositories.prediction_listing import ResultFilter

    output_format = select_output_format(as_json, as_csv)
    try:
        start = None if since is None else datetime.fromisoformat(since)
    except ValueError:
        raise UsageError(f'--since: "{since}" is not a time. Write it as in 2026-12-01T06:00.') from None
    with open_plant(context) as plant:
        result = ResultFilter.FLAGGED if flagged else ResultFilter.ALL
        row_filter = predictions.build_prediction_filter(plant.config, name, result, start)
        match output_format:
            case OutputFormat.JSON:
                _print_json_array(predictions.iter_predictions(plant, row_filter, limit))
            case OutputFormat.CSV:
                sys.stdout.buffer.writelines(predictions.iter_prediction_csv(plant, row_filter, limit))
            case OutputFormat.TABLE:
                page = predictions.list_predictions(plant, row_filter, limit or DEFAULT_TABLE_ROW_COUNT)
                _print_predictions(plant.config, name, page.records, is_filtered=flagged or bool(since))
                if page.next_cursor and limit is None:
                    print_progress(f"These are the newest {len(page.records)} rows. For more, pass --limit or --csv.")


def _print_json_array(records: Iterable[PredictionRecord]) -> None:
    """Print one element on each line, without holding all of them in memory."""
    prefix = "["
    for record in records:
        print(f"{prefix}\n  {format_json(record)}", end="")
        prefix = ","
    print("[]" if prefix == "[" else "\n]")


def _print_predictions(config: PlantConfig, name: str, records: list[PredictionRecord], is_filtered: bool) -> None:
    from mfg_ops.services.prediction_text import (
        format_actual,
        format_prediction,
        format_probability,
        format_reasons,
        format_result,
    )

    kind = config.get_model_kind(name)
    columns: dict[str, list[Any]] = {
        "key": [record["key"] for record in records],
        "time": [record["time"] and config.format_local_time(record["time"]) for record in records],
        "result": [format_result(record) for record in records],
        "prediction": [format_prediction(record) for record in records],
        "defect probability": [format_probability(record["defect_probability"]) for record in records],
        "actual": [format_actual(record) for record in records],
        "reasons": ["; ".join(format_reasons(record, kind)) or None for record in records],
    }
    columns = {title: cells for title, cells in columns.items() if any(cells)}
    empty_message = f"{name} has no predictions yet. A run scores its rows once it has a champion."
    if is_filtered:
        empty_message = f"No prediction of {name} matches."
    print_table(list(columns), zip(*columns.values(), strict=True), empty_message)
