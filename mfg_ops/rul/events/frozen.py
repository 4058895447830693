"""Detection of a frozen sensor, whose value is constant or varies much less than it should."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from mfg_ops.preprocessing import FloatArray
from mfg_ops.rul.events.kinds import EventKind
from mfg_ops.rul.time_series import compute_median, estimate_noise_std, find_runs, get_median_interval

MIN_FROZEN_READINGS = 4
MIN_FLATLINE_DAYS = 1
# A run of equal readings is abnormal if it exceeds the sensor's normal run by a factor in this range. A sensor with
# coarser resolution has longer runs with a heavier tail, so the factor grows with the run length.
FLATLINE_FACTOR_BOUNDS = (3, 8)
# The normal run is the longest after excluding this fraction of the earlier runs, and at least one.
ABNORMAL_RUN_FRACTION = 0.02

MIN_LOW_VARIANCE_DAYS = 1.5
MIN_BLOCK_SIZE = 8
# A run has low variance if its standard deviation is below this fraction of the earlier noise, and a chi-squared test
# rejects equal variances. The significance level is for daily readings. A faster sensor is tested more often and
# gives more evidence, so its level is divided by the square of its readings per day.
MAX_NOISE_RATIO = 0.45
SIGNIFICANCE_LEVEL = 5e-4
BAND_STD_MULTIPLE = 4
# The earlier noise is estimated from readings whose signal is within this fraction of the run's.
REFERENCE_LEVEL_TOLERANCE = 0.3
MAX_REFERENCE_GAIN_CHANGE = 0.05
REFERENCE_DAYS = 10
# The lower quartile of the absolute difference of two independent standard normal variables.
QUARTILE_TO_STD = 0.4506
REFERENCE_COUNT_BOUNDS = (15, 60)
# A sensor is unresponsive if the airflow should vary the signal by at least this fraction, and it varies much less.
MIN_EXPECTED_VARIATION = 0.08
MAX_RESPONSE_RATIO = 0.2


class FrozenRun(NamedTuple):
    """The readings from index `start` to just before `end`. In a flatline, they are exactly equal."""

    start: int
    end: int
    is_flatline: bool
    kind: EventKind = EventKind.FROZEN


def find_frozen_runs(time: FloatArray, signal: FloatArray, gain: FloatArray, day_length: float) -> list[FrozenRun]:
    """Return the periods in which the sensor was frozen. They can overlap.

    Parameters
    ----------
    time, signal : ndarray of shape (n_readings,)
        The raw readings that should vary, with no missing value.
    gain : ndarray of shape (n_readings,)
        The factor by which airflow and environment should scale each reading.
    day_length : float
        The duration that counts as one day.
    """
    if len(signal) < MIN_FROZEN_READINGS:
        return []
    readings_per_day = day_length / get_median_interval(time)
    flatlines = _find_flatlines(signal, max(round(MIN_FLATLINE_DAYS * readings_per_day), MIN_FROZEN_READINGS))
    return [*flatlines, *_find_low_variance_runs(signal, gain, readings_per_day)]


def _find_flatlines(signal: FloatArray, min_length: int) -> list[FrozenRun]:
    """Return the runs of equal readings that are much longer than this sensor's earlier runs."""
    starts = np.flatnonzero(np.diff(signal, prepend=np.nan) != 0)
    lengths = np.diff(starts, append=len(signal))
    long_positions = np.flatnonzero(lengths >= min_length)
    if not len(long_positions):
        return []
    earlier_lengths = np.sort(lengths[:-1])
    excluded_count = max(int(ABNORMAL_RUN_FRACTION * len(earlier_lengths)), 1)
    normal_length = min(earlier_lengths[-excluded_count - 1 :], default=0)
    max_length = np.clip(normal_length, *FLATLINE_FACTOR_BOUNDS) * normal_length
    return [
        FrozenRun(int(starts[position]), int(starts[position] + lengths[position]), is_flatline=True)
        for position in long_positions[lengths[long_positions] > max_length]
    ]


