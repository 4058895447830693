"""The notifications that a sequence of forecasts causes for one filter."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
import store_seeding
from harness import FILTERS_CONFIG
from hypothesis import example, given
from hypothesis import strategies as st

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.alerts.rules import get_notification_reason
from mfg_ops.config import PlantConfig
from mfg_ops.enums import AlertKind, FilterCondition, FilterState, Severity
from mfg_ops.kinds.remaining_life.alert_checks import check_unit, get_filter_state
from mfg_ops.store.repositories.alerts import Alert

NOW = datetime(2026, 3, 1, tzinfo=UTC)
GROUP = PlantConfig(**FILTERS_CONFIG).filters["air"]


def make_forecast(lower_days):
    return replace(
        store_seeding.make_forecast("F1", lower_days + 2, as_of=NOW),
        state=get_filter_state(lower_days, is_lower_bound=False, is_at_limit=False, group=GROUP),
        lower_days=lower_days,
        upper_days=lower_days + 5,
        replace_by=NOW.date(),
        age_days=90,
        replacements=0,
        reading=400,
        model_version=1,
    )


def make_alert(severity, max_severity):
    return Alert(
        id=1,
        subject=AlertSubject.for_unit("air", "F1"),
        kind=AlertKind.FILTER_LIFE,
        severity=severity,
        max_severity=max_severity,
        text="",
        causes=[],
        raised_at=NOW,
        observed_at=NOW,
        acknowledged_at=None,
        silenced_until=None,
        last_notified_at=NOW,
        delivery_ids=[],
    )


def check_filter_life(alert, forecast):
    """Return the `filter_life` results of `check_unit`, without those about the sensor."""
    return [result for result in check_unit(alert, forecast, GROUP, str) if result.kind == AlertKind.FILTER_LIFE]


def simulate_notification_reasons(lower_bounds):
    """Return the reasons of the notifications for consecutive forecasts with `lower_bounds`, in days."""
    alert = None
    max_severity = Severity.INFO
    reasons = []
    for lower_days in lower_bounds:
        for result in check_filter_life(alert, make_forecast(lower_days)):
            if reason := get_notification_reason(alert, result):
                reasons.append(reason)
            max_severity = max(max_severity, result.severity, key=lambda severity: severity.rank)
            alert = make_alert(result.severity, max_severity)
    return reasons


def get_expected_reasons(lower_bounds):
    """The first forecast under 30 days raises the alert. If that was a warning, the first under 7 escalates it."""
    due_days = [days for days in lower_bounds if days < GROUP.warn_days]
    if not due_days:
        return []
    if min(due_days) < GROUP.critical_days <= due_days[0]:
        return ["raised", "escalated"]
    return ["raised"]


@given(st.sampled_from([7, 30]), st.lists(st.floats(-6, 6), min_size=1, max_size=60))
@example(7, [1, -1, 1, -1])
@example(30, [1, -1, 1, -1])
def test_check_unit_does_not_flap_at_threshold(threshold_days, offsets):
    lower_bounds = [threshold_days + offset for offset in offsets]
    assert simulate_notification_reasons(lower_bounds) == get_expected_reasons(lower_bounds)


@given(st.lists(st.floats(0, 120), min_size=1, max_size=60))
@example([20, 5, 90, 20, 5, 40, 5])
def test_check_unit_raises_and_escalates_at_most_once(lower_bounds):
    reasons = [reason for reason in simulate_notification_reasons(lower_bounds) if reason != "reminder"]
    assert reasons == get_expected_reasons(lower_bounds)


def test_check_unit_sends_reminder_when_severity_rises_again():
    assert simulate_notification_reasons([5, 90, 50, 29, 28, 6]) == ["raised", "reminder", "reminder"]


def test_check_unit_lowers_alert_to_info_after_recovery():
    (result,) = check_filter_life(make_alert(Severity.CRITICAL, Severity.CRITICAL), make_forecast(300))
    assert result.severity == Severity.INFO


@pytest.mark.parametrize(
    "overrides",
    [
        pytest.param({"lower_days": None, "state": FilterState.UNKNOWN}, id="no forecast"),
        pytest.param({"at_least": True}, id="lower bound only"),
        pytest.param({"stuck_days": 9}, id="stuck sensor"),
    ],
)
def test_check_unit_keeps_alert_if_forecast_is_unreliable(overrides):
    alert = make_alert(Severity.CRITICAL, Severity.CRITICAL)
    assert check_filter_life(alert, replace(make_forecast(300), **overrides)) == []


@pytest.mark.parametrize("condition", [FilterCondition.SUSPECTED_LEAK, FilterCondition.STOPPED])
def test_check_unit_keeps_alert_while_condition_is_not_normal(condition):
    alert = make_alert(Severity.CRITICAL, Severity.CRITICAL)
    assert check_filter_life(alert, replace(make_forecast(300), condition=condition)) == []


def test_check_unit_gives_age_limit_as_reason():
    group = GROUP.model_copy(update={"max_age_days": 95})
    *_, result = check_unit(None, replace(make_forecast(5), age_limited=True), group, str)
    assert "The reason is the age limit of 95 days." in result.text


@pytest.mark.parametrize(("max_silence_days", "expected_severity"), [(1.5, Severity.WARNING), (9, None), (None, None)])
def test_check_unit_allows_normal_silence_of_sensor(max_silence_days, expected_severity):
    forecast = replace(make_forecast(90), read_at=NOW - timedelta(days=5), max_silence_days=max_silence_days)
    (result,) = (result for result in check_unit(None, forecast, GROUP, str) if result.kind == AlertKind.STALE_SENSOR)
    assert result.severity == expected_severity
