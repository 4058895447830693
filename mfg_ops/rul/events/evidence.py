"""Measurements of the wear around one step, which `StepInterpreter` combines into a cause."""

import numpy as np

from mfg_ops.rul.events.series import MIN_WINDOW_SIZE, WearSeries
from mfg_ops.rul.events.steps import (
    CANDIDATE_FRACTION,
    GRADUAL_FALL_DAYS,
    MAX_TRANSIENT_DAYS,
    RECOVERY_STEP_FRACTION,
    SUSTAINED_DAYS,
    Step,
)

# After an offset, the slope over SLOPE_DAYS is significantly within this range of the slope before it.
SLOPE_DAYS = 4
OFFSET_SLOPE_RATIO_BOUNDS = (0.55, 1.6)
# A rise is an offset if it lasts longer than fog, and is many times what the filter gains in the same time.
RISE_CONFIRMATION_DAYS = 2
MIN_OFFSET_FRACTION = 0.15
MIN_OFFSET_RATE_MULTIPLE = 8
# The smallest factor between two common pressure units (hPa and inH2O differ by 2.5, but neither is near a limit).
MIN_UNIT_FACTOR = 5
MIN_RESCALED_LIMIT_MULTIPLE = 1.5
MAX_GAIN_WINDOW_COUNT = 3
FINAL_WEAR_QUANTILE = 0.8


