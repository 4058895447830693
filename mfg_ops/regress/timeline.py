"""The time scales of a table, and the rule that decides which labels are known at a time."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mfg_ops.preprocessing import FloatArray, IntArray

STEP_SPAN = 50  # A step is estimated over this many consecutive rows, which averages out bursts and equal times.
MAX_CELLS_PER_LABEL_STEP = 2_000  # This limits the history that a model needs when few rows have a label.


@dataclass(frozen=True)
class Timeline:
    """The time scales of the training rows, in the unit of the time axis.

    Attributes
    ----------
    label_delay : float
        The time from a row until its label is known.
    row_step : float
        The median time between distinct rows of one series. Lags are multiples of it.
    label_step : float
        The typical time between labeled rows. Each lookback over labels is a multiple of it.
    """

    label_delay: float
    row_step: float
    label_step: float

    @classmethod
    def from_rows(
        cls, times: FloatArray, labels: FloatArray, series: FloatArray, column_count: int, label_delay: float
    ) -> Self:
        """Estimate the time scales of rows with ascending `times`. An unlabeled row has the label NaN."""
        gaps = np.concatenate([np.diff(np.unique(times[series == value])) for value in np.unique(series)])
        row_step = float(np.median(gaps)) if len(gaps) else 1.0
        max_label_step = _estimate_step(times) * max(MAX_CELLS_PER_LABEL_STEP / column_count, 1)
        return cls(label_delay, row_step, min(_estimate_step(times[~np.isnan(labels)]), max_label_step))

    def count_known_labels(self, label_times: FloatArray, times: FloatArray) -> IntArray:
        """Return how many of the ascending `label_times` have a label that is known at each of `times`.

        A label is never known at the time of its own row, even if `label_delay` is 0.
        """
        return np.minimum(
            np.searchsorted(label_times + self.label_delay, times, side="right"), np.searchsorted(label_times, times)
        )

    def find_label_ranges(
        self, label_times: FloatArray, times: FloatArray, step_count: float
    ) -> tuple[IntArray, IntArray]:
        """Return the start and stop indices of the labels that became known in the last `step_count` label steps."""
        stops = self.count_known_labels(label_times, times)
        starts = np.searchsorted(label_times, times - self.get_lookback(step_count))
        return np.minimum(starts, stops), stops

    def get_lookback(self, step_count: float) -> float:
        """Return the greatest age of a row whose label became known in the last `step_count` label steps."""
        return self.label_delay + step_count * self.label_step


def _estimate_step(times: FloatArray) -> float:
    """Return the typical time per row of the ascending `times`. Shutdowns do not affect it."""
    span = int(np.clip(len(times) // 4, 1, STEP_SPAN))
    steps = (times[span:] - times[:-span]) / span
    return float((np.median(steps) if len(steps) else 0) or np.ptp(times) / len(times) or 1)
