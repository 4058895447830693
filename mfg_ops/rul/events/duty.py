"""Fan stops and slowdowns in a signal without airflow readings."""

import numpy as np

from mfg_ops.preprocessing import BoolArray, FloatArray
from mfg_ops.rul.events.series import STEP_NOISE_MULTIPLE, WearSeries
from mfg_ops.rul.time_series import MIN_SLOWDOWN_FRACTION, compute_envelope_fractions, find_runs

# A stop or slowdown is plausible for this long outside the weekly schedule, so a fault is reported within 72 hours.
MAX_UNSCHEDULED_DAYS = 2.9
DAYS_PER_WEEK = 7
# A stop of more than a day is scheduled if it occurred at the same time in most of this many preceding weeks.
SCHEDULE_WEEK_COUNT = 5
SCHEDULE_RESOLUTION_DAYS = 0.02
MIN_RECURRING_COUNT = 4
RECURRING_QUANTILE = 0.9
RECURRING_MARGIN = 1.15


def estimate_slowdown_fractions(series: WearSeries) -> FloatArray:
    """Return each reading's signal as a fraction of the upper envelope, or 1 if it is close to the envelope."""
    fractions = compute_envelope_fractions(
        series.get_magnitude(series.wear), series.day_length / series.sampling_interval
    )
    is_slowed = fractions < 1 - max(MIN_SLOWDOWN_FRACTION, STEP_NOISE_MULTIPLE * series.relative_noise_std)
    return np.where(is_slowed, fractions, 1)


def estimate_plausible_duration(time: FloatArray, is_reduced: BoolArray, day_length: float) -> float:
    """Return for how long after its last normal reading a unit's fan can plausibly be off or slowed.

    `is_reduced` marks the readings in past stops and slowdowns, whose recurring durations are plausible. An unscheduled
    slowdown can also adjoin a weekend, so the scheduled stops before `time[-1]` extend the duration.
    """
    starts, ends = find_runs(is_reduced)
    has_ended = (starts > 0) & (ends < len(time))
    start_times, end_times = time[starts[has_ended] - 1], time[ends[has_ended] - 1]
    durations = end_times - start_times
    if len(durations) < MIN_RECURRING_COUNT:
        return MAX_UNSCHEDULED_DAYS * day_length
    recurring_duration = float(np.quantile(durations, RECURRING_QUANTILE, method="lower"))
    is_long = durations > day_length
    stop_edges = (np.column_stack([start_times, end_times])[is_long].ravel() - time[-1]) / day_length
    return max(RECURRING_MARGIN * recurring_duration, _extend_by_scheduled_stops(stop_edges) * day_length)


def _extend_by_scheduled_stops(stop_edges: FloatArray) -> float:
    """Return the length in days of the period that ends now and has `MAX_UNSCHEDULED_DAYS` outside scheduled stops.

    `stop_edges` alternates between the start and the end of each past stop, in days from now.
    """
    lags = np.arange(0, DAYS_PER_WEEK, SCHEDULE_RESOLUTION_DAYS)
    week_lags = DAYS_PER_WEEK * np.arange(1, SCHEDULE_WEEK_COUNT + 1)[:, None]
    is_scheduled = (np.searchsorted(stop_edges, -lags - week_lags) % 2).mean(axis=0) > 0.5
    is_in_period = np.cumsum(~is_scheduled) * SCHEDULE_RESOLUTION_DAYS <= MAX_UNSCHEDULED_DAYS
    return MAX_UNSCHEDULED_DAYS + SCHEDULE_RESOLUTION_DAYS * int((is_scheduled & is_in_period).sum())