def measure_gain(series: WearSeries, step: Step, end_index: int) -> float:
    """Return the wear gained from `step` to `end_index`, less what noise and a humid spell can explain."""
    window_size = series.count_readings(MAX_TRANSIENT_DAYS)
    if end_index - step.index < window_size + MIN_WINDOW_SIZE:
        return 0.0
    # Without the airflow, a slowdown can lower most of the last window, so earlier windows also count.
    max_window_count = 1 if series.has_airflow[end_index - 1] else MAX_GAIN_WINDOW_COUNT
    window_count = min((end_index - step.index) // window_size, max_window_count)
    windows = series.smoothed_wear[end_index - window_count * window_size : end_index].reshape(window_count, -1)
    final_wear = np.sort(windows)[:, window_size // 4].max()
    return float(final_wear - step.after - series.get_noise_std(step.after) / np.sqrt(window_size))


def measure_final_wear(series: WearSeries, fall: Step) -> float:
    """Return the wear that the filter reached before `fall`. `fall.before` lags a steep rise or a slowdown."""
    wear = np.sort(series.wear[max(fall.index - series.count_readings(MAX_TRANSIENT_DAYS), 0) : fall.index])
    return max(fall.before, float(wear[min(int(FINAL_WEAR_QUANTILE * len(wear)), max(len(wear) - 2, 0))]))


def find_gain_index(series: WearSeries, step: Step, gain: float, end_index: int) -> int:
    """Return the index from which the wear has risen by `gain` since `step`, or `end_index` if it has not."""
    if measure_gain(series, step, end_index) < gain:
        return end_index
    is_below = series.smoothed_wear[step.index : end_index] < step.after + gain
    return step.index + min(int(is_below.sum()), end_index - step.index - 1)


def find_onset_index(series: WearSeries, step: Step, start_index: int) -> int:
    """Return the index of `step`, or an earlier one from `start_index` if it is the steepest part of a longer fall."""
    start = max(step.index - series.count_readings(GRADUAL_FALL_DAYS), start_index)
    wear = series.smoothed_wear[start : step.index]
    if not (step.is_fall and len(wear)) or wear.max() - wear[-1] < step.threshold / 2:
        return step.index
    return start + int(wear.argmax()) + 1


def has_unchanged_slope(series: WearSeries, fall: Step, start_index: int, end_index: int) -> bool:
    """Return whether the wear rises as fast after `fall` as before it. A leak and a new filter rise more slowly."""
    window_size = series.count_readings(SLOPE_DAYS, minimum=2 * MIN_WINDOW_SIZE)
    if not fall.is_abrupt or min(end_index - fall.index, fall.index - start_index) < window_size:
        return False
    slope_before, error_before = series.fit_slope(fall.index - window_size, fall.index)
    slope_after, error_after = series.fit_slope(fall.index, fall.index + window_size)
    low_ratio, high_ratio = OFFSET_SLOPE_RATIO_BOUNDS
    is_significant = slope_after - 2 * error_after > low_ratio * (slope_before + error_before) > 0
    return is_significant and slope_after < high_ratio * slope_before


def measure_lasting_rise(series: WearSeries, rise: Step, start_index: int) -> float:
    """Return the part of `rise` that lasts for `RISE_CONFIRMATION_DAYS`, or 0 until that time has passed.

    It is measured from the level that the wear had sustained since `start_index`, if that is higher.
    """
    if not series.has_lasted(rise.index, RISE_CONFIRMATION_DAYS):
        return 0.0
    wear = series.smoothed_wear[rise.index : rise.index + series.count_readings(RISE_CONFIRMATION_DAYS)]
    history_start = max(rise.index - series.count_readings(SUSTAINED_DAYS), min(start_index, rise.index - 1))
    level_before = max(rise.before, series.compute_level(history_start, rise.index))
    return float(np.sort(wear)[len(wear) // 10] - level_before)


def is_lasting_rise(series: WearSeries, rise: Step, start_index: int) -> bool:
    """Return whether a significant part of `rise` outlasts a fog."""
    return measure_lasting_rise(series, rise, start_index) > CANDIDATE_FRACTION * rise.threshold


def is_offset_rise(series: WearSeries, rise: Step, start_index: int) -> bool:
    """Return whether `rise` is too large, too sudden and too lasting for dust or weather."""
    min_size = max(rise.threshold, MIN_OFFSET_FRACTION * float(series.get_magnitude(rise.before)))
    if not series.has_airflow[rise.index] or rise.size < min_size:
        return False
    lasting_size = measure_lasting_rise(series, rise, start_index)
    if lasting_size < min_size:
        return False
    history_size = min(series.count_readings(SUSTAINED_DAYS), rise.index - start_index)
    slope, _ = series.fit_slope(rise.index - history_size, rise.index)
    end_index = rise.index + series.count_readings(RISE_CONFIRMATION_DAYS)
    # At a lower airflow, an offset is a larger part of the normalized signal, which would look like a slope.
    if end_index <= len(series.time) and series.has_constant_airflow(rise.index, end_index):
        slope_after, error_after = series.fit_slope(rise.index, end_index)
        slope = max(slope, slope_after - error_after)
    jump = series.smoothed_wear[rise.index] - series.smoothed_wear[rise.index - 1]
    expected_gain = slope * series.count_elapsed_readings(rise.index)
    return bool(jump > max(RECOVERY_STEP_FRACTION * lasting_size, MIN_OFFSET_RATE_MULTIPLE * expected_gain))


def is_scale_change(series: WearSeries, rise: Step, limit_wear: float) -> bool:
    """Return whether `rise` multiplies the signal as a change of measurement unit does, to far beyond the limit."""
    magnitude_before, magnitude_after = series.get_magnitude(np.array([rise.before, rise.after]))
    is_beyond_limit = rise.after > MIN_RESCALED_LIMIT_MULTIPLE * limit_wear
    return bool(is_beyond_limit and magnitude_after > MIN_UNIT_FACTOR * magnitude_before)


def measure_reversal(step: Step, earlier_step: Step) -> float:
    """Return the fraction of `earlier_step` that `step` undoes, if `earlier_step` added a constant to the raw signal.

    Normalization divides that constant by the airflow's gain, so each change of airflow is a step that undoes nothing.
    """
    raw_offset = (earlier_step.after - earlier_step.before) * earlier_step.gain_after
    airflow_effect = raw_offset * (1 / step.gain_after - 1 / step.gain_before)
    return -(step.after - step.before - airflow_effect) * step.gain_after / raw_offset
