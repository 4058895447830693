"""How a sensor reports: at regular intervals, or only when its value changes."""

from dataclasses import replace

import numpy as np
import pandas as pd

from mfg_ops.preprocessing import FloatArray, mask_sentinels
from mfg_ops.rul.readings import ReadingColumns, UnitReadings, to_epoch_days
from mfg_ops.rul.time_series import compute_median, get_median_interval

# Only this many latest intervals are examined.
MAX_INTERVAL_COUNT = 2000
MIN_INTERVAL_COUNT = 8
# A sensor is periodic if half of its intervals are within this fraction of the median.
PERIOD_TOLERANCE = 0.05
# With a deadband, the smallest changes are at least this fraction of the lower quartile. With noise, they are near 0.
MIN_DEADBAND_FRACTION = 0.6
SMALLEST_CHANGE_QUANTILE = 0.05

# The longest normal silence is a multiple of a long interval. The longest intervals can be outages, and are skipped.
SILENCE_QUANTILE = 0.98
SILENCE_MULTIPLE = 1.5
ON_CHANGE_SILENCE_MULTIPLE = 2.5

# A signal that is stored on change is resampled at its median interval, but at least this often.
MIN_SAMPLES_PER_DAY = 4
MAX_RESAMPLED_COUNT = 50_000
# A change of up to this many deadbands accumulated gradually. A larger one happened at its reading, and so did one
# with a change of airflow.
MAX_GRADUAL_DEADBANDS = 2
MAX_GRADUAL_AIRFLOW_FRACTION = 0.1


def estimate_deadband(time: FloatArray, values: FloatArray) -> float:
    """Return the change that a sensor needs to store a row, or 0 if it does not store on change."""
    intervals = np.diff(time[-MAX_INTERVAL_COUNT:])
    if len(intervals) < MIN_INTERVAL_COUNT or _is_periodic(intervals):
        return 0.0
    changes = np.abs(np.diff(values[-MAX_INTERVAL_COUNT:]))
    smallest_change, lower_quartile = np.quantile(changes, [SMALLEST_CHANGE_QUANTILE, 0.25])
    return float(smallest_change) if smallest_change >= MIN_DEADBAND_FRACTION * lower_quartile else 0.0


def estimate_max_silence(time: FloatArray, values: FloatArray) -> float:
    """Return the longest time without a reading that is normal for a sensor, or 0 if it has too few readings."""
    intervals = np.sort(np.diff(time[-MAX_INTERVAL_COUNT:]))
    if len(intervals) < MIN_INTERVAL_COUNT:
        return 0.0
    long_interval = intervals[int(SILENCE_QUANTILE * (len(intervals) - 1))]
    return float(long_interval * (ON_CHANGE_SILENCE_MULTIPLE if estimate_deadband(time, values) else SILENCE_MULTIPLE))


def align_tags(readings: pd.DataFrame, columns: ReadingColumns, min_tolerance: float) -> pd.DataFrame:
    """Join each signal reading with the latest value of every other tag, which a historian records at other times.

    `readings` has one row for each unit and time, with NaN for the tags that were not recorded then. If the signal is
    stored on change, the rows of the airflow are also kept.
    """
    readings = mask_sentinels(readings, columns.sentinels).sort_values(columns.time, kind="stable")
    all_times = to_epoch_days(readings[columns.time])
    values = readings[columns.measurement_names].to_numpy(dtype=float, copy=True)
    is_kept = ~np.isnan(values[:, 0])
    for rows in readings.groupby(columns.unit, observed=True).indices.values():
        time = all_times[rows]
        has_value = ~np.isnan(values[rows])
        if columns.airflow and estimate_deadband(time[has_value[:, 0]], values[rows[has_value[:, 0]], 0]):
            is_kept[rows] |= has_value[:, 1]
        for column in range(1, values.shape[1]):
            tag_values = values[rows[has_value[:, column]], column]
            values[rows, column] = hold_values(time[has_value[:, column]], tag_values, time, min_tolerance)
    return readings.assign(**dict(zip(columns.measurement_names, values.T, strict=True)))[is_kept]


