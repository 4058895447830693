"""Prediction of a unit's future load rate from its past loads relative to the fleet."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mfg_ops.preprocessing import FloatArray, IntArray
from mfg_ops.rul.cycles import ServiceCycle
from mfg_ops.rul.time_series import choose_time_step, is_daily_step_usable
from mfg_ops.rul.wear.damage import CumulativeDamageModel
from mfg_ops.rul.wear.load_history import LoadHistory, estimate_relative_load

# Durations as fractions of the median lifetime: the window of the recent rate, the age at which a cycle counts as half
# mature, and the minimum age of a cycle that is used to fit the level coefficients.
RECENT_LIFE_FRACTION = 0.08
HALF_MATURITY_LIFE_FRACTION = 0.25
MIN_TRAINING_LIFE_FRACTION = 0.3
TRAINING_AGE_FRACTIONS = np.linspace(0.03, 0.93, 10)
LOAD_RATIO_BOUNDS = (0.05, 20)
# A unit's long-term level includes the cycles that ended at most this many time steps before the current one.
LONG_TERM_STEPS = 300
# The prior of the coefficients of `_build_level_features`. By default the long-term level persists, and little else.
PRIOR_LEVEL_COEFFICIENTS = np.array([0.1, 0.1, 0, 0, 0.1, 0.9])
PRIOR_LEVEL_COEFFICIENT_STD = 0.1
MIN_LEVEL_VARIANCE = 1e-4


@dataclass(frozen=True)
class LoadRateModel(LoadHistory):
    """Models the load in a time step as the level of the unit times the fleet's relative load in that step.

    Attributes
    ----------
    median_lifetime : float
        The typical time from installation to failure, which scales the windows of the level features.
    level_coefficients : ndarray of shape (6,)
        The regression of a cycle's future log level on its past log levels.
    """

    median_lifetime: float
    level_coefficients: FloatArray

    @classmethod
    def fit(
        cls,
        cycles: list[ServiceCycle],
        damage_model: CumulativeDamageModel,
        median_lifetime: float,
        has_datetime_axis: bool,
    ) -> Self:
        """Estimate the fleet's relative load in each past step, and fit the level coefficients."""
        time_step = choose_time_step(median_lifetime, has_datetime_axis)
        is_seasonal = is_daily_step_usable(median_lifetime, has_datetime_axis)
        first_step, relative_load = estimate_relative_load(cycles, damage_model, time_step, is_seasonal)
        model = cls(time_step, is_seasonal, first_step, relative_load, median_lifetime, PRIOR_LEVEL_COEFFICIENTS)
        return replace(model, level_coefficients=model._fit_level_coefficients(cycles, damage_model))

    def compute_fleet_load_rate(self, cycles: list[ServiceCycle], damage_model: CumulativeDamageModel) -> float:
        """Return the seasonally adjusted mean load per unit of time of `cycles`."""
        total_load = sum(damage_model.compute_cumulative_load(cycle)[-1] for cycle in cycles)
        total_duration = sum(self.compute_expected_load(cycle, cycle.start_time, cycle.time[-1]) for cycle in cycles)
        return float(total_load / total_duration)

    def predict_load_rate(
        self,
        cycle: ServiceCycle,
        damage_model: CumulativeDamageModel,
        fleet_load_rate: float,
        remaining_fraction: float,
    ) -> float:
        """Predict the seasonally adjusted load rate of `cycle`, which has `remaining_fraction` of a lifetime left."""
        features = self._build_level_features(cycle, damage_model, fleet_load_rate, np.array([-1]), remaining_fraction)
        return fleet_load_rate * float(np.exp(features[0] @ self.level_coefficients))

    def _build_level_features(
        self,
        cycle: ServiceCycle,
        damage_model: CumulativeDamageModel,
        fleet_load_rate: float,
        reading_indices: IntArray,
        remaining_fraction: FloatArray | float,
    ) -> FloatArray:
        """Return the predictors of the future log level at `reading_indices`, with shape (n_readings, 6).

        The columns are the level of this cycle when mature and when young, the level of the previous cycle in the same
        two cases, the deviation of the recent level, whose weight increases toward the end of the cycle, and the
        long-term level of the unit.
        """
        load = damage_model.compute_cumulative_load(cycle)
        times = cycle.time[reading_indices]
        current_load = load[reading_indices]
        cycle_level = self._compute_log_level(cycle, current_load, cycle.start_time, times, fleet_load_rate)

        recent_duration = RECENT_LIFE_FRACTION * self.median_lifetime
        window_starts = np.maximum(times - recent_duration, cycle.start_time)
        earlier_load = damage_model.interpolate_load(cycle, window_starts)
        recent_level = self._compute_log_level(
            cycle, current_load - earlier_load, window_starts, times, fleet_load_rate
        )

        earlier_cycles = self._select_earlier_cycles(cycle)
        earlier_loads = damage_model.estimate_total_loads(earlier_cycles)
        previous_level = cycle_level
        if earlier_cycles and (previous := earlier_cycles[0]).age > recent_duration:
            previous_level = self._compute_log_level(
                previous, earlier_loads[:1], previous.start_time, previous.time[-1:], fleet_load_rate
            )

        # The weather affects the unit and the fleet equally, so a dusty winter does not raise the long-term level.
        fleet_load = self.compute_expected_load(cycle, cycle.start_time, times, use_history=True) + sum(
            self.compute_expected_load(earlier, earlier.start_time, earlier.time[-1], use_history=True)
            for earlier in earlier_cycles
        )
        long_term_level = _compute_log_ratio(current_load + earlier_loads.sum(), fleet_load_rate * fleet_load)

        ages = times - cycle.start_time
        maturity = ages / (ages + HALF_MATURITY_LIFE_FRACTION * self.median_lifetime)
        return np.column_stack(
            [
                cycle_level * maturity,
                cycle_level * (1 - maturity),
                previous_level * maturity,
                previous_level * (1 - maturity),
                (recent_level - cycle_level) / (1 + remaining_fraction / RECENT_LIFE_FRACTION),
                long_term_level,
            ]
        )

    def _select_earlier_cycles(self, cycle: ServiceCycle) -> list[ServiceCycle]:
        """Return the unit's cycles that ended at most `LONG_TERM_STEPS` before `cycle`, the most recent first."""
        earlier_cycles = []
        earlier = cycle.previous_cycle
        while earlier is not None and earlier.time[-1] > cycle.start_time - LONG_TERM_STEPS * self.time_step:
            earlier_cycles.append(earlier)
            earlier = earlier.previous_cycle
        return earlier_cycles

    def _fit_level_coefficients(self, cycles: list[ServiceCycle], damage_model: CumulativeDamageModel) -> FloatArray:
        """Regress the level in the rest of each cycle on its level features, with a ridge penalty toward the prior.

        The past level persists fully on a test bench with a constant dust feed, and little after one dusty week.
        """
        fleet_load_rate = self.compute_fleet_load_rate(cycles, damage_model)
        features = []
        future_levels = []
        for cycle in cycles:
            if cycle.age <= MIN_TRAINING_LIFE_FRACTION * self.median_lifetime:
                continue
            indices = np.searchsorted(cycle.time, cycle.start_time + TRAINING_AGE_FRACTIONS * cycle.age)
            remaining_fractions = (1 - TRAINING_AGE_FRACTIONS) * cycle.age / self.median_lifetime
            features.append(
                self._build_level_features(cycle, damage_model, fleet_load_rate, indices, remaining_fractions)
            )
            load = damage_model.compute_cumulative_load(cycle)
            future_levels.append(
                self._compute_log_level(
                    cycle, load[-1] - load[indices], cycle.time[indices], cycle.time[-1], fleet_load_rate
                )
            )
        if not features:
            return PRIOR_LEVEL_COEFFICIENTS
        # A level that is averaged over a longer remaining time has less variance, so it gets more weight.
        sample_weights = np.tile(1 - TRAINING_AGE_FRACTIONS, len(features)) / len(TRAINING_AGE_FRACTIONS)
        X = np.concatenate(features) * np.sqrt(sample_weights)[:, None]
        residuals = np.concatenate(future_levels) * np.sqrt(sample_weights) - X @ PRIOR_LEVEL_COEFFICIENTS
        # Simultaneous cycles share the weather, so together they count as one observation.
        span = max(cycle.time[-1] for cycle in cycles) - min(cycle.start_time for cycle in cycles)
        simultaneous_count = max(sum(cycle.age for cycle in cycles) / span, 1)
        unexplained = residuals - X @ np.linalg.lstsq(X, residuals)[0]
        residual_variance = (unexplained @ unexplained + MIN_LEVEL_VARIANCE) / sample_weights.sum()
        penalty = simultaneous_count * residual_variance / PRIOR_LEVEL_COEFFICIENT_STD**2
        return PRIOR_LEVEL_COEFFICIENTS + np.linalg.solve(X.T @ X + penalty * np.eye(X.shape[1]), X.T @ residuals)

    def _compute_log_level(
        self,
        cycle: ServiceCycle,
        load: FloatArray,
        start_time: FloatArray | float,
        end_time: FloatArray | float,
        fleet_load_rate: float,
    ) -> FloatArray:
        """Return the log ratio of `load` to the fleet's seasonal mean load between `start_time` and `end_time`."""
        return _compute_log_ratio(load, fleet_load_rate * self.compute_expected_load(cycle, start_time, end_time))


def _compute_log_ratio(load: FloatArray, expected_load: FloatArray) -> FloatArray:
    # The small constant gives an empty period a ratio of 1.
    return np.log(((load + 1e-9) / (expected_load + 1e-9)).clip(*LOAD_RATIO_BOUNDS))
