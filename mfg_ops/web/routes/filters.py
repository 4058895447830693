"""The pages and charts of filters' remaining useful life, and the action that records a replacement."""

from math import ceil

from fastapi import APIRouter, Response

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.services.alerts import list_alert_events, list_open_alerts, list_silences
from mfg_ops.services.calendar import build_replacement_calendar
from mfg_ops.services.filters import find_unit_forecasts, find_unit_history, list_forecasts, search_forecasts
from mfg_ops.services.messages import format_replacement
from mfg_ops.services.replacements import find_manual_replacement, record_replacement, undo_replacement
from mfg_ops.services.submissions import get_subject_revisions
from mfg_ops.store.source import MIN_DATE
from mfg_ops.web.request_context import ChartWidthDep, PageParameter, RequestContextDep, TextField
from mfg_ops.web.responses import SECURITY_HEADERS, create_svg_response, require_found
from mfg_ops.web.store_sharing import share_store_connection
from mfg_ops.web.urls import build_url

router = APIRouter(prefix="/filters")

PAGE_SIZE = 100
MAX_EVENT_COUNT = 30
UNKNOWN_UNIT_MESSAGE = "There is no forecast for this unit."


@router.get("")
def show_fleet(context: RequestContextDep, find: str = "", page: PageParameter = 1) -> Response:
    """Show one page of the units whose name, group, area or asset id contains the text `find`."""
    with share_store_connection(context.plant) as plant:
        forecasts = list_forecasts(plant)
        matching_forecasts = search_forecasts(plant.config, forecasts, find)
        start_index = (page - 1) * PAGE_SIZE
        return context.render_page(
            "filters.html",
            forecasts=forecasts,
            page_forecasts=matching_forecasts[start_index : start_index + PAGE_SIZE],
            open_alerts=list_open_alerts(plant),
            silences=list_silences(plant),
            search_text=find,
            page_number=page,
            page_count=ceil(len(matching_forecasts) / PAGE_SIZE),
        )


@router.get("/calendar.ics")
def download_calendar(context: RequestContextDep) -> Response:
    headers = SECURITY_HEADERS | {"Content-Disposition": 'attachment; filename="filters.ics"'}
    return Response(build_replacement_calendar(context.plant), headers=headers, media_type="text/calendar")


@router.get("/{group}")
def show_unit(context: RequestContextDep, group: str, unit: str) -> Response:
    with share_store_connection(context.plant) as plant:
        forecasts = require_found(find_unit_forecasts(plant, group, unit), UNKNOWN_UNIT_MESSAGE)
        subject = AlertSubject.for_unit(group, forecasts[-1].unit)
        return context.render_page(
            "unit.html",
            subject=subject,
            forecasts=forecasts,
            open_alerts=list_open_alerts(plant, subject),
            silences=list_silences(plant, subject),
            revisions=get_subject_revisions(plant, [subject]),
            manual_replacement=find_manual_replacement(plant, subject),
            min_date=MIN_DATE,
            events=list_alert_events(plant, subject, MAX_EVENT_COUNT),
        )


@router.get("/{group}/history.svg")
def show_unit_history_chart(context: RequestContextDep, group: str, unit: str, width: ChartWidthDep) -> Response:
    from mfg_ops.kinds.remaining_life.charts import plot_unit_history  # Matplotlib is slow to import.

    history = require_found(find_unit_history(context.plant, group, unit), "There are no readings for this unit.")
    return create_svg_response(plot_unit_history(history.model, history.readings, width))


@router.get("/{group}/forecasts.svg")
def show_forecast_history_chart(context: RequestContextDep, group: str, unit: str, width: ChartWidthDep) -> Response:
    from mfg_ops.kinds.remaining_life.charts import plot_forecast_history  # Matplotlib is slow to import.

    plant = context.plant
    forecasts = require_found(find_unit_forecasts(plant, group, unit), UNKNOWN_UNIT_MESSAGE)
    return create_svg_response(plot_forecast_history(forecasts, plant.config.filters[group].warn_days, width))


@router.post("/{group}/replaced")
def submit_replacement(
    context: RequestContextDep, group: str, unit: TextField, revision: TextField, at: TextField = ""
) -> Response:
    """Record a replacement at the time `at`, or now if it is empty."""

    def run_action() -> str:
        plant = context.plant
        return format_replacement(record_replacement(plant, unit, group, at, context.username), plant.config)

    subject = AlertSubject.for_unit(group, unit)
    return context.run_subject_action(subject, revision, run_action, build_url("filters", group, unit=unit))


@router.post("/{group}/undo")
def submit_replacement_undo(
    context: RequestContextDep, group: str, unit: TextField, revision: TextField, at: TextField
) -> Response:
    """Remove the manually recorded replacement at the time `at`."""

    def run_action() -> str:
        plant = context.plant
        return format_replacement(undo_replacement(plant, unit, group, context.username, at=at), plant.config)

    subject = AlertSubject.for_unit(group, unit)
    return context.run_subject_action(subject, revision, run_action, build_url("filters", group, unit=unit))
