"""The service cycle: one filter's time in a unit, from installation to replacement."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import isotonic_regression

from mfg_ops.preprocessing import FloatArray, IntArray
from mfg_ops.rul.time_series import MEDIAN_FILTER_SIZE, apply_median_filter, interpolate_short_gaps

# The highest initial wear at which a filter counts as new. The bound is higher if the cycle starts at a replacement.
MAX_NEW_WEAR = 0.05
MAX_NEW_WEAR_AFTER_REPLACEMENT = 0.2
MIN_INITIAL_SAMPLE_COUNT = 2 * MEDIAN_FILTER_SIZE
# A cycle that ends above this wear is extrapolated to the limit, with the slope of its last EXTRAPOLATION_WEAR_RANGE.
MIN_EXTRAPOLATED_WEAR = 0.95
EXTRAPOLATION_WEAR_RANGE = 0.1
# The distance from the moving median above which a reading at zero wear is a spike. It triples towards the limit.
SPIKE_THRESHOLD = 0.03
# Subtracted from a start time so that an interpolation grid increases strictly when a reading is at that time.
TIME_EPSILON = 1e-9


class WearSamples(NamedTuple):
    """The indices of a cycle's readings that have a valid wear, and that wear."""

    indices: IntArray
    wear: FloatArray


class WearCurve(NamedTuple):
    """Non-decreasing wear as a piecewise linear function of time."""

    time: FloatArray
    wear: FloatArray


