"""Lags, moving windows and runs over rows in time order, none of which extends across downtime."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mfg_ops.preprocessing import BoolArray, FloatArray, IntArray

# Both are multiples of the sampling interval.
MAX_LAG_INTERVAL = 2.5  # After a longer interval, the previous row is not used to predict a row.
MAX_WINDOW_INTERVAL = 20  # A longer interval is downtime, after which windows and runs start again.


def estimate_sampling_interval(times: FloatArray) -> float:
    """Return the median positive interval between the sorted `times`, or NaN if there is none."""
    intervals = np.diff(times)
    intervals = intervals[intervals > 0]
    return float(np.median(intervals)) if len(intervals) else np.nan


@dataclass(frozen=True)
class Timeline:
    """The continuity of rows that are sorted by time.

    Attributes
    ----------
    lag_counts : ndarray of shape (n_rows,)
        The number of preceding rows that can serve as lags of each row.
    segment_starts : ndarray of shape (n_rows,)
        The index of the first row after the latest downtime.
    """

    lag_counts: IntArray
    segment_starts: IntArray

    @classmethod
    def from_times(cls, times: FloatArray, sampling_interval: float) -> Self:
        """Find the gaps in the sorted `times`. A row whose time is NaN has no predecessor."""
        intervals = np.diff(times, prepend=np.nan) / sampling_interval
        lag_counts = np.arange(len(times)) - _find_run_starts(intervals <= MAX_LAG_INTERVAL)
        return cls(lag_counts, _find_run_starts(intervals <= MAX_WINDOW_INTERVAL))

    def shift_rows(self, values: FloatArray, lag: int) -> FloatArray:
        """Return the values of `lag` rows earlier, with NaN after a gap."""
        shifted = np.roll(values, lag, axis=0)
        shifted[self.lag_counts < lag] = np.nan
        return shifted

    def sum_windows(self, values: FloatArray | BoolArray, window: int) -> FloatArray:
        """Return the sum of each row and up to `window` - 1 preceding rows of its segment."""
        cumulative_sums = np.zeros((len(values) + 1, *values.shape[1:]))
        np.cumsum(values, axis=0, out=cumulative_sums[1:])
        window_starts = np.maximum(np.arange(len(values)) - window + 1, self.segment_starts)
        return cumulative_sums[1:] - cumulative_sums[window_starts]

    def find_window_peaks(self, values: FloatArray, window: int, row_indices: IntArray) -> IntArray:
        """Return the index of the largest of `values` in the window that ends at each of `row_indices`."""
        window_indices = np.maximum(row_indices[:, None] - np.arange(window), self.segment_starts[row_indices, None])
        return window_indices[np.arange(len(row_indices)), values[window_indices].argmax(axis=1)]

    def count_repeats(self, values: FloatArray) -> IntArray:
        """Return, for each cell, the number of directly preceding rows of its segment that have the same value."""
        row_indices = np.arange(len(values))
        is_repeat = values == np.roll(values, 1, axis=0)
        is_repeat[self.segment_starts == row_indices] = False
        return row_indices[:, None] - _find_run_starts(is_repeat)


def _find_run_starts(continues_run: BoolArray) -> IntArray:
    """Return, for each element, the index along axis 0 of the latest element at which `continues_run` is False."""
    row_indices = np.arange(len(continues_run)).reshape(-1, *[1] * (continues_run.ndim - 1))
    return np.maximum.accumulate(np.where(continues_run, 0, row_indices), axis=0)
