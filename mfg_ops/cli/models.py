"""The commands `models`, `promote`, `reject`, `rollback` and `decisions`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from mfg_ops.cli.common import CsvOption, JsonOption, ReasonOption, RegisteredModelArgument, get_user_name, open_plant
from mfg_ops.cli.json_output import DECISION_KEYS, serialize_decision
from mfg_ops.cli.output import print_listing, print_table, select_output_format
from mfg_ops.services.listing_records import ModelRecord, build_model_record
from mfg_ops.services.messages import format_decision

if TYPE_CHECKING:
    from mfg_ops.services.models import RegisteredModel


def list_models(context: typer.Context, as_json: JsonOption = False, as_csv: CsvOption = False) -> None:
    """List the registered models."""
    from mfg_ops.services.models import list_registered_models

    output_format = select_output_format(as_json, as_csv)
    with open_plant(context) as plant:
        models = list_registered_models(plant)
    records = map(build_model_record, models)
    print_listing(output_format, ModelRecord.__annotations__, records, lambda: print_models(models))


def promote_version(
    context: typer.Context,
    name: RegisteredModelArgument,
    version: Annotated[int | None, typer.Argument(help="The version. The default is the challenger.")] = None,
    reason: ReasonOption = "",
    force: Annotated[bool, typer.Option("--force", help="Promote the version even if it is worse or blocked.")] = False,
) -> None:
    """Make a version the champion."""
    from mfg_ops.services import promotion

    with open_plant(context) as plant:
        print(format_decision(promotion.promote_version(plant, name, get_user_name(), reason, version, force)))


def reject_challenger(context: typer.Context, name: RegisteredModelArgument, reason: ReasonOption = "") -> None:
    """Reject the challenger."""
    from mfg_ops.services import promotion

    with open_plant(context) as plant:
        print(format_decision(promotion.reject_challenger(plant, name, get_user_name(), reason)))


def roll_back_champion(context: typer.Context, name: RegisteredModelArgument, reason: ReasonOption = "") -> None:
    """Restore the previous champion."""
    from mfg_ops.services import promotion

    with open_plant(context) as plant:
        print(format_decision(promotion.roll_back_champion(plant, name, get_user_name(), reason)))


def list_decisions(
    context: typer.Context, name: RegisteredModelArgument, as_json: JsonOption = False, as_csv: CsvOption = False
) -> None:
    """List a model's promotions, rejections and rollbacks."""
    from mfg_ops.services import models

    output_format = select_output_format(as_json, as_csv)
    with open_plant(context) as plant:
        decisions = models.list_decisions(plant, name)
    format_time = plant.config.format_local_time
    rows = (
        [format_time(decision.at), decision.action, decision.version, decision.previous, decision.by, decision.reason]
        for decision in decisions
    )
    header = ["time", "action", "version", "previous champion", "by", "reason"]
    records = map(serialize_decision, decisions)
    print_listing(output_format, DECISION_KEYS, records, lambda: print_table(header, rows, f"{name} has no decisions."))


def print_models(models: Iterable[RegisteredModel]) -> None:
    """Print a table of the models' aliases and scores."""
    header = ["model", "champion", "challenger", "latest", "verdict", "score of latest", "live score"]
    print_table(header, map(_format_model_row, models), "The config has no models or filters.")


def _format_model_row(model: RegisteredModel) -> list[object]:
    status = model.registry_status
    latest_score = model.metric.format_run_metrics(status.metrics)
    live_score = None if model.live_score is None else model.metric.format_score(model.live_score)
    return [status.name, status.champion, status.challenger, status.latest, status.verdict, latest_score, live_score]
