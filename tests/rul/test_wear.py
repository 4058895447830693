"""The default method and its load rate simulation."""

from copy import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from factories import START_TIME, make_filter_readings
from hypothesis import given
from hypothesis import strategies as st
from rul.filter_cases import (
    END_TIME,
    FINAL_AGES,
    assert_matches_simulation,
    create_model,
    fit_dusty_model,
    fit_hourly_model,
    make_dusty_readings,
    make_hourly_readings,
)

from mfg_ops.rul.wear.bootstrap import PATH_COUNT, simulate_durations
from mfg_ops.rul.wear.curve_process import RemainingLoad
from mfg_ops.rul.wear.load_history import LoadHistory


def forecast_with_recent_value(column, value):
    """Forecast the dusty fleet with `column` set to `value` in the last 20 days."""
    readings = make_dusty_readings().copy()
    readings.loc[readings["at"] > END_TIME - pd.Timedelta(days=20), column] = value
    return fit_dusty_model("wear").forecast(readings)


def test_fit_is_not_biased_by_censored_cycles():
    censored = make_filter_readings({"E1": 10, "E2": 30}, days=4000).query("dp < 300")
    censored["at"] = START_TIME + pd.to_timedelta(censored.groupby("unit").cumcount(), "D")
    readings = make_filter_readings(FINAL_AGES)
    model = create_model().fit(pd.concat([readings, censored]))
    assert model.metrics_["censored_lives"] > 5 * model.metrics_["lives"]
    assert_matches_simulation(model.forecast(readings))


def make_loaded_readings(daily_loads, **columns):
    """Simulate three units whose filters last 100 days at the mean of `daily_loads`."""
    rng = np.random.default_rng(0)
    load = np.cumsum(daily_loads) / daily_loads.mean() / 100
    times = pd.date_range(end=END_TIME, periods=len(load))
    frames = []
    for unit, final_age in FINAL_AGES.items():
        fraction = (load - load[-1] + final_age / 100) % 1.02
        signal = 100 + 400 * (0.5 * fraction + 0.5 * fraction**2) + rng.normal(0, 1, len(load))
        frames.append(pd.DataFrame({"unit": unit, "at": times, "dp": signal} | columns))
    return pd.concat(frames, ignore_index=True)


def test_fit_learns_additive_dust_fractions():
    fine, coarse = np.random.default_rng(1).lognormal(3, 0.8, (2, 340))
    readings = make_loaded_readings(3 * fine + coarse, fine=fine, coarse=coarse)
    damage_model = create_model(environment=["fine", "coarse"]).fit(readings).method_.degradation_curve.damage_model
    factors = damage_model.compute_environment_factor(np.array([[10, 10], [50, 10], [10, 50], [50, 50]]))
    np.testing.assert_allclose(factors / factors[0], [1, 4, 2, 5], rtol=0.2)


def test_fit_learns_seasons_without_environment_columns():
    daily_loads = np.exp(0.7 * np.cos(2 * np.pi * np.arange(730) / 365))
    readings = make_loaded_readings(daily_loads)
    future_load = np.cumsum(daily_loads) / daily_loads.mean()
    expected_ruls = np.searchsorted(future_load, 100 - np.array(list(FINAL_AGES.values()))) + 1
    np.testing.assert_allclose(create_model().fit(readings).predict(readings)["rul"], expected_ruls, rtol=0.12)


def test_predict_does_not_project_shutdown():
    airflow = np.ones(400)
    airflow[-16:-2] = 0
    readings = make_loaded_readings(airflow, airflow=airflow)
    readings["dp"] *= readings["airflow"]
    predictions = create_model(airflow="airflow").fit(readings).predict(readings)
    np.testing.assert_allclose(predictions["rul"], airflow.mean() * np.array([80, 50, 20]), rtol=0.04)


