"""Level shifts near the signal of a new filter that are too small for step detection.

The replacement of a torn or a barely worn filter changes the signal by a few percent. Weeks of readings resolve that.
"""

import numpy as np

from mfg_ops.preprocessing import FloatArray
from mfg_ops.rul.events.profile import MAX_CLEAN_WEAR
from mfg_ops.rul.events.series import WearSeries
from mfg_ops.rul.events.steps import STEP_DAYS, Step
from mfg_ops.rul.time_series import MAD_TO_STD, compute_median, find_runs

# The window on each side of a shift. A week averages over the fan's schedule.
SHIFT_WINDOW_DAYS = 7
MIN_SHIFT_WINDOW_SIZE = 5
# A shift is at least this fraction of the signal, and this many standard deviations of its estimate.
MIN_RELATIVE_SHIFT = 0.04
SHIFT_STD_MULTIPLE = 3.5
# A dust episode also raises the level, but does not complete this fraction of the rise within STEP_DAYS.
MIN_ABRUPT_FRACTION = 0.7


def detect_shifts(series: WearSeries, fall_indices: list[int]) -> list[Step]:
    """Return the significant shifts that end below `MAX_CLEAN_WEAR`, except within a window of `fall_indices`."""
    wear = series.smoothed_wear
    window_size = series.count_readings(SHIFT_WINDOW_DAYS, MIN_SHIFT_WINDOW_SIZE)
    if len(wear) < 4 * window_size:
        return []
    before, after = _fit_discontinuities(wear, window_size)
    is_low = after < MAX_CLEAN_WEAR
    if not is_low.any():
        return []
    magnitudes = series.get_magnitude(after)
    relative_sizes = np.abs(after - before) / magnitudes
    # The spread of the estimates includes the weather. The second term is their standard deviation in white noise.
    std = max(MAD_TO_STD * compute_median(relative_sizes[is_low]), series.relative_noise_std * np.sqrt(8 / window_size))
    min_size = max(MIN_RELATIVE_SHIFT, SHIFT_STD_MULTIPLE * std)

    is_candidate = is_low & (relative_sizes > min_size)
    for index in fall_indices:
        is_candidate[max(index - 2 * window_size, 0) : index + 1] = False
    shifts = []
    for start, end in zip(*find_runs(is_candidate), strict=True):
        position = int(start + relative_sizes[start:end].argmax())
        # The estimate has side lobes within a window of a larger change.
        nearby = slice(max(position - window_size, 0), position + window_size + 1)
        if np.abs(after[nearby] - before[nearby]).max() > abs(after[position] - before[position]):
            continue
        threshold = float(min_size * magnitudes[position])
        shift = Step(position + window_size, float(before[position]), float(after[position]), threshold, True, 1, 1)
        if _is_independent_of_airflow(series, shift, window_size) and (shift.is_fall or _is_abrupt(series, shift)):
            shifts.append(shift)
    return shifts


def _fit_discontinuities(wear: FloatArray, window_size: int) -> tuple[FloatArray, FloatArray]:
    """Fit two parallel lines to the windows around each index from `window_size`, and return their values there."""
    indices = np.arange(len(wear))
    sums, moments = (np.cumulative_sum(values, include_initial=True) for values in (wear, wear * indices))
    means = (sums[window_size:] - sums[:-window_size]) / window_size
    centers = indices[: len(means)] + (window_size - 1) / 2
    covariances = (moments[window_size:] - moments[:-window_size]) / window_size - centers * means
    slopes = covariances * 12 / (window_size**2 - 1)
    half_window_gains = (slopes[:-window_size] + slopes[window_size:]) / 2 * window_size / 2
    return means[:-window_size] + half_window_gains, means[window_size:] - half_window_gains


def _is_independent_of_airflow(series: WearSeries, shift: Step, window_size: int) -> bool:
    """Return whether `shift` exceeds the effect that a change of setpoint has through an inexact airflow exponent."""
    log_airflow = np.log(series.relative_airflow[shift.index - window_size : shift.index + window_size])
    airflow_error = series.exponent_error * abs(log_airflow[window_size:].mean() - log_airflow[:window_size].mean())
    return bool(shift.size > np.hypot(shift.threshold, airflow_error * series.get_magnitude(shift.after)))


def _is_abrupt(series: WearSeries, rise: Step) -> bool:
    """Return whether the readings next to `rise` are consistent with a discontinuity."""
    size = series.count_readings(STEP_DAYS, minimum=1)
    jump = np.diff(series.smoothed_wear[rise.index - size : rise.index + size].reshape(2, size).mean(axis=1))[0]
    return bool(jump + series.get_noise_std(rise.after) * np.sqrt(2 / size) > MIN_ABRUPT_FRACTION * rise.size)
