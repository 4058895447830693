"""The replacement age with the lowest long-run cost, from a filter's forecast pressure curve. The functions are pure.

If every filter is replaced at the age T, the long-run cost per day is the cost of one life divided by its length:

    cost(T) = (replacement cost + daily energy cost * integral of the pressure drop from 0 to T) / T

At the minimum, one more day of fan energy costs as much as the average day.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.integrate import cumulative_trapezoid

from mfg_ops.config.planning import DAYS_PER_YEAR, FilterCostsConfig
from mfg_ops.rul import FilterLifeModel
from mfg_ops.rul.cycles import ServiceCycle
from mfg_ops.rul.forecasting import UnitForecast
from mfg_ops.rul.signal_curve import SignalCurve

AGE_GRID_SIZE = 1_001
RECENT_LIFE_COUNT = 5  # The number of a unit's last lives that define its present practice.


@dataclass(frozen=True)
class EconomicAdvice:
    """The best replacement age of one filter in days, and its annual saving against replacement at `present_age`."""

    economic_age: float
    economic_signal: float
    present_age: float
    annual_saving: float


def compute_advice(model: FilterLifeModel, forecast: UnitForecast, costs: FilterCostsConfig) -> EconomicAdvice | None:
    """Return the advice for a unit's installed filter. Neither age exceeds the limit or the model's `max_age`.

    The result is None if the filter has no forecast curve, if its installation was not observed, or if the signal falls
    to its limit and is therefore not a pressure drop.
    """
    indicator = model.health_indicator_
    *past_cycles, cycle = forecast.cycles
    if indicator.limit <= indicator.baseline_signal or not cycle.has_valid_samples:
        return None
    if not (cycle.starts_at_replacement or cycle.starts_with_new_filter):
        return None
    curve = model.predict_signal_curve(forecast)
    if curve is None:
        return None

    def find_age(wear: float) -> float:
        signal = indicator.convert_to_signal(wear * (1 - forecast.events.cake_wear))
        return float(np.interp(signal, curve.signal, curve.age))

    max_age = min(find_age(cycle.limit_wear), model.max_age or np.inf)
    if max_age <= 0:
        return None
    recent_cycles = [past_cycle for past_cycle in past_cycles if past_cycle.has_valid_samples][-RECENT_LIFE_COUNT:]
    final_wears = [past_cycle.monotone_wear_curve.wear[-1] for past_cycle in recent_cycles]
    present_age = estimate_present_age(
        ages_at_final_pressure=[min(find_age(wear), max_age) for wear in final_wears],
        intervals=_list_intervals(forecast.cycles),
    )
    return minimize_cost(curve, costs, max_age, min(present_age or max_age, max_age))


def minimize_cost(curve: SignalCurve, costs: FilterCostsConfig, max_age: float, present_age: float) -> EconomicAdvice:
    """Return the age up to `max_age` with the lowest cost per day. `present_age` must be in (0, `max_age`]."""
    ages = np.union1d(np.linspace(0, max_age, AGE_GRID_SIZE), [present_age])
    signal = np.interp(ages, curve.age, curve.signal)
    energy_costs = costs.daily_energy_cost * cumulative_trapezoid(signal, ages)
    daily_costs = (costs.total_replacement_cost + energy_costs) / ages[1:]
    best_index = int(np.argmin(daily_costs))
    daily_saving = np.interp(present_age, ages[1:], daily_costs) - daily_costs[best_index]
    return EconomicAdvice(
        economic_age=float(ages[1:][best_index]),
        economic_signal=float(signal[1:][best_index]),
        present_age=present_age,
        annual_saving=float(DAYS_PER_YEAR * daily_saving),
    )


def estimate_present_age(ages_at_final_pressure: Sequence[float], intervals: Sequence[float]) -> float | None:
    """Return the age at which the plant would replace the installed filter, or None without a past replacement.

    A plant replaces either at a pressure drop or at an interval. The rule whose past values vary less is assumed.

    Parameters
    ----------
    ages_at_final_pressure : sequence of float
        The age at which the installed filter reaches the final pressure drop of each past filter.
    intervals : sequence of float
        The days between past replacements.
    """
    if not ages_at_final_pressure:
        return None
    if len(intervals) > 1 and np.std(intervals) < np.std(ages_at_final_pressure):
        return float(np.median(intervals))
    return float(np.median(ages_at_final_pressure))


def _list_intervals(cycles: Sequence[ServiceCycle]) -> list[float]:
    """Return the days between the last replacements."""
    replacement_times = [cycle.start_time for cycle in cycles if cycle.starts_at_replacement]
    return list(np.diff(replacement_times)[-RECENT_LIFE_COUNT:])
