"""Interpolation and resampling of sensor series."""

import numpy as np

from mfg_ops.rul.time_series import downsample_mean, interpolate_short_gaps

TIME = np.arange(40.0)


def test_interpolate_short_gaps_fills_short_gap_linearly():
    values = np.where(np.isin(TIME, [3, 4]), np.nan, 2 * TIME)
    np.testing.assert_array_equal(interpolate_short_gaps(TIME, values), 2 * TIME)


def test_interpolate_short_gaps_keeps_outage_and_ends_missing():
    values = np.where(np.isin(TIME, [0, *range(10, 30), 39]), np.nan, TIME)
    np.testing.assert_array_equal(interpolate_short_gaps(TIME, values), values)


def test_downsample_mean_averages_consecutive_blocks():
    assert downsample_mean(np.arange(6.0), max_points=3).tolist() == [0.5, 2.5, 4.5]
