"""Weighted averaging of the calibrated probabilities of several pipelines."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mfg_ops.classify.calibration import LOG_LOSS_OFFSET, Calibrator
from mfg_ops.preprocessing import FloatArray, IntArray

MAX_MEMBERS = 3
MIN_MEMBER_WEIGHT = 0.1
EM_ITERATION_COUNT = 60  # Stopping before convergence regularizes the weights toward uniform.
LOG_OFFSET = 1e-12  # avoids log(0)


@dataclass(frozen=True)
class EnsembleMember[Pipeline]:
    """A pipeline, the calibrator of its scores, and its weight in the average.

    `Pipeline` is `PipelineSpec` during the search and `FittedPipeline` in a fitted model.
    """

    pipeline: Pipeline
    calibrator: Calibrator
    weight: float


def compute_ensemble_scores(weights: Sequence[float], probabilities: Sequence[FloatArray]) -> FloatArray:
    """Return the logarithm of the weighted average of the members' probabilities."""
    return np.log(np.tensordot(weights, probabilities, axes=1) + LOG_OFFSET)


def predict_ensemble_proba(
    members: Sequence[EnsembleMember[Any]], member_scores: Sequence[FloatArray], calibrator: Calibrator
) -> FloatArray:
    """Calibrate each member's decision scores, average them, and apply `calibrator` to the average."""
    probabilities = [
        member.calibrator.predict_proba(scores) for member, scores in zip(members, member_scores, strict=True)
    ]
    return calibrator.predict_proba(compute_ensemble_scores([member.weight for member in members], probabilities))


def select_ensemble_weights(
    probabilities: Sequence[FloatArray], y: IntArray, sample_weight: FloatArray
) -> dict[int, float]:
    """Select ensemble members by backward elimination, given each candidate's out-of-fold probabilities.

    The candidate with the lowest weight is removed until at most `MAX_MEMBERS` remain and each has at least
    `MIN_MEMBER_WEIGHT`. Returns the weights by candidate index, or an empty dict if fewer than two members remain.
    """
    likelihoods = np.array([candidate[np.arange(len(y)), y] for candidate in probabilities])
    indices = list(range(len(probabilities)))
    while len(indices) > 1:
        weights = _fit_mixture_weights(likelihoods[indices], sample_weight)
        if weights.min() >= MIN_MEMBER_WEIGHT and len(indices) <= MAX_MEMBERS:
            return dict(zip(indices, weights.tolist(), strict=True))
        indices.pop(weights.argmin())
    return {}


def _fit_mixture_weights(likelihoods: FloatArray, sample_weight: FloatArray) -> FloatArray:
    """Fit mixture weights by expectation-maximization. `likelihoods` has shape (n_members, n_samples)."""
    weights = np.full(len(likelihoods), 1 / len(likelihoods))
    for _ in range(EM_ITERATION_COUNT):
        weights *= likelihoods @ (sample_weight / (weights @ likelihoods + LOG_LOSS_OFFSET))
        weights /= weights.sum()
    return weights