def test_predict_does_not_project_recent_dust():
    model = fit_dusty_model("wear")
    cycle = model.health_indicator_.split_cycles(next(model.reading_columns.iter_units(make_dusty_readings())))[-1]
    dusty_cycle = replace(cycle, raw_environment=cycle.raw_environment * [2, 1, 1])
    method = model.method_
    usual_rate, dusty_rate = (
        method.load_rate_model.predict_load_rate(item, method.degradation_curve.damage_model, method.fleet_load_rate, 1)
        for item in (cycle, dusty_cycle)
    )
    assert 1 < dusty_rate / usual_rate < 1.2


def test_predict_distribution_tolerates_undetected_replacement():
    model = fit_hourly_model()
    cycle = model.health_indicator_.split_cycles(next(model.reading_columns.iter_units(make_hourly_readings())))[-2]
    cycle = cycle.truncate(cycle.start_time + 60)
    # Three filters of 20 days each form one cycle.
    cycle = replace(cycle, wear=np.resize(cycle.wear[: len(cycle.wear) // 3 + 1], len(cycle.wear)))
    assert model.predict_distribution(cycle).rul == pytest.approx(80, rel=0.2)


@pytest.mark.parametrize(("limit", "expected_rul"), [(300, 25), (600, 59)])
def test_predict_forecasts_time_to_limit_of_unit(limit, expected_rul):
    model = copy(fit_hourly_model()).set_params(unit_limits={"F2": limit})
    assert model.predict(make_hourly_readings()).loc["F2", "rul"] == pytest.approx(expected_rul, abs=2)


def test_lifetime_curve_is_inversely_proportional_to_dust():
    dust, lifetimes = fit_dusty_model("wear").method_.compute_lifetime_curves()[0]
    assert np.polyfit(np.log(dust), np.log(lifetimes), 1)[0] == pytest.approx(-1, abs=0.15)


def test_lifetime_curve_is_flat_for_irrelevant_temperature():
    _, lifetimes = fit_dusty_model("wear").method_.compute_lifetime_curves()[1]
    assert np.ptp(lifetimes) < 0.15 * lifetimes.mean()


def test_forecast_notes_missing_covariate():
    assert forecast_with_recent_value("dust", np.nan)["note"].str.contains("no recent dust").all()


def test_forecast_changes_little_with_missing_covariate():
    expected_rul = fit_dusty_model("wear").predict(make_dusty_readings())["rul"]
    rul = forecast_with_recent_value("dust", np.nan)["rul"]
    assert (rul - expected_rul).abs().mean(skipna=False) < 0.25 * expected_rul.mean()


def test_forecast_reports_exposure_outside_training_range():
    in_range_forecast = fit_dusty_model("wear").forecast(make_dusty_readings())
    out_of_range_forecast = forecast_with_recent_value("temperature", 70)
    assert in_range_forecast["unseen"].max() < 0.01 < out_of_range_forecast["unseen"].min()


@given(required_load=st.floats(0, 400), start_time=st.floats(0, 7, exclude_max=True))
def test_simulate_durations_ends_when_required_load_has_accumulated(required_load, start_time):
    # The fans are off on the last two days of each week.
    relative_load = np.tile([1.5, 1.5, 1.5, 1.5, 1, 1e-12, 1e-12], 140)
    history = LoadHistory(time_step=1, is_seasonal=False, first_step=0, relative_load=relative_load)
    durations = simulate_durations(history, start_time, np.full(PATH_COUNT, required_load))
    cumulative_load = np.cumulative_sum(relative_load, include_initial=True)
    days = np.arange(len(cumulative_load))
    loads = np.interp(start_time + durations, days, cumulative_load) - np.interp(start_time, days, cumulative_load)
    np.testing.assert_allclose(loads, required_load, atol=1e-6)


def test_remaining_load_quantiles_are_finite_for_extreme_uncertainty():
    remaining = RemainingLoad(total_median=np.array([0.0, 1.0]), log_std=np.full(2, 1e4), trailing_load=np.zeros(2))
    assert np.isfinite(remaining.compute_quantiles(np.array([-2.0, 0.0, 2.0]))).all()
