"""A covariance estimate whose eigenvalues are measured out of block, with the distances of the held-out rows."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import isotonic_regression
from sklearn.utils import gen_even_slices

from mfg_ops.preprocessing import FloatArray, Gaussian

BLOCK_COUNT = 10
MIN_STD = 1e-9  # A column with a smaller standard deviation is constant, and is given unit variance.
MIN_EIGENVALUE = 1e-6  # applies to the correlation matrix
MIN_FOLD_STD = 0.5  # bounds the distance of a block that holds nearly all the variance of a column


@dataclass(frozen=True)
class CovarianceFit:
    """A distribution, and the statistics of each row under the distribution that was fitted without its block.

    `statistics` has shape (n_rows, 2): the squared Mahalanobis distance, and the largest squared residual of one
    column given the other columns, in units of its variance.
    """

    distribution: Gaussian
    statistics: FloatArray


@dataclass(frozen=True)
class _FoldProjection:
    """The eigenvectors of the correlation matrix without one block, and that block's coordinates along them."""

    eigenvectors: FloatArray
    coordinates: FloatArray


def fit_covariance(X: FloatArray, gap: int) -> CovarianceFit:
    """Fit a normal distribution to the complete rows `X`, holding out each of BLOCK_COUNT contiguous blocks in turn.

    The `gap` rows on both sides of a held-out block are not used for its fit, up to the length of a block.

    The smallest sample eigenvalues are biased toward 0, the more so with few or autocorrelated rows, which inflates
    the distances of later rows. The i-th eigenvalue is therefore replaced with the variance of the held-out blocks
    along the i-th eigenvector of the other blocks, made monotonic by isotonic regression. This also holds with more
    columns than rows.
    """
    mean = X.mean(axis=0)
    stds = X.std(axis=0)
    is_varying = stds > MIN_STD
    covariance = np.eye(X.shape[1])
    if not is_varying.any():
        return CovarianceFit(Gaussian(mean, covariance), np.zeros((len(X), 2)))

    standardized = (X - mean)[:, is_varying] / stds[is_varying]
    scatter = standardized.T @ standardized
    gap = min(gap, len(X) // BLOCK_COUNT)
    blocks = gen_even_slices(len(X), min(BLOCK_COUNT, len(X)))
    folds = [_project_block(standardized, scatter, block, gap) for block in blocks]
    held_out_variances = sum(np.square(fold.coordinates).sum(axis=0) for fold in folds) / len(X)
    eigenvalues = isotonic_regression(held_out_variances).x.clip(min=MIN_EIGENVALUE)

    scaled_eigenvectors = stds[is_varying, None] * np.linalg.eigh(scatter).eigenvectors
    covariance[np.ix_(is_varying, is_varying)] = (scaled_eigenvectors * eigenvalues) @ scaled_eigenvectors.T
    statistics = np.vstack([_compute_fold_statistics(fold, eigenvalues) for fold in folds])
    return CovarianceFit(Gaussian(mean, covariance), statistics)


def _project_block(X: FloatArray, scatter: FloatArray, block: slice, gap: int) -> _FoldProjection:
    """Project `block` of the standardized `X`, whose scatter matrix is `scatter`, on the axes of the other rows."""
    removed_rows = X[max(block.start - gap, 0) : block.stop + gap]
    row_count = len(X) - len(removed_rows)
    mean = -removed_rows.sum(axis=0) / row_count
    covariance = (scatter - removed_rows.T @ removed_rows) / row_count - np.outer(mean, mean)
    stds = np.sqrt(covariance.diagonal().clip(min=MIN_FOLD_STD**2))
    eigenvectors = np.linalg.eigh(covariance / np.outer(stds, stds)).eigenvectors
    return _FoldProjection(eigenvectors, ((X[block] - mean) / stds) @ eigenvectors)


def _compute_fold_statistics(fold: _FoldProjection, eigenvalues: FloatArray) -> FloatArray:
    weighted_coordinates = fold.coordinates / eigenvalues
    distances = np.einsum("ra,ra->r", weighted_coordinates, fold.coordinates)
    precision_diagonal = np.square(fold.eigenvectors) @ (1 / eigenvalues)
    squared_residuals = np.square(weighted_coordinates @ fold.eigenvectors.T) / precision_diagonal
    return np.column_stack([distances, squared_residuals.max(axis=1)])
