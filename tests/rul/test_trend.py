"""The trend extrapolation that is used until a filter has been replaced."""

import numpy as np
import pytest
from factories import make_filter_readings
from rul.filter_cases import WEAR_LAWS, create_model, make_unit_frame

READINGS = make_filter_readings({"F1": 70, "F2": 50}, days=49)


@pytest.fixture(scope="module")
def trend_model():
    return create_model().fit(READINGS)


def test_trend_lower_bound_is_below_true_rul(trend_model):
    assert (trend_model.predict(READINGS)["lower"] < [29, 49]).all()


def test_trend_forecast_has_note(trend_model):
    assert trend_model.forecast(READINGS)["note"].str.contains("cautious trend").all()


def test_trend_returns_age_as_lower_bound_for_constant_signal(trend_model):
    forecast = trend_model.forecast(make_unit_frame([150] * 49)).iloc[0]
    assert forecast[["at_least", "rul", "upper"]].tolist() == [True, pytest.approx(2), np.inf]


def forecast_new_filter(law_name, age_days, lifetime_days, **params):
    wear = WEAR_LAWS[law_name](np.arange(24 * age_days) / (24 * lifetime_days))
    readings = make_unit_frame(100 + 400 * wear + np.random.default_rng(0).normal(0, 2, len(wear)))
    return create_model(**params).fit(readings).forecast(readings).iloc[0]


@pytest.mark.parametrize("law_name", WEAR_LAWS)
@pytest.mark.parametrize("age_days", [2, 10, 30])
def test_trend_gives_no_warning_for_young_filter(law_name, age_days):
    forecast = forecast_new_filter(law_name, age_days, lifetime_days=100)
    assert forecast["at_least"] or forecast["lower"] > 30
    assert forecast["lower"] < 100 - age_days < forecast["upper"]


@pytest.mark.parametrize("law_name", WEAR_LAWS)
def test_trend_warns_about_filter_that_clogs_far_faster_than_the_prior(law_name):
    forecast = forecast_new_filter(law_name, age_days=8, lifetime_days=15)
    assert not forecast["at_least"]
    assert forecast["lower"] < 15


def test_trend_forecasts_time_to_limit_of_unit():
    forecast = forecast_new_filter("linear", age_days=40, lifetime_days=100, unit_limits={"X": 300})
    assert forecast["rul"] == pytest.approx(10, abs=1.5)
