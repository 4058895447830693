"""The calibration of the prediction interval, and the uncertainty of the remaining load."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import ndtri

from mfg_ops.rul.cross_validation import HeldOutForecast
from mfg_ops.rul.distribution import QUANTILE_LEVELS, RULDistribution
from mfg_ops.rul.wear.calibration import estimate_interval_scale
from mfg_ops.rul.wear.curve_process import RemainingLoad

FORECAST_COUNT = 3000
LIFE_FRACTIONS = (np.arange(FORECAST_COUNT) + 0.5) / FORECAST_COUNT


def estimate_scale(error_stds, limit_wear, cycle_count=1000):
    """Calibrate standard normal forecasts at `LIFE_FRACTIONS`, whose true errors have `error_stds`."""
    forecasts = [
        HeldOutForecast(
            index % cycle_count,
            SimpleNamespace(age=fraction, limit_wear=limit_wear),
            true_rul=1 - fraction,
            distribution=RULDistribution(1, np.ones(len(QUANTILE_LEVELS)), consumed_fraction=fraction),
        )
        for index, fraction in enumerate(LIFE_FRACTIONS)
    ]
    errors = np.random.default_rng(0).normal(0, error_stds, FORECAST_COUNT)
    return estimate_interval_scale(forecasts, ndtri(QUANTILE_LEVELS) - errors[:, None], cycle_count)


def test_estimate_interval_scale_recovers_the_error_of_each_stage():
    scale = estimate_scale(np.repeat([0.7, 1.5, 2], FORECAST_COUNT // 3), limit_wear=1)
    np.testing.assert_allclose(scale, [[0.7, 0.7], [1.5, 1.5], [2, 2]], rtol=0.1)


def test_estimate_interval_scale_ignores_one_contaminated_cycle():
    error_stds = np.where(np.arange(FORECAST_COUNT) % 8 == 0, 20, 1.2)
    np.testing.assert_allclose(estimate_scale(error_stds, limit_wear=1, cycle_count=8), 1.2, rtol=0.1)


@pytest.mark.parametrize(("early_std", "late_std", "expected_scale"), [(1, 4, 1), (2, 1, 2), (0.5, 0.5, 1)])
def test_estimate_interval_scale_uses_only_early_errors_of_censored_cycles(early_std, late_std, expected_scale):
    scale = estimate_scale(np.where(LIFE_FRACTIONS < 0.5, early_std, late_std), limit_wear=0.4)
    np.testing.assert_allclose(scale, expected_scale, rtol=0.1)


def test_compute_quantiles_keeps_the_uncertainty_after_trailing_load():
    remaining = RemainingLoad(np.full(2, 100.0), np.full(2, 0.1), trailing_load=np.array([0, 70]))
    quantiles = remaining.compute_quantiles(np.array([-1, 0, 1]))
    np.testing.assert_allclose(quantiles[1], quantiles[0] - 70)
