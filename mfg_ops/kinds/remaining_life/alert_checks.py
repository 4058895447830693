"""The alert conditions of filters and their sensors. This module imports no numerical library."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from math import ceil, floor, isclose

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.alerts.rules import CheckResult
from mfg_ops.config import FilterGroupConfig
from mfg_ops.enums import AlertKind, FilterCondition, FilterState, Severity
from mfg_ops.pipeline import StepContext
from mfg_ops.store.repositories.alerts import Alert
from mfg_ops.store.repositories.forecasts import Forecast, list_latest_forecasts
from mfg_ops.store.repositories.retired_units import list_inactive_units

# An open alert is downgraded to info when the lower bound reaches this multiple of `warn_days`. Only a replacement
# resolves it.
RECOVERY_FACTOR = 2
FAULT_CONDITIONS = (FilterCondition.SUSPECTED_LEAK, FilterCondition.SENSOR_FAULT)


def get_filter_state(
    lower_days: float | None, is_lower_bound: bool, is_at_limit: bool, group: FilterGroupConfig
) -> FilterState:
    """Classify a forecast by the lower end of its interval, so that a warning is early rather than late.

    `is_lower_bound` marks a flat signal, for which a short `lower_days` is no evidence that the filter is due.
    """
    if is_at_limit:
        return FilterState.CRITICAL
    if lower_days is None or (is_lower_bound and lower_days < group.warn_days):
        return FilterState.UNKNOWN
    if lower_days < group.critical_days:
        return FilterState.CRITICAL
    if lower_days < group.warn_days:
        return FilterState.WARNING
    return FilterState.OK


def withhold_ok_state(forecast: Forecast, group: FilterGroupConfig) -> Forecast:
    """Return `forecast` with the state `unknown` instead of `ok` if it has a fault or its sensor is silent."""
    if forecast.state == FilterState.OK and (
        forecast.condition in FAULT_CONDITIONS or is_sensor_stale(forecast, group)
    ):
        return replace(forecast, state=FilterState.UNKNOWN)
    return forecast


def check_filter_groups(context: StepContext, open_alerts: Sequence[Alert]) -> Iterator[CheckResult]:
    """Check the latest forecast of every unit in the config's filter groups, and resolve alerts on retired units."""
    config = context.config
    life_alerts = {alert.subject: alert for alert in open_alerts if alert.kind == AlertKind.FILTER_LIFE}
    retired_subjects = list_retired_subjects(context)
    for forecast in list_latest_forecasts(context.store, config.filters):
        subject = _get_subject(forecast)
        if subject not in retired_subjects:
            group = config.filters[forecast.group]
            yield from check_unit(life_alerts.get(subject), forecast, group, config.format_local_time)
    for alert in open_alerts:
        if alert.subject in retired_subjects:
            yield CheckResult(alert.subject, alert.kind, None)


def list_retired_subjects(context: StepContext) -> set[AlertSubject]:
    """Return the units that are retired in the config, or were retired or merged by command."""
    return {
        AlertSubject.for_unit(group, unit)
        for group in context.config.filters
        for unit in list_inactive_units(context.store, context.config, group)
    }


def check_unit(
    open_alert: Alert | None, forecast: Forecast, group: FilterGroupConfig, format_time: Callable[[datetime], str]
) -> Iterator[CheckResult]:
    """Check one unit's sensor and remaining useful life. `open_alert` is the unit's open `filter_life` alert."""
    yield from _check_sensor(forecast, group, format_time)
    yield from _check_condition(forecast, group, format_time)
    if open_alert and is_replaced_since(open_alert, forecast):
        yield CheckResult(_get_subject(forecast), AlertKind.FILTER_LIFE, None, _describe_replacement(forecast))
        open_alert = None
    result = _check_remaining_life(open_alert, forecast, group)
    if result:
        yield result


