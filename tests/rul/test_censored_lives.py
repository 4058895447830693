"""Forecasts and backtests in a plant that replaces every filter before the limit."""

from functools import cache

import numpy as np
import pytest
from rul.filter_cases import CALENDAR_FINAL_AGES, WEAR_LAWS, create_model, make_calendar_readings

from mfg_ops.rul.backtest import compute_forecast_errors, find_completed_cycles, run_backtest
from mfg_ops.rul.cross_validation import select_validation_targets

TRUE_RULS = 100 - np.array(list(CALENDAR_FINAL_AGES.values()))


@cache
def fit_calendar_model(law_name):
    return create_model().fit(make_calendar_readings(law_name))


def split_units(readings):
    return list(create_model().reading_columns.iter_units(readings))


@pytest.fixture(scope="module")
def backtest_metrics():
    # The age limit must not limit the advised interval.
    fleet = split_units(make_calendar_readings("exponential"))
    return run_backtest(create_model(max_age=60), fleet, fit_count=1, max_forecasts_per_cycle=5).compute_metrics()


@pytest.mark.parametrize("law_name", WEAR_LAWS)
def test_predict_extrapolates_partial_lives_to_the_limit(law_name):
    predictions = fit_calendar_model(law_name).predict(make_calendar_readings(law_name))
    np.testing.assert_allclose(predictions["rul"], TRUE_RULS, rtol=0.2)
    assert ((predictions["lower"] < TRUE_RULS) & (predictions["upper"] > TRUE_RULS)).all()
    assert (predictions["lower"][TRUE_RULS > 60] > 30).all()


def test_predict_widens_the_interval_beyond_the_observed_wear():
    readings = make_calendar_readings("linear")
    extrapolated = fit_calendar_model("linear").predict(readings)
    observed = create_model(limit=330).fit(readings).predict(readings)
    extrapolated_ratio, observed_ratio = (
        row["upper"] / row["lower"] for row in (extrapolated.iloc[0], observed.iloc[0])
    )
    assert extrapolated_ratio > 1.1 * observed_ratio


def test_fit_validates_against_the_wear_that_filters_reached():
    metrics = fit_calendar_model("linear").metrics_
    assert metrics["lives"] == 0
    assert metrics["validated_wear"] == pytest.approx(0.54, abs=0.03)
    assert metrics["mae"] < min(metrics["baseline_mae"], 2)


def test_select_validation_targets_omits_censored_cycles_if_most_are_complete():
    fleet = split_units(make_calendar_readings("linear"))
    complete_fleet = split_units(make_calendar_readings("linear", interval_days=101, days=900))
    cycles = create_model().fit_health_indicator([*fleet[:1], *complete_fleet], has_datetime_axis=True)
    assert {target.threshold for target in select_validation_targets(cycles)} == {1}


def test_run_backtest_scores_forecasts_against_a_lower_threshold(backtest_metrics):
    assert backtest_metrics["threshold"] == pytest.approx(240, abs=10)
    assert backtest_metrics["mae"] < 2


def test_run_backtest_extends_the_interval_by_one_step(backtest_metrics):
    assert backtest_metrics["current_interval"] == pytest.approx(60, abs=1.5)
    assert backtest_metrics["calendar"] == pytest.approx(72, abs=2)
    assert backtest_metrics["extension"] == backtest_metrics["calendar"] - backtest_metrics["current_interval"]


def advise_interval(law_name, interval_days):
    fleet = split_units(make_calendar_readings(law_name, interval_days, days=400))
    return run_backtest(create_model(), fleet, fit_count=1, max_forecasts_per_cycle=2).calendar_estimate.safe_interval


def test_run_backtest_advises_less_than_the_lifetime_after_a_plateau(monkeypatch):
    def compute_wear(fraction):
        return 0.3 * np.sqrt(fraction) + 0.7 * np.maximum(fraction - 0.7, 0) / 0.3

    monkeypatch.setitem(WEAR_LAWS, "plateau", compute_wear)
    assert 60 < advise_interval("plateau", interval_days=60) < 100


def test_run_backtest_advises_less_than_the_lifetime_close_to_the_limit():
    assert 85 < advise_interval("linear", interval_days=88) < 100


def test_compute_forecast_errors_ranks_models_on_censored_cycles():
    fleet = create_model().segment_fleet(split_units(make_calendar_readings("linear")), has_datetime_axis=True)
    cycles = find_completed_cycles(fleet)[-2:]
    matching_error, other_error = (
        compute_forecast_errors(fit_calendar_model(law_name), cycles)["error"].abs().mean()
        for law_name in ("linear", "cubic")
    )
    assert matching_error < other_error / 2
