"""Recognition of the rows that a stopped machine writes, in which its flows, speeds and loads are about zero."""

import numpy as np

from mfg_ops.preprocessing import BoolArray, FloatArray

RUNNING_QUANTILE = 0.9  # of a sensor's absolute readings
STOPPED_LEVEL = 0.05  # Both levels are fractions of that quantile.
MIN_RUNNING_LEVEL = 0.25
MAX_TRANSITION_RATIO = 0.2  # the readings between those levels, relative to the stopped ones
MIN_STOPPED_FRACTION = 0.02
MIN_STOP_SENSORS = 2
MIN_STOP_SENSOR_FRACTION = 0.25
MIN_SIMULTANEOUS_FRACTION = 0.8


def estimate_stop_thresholds(readings: FloatArray) -> FloatArray:
    """Return, for each sensor, the absolute reading below which it indicates a stop, or NaN if it indicates none.

    All are NaN unless the baseline has stops: rows in which a substantial part of the sensors are at about zero
    together, and clearly apart from their running values. Sensors that switch independently, such as valves, are not
    evidence of a stop.
    """
    magnitudes = np.abs(readings)
    running_levels = np.nanquantile(magnitudes, RUNNING_QUANTILE, axis=0)
    low_counts = (magnitudes < STOPPED_LEVEL * running_levels).sum(axis=0)
    transition_counts = (magnitudes < MIN_RUNNING_LEVEL * running_levels).sum(axis=0) - low_counts
    is_stop_sensor = low_counts >= MIN_STOPPED_FRACTION * len(readings)
    is_stop_sensor &= transition_counts <= MAX_TRANSITION_RATIO * low_counts
    thresholds = np.where(is_stop_sensor, STOPPED_LEVEL * running_levels, np.nan)
    if is_stop_sensor.sum() < max(MIN_STOP_SENSORS, MIN_STOP_SENSOR_FRACTION * len(thresholds)):
        return np.full_like(thresholds, np.nan)
    stopped_count = find_stopped_rows(readings, thresholds).sum()
    if stopped_count < MIN_SIMULTANEOUS_FRACTION * np.median(low_counts[is_stop_sensor]):
        return np.full_like(thresholds, np.nan)
    return thresholds


def find_stopped_rows(readings: FloatArray, thresholds: FloatArray) -> BoolArray:
    """Return the mask of the rows in which every observed sensor that has a threshold is below it."""
    is_stop_sensor = ~np.isnan(thresholds)
    ratios = np.abs(readings[:, is_stop_sensor]) / thresholds[is_stop_sensor]
    return np.fmax.reduce(ratios, axis=1, initial=np.nan) < 1
