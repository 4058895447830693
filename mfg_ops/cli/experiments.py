"""The commands that evaluate methods on the plant's data: `backtest`, `compare-imputers` and `compare-samplers`."""

from typing import TYPE_CHECKING, Annotated

import typer

from mfg_ops.cli.common import CsvOption, JsonOption, ModelArgument, TableArgument, open_plant
from mfg_ops.cli.json_output import serialize_imputer_score, serialize_sampler_score
from mfg_ops.cli.output import (
    OutputFormat,
    print_csv,
    print_json,
    print_listing,
    print_progress,
    print_table,
    select_output_format,
)

if TYPE_CHECKING:
    from mfg_ops.services.experiments import ImputerScore, SamplerScore

# The rows of the backtest table: a title, and a format string over the backtest's metrics. A plant that replaces
# its filters before the limit has no measured lifetimes, so its table ends differently.
BACKTEST_ROW_FORMATS = {
    "Service cycles tested": "{lives}",
    "Forecast error": "{mae:.1f} days on average, RMSE {rmse:.1f}",
    "Coverage of the 90% interval": "{coverage:.0%} of forecasts",
    "Error within 20% at half of the life": "{alpha_lambda:.0%} of cycles",
    "Warning lead time": "median {median_lead:.0f} days, minimum {shortest_lead:.0f}",
    "Warnings with under 7 days of lead time": "{late_warnings:.0%} of cycles",
}
RUN_TO_LIMIT_ROW_FORMATS = {
    "Limit reached before the replace-by date": "{overruns:.0%} of cycles",
    "Filter life gained": "{life_saved:+.0%} compared with an equally safe replacement every {calendar:.0f} days",
}
CALENDAR_ROW_FORMATS = {
    "Scored against": "the level that each filter reached before its replacement, typically {threshold:.4g}",
    "Current replacement interval": "{current_interval:.0f} days",
    "Possible replacement interval": "{calendar:.0f} days ({extension:+.0f}), for a 2% risk, in steps of at most 20%",
}
IMPUTER_METRIC_FORMATS = {"nrmse": ".4f", "pfc_5": ".1%", "pfc_1": ".1%"}


def run_backtest(
    context: typer.Context,
    group: Annotated[str, typer.Argument(help="An entry under `filters` in the config.")],
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
) -> None:
    """Evaluate forecasts and warnings on past service cycles."""
    from mfg_ops.services import experiments

    output_format = select_output_format(as_json, as_csv)
    with open_plant(context) as plant:
        metrics = experiments.run_backtest(plant, group, print_progress).compute_metrics()
    if output_format == OutputFormat.JSON:
        print_json(metrics)
    elif output_format == OutputFormat.CSV:
        print_csv(metrics, [metrics])
    else:
        row_formats = BACKTEST_ROW_FORMATS | (
            CALENDAR_ROW_FORMATS if "threshold" in metrics else RUN_TO_LIMIT_ROW_FORMATS
        )
        rows = ([title, row_format.format(**metrics)] for title, row_format in row_formats.items())
        print_table([group, "result"], rows)


def compare_imputers(
    context: typer.Context, table: TableArgument, as_json: JsonOption = False, as_csv: CsvOption = False
) -> None:
    """Score every imputer on masked cells of a table."""
    from mfg_ops.services import experiments

    output_format = select_output_format(as_json, as_csv)
    with open_plant(context) as plant:
        scores = experiments.compare_imputers(plant, table, _print_imputer_progress)
    records = [serialize_imputer_score(score) for score in scores]
    header = ["imputer", "NRMSE", "PFC at 5%", "PFC at 1%", "seconds"]
    print_listing(output_format, records[0], records, lambda: print_table(header, map(_format_imputer_row, scores)))


def compare_samplers(
    context: typer.Context, model: ModelArgument, as_json: JsonOption = False, as_csv: CsvOption = False
) -> None:
    """Cross-validate eleven samplers with three classifiers."""
    from mfg_ops.services import experiments

    output_format = select_output_format(as_json, as_csv)
    with open_plant(context) as plant:
        scores = experiments.compare_samplers(plant, model, print_progress)
    records = [serialize_sampler_score(score) for score in scores]
    header = ["classifier", "sampler", *scores[0].means]
    print_listing(output_format, records[0], records, lambda: print_table(header, map(_format_sampler_row, scores)))


def _print_imputer_progress(score: ImputerScore) -> None:
    print_progress(f"  {score.imputer} ({score.seconds:.1f} s)")


def _format_imputer_row(score: ImputerScore) -> list[str | None]:
    metric_cells = [
        None if score.metrics[metric] is None else format(score.metrics[metric], format_spec)
        for metric, format_spec in IMPUTER_METRIC_FORMATS.items()
    ]
    return [score.imputer, *metric_cells, f"{score.seconds:.1f}"]


def _format_sampler_row(score: SamplerScore) -> list[str]:
    metric_cells = [f"{mean:.3f} ± {score.standard_deviations[metric]:.3f}" for metric, mean in score.means.items()]
    return [score.classifier, score.sampler, *metric_cells]
