"""The accuracy of the forecasts and alerts that were issued, against the outcome that the readings show now."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from mfg_ops.config import FilterGroupConfig
from mfg_ops.kinds.remaining_life.alert_checks import RECOVERY_FACTOR
from mfg_ops.preprocessing import FloatArray
from mfg_ops.rul.cycles import ServiceCycle
from mfg_ops.rul.readings import from_epoch_days
from mfg_ops.store.repositories.issued_forecasts import IssuedAlert, IssuedForecasts

# The error at a horizon is that of the nearest forecast, if it was issued within this many days of the horizon.
HORIZON_TOLERANCE_DAYS = 3


class LifeOutcome(StrEnum):
    """How a filter's life ended. After an early replacement, its lifetime is censored."""

    LIMIT = "limit"
    AGE_LIMIT = "age_limit"
    REPLACED_EARLY = "replaced_early"


class AlertVerdict(StrEnum):
    """The timing of a filter's first `filter_life` alert."""

    TIMELY = "timely"
    LATE = "late"
    MISSED = "missed"
    FALSE = "false"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class LifeRecord:
    """The score of one life. The fields are the keys of `forecast-accuracy --json`, which the manual defines."""

    unit: str
    installed_at: datetime | None
    ended_at: datetime
    outcome: LifeOutcome
    forecasts: int
    error_30_days: float | None
    error_7_days: float | None
    covered_forecasts: int | None
    outlived_forecasts: int
    alerted_at: datetime | None
    lead_days: float | None
    alert: AlertVerdict


class ScoredLife(NamedTuple):
    """A life's record, and the days to its end and the forecast RUL at each of its forecasts."""

    record: LifeRecord
    days_to_end: FloatArray
    rul: FloatArray


class _LifeEnd(NamedTuple):
    time: float
    outcome: LifeOutcome


def score_unit(
    unit: str,
    cycles: Sequence[ServiceCycle],
    forecasts: IssuedForecasts,
    alerts: Sequence[IssuedAlert],
    group: FilterGroupConfig,
) -> Iterator[ScoredLife]:
    """Score each finished life in `cycles`, which are in time order.

    A life is omitted if it has no forecast, or if the unit's first forecast was too late for a timely alert.
    """
    time, rul, lower, upper = np.array(forecasts, dtype=float)
    replacement_times = [cycle.start_time for cycle in cycles[1:]]
    for cycle, replacement_time in zip(cycles, [*replacement_times, np.inf], strict=False):
        end = _find_life_end(cycle, replacement_time, group.max_age_days)
        if end is None or end.time - time[0] < group.critical_days:
            continue
        last_time = min(end.time, replacement_time)
        is_in_life = (time >= cycle.start_time) & (time < last_time)
        if not is_in_life.any():
            continue
        is_scored = is_in_life & ~np.isnan(lower)
        days_to_end = end.time - time[is_scored]
        errors = rul[is_scored] - days_to_end
        is_outlived = days_to_end > upper[is_scored]
        covered_count = int((~is_outlived & (days_to_end >= lower[is_scored])).sum())
        is_censored = end.outcome == LifeOutcome.REPLACED_EARLY
        alert_time = next(
            (alert.raised_time for alert in alerts if cycle.start_time <= alert.observed_time < replacement_time), None
        )
        lead_days = None if alert_time is None else round(end.time - alert_time, 2)
        record = LifeRecord(
            unit=unit,
            installed_at=_convert_to_datetime(cycle.start_time) if cycle.starts_at_replacement else None,
            ended_at=_convert_to_datetime(end.time),
            outcome=end.outcome,
            forecasts=len(days_to_end),
            error_30_days=None if is_censored else _find_error(days_to_end, errors, horizon_days=30),
            error_7_days=None if is_censored else _find_error(days_to_end, errors, horizon_days=7),
            covered_forecasts=None if is_censored else covered_count,
            outlived_forecasts=int(is_outlived.sum()),
            alerted_at=None if alert_time is None else _convert_to_datetime(alert_time),
            lead_days=lead_days,
            alert=_judge_alert(lead_days, is_censored, group),
        )
        yield ScoredLife(record, days_to_end, rul[is_scored])


def _find_life_end(cycle: ServiceCycle, replacement_time: float, max_age_days: float | None) -> _LifeEnd | None:
    """Return the first limit that the filter reached, or its earlier replacement. Return None if it is in service."""
    ends = []
    if cycle.has_valid_samples:
        crossing_time = float(cycle.compute_crossing_times(np.array([cycle.limit_wear]))[0])
        # The crossing time is extrapolated if the wear ends just below the limit. That needs a replaced filter.
        if crossing_time <= (np.inf if cycle.is_replaced else cycle.time[-1]):
            ends.append(_LifeEnd(crossing_time, LifeOutcome.LIMIT))
    if max_age_days is not None:
        last_time = replacement_time if cycle.is_replaced else cycle.time[-1]
        if cycle.start_time + max_age_days <= last_time:
            ends.append(_LifeEnd(cycle.start_time + max_age_days, LifeOutcome.AGE_LIMIT))
    if not ends and cycle.is_replaced:
        return _LifeEnd(replacement_time, LifeOutcome.REPLACED_EARLY)
    return min(ends, default=None)


def _find_error(days_to_end: FloatArray, errors: FloatArray, horizon_days: float) -> float | None:
    distances = np.where(np.isnan(errors), np.inf, np.abs(days_to_end - horizon_days))
    if distances.min(initial=np.inf) > HORIZON_TOLERANCE_DAYS:
        return None
    return round(float(errors[distances.argmin()]), 2)


def _judge_alert(lead_days: float | None, is_censored: bool, group: FilterGroupConfig) -> AlertVerdict:
    """Classify the first alert. With `is_censored`, `lead_days` is a lower bound, which can only prove it false."""
    if lead_days is not None and lead_days > RECOVERY_FACTOR * group.warn_days:
        return AlertVerdict.FALSE
    if is_censored:
        return AlertVerdict.UNKNOWN
    if lead_days is None or lead_days <= 0:
        return AlertVerdict.MISSED
    return AlertVerdict.LATE if lead_days < group.critical_days else AlertVerdict.TIMELY


def _convert_to_datetime(epoch_days: float) -> datetime:
    time: datetime = from_epoch_days(epoch_days).round("s").to_pydatetime()
    return time