def format_days_left(forecast: Forecast) -> str:
    """Format the remaining days with their interval, such as "12 (8 to 25)". The interval is rounded outward."""
    if forecast.rul_days is None or forecast.lower_days is None:
        return "unknown"
    if forecast.upper_days is None:
        return f"more than {floor(forecast.rul_days)}"
    if forecast.upper_days == 0:
        return "0"
    return f"{forecast.rul_days:.0f} ({floor(forecast.lower_days)} to {ceil(forecast.upper_days)})"


def format_recommendation(forecast: Forecast, group: FilterGroupConfig) -> str:
    """Return the text that tells a planner when to replace the filter, followed by the last reading."""
    if forecast.at_limit:
        text = "The limit is reached: 0 days left. Replace the filter now."
    elif forecast.lower_days:
        text = f"{format_days_left(forecast)} days left. Replace the filter by {forecast.replace_by}."
    else:
        text = f"{format_days_left(forecast)} days left. Replace the filter now."
    if forecast.replace_by and forecast.replace_by < (forecast.as_of - timedelta(days=1)).date():
        text += f" It was due on {forecast.replace_by}."
    if forecast.age_limited and group.max_age_days is not None and not forecast.at_limit:
        text += f" The reason is the age limit of {group.max_age_days:g} days."
    if forecast.condition in FAULT_CONDITIONS:
        return f"{text} The days count down from the last valid reading."
    if forecast.normalized_reading is None:
        return text
    value = f"{forecast.normalized_reading:.4g}"
    if forecast.reading is not None and not isclose(forecast.reading, forecast.normalized_reading, rel_tol=0.01):
        value += f" normalized (measured {forecast.reading:.4g})"
    return f"{text} {group.signal} is {value}, limit {group.get_limit(forecast.unit):g}."


def get_observation_time(forecast: Forecast) -> datetime | None:
    """Return the time after which a replacement resolves an alert that `forecast` raises.

    A fall after the last valid reading can prove to be a replacement, which must then resolve the alert. One that is
    logged after the last reading precedes the alert, and must not resolve it.
    """
    return max(filter(None, [forecast.valid_at or forecast.read_at, forecast.installed_at]), default=None)


def _check_sensor(
    forecast: Forecast, group: FilterGroupConfig, format_time: Callable[[datetime], str]
) -> Iterator[CheckResult]:
    """Check whether the sensor is stale and, if it is not, whether it is stuck."""
    subject = _get_subject(forecast)
    if is_sensor_stale(forecast, group):
        period = f"since {format_time(forecast.read_at)}" if forecast.read_at else "at all"
        text = f"No reading of {group.signal} {period}. Check the sensor and its connection."
        yield CheckResult(subject, AlertKind.STALE_SENSOR, Severity.WARNING, text)
        return

    yield CheckResult(subject, AlertKind.STALE_SENSOR, None, "The sensor is reporting again.")
    if _is_sensor_stuck(forecast, group):
        text = f"{group.signal} has been constant for {forecast.stuck_days:.0f} days. Check the sensor and its tubes."
        yield CheckResult(subject, AlertKind.STUCK_SENSOR, Severity.WARNING, text)
    else:
        yield CheckResult(subject, AlertKind.STUCK_SENSOR, None, "The sensor's readings are changing again.")


