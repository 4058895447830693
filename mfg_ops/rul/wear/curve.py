"""The degradation curve: wear as a function of the consumed fraction of a filter's load capacity."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mfg_ops.preprocessing import FloatArray
from mfg_ops.rul.cycles import ServiceCycle
from mfg_ops.rul.wear.curve_process import CurveProcess, integrate_curve
from mfg_ops.rul.wear.damage import CumulativeDamageModel

CAPACITY_FRACTION_GRID = np.linspace(0, 1, 41)
# The curve is extrapolated along the chord through this many grid points at each end.
EXTRAPOLATION_POINT_COUNT = 5
MAX_EXTRAPOLATION_SLOPE = 50
# The slope of the curve is measured over this fraction of the capacity.
SLOPE_WINDOW = 0.1
# Divided by the cycle count and added to the estimate, which is 0 for a single cycle.
INITIAL_WEAR_STD_PRIOR = 0.01
# Makes the wear levels strictly increasing, so that the curve can be inverted.
MONOTONE_EPSILON = 1e-6


@dataclass(frozen=True)
class DegradationCurve:
    """The relation between load and wear that all filters of a fleet share, up to their individual capacity.

    Attributes
    ----------
    damage_model : CumulativeDamageModel
        The definition of load.
    capacity : float
        The median load at failure.
    capacity_fractions, wear_levels : ndarray of shape (n_points,)
        The points of the curve. Both increase strictly.
    noise_std : float
        The standard deviation of one reading's wear.
    initial_wear_std : float
        The standard deviation of the wear of new filters.
    """

    damage_model: CumulativeDamageModel
    capacity: float
    capacity_fractions: FloatArray
    wear_levels: FloatArray
    noise_std: float
    initial_wear_std: float

    @classmethod
    def from_process(
        cls, process: CurveProcess, damage_model: CumulativeDamageModel, cycles: list[ServiceCycle]
    ) -> Self:
        """Tabulate the mean curve of `process`, and estimate the noise from `cycles`, which start with a new filter."""
        relative_wear, loads = integrate_curve(process.mean)
        capacity = float(loads[-1])
        wear_levels = np.interp(CAPACITY_FRACTION_GRID * capacity, loads, relative_wear)
        initial_wear_std = np.std([cycle.initial_wear for cycle in cycles]) + INITIAL_WEAR_STD_PRIOR / len(cycles)
        noise_std = _estimate_noise_std(cycles)
        return cls(damage_model, capacity, CAPACITY_FRACTION_GRID, wear_levels, noise_std, float(initial_wear_std))

    def with_observed_shape(self, cycles: list[ServiceCycle]) -> Self:
        """Return a copy whose shape is the mean wear of the complete `cycles` at each fraction of their capacity."""
        wear_by_cycle = []
        for cycle in cycles:
            curve = cycle.monotone_wear_curve
            loads = self.damage_model.interpolate_load(cycle, np.append(curve.time, cycle.failure_time))
            wear_by_cycle.append(np.interp(self.capacity_fractions * loads[-1], loads[:-1], curve.wear))
        wear_levels = np.minimum(np.mean(wear_by_cycle, axis=0), 1)
        # The first readings can be too low because the fan is starting, so an extrapolation bounds the first level.
        wear_levels[0] = max(wear_levels[0], 2 * wear_levels[1] - wear_levels[2])
        wear_levels[-1] = 1
        return replace(self, wear_levels=wear_levels + MONOTONE_EPSILON * (self.capacity_fractions - 1))

    def convert_to_capacity_fraction(self, wear: FloatArray) -> FloatArray:
        """Return the consumed fraction of the capacity at each value of `wear`.

        The curve is extrapolated linearly at both ends, so that noise around the wear of a new filter has zero mean.
        """
        lower_slope = min(self._compute_inverse_slope(0, EXTRAPOLATION_POINT_COUNT), MAX_EXTRAPOLATION_SLOPE)
        upper_slope = self._compute_inverse_slope(-EXTRAPOLATION_POINT_COUNT, -1)
        interpolated = np.interp(wear, self.wear_levels, self.capacity_fractions)
        return interpolated + (wear - self.wear_levels[0]).clip(max=0) * lower_slope + (wear - 1).clip(0) * upper_slope

    def convert_to_wear(self, capacity_fraction: FloatArray) -> FloatArray:
        """Return the wear at each consumed fraction of the capacity."""
        return np.interp(capacity_fraction, self.capacity_fractions, self.wear_levels)

    def compute_slope(self, capacity_fraction: FloatArray) -> FloatArray:
        """Return the derivative of wear with respect to the capacity fraction, by central differences."""
        lower = (capacity_fraction - SLOPE_WINDOW / 2).clip(0, 1 - SLOPE_WINDOW)
        upper = (capacity_fraction + SLOPE_WINDOW / 2).clip(SLOPE_WINDOW, 1)
        return (self.convert_to_wear(upper) - self.convert_to_wear(lower)) / (upper - lower)

    def _compute_inverse_slope(self, start_index: int, end_index: int) -> float:
        """Return the capacity fraction per unit of wear between two points of the curve."""
        fraction_change = self.capacity_fractions[end_index] - self.capacity_fractions[start_index]
        return fraction_change / (self.wear_levels[end_index] - self.wear_levels[start_index])


def _estimate_noise_std(cycles: list[ServiceCycle]) -> float:
    """Estimate the noise of the wear from first differences in the first half of each cycle, where it rises slowly."""
    wear_by_cycle = [cycle.valid_samples.wear for cycle in cycles]
    differences = np.concatenate([np.diff(wear[: len(wear) // 2 + 1]) for wear in wear_by_cycle])
    return float(differences.std() / 2**0.5)
