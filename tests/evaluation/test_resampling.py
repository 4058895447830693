import numpy as np
import pytest
from scipy.signal import lfilter

from mfg_ops.evaluation.resampling import assign_blocks, estimate_mean_interval
from mfg_ops.preprocessing import estimate_autocorrelation_time


def simulate_autoregression(coefficient, row_count, seed=0):
    return lfilter([1], [1, -coefficient], np.random.default_rng(seed).normal(size=row_count))


@pytest.mark.parametrize("coefficient", [0, 0.9])
def test_estimate_autocorrelation_time_matches_formula(coefficient):
    estimate = estimate_autocorrelation_time(simulate_autoregression(coefficient, 50_000))
    assert estimate == pytest.approx((1 + coefficient) / (1 - coefficient), rel=0.15)


def test_estimate_mean_interval_covers_mean_of_dependent_series():
    series = [simulate_autoregression(0.9, 1000, seed) for seed in range(100)]
    intervals = [estimate_mean_interval(values, assign_blocks(values)) for values in series]
    assert 82 <= sum(lower <= 0 <= upper for lower, upper in intervals) <= 96


def test_estimate_mean_interval_stays_in_range():
    assert estimate_mean_interval(np.r_[1.0, np.zeros(19)], np.arange(20), minimum=0)[0] == 0


def test_assign_blocks_keeps_groups_whole():
    groups = np.arange(600) % 12
    block_ids = assign_blocks(np.zeros(600), groups=groups)
    assert len(set(zip(groups, block_ids, strict=True))) == len(set(block_ids)) == 12
