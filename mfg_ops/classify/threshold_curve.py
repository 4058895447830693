"""The scores of one class against all others, as functions of its decision threshold."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.ndimage import gaussian_filter1d

from mfg_ops.classify.objective import ClassFloor
from mfg_ops.evaluation.confusion import MIN_DENOMINATOR, compute_f1_from_counts
from mfg_ops.evaluation.objective import Costs
from mfg_ops.preprocessing import FloatArray, IntArray

LOGIT_THRESHOLDS = np.linspace(-12, 9, 421)
SMOOTHING_SIGMA = 3  # in steps of LOGIT_THRESHOLDS
SHORTFALL_DECIMALS = 9  # removes the round-off of cumulative sums


@dataclass(frozen=True)
class ThresholdCurve:
    """Weighted counts of the samples that are predicted as one class, at each of `LOGIT_THRESHOLDS`.

    With few samples of the class, the optimum of an observed curve is mostly sampling noise. Each score is therefore
    computed twice: from the labels, and as expected if the probabilities are calibrated.

    Attributes
    ----------
    true_positives : array of shape (2, n_thresholds)
        The observed and the expected count of predicted samples that belong to the class.
    predicted : array of shape (n_thresholds,)
        The count of predicted samples.
    actual : array of shape (2, 1)
        The observed and the expected count of all samples of the class.
    total : float
        The count of all samples.
    """

    true_positives: FloatArray
    predicted: FloatArray
    actual: FloatArray
    total: float

    @classmethod
    def from_probabilities(
        cls, probabilities: FloatArray, class_weights: FloatArray, y: IntArray, sample_weight: FloatArray, code: int
    ) -> Self:
        """Apply the thresholds to the log ratio of the weighted probability of `code` to the largest other one."""
        log_scores = np.log((probabilities * class_weights).clip(min=np.finfo(float).tiny))
        margins = log_scores[:, code] - np.delete(log_scores, code, axis=1).max(axis=1)
        bin_indices = np.searchsorted(LOGIT_THRESHOLDS, margins)

        def sum_above_thresholds(values: FloatArray) -> FloatArray:
            bin_sums = np.bincount(bin_indices, values, minlength=len(LOGIT_THRESHOLDS) + 1)
            return bin_sums[::-1].cumsum()[::-1][1:]

        targets = sample_weight * np.array([y == code, probabilities[:, code]])
        true_positives = np.array([sum_above_thresholds(values) for values in targets])
        actual = targets.sum(axis=1, keepdims=True)
        return cls(true_positives, sum_above_thresholds(sample_weight), actual, float(sample_weight.sum()))

    def invert(self) -> Self:
        """Return the curve of all other classes together, which are predicted below each threshold."""
        false_negatives = self.actual - self.true_positives
        predicted = self.total - self.predicted
        return type(self)(predicted - false_negatives, predicted, self.total - self.actual, self.total)

    def compute_f1(self) -> FloatArray:
        """Return the smoothed observed and expected F1, with shape (2, n_thresholds)."""
        return compute_f1_from_counts(_smooth(self.true_positives), _smooth(self.predicted) + self.actual)

    def compute_cost(self, costs: Costs) -> FloatArray:
        """Return the smoothed mean of the observed and the expected total cost, if this class is the defect."""
        false_negatives = self.actual - self.true_positives
        false_positives = self.predicted - self.true_positives
        return _smooth(costs.false_negative * false_negatives + costs.false_positive * false_positives).mean(axis=0)

    def compute_shortfall(self, floor: ClassFloor, standard_errors: float) -> FloatArray:
        """Return how far the score is below the floor plus a margin of `standard_errors`, or 0 if it is not.

        If there are too few samples for even a perfect observed score to have that margin, the expected score must
        also reach the floor.
        """
        denominators = self.actual if floor.metric == "recall" else np.array([self.predicted, self.predicted])
        denominators = denominators.clip(min=MIN_DENOMINATOR)
        observed, expected = self.true_positives / denominators
        margin = standard_errors * np.sqrt(floor.minimum * (1 - floor.minimum) / denominators[0])
        target = floor.minimum + margin
        shortfall = np.where(target > 1, np.maximum(1 - observed, floor.minimum - expected), target - observed)
        return shortfall.clip(min=0).round(SHORTFALL_DECIMALS)


def _smooth(curves: FloatArray) -> FloatArray:
    return gaussian_filter1d(curves, SMOOTHING_SIGMA, mode="nearest")
