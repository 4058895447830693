"""The economic replacement age and its saving, on simulated filters."""

import numpy as np
import pandas as pd
import pytest
from factories import START_TIME

from mfg_ops.config.planning import FilterCostsConfig
from mfg_ops.kinds.remaining_life.economics import compute_advice, estimate_present_age, minimize_cost
from mfg_ops.rul import FilterLifeModel
from mfg_ops.rul.signal_curve import SignalCurve

# One Pa costs 0.01 a day. With a rise of 4 Pa a day, the best age is sqrt(2 * 72 / (0.01 * 4)) = 60 days.
COSTS = FilterCostsConfig(replacement=60, labor=12, energy_per_kwh=0.25, airflow_m3_per_s=1, fan_efficiency=0.6)
LINEAR_CURVE = SignalCurve(np.array([0, 100]), np.array([100, 500]), 0)


def compute_linear_advice(ages, sign=1, **parameters):
    """Return the advice for a unit whose daily readings have `ages`. Its signal is 100 + 4 * age if it rises."""
    signal = 300 + sign * (4 * np.asarray(ages) - 200.0) + np.random.default_rng(0).normal(0, 0.5, len(ages))
    readings = pd.DataFrame({"unit": "F1", "at": pd.date_range(START_TIME, periods=len(ages)), "dp": signal})
    model = FilterLifeModel(300 + sign * 200, "unit", "at", "dp", **parameters).fit(readings)
    return compute_advice(model, model.forecast_unit(next(model.reading_columns.iter_units(readings))), COSTS)


def test_linear_curve_has_the_closed_form_optimum():
    advice = minimize_cost(LINEAR_CURVE, COSTS, max_age=100, present_age=100)
    assert (advice.economic_age, advice.economic_signal) == pytest.approx((60, 340))
    assert advice.annual_saving == pytest.approx(365 * ((0.72 + 3.0) - (1.2 + 2.2)))


def test_free_energy_gives_the_maximum_age():
    costs = COSTS.model_copy(update={"energy_per_kwh": 0})
    assert minimize_cost(LINEAR_CURVE, costs, max_age=90, present_age=45).economic_age == 90


@pytest.mark.parametrize(
    ("ages_at_final_pressure", "intervals", "expected_age"),
    [([], [], None), ([70], [], 70), ([99, 100, 100], [80, 130], 100), ([50, 70, 95], [90, 91], 90.5)],
    ids=["no_replacement", "one_replacement", "by_pressure", "by_interval"],
)
def test_present_practice_is_the_more_consistent_rule(ages_at_final_pressure, intervals, expected_age):
    assert estimate_present_age(ages_at_final_pressure, intervals) == expected_age


@pytest.mark.parametrize("interval", [80, 102])
def test_advice_from_the_forecast_curve_finds_the_optimum_and_the_practice(interval):
    advice = compute_linear_advice(np.arange(4 * interval + 30) % interval)
    assert advice.economic_age == pytest.approx(60, abs=3)
    assert advice.present_age == pytest.approx(min(interval, 100), abs=4)


def test_advice_respects_the_age_limit():
    advice = compute_linear_advice(np.arange(336) % 102, max_age=40)
    assert (advice.economic_age, advice.annual_saving) == (40, 0)


def test_falling_signal_has_no_advice():
    assert compute_linear_advice(np.arange(336) % 102, sign=-1) is None
