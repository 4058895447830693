"""The forecast of one unit: a method's RUL distribution, combined with the unit's events and limits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mfg_ops.enums import FilterCondition
from mfg_ops.rul.base import RULMethod
from mfg_ops.rul.cycles import ServiceCycle
from mfg_ops.rul.distribution import RULDistribution
from mfg_ops.rul.events import EventKind, UnitEvents
from mfg_ops.rul.health_indicator import HealthIndicator, Segmentation
from mfg_ops.rul.readings import UnitReadings
from mfg_ops.rul.sampling import estimate_max_silence

PREDICTION_COLUMNS = ["rul", "lower", "upper"]
FORECAST_COLUMNS = [
    *PREDICTION_COLUMNS, "at_least", "chance", "unseen", "replacements", "age", "reading", "read_at", "at_limit",
    "stuck", "note", "condition", "normalized_reading", "inferred", "cleanings", "age_limited", "overdue",
    "max_silence", "valid_at",
]  # fmt: skip

FAN_OFF_NOTE = "no reading with the fan running"
LIMIT_REACHED_NOTE = "the limit is reached"
AGE_LIMIT_NOTE = "the age limit comes first"
SHARED_FALL_NOTE = "the signal fell in most units at once, as it does when the fans are slowed or off"

# A covariate is reported as missing if it is NaN in the last 5% of a cycle's readings, and in at least this many.
MIN_RECENT_READINGS = 10
LIMIT_READING_COUNT = 3  # The number of latest readings that decide whether the limit is reached.
# A reading at the limit is a spike if both of its neighbors are below this fraction of the limit's wear.
MAX_SPIKE_NEIGHBOR_FRACTION = 0.8
# Falls in different units are simultaneous if they start within this many days.
SHARED_FALL_DAYS = 1
SHARED_FALL_KINDS = (EventKind.SLOWDOWN, EventKind.LEAK, EventKind.COLLAPSE, EventKind.ZERO)


@dataclass(frozen=True)
class UnitForecast:
    """The forecast of one unit.

    Attributes
    ----------
    cycles : list of ServiceCycle
        The service cycles in time order. The last one ends before the active event, unless that is a fan stop.
    distribution : RULDistribution
        The RUL at `time`.
    events : UnitEvents
        The classified readings.
    time : float
        The time from which the RUL is measured.
    overdue : float
        The time since the lower bound reached 0, or 0 if it has not.
    signal_distribution : RULDistribution
        The RUL at the last reading of the last cycle, without the age limit.
    """

    cycles: list[ServiceCycle]
    distribution: RULDistribution
    events: UnitEvents
    time: float
    overdue: float
    signal_distribution: RULDistribution

    @classmethod
    def from_distribution(
        cls,
        method: RULMethod,
        segmentation: Segmentation,
        signal_distribution: RULDistribution,
        as_of_time: float | None,
        max_age: float | None,
    ) -> Self:
        """Apply `max_age`, and count down to `as_of_time`, whose default is the unit's last reading.

        During a fault, `method` subtracts the load that the airflow and the covariates show, if they are measured.
        """
        cycles, events = segmentation
        cycle = cycles[-1]
        time = max(events.time[-1], cycle.time[-1]) if as_of_time is None else as_of_time
        elapsed_time = time - cycle.time[-1]
        distribution = apply_age_limit(signal_distribution, cycle, max_age)
        overdue = max(elapsed_time - distribution.lower, 0) if distribution.has_point_estimate else 0.0
        if LIMIT_REACHED_NOTE in distribution.note:
            overdue = time - np.fmin(cycle.compute_crossing_times(np.array([cycle.limit_wear]))[0], cycle.time[-1])
        if max_age is not None:
            overdue = max(overdue, time - cycle.start_time - max_age)
        fault_cycle = _extend_through_fault(cycle, events)
        updated = None if fault_cycle is None else _subtract_measured_load(method, fault_cycle, signal_distribution)
        if fault_cycle is not None and updated is not None:
            elapsed_time = time - fault_cycle.time[-1]
            distribution = apply_age_limit(updated, fault_cycle, max_age)
            overdue = overdue if distribution.lower <= elapsed_time else 0
        return cls(cycles, distribution.advance_time(elapsed_time), events, time, float(overdue), signal_distribution)


def _subtract_measured_load(
    method: RULMethod, fault_cycle: ServiceCycle, valid_distribution: RULDistribution
) -> RULDistribution | None:
    """Return the RUL at the end of `fault_cycle`, or None unless `method` simulates the load and has a point estimate.

    The RUL never exceeds `valid_distribution`, the last valid forecast, so an earlier warning stays active.
    """
    if valid_distribution.nominal_durations is None or not valid_distribution.has_point_estimate:
        return None
    distribution = method.predict_distribution(fault_cycle)
    if not distribution.has_point_estimate:
        return None
    quantiles = np.minimum(distribution.quantiles, valid_distribution.quantiles)
    return replace(valid_distribution, rul=min(distribution.rul, valid_distribution.rul), quantiles=quantiles)


def _extend_through_fault(cycle: ServiceCycle, events: UnitEvents) -> ServiceCycle | None:
    """Return `cycle` with the airflow and the covariates during the active fault, or None unless both are measured."""
    rows = slice(np.searchsorted(events.time, cycle.time[-1], side="right"), None)
    environment = events.environment[rows]
    is_fault = events.condition in (FilterCondition.SUSPECTED_LEAK, FilterCondition.SENSOR_FAULT)
    if not (is_fault and environment.size and events.has_airflow[rows].all()) or np.isnan(environment).all():
        return None
    return replace(
        cycle,
        time=np.r_[cycle.time, events.time[rows]],
        wear=np.r_[cycle.wear, np.full(len(environment), np.nan)],
        relative_airflow=np.r_[cycle.relative_airflow, events.relative_airflow[rows]],
        raw_environment=np.r_[cycle.raw_environment, environment],
    )


def predict_signal_rul(method: RULMethod, cycle: ServiceCycle, covariate_names: Sequence[str]) -> RULDistribution:
    """Return the time from the last reading of `cycle` until its signal reaches the limit."""
    if not cycle.has_valid_samples:
        return RULDistribution.from_constant(np.nan, FAN_OFF_NOTE)
    if np.median(cycle.valid_samples.wear[-3:]) >= cycle.limit_wear:
        return RULDistribution.from_constant(0, LIMIT_REACHED_NOTE)
    distribution = method.predict_distribution(cycle)
    recent_environment = cycle.environment[-max(len(cycle.time) // 20, MIN_RECENT_READINGS) :]
    missing_mask = np.isnan(recent_environment).all(axis=0)
    if len(cycle.time) == 1 or not missing_mask.any():
        return distribution
    missing_names = [name for name, is_missing in zip(covariate_names, missing_mask, strict=True) if is_missing]
    return distribution.append_note(f"no recent {', '.join(missing_names)}, so the usual is assumed")


def apply_age_limit(distribution: RULDistribution, cycle: ServiceCycle, max_age: float | None) -> RULDistribution:
    """Limit `distribution`, the RUL at the last reading of `cycle`, to the time until the filter's age is `max_age`."""
    if max_age is None:
        return distribution
    return distribution.clip_upper(max(max_age - cycle.age, 0), AGE_LIMIT_NOTE)


