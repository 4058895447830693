"""A multivariate normal distribution that is fitted to incomplete rows and predicts their missing values."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from mfg_ops.preprocessing.arrays import BoolArray, FloatArray, IntArray

MIN_ITERATIONS = 3
MAX_ITERATIONS = 20
TOLERANCE = 2e-3  # EM stops when no covariance changes by this much on the correlation scale.
MAX_TRAINING_CELLS = 600_000  # Larger inputs are subsampled, but not below MIN_ROWS_PER_COLUMN.
MIN_ROWS_PER_COLUMN = 10
MAX_TOTAL_CELLS = 4 * MAX_TRAINING_CELLS  # The limit on cells times iterations, unless MIN_ITERATIONS exceeds it.
MIN_VARIANCE = 1e-12  # A column with less variance is constant, and is given unit variance.
MIN_RIDGE = 1e-5
SMALL_SAMPLE_RIDGE = 0.2
COVARIANCE_BATCH_SIZE = 2**20  # The number of conditional covariance elements in a batch.


@dataclass(frozen=True)
class Gaussian:
    """A multivariate normal distribution with mean m and precision matrix P.

    Given the observed columns O of a row x, its missing columns M are normal with

        mean = m_M - P_MM⁻¹ P_MO (x_O - m_O)        covariance = P_MM⁻¹
    """

    mean: FloatArray  # (n_columns,)
    covariance: FloatArray  # (n_columns, n_columns)

    @classmethod
    def fit(cls, X: FloatArray) -> Self:
        """Fit the distribution to `X`, which has NaN for missing values, by expectation-maximization (EM).

        Each variance is increased by the fraction MIN_RIDGE + SMALL_SAMPLE_RIDGE * min(n_columns / n_rows, 1)²,
        which keeps the covariance invertible when there are few rows per column.
        """
        column_count = X.shape[1]
        observed_counts = (~np.isnan(X)).sum(axis=0).clip(min=1)
        mean = np.nansum(X, axis=0) / observed_counts
        variance = np.nansum((X - mean) ** 2, axis=0) / observed_counts
        variance[variance < MIN_VARIANCE] = 1
        distribution = cls(mean, np.diag(variance))
        if not X.size:
            return distribution

        target_row_count = max(MAX_TRAINING_CELLS // column_count, MIN_ROWS_PER_COLUMN * column_count)
        X = X[:: max(len(X) // target_row_count, 1)]
        ridge = np.diag(variance) * (MIN_RIDGE + SMALL_SAMPLE_RIDGE * min(column_count / len(X), 1) ** 2)
        tolerances = TOLERANCE * np.sqrt(np.outer(variance, variance))
        iteration_count = max(min(MAX_ITERATIONS, MAX_TOTAL_CELLS // X.size), MIN_ITERATIONS)
        for _ in range(iteration_count):
            previous_covariance = distribution.covariance
            distribution = distribution._run_em_step(X, ridge)
            if (np.abs(distribution.covariance - previous_covariance) < tolerances).all():
                break
        return distribution

    def get_marginal(self, column_indices: IntArray | BoolArray) -> Self:
        """Return the marginal distribution of the selected columns."""
        return type(self)(self.mean[column_indices], self.covariance[np.ix_(column_indices, column_indices)])

    def select_correlated_columns(self, target_mask: BoolArray, max_count: int) -> IntArray:
        """Return the indices of up to `max_count` columns outside `target_mask`, most correlated first.

        A column's score is its largest absolute correlation or partial correlation with any target column.
        """
        scores = np.zeros(len(target_mask))
        for matrix in (self.covariance, self._precision):
            scales = np.sqrt(matrix.diagonal())
            correlations = np.abs(matrix[target_mask]) / np.outer(scales[target_mask], scales)
            scores = np.maximum(scores, correlations.max(axis=0))
        ranking = np.argsort(-scores, kind="stable")
        return ranking[~target_mask[ranking]][:max_count]

    def impute(self, X: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return `X` with conditional means in place of NaN, and each cell's variance, which is 0 if it is observed."""
        imputed = X.copy()
        variance = np.zeros_like(X)
        for row_indices, missing_columns, means, covariances in self._iter_conditionals(X):
            imputed[row_indices[:, None], missing_columns] = means
            variance[row_indices[:, None], missing_columns] = covariances.diagonal(axis1=1, axis2=2)
        return imputed, variance

    @property
    def residual_variance(self) -> FloatArray:
        """The conditional variance of each column, given all other columns."""
        return 1 / self._precision.diagonal()

    @cached_property
    def _precision(self) -> FloatArray:
        return np.linalg.inv(self.covariance)

    def _run_em_step(self, X: FloatArray, ridge: FloatArray) -> Self:
        """Return the distribution after one EM iteration, with `ridge` added to its covariance."""
        column_count = X.shape[1]
        imputed = X.copy()
        covariance_sum = np.zeros(column_count**2)
        for row_indices, missing_columns, means, covariances in self._iter_conditionals(X):
            imputed[row_indices[:, None], missing_columns] = means
            flat_indices = missing_columns[:, :, None] * column_count + missing_columns[:, None, :]
            covariance_sum += np.bincount(flat_indices.ravel(), covariances.ravel(), column_count**2)
        mean = imputed.mean(axis=0)
        imputed -= mean
        scatter = imputed.T @ imputed + covariance_sum.reshape(column_count, column_count)
        return type(self)(mean, scatter / len(X) + ridge)

    def _iter_conditionals(self, X: FloatArray) -> Iterator[tuple[IntArray, IntArray, FloatArray, FloatArray]]:
        """Yield the conditional distributions of the missing values, in batches of n rows with k missing values each.

        A batch has row indices (n,), missing column indices (n, k), means (n, k) and covariances (n, k, k).
        """
        precision = self._precision
        missing_mask = np.isnan(X)
        missing_counts = missing_mask.sum(axis=1)
        weighted_residuals = np.where(missing_mask, 0, X - self.mean) @ precision
        for missing_count in np.unique(missing_counts[missing_counts > 0]):
            group_indices = np.flatnonzero(missing_counts == missing_count)
            batch_count = min(1 + len(group_indices) * missing_count**2 // COVARIANCE_BATCH_SIZE, len(group_indices))
            for row_indices in np.array_split(group_indices, batch_count):
                missing_columns = np.nonzero(missing_mask[row_indices])[1].reshape(len(row_indices), missing_count)
                covariances = np.linalg.inv(precision[missing_columns[:, :, None], missing_columns[:, None, :]])
                shifts = np.einsum("rab,rb->ra", covariances, weighted_residuals[row_indices[:, None], missing_columns])
                yield row_indices, missing_columns, self.mean[missing_columns] - shifts, covariances
