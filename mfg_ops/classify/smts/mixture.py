"""The default S-MTS variant: a mixture of regularized spaces per class, and backward feature elimination."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import DTypeLike
from scipy.cluster.vq import vq
from scipy.special import softmax

from mfg_ops.classify.calibration import LOG_LOSS_OFFSET
from mfg_ops.classify.smts.spaces import MahalanobisSpaces
from mfg_ops.preprocessing import BoolArray, FloatArray, IntArray

SAMPLES_PER_SPACE = 28
MAX_SPACES_PER_CLASS = 12  # in one clustering
KMEANS_ITERATION_COUNT = 4
MIN_CLUSTER_SIZE = 4
PRIOR_SAMPLE_COUNT = 10.0  # the weight of the shrinkage target of a covariance, in samples
VARIANCE_OFFSET = 0.04  # added to every variance
DEGREES_OF_FREEDOM = 10.0  # of Student's t distribution
MAX_CANDIDATE_FEATURES = 40  # Backward elimination starts with the features whose class means differ most.
MAX_PRODUCT_COUNT = 2**19  # in one batch of samples
ELIMINATION_SCORE_SCALE = 0.7  # replaces the calibration slope during backward elimination


@dataclass(frozen=True)
class MixtureSpaces(MahalanobisSpaces):
    """Several clusterings of every class, each of which is a mixture of Student's t distributions.

    A class's score is its log mixture density, averaged over the clusterings. The spaces are ordered by clustering,
    and then by class.

    Attributes
    ----------
    log_normalizers : ndarray of shape (n_spaces,)
        The log of each space's mixture weight times its density at the center, up to a shared constant.
    first_space_indices : ndarray of shape (n_clusterings, n_classes)
        The index of the first space of each class in each clustering.
    """

    log_normalizers: FloatArray
    first_space_indices: IntArray

    def compute_distances(self, X: FloatArray) -> FloatArray:
        """Return the MDs, with shape (n_samples, n_spaces), as polynomials of degree 2 in the features.

        All spaces share the products of the features, which halves the arithmetic. The covariances are regularized, so
        the expansion loses no significant digits.
        """
        first_indices, second_indices, coefficients = self._polynomials
        distances = np.empty((len(coefficients), len(X)))
        factors = np.vstack([X.T, np.ones(len(X))])
        batch_size = max(MAX_PRODUCT_COUNT // len(first_indices), 1)
        for start in range(0, len(X), batch_size):
            batch = slice(start, start + batch_size)
            products = factors[first_indices, batch]
            products *= factors[second_indices, batch]
            np.matmul(coefficients, products, out=distances[:, batch])
        return np.maximum(distances, 0, out=distances).T

    def compute_scores(self, distances: FloatArray) -> FloatArray:
        """Convert MDs of shape (n_samples, n_spaces) to log densities of shape (n_samples, n_classes)."""
        feature_count = self.centers.shape[1]
        # The logarithms and exponentials are several times faster in single precision. The sums are in double
        # precision, because their order depends on the number of samples.
        log_densities = _compute_student_log_kernel(feature_count * distances.T.astype(np.float32), feature_count)
        log_densities += self.log_normalizers[:, None].astype(np.float32)
        return self.combine_log_densities(log_densities, np.float64).T

    def combine_log_densities(self, log_densities: FloatArray, dtype: DTypeLike | None = None) -> FloatArray:
        """Reduce log densities of shape (n_spaces, ...) to class scores (n_classes, ...), with sums in `dtype`."""
        mixture_densities = []
        for class_densities in np.split(log_densities, self.first_space_indices.ravel()[1:]):
            # This is `scipy.special.logsumexp`, which is several times slower in this inner loop.
            maximum = class_densities.max(axis=0)
            mixture_densities.append(maximum + np.log(np.exp(class_densities - maximum).sum(axis=0, dtype=dtype)))
        shape = (*self.first_space_indices.shape, *log_densities.shape[1:])
        return np.reshape(mixture_densities, shape).mean(axis=0)

    @cached_property
    def _polynomials(self) -> tuple[IntArray, IntArray, FloatArray]:
        """The indices of the two factors of each product, and each space's coefficients. The last factor is 1."""
        affine_maps = self._affine_maps
        quadratic_forms = affine_maps @ affine_maps.mT
        first_indices, second_indices = np.triu_indices(quadratic_forms.shape[1])
        multiplicities = np.where(first_indices == second_indices, 1, 2)
        return first_indices, second_indices, quadratic_forms[:, first_indices, second_indices] * multiplicities


