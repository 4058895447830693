"""The command `forecast-accuracy`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mfg_ops.cli.common import CsvOption, JsonOption, open_plant
from mfg_ops.cli.output import print_listing, print_table, select_output_format
from mfg_ops.errors import UsageError

if TYPE_CHECKING:
    from mfg_ops.config import PlantConfig
    from mfg_ops.kinds.remaining_life.accuracy import LifeRecord

MAX_ROW_COUNT = 50


def show_forecast_accuracy(
    context: typer.Context,
    group: Annotated[str, typer.Argument(help="An entry under `filters` in the config.")],
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only the lives that ended since this time, such as 2026-01-01.")
    ] = None,
    chart_path: Annotated[
        Path | None, typer.Option("--chart", metavar="FILE", help="Also write a chart to this .svg file.")
    ] = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
) -> None:
    """Score the issued forecasts and alerts of each finished filter life."""
    from mfg_ops.kinds.remaining_life.accuracy_report import LIFE_COLUMNS
    from mfg_ops.services.forecast_accuracy import compute_accuracy_report

    output_format = select_output_format(as_json, as_csv)
    if chart_path and chart_path.suffix.lower() != ".svg":
        raise UsageError(f'--chart writes an SVG document, so its file name must end in .svg; got "{chart_path}".')
    with open_plant(context) as plant:
        report = compute_accuracy_report(plant, group, since)
    if chart_path:
        from mfg_ops.reports.chart_style import DEFAULT_WIDTH_INCHES

        chart_path.write_bytes(report.render_chart(DEFAULT_WIDTH_INCHES))
    records = report.records
    print_listing(output_format, LIFE_COLUMNS, map(vars, records), lambda: _print_report(records, plant.config))


def _print_report(records: list[LifeRecord], config: PlantConfig) -> None:
    from mfg_ops.kinds.remaining_life.accuracy_report import LIFE_TITLES, format_life, summarize_lives

    if not records:
        print("There is no finished life with a stored forecast. `mfg-ops backtest` evaluates the earlier history.")
        return
    print_table(
        [title.lower() for title in LIFE_TITLES], (format_life(item, config) for item in records[:MAX_ROW_COUNT])
    )
    if len(records) > MAX_ROW_COUNT:
        print(f"These are the latest {MAX_ROW_COUNT} of {len(records):,} lives. --csv lists all of them.")
    print()
    print_table(["summary", "result", "details"], summarize_lives(records))
