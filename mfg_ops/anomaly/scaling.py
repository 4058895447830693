"""The center and the scale of each sensor, by which its readings are standardized."""

import numpy as np

from mfg_ops.preprocessing import FloatArray

MAX_STANDARDIZED_VALUE = 1e6  # keeps sums over windows accurate after an error code such as 1e38
NORMAL_QUANTILE_RANGE = 2.563  # from the 10th to the 90th percentile of the standard normal distribution

CONSTANT_TOLERANCE = 1e-12  # A sensor is constant if its standard deviation is below this fraction of its mean.
CONSTANT_SCALE = 1e-3  # The scale of a constant sensor, as a fraction of its value, or in its unit if that is 0.
MAX_UNCERTAIN_CONSTANTS = 5  # Most constant sensors are set points. No more than this many are assumed to vary.
MAX_DECIMALS = 6


def estimate_scaling(readings: FloatArray, false_alarm_rate: float) -> tuple[FloatArray, FloatArray]:
    """Return the center and the scale of each sensor: its mean, and its standard deviation unless it is constant.

    A sensor that was constant in n rows differs in the next one with a probability of about 1 / n. If
    `false_alarm_rate` allows for that, nearly any change is an anomaly. Otherwise the sensor may be a coarsely
    rounded measurement, and its scale is at least its last decimal digit.
    """
    observed = np.ma.masked_invalid(readings)
    centers = observed.mean(axis=0).filled(0)
    stds = observed.std(axis=0).filled(0)
    is_constant = stds <= CONSTANT_TOLERANCE * np.abs(centers)
    constant_scales = CONSTANT_SCALE * np.where(centers == 0, 1, np.abs(centers))
    if min(is_constant.sum(), MAX_UNCERTAIN_CONSTANTS) / len(readings) > false_alarm_rate:
        decimal_counts = sum(~np.isclose(centers.round(count), centers, 1e-9, 0) for count in range(MAX_DECIMALS))
        constant_scales = np.maximum(constant_scales, 0.1**decimal_counts)
    return centers, np.where(is_constant, constant_scales, stds)


def standardize_readings(readings: FloatArray, centers: FloatArray, scales: FloatArray) -> FloatArray:
    """Return (readings - centers) / scales, within MAX_STANDARDIZED_VALUE of 0."""
    bounds = MAX_STANDARDIZED_VALUE * scales
    return (readings - centers).clip(-bounds, bounds) / scales


def compute_robust_deviations(readings: FloatArray, false_alarm_rate: float) -> FloatArray:
    """Return each row's largest squared deviation from a median, in units that a few anomalies do not inflate."""
    readings = readings[:, ~np.isnan(readings).all(axis=0)]
    quantile_function = np.nanquantile if np.isnan(readings).any() else np.quantile
    low_quantiles, medians, high_quantiles = quantile_function(readings, [0.1, 0.5, 0.9], axis=0)
    scales = (high_quantiles - low_quantiles) / NORMAL_QUANTILE_RANGE
    # The quantiles of a sensor that mostly has one value are equal.
    is_concentrated = scales == 0
    scales[is_concentrated] = estimate_scaling(readings[:, is_concentrated], false_alarm_rate)[1]
    return np.square(np.fmax.reduce(np.abs(standardize_readings(readings, medians, scales)), axis=1))
