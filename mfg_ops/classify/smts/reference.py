"""The S-MTS of the paper (`variant="paper"`): one space per class, and feature selection by an orthogonal array."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from sklearn.utils import gen_batches

from mfg_ops.classify.smts import taguchi
from mfg_ops.classify.smts.spaces import MahalanobisSpaces
from mfg_ops.preprocessing import BoolArray, FloatArray, IntArray

REGULARIZATION = 1e-8  # the multiple of the pooled covariance factor that is added to each class's factor
MIN_POOLED_STD = 1e-3  # applies to a direction in which no class varies
COLLINEARITY_THRESHOLD = 0.5  # the fraction of an axis's variance that comes from the regularization
BATCH_CELL_COUNT = 2**21


class ClassStatistics:
    """The mean and covariance of each class, from which its space for any feature subset is derived.

    With z the standardized sample, R the correlation matrix and k the number of features, MD = z' R⁻¹ z / k.

    A covariance is stored as its triangular factor, whose condition number is the square root of the covariance's.
    A feature that is constant within a class, or a linear function of earlier features, is collinear. It does not
    count in k, and a deviation from the linear relation is measured in units of the pooled standard deviation. A class
    with no more samples than features uses the pooled covariance.
    """

    def __init__(self, X: FloatArray, y: IntArray) -> None:
        feature_count = X.shape[1]
        self.class_counts = np.bincount(y)
        class_samples = [X[y == code] for code in range(len(self.class_counts))]
        self.centers = np.array([samples.mean(axis=0) for samples in class_samples])
        self.uses_pooled_covariance = self.class_counts <= feature_count

        scatter_factors = [
            _compute_triangular_factor(samples - center)
            for samples, center in zip(class_samples, self.centers, strict=True)
        ]
        pooled_degrees_of_freedom = max(len(X) - len(class_samples), 1)
        pooled_factor = _compute_triangular_factor(np.vstack(scatter_factors)) / np.sqrt(pooled_degrees_of_freedom)
        floored_factor = _compute_triangular_factor(np.vstack([pooled_factor, MIN_POOLED_STD * np.eye(feature_count)]))
        self._regularizer = REGULARIZATION * floored_factor
        covariance_factors = []
        for code, scatter_factor in enumerate(scatter_factors):
            if self.uses_pooled_covariance[code]:
                factor = pooled_factor
            else:
                factor = scatter_factor / np.sqrt(self.class_counts[code] - 1)
            covariance_factors.append(_compute_triangular_factor(np.vstack([factor, self._regularizer])))
        self._covariance_factors = np.array(covariance_factors)

    def compute_whitening_matrices(self, subsets: IntArray) -> tuple[FloatArray, BoolArray]:
        """Derive each class's space for feature subsets, given as indices of shape (n_subsets, k).

        Returns the whitening matrices, of shape (n_classes, n_subsets, k, k), and the mask of the collinear features,
        of shape (n_classes, n_subsets, k).
        """
        subset_factors = _compute_triangular_factor(self._covariance_factors[:, :, subsets].transpose(0, 2, 1, 3))
        inverse_factors = np.linalg.inv(subset_factors)
        whitened_regularizer = self._regularizer[:, subsets].transpose(1, 0, 2) @ inverse_factors
        is_collinear = np.square(whitened_regularizer).sum(axis=2) > COLLINEARITY_THRESHOLD
        ranks = (~is_collinear).sum(axis=2, keepdims=True).clip(min=1)
        axis_scales = np.where(is_collinear, REGULARIZATION / subsets.shape[1] ** 0.5, ranks**-0.5)
        return inverse_factors * axis_scales[:, :, None, :], is_collinear

    def build_spaces(self) -> tuple[MahalanobisSpaces, BoolArray]:
        """Return the spaces for all features, and the collinearity mask of shape (n_classes, n_features)."""
        class_count, feature_count = self.centers.shape
        whitening_matrices, collinear_masks = self.compute_whitening_matrices(np.arange(feature_count)[None])
        is_collinear = collinear_masks[:, 0]
        ranks = (~is_collinear).sum(axis=1)
        leverage_factors = ranks * self.class_counts / (self.class_counts - 1).clip(min=1) ** 2
        leverage_factors[self.uses_pooled_covariance] = 0
        spaces = MahalanobisSpaces(
            np.arange(class_count), self.centers, whitening_matrices[:, 0], self.class_counts, leverage_factors
        )
        return spaces, is_collinear


@dataclass(frozen=True)
class ReferenceVariant:
    """The paper's variant, with the `"dynamic"` or the `"larger"` S/N ratio. It ignores sample weights and seeds."""

    ratio: str

    scales_numeric_features: ClassVar[bool] = False
    fits_calibration_bias: ClassVar[bool] = False  # The most probable class must remain the nearest one.

    def fit_spaces(
        self, X: FloatArray, y: IntArray, sample_weight: FloatArray, seed: int
    ) -> tuple[MahalanobisSpaces, BoolArray]:
        spaces, _ = ClassStatistics(X, y).build_spaces()
        return spaces, y[:, None] == spaces.class_codes

    def rank_features(
        self, X: FloatArray, y: IntArray, sample_weight: FloatArray, seed: int
    ) -> tuple[IntArray, FloatArray]:
        """Rank the features by their gain in S/N ratio over the runs of an orthogonal array, summed over classes."""
        runs = taguchi.build_orthogonal_array(X.shape[1])
        ratios = self._compute_run_ratios(X, y, runs)
        # With one or two features, one run is empty. It is assigned the lowest ratio of the class.
        ratios = np.where(np.isnan(ratios), np.nanmin(ratios, axis=1, keepdims=True), ratios)
        gains = taguchi.compute_gains(runs, ratios)
        return np.argsort(-gains.sum(axis=0), kind="stable"), gains

    def _compute_run_ratios(self, X: FloatArray, y: IntArray, runs: BoolArray) -> FloatArray:
        """Return the S/N ratios of the other classes' samples, of shape (n_classes, n_runs). An empty run has NaN."""
        statistics = ClassStatistics(X, y)
        class_count, feature_count = statistics.centers.shape
        other_class_offsets = [(X[y != code] - center).T.copy() for code, center in enumerate(statistics.centers)]
        ratios = np.full((class_count, len(runs)), np.nan)
        signal_levels = {}
        for run_indices in _batch_runs(runs, cells_per_run=X.size // 2):
            subsets = runs[run_indices].nonzero()[1].reshape(len(run_indices), -1)
            whitening_matrices, _ = statistics.compute_whitening_matrices(subsets)
            # With zero rows for the unused features, one matrix product whitens the samples for all runs of a batch.
            padded_matrices = np.zeros((class_count, feature_count, *subsets.shape))
            padded_matrices[:, subsets, np.arange(len(run_indices))[:, None]] = whitening_matrices
            for code, offsets in enumerate(other_class_offsets):
                whitened = (padded_matrices[code].reshape(feature_count, -1).T @ offsets).reshape(*subsets.shape, -1)
                distances = np.einsum("sar,sar->sr", whitened, whitened).T
                if self.ratio == "larger":
                    ratios[code, run_indices] = taguchi.compute_larger_the_better_ratio(distances)
                    continue
                if code not in signal_levels:
                    # A sample's signal level is its class's mean √MD in the first run, which uses all features.
                    signal_levels[code] = _broadcast_class_means(np.sqrt(distances[:, 0]), y[y != code])
                ratios[code, run_indices] = taguchi.compute_dynamic_ratio(distances, signal_levels[code])
        return ratios


def _batch_runs(runs: BoolArray, cells_per_run: int) -> list[IntArray]:
    """Group the indices of the non-empty runs into batches with equal feature counts, largest count first."""
    feature_counts = runs.sum(axis=1)
    batch_size = max(BATCH_CELL_COUNT // max(cells_per_run, 1), 1)
    batches = []
    for feature_count in np.unique(feature_counts[feature_counts > 0])[::-1]:
        run_indices = np.flatnonzero(feature_counts == feature_count)
        batches += [run_indices[batch] for batch in gen_batches(len(run_indices), batch_size)]
    return batches


def _broadcast_class_means(values: FloatArray, y: IntArray) -> FloatArray:
    """Replace each value with the mean of its class."""
    return (np.bincount(y, values) / np.bincount(y).clip(min=1))[y]


def _compute_triangular_factor(matrix: FloatArray) -> FloatArray:
    """Return the upper triangular R with R'R = matrix' matrix, for one matrix or a stack of them."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))
