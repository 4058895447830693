"""Faults that show only in the slope: a signal that stops rising, and a new filter that never starts to load."""

from itertools import pairwise

import numpy as np

from mfg_ops.preprocessing import FloatArray, estimate_autocorrelation_time
from mfg_ops.rul.events.kinds import Replacement
from mfg_ops.rul.events.series import WearSeries
from mfg_ops.rul.events.steps import MAX_TRANSIENT_DAYS
from mfg_ops.rul.time_series import compute_median, fit_linear_trend

MIN_STALL_DAYS = 4
MIN_STALL_READINGS = 6
STALL_LENGTH_FACTOR = 1.4
# A slope is stalled if it is not significantly above 0, and is significantly below this fraction of the expected slope.
# Clean air slows a filter's wear by much less, and does not stop it.
MAX_SLOPE_FRACTION = 0.04
# The expected slope is that of the preceding period, which is up to this many times as long.
REFERENCE_LENGTH_MULTIPLE = 3
# The rise that must be missing, in wear.
MIN_EXPECTED_RISE = 0.05
MAX_LOADING_FRACTION = 0.15
SIGNIFICANT_T_STATISTIC = 2
RECENT_CYCLE_COUNT = 4
# The weekly medians of a flat signal are within this range of wear, or within that of their noise.
LEVEL_BLOCK_DAYS = 7
MAX_FLAT_RANGE = 0.025
LEVEL_RANGE_STD_MULTIPLE = 5


def find_stall_start(series: WearSeries, start_index: int) -> int | None:
    """Return the index from which the wear has been flat, although it rose before, or None.

    There must be no replacement or other step from `start_index` onward.
    """
    end_index = len(series.time)
    length = series.count_readings(MIN_STALL_DAYS, MIN_STALL_READINGS)
    min_reference_length = length
    stall_start = None
    while end_index - length - start_index >= min_reference_length:
        index = end_index - length
        reference_start = max(index - REFERENCE_LENGTH_MULTIPLE * length, start_index)
        # Two single readings are enough to reject nearly every window, and cost much less than the regressions.
        wear_before, wear_at_start, final_wear = series.smoothed_wear[[reference_start, index, -1]]
        expected_rise = (wear_at_start - wear_before) * length / (index - reference_start)
        if expected_rise > MIN_EXPECTED_RISE and final_wear - wear_at_start < expected_rise / 3:
            expected_slope, _ = series.fit_slope(reference_start, index)
            max_slope = MAX_SLOPE_FRACTION * expected_slope
            if _is_stalled(series, index, max_slope) and not _can_hide_slope(series.wear[index:], max_slope):
                stall_start = index
        length = round(length * STALL_LENGTH_FACTOR)
    return stall_start


def has_never_loaded(series: WearSeries, replacements: list[Replacement]) -> bool:
    """Return whether the last replacement is inferred, and the wear has been flat for longer than ever before."""
    if len(replacements) < 2 or not replacements[-1].is_inferred:
        return False
    start_indices = np.searchsorted(series.time, [replacement.time for replacement in replacements]).tolist()
    window_size = series.count_readings(MAX_TRANSIENT_DAYS / 2)
    # The number of readings in which each earlier filter gained its first MIN_EXPECTED_RISE.
    rise_lengths = [
        int(
            (
                series.smoothed_wear[start:end] < series.compute_level(start, start + window_size) + MIN_EXPECTED_RISE
            ).sum()
        )
        for start, end in pairwise(start_indices[-RECENT_CYCLE_COUNT - 1 :])
        if end > start
    ]
    rise_length = max([*rise_lengths, 2 * window_size])
    if not rise_lengths or len(series.time) - start_indices[-1] < rise_length:
        return False
    # The first readings can be those of the old filter with a slowed fan.
    start_index = start_indices[-1] + window_size
    final_wear = series.compute_level(len(series.time) - window_size, len(series.time))
    if final_wear - series.compute_level(start_indices[-1], start_index) > MIN_EXPECTED_RISE:
        return False
    return _is_stalled(series, start_index, MAX_LOADING_FRACTION * MIN_EXPECTED_RISE / rise_length)


def _can_hide_slope(wear: FloatArray, slope: float) -> bool:
    """Return whether the variation of `wear` around its trend is large and persistent enough to hide `slope`.

    The signal of a working sensor wanders while the loading pauses. The noise that consecutive readings show is then
    much smaller than the uncertainty of the slope.
    """
    fitted_slope, offsets = fit_linear_trend(wear)
    residuals = wear - fitted_slope * offsets
    slope_variance = residuals.var() * estimate_autocorrelation_time(residuals) / (offsets @ offsets)
    return bool(fitted_slope + SIGNIFICANT_T_STATISTIC * np.sqrt(slope_variance) >= slope)


def _is_stalled(series: WearSeries, start_index: int, max_slope: float) -> bool:
    """Return whether the wear from `start_index` is flat, with a slope that is significantly below `max_slope`."""
    slope, standard_error = series.fit_slope(start_index, len(series.time))
    margin = SIGNIFICANT_T_STATISTIC * standard_error
    if abs(slope) > max(2 * margin, max_slope / 10) or slope + margin >= max_slope:
        return False
    # Filters that are replaced with little wear also have no overall slope, but their level varies.
    wear = series.smoothed_wear[start_index:]
    block_size = series.count_readings(LEVEL_BLOCK_DAYS, MIN_STALL_READINGS)
    levels = [compute_median(block) for block in np.array_split(wear, max(len(wear) // block_size, 1))]
    noise_range = LEVEL_RANGE_STD_MULTIPLE * series.get_noise_std(levels[0]) / np.sqrt(block_size)
    return bool(np.ptp(levels) <= max(MAX_FLAT_RANGE, noise_range))
