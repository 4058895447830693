"""The commands `retire`, `merge`, `reinstate` and `retired`."""

from typing import Annotated

import typer

from mfg_ops.cli.common import CsvOption, GroupOption, JsonOption, ReasonOption, get_user_name, open_plant
from mfg_ops.cli.output import print_listing, print_table, select_output_format

RETIRED_UNIT_COLUMNS = ("group", "unit", "merged_into", "retired_at", "actor", "reason")


def retire_unit(
    context: typer.Context,
    unit: Annotated[str, typer.Argument(help="The unit, as `mfg-ops filters` lists it.")],
    reason: ReasonOption = "",
    group: GroupOption = None,
) -> None:
    """Stop the forecasts and alerts of a unit that is out of service."""
    from mfg_ops.services import retirement

    with open_plant(context) as plant:
        entry = retirement.retire_unit(plant, unit, group, get_user_name(), reason)
    print(f"{unit} is retired, and {len(entry.open_alert_ids)} alert(s) are resolved. Its readings are kept.")
    print("`mfg-ops reinstate` undoes this.")


def merge_unit(
    context: typer.Context,
    old_unit: Annotated[str, typer.Argument(help="The unit's old name.")],
    new_unit: Annotated[str, typer.Argument(help="The unit's new name, as `mfg-ops filters` lists it.")],
    reason: ReasonOption = "",
    group: GroupOption = None,
) -> None:
    """Continue the history of a renamed unit under its new name."""
    from mfg_ops.services import retirement

    with open_plant(context) as plant:
        entry = retirement.merge_unit(plant, old_unit, new_unit, group, get_user_name(), reason)
    print(f"{old_unit} is merged into {new_unit}, whose forecast now uses the readings of both.")
    unit_configs = plant.config.filters[entry.group].units
    if old_unit in unit_configs and new_unit not in unit_configs:
        print(f"Rename filters.{entry.group}.units.{old_unit} in the config: its settings do not apply to {new_unit}.")
    print("`mfg-ops reinstate` with the old name undoes this.")


def reinstate_unit(
    context: typer.Context,
    unit: Annotated[str, typer.Argument(help="The unit, as `mfg-ops retired` lists it.")],
    reason: ReasonOption = "",
    group: GroupOption = None,
) -> None:
    """Undo the retirement or the merge of a unit."""
    from mfg_ops.services import retirement

    with open_plant(context) as plant:
        entry = retirement.reinstate_unit(plant, unit, group, get_user_name(), reason)
    if entry.merged_into:
        print(f"{unit} is separate from {entry.merged_into} again.")
    if unit in plant.config.filters[entry.group].retired:
        print(f"{unit} stays retired until it is removed from filters.{entry.group}.retired in the config.")
    else:
        print(f"{unit} is in service again.")


def list_retired_units(context: typer.Context, as_json: JsonOption = False, as_csv: CsvOption = False) -> None:
    """List the retired and the merged units."""
    from mfg_ops.services import retirement

    output_format = select_output_format(as_json, as_csv)
    with open_plant(context) as plant:
        entries = retirement.list_retired_units(plant)
    records = [{column: getattr(entry, column) for column in RETIRED_UNIT_COLUMNS} for entry in entries]
    format_time = plant.config.format_local_time
    rows = (
        [entry.group, entry.unit, entry.merged_into, format_time(entry.retired_at), entry.actor, entry.reason]
        for entry in entries
    )
    header = ["group", "unit", "merged into", "since", "user", "reason"]
    empty_message = "No unit was retired or merged by command."
    print_listing(output_format, RETIRED_UNIT_COLUMNS, records, lambda: print_table(header, rows, empty_message))