@dataclass(frozen=True, eq=False)
class ServiceCycle:
    """The readings of one filter. Instances are compared and hashed by identity.

    Attributes
    ----------
    start_time : float
        The time of the replacement that installed the filter, or of the unit's first reading.
    time : ndarray of shape (n_readings,)
        The reading times. There is at least one.
    wear : ndarray of shape (n_readings,)
        0 for a new filter and 1 at the limit. It is NaN while the fan is off and during a dip.
    relative_airflow : ndarray of shape (n_readings,)
        The airflow as a fraction of the rated airflow.
    raw_environment : ndarray of shape (n_readings, n_covariates)
        The covariates before interpolation.
    previous_cycle : ServiceCycle or None
        The preceding cycle of the same unit.
    is_replaced : bool
        Whether a replacement has ended the cycle.
    starts_at_replacement : bool
        Whether `start_time` is a replacement instead of the unit's first reading.
    limit_wear : float
        The wear at the unit's own limit. It is 1 unless the unit overrides the limit of its fleet.
    """

    start_time: float
    time: FloatArray
    wear: FloatArray
    relative_airflow: FloatArray
    raw_environment: FloatArray
    previous_cycle: ServiceCycle | None
    is_replaced: bool
    starts_at_replacement: bool
    limit_wear: float = 1.0

    @property
    def age(self) -> float:
        """The time from the start of the cycle to its last reading."""
        return float(self.time[-1] - self.start_time)

    @cached_property
    def environment(self) -> FloatArray:
        """The covariates with short gaps interpolated, with shape (n_readings, n_covariates)."""
        columns = [interpolate_short_gaps(self.time, values) for values in self.raw_environment.T]
        return np.array(columns).reshape(-1, len(self.time)).T

    @cached_property
    def valid_samples(self) -> WearSamples:
        """The wear while the fan ran, with short gaps interpolated and spikes replaced by the moving median."""
        wear = interpolate_short_gaps(self.time, self.wear)
        indices = np.flatnonzero(~np.isnan(wear) & (self.relative_airflow > 0))
        wear = wear[indices]
        smoothed_wear = apply_median_filter(wear)
        is_spike = np.abs(wear - smoothed_wear) > SPIKE_THRESHOLD * (1 + 2 * np.abs(smoothed_wear))
        return WearSamples(indices, np.where(is_spike, smoothed_wear, wear))

    @property
    def has_valid_samples(self) -> bool:
        """Whether any reading has a valid wear."""
        return len(self.valid_samples.indices) > 0

    @cached_property
    def initial_wear(self) -> float:
        """The median wear of the first 5% of the valid samples, or of `MIN_INITIAL_SAMPLE_COUNT` if that is more."""
        wear = self.valid_samples.wear
        return float(np.median(wear[: max(MIN_INITIAL_SAMPLE_COUNT, len(wear) // 20)]))

    @cached_property
    def starts_with_new_filter(self) -> bool:
        """Whether the first readings show a new filter."""
        wear = self.valid_samples.wear
        if self.starts_at_replacement:
            # With weekly readings, the samples of `initial_wear` span much of the life.
            first_wear = float(np.median(wear[:MEDIAN_FILTER_SIZE]))
            return min(first_wear, self.initial_wear) < MAX_NEW_WEAR_AFTER_REPLACEMENT
        return len(wear) >= MIN_INITIAL_SAMPLE_COUNT and self.initial_wear < MAX_NEW_WEAR

    @property
    def is_observed_from_install(self) -> bool:
        """Whether the readings start with a new filter, and are enough to learn from."""
        return len(self.valid_samples.indices) >= MIN_INITIAL_SAMPLE_COUNT and self.starts_with_new_filter

    @cached_property
    def monotone_wear_curve(self) -> WearCurve:
        """The isotonic regression of wear on time, extrapolated to the limit if it ends close to it."""
        regression = isotonic_regression(self.valid_samples.wear)
        block_starts = regression.blocks[:-1]
        time = np.add.reduceat(self.time[self.valid_samples.indices], block_starts) / np.diff(regression.blocks)
        wear = regression.x[block_starts]
        if MIN_EXTRAPOLATED_WEAR <= wear[-1] < 1 and wear[0] < MIN_EXTRAPOLATED_WEAR - EXTRAPOLATION_WEAR_RANGE:
            range_start_time = np.interp(wear[-1] - EXTRAPOLATION_WEAR_RANGE, wear, time)
            time_per_wear = (time[-1] - range_start_time) / EXTRAPOLATION_WEAR_RANGE
            time = np.append(time, time[-1] + time_per_wear * (1 - wear[-1]))
            wear = np.append(wear, 1)
        return WearCurve(time, wear)

    @cached_property
    def is_complete(self) -> bool:
        """Whether the cycle was observed from a new filter to the limit."""
        return self.is_observed_from_install and bool(self.monotone_wear_curve.wear[-1] >= 1)

    @cached_property
    def failure_time(self) -> float:
        """The time at which the wear reached the limit, or NaN if the cycle is not complete."""
        return float(self.compute_crossing_times(np.ones(1))[0]) if self.is_complete else np.nan

    def compute_crossing_times(self, wear_levels: FloatArray) -> FloatArray:
        """Return the time at which the wear reached each of `wear_levels`, or NaN for a level that it never reached."""
        curve = self.monotone_wear_curve
        return np.interp(wear_levels, curve.wear, curve.time, left=self.start_time, right=np.nan)

    def truncate(self, end_time: float) -> Self:
        """Return the cycle up to and including `end_time`. The first reading is always kept."""
        reading_count = max(int(np.searchsorted(self.time, end_time, side="right")), 1)
        return replace(
            self,
            time=self.time[:reading_count],
            wear=self.wear[:reading_count],
            relative_airflow=self.relative_airflow[:reading_count],
            raw_environment=self.raw_environment[:reading_count],
            is_replaced=False,
        )


def select_complete_cycles(cycles: list[ServiceCycle]) -> list[ServiceCycle]:
    """Return the cycles that were observed from a new filter to the limit."""
    return [cycle for cycle in cycles if cycle.is_complete]


def select_recent_cycles(cycles: list[ServiceCycle], max_count: int) -> list[ServiceCycle]:
    """Return the `max_count` cycles that started last, in order of their start times."""
    return sorted(cycles, key=lambda cycle: cycle.start_time)[-max_count:]


def get_lifetimes(cycles: list[ServiceCycle]) -> FloatArray:
    """Return the time from installation to failure of each complete cycle."""
    return np.array([cycle.failure_time - cycle.start_time for cycle in select_complete_cycles(cycles)])
