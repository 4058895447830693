"""The JSON body of a webhook request. The file webhook.schema.json specifies it."""

import json
from datetime import UTC, datetime
from enum import StrEnum
from uuid import uuid4

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.config.filters import UnitConfig
from mfg_ops.enums import AlertKind, NotificationReason, Severity
from mfg_ops.store.repositories.forecasts import Forecast
from mfg_ops.store.repositories.webhook_requests import AlertChange

TEST_KIND = "test"
TITLES_BY_KIND: dict[str, str] = {AlertKind.FILTER_LIFE: "Replace the filter", AlertKind.ORDER_DUE: "Order a filter"}
# The replacement date is not the due date of any other alert, such as a sensor fault.
FORECAST_KINDS = (AlertKind.FILTER_LIFE, AlertKind.ORDER_DUE)


class EventType(StrEnum):
    """The `type` of a webhook payload."""

    RAISED = "alert.raised"
    ESCALATED = "alert.escalated"
    REMINDED = "alert.reminded"
    RESOLVED = "alert.resolved"
    TEST = "alert.test"


def format_payload(event_type: EventType, change: AlertChange, unit: UnitConfig, forecast: Forecast | None) -> str:
    """Return the body for `change`. `forecast` is the unit's latest, and is used only while the alert is open."""
    if not change.is_alert_open or event_type == EventType.RESOLVED or change.kind not in FORECAST_KINDS:
        forecast = None
    title = TITLES_BY_KIND.get(change.kind, change.kind.replace("_", " ").capitalize())
    data = {
        "alert_id": str(change.alert_id),
        "alert_uuid": change.alert_uuid,
        "kind": change.kind,
        "severity": change.severity,
        "group": change.subject.group,
        "unit": change.subject.name,
        "asset_id": unit.asset_id,
        "area": unit.area,
        "due_date": forecast.replace_by.isoformat() if forecast and forecast.replace_by else None,
        "rul_days": forecast.rul_days if forecast else None,
        "lower_days": forecast.lower_days if forecast else None,
        "upper_days": forecast.upper_days if forecast else None,
        "title": f"{title}: {change.subject.name}",
        "description": change.text,
    }
    timestamp = f"{change.created_at.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
    return json.dumps({"type": event_type, "timestamp": timestamp, "data": data})


def format_test_payload(text: str) -> str:
    """Return the body of an `alert.test` event, which refers to no stored alert."""
    change = AlertChange(
        notification_id=0,
        created_at=datetime.now(UTC),
        reason=NotificationReason.RAISED,
        alert_id=0,
        alert_uuid=str(uuid4()),
        subject=AlertSubject.for_system("mfg-ops"),
        kind=TEST_KIND,
        severity=Severity.INFO,
        text=text,
        is_alert_open=False,
        is_silenced=False,
    )
    return format_payload(EventType.TEST, change, UnitConfig(), None)
