"""The alerts page, and the actions that acknowledge and silence alerts."""

from typing import Annotated

from fastapi import APIRouter, Form, Response

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.services.alerts import (
    acknowledge_alerts,
    list_alert_events,
    list_open_alerts,
    list_silences,
    silence_alerts,
)
from mfg_ops.services.messages import format_acknowledgment, format_silence
from mfg_ops.services.submissions import get_subject_revisions
from mfg_ops.web.labels import format_subject_title
from mfg_ops.web.request_context import ReasonField, RequestContextDep, TextField
from mfg_ops.web.store_sharing import share_store_connection
from mfg_ops.web.urls import build_url

router = APIRouter(prefix="/alerts")

MAX_ALERT_COUNT = 100
MAX_EVENT_COUNT = 50


@router.get("")
def show_alerts(context: RequestContextDep) -> Response:
    with share_store_connection(context.plant) as plant:
        open_alerts = list_open_alerts(plant)
        listed_alerts = open_alerts[:MAX_ALERT_COUNT]
        silences = list_silences(plant)
        subjects = {alert.subject for alert in listed_alerts} | {silence.subject for silence in silences}
        return context.render_page(
            "alerts.html",
            open_alerts=listed_alerts,
            open_alert_count=len(open_alerts),
            silences=silences,
            revisions=get_subject_revisions(plant, subjects),
            events=list_alert_events(plant, limit=MAX_EVENT_COUNT),
        )


@router.post("/ack")
def submit_acknowledgment(
    context: RequestContextDep,
    unit: TextField,
    revision: TextField,
    group: TextField = "",
    reason: ReasonField = "",
    is_unit_page: Annotated[bool, Form()] = False,
) -> Response:
    subject = AlertSubject.from_columns(group, unit)

    def run_action() -> str:
        result = acknowledge_alerts(context.plant, unit, group, context.username, reason)
        return format_acknowledgment(result, format_subject_title(subject))

    return context.run_subject_action(subject, revision, run_action, _build_return_url(subject, is_unit_page))


@router.post("/silence")
def submit_silence(
    context: RequestContextDep,
    unit: TextField,
    revision: TextField,
    length: TextField,
    group: TextField = "",
    reason: ReasonField = "",
    is_unit_page: Annotated[bool, Form()] = False,
) -> Response:
    """Silence a subject for `length`, such as "7d". The value "0" ends a silence."""
    subject = AlertSubject.from_columns(group, unit)

    def run_action() -> str:
        plant = context.plant
        result = silence_alerts(plant, unit, group, length, context.username, reason)
        return format_silence(result, plant.config, format_subject_title(subject))

    return context.run_subject_action(subject, revision, run_action, _build_return_url(subject, is_unit_page))


def _build_return_url(subject: AlertSubject, is_unit_page: bool) -> str:
    """Return the URL of the page that showed the form."""
    if is_unit_page and subject.group:
        return build_url("filters", subject.group, unit=subject.name)
    return build_url("alerts")
