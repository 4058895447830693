"""Prediction intervals in a fleet with strongly seasonal dust and a short history."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from factories import START_TIME
from rul.filter_cases import create_model

from mfg_ops import serialization
from mfg_ops.rul.backtest import run_backtest
from mfg_ops.rul.wear.climate import ClimateUncertainty
from mfg_ops.rul.wear.damage import CumulativeDamageModel
from mfg_ops.rul.wear.load_history import estimate_relative_load

DAY_COUNT = 700
LIFETIME_DAYS = 110
UNIT_COUNT = 5


@cache
def make_seasonal_readings():
    """Simulate daily readings with the true RUL. The dust is lowest on day 120, and four times as high on day 302."""
    rng = np.random.default_rng(0)
    days = np.arange(DAY_COUNT)
    outdoor_dust = np.exp(-0.7 * np.cos(2 * np.pi * (days - 120) / 365) + rng.normal(0, 0.4, DAY_COUNT))
    load = np.cumsum(outdoor_dust / outdoor_dust.mean()) / LIFETIME_DAYS
    frames = []
    for unit in range(UNIT_COUNT):
        wear = (load + unit / UNIT_COUNT) % 1.02
        columns = {
            "at": START_TIME + pd.to_timedelta(days, "D"),
            "dp": 100 + 400 * wear + rng.normal(0, 1, DAY_COUNT),
            "dust": 30 * outdoor_dust,
            "true_rul": np.interp(load + 1 - wear, load, days) - days,
        }
        frames.append(pd.DataFrame({"unit": unit, "day": days} | columns))
    return pd.concat(frames, ignore_index=True)


@cache
def fit_seasonal_model(day):
    return create_model(environment=["dust"]).fit(make_seasonal_readings().query("day <= @day"))


def predict_with_truth(model, day):
    readings = make_seasonal_readings().query("day <= @day")
    return model.predict(readings).join(readings.groupby("unit")["true_rul"].last()).query("true_rul > 10")


def test_fit_excludes_the_error_of_other_seasons_from_the_calibration():
    predictions = pd.concat([predict_with_truth(fit_seasonal_model(380), day) for day in (400, 470, 540)])
    assert predictions["true_rul"].between(predictions["lower"], predictions["upper"]).mean() >= 0.8
    assert (predictions["lower"] / predictions["rul"]).median() > 0.65


@pytest.mark.parametrize("rul", [3, 30, 300])
def test_compute_log_errors_gives_a_dusty_year_full_weight_at_every_horizon(rul):
    log_bias, distances = ClimateUncertainty(log_std=0.1).compute_log_errors(rul, np.array([-2.0]))
    assert (log_bias, distances[0]) == pytest.approx((0, 0.2))


def test_predict_extrapolates_the_season_beyond_the_history():
    predictions = predict_with_truth(fit_seasonal_model(230), 230)
    assert predictions["true_rul"].between(predictions["lower"], predictions["upper"]).all()
    assert (predictions["rul"] / predictions["true_rul"]).median() == pytest.approx(1, abs=0.25)


def test_run_backtest_does_not_extend_the_interval_before_the_dusty_season():
    readings = make_seasonal_readings().query("day <= 230")
    cycle_numbers = (readings["day"] + 10 * readings["unit"]) // 50
    loads = readings.groupby(["unit", cycle_numbers])["dust"].cumsum() / make_seasonal_readings()["dust"].mean()
    model = create_model(environment=["dust"])
    fleet = list(model.reading_columns.iter_units(readings.assign(dp=100 + 400 * loads / LIFETIME_DAYS)))
    estimate = run_backtest(model, fleet, fit_count=1, max_forecasts_per_cycle=2).calendar_estimate
    assert estimate.safe_interval == estimate.current_interval


def test_fit_fills_a_shutdown_with_the_load_of_its_season():
    readings = make_seasonal_readings().query("day <= 230").copy()
    readings["flow"] = np.where(readings["day"].between(110, 130), 0, 1000)
    model = create_model(environment=["dust"], airflow="flow")
    cycles = model.fit_health_indicator(model.reading_columns.iter_units(readings), has_datetime_axis=True)
    damage_model = CumulativeDamageModel.from_prior(cycles, has_datetime_axis=True)
    _, relative_load = estimate_relative_load(cycles, damage_model, time_step=1, is_seasonal=True)
    assert relative_load[112:128].mean() == pytest.approx(relative_load[np.r_[90:108, 132:150]].mean(), rel=0.1)


def test_loads_restores_the_extrapolated_seasons():
    model = fit_seasonal_model(230)
    restored_model = serialization.loads(serialization.dumps(model))
    pd.testing.assert_frame_equal(predict_with_truth(restored_model, 230), predict_with_truth(model, 230))
