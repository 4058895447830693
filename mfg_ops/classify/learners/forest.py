"""Random forests and extremely randomized trees."""

from dataclasses import replace
from typing import Self

import numpy as np

from mfg_ops.classify.learners.base import TrainingData
from mfg_ops.preprocessing import FloatArray, Forest, IntArray

MAX_LEAVES = 2_048  # bounds the model size on large tables
MIN_ROWS_FOR_LEAF_LIMIT = 8 * MAX_LEAVES
FEATURES_PER_LEAF_SAMPLE = 150  # With many features, some feature isolates any single sample by chance.
# The offset does not depend on the tree count, so the calibration of a trial's small forest suits the final one.
PROBABILITY_OFFSET = 1 / 80


def compute_majority_sampling_rate(class_counts: IntArray | FloatArray, max_majority_ratio: float) -> float:
    """Return the sampling rate that limits the largest class to `max_majority_ratio` times all other samples."""
    return min(max_majority_ratio * (class_counts.sum() / class_counts.max() - 1), 1)


class RandomForestLearner:
    """A random forest with a Poisson bootstrap or, with `random_splits`, extremely randomized trees without one.

    Each bootstrap sample undersamples the largest class to at most `max_majority_ratio` times all other samples.
    """

    def __init__(self, tree_count: int = 100, random_splits: bool = False, max_majority_ratio: float = np.inf) -> None:
        self.tree_count = tree_count
        self.random_splits = random_splits
        self.max_majority_ratio = max_majority_ratio

    def estimate_fit_seconds(self, class_counts: IntArray | FloatArray, feature_count: int) -> float:
        row_count = class_counts.sum()
        majority_rate = compute_majority_sampling_rate(class_counts, self.max_majority_ratio)
        sample_count = row_count - class_counts.max() * (1 - majority_rate)
        split_seconds = 1.2e-8 if self.random_splits else 3e-8
        cell_seconds = split_seconds * np.log2(sample_count + 2) * (1 + len(class_counts) / 30)
        tree_seconds = 4e-4 + 3e-8 * row_count + cell_seconds * sample_count * self._get_max_features(feature_count)
        return self.tree_count * tree_seconds

    def fit(self, data: TrainingData) -> Self:
        row_count, feature_count = data.X.shape
        # For two classes, the squared error selects the same splits as the Gini impurity. A regression tree is faster
        # to fit, because scikit-learn does not validate and encode its labels.
        is_binary = data.class_count == 2
        forest = Forest.fit(
            data.X,
            data.y[:, None].astype(float) if is_binary else data.y,
            np.multiply(self._draw_sample_counts(data), data.sample_weight, dtype=np.float32),
            data.seed,
            [self._get_max_features(feature_count)],
            splitter="random" if self.random_splits else "best",
            min_samples_leaf=1 + feature_count // FEATURES_PER_LEAF_SAMPLE,
            max_leaf_nodes=MAX_LEAVES if row_count > MIN_ROWS_FOR_LEAF_LIMIT else None,
        )
        self.forest = replace(forest, value=np.hstack([1 - forest.value, forest.value])) if is_binary else forest
        return self

    def decision_function(self, X: FloatArray) -> FloatArray:
        return np.log(self.forest.predict(X) + PROBABILITY_OFFSET)

    def _draw_sample_counts(self, data: TrainingData) -> IntArray:
        """Return how many times each tree contains each sample, with shape (tree_count, n_samples)."""
        shape = (self.tree_count, len(data.y))
        if self.random_splits:
            return np.ones(shape, dtype=np.uint8)
        class_counts = np.bincount(data.y)
        majority_rate = compute_majority_sampling_rate(class_counts, self.max_majority_ratio)
        rates = np.where(data.y == class_counts.argmax(), majority_rate, 1)
        sample_counts = np.random.default_rng(data.seed).poisson(rates, shape)
        sample_counts[~sample_counts.any(axis=1)] = 1  # A tree with an empty bootstrap sample uses all samples.
        return sample_counts

    def _get_max_features(self, feature_count: int) -> int:
        """Return the number of features that each split considers."""
        factor = 1.5 if self.random_splits else 1
        return min(round(feature_count**0.5 * factor), feature_count)
