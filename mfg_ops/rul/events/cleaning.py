"""Cleanable filters, whose signal is a sawtooth: a dust cake builds on the residual wear, and a cleaning removes it."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from mfg_ops.preprocessing import FloatArray, IntArray
from mfg_ops.rul.events.series import WearSeries
from mfg_ops.rul.events.steps import MIN_DROP_THRESHOLD
from mfg_ops.rul.time_series import compute_median, estimate_noise_std, find_runs

# A cleaning is a fall between two readings by this many standard deviations of one reading's noise.
CLEANING_NOISE_MULTIPLE = 5
MIN_CLEANING_COUNT = 4
# A fan schedule rises as abruptly as it falls. A sawtooth has at most this many abrupt rises per fall.
MAX_RISES_PER_FALL = 0.3
# Disposable filters are not replaced this often before they approach the limit.
MAX_CLEANING_INTERVAL_DAYS = 14
MAX_PEAK_WEAR = 0.9
MIN_MIDDLE_CAKE_FRACTION = 0.25
MIN_SMOOTHED_INTERVAL_READINGS = 32
# Less frequent falls are cleanings if the level after them climbs in small increments over at least this range.
MIN_RESIDUAL_RANGE = 0.1
MAX_RESIDUAL_INCREMENT_FRACTION = 0.35
MIN_RISING_FRACTION = 0.65
# Cleanings remove several times the wear that stays. Occasional falls on a rising signal, as after fog, do not.
MIN_CAKE_TO_RESIDUAL_RATIO = 2.5
RESIDUAL_NOISE_MULTIPLE = 5

MIN_INTERVAL_READINGS = 4
LONG_INTERVAL_QUANTILE = 0.9
# The final cake is a quantile of the cakes in this fraction of the intervals, those with the most residual wear.
WORN_INTERVAL_FRACTION = 0.15
TIMER_CAKE_QUANTILE = 0.7
DEMAND_CAKE_QUANTILE = 0.3
# On a timer, a worn filter's cake is at least this fraction of a new filter's. On demand, it is smaller.
MIN_TIMER_CAKE_RATIO = 0.65
MAX_TIMER_CAKE_FRACTION = 0.9
MAX_DEMAND_CAKE_FRACTION = 0.5
RECENT_CLEANING_COUNT = 5

# The cake has stopped building if it grows at less than this fraction of a slow earlier rate for MIN_REGROWTH_DAYS.
MIN_REGROWTH_FRACTION = 0.25
MIN_REGROWTH_DAYS = 2
REGROWTH_QUANTILE = 0.9
# A log with more frequent entries is near every fall, so it explains none of them.
MIN_DISTINCT_LOG_INTERVAL_DAYS = 4
LOG_TOLERANCE_DAYS = 1


class _CleaningIntervals(NamedTuple):
    """The first index of each cleaning interval, its residual wear, and the wear that its cake adds."""

    starts: IntArray
    residuals: FloatArray
    cakes: FloatArray


@dataclass(frozen=True)
class Sawtooth:
    """The abrupt falls of a wear series, which divide it into cleaning intervals.

    Attributes
    ----------
    series : WearSeries
        The readings.
    indices : ndarray of shape (n_falls,)
        The first reading after each fall.
    peaks, residuals : ndarray of shape (n_falls,)
        The wear before and after each fall.
    """

    series: WearSeries
    indices: IntArray
    peaks: FloatArray
    residuals: FloatArray

    @classmethod
    def detect(cls, series: WearSeries, is_cleanable: bool) -> Self | None:
        """Return the sawtooth of `series`, or None if it has none. If `is_cleanable`, a single fall is enough."""
        if len(series.wear) < MIN_CLEANING_COUNT:
            return None
        wear = series.wear
        thresholds = CLEANING_NOISE_MULTIPLE * series.relative_noise_std * series.get_magnitude(wear[1:-2])
        thresholds = np.maximum(thresholds, MIN_DROP_THRESHOLD)
        starts, ends = _find_jumps(wear, thresholds)
        if len(starts) < (1 if is_cleanable else MIN_CLEANING_COUNT):
            return None
        # The lowest reading of a fall is a spike if the next one regains much more than a cake grows in that time.
        is_spike = wear[ends + 1] - wear[ends] > compute_median(wear[starts] - wear[ends]) / 2 + thresholds[starts - 1]
        sawtooth = cls(series, ends, wear[starts], wear[ends + is_spike])
        if is_cleanable:
            return sawtooth
        min_rise = np.maximum(thresholds, compute_median(sawtooth.peaks - sawtooth.residuals) / 2)
        if sawtooth._has_cleaning_pattern() and len(_find_jumps(-wear, min_rise)[0]) <= MAX_RISES_PER_FALL * len(
            starts
        ):
            return sawtooth
        return None

    @property
    def times(self) -> FloatArray:
        """The time of each fall."""
        return self.series.time[self.indices]

    @property
    def max_amplitude(self) -> float:
        """The most wear that a cleaning has removed."""
        return float(self._amplitudes.max())

    @cached_property
    def _intervals(self) -> IntArray:
        """The number of readings before each fall, since the previous one."""
        return np.diff(self.indices, prepend=0)

    @cached_property
    def _amplitudes(self) -> FloatArray:
        """The wear that built up in each interval and was removed at its end."""
        previous_residuals = np.r_[self.series.wear[0], self.residuals[:-1]]
        return (self.peaks - np.maximum(previous_residuals, self.residuals)).clip(0)

    @cached_property
    def residual_series(self) -> WearSeries:
        """The wear after the latest cleaning at each reading, which falls only at a replacement or a fault."""
        residuals = np.r_[self.series.wear[0], self.residuals]
        noise_std = estimate_noise_std(np.diff(self.residuals)) if len(self.residuals) >= MIN_CLEANING_COUNT else 0
        min_step = max(self.series.min_step, RESIDUAL_NOISE_MULTIPLE * noise_std)
        # The first reading, and the first one after a replacement, can include cake that the next cleaning removes.
        has_cake = np.diff(residuals[:-1], prepend=np.inf) < -min_step
        residuals[:-1] = np.where(has_cake, np.minimum(residuals[:-1], residuals[1:]), residuals[:-1])
        wear = np.repeat(residuals, np.diff(self.indices, prepend=0, append=len(self.series.time)))
        return replace(self.series, wear=wear, min_step=min_step)

    def estimate_final_cake(self, limit_wear: float, start_times: list[float]) -> float:
        """Return the wear that the cake adds at the end of a filter's life. `start_times` are the replacements.

        It is the cake at the highest residual wear of the last two filters. With cleaning on demand, the cake shrinks
        as a filter ages, so the result is too high until one has aged, and is limited more strictly.
        """
        starts, residuals, cakes = self._measure_intervals(start_times)
        # The first and the last interval are incomplete.
        is_used = (starts > 0) & (starts < starts[-1])
        if len(start_times) > 1:
            is_used &= self.series.time[starts] >= start_times[-2]
        if not is_used.any():
            return min(self.max_amplitude, MAX_DEMAND_CAKE_FRACTION * limit_wear)
        cakes = cakes[is_used][np.argsort(residuals[is_used])]
        count = max(round(WORN_INTERVAL_FRACTION * len(cakes)), RECENT_CLEANING_COUNT)
        new_cake, worn_cake = np.quantile([cakes[:count], cakes[-count:]], TIMER_CAKE_QUANTILE, axis=1)
        if len(cakes) >= MIN_CLEANING_COUNT and worn_cake >= MIN_TIMER_CAKE_RATIO * new_cake:
            return min(float(worn_cake), MAX_TIMER_CAKE_FRACTION * limit_wear)
        return min(float(np.quantile(cakes[-count:], DEMAND_CAKE_QUANTILE)), MAX_DEMAND_CAKE_FRACTION * limit_wear)

    def interpolate_residual_wear(self, start_times: list[float]) -> FloatArray:
        """Return the residual wear at each reading, interpolated between the cleanings of each filter.

        `start_times` are the replacements. After its last cleaning, the trend of a replaced filter continues for one
        cleaning interval, and the wear of the current filter is NaN. Both follow the signal if it shows more wear.
        """
        starts, residuals, cakes = self._measure_intervals(start_times)
        wear = np.empty(len(self.series.time))
        boundaries = np.unique([0, *np.searchsorted(self.series.time, start_times), len(wear)])
        for start, end in pairwise(boundaries):
            rows = slice(*np.searchsorted(starts, [start, end]))
            knots = starts[rows]
            levels = residuals[rows].copy()
            # The first readings of a filter can include cake, which only the next cleaning reveals.
            if len(knots) > 1:
                levels[0] = min(levels[:2])
            elif start > 0:
                levels[0] = min(levels[0], 0)
            wear[start:end] = np.interp(np.arange(start, end), knots, levels)
            recent = slice(-max(len(knots) // 8, 3), None)
            if len(knots) > 1:
                slope = max(np.polyfit(knots[recent], levels[recent], 1)[0], 0)
                wear[knots[-1] : end] += slope * np.minimum(np.arange(end - knots[-1]), np.diff(knots[recent]).max())
            tail = slice(knots[-1] + 1, end)
            recent_cakes = cakes[rows][-RECENT_CLEANING_COUNT - 1 : -1]
            max_cake = recent_cakes.max() if len(recent_cakes) > 1 else self.max_amplitude
            min_wear = self.series.smoothed_wear[tail] - (max_cake if len(self.indices) > 1 else np.inf)
            # A forecast must not take the extrapolation for readings.
            wear[tail] = np.where(min_wear > wear[tail], min_wear, np.nan if end == len(wear) else wear[tail])
        return wear

    def _measure_intervals(self, start_times: list[float]) -> _CleaningIntervals:
        """Measure the intervals between the falls and the replacements at `start_times`.

        The wear in an interval is uniformly distributed, so its quartiles give its range. Unlike the readings around
        a fall, they are robust to noise and spikes, and also valid if the interval contains undetected cleanings.
        """
        wear = self.series.wear
        edges = np.unique([0, *self.indices, *np.searchsorted(self.series.time, start_times), len(wear)])
        if len(self.indices) >= MIN_CLEANING_COUNT:
            # A multiple of a long interval has cleanings that are too small to detect, and is divided evenly.
            long_interval = int(np.quantile(self._intervals, LONG_INTERVAL_QUANTILE, method="higher"))
            positions = np.cumulative_sum(np.maximum(np.diff(edges) // long_interval, 1), include_initial=True)
            edges = np.interp(np.arange(positions[-1] + 1), positions, edges).astype(int)
        starts, lengths = edges[:-1], np.diff(edges)
        sorted_wear = wear[np.argsort(wear + np.repeat(np.arange(len(starts)), lengths) * (np.ptp(wear) + 1))]
        lower, upper = np.interp(starts + np.outer([0.25, 0.75], lengths - 1), np.arange(len(wear)), sorted_wear)
        ranges = 2 * (upper - lower)
        residuals = lower - ranges / 4
        is_short = lengths < MIN_INTERVAL_READINGS
        residuals[is_short] = self.residual_series.wear[starts[is_short]]
        # On average, the cake grows for half a sampling interval after the last reading.
        peaks = residuals + ranges * (1 + 0.5 / np.maximum(lengths - 1, 1))
        cakes = peaks - np.maximum(residuals, np.r_[residuals[1:], -np.inf])
        return _CleaningIntervals(starts, residuals, cakes.clip(0))

    def has_stopped_loading(self) -> bool:
        """Return whether no cake has built since the last fall, as if the air bypassed the filter."""
        start = int(self.indices[-1])
        reading_count = len(self.series.time) - start
        if len(self.indices) < MIN_CLEANING_COUNT or reading_count < self.series.count_readings(MIN_REGROWTH_DAYS):
            return False
        # Cleanings that are too small to detect also keep the wear flat, but above the last residual.
        rise = np.quantile(self.series.smoothed_wear[start:], REGROWTH_QUANTILE) - self.residuals[-1]
        if rise > MIN_REGROWTH_FRACTION * self._amplitudes[-RECENT_CLEANING_COUNT:-1].min():
            return False
        slow_rate = np.quantile(self._amplitudes / self._intervals, 0.25)
        slope, standard_error = self.series.fit_slope(start, start + reading_count)
        return bool(slope + 2 * standard_error < MIN_REGROWTH_FRACTION * slow_rate)

    def _has_cleaning_pattern(self) -> bool:
        """Return whether the falls are too frequent for replacements, or leave a residual that keeps rising."""
        # A cake builds throughout the interval. Fog that ends abruptly leaves its middle at the residual level.
        # A fall that is only noise ends at an outlier, so a long interval's residual is read from the smoothed wear.
        wear = self.series.smoothed_wear
        is_long = np.diff(self.indices, append=len(wear)) >= MIN_SMOOTHED_INTERVAL_READINGS
        residuals = np.where(is_long, wear[np.minimum(self.indices + 2, len(wear) - 1)], self.residuals)
        middle_cakes = wear[(self.indices[:-1] + self.indices[1:]) // 2] - (residuals[:-1] + residuals[1:]) / 2
        time = self.series.time
        mean_interval = (time[-1] - time[0]) / len(self.indices)
        is_frequent = mean_interval <= MAX_CLEANING_INTERVAL_DAYS * self.series.day_length
        # A few falls can be a mix of replacements, leaks and noise, so more of them must show a cake.
        cake_fractions = middle_cakes / (self.peaks - self.residuals)[1:]
        if np.quantile(cake_fractions, 0.5 if is_frequent else 0.25, method="lower") < MIN_MIDDLE_CAKE_FRACTION:
            return False
        if is_frequent and compute_median(self.peaks) < MAX_PEAK_WEAR:
            return True
        increments = np.diff(self.residuals)
        is_rising = increments > 0
        if (
            not is_frequent
            and self._amplitudes[1:][is_rising].sum() < MIN_CAKE_TO_RESIDUAL_RATIO * increments[is_rising].sum()
        ):
            return False
        low, middle, high = np.quantile(self.residuals, [0.1, 0.5, 0.9])
        has_range = high - low > MIN_RESIDUAL_RANGE and middle - low > MIN_RESIDUAL_RANGE / 2
        has_small_increments = compute_median(np.abs(increments)) < MAX_RESIDUAL_INCREMENT_FRACTION * (high - low)
        return bool(has_range and has_small_increments and (is_frequent or is_rising.mean() > MIN_RISING_FRACTION))


def is_logged_cleaning(time: float, logged_times: FloatArray, day_length: float) -> bool:
    """Return whether a log of occasional cleanings has an entry at about `time`."""
    distances = np.abs(logged_times - time)
    is_near = distances <= LOG_TOLERANCE_DAYS * day_length
    return bool(is_near.any() and (distances <= MIN_DISTINCT_LOG_INTERVAL_DAYS * day_length).sum() == 1)


def _find_jumps(wear: FloatArray, thresholds: FloatArray) -> tuple[IntArray, IntArray]:
    """Return the indices before and after each fall between consecutive readings that is not part of a spike."""
    is_large = wear[1:-2] - wear[2:-1] > thresholds
    is_lasting = np.minimum(wear[:-3], wear[1:-2]) - np.maximum(wear[2:-1], wear[3:]) > thresholds / 4
    starts, ends = find_runs(is_large & is_lasting)
    return starts + 1, ends + 1