def hold_sparse_airflow(readings: UnitReadings, min_tolerance: float) -> UnitReadings:
    """Fill in the airflow of a table in which it has a value only when it changes."""
    has_value = ~np.isnan(readings.airflow)
    if has_value.all():
        return readings
    airflow = hold_values(readings.time[has_value], readings.airflow[has_value], readings.time, min_tolerance)
    return replace(readings, airflow=airflow)


def hold_values(time: FloatArray, values: FloatArray, target_times: FloatArray, min_tolerance: float) -> FloatArray:
    """Return a tag's latest value at each of `target_times`.

    The value of a periodic tag expires after its normal silence, or after `min_tolerance` if that is longer. Any other
    tag is stored on change, so no row means unchanged.
    """
    if not len(time):
        return np.full(len(target_times), np.nan)
    indices = np.searchsorted(time, target_times, side="right") - 1
    is_valid = indices >= 0
    intervals = np.diff(time[-MAX_INTERVAL_COUNT:])
    if len(intervals) >= MIN_INTERVAL_COUNT and _is_periodic(intervals) and not _has_only_switches(values):
        is_valid &= target_times - time[indices] <= max(estimate_max_silence(time, values), min_tolerance)
    return np.where(is_valid, values[indices], np.nan)


def resample_on_change(readings: UnitReadings, as_of_time: float | None, day_length: float) -> UnitReadings:
    """Return `readings` with the rows that a sensor omitted because its value had not changed.

    The last value is held up to `as_of_time`, but for no longer than the sensor's normal silence. The readings of any
    other sensor are returned unchanged.
    """
    has_signal = ~np.isnan(readings.signal)
    time = readings.time[has_signal]
    signal = readings.signal[has_signal]
    deadband = estimate_deadband(time, signal)
    if not deadband:
        return readings
    end_time = min(max(as_of_time or 0, readings.time[-1]), time[-1] + estimate_max_silence(time, signal))
    step = min(get_median_interval(time), day_length / MIN_SAMPLES_PER_DAY or np.inf)
    step = max(step, (end_time - time[0]) / MAX_RESAMPLED_COUNT)
    grid = np.union1d(readings.time[(readings.time >= time[0]) & (readings.time <= end_time)], end_time)
    part_counts = np.maximum(np.round(np.diff(grid) / step), 1)
    grid = np.interp(np.arange(part_counts.sum() + 1), np.cumulative_sum(part_counts, include_initial=True), grid)

    previous_indices = np.searchsorted(time, grid, side="right") - 1
    is_gradual = np.abs(np.diff(signal, append=signal[-1])) <= MAX_GRADUAL_DEADBANDS * deadband
    airflow = readings.airflow[has_signal]
    is_gradual &= ~(np.abs(np.diff(airflow, append=airflow[-1])) > MAX_GRADUAL_AIRFLOW_FRACTION * airflow)
    previous_rows = np.searchsorted(readings.time, grid, side="right") - 1
    return replace(
        readings,
        time=grid,
        signal=np.where(is_gradual[previous_indices], np.interp(grid, time, signal), signal[previous_indices]),
        airflow=readings.airflow[previous_rows],
        environment=readings.environment[previous_rows],
        deadband=deadband,
    )


def _is_periodic(intervals: FloatArray) -> bool:
    median_interval = compute_median(intervals)
    return compute_median(np.abs(intervals - median_interval)) <= PERIOD_TOLERANCE * median_interval


def _has_only_switches(values: FloatArray) -> bool:
    """Return whether a tag alternates between a few levels without a repeat, as a scheduled fan's setpoint does."""
    values = values[-MAX_INTERVAL_COUNT:]
    return bool(np.diff(values).all() and len(np.unique(values)) <= len(values) // 4)
