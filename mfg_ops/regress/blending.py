"""Blending of a model's prediction with simpler ones, by their recent errors.

The search cannot foresee a change that the training rows do not contain, such as a recalibrated sensor. After one, the
weight moves to whichever candidate still works, and it moves back when the model recovers.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mfg_ops.preprocessing import BoolArray, FloatArray
from mfg_ops.regress.timeline import Timeline

# The candidates are the corrected prediction, the same plus its median recent error, the prediction without a
# correction, and the last known label.
PRIOR_WEIGHTS = np.array([1, 0.15, 0.15, 0.15])
SHARPNESS = 12
OFFSET_WINDOW_SIZE = 11
OFFSET_LOOKBACK_STEPS = 4 * OFFSET_WINDOW_SIZE
ERROR_WINDOW_SIZE = 100
ERROR_LOOKBACK_STEPS = 2 * ERROR_WINDOW_SIZE
MIN_ERROR = 1e-9


@dataclass(frozen=True)
class BlendInputs:
    """Transformed predictions for rows in time order."""

    times: FloatArray
    labels: FloatArray  # NaN for a row that has none, or whose prediction is in sample
    corrected: FloatArray
    static: FloatArray
    last_labels: FloatArray
    has_recent_label: BoolArray  # Without one, the corrected prediction is the only candidate.

    def build_candidates(self, timeline: Timeline) -> FloatArray:
        """Return the candidate predictions, in shape (n_rows, n_candidates)."""
        is_labeled = ~np.isnan(self.labels)
        starts, stops = timeline.find_label_ranges(self.times[is_labeled], self.times, OFFSET_LOOKBACK_STEPS)
        indices = stops[:, None] - 1 - np.arange(OFFSET_WINDOW_SIZE)
        # The index -1 selects the appended zero, which stands for an error that is not known.
        errors = np.append((self.labels - self.corrected)[is_labeled], 0)
        offsets = np.median(errors[np.where(indices >= starts[:, None], indices, -1)], axis=1)
        candidates = np.column_stack([self.corrected, self.corrected + offsets, self.static, self.last_labels])
        return np.where(self.has_recent_label[:, None], candidates, self.corrected[:, None])


@dataclass(frozen=True)
class Blender:
    """Averages the candidates with weights proportional to prior * (recent mean absolute error) ^ -SHARPNESS.

    `validation_errors` are the candidates' mean absolute errors in validation. They fill the window of recent errors
    until enough new labels are known.
    """

    validation_errors: FloatArray

    @classmethod
    def from_validation(cls, timeline: Timeline, inputs: BlendInputs) -> Self:
        """Measure the candidates on the validation rows, which all have labels."""
        return cls(np.abs(inputs.build_candidates(timeline) - inputs.labels[:, None]).mean(axis=0))

    def blend(self, timeline: Timeline, inputs: BlendInputs) -> FloatArray:
        """Return the prediction of each row, from the errors that are known at its time."""
        candidates = inputs.build_candidates(timeline)
        is_labeled = ~np.isnan(inputs.labels)
        errors = np.abs(candidates - inputs.labels[:, None])[is_labeled]
        sums = np.cumulative_sum(errors, axis=0, include_initial=True)
        starts, stops = timeline.find_label_ranges(inputs.times[is_labeled], inputs.times, ERROR_LOOKBACK_STEPS)
        starts = np.maximum(starts, stops - ERROR_WINDOW_SIZE)
        padding = np.outer(ERROR_WINDOW_SIZE - (stops - starts), self.validation_errors)
        totals = (sums[stops] - sums[starts] + padding).clip(min=MIN_ERROR)
        weights = PRIOR_WEIGHTS * (totals.min(axis=1, keepdims=True) / totals) ** SHARPNESS
        return np.average(candidates, axis=1, weights=weights)
