"""The public interface of `FilterLifeModel`."""

import doctest
import logging

import numpy as np
import pandas as pd
import pytest
from factories import START_TIME, make_filter_readings
from hypothesis import given
from hypothesis import strategies as st
from rul.filter_cases import (
    FINAL_AGES,
    assert_matches_simulation,
    create_model,
    fit_hourly_model,
    make_hourly_readings,
    make_unit_frame,
)
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import estimator_checks

import mfg_ops.rul.model
from mfg_ops.errors import DataError
from mfg_ops.names import RULMethodName
from mfg_ops.rul.subsampling import MAX_TRAINING_UNITS

# The other common checks fit on unnamed numeric arrays, and this estimator needs a frame with named columns.
APPLICABLE_COMMON_CHECKS = [
    estimator_checks.check_do_not_raise_errors_in_init_or_set_params,
    estimator_checks.check_estimator_cloneable,
    estimator_checks.check_estimator_repr,
    estimator_checks.check_estimators_unfitted,
    estimator_checks.check_get_params_invariance,
    estimator_checks.check_mixin_order,
    estimator_checks.check_no_attributes_set_in_init,
    estimator_checks.check_parameters_default_constructible,
    estimator_checks.check_set_params,
    estimator_checks.check_valid_tag_types,
]
EDGE_CASE_SIGNALS = {
    "one_reading": [100],
    "three_readings": [300, 301, 302],
    "past_limit": [510] * 4,
    "all_missing": [np.nan] * 9,
    "fan_off": [0] * 9,
    "constant": [150] * 9000,
}
DAILY_READINGS = make_filter_readings(FINAL_AGES)


@pytest.fixture(scope="module")
def edge_case_forecast():
    frames = [make_unit_frame(signal, unit) for unit, signal in EDGE_CASE_SIGNALS.items()]
    return fit_hourly_model().forecast(pd.concat([make_hourly_readings(), *frames]))


@pytest.mark.parametrize("check", APPLICABLE_COMMON_CHECKS, ids=lambda check: check.__name__)
def test_model_passes_common_check(check):
    check("FilterLifeModel", create_model())


def test_docstring_example_gives_documented_output():
    results = doctest.testmod(mfg_ops.rul.model)
    assert results.attempted > 0
    assert results.failed == 0


@pytest.mark.parametrize("method", [*RULMethodName, "wear"], ids=repr)
def test_get_params_returns_method_as_plain_string(method):
    assert repr(create_model(method=method).get_params()["method"]) == repr(str(method))


def test_clone_accepts_method_enum():
    assert clone(create_model(method=RULMethodName.PAPER)).method == "paper"


def test_forecast_raises_before_fit():
    with pytest.raises(NotFittedError):
        create_model().forecast(DAILY_READINGS)


@pytest.mark.parametrize(
    ("params", "message"),
    [({"method": "linear"}, "method must be one of .* got 'linear'"), ({"rated_airflow": 5}, "rated_airflow=5")],
)
def test_fit_rejects_invalid_parameter(params, message):
    with pytest.raises(ValueError, match=message):
        create_model(**params).fit(DAILY_READINGS)


def test_fit_rejects_empty_history():
    with pytest.raises(DataError, match='no row has values in both "unit" and "at"'):
        create_model().fit(DAILY_READINGS.head(0))


def test_fit_does_not_modify_parameters_or_input():
    readings = DAILY_READINGS.copy()
    assert create_model().fit(readings).get_params() == create_model().get_params()
    pd.testing.assert_frame_equal(readings, DAILY_READINGS)


def test_fit_logs_progress(caplog):
    with caplog.at_level(logging.INFO, "mfg_ops.rul"):
        create_model().fit(DAILY_READINGS)
    assert "fold 4 of 4" in caplog.text


def test_fit_health_indicator_subsamples_large_fleet():
    unit_count = MAX_TRAINING_UNITS + 2
    model = create_model()
    readings = pd.DataFrame({"unit": range(unit_count), "at": 0, "dp": 100})
    cycles = model.fit_health_indicator(model.reading_columns.iter_units(readings), has_datetime_axis=False)
    assert len(cycles) == unit_count // 2


def test_forecast_rejects_numeric_times_after_fit_on_datetimes():
    with pytest.raises(DataError, match='Column "at" must contain datetimes, as in training; got dtype int64'):
        fit_hourly_model().forecast(DAILY_READINGS.assign(at=1))


@given(hour=st.integers(100, 9500), future_signal=st.floats(0, 1e4))
def test_forecast_ignores_data_after_as_of(hour, future_signal):
    model = fit_hourly_model()
    readings = make_hourly_readings()
    as_of = START_TIME + pd.Timedelta(hours=hour)
    expected = model.forecast(readings[readings["at"] <= as_of], as_of=as_of)
    readings["dp"] = readings["dp"].mask(readings["at"] > as_of, future_signal)
    future_log = pd.DataFrame({"unit": ["F1"], "at": [as_of + pd.Timedelta(hours=1)]})
    pd.testing.assert_frame_equal(model.forecast(readings, future_log, as_of=as_of), expected)


def test_forecast_counts_down_without_new_readings():
    model = fit_hourly_model()
    later_forecast = model.forecast(DAILY_READINGS, as_of=DAILY_READINGS["at"].max() + pd.Timedelta(days=30))
    np.testing.assert_allclose(later_forecast["rul"], (model.predict(DAILY_READINGS)["rul"] - 30).clip(0))


def test_forecast_of_normal_units_is_unaffected_by_edge_cases(edge_case_forecast):
    assert_matches_simulation(edge_case_forecast.loc[list(FINAL_AGES)])


@pytest.mark.parametrize(("unit", "expected_rul"), [("one_reading", 100), ("three_readings", 27), ("past_limit", 0)])
def test_forecast_estimates_rul_from_few_readings(edge_case_forecast, unit, expected_rul):
    assert edge_case_forecast.loc[unit, "rul"] == pytest.approx(expected_rul, abs=5)


@pytest.mark.parametrize(
    ("unit", "expected_note"), [("all_missing", "no reading of dp"), ("fan_off", "no reading with the fan running")]
)
def test_forecast_explains_missing_estimate(edge_case_forecast, unit, expected_note):
    assert np.isnan(edge_case_forecast.loc[unit, "rul"])
    assert edge_case_forecast.loc[unit, "note"].endswith(expected_note)


def test_forecast_returns_lower_bound_for_constant_signal(edge_case_forecast):
    assert edge_case_forecast.loc["constant", ["at_least", "upper"]].tolist() == [True, np.inf]


def test_forecast_is_limited_by_max_age():
    forecast = create_model(max_age=70).fit(DAILY_READINGS).forecast(DAILY_READINGS)
    assert forecast["upper"].tolist() == pytest.approx([50, 20, 0])
    assert forecast["chance"].tolist() == [0, 1, 1]
