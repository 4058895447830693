"""Calibration of the prediction interval on held-out forecasts.

An interval scale has shape (3, 2). For each stage, it holds the factors on the log distance of the quantiles below and
above the median.
"""

import numpy as np

from mfg_ops.preprocessing import FloatArray, IntArray
from mfg_ops.rul.cross_validation import HeldOutForecast
from mfg_ops.rul.distribution import LOWER_INDEX, MEDIAN_INDEX, UPPER_INDEX

# A stage is a third of the consumed fraction.
STAGE_EDGES = [1 / 3, 2 / 3]
STAGE_MIDPOINTS = np.array([1, 3, 5]) / 6
# The interval scale without calibration, and the weight of that prior in cycles.
PRIOR_INTERVAL_SCALE = 1.2
PRIOR_CYCLE_COUNT = 8
# A scale multiplies log distances that are already wide before a clean season, so a larger one makes intervals useless.
INTERVAL_SCALE_BOUNDS = (0.5, 2.5)
# From this number of cycles, the one with the largest error is trimmed. It may contain an undetected event.
MIN_CYCLES_FOR_TRIMMING = 4
MIN_LOG_HALF_WIDTH = 1e-3


def estimate_interval_scale(forecasts: list[HeldOutForecast], log_errors: FloatArray, cycle_count: int) -> FloatArray:
    """Return the interval scale that leaves about 5% of the true RULs of `forecasts` on each side.

    `log_errors` has shape (n_forecasts, n_quantiles), and is each log quantile minus the log of the true RUL. In each
    stage, the scale is the mean of the one-sided and the two-sided empirical requirement. It is shrunk toward the prior
    according to `cycle_count`.
    """
    lower, median, upper = log_errors.T[[LOWER_INDEX, MEDIAN_INDEX, UPPER_INDEX]]
    # The scale at which each side of each interval would just reach the true RUL.
    required_scales = np.array([median, -median]) / np.array([median - lower, upper - median]).clip(MIN_LOG_HALF_WIDTH)
    if any(forecast.truncated_cycle.limit_wear < 1 for forecast in forecasts):
        return np.tile(_estimate_censored_scale(forecasts, required_scales, cycle_count), (len(STAGE_MIDPOINTS), 1))

    stages = np.digitize([forecast.distribution.consumed_fraction for forecast in forecasts], STAGE_EDGES)
    cycle_indices = np.array([forecast.cycle_index for forecast in forecasts])
    interval_scale = np.full((len(STAGE_MIDPOINTS), 2), PRIOR_INTERVAL_SCALE)
    for stage in np.unique(stages):
        is_in_stage = stages == stage
        stage_scales = _trim_worst_cycle(required_scales[:, is_in_stage], cycle_indices[is_in_stage])
        empirical_scales = (np.quantile(stage_scales, 0.95, axis=1) + np.quantile(stage_scales.max(axis=0), 0.9)) / 2
        interval_scale[stage] = _shrink_to_prior(empirical_scales, PRIOR_INTERVAL_SCALE, cycle_count)
    return interval_scale


def _trim_worst_cycle(required_scales: FloatArray, cycle_indices: IntArray) -> FloatArray:
    """Return `required_scales` without the columns of the cycle that has the largest one."""
    if len(np.unique(cycle_indices)) < MIN_CYCLES_FOR_TRIMMING:
        return required_scales
    return required_scales[:, cycle_indices != cycle_indices[required_scales.max(axis=0).argmax()]]


def _estimate_censored_scale(
    forecasts: list[HeldOutForecast], required_scales: FloatArray, cycle_count: int
) -> FloatArray:
    """Return the lower and the upper scale for all stages of a fleet that is scored against thresholds below the limit.

    Only forecasts in the first half of the time to a threshold are used. Later errors are dominated by the noise of the
    threshold itself, which does not affect a forecast to the limit. The prior and the minimum are 1, because errors
    below the thresholds are no evidence that the prior of the extrapolation beyond them is too wide.
    """
    is_first_half = np.array([forecast.true_rul >= forecast.truncated_cycle.age for forecast in forecasts])
    if not is_first_half.any():
        return np.ones(2)
    return _shrink_to_prior(np.quantile(required_scales[:, is_first_half], 0.95, axis=1), 1, cycle_count).clip(1)


def _shrink_to_prior(empirical_scales: FloatArray, prior_scale: float, cycle_count: int) -> FloatArray:
    weighted_sum = cycle_count * empirical_scales.clip(*INTERVAL_SCALE_BOUNDS) + PRIOR_CYCLE_COUNT * prior_scale
    return weighted_sum / (cycle_count + PRIOR_CYCLE_COUNT)
