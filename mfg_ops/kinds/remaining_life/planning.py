"""The rules that turn a unit's forecast into a line of the replacement plan. The functions are pure.

The `plan` command imports this module, so it imports no numerical library.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta, tzinfo
from enum import StrEnum
from math import ceil

from mfg_ops.config import FilterGroupConfig
from mfg_ops.enums import FilterCondition
from mfg_ops.kinds.remaining_life.alert_checks import is_sensor_stale
from mfg_ops.store.repositories.forecasts import Forecast

FAULT_NOTES = {
    FilterCondition.SUSPECTED_LEAK: "Suspected leak: inspect the filter now.",
    FilterCondition.SENSOR_FAULT: "Sensor fault: check the sensor.",
}
STALE_SENSOR_NOTE = "No recent reading: check the sensor."


class PlanStatus(StrEnum):
    """The action that a unit needs. The first member that applies is its status."""

    REPLACE_NOW = "replace_now"
    INSPECT = "inspect"
    NO_STOP_IN_TIME = "no_stop_in_time"
    SCHEDULED = "scheduled"
    NO_FORECAST = "no_forecast"


@dataclass  # Like `Forecast`, it is not frozen, so that a large fleet's lines are quick to construct.
class PlanLine:
    """The plan for one unit's installed filter. The field names are the keys of `mfg-ops plan --json`."""

    group: str
    unit: str
    order_by: date | None  # `work_date` minus the lead time.
    replace_by: date | None  # The lower bound of the forecast. It is in the past if the filter is overdue.
    planned_stop: date | None  # The last upcoming stop that is not after `replace_by`.
    economic_date: date | None  # The date of the lowest cost per day. It is never after `replace_by`.
    annual_saving: float | None  # The saving from replacing at `economic_age_days` instead of `present_age_days`.
    status: PlanStatus
    is_order_due: bool
    area: str | None
    asset_id: str | None
    economic_age_days: float | None
    economic_reading: float | None
    present_age_days: float | None
    note: str

    @property
    def work_date(self) -> date | None:
        """The date on which the filter is to be replaced."""
        return self.planned_stop or self.replace_by


def build_plan_line(
    forecast: Forecast, group: FilterGroupConfig, upcoming_stops: Sequence[date], today: date, zone: tzinfo
) -> PlanLine:
    """Plan the replacement of one unit. `upcoming_stops` are sorted, and none is before `today`."""
    replace_by = forecast.replace_by
    if forecast.at_limit:
        replace_by = min(replace_by or today, forecast.as_of.astimezone(zone).date())
    planned_stop = None
    order_by = None
    if replace_by is not None:
        planned_stop = _select_stop(forecast, upcoming_stops, max(replace_by, today), zone)
        if group.lead_time_days is not None:
            order_by = min(planned_stop or replace_by, replace_by) - timedelta(days=ceil(group.lead_time_days))

    fault_note = FAULT_NOTES.get(forecast.condition) or (STALE_SENSOR_NOTE if is_sensor_stale(forecast, group) else "")
    notes = [fault_note, _describe_deadline(forecast, group, replace_by, today)]
    is_stop_missing = group.planned_stops is not None and replace_by is not None and planned_stop is None
    if replace_by is not None and (replace_by < today or forecast.at_limit or forecast.lower_days == 0):
        status = PlanStatus.REPLACE_NOW
    elif fault_note:
        status = PlanStatus.INSPECT
    elif is_stop_missing:
        status = PlanStatus.NO_STOP_IN_TIME
    elif replace_by is not None:
        status = PlanStatus.SCHEDULED
    else:
        status = PlanStatus.NO_FORECAST
    if replace_by is not None and group.planned_stops is not None and status != PlanStatus.REPLACE_NOW:
        notes.append(_describe_stops(upcoming_stops, planned_stop, replace_by))

    unit = group.get_unit(forecast.unit)
    # The stored advice remains until the next forecast, also if `costs` has been removed from the config.
    economic_date = None
    if group.costs and forecast.economic_date and replace_by:
        economic_date = min(forecast.economic_date, replace_by)
    return PlanLine(
        group=forecast.group,
        unit=forecast.unit,
        order_by=order_by,
        replace_by=replace_by,
        planned_stop=planned_stop,
        economic_date=economic_date,
        annual_saving=forecast.annual_saving if economic_date else None,
        status=status,
        is_order_due=order_by is not None and order_by <= today,
        area=unit.area,
        asset_id=unit.asset_id,
        economic_age_days=forecast.economic_age_days if economic_date else None,
        economic_reading=forecast.economic_reading if economic_date else None,
        present_age_days=forecast.present_age_days if economic_date else None,
        note=" ".join(filter(None, notes)),
    )


def _select_stop(forecast: Forecast, upcoming_stops: Sequence[date], deadline: date, zone: tzinfo) -> date | None:
    """Return the last stop up to `deadline`, except for the stop at which the filter was installed."""
    stop_count = bisect_right(upcoming_stops, deadline)
    if stop_count == 0:
        return None
    stop_date = upcoming_stops[stop_count - 1]
    installed_at = forecast.installed_at
    if forecast.replacements and installed_at and installed_at.astimezone(zone).date() >= stop_date:
        return None
    return stop_date


def _describe_deadline(forecast: Forecast, group: FilterGroupConfig, replace_by: date | None, today: date) -> str:
    """Return the reason for a missing or passed `replace_by`, or for one that the signal does not determine."""
    if replace_by is None:
        return f"No forecast: {forecast.note}." if forecast.note else "No forecast."
    if forecast.at_limit:
        return "The limit is reached."
    if forecast.age_limited and group.max_age_days is not None:
        return f"The age limit of {group.max_age_days:g} days sets the date."
    return "Overdue." if replace_by < today else ""


def _describe_stops(upcoming_stops: Sequence[date], planned_stop: date | None, replace_by: date) -> str:
    """Return a warning if no stop comes in time, or if the list of stops ends before `replace_by`."""
    next_index = bisect_right(upcoming_stops, replace_by)
    if next_index < len(upcoming_stops):
        return "" if planned_stop else f"No stop comes in time: the next is on {upcoming_stops[next_index]}."
    if planned_stop is None:
        return "No stop comes in time: no upcoming stop is listed."
    return "" if planned_stop == replace_by else "No later stop is listed."
