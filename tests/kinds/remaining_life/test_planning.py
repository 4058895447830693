"""The plan line of one unit, and the notifications of its `order_due` alert."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
import store_seeding
from harness import FILTERS_CONFIG
from hypothesis import given
from hypothesis import strategies as st

from mfg_ops.alerts.rules import get_notification_reason
from mfg_ops.config import FilterGroupConfig
from mfg_ops.enums import FilterCondition, NotificationReason, Severity
from mfg_ops.kinds.remaining_life.order_checks import check_order
from mfg_ops.kinds.remaining_life.planning import PlanStatus, build_plan_line

NOW = datetime(2026, 3, 1, 4, tzinfo=UTC)
GROUP = FilterGroupConfig(**FILTERS_CONFIG["filters"]["air"], lead_time_days=14, planned_stops=[], max_age_days=200)


def get_date(day_offset):
    return NOW.date() + timedelta(days=day_offset)


def make_forecast(lower_days, **overrides):
    """Return a forecast whose `replace_by` is `lower_days` from now. A negative value is an overdue filter."""
    forecast = store_seeding.make_forecast("F1", 2 * max(lower_days, 0), as_of=NOW)
    return replace(forecast, **{"replace_by": get_date(lower_days)} | overrides)


def build_line(forecast, stop_offsets=(), group=GROUP, zone=UTC):
    return build_plan_line(forecast, group, [get_date(offset) for offset in stop_offsets], NOW.date(), zone)


@given(st.integers(1, 120), st.sets(st.integers(0, 150), max_size=6))
def test_line_has_the_last_stop_in_time_and_orders_for_it(lower_days, stop_offsets):
    line = build_line(make_forecast(lower_days), sorted(stop_offsets))
    timely_offsets = [offset for offset in stop_offsets if offset <= lower_days]
    work_offset = max(timely_offsets, default=lower_days)
    assert line.planned_stop == (get_date(work_offset) if timely_offsets else None)
    assert line.status == (PlanStatus.SCHEDULED if timely_offsets else PlanStatus.NO_STOP_IN_TIME)
    assert (line.order_by, line.is_order_due) == (get_date(work_offset - 14), work_offset <= 14)


def test_line_without_planning_keys_has_only_the_replacement_date():
    line = build_line(make_forecast(40), group=FilterGroupConfig(**FILTERS_CONFIG["filters"]["air"]))
    assert (line.status, line.work_date, line.order_by, line.note) == (PlanStatus.SCHEDULED, get_date(40), None, "")


@pytest.mark.parametrize(
    ("forecast", "expected_status", "expected_note"),
    [
        (make_forecast(5), PlanStatus.NO_STOP_IN_TIME, "No stop comes in time: the next is on 2026-03-11."),
        (make_forecast(90), PlanStatus.SCHEDULED, "No later stop is listed."),
        (make_forecast(-3), PlanStatus.REPLACE_NOW, "Overdue."),
        (make_forecast(20, at_limit=True), PlanStatus.REPLACE_NOW, "The limit is reached."),
        (make_forecast(20, at_limit=True, replace_by=None), PlanStatus.REPLACE_NOW, "The limit is reached."),
        (make_forecast(20, age_limited=True), PlanStatus.SCHEDULED, "The age limit of 200 days sets the date."),
        (make_forecast(20, condition=FilterCondition.SUSPECTED_LEAK), PlanStatus.INSPECT, "Suspected leak"),
        (make_forecast(20, condition=FilterCondition.SENSOR_FAULT), PlanStatus.INSPECT, "Sensor fault"),
        (make_forecast(20, read_at=NOW - timedelta(days=9)), PlanStatus.INSPECT, "No recent reading"),
        (make_forecast(20, replace_by=None, note="it is flat"), PlanStatus.NO_FORECAST, "No forecast: it is flat."),
    ],
)
def test_line_explains_its_status(forecast, expected_status, expected_note):
    line = build_line(forecast, [10, 40])
    assert line.status == expected_status
    assert line.note.startswith(expected_note)


def test_overdue_line_keeps_its_date_and_uses_a_stop_today():
    line = build_line(make_forecast(-3), [0, 30])
    assert (line.replace_by, line.planned_stop, line.order_by) == (get_date(-3), get_date(0), get_date(-17))


@pytest.mark.parametrize(("zone", "expected_stop"), [(UTC, None), (ZoneInfo("America/Chicago"), get_date(0))])
def test_line_skips_the_stop_on_the_local_date_of_the_installation(zone, expected_stop):
    assert build_line(make_forecast(60, age_days=0.1), [0, 90], zone=zone).planned_stop == expected_stop


def simulate_order_notifications(forecasts):
    """Return the notification reasons for consecutive `forecasts`, and whether the alert is open at the end."""
    alert = None
    reasons = []
    for forecast in forecasts:
        for result in check_order(alert, forecast, build_line(forecast, [10, 40, 70]), GROUP):
            reasons.append(get_notification_reason(alert, result))
            if result.severity is None:
                alert = None
            elif alert is None:
                severity = Severity.WARNING
                alert = SimpleNamespace(severity=severity, max_severity=severity, causes=[], observed_at=result.read_at)
    return list(filter(None, reasons)), alert is not None


@given(st.lists(st.integers(-5, 100), min_size=1, max_size=20))
def test_order_alert_notifies_once_however_the_forecast_moves(lower_bounds):
    is_due = min(lower_bounds) < 40
    expected_reasons = [NotificationReason.RAISED] if is_due else []
    assert simulate_order_notifications(map(make_forecast, lower_bounds)) == (expected_reasons, is_due)


@pytest.mark.parametrize(("next_lower_days", "expected_count"), [(90, 1), (12, 2)])
def test_replacement_resolves_the_order_alert_without_a_notification(next_lower_days, expected_count):
    next_forecast = make_forecast(next_lower_days, as_of=NOW + timedelta(hours=3), age_days=0.1)
    reasons, is_open = simulate_order_notifications([make_forecast(12), next_forecast])
    assert (reasons, is_open) == ([NotificationReason.RAISED] * expected_count, expected_count == 2)
