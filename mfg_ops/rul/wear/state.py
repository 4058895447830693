"""Estimation of a filter's position on the degradation curve and of its wear rate.

Loads in this module are in units of the fleet's median capacity.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mfg_ops.preprocessing import BoolArray, FloatArray, IntArray
from mfg_ops.rul.cycles import ServiceCycle
from mfg_ops.rul.wear.curve import DegradationCurve

# One line is fitted to the most recent readings in each of these ranges of load.
WINDOW_LOADS = np.array([0.04, 0.12, 0.3, np.inf])
# The windows from this index onward are long enough to estimate the wear rate.
LONG_WINDOW_INDEX = 2
# The initial readings that are within both limits are excluded from the lines.
RUN_IN_LOAD = 0.04
RUN_IN_READING_COUNT = 30

# The prior standard deviation of the relative wear rate between filters.
WEAR_RATE_PRIOR_STD = 0.2
MIN_SLOPE_PENALTY_PER_READING = 1e-4
MIN_CURVE_SLOPE = 1e-3
MIN_FRACTION_STD = 0.005
# At this consumed fraction, the filter's own wear rate and the fleet's have equal weight.
EQUAL_WEIGHT_FRACTION = 0.25
# A filter that has exceeded the median capacity and wears more slowly than this is stalled.
MIN_WEAR_RATE = 0.1
SLOPE_FEATURE_BOUNDS = (-1, 4)


@dataclass(frozen=True)
class DegradationState:
    """The estimated state of one filter at selected readings.

    Attributes
    ----------
    consumed_fraction : ndarray of shape (n_readings,)
        The fraction of its capacity that the filter has used.
    relative_wear_rate : ndarray of shape (n_readings,)
        The consumed fraction per unit of load. It is 1 for a filter with the median capacity.
    is_stalled : ndarray of shape (n_readings,)
        Whether the wear has stopped rising, so that only a lower bound on the RUL is known.
    residual_features : ndarray of shape (n_readings, n_features)
        The features from which `RemainingCapacityModel` predicts the error of `compute_remaining_load`.
    """

    consumed_fraction: FloatArray
    relative_wear_rate: FloatArray
    is_stalled: BoolArray
    residual_features: FloatArray

    @classmethod
    def from_cycle(cls, cycle: ServiceCycle, curve: DegradationCurve, reading_indices: IntArray) -> Self:
        """Estimate the state at each of `reading_indices` from the readings up to it.

        The load and the wear each give an estimate of the consumed fraction, and the two are combined by
        inverse-variance weighting. The load dominates where the curve is flat.
        """
        load = curve.damage_model.compute_cumulative_load(cycle) / curve.capacity
        if not (cycle.starts_at_replacement or cycle.is_observed_from_install):
            # The load before the first reading is inferred from the initial wear.
            load += curve.convert_to_capacity_fraction(np.array(cycle.initial_wear)).clip(0)
        current_load = load[reading_indices]
        slopes, fractions, wear_estimate_variance = _fit_window_lines(cycle, curve, load, reading_indices)

        wear_estimate = fractions[0]
        load_estimate_variance = (WEAR_RATE_PRIOR_STD * np.maximum(current_load, wear_estimate) + MIN_FRACTION_STD) ** 2
        wear_weight = load_estimate_variance / (load_estimate_variance + wear_estimate_variance)
        consumed_fraction = (current_load + wear_weight * (wear_estimate - current_load)).clip(0, 1)

        # The measured rate is shrunk toward 1 on a log scale, most strongly early in the cycle.
        measured_rate = slopes[LONG_WINDOW_INDEX:].mean(axis=0).clip(MIN_WEAR_RATE, 1 / MIN_WEAR_RATE)
        progress = np.maximum(current_load, consumed_fraction)
        relative_wear_rate = measured_rate ** (wear_weight * progress / (progress + EQUAL_WEIGHT_FRACTION))

        features = [
            np.log(relative_wear_rate),
            *slopes[1:].clip(*SLOPE_FEATURE_BOUNDS),
            *(fractions - consumed_fraction),
            current_load - consumed_fraction,
            wear_estimate - current_load,
        ]
        is_stalled = (slopes[LONG_WINDOW_INDEX] < MIN_WEAR_RATE) & (current_load > 1)
        return cls(consumed_fraction, relative_wear_rate, is_stalled, np.column_stack(features))

    def compute_remaining_load(self, end_fraction: FloatArray | float = 1) -> FloatArray:
        """Return the load until the consumed fraction is `end_fraction`, if the wear rate stays constant."""
        return (end_fraction - self.consumed_fraction).clip(0) / self.relative_wear_rate


def _fit_window_lines(
    cycle: ServiceCycle, curve: DegradationCurve, load: FloatArray, reading_indices: IntArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Regress the consumed fraction that the wear implies on `load`, in each window ending at each reading.

    A ridge penalty shrinks each slope toward 1. Prefix sums give all regressions in one pass over the cycle.

    Returns
    -------
    slopes, fractions : ndarray of shape (n_windows, n_readings)
        The slope of each line, and its value at the reading's load.
    variance : ndarray of shape (n_readings,)
        The variance of the value in the shortest window.
    """
    sample_indices, wear = cycle.valid_samples
    x = load[sample_indices]
    y = curve.convert_to_capacity_fraction(wear)
    prefix_sums = np.zeros((5, len(x) + 1))
    np.cumsum([np.ones(len(x)), x, y, x * x, x * y], axis=1, out=prefix_sums[:, 1:])
    window_ends = np.searchsorted(sample_indices, reading_indices, side="right").clip(1)
    run_in_end = min(int(np.searchsorted(x, RUN_IN_LOAD)), RUN_IN_READING_COUNT)
    window_starts = np.searchsorted(x, x[window_ends - 1] - WINDOW_LOADS[:, None]).clip(run_in_end)
    window_starts = np.minimum(window_starts, window_ends - 1)
    count, sum_x, sum_y, sum_xx, sum_xy = prefix_sums[:, None, window_ends] - prefix_sums[:, window_starts]

    curve_slope = curve.compute_slope(sum_y / count).clip(MIN_CURVE_SLOPE)
    penalty = (curve.noise_std / curve_slope / WEAR_RATE_PRIOR_STD) ** 2 + MIN_SLOPE_PENALTY_PER_READING * count
    slopes = (sum_xy - sum_x * sum_y / count + penalty) / (sum_xx - sum_x * sum_x / count + penalty)
    fractions = sum_y / count + slopes * (load[reading_indices] - sum_x / count)
    variance = (curve.initial_wear_std**2 + curve.noise_std**2 / count[0]) / curve_slope[0] ** 2
    return slopes, fractions, variance
