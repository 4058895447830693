"""Time-weighted statistics of one series in the windows of many records.

A window is the interval (start, end]. A reading holds until the next one, for at most `max_gap`, and its weight is the
time for which it holds inside the window. No result depends on a reading after the window's end.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mfg_ops.config.sensors import SensorConfig, Statistic
from mfg_ops.preprocessing.arrays import FloatArray, IntArray
from mfg_ops.sensors.moments import Moments, summarize_ranges
from mfg_ops.sensors.readings import MICROSECOND, MICROSECONDS_PER_HOUR, ReadingSeries, build_positions

# A summary has each `Statistic`, and then the count and the earliest time of the rows that it was computed from.
ROW_COUNT_INDEX = len(Statistic)
FIRST_TIME_INDEX = len(Statistic) + 1
SUMMARY_LENGTH = len(Statistic) + 2

MIN_WEIGHT = 1e-9  # Simultaneous readings hold for no time. They get this weight, so that their mean is defined.
GAP_QUANTILE = 0.99
GAP_TOLERANCE = 1.5
OUTAGE_FACTOR = 10  # A gap is an outage if it exceeds both this multiple of the median gap and the longest window.
MIN_GAPS_PER_KEY = 100
MIN_GAP_FRACTION = 0.05  # Of the shortest window.


@dataclass(frozen=True)
class WindowBounds:
    """The windows of the records, as arrays of shape (n_records,). A bound that does not exist is infinite."""

    key_codes: IntArray
    starts: FloatArray
    ends: FloatArray

    def search_ranges(self, positions: NDArray[np.complex128]) -> tuple[IntArray, IntArray]:
        """Return the start and stop indices of each window in the sorted `positions`."""
        return (
            np.searchsorted(positions, build_positions(self.key_codes, self.starts), side="right"),
            np.searchsorted(positions, build_positions(self.key_codes, self.ends), side="right"),
        )


class GapEstimate(NamedTuple):
    """The longest normal interval between two readings of a series, and the number of intervals that show it."""

    max_gap: float
    gap_count: int


def estimate_max_gap(series: ReadingSeries, config: SensorConfig) -> GapEstimate | None:
    """Estimate `max_gap` from the intervals between valid readings, or return None if there is no interval.

    It is GAP_TOLERANCE times the GAP_QUANTILE of the intervals that are not outages, for the slowest join key.
    """
    positions = series.positions[~np.isnan(series.values)]
    differences = np.diff(positions)
    is_gap = (differences.real == 0) & (differences.imag > 0)
    gaps = differences.imag[is_gap]
    if not len(gaps):
        return None
    lengths = [length / MICROSECOND for length in config.window_lengths.values() if length] or [0]
    gaps_by_key = np.split(gaps, np.flatnonzero(np.diff(positions.real[1:][is_gap])) + 1)
    normal_gaps = []
    for sample in [gaps, *(key_gaps for key_gaps in gaps_by_key if len(key_gaps) >= MIN_GAPS_PER_KEY)]:
        is_normal = sample <= max(*lengths, OUTAGE_FACTOR * np.median(sample))
        normal_gaps.append(np.quantile(sample[is_normal], GAP_QUANTILE, method="nearest"))
    return GapEstimate(float(max(GAP_TOLERANCE * max(normal_gaps), MIN_GAP_FRACTION * min(lengths))), len(gaps))


def summarize_series(
    series: ReadingSeries, bounds: WindowBounds, max_gap: float, config: SensorConfig
) -> dict[str, FloatArray]:
    """Return the summaries of each phase, with shape (n_windows, SUMMARY_LENGTH). An undefined statistic is NaN."""
    is_valid = ~np.isnan(series.values)
    is_complete = is_valid.all()
    # In a tag table, an invalid value ends the previous reading. In a wide table, the row may be for another column.
    is_sample = slice(None) if is_complete or config.tags else is_valid
    positions = series.positions[is_sample]
    hold_ends = positions.imag + max_gap
    has_successor = positions.real[1:] == positions.real[:-1]
    np.minimum(hold_ends[:-1], positions.imag[1:], out=hold_ends[:-1], where=has_successor)

    summaries = {}
    covered_time = np.zeros(len(bounds.ends))
    for code, phase in enumerate(series.phases):
        is_selected: slice | NDArray[np.bool_] = slice(None)
        if len(series.phases) > 1 or (config.tags and not is_complete):
            is_selected = (is_valid & (series.phase_codes == code))[is_sample]
        values = series.values[is_sample][is_selected]
        summaries[phase], weights = _summarize_windows(
            positions[is_selected], values, hold_ends[is_selected], bounds, bool(config.phase)
        )
        covered_time += weights

    is_mostly_empty = np.zeros(len(bounds.ends), dtype=bool)
    if config.has_interval:
        is_mostly_empty = covered_time < config.min_coverage * (bounds.ends - bounds.starts)
    row_counts, first_times = _describe_rows(series.positions, bounds, max_gap)
    for summary in summaries.values():
        summary[is_mostly_empty, : list(Statistic).index(Statistic.COUNT)] = np.nan
        summary[:, ROW_COUNT_INDEX] = row_counts
        summary[:, FIRST_TIME_INDEX] = first_times if config.time else np.nan
    return summaries


def _summarize_windows(
    positions: NDArray[np.complex128], values: FloatArray, hold_ends: FloatArray, bounds: WindowBounds, is_phase: bool
) -> tuple[FloatArray, FloatArray]:
    """Return the summaries of valid readings, and the time for which they hold in each window."""
    summary = np.full((len(bounds.ends), SUMMARY_LENGTH), np.nan)
    if not len(values):
        return summary, np.zeros(len(summary))
    times = np.ascontiguousarray(positions.imag)
    starts, stops = bounds.search_ranges(positions)
    counts = stops - starts
    weights = np.maximum(hold_ends - times, MIN_WEIGHT)
    # The last reading is added separately, because its successor may be after the window's end.
    moments = summarize_ranges(times, values, weights, starts, np.maximum(stops - 1, starts))

    filled = np.flatnonzero(counts)
    last = stops[filled] - 1
    last_weights = np.minimum(hold_ends[last], bounds.ends[filled]) - times[last]
    # In a window without a start, the last reading has the mean weight of the others.
    mean_weights = moments.weight[filled] / np.maximum(counts[filled] - 1, 1)
    last_weights = np.where(np.isinf(bounds.starts[filled]), mean_weights, last_weights)
    moments.add_at(filled, Moments.from_points(times[last], values[last], np.maximum(last_weights, MIN_WEIGHT)))

    previous = np.maximum(starts - 1, 0)
    held_time = np.minimum(hold_ends[previous], bounds.ends) - bounds.starts
    is_held = (starts > 0) & (positions.real[previous] == bounds.key_codes) & (held_time > 0)
    held = np.flatnonzero(is_held)
    # The extremes describe the readings inside the window. Only without any do they describe the held reading.
    minimum = np.where(counts > 0, moments.minimum, values[previous])
    maximum = np.where(counts > 0, moments.maximum, values[previous])
    total = np.where(counts > 0, moments.total, np.nan)
    moments.add_at(held, Moments.from_points(times[previous[held]], values[previous[held]], held_time[held]))

    first_indices = np.where(counts > 0, starts, previous)
    last_indices = np.maximum(stops - 1, 0)
    end_times = np.where(is_phase | np.isinf(bounds.ends), times[last_indices], bounds.ends)
    with np.errstate(invalid="ignore", divide="ignore"):
        slope = MICROSECONDS_PER_HOUR * moments.cross_scatter / moments.time_scatter
        statistics = {
            Statistic.MEAN: moments.mean_value,
            Statistic.STD: np.sqrt(moments.value_scatter / moments.weight),
            Statistic.MIN: minimum,
            Statistic.MAX: maximum,
            Statistic.FIRST: values[first_indices],
            Statistic.LAST: values[last_indices],
            Statistic.SLOPE: np.where(moments.time_scatter > 0, slope, 0),
            Statistic.DURATION: (end_times - times[first_indices]) / MICROSECONDS_PER_HOUR,
            Statistic.SUM: total,
            Statistic.COUNT: np.where(counts > 0, counts, np.nan),
        }
    for index, statistic in enumerate(Statistic):
        summary[:, index] = statistics[statistic]
    summary[moments.weight == 0] = np.nan
    return summary, moments.weight


def _describe_rows(
    positions: NDArray[np.complex128], bounds: WindowBounds, max_gap: float
) -> tuple[FloatArray, FloatArray]:
    """Return the count and the earliest time of the rows in each window and of the row that holds at its start."""
    starts, stops = bounds.search_ranges(positions)
    previous = positions[np.maximum(starts - 1, 0)]
    starts -= (starts > 0) & (previous.real == bounds.key_codes) & (previous.imag + max_gap > bounds.starts)
    has_rows = stops > starts
    first_times = positions.imag[np.minimum(starts, len(positions) - 1)]
    return np.where(has_rows, stops - starts, np.nan), np.where(has_rows, first_times, np.nan)
