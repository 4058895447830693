"""A control chart: the Mahalanobis distance of one signal, averaged over one window, and its limits."""

from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Self

import numpy as np

from mfg_ops.classify.smts.spaces import MahalanobisSpaces
from mfg_ops.preprocessing import BoolArray, FloatArray, Gaussian

MAX_ISOLATED_SENSORS = 5


class Signal(StrEnum):
    """The property of the sensors that a chart monitors."""

    LEVEL = "level"  # the readings
    CHANGE = "change"  # the innovations: the readings minus their prediction from the preceding rows
    VARIABILITY = "variability"  # the moving range: the absolute difference between consecutive readings
    FROZEN = "frozen"  # the number of repeats of one value


@dataclass(frozen=True)
class ControlChart:
    """The normal distribution of the mean of `signal` over `window` rows, with a limit for each of two statistics.

    The first statistic is the squared Mahalanobis distance. The second is the largest squared residual of one sensor
    given the others, which detects a fault of one sensor among many sooner. `shift_gains` is the change
    of the signal after a persistent shift of each standardized sensor by 1.
    """

    signal: str
    window: int
    distribution: Gaussian
    limits: FloatArray
    shift_gains: FloatArray

    def add_level_variances(self, variances: FloatArray) -> Self:
        """Return the chart that tolerates further `variances` of the sensors' levels."""
        if not variances.any():
            return self
        covariance = self.distribution.covariance + np.diag(variances * np.square(self.shift_gains))
        return replace(self, distribution=Gaussian(self.distribution.mean, covariance))

    def compute_scores(self, means: FloatArray) -> FloatArray:
        """Return the larger ratio of a statistic to its limit, for each row of `means`, which may have NaN."""
        return self._measure_rows(means)[0]

    def compute_shares(self, means: FloatArray) -> FloatArray:
        """Return the share of each sensor in the score of each row of `means`.

        The shares are those in the distance, among the sensors that `_isolate_sensors` returns. The distance alone
        would also blame the healthy sensors that are correlated with a faulty one.
        """
        imputed = impute_rows(self.distribution, means)
        contributions = self._space.compute_contributions(imputed, np.zeros(len(means), dtype=int))
        contributions[~self._isolate_sensors(means)] = 0
        totals = contributions.sum(axis=1, keepdims=True)
        return np.divide(contributions, totals, out=contributions, where=totals > 0)

    def predict_sensors(self, means: FloatArray) -> FloatArray:
        """Return the conditional mean of each cell of `means`, given the other observed cells of its row."""
        imputed = impute_rows(self.distribution, means)
        residuals = (imputed - self.distribution.mean) @ self._residual_matrix
        return imputed - residuals * np.sqrt(self.distribution.residual_variance)

    def compute_detectable_shifts(self) -> FloatArray:
        """Return the shift of each sensor's signal alone at which its residual reaches the limit."""
        return np.sqrt(self.limits[1] * self.distribution.residual_variance)

    def _measure_rows(self, means: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the score of each row, and the absolute residual of each cell, which is 0 if it is missing."""
        imputed = impute_rows(self.distribution, means)
        distances = self._space.compute_distances(imputed)[:, 0]
        residuals = np.abs((imputed - self.distribution.mean) @ self._residual_matrix)
        return np.maximum(distances / self.limits[0], np.square(residuals.max(axis=1)) / self.limits[1]), residuals

    def _isolate_sensors(self, means: FloatArray) -> BoolArray:
        """Return the mask of the sensors without which each anomalous row is within the limits.

        The sensor with the largest residual is removed repeatedly. For a normal row, and for one that needs more than
        MAX_ISOLATED_SENSORS, the mask has all observed sensors.
        """
        remaining = means.copy()
        scores, residuals = self._measure_rows(means)
        is_isolated = scores > 1
        row_indices = np.arange(len(means))
        for _ in range(MAX_ISOLATED_SENSORS):
            row_indices = row_indices[scores > 1]
            remaining[row_indices, residuals[scores > 1].argmax(axis=1)] = np.nan
            scores, residuals = self._measure_rows(remaining[row_indices])
        is_isolated[row_indices[scores > 1]] = False
        return ~np.isnan(means) & (np.isnan(remaining) | ~is_isolated[:, None])

    @cached_property
    def _space(self) -> MahalanobisSpaces:
        whitening_matrix = np.linalg.inv(np.linalg.cholesky(self.distribution.covariance)).T
        zeros = np.zeros(1, dtype=int)  # The class code is 0. Leave-one-out distances are not used.
        return MahalanobisSpaces(zeros, self.distribution.mean[None], whitening_matrix[None], zeros, np.zeros(1))

    @cached_property
    def _residual_matrix(self) -> FloatArray:
        """The matrix that maps centered rows to the standardized residual of each sensor given the others."""
        whitening_matrix = self._space.whitening_matrices[0]
        precision = whitening_matrix @ whitening_matrix.T
        return precision / np.sqrt(precision.diagonal())


def impute_rows(distribution: Gaussian, X: FloatArray) -> FloatArray:
    """Replace NaN with conditional means. The distance of the result is that of the observed sensors alone."""
    is_missing = np.isnan(X)
    if not is_missing.any():
        return X
    # An empty row is filled directly, which avoids inverting the whole precision matrix for it.
    imputed, _ = distribution.impute(np.where(is_missing.all(axis=1, keepdims=True), distribution.mean, X))
    return imputed