@dataclass(frozen=True)
class MixtureVariant:
    """The default variant, which averages `clustering_count` random clusterings."""

    clustering_count: int

    scales_numeric_features: ClassVar[bool] = True
    fits_calibration_bias: ClassVar[bool] = True

    def fit_spaces(
        self, X: FloatArray, y: IntArray, sample_weight: FloatArray, seed: int
    ) -> tuple[MixtureSpaces, BoolArray]:
        """Fit one space per cluster. Return the spaces and the membership matrix of shape (n_samples, n_spaces)."""
        rng = np.random.default_rng(seed)
        feature_count = X.shape[1]
        class_count = y.max() + 1
        class_indices = [np.flatnonzero(y == code) for code in range(class_count)]
        partitions = [
            _cluster_samples(X, indices, rng) for _ in range(self.clustering_count) for indices in class_indices
        ]
        clusters = [cluster for partition in partitions for cluster in partition]
        space_counts = np.array([len(partition) for partition in partitions])
        class_codes = np.repeat(np.arange(len(partitions)) % class_count, space_counts)
        sample_counts = np.array([len(cluster) for cluster in clusters])

        membership = np.zeros((len(X), len(clusters)), dtype=bool)
        membership[np.concatenate(clusters), np.repeat(np.arange(len(clusters)), sample_counts)] = True
        centers = membership.T @ X / sample_counts[:, None]
        offsets = (X[cluster] - center for cluster, center in zip(clusters, centers, strict=True))
        scatters = np.array([offset.T @ offset for offset in offsets])
        degrees_of_freedom = sample_counts - 1
        cholesky_factors = np.linalg.cholesky(self._estimate_covariances(scatters, degrees_of_freedom, class_codes))

        log_weights = np.log(sample_weight @ membership / sample_weight.sum())
        half_log_determinants = np.log(cholesky_factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
        effective_counts = degrees_of_freedom + PRIOR_SAMPLE_COUNT
        spaces = MixtureSpaces(
            class_codes=class_codes,
            centers=centers,
            whitening_matrices=np.linalg.inv(cholesky_factors).mT / feature_count**0.5,
            sample_counts=sample_counts,
            leverage_factors=feature_count * sample_counts / degrees_of_freedom.clip(min=1) / effective_counts,
            log_normalizers=log_weights - half_log_determinants,
            first_space_indices=(np.cumsum(space_counts) - space_counts).reshape(-1, class_count),
        )
        return spaces, membership

    def rank_features(
        self, X: FloatArray, y: IntArray, sample_weight: FloatArray, seed: int
    ) -> tuple[IntArray, FloatArray]:
        """Rank the features by backward elimination. A gain is the increase in leave-one-out log loss on removal."""
        class_means = np.array([X[y == code].mean(axis=0) for code in range(y.max() + 1)])
        contrasts = np.sqrt(np.bincount(y)) @ np.square(class_means - X.mean(axis=0))
        features_by_contrast = np.argsort(-contrasts, kind="stable").tolist()
        remaining_features = features_by_contrast[:MAX_CANDIDATE_FEATURES]
        ranking = features_by_contrast[MAX_CANDIDATE_FEATURES:]

        candidates = X[:, remaining_features]
        spaces, membership = self.fit_spaces(candidates, y, sample_weight, seed)
        elimination = _BackwardElimination(spaces, membership, candidates, y, sample_weight)
        gains = np.zeros((len(class_means), X.shape[1]))
        class_losses = elimination.compute_current_losses()
        while remaining_features:
            removal_losses = elimination.compute_removal_losses()
            index = int(removal_losses.sum(axis=0).argmin())
            feature = remaining_features.pop(index)
            gains[:, feature] = removal_losses[:, index] - class_losses
            class_losses = removal_losses[:, index]
            ranking.insert(0, feature)
            elimination.remove_feature(index)
        return np.array(ranking), gains

    def _estimate_covariances(
        self, scatters: FloatArray, degrees_of_freedom: IntArray, class_codes: IntArray
    ) -> FloatArray:
        """Shrink each space's covariance toward its class's, and each class's toward the pooled covariance."""
        identity = np.eye(scatters.shape[1])
        class_weights = (class_codes == np.arange(class_codes.max() + 1)[:, None]) / self.clustering_count
        class_scatters = np.tensordot(class_weights, scatters, axes=1)
        class_degrees_of_freedom = class_weights @ degrees_of_freedom
        pooled_covariance = (class_scatters.sum(axis=0) + identity) / (class_degrees_of_freedom.sum() + 1)
        class_covariances = _shrink_covariances(class_scatters, class_degrees_of_freedom, pooled_covariance)
        covariances = _shrink_covariances(scatters, degrees_of_freedom, class_covariances[class_codes])
        return covariances + VARIANCE_OFFSET * identity


class _BackwardElimination:
    """Computes the leave-one-out log loss after removing each feature, without refitting the spaces.

    With the precision matrix P and g = P (x - center), removing feature j subtracts g_j² / P_jj from the squared
    distance and multiplies the determinant of the covariance by P_jj. Per-sample arrays are float32, with the shape
    (n_spaces, n_features or 1, n_samples).
    """

    def __init__(
        self, spaces: MixtureSpaces, membership: BoolArray, X: FloatArray, y: IntArray, sample_weight: FloatArray
    ) -> None:
        self._spaces = spaces
        self._y = y
        self._member_indices = membership.T.nonzero()
        self._class_sample_weights = (y == np.arange(y.max() + 1)[:, None]) * sample_weight / sample_weight.sum()
        self._precisions = X.shape[1] * spaces.whitening_matrices @ spaces.whitening_matrices.mT
        offsets = (X - spaces.centers[:, None, :]).mT
        self._gradients = (self._precisions @ offsets).astype(np.float32)
        self._squared_distances = (self._gradients * offsets).sum(axis=1, keepdims=True, dtype=np.float32)
        self._log_normalizers: FloatArray = spaces.log_normalizers[:, None, None].astype(np.float32)

    def compute_current_losses(self) -> FloatArray:
        """Return each class's part of the log loss with the remaining features."""
        feature_count = self._gradients.shape[1]
        return self._compute_losses(self._squared_distances.copy(), self._log_normalizers, feature_count)[:, 0]

    def compute_removal_losses(self) -> FloatArray:
        """Return the log loss without each remaining feature, with shape (n_classes, n_remaining_features)."""
        squared_distances, log_normalizers = self._marginalize_each(slice(None))
        return self._compute_losses(squared_distances, log_normalizers, self._gradients.shape[1] - 1)

    def remove_feature(self, index: int) -> None:
        """Remove the remaining feature at `index`. The new precision matrices are Schur complements."""
        self._squared_distances, self._log_normalizers = self._marginalize_each(slice(index, index + 1))
        pivot_rows = self._precisions[:, [index]]
        multipliers = np.delete(self._precisions[:, :, [index]] / pivot_rows[:, :, [index]], index, axis=1)
        gradient_updates = multipliers.astype(np.float32) * self._gradients[:, [index]]
        self._gradients = np.delete(self._gradients, index, axis=1) - gradient_updates
        reduced_precisions = np.delete(self._precisions, index, axis=1) - multipliers * pivot_rows
        self._precisions = np.delete(reduced_precisions, index, axis=2)

    def _marginalize_each(self, features: slice) -> tuple[FloatArray, FloatArray]:
        """Return the squared distances and the log normalizers without each one of `features`, along axis 1."""
        diagonals = self._precisions.diagonal(axis1=1, axis2=2)[:, features, None].astype(np.float32)
        squared_distances = (self._squared_distances - self._gradients[:, features] ** 2 / diagonals).clip(min=0)
        return squared_distances, self._log_normalizers - np.log(diagonals) / 2

    def _compute_losses(
        self, squared_distances: FloatArray, log_normalizers: FloatArray, feature_count: int
    ) -> FloatArray:
        """Return each class's part of the leave-one-out log loss. This modifies `squared_distances` in place."""
        space_indices, sample_indices = self._member_indices
        fitted_feature_count = self._spaces.centers.shape[1]
        member_distances, determinant_ratios = self._spaces.apply_leave_one_out(
            squared_distances[space_indices, :, sample_indices] / fitted_feature_count, space_indices[:, None]
        )
        squared_distances[space_indices, :, sample_indices] = fitted_feature_count * member_distances
        log_densities = log_normalizers + _compute_student_log_kernel(squared_distances, feature_count)
        log_densities[space_indices, :, sample_indices] -= np.log(determinant_ratios) / 2
        probabilities = softmax(ELIMINATION_SCORE_SCALE * self._spaces.combine_log_densities(log_densities), axis=0)
        true_class_probabilities = probabilities[self._y, :, np.arange(len(self._y))]
        return self._class_sample_weights @ -np.log(true_class_probabilities + LOG_LOSS_OFFSET)


def _compute_student_log_kernel(squared_distances: FloatArray, feature_count: int) -> FloatArray:
    """Return the log density of a multivariate Student's t distribution, relative to its value at the center."""
    # Only the absolute error matters, and `np.log1p` is several times slower on CPUs without AVX-512.
    return -(DEGREES_OF_FREEDOM + feature_count) / 2 * np.log(1 + squared_distances / DEGREES_OF_FREEDOM)


def _shrink_covariances(
    scatters: FloatArray, degrees_of_freedom: IntArray | FloatArray, targets: FloatArray
) -> FloatArray:
    """Return covariances from scatter matrices, as if `PRIOR_SAMPLE_COUNT` more samples had the target covariance."""
    return (scatters + PRIOR_SAMPLE_COUNT * targets) / (degrees_of_freedom + PRIOR_SAMPLE_COUNT)[:, None, None]


def _cluster_samples(X: FloatArray, indices: IntArray, rng: np.random.Generator) -> list[IntArray]:
    """Partition `indices` with a few k-means iterations from a random initialization.

    Convergence is unnecessary, because averaging benefits from diverse clusterings. Unlike `scipy.cluster.vq.kmeans2`,
    each iteration discards the clusters with fewer than `MIN_CLUSTER_SIZE` samples.
    """
    cluster_count = min(int(len(indices) / SAMPLES_PER_SPACE + rng.random()), MAX_SPACES_PER_CLASS)
    if cluster_count < 2:
        return [indices]
    samples = X[indices]
    centers = samples[rng.choice(len(samples), cluster_count, replace=False)]
    for _ in range(KMEANS_ITERATION_COUNT):
        labels, _ = vq(samples, centers, check_finite=False)
        membership = labels == np.arange(len(centers))[:, None]
        membership = membership[membership.sum(axis=1) >= MIN_CLUSTER_SIZE]
        centers = membership @ samples / membership.sum(axis=1, keepdims=True)
    labels, _ = vq(samples, centers, check_finite=False)
    return [indices[labels == label] for label in np.unique(labels)]
