"""The commands `filters` and `replaced`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from mfg_ops.cli.common import CsvOption, GroupOption, JsonOption, get_user_name, open_plant
from mfg_ops.cli.output import print_listing, print_table, select_output_format
from mfg_ops.services.listing_records import get_forecast_record_types
from mfg_ops.services.messages import format_replacement
from mfg_ops.text import strip_control_characters

if TYPE_CHECKING:
    from mfg_ops.config import PlantConfig
    from mfg_ops.store.repositories.forecasts import Forecast


def list_filters(context: typer.Context, as_json: JsonOption = False, as_csv: CsvOption = False) -> None:
    """List each filter's remaining useful life. The most urgent is first."""
    from mfg_ops.services.filters import build_forecast_record, list_forecasts

    output_format = select_output_format(as_json, as_csv)
    with open_plant(context) as plant:
        forecasts = list_forecasts(plant)
    records = (build_forecast_record(plant.config, forecast) for forecast in forecasts)
    print_listing(output_format, get_forecast_record_types(), records, lambda: print_forecasts(forecasts, plant.config))


def record_replacement(
    context: typer.Context,
    unit: Annotated[str, typer.Argument(help="The unit, as `mfg-ops filters` lists it.")],
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="The time, such as 2026-12-01T06:00. The default is now.")
    ] = None,
    group: GroupOption = None,
    undo: Annotated[
        bool, typer.Option("--undo", help="Remove the latest manually recorded replacement, or the one at --at.")
    ] = False,
) -> None:
    """Record a filter replacement."""
    from mfg_ops.services import replacements

    with open_plant(context) as plant:
        if undo:
            result = replacements.undo_replacement(plant, unit, group, get_user_name(), at)
        else:
            result = replacements.record_replacement(plant, unit, group, at, get_user_name())
        print(format_replacement(result, plant.config))


def print_forecasts(forecasts: Sequence[Forecast], config: PlantConfig) -> None:
    """Print a table of the forecasts, and then each distinct note with the units that it applies to."""
    header = [
        "group",
        "unit",
        "state",
        "condition",
        "days left (90% interval)",
        "replace by",
        "age in days",
        "last reading",
    ]
    rows = (_format_forecast_row(forecast, config) for forecast in forecasts)
    print_table(header, rows, "There are no forecasts yet. `mfg-ops run` computes them.")

    units_by_note = defaultdict(list)
    for forecast in forecasts:
        if forecast.note:
            units_by_note[forecast.note].append(forecast.unit)
    for note, units in units_by_note.items():
        print(strip_control_characters(f"{', '.join(units)}: {note}"))


def _format_forecast_row(forecast: Forecast, config: PlantConfig) -> list[object]:
    from mfg_ops.kinds.remaining_life.alert_checks import format_days_left

    return [
        forecast.group,
        forecast.unit,
        forecast.state,
        forecast.condition,
        format_days_left(forecast),
        forecast.replace_by,
        None if forecast.age_days is None else round(forecast.age_days),
        None if forecast.read_at is None else config.format_local_time(forecast.read_at),
    ]
