"""Probability calibration of decision scores."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize

from mfg_ops.preprocessing import FloatArray, IntArray

MAX_LOGIT_GAP = 30  # Scores are clipped to this distance below the largest score of their row.
SLOPE_BOUNDS = (0.01, 50)
BIAS_BOUNDS = (-20, 20)
ZERO_BIAS_BOUNDS = (-1e-12, 1e-12)
BIAS_L2_PENALTY = 0.25
LOG_LOSS_OFFSET = 0.005  # Added to probabilities, so that one mislabeled sample cannot dominate the loss.


@dataclass(frozen=True)
class Calibrator:
    """Platt scaling for any number of classes: probabilities = softmax(slope * scores + bias)."""

    slope: float
    bias: FloatArray

    @classmethod
    def fit(cls, scores: FloatArray, y: IntArray, sample_weight: FloatArray, fit_bias: bool = True) -> Self:
        """Minimize the weighted cross-entropy of out-of-sample `scores`, of shape (n_samples, n_classes).

        With `fit_bias=False`, calibration preserves the order of the classes in every row.
        """
        sample_count, class_count = scores.shape
        sample_weight = sample_weight / sample_weight.mean()
        class_scores = np.ascontiguousarray(_center_scores(scores).T)
        # As in Platt's method, smoothing the targets by one sample keeps the slope finite on separable data.
        one_hot = np.arange(class_count)[:, None] == y
        targets = (one_hot * sample_count + 1 / class_count) / (sample_count + 1) * sample_weight

        def compute_loss_and_gradient(parameters: FloatArray) -> tuple[float, FloatArray]:
            slope = parameters[0]
            bias = parameters[1:]
            logits = slope * class_scores + bias[:, None]
            exponentials = np.exp(logits)
            normalizers = exponentials.sum(axis=0)
            residuals = exponentials * (sample_weight / normalizers) - targets
            loss = sample_weight @ np.log(normalizers) - np.vdot(targets, logits) + BIAS_L2_PENALTY * bias @ bias
            gradient = np.r_[np.vdot(residuals, class_scores), residuals.sum(axis=1) + 2 * BIAS_L2_PENALTY * bias]
            return loss / sample_count, gradient / sample_count

        bias_bounds = BIAS_BOUNDS if fit_bias else ZERO_BIAS_BOUNDS
        bounds = [SLOPE_BOUNDS] + [bias_bounds] * class_count
        initial_parameters = np.r_[1, np.zeros(class_count)]
        solution = minimize(compute_loss_and_gradient, initial_parameters, jac=True, bounds=bounds, tol=1e-5).x
        return cls(float(solution[0]), solution[1:] if fit_bias else np.zeros(class_count))

    @classmethod
    def create_identity(cls) -> Self:
        """Return the calibrator that maps log probabilities to the same probabilities."""
        return cls(1, np.zeros(1))

    def predict_proba(self, scores: FloatArray) -> FloatArray:
        """Convert scores of shape (n_samples, n_classes) to probabilities of the same shape."""
        exponentials = np.exp(self.slope * _center_scores(scores) + self.bias)
        return exponentials / exponentials.sum(axis=1, keepdims=True)


def compute_log_loss(probabilities: FloatArray, y: IntArray, sample_weight: FloatArray) -> float:
    """Return the weighted mean of `compute_sample_losses`."""
    return float(np.average(compute_sample_losses(probabilities, y), weights=sample_weight))


def compute_sample_losses(probabilities: FloatArray, y: IntArray) -> FloatArray:
    """Return -log(probability of the true class + `LOG_LOSS_OFFSET`) for each sample."""
    return -np.log(probabilities[np.arange(len(y)), y] + LOG_LOSS_OFFSET)


def _center_scores(scores: FloatArray) -> FloatArray:
    """Subtract each row's maximum, and clip the result at `-MAX_LOGIT_GAP`."""
    return (scores - scores.max(axis=1, keepdims=True)).clip(min=-MAX_LOGIT_GAP)
