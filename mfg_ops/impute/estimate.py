"""Estimates of missing values in encoded units, and the calibration of their prediction intervals."""

from dataclasses import dataclass

import numpy as np

from mfg_ops.preprocessing import FloatArray

INTERVAL_COVERAGE = 0.9
MIN_CLASS_SCORE = 1e-6


@dataclass(frozen=True)
class Estimate:
    """The estimates for some missing cells of one column.

    Attributes
    ----------
    mean : ndarray of shape (n_cells, n_outputs)
        The encoded value of a numeric column (one output), or the probability of each category.
    error_scale : ndarray of shape (n_cells,) or float
        A quantity proportional to the expected absolute error. Conformal calibration determines the factor.
    """

    mean: FloatArray
    error_scale: FloatArray | float = 1.0


def compute_conformal_quantile(y_true: FloatArray, estimate: Estimate) -> float:
    """Return the multiple of `estimate.error_scale` that is the half-width of a prediction interval.

    This is split conformal prediction: of the n scores `|y_true - mean| / error_scale`, the result is the one with
    rank `ceil(INTERVAL_COVERAGE * (n + 1))`. It is infinite if that rank exceeds n.
    """
    scores = np.sort(np.abs(y_true - estimate.mean[:, 0]) / estimate.error_scale)
    rank = int(np.ceil(INTERVAL_COVERAGE * (len(scores) + 1)))
    if rank > len(scores):
        return np.inf
    return float(scores[rank - 1])


def normalize_probabilities(scores: FloatArray) -> FloatArray:
    """Convert regression outputs for one-hot targets, which can be outside [0, 1], to probabilities for each row."""
    positive_scores = scores.clip(min=MIN_CLASS_SCORE)
    return positive_scores / positive_scores.sum(axis=1, keepdims=True)