def is_at_limit(events: UnitEvents, start_time: float) -> bool:
    """Return whether the readings of the filter that was installed at `start_time` are at the limit.

    The last reading decides, unless the sensor has spiked to the limit before. In that case two of the last three
    readings must be at the limit.
    """
    is_valid = ~np.isnan(events.measured_wear)
    wear = events.measured_wear[is_valid] / events.measured_limit
    recent_at_limit = wear[np.searchsorted(events.time[is_valid], start_time) :][-LIMIT_READING_COUNT:] >= 1
    if not recent_at_limit.any():
        return False
    is_spike = (wear[1:-1] >= 1) & (np.maximum(wear[:-2], wear[2:]) < MAX_SPIKE_NEIGHBOR_FRACTION)
    if is_spike.any():
        return bool(recent_at_limit.sum() >= 2)
    return bool(recent_at_limit[-1])


def build_empty_row(signal_name: str) -> dict[str, Any]:
    """Return the row of `FilterLifeModel.forecast` for a unit with no signal reading. Other columns become NaN."""
    flags = dict.fromkeys(["at_least", "at_limit", "inferred", "age_limited"], False)
    counts = {"stuck": 0.0, "replacements": 0, "cleanings": 0, "overdue": 0.0, "max_silence": 0.0}
    return flags | counts | {"note": f"no reading of {signal_name}", "condition": FilterCondition.NORMAL.value}