def _check_condition(
    forecast: Forecast, group: FilterGroupConfig, format_time: Callable[[datetime], str]
) -> Iterator[CheckResult]:
    """Check for a suspected leak and a sensor fault. Only a valid reading or a replacement resolves their alerts."""
    subject = _get_subject(forecast)
    if forecast.condition not in FAULT_CONDITIONS:
        if _has_current_evidence(forecast):
            text = f"The readings of {group.signal} are plausible again."
            yield CheckResult(subject, AlertKind.SUSPECTED_LEAK, None, text)
            yield CheckResult(subject, AlertKind.SENSOR_FAULT, None, text)
        return

    cause = forecast.note.partition(";")[0]
    period = f" after {format_time(forecast.valid_at)}" if forecast.valid_at else ""
    details = f"{period}: {cause}. {group.signal} is {forecast.reading:.4g} as measured."
    fan_hint = "" if group.airflow else " If the fan is slowed or off, acknowledge this alert."
    # An alert whose diagnosis has changed is resolved without a notification, which would read as an all-clear.
    if forecast.condition == FilterCondition.SUSPECTED_LEAK:
        advice = "Inspect the filter, its seals and the sensor's tubes. If the filter was replaced, record that."
        yield CheckResult(
            subject, AlertKind.SUSPECTED_LEAK, Severity.WARNING, f"Suspected leak{details} {advice}{fan_hint}"
        )
        yield CheckResult(subject, AlertKind.SENSOR_FAULT, None)
    elif not forecast.stuck_days:  # An exactly constant signal has the alert kind STUCK_SENSOR.
        advice = "Check the sensor, its tubes and its scaling."
        yield CheckResult(
            subject, AlertKind.SENSOR_FAULT, Severity.WARNING, f"Sensor fault{details} {advice}{fan_hint}"
        )
        yield CheckResult(subject, AlertKind.SUSPECTED_LEAK, None)


def _check_remaining_life(open_alert: Alert | None, forecast: Forecast, group: FilterGroupConfig) -> CheckResult | None:
    """Return the new state of the unit's `filter_life` alert, or None to leave it unchanged."""
    subject = _get_subject(forecast)
    has_sensor_alert = is_sensor_stale(forecast, group) or _is_sensor_stuck(forecast, group)
    is_unreliable = forecast.at_least or has_sensor_alert or not _has_current_evidence(forecast)
    reliable_days = None if is_unreliable else forecast.lower_days

    if forecast.state not in (FilterState.WARNING, FilterState.CRITICAL):
        if open_alert is None or reliable_days is None:
            return None
        if reliable_days >= RECOVERY_FACTOR * group.warn_days:
            text = f"{format_days_left(forecast)} days left, so the replacement is not due for now."
            return CheckResult(subject, AlertKind.FILTER_LIFE, Severity.INFO, text, days_left=reliable_days)
        if open_alert.severity == Severity.INFO:
            return None

    was_critical = open_alert is not None and open_alert.severity == Severity.CRITICAL
    has_recovered = reliable_days is not None and reliable_days >= group.warn_days
    is_critical = forecast.state == FilterState.CRITICAL or (was_critical and not has_recovered)
    return CheckResult(
        subject,
        AlertKind.FILTER_LIFE,
        Severity.CRITICAL if is_critical else Severity.WARNING,
        format_recommendation(forecast, group),
        days_left=0 if forecast.at_limit else forecast.lower_days,
        read_at=get_observation_time(forecast),
    )


def _get_subject(forecast: Forecast) -> AlertSubject:
    return AlertSubject.for_unit(forecast.group, forecast.unit)


def is_sensor_stale(forecast: Forecast, group: FilterGroupConfig) -> bool:
    """Return whether the last reading is older than `stale_after` and than is normal for the sensor."""
    if forecast.read_at is None:
        return True
    if forecast.max_silence_days is None:
        return False
    return forecast.as_of - forecast.read_at > timedelta(days=max(group.stale_after, forecast.max_silence_days))


def _has_current_evidence(forecast: Forecast) -> bool:
    """Return whether the forecast follows from the last reading or from a later replacement, and not a countdown."""
    if forecast.condition != FilterCondition.NORMAL or forecast.read_at is None:
        return False
    return forecast.valid_at is None or forecast.valid_at >= forecast.read_at


def _describe_replacement(forecast: Forecast) -> str:
    if forecast.inferred:
        return "The filter was replaced. This is inferred from the signal, which fell to the level of a new filter."
    return "The filter was replaced."


def _is_sensor_stuck(forecast: Forecast, group: FilterGroupConfig) -> bool:
    return forecast.stuck_days >= group.stale_after


def is_replaced_since(alert: Alert, forecast: Forecast) -> bool:
    """Return whether the unit's current filter was installed after the observation that raised `alert`."""
    if not forecast.replacements or forecast.installed_at is None:
        return False
    return forecast.installed_at > (alert.observed_at or alert.raised_at)
