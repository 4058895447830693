"""Threshold tuning: the rule that converts calibrated probabilities to the labels that best meet the objective."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mfg_ops.classify.objective import ClassFloor, Objective
from mfg_ops.classify.threshold_curve import LOGIT_THRESHOLDS, ThresholdCurve
from mfg_ops.evaluation.confusion import compute_f1
from mfg_ops.preprocessing import BoolArray, FloatArray, IntArray

PRIOR_EXPONENTS = (0, 0.15, 0.3)  # Multiclass weights are (1 / class size) to one of these powers.
MIN_F1_GAIN = 0.003  # required to prefer a larger exponent
# A threshold exceeds a floor by this many standard errors if it can. At the floor itself, the later score would be
# below it half of the time.
FLOOR_MARGIN_STANDARD_ERRORS = 1
# A threshold maximizes a weighted mean of the observed F1 and of the F1 that the calibrated probabilities imply. The
# observed F1 guards against miscalibration but is noisy, so its weight grows with the number of positive samples.
MAX_OBSERVED_F1_WEIGHT = 0.5
RELIABLE_POSITIVE_COUNT = 200
MULTICLASS_PASS_COUNT = 3  # Tuning one class's weight changes the scores of the others.


@dataclass(frozen=True)
class DecisionRule:
    """Predicts the class with the highest product of probability and class weight.

    With two classes this is equivalent to a probability threshold. `f1` is the score on the tuning samples.
    """

    class_weights: FloatArray
    f1: float

    @classmethod
    def fit(cls, probabilities: FloatArray, y: IntArray, sample_weight: FloatArray, objective: Objective) -> Self:
        """Maximize the F1 or minimize the cost, among the rules that reach the floors or come closest to them."""
        if objective.positive_code is None:
            return cls._fit_multiclass(probabilities, y, sample_weight, objective)
        code = objective.positive_code
        class_weights = np.ones(2)
        curve = ThresholdCurve.from_probabilities(probabilities, class_weights, y, sample_weight, code)
        observed_f1, expected_f1 = curve.compute_f1()
        observed_weight = MAX_OBSERVED_F1_WEIGHT * min((y == code).sum() / RELIABLE_POSITIVE_COUNT, 1)
        estimated_f1 = observed_weight * observed_f1 + (1 - observed_weight) * expected_f1
        utility = -curve.compute_cost(objective.costs) if objective.costs else estimated_f1
        floor_curves = [(floor, curve if floor.code == code else curve.invert()) for floor in objective.floors]
        best_index = _select_threshold(utility, floor_curves)
        class_weights[code] = np.exp(-LOGIT_THRESHOLDS[best_index])
        return cls(class_weights, float(observed_f1[best_index]))

    def predict(self, probabilities: FloatArray) -> IntArray:
        """Return the class codes for probabilities of shape (n_samples, n_classes)."""
        return (probabilities * self.class_weights).argmax(axis=1)

    def get_threshold(self, positive_code: int) -> float:
        """Return the probability above which a binary rule predicts the positive class."""
        return float(1 / (1 + self.class_weights[positive_code]))

    @classmethod
    def _fit_multiclass(
        cls, probabilities: FloatArray, y: IntArray, sample_weight: FloatArray, objective: Objective
    ) -> Self:
        """Choose how strongly to favor small classes, and then adjust single weights to the costs and the floors."""
        class_count = probabilities.shape[1]

        def score_weights(class_weights: FloatArray) -> float:
            y_pred = (probabilities * class_weights).argmax(axis=1)
            return compute_f1(y, y_pred, class_count, None, sample_weight)

        def build_curve(code: int) -> ThresholdCurve:
            return ThresholdCurve.from_probabilities(probabilities, class_weights, y, sample_weight, code)

        inverse_sizes = 1 / np.bincount(y, sample_weight, minlength=class_count).clip(min=1)
        class_weights = inverse_sizes ** PRIOR_EXPONENTS[0]
        for exponent in PRIOR_EXPONENTS[1:]:
            if score_weights(inverse_sizes**exponent) > score_weights(class_weights) + MIN_F1_GAIN:
                class_weights = inverse_sizes**exponent
        if objective.costs:
            good_code = objective.default_code
            best_index = build_curve(good_code).invert().compute_cost(objective.costs).argmin()
            class_weights[good_code] *= np.exp(-LOGIT_THRESHOLDS[best_index])
        floor_codes = sorted({floor.code for floor in objective.floors})
        for code in floor_codes * MULTICLASS_PASS_COUNT:
            curve = build_curve(code)
            floor_curves = [(floor, curve) for floor in objective.floors if floor.code == code]
            # The threshold 0 keeps the weight, so this is the smallest change that reaches the floors.
            class_weights[code] *= np.exp(-LOGIT_THRESHOLDS[_select_threshold(-abs(LOGIT_THRESHOLDS), floor_curves)])
        return cls(class_weights, score_weights(class_weights))


def _select_threshold(utility: FloatArray, floor_curves: list[tuple[ClassFloor, ThresholdCurve]]) -> int:
    """Return the index of the threshold with the highest `utility` among those that best satisfy the floors.

    It prefers thresholds that reach all floors with a margin, and otherwise those with the smallest total shortfall.
    """

    def sum_shortfalls(standard_errors: float) -> FloatArray:
        shortfalls = [curve.compute_shortfall(floor, standard_errors) for floor, curve in floor_curves]
        return sum(shortfalls, np.zeros(len(utility)))

    is_eligible: BoolArray = sum_shortfalls(FLOOR_MARGIN_STANDARD_ERRORS) == 0
    if not is_eligible.any():
        shortfalls = sum_shortfalls(0)
        is_eligible = shortfalls == shortfalls.min()
    return int(np.where(is_eligible, utility, -np.inf).argmax())