def build_forecast_row(
    forecast: UnitForecast, readings: UnitReadings, indicator: HealthIndicator, horizon: float
) -> dict[str, Any]:
    """Return a unit's row of `FilterLifeModel.forecast`. `readings` must end at the forecast's time."""
    events = forecast.events
    distribution = forecast.distribution
    cycle = forecast.cycles[-1]
    has_signal = ~np.isnan(readings.signal)
    time = readings.time[has_signal]
    signal = readings.signal[has_signal]
    wear = events.measured_wear[np.searchsorted(events.time, time[-1])] if cycle.start_time <= time[-1] else np.nan
    event = events.active_event
    # A sensor that stores on change has nothing to report while the fan is off.
    is_idle = event is not None and event.kind is EventKind.STOP and events.time[-1] > time[-1]
    is_unexplained_fall = event is not None and event.kind in SHARED_FALL_KINDS and np.isnan(readings.measured_airflow)
    return {
        "rul": distribution.rul,
        "lower": distribution.lower,
        "upper": distribution.upper,
        "at_least": distribution.is_lower_bound,
        "chance": distribution.compute_failure_probability(horizon),
        "unseen": distribution.out_of_range_fraction,
        "replacements": len(forecast.cycles) - 1,
        "age": forecast.time - cycle.start_time,
        "reading": signal[-1],
        "read_at": time[-1],
        "at_limit": is_at_limit(events, cycle.start_time),
        "stuck": events.flatline_duration,
        "note": "; ".join(filter(None, [event and event.kind.note, distribution.note])),
        "condition": events.condition.value,
        "normalized_reading": float(indicator.convert_to_signal(wear)),
        "inferred": bool(events.replacements) and events.replacements[-1].is_inferred,
        "cleanings": int((events.cleaning_times > cycle.start_time).sum()),
        "age_limited": AGE_LIMIT_NOTE in distribution.note,
        "overdue": forecast.overdue,
        "max_silence": np.inf if is_idle else estimate_max_silence(time, signal),
        "valid_at": cycle.time[-1],
        "fall": event if is_unexplained_fall else None,
    }


def mark_shared_falls(rows: list[dict[str, Any]], day_length: float) -> None:
    """Attribute falls without an airflow reading to the fans, if most of the units in `rows` fell at the same time.

    Filters do not tear together. The days left continue to count down, because a shared logger can also fail.
    """
    fallen_rows = [row for row in rows if row.get("fall")]
    start_times = np.sort([row["fall"].start for row in fallen_rows])
    tolerance = SHARED_FALL_DAYS * day_length
    for row in fallen_rows:
        event = row["fall"]
        first_position = np.searchsorted(start_times, event.start - tolerance)
        shared_count = np.searchsorted(start_times, event.start + tolerance, side="right") - first_position
        if shared_count > max(len(rows) / 2, 1):
            row["condition"] = FilterCondition.STOPPED.value
            row["note"] = row["note"].replace(event.kind.note, SHARED_FALL_NOTE)
