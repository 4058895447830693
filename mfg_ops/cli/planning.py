"""The command `plan`."""

import sys
from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Annotated

import typer

from mfg_ops.cli.common import CsvOption, JsonOption, open_plant
from mfg_ops.cli.output import print_listing, print_table, select_output_format
from mfg_ops.errors import UsageError

if TYPE_CHECKING:
    from mfg_ops.config import PlantConfig
    from mfg_ops.kinds.remaining_life.planning import PlanLine
    from mfg_ops.services.planning import ReplacementPlan


def show_plan(
    context: typer.Context,
    group: Annotated[str | None, typer.Option(help="Only the units of this filter group.")] = None,
    area: Annotated[str | None, typer.Option(help="Only the units in this area.")] = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    as_calendar: Annotated[bool, typer.Option("--ics", help="Print only an iCalendar file on stdout.")] = False,
) -> None:
    """Show when to order and when to replace each filter, grouped by planned stop."""
    from mfg_ops.services.planning import PLAN_COLUMNS, build_plan

    output_format = select_output_format(as_json, as_csv)
    if as_calendar and (as_json or as_csv):
        raise UsageError("--ics cannot be combined with --json or --csv. Pass one of them.")
    with open_plant(context) as plant:
        if as_calendar:
            from mfg_ops.services.calendar import build_replacement_calendar

            sys.stdout.buffer.write(build_replacement_calendar(plant, group, area))
            return
        plan = build_plan(plant, group, area)
    print_listing(output_format, PLAN_COLUMNS, map(vars, plan.lines), lambda: _print_plan(plan, plant.config))


def _print_plan(plan: ReplacementPlan, config: PlantConfig) -> None:
    """Print one table for each section, without the columns that are empty in it, and then the savings."""
    from mfg_ops.services.planning import SAVING_ASSUMPTIONS, describe_savings

    if plan.as_of is None:
        print("There are no forecasts yet. `mfg-ops run` computes them.")
        return
    getters_by_title: dict[str, Callable[[PlanLine], object]] = {
        "group": attrgetter("group"),
        "unit": attrgetter("unit"),
        "area": attrgetter("area"),
        "asset": attrgetter("asset_id"),
        "order by": lambda line: f"{line.order_by} (due)" if line.is_order_due else line.order_by,
        "replace by": attrgetter("replace_by"),
        "economic date": attrgetter("economic_date"),
        "annual saving": lambda line: None if line.annual_saving is None else f"{line.annual_saving:,.0f}",
        "note": lambda line: line.note or None,
    }
    print(f"Plan of {plan.today}, from the forecasts of {config.format_local_time(plan.as_of)}")
    for section in plan.list_sections():
        columns = {title: list(map(getter, section.lines)) for title, getter in getters_by_title.items()}
        columns = {title: cells for title, cells in columns.items() if any(cells)}
        print(f"\n{'WARNING: ' if section.is_urgent else ''}{section.title} ({len(section.lines):,})")
        print_table(list(columns), zip(*columns.values(), strict=True), total_row_count=len(plan.lines))
    savings = describe_savings(config, plan.lines)
    if savings:
        print("", *savings, SAVING_ASSUMPTIONS, sep="\n")
