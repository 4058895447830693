"""Discretization of the covariates into a grid of environments."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mfg_ops.preprocessing import FloatArray, IntArray

DEFAULT_BIN_COUNT = 6
# The source thesis has five covariates and 10,368 environments, which these counts reproduce.
FIVE_COVARIATE_BIN_COUNTS = (6, 6, 6, 6, 8)


@dataclass(frozen=True)
class EnvironmentBins:
    """Quantile bins for each covariate. An environment is one combination of bins.

    Attributes
    ----------
    edges : tuple of ndarray
        The inner bin edges of each covariate. Equal quantiles are merged, and a bin includes its upper edge.
    means : tuple of ndarray
        The mean training value in each bin of each covariate.
    """

    edges: tuple[FloatArray, ...]
    means: tuple[FloatArray, ...]

    @classmethod
    def fit(cls, environment: FloatArray) -> Self:
        """Fit the bins to `environment`, with shape (n_samples, n_covariates)."""
        bin_counts: tuple[int, ...] = (DEFAULT_BIN_COUNT,) * environment.shape[1]
        if environment.shape[1] == len(FIVE_COVARIATE_BIN_COUNTS):
            bin_counts = FIVE_COVARIATE_BIN_COUNTS
        edges = []
        means = []
        for column, bin_count in zip(environment.T, bin_counts, strict=True):
            values = np.zeros(1) if np.isnan(column).all() else column[~np.isnan(column)]
            quantiles = np.unique(np.quantile(values, np.arange(1, bin_count) / bin_count, method="lower"))
            column_edges = quantiles[quantiles < values.max()]
            bin_indices = np.searchsorted(column_edges, values)
            edges.append(column_edges)
            means.append(np.bincount(bin_indices, values) / np.bincount(bin_indices))
        return cls(tuple(edges), tuple(means))

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of bins of each covariate."""
        return tuple(len(bin_means) for bin_means in self.means)

    def build_grid(self) -> FloatArray:
        """Return the bin indices of every environment, scaled to [0, 1], with shape (n_environments, n_covariates)."""
        bin_indices = np.indices(self.shape).reshape(len(self.shape), int(np.prod(self.shape))).T
        return bin_indices / (np.array(self.shape) - 1).clip(1)

    def transform(self, environment: FloatArray) -> IntArray:
        """Return the index in the grid of each row of `environment`. A missing value is assigned to the middle bin."""
        grid_indices = np.zeros(len(environment), dtype=int)
        for edges, values in zip(self.edges, environment.T, strict=True):
            bin_indices = np.where(np.isnan(values), len(edges) // 2, np.searchsorted(edges, values))
            grid_indices = grid_indices * (len(edges) + 1) + bin_indices
        return grid_indices
