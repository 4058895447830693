"""The causes of a signal near zero with the fan running, and of a running signal with the airflow at zero."""

import numpy as np

from mfg_ops.preprocessing import BoolArray, FloatArray
from mfg_ops.rul.events.kinds import EventKind
from mfg_ops.rul.normalization import NormalizedReadings
from mfg_ops.rul.time_series import MEDIAN_FILTER_SIZE, compute_median, find_runs

LOW_HYSTERESIS_FACTOR = 1.15
# The size in pascals of mmH2O, daPa, hPa, mmHg, inH2O, kPa, psi and bar.
PRESSURE_UNIT_FACTORS = np.array([9.807, 10, 100, 133.3, 249.1, 1000, 6895, 100_000])
UNIT_FACTOR_TOLERANCE = 0.1
# Noise around zero is large relative to its mean, and a rescaled signal's is not.
MAX_RESCALED_VARIATION = 0.15

AIRFLOW_FAULT_DAYS = 2
MAX_ZERO_AIRFLOW_FRACTION = 0.05
MIN_RUNNING_SIGNAL_FRACTION = 0.75


def mark_low_readings(signal: FloatArray, min_running_signal: float) -> BoolArray:
    """Mark the readings below `min_running_signal`, and the adjacent ones that only noise lifts above it."""
    is_low = signal < min_running_signal
    if is_low.any():
        starts, ends = find_runs(signal < LOW_HYSTERESIS_FACTOR * min_running_signal)
        low_counts = np.cumulative_sum(is_low, include_initial=True)
        is_mostly_low = 2 * (low_counts[ends] - low_counts[starts]) > ends - starts
        for start, end in zip(starts[is_mostly_low].tolist(), ends[is_mostly_low].tolist(), strict=True):
            is_low[start:end] = True
    return is_low


def mark_nonzero_stop_readings(readings: NormalizedReadings, zero_signal: float) -> BoolArray:
    """Mark the readings above `zero_signal` with the fan off, if the sensor has usually fallen to zero then.

    Some controllers hold the last value while the fan is off, which is not a fault.
    """
    is_stopped = (readings.relative_airflow == 0) & ~np.isnan(readings.raw.signal)
    is_nonzero = is_stopped & (np.abs(readings.raw.signal) > zero_signal)
    return is_nonzero if 2 * is_nonzero.sum() < is_stopped.sum() else np.zeros_like(is_nonzero)


def classify_low_signal(signal_before: FloatArray, low_signal: FloatArray, zero_signal: float) -> EventKind:
    """Return the cause of a fall from `signal_before` to `low_signal`. Values below `zero_signal` count as zero."""
    first_readings = low_signal[:MEDIAN_FILTER_SIZE]
    level = compute_median(first_readings)
    if len(signal_before) and level > 0 and first_readings.std() < MAX_RESCALED_VARIATION * level:
        factor = compute_median(signal_before[-MEDIAN_FILTER_SIZE:]) / level
        if np.isclose(factor, PRESSURE_UNIT_FACTORS, rtol=UNIT_FACTOR_TOLERANCE).any():
            return EventKind.UNIT_CHANGE
    return EventKind.ZERO if compute_median(low_signal) < zero_signal else EventKind.COLLAPSE


def find_airflow_fault_start(
    readings: NormalizedReadings, stop_index: int, baseline_signal: float, day_length: float
) -> float | None:
    """Return the time of `stop_index` if the airflow has read zero since then, while the signal shows a running fan.

    A constant signal does not count, because some controllers hold the last value while the fan is off.
    """
    time = readings.time[stop_index:]
    signal = readings.raw.signal[stop_index:]
    signal = signal[~np.isnan(signal)]
    if stop_index == 0 or time[-1] - time[0] < AIRFLOW_FAULT_DAYS * day_length or np.ptp(signal) == 0:
        return None
    is_airflow_zero = readings.raw.airflow[-1] < MAX_ZERO_AIRFLOW_FRACTION * np.nanmax(readings.raw.airflow)
    is_running = compute_median(signal) > MIN_RUNNING_SIGNAL_FRACTION * baseline_signal > 0
    return float(time[0]) if is_airflow_zero and is_running else None
