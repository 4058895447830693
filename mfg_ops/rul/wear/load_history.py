"""The fleet's relative load in each past time step, and its seasonal mean."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import uniform_filter1d

from mfg_ops.preprocessing import BoolArray, FloatArray
from mfg_ops.rul.cycles import ServiceCycle
from mfg_ops.rul.wear.damage import DAYS_PER_YEAR, CumulativeDamageModel
from mfg_ops.rul.wear.duty import clip_shutdowns, find_shutdowns, measure_operating_time

DAYS_PER_WEEK = 7
DAY_EDGES = np.arange(DAYS_PER_YEAR + 1.0)
MAX_HISTORY_STEPS = 20 * DAYS_PER_YEAR
FACTORIZATION_ITERATIONS = 40
# Days of the year that are at most this far apart are in the same season.
SEASON_HALF_WIDTH_DAYS = 28
# Shrinks the seasonal profile toward 1 on days of the year that have no history nearby.
SEASONAL_PRIOR_WEIGHT = 0.05
# Bootstrap blocks of two weeks preserve the autocorrelation of dust and the weekly schedule of fans.
BLOCK_LENGTH = 2 * DAYS_PER_WEEK


@dataclass(frozen=True)
class LoadHistory:
    """The load of a fleet over time, relative to its mean.

    Attributes
    ----------
    time_step : float
        One day if `is_seasonal`, and otherwise 1% of the median lifetime.
    is_seasonal : bool
        Whether the steps are calendar days.
    first_step : int
        The time, in steps, at which `relative_load` starts.
    relative_load : ndarray of shape (n_steps,)
        The fleet's load in each past step, with a mean of 1.
    """

    time_step: float
    is_seasonal: bool
    first_step: int
    relative_load: FloatArray

    def compute_expected_load(
        self,
        cycle: ServiceCycle,
        start_time: FloatArray | float,
        end_time: FloatArray | float,
        use_history: bool = False,
    ) -> FloatArray:
        """Integrate the relative load from `start_time` to `end_time`, except in the shutdowns of `cycle`.

        The integrand is the seasonal mean. With `use_history`, it is `relative_load` in the period which that covers.
        """
        integrate = self._integrate_historical_load if use_history else self._integrate_seasonal_load
        load = integrate(end_time) - integrate(start_time)
        shutdowns = find_shutdowns(cycle, self.is_seasonal)
        if not len(shutdowns):
            return load
        return load - np.diff(integrate(clip_shutdowns(shutdowns, start_time, end_time))).sum(axis=(-2, -1))

    def _integrate_historical_load(self, time: FloatArray | float) -> FloatArray:
        """Return an antiderivative of `relative_load`, which is continued by the seasonal mean on both sides."""
        step_times, excess_loads = self._cumulative_anomaly
        return self._integrate_seasonal_load(time) + np.interp(time, step_times, excess_loads)

    @cached_property
    def _cumulative_anomaly(self) -> tuple[FloatArray, FloatArray]:
        """The edges of the steps of `relative_load`, and the integral of its excess over the seasonal mean at each."""
        step_times = (self.first_step + np.arange(len(self.relative_load) + 1)) * self.time_step
        anomalies = self.relative_load * self.time_step - np.diff(self._integrate_seasonal_load(step_times))
        return step_times, np.cumulative_sum(anomalies, include_initial=True)

    def _integrate_seasonal_load(self, time: FloatArray | float) -> FloatArray:
        """Return the integral of the seasonal mean relative load from 0 to `time`."""
        year_count, day_of_year = np.divmod(time, DAYS_PER_YEAR)
        profile = self._cumulative_seasonal_profile
        return year_count * profile[-1] + np.interp(day_of_year, DAY_EDGES, profile)

    @cached_property
    def _cumulative_seasonal_profile(self) -> FloatArray:
        """The cumulative sum of the smoothed mean relative load by day of the year, with shape (366,)."""
        if not self.is_seasonal:
            return DAY_EDGES
        days_of_year = (self.first_step + np.arange(len(self.relative_load))) % DAYS_PER_YEAR
        daily_sums = np.bincount(days_of_year, self.relative_load, DAYS_PER_YEAR)
        daily_counts = np.bincount(days_of_year, minlength=DAYS_PER_YEAR)
        sums, counts = uniform_filter1d([daily_sums, daily_counts], 2 * SEASON_HALF_WIDTH_DAYS + 1, mode="wrap")
        profile = (sums + SEASONAL_PRIOR_WEIGHT) / (counts + SEASONAL_PRIOR_WEIGHT)
        return np.cumulative_sum(profile, include_initial=True)


def estimate_relative_load(
    cycles: list[ServiceCycle], damage_model: CumulativeDamageModel, time_step: float, is_seasonal: bool
) -> tuple[int, FloatArray]:
    """Factorize load(unit, step) = level(unit) · relative load(step) by iterative proportional fitting.

    Returns the first step and the relative load, which is normalized to a mean of 1. Steps in a shutdown are omitted.
    A step without data from any unit gets the mean of the observed steps in its season.
    """
    steps_by_cycle = []
    loads_by_cycle = []
    unit_index_by_cycle: dict[ServiceCycle, int] = {}
    for cycle in cycles:
        step_edges = np.arange(np.ceil(cycle.start_time / time_step), cycle.time[-1] // time_step + 1)
        edge_times = step_edges * time_step
        operating_times = measure_operating_time(find_shutdowns(cycle, is_seasonal), edge_times[:-1], edge_times[1:])
        is_observed = np.isclose(operating_times, np.diff(edge_times))
        steps_by_cycle.append(step_edges[:-1][is_observed].astype(int))
        loads_by_cycle.append(np.diff(damage_model.interpolate_load(cycle, edge_times))[is_observed])
        # The cycles of a unit are in time order, and share the index of its first cycle.
        unit_index_by_cycle[cycle] = unit_index_by_cycle.get(cycle.previous_cycle or cycle, len(unit_index_by_cycle))
    # The minimum length provides a whole block for every weekday.
    min_step_count = BLOCK_LENGTH + DAYS_PER_WEEK
    steps = np.concatenate(steps_by_cycle)
    if not len(steps):
        return 0, np.ones(min_step_count)
    first_step = max(steps.min(), steps.max() - MAX_HISTORY_STEPS)
    is_recent = steps >= first_step
    step_indices = steps[is_recent] - first_step
    loads = np.concatenate(loads_by_cycle)[is_recent]
    unit_indices = np.repeat(list(unit_index_by_cycle.values()), list(map(len, steps_by_cycle)))[is_recent]

    step_count = max(step_indices.max() + 1, min_step_count)
    unit_totals = np.bincount(unit_indices, loads)
    step_totals = np.bincount(step_indices, loads, step_count)
    relative_load = np.ones(step_count)
    for _ in range(FACTORIZATION_ITERATIONS):
        levels = unit_totals / np.bincount(unit_indices, relative_load[step_indices]).clip(1e-12)
        relative_load = (step_totals + 1e-12) / (np.bincount(step_indices, levels[unit_indices], step_count) + 1e-12)
    relative_load = _fill_unobserved_steps(relative_load, np.bincount(step_indices, minlength=step_count) > 0)
    return int(first_step), relative_load / relative_load.mean()


def _fill_unobserved_steps(relative_load: FloatArray, is_observed: BoolArray) -> FloatArray:
    """Replace each unobserved value with the mean of the observed ones nearby, or with 1 if there is none."""
    sums, counts = uniform_filter1d([relative_load * is_observed, is_observed], 2 * SEASON_HALF_WIDTH_DAYS + 1)
    return np.where(is_observed, relative_load, (sums + 1e-6) / (counts + 1e-6))