def _find_low_variance_runs(signal: FloatArray, gain: FloatArray, readings_per_day: float) -> list[FrozenRun]:
    """Screen blocks of readings for low variance, and test the last readings and each sequence of such blocks."""
    min_length = max(round(MIN_LOW_VARIANCE_DAYS * readings_per_day), MIN_FROZEN_READINGS)
    block_size = max(min_length, MIN_BLOCK_SIZE)
    first_index = len(signal) % block_size
    if len(signal) < 3 * block_size:
        return []
    blocks = signal[first_index:].reshape(-1, block_size)
    gain_blocks = gain[first_index:].reshape(-1, block_size)
    levels = np.abs(blocks.mean(axis=1))
    # The square root is a compromise between additive and multiplicative noise.
    noise_stds = estimate_noise_std(np.diff(signal)) * np.sqrt(levels / (compute_median(levels) or 1))
    expected_stds = levels * gain_blocks.std(axis=1) / gain_blocks.mean(axis=1)
    is_suspect = blocks.std(axis=1, ddof=1) < np.maximum(
        MAX_NOISE_RATIO * noise_stds, MAX_RESPONSE_RATIO * expected_stds
    )

    starts, ends = (first_index + block_size * indices for indices in find_runs(is_suspect))
    windows = [*zip(starts.tolist(), ends.tolist(), strict=True), (len(signal) - min_length, len(signal))]
    reference_count = max(round(REFERENCE_DAYS * readings_per_day), REFERENCE_COUNT_BOUNDS[1])
    alpha = SIGNIFICANCE_LEVEL / max(readings_per_day, 1) ** 2
    runs = (_test_window(signal, gain, start, end, reference_count, alpha) for start, end in windows)
    return [run for run in runs if run is not None]


def _test_window(
    signal: FloatArray, gain: FloatArray, start: int, end: int, reference_count: int, alpha: float
) -> FrozenRun | None:
    """Extend the window over the adjacent readings within its noise band. Return the run if the sensor was frozen."""
    center = signal[start:end].mean()
    std = signal[start:end].std(ddof=1)
    if std <= np.spacing(abs(center)) * (end - start) or std > MIN_EXPECTED_VARIATION * abs(center):
        return None
    deviations = np.abs(signal - center)
    is_outside = deviations > BAND_STD_MULTIPLE * std
    # A single reading outside the band is a spike, which does not end the run.
    boundaries = np.flatnonzero(is_outside[:-1] & is_outside[1:])
    position = np.searchsorted(boundaries, start)
    run_start = min(int(boundaries[position - 1]) + 2, start) if position else 0
    run_end = max(int(boundaries[position]), end) if position < len(boundaries) else len(signal)

    expected_variation = gain[start:end].std() / gain[start:end].mean()
    if expected_variation > MIN_EXPECTED_VARIATION and std < MAX_RESPONSE_RATIO * expected_variation * abs(center):
        return FrozenRun(run_start, run_end, is_flatline=False, kind=EventKind.UNRESPONSIVE)

    is_similar = deviations[:run_start] < REFERENCE_LEVEL_TOLERANCE * abs(center)
    is_steady = np.abs(np.diff(gain[:run_start])) < MAX_REFERENCE_GAIN_CHANGE * gain[1:run_start]
    reference_indices = np.flatnonzero(is_similar[:-1] & is_similar[1:] & is_steady)
    if len(reference_indices) < REFERENCE_COUNT_BOUNDS[0]:
        return None
    # Weather can inflate the recent noise, so the estimate from the whole history also applies.
    differences = signal[reference_indices + 1] - signal[reference_indices]
    noise_std = min(_estimate_noise_floor(differences[-reference_count:]), _estimate_noise_floor(differences))
    run = signal[run_start:run_end][~is_outside[run_start:run_end]]
    for values in (signal[start:end], run):
        degrees_of_freedom = len(values) - 1
        significant_ratio = np.sqrt(chdtri(degrees_of_freedom, 1 - alpha) / degrees_of_freedom)
        if values.std(ddof=1) < min(MAX_NOISE_RATIO, significant_ratio) * noise_std:
            return FrozenRun(run_start, run_end, is_flatline=False)
    return None


def _estimate_noise_floor(differences: FloatArray) -> float:
    """Estimate the standard deviation of the noise from the smallest changes, which dust and fog affect least."""
    deviations = np.abs(differences - compute_median(differences))
    return float(np.partition(deviations, len(deviations) // 4)[len(deviations) // 4] / QUARTILE_TO_STD)
