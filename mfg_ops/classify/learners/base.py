"""The learner interface, its training data, and the feature scaler of the learners that are not trees."""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from mfg_ops.preprocessing import FloatArray, IntArray, TableEncoder

# The one-hot column of a rare category has a standard deviation near zero. Without this minimum, scaling would make
# that column dominate every distance.
MIN_STD = 0.4


@dataclass(frozen=True)
class TrainingData:
    """The samples that a learner is fitted on. Every class has at least one.

    The first `real_count` samples are real, and the others are synthetic. `X` is a design matrix of `encoder`,
    optionally followed by interaction features.
    """

    X: FloatArray
    y: IntArray
    sample_weight: FloatArray
    real_count: int
    encoder: TableEncoder
    seed: int

    @classmethod
    def from_real_samples(cls, X: FloatArray, y: IntArray, encoder: TableEncoder, seed: int) -> Self:
        """Create training data with uniform weights and no synthetic samples."""
        return cls(X, y, np.ones(len(y)), len(y), encoder, seed)

    @property
    def class_count(self) -> int:
        return int(self.y.max()) + 1

    def select_samples(self, indices: IntArray) -> Self:
        """Return the samples at `indices`, which must be sorted."""
        return replace(
            self,
            X=self.X[indices],
            y=self.y[indices],
            sample_weight=self.sample_weight[indices],
            real_count=int(np.searchsorted(indices, self.real_count)),
        )


class Learner(Protocol):
    """A classifier with uncalibrated scores and a cost model."""

    def estimate_fit_seconds(self, class_counts: IntArray | FloatArray, feature_count: int) -> float:
        """Estimate the single-core run time of `fit`, which the search charges to its budget.

        The coefficients in the implementations are empirical. Changing them changes which trials run.
        """

    def fit(self, data: TrainingData) -> Self:
        """Fit the learner, replacing any earlier fit."""

    def decision_function(self, X: FloatArray) -> FloatArray:
        """Return scores of shape (n_samples, n_classes), on the scale of log odds."""


@dataclass(frozen=True)
class ArcsinhScaler:
    """Compresses the tails of each feature with arcsinh, and then standardizes it."""

    mean: FloatArray
    std: FloatArray

    @classmethod
    def fit(cls, X: FloatArray) -> Self:
        compressed = np.arcsinh(X)
        return cls(compressed.mean(axis=0), compressed.std(axis=0).clip(min=MIN_STD))

    def transform(self, X: FloatArray) -> FloatArray:
        return (np.arcsinh(X) - self.mean) / self.std


def add_reference_class(scores: FloatArray) -> FloatArray:
    """Return one score per class. A single column of `scores` holds the log odds of class 1 against class 0."""
    return np.hstack([np.zeros_like(scores), scores]) if scores.shape[1] == 1 else scores
