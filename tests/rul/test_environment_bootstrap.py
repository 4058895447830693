"""The reference method, `method="paper"`."""

import numpy as np
import pytest
from factories import START_TIME, make_filter_readings
from rul.filter_cases import (
    COVARIATES,
    DUSTY_LIFETIME_DAYS,
    FINAL_AGES,
    create_model,
    fit_dusty_model,
    make_dusty_readings,
)

from mfg_ops.errors import DataError


@pytest.fixture(scope="module")
def linear_wear_forecast():
    """The forecast for linear wear with two identical binary covariates, so that two of four environments occur."""
    readings = make_filter_readings(FINAL_AGES)
    days = (readings["at"] - START_TIME).dt.days
    ages = (days - days.max() + readings["unit"].map(FINAL_AGES)) % 100
    readings = readings.assign(dp=100 + 400 * ages / 99, dust=days % 2, heat=days % 2)
    return create_model(method="paper", environment=["dust", "heat"]).fit(readings).forecast(readings)


def test_fit_builds_six_bins_per_covariate():
    assert len(fit_dusty_model("paper").method_.wear_per_step) == 6**3


def test_network_predicts_wear_rate_of_unobserved_environments():
    method = create_model(method="paper", environment=COVARIATES).fit(make_dusty_readings(unit_count=1)).method_
    assert "network" in method.regressor_scores
    assert method.wear_per_step[~method.observed_mask].mean() > 0


def test_network_predictions_correlate_with_held_out_rates():
    assert fit_dusty_model("paper").metrics_["network/r"] > 0.6


def test_metrics_include_baseline_regressors():
    assert {"svr/mape", "linear/high_r_rejected"} < set(fit_dusty_model("paper").metrics_)


def test_extreme_lifetimes_enclose_nominal_lifetime():
    metrics = fit_dusty_model("paper").metrics_
    assert metrics["worst_case_life"] < DUSTY_LIFETIME_DAYS < metrics["best_case_life"]


def test_lifetime_curve_decreases_with_dust():
    _, lifetimes = fit_dusty_model("paper").method_.compute_lifetime_curves()[0]
    assert lifetimes[0] > 2 * lifetimes[-1]


def test_error_exceeds_that_of_wear_method_on_accelerating_wear():
    assert fit_dusty_model("paper").metrics_["mae"] > 2 * fit_dusty_model("wear").metrics_["mae"]


def test_forecast_is_accurate_for_linear_wear(linear_wear_forecast):
    np.testing.assert_allclose(linear_wear_forecast["rul"], [79, 49, 19], atol=5)


def test_forecast_notes_too_few_environments_for_network(linear_wear_forecast):
    assert linear_wear_forecast["note"].str.contains("too few for the network").all()


def test_fit_rejects_too_many_covariates():
    covariates = dict.fromkeys("abcdefgh", 1.0)
    readings = make_filter_readings(FINAL_AGES).assign(**covariates)
    with pytest.raises(DataError, match="at most 7 environment columns; got 8"):
        create_model(method="paper", environment=list(covariates)).fit(readings)
