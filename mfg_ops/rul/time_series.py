"""Interpolation, smoothing and resampling of sensor time series."""

import numpy as np
from scipy.ndimage import median_filter, rank_filter

from mfg_ops.preprocessing import BoolArray, FloatArray, IntArray

# The longest gap that is interpolated, in median sampling intervals. A longer gap is an outage.
MAX_GAP_INTERVALS = 6.5
MEDIAN_FILTER_SIZE = 5
MIN_LIFETIME_FOR_DAILY_STEP = 14
# The upper envelope spans a long weekend. It skips the highest readings, which can be spikes or fog.
ENVELOPE_DAYS = 4
ENVELOPE_SKIPPED_FRACTION = 0.15
# A reading that is below the envelope by this fraction is attributed to a slowed fan.
MIN_SLOWDOWN_FRACTION = 0.2
MAD_TO_STD = 1.5
MAX_STATISTIC_SAMPLE_SIZE = 2000


def interpolate_short_gaps(time: FloatArray, values: FloatArray) -> FloatArray:
    """Return `values` with each short run of NaN linearly interpolated over `time`.

    A gap is measured from the last valid reading before it to the first one after it. Gaps longer than
    `MAX_GAP_INTERVALS` and gaps at either end remain NaN. Split a series at each discontinuity, such as a filter
    replacement, before calling this function.
    """
    missing_mask = np.isnan(values)
    if not missing_mask.any() or (~missing_mask).sum() < 2:
        return values
    valid_times = time[~missing_mask]
    missing_indices = np.flatnonzero(missing_mask)
    intervals = np.diff(valid_times)
    padded_intervals = np.concatenate([[np.inf], intervals, [np.inf]])
    gap_durations = padded_intervals[valid_times.searchsorted(time[missing_indices])]
    short_gap_indices = missing_indices[gap_durations <= MAX_GAP_INTERVALS * compute_median(intervals)]
    interpolated = values.copy()
    interpolated[short_gap_indices] = np.interp(time[short_gap_indices], valid_times, values[~missing_mask])
    return interpolated


def apply_median_filter(values: FloatArray) -> FloatArray:
    """Return the moving median of `values`, which removes spikes and preserves steps."""
    if len(values) < MEDIAN_FILTER_SIZE:
        return values
    return median_filter(values, MEDIAN_FILTER_SIZE, mode="mirror")


def downsample_mean(values: FloatArray, max_points: int) -> FloatArray:
    """Split `values` into at most `max_points` consecutive blocks of near-equal size and return the block means."""
    block_indices = np.arange(len(values)) * min(max_points, len(values)) // len(values)
    return np.bincount(block_indices, values) / np.bincount(block_indices)


def is_daily_step_usable(median_lifetime: float, has_datetime_axis: bool) -> bool:
    """Return whether times are in days and a filter lasts long enough to be modeled in steps of one day."""
    return has_datetime_axis and median_lifetime > MIN_LIFETIME_FOR_DAILY_STEP


def choose_time_step(median_lifetime: float, has_datetime_axis: bool) -> float:
    """Return the step for resampling a cycle: one day if usable, and otherwise 1% of `median_lifetime`."""
    return 1 if is_daily_step_usable(median_lifetime, has_datetime_axis) else median_lifetime / 100


def compute_median(values: FloatArray) -> float:
    """Return the upper median of non-empty `values`. For short arrays, this is many times faster than numpy.median."""
    middle = len(values) // 2
    return float(np.partition(values, middle)[middle])


def get_median_interval(time: FloatArray) -> float:
    """Return the median of the latest intervals of `time`, or infinity if it has fewer than two values."""
    return compute_median(np.diff(time[-MAX_STATISTIC_SAMPLE_SIZE:])) if len(time) > 1 else np.inf


def estimate_noise_std(differences: FloatArray) -> float:
    """Estimate the standard deviation of white noise from the `differences` of consecutive readings, robustly."""
    if not len(differences):
        return 0.0
    sample = differences[:: 1 + len(differences) // MAX_STATISTIC_SAMPLE_SIZE]
    return MAD_TO_STD * compute_median(np.abs(sample - compute_median(sample))) / 2**0.5


def fit_linear_trend(values: FloatArray) -> tuple[float, FloatArray]:
    """Return the least-squares slope of `values` per index, and the indices minus their mean."""
    offsets = np.arange(len(values)) - (len(values) - 1) / 2
    return float(offsets @ values / (offsets @ offsets)), offsets


def find_runs(mask: BoolArray) -> tuple[IntArray, IntArray]:
    """Return the first index of each run of True in `mask`, and the index after its last."""
    padded_mask = np.concatenate([[False], mask, [False]])
    edges = np.flatnonzero(padded_mask[1:] != padded_mask[:-1])
    return edges[::2], edges[1::2]


def compute_envelope_fractions(values: FloatArray, readings_per_day: float) -> FloatArray:
    """Return positive `values` as fractions of their upper envelope.

    The envelope is the lower of two high quantiles, of the preceding and of the following values. It therefore bridges
    nights and weekends, but follows a fall that has not recovered.
    """
    half_size = max(round(ENVELOPE_DAYS * readings_per_day), MEDIAN_FILTER_SIZE) // 2
    window_size = 2 * half_size + 1
    rank = -1 - max(int(ENVELOPE_SKIPPED_FRACTION * window_size), 1)
    quantiles = rank_filter(np.pad(values, half_size, mode="edge"), rank, window_size, mode="nearest")
    return values / np.minimum(quantiles[: len(values)], quantiles[2 * half_size :])
