"""The pages of models of any kind, and the promotion actions. Only the actions need MLflow to be running."""

from typing import Annotated

from fastapi import APIRouter, Form, Response

from mfg_ops.enums import DecisionAction
from mfg_ops.errors import UsageError
from mfg_ops.services.messages import format_decision
from mfg_ops.services.models import (
    find_mlflow_page_url,
    find_model_chart,
    find_model_details,
    find_score_history,
    list_model_statuses,
)
from mfg_ops.services.promotion import PromotionRefusedError, promote_version, reject_challenger, roll_back_champion
from mfg_ops.web.request_context import ChartWidthDep, ReasonField, RequestContextDep
from mfg_ops.web.responses import create_svg_response, require_found
from mfg_ops.web.urls import build_url

router = APIRouter(prefix="/models")

UNKNOWN_MODEL_MESSAGE = "The config has no model with this name."


@router.get("")
def show_models(context: RequestContextDep) -> Response:
    plant = context.plant
    return context.render_page("models.html", models=list_model_statuses(plant), mlflow_url=find_mlflow_page_url(plant))


@router.get("/{name}")
def show_model(context: RequestContextDep, name: str, version: int | None = None) -> Response:
    """Show a model with the card of `version`, which defaults to the challenger and then to the champion."""
    plant = context.plant
    details = require_found(find_model_details(plant, name, version), UNKNOWN_MODEL_MESSAGE)
    if version:
        require_found(details.selected_review, f"{name} has no version {version}, or it has expired.")
    return context.render_page("model.html", details=details, mlflow_url=find_mlflow_page_url(plant))


@router.get("/{name}/scores.svg")
def show_score_chart(context: RequestContextDep, name: str, width: ChartWidthDep) -> Response:
    from mfg_ops.reports.score_chart import plot_score_history  # Matplotlib is slow to import.

    history = require_found(find_score_history(context.plant, name), UNKNOWN_MODEL_MESSAGE)
    svg = plot_score_history(
        history.metric, history.version_scores, history.champion_versions, history.monitoring_results, width
    )
    return create_svg_response(svg)


@router.get("/{name}/charts/{chart_name}.svg")
def show_kind_chart(context: RequestContextDep, name: str, chart_name: str, width: ChartWidthDep) -> Response:
    svg = find_model_chart(context.plant, name, chart_name, width)
    return create_svg_response(require_found(svg, "The model has no chart with this name."))


@router.post("/{name}/{action}")
def submit_decision(
    context: RequestContextDep,
    name: str,
    action: DecisionAction,
    version: Annotated[int, Form()],
    decision_count: Annotated[int, Form()],
    reason: ReasonField,
    force: Annotated[bool, Form()] = False,
) -> Response:
    """Apply a decision to the `version` that the page showed, unless the page's `decision_count` is outdated."""

    def run_action() -> str:
        plant = context.plant
        match action:
            case DecisionAction.PROMOTE:
                try:
                    result = promote_version(plant, name, context.username, reason, version, force, decision_count)
                except PromotionRefusedError as error:
                    raise UsageError(f'{error.objection} To promote it, select "Promote anyway".') from None
            case DecisionAction.REJECT:
                result = reject_challenger(plant, name, context.username, reason, expected_version=version)
            case DecisionAction.ROLLBACK:
                result = roll_back_champion(plant, name, context.username, reason, decision_count)
        return format_decision(result)

    # After a refused promotion, the page must show the form of the same version again.
    query = {"version": version} if action == DecisionAction.PROMOTE else {}
    return context.run_and_redirect(run_action, build_url("models", name, **query))
