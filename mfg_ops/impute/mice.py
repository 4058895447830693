"""Multivariate imputation by chained equations (MICE) with predictive mean matching."""

import logging
from collections.abc import Collection, Hashable
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.spatial import KDTree
from sklearn.utils.validation import check_is_fitted

from mfg_ops.impute.base import BaseImputer, Bounds, get_masked_column_indices
from mfg_ops.impute.estimate import Estimate
from mfg_ops.preprocessing import BoolArray, FloatArray, Gaussian, IntArray, Sentinels

logger = logging.getLogger(__name__)

RIDGE_PENALTY = 1e-7
MIN_ERROR_SCALE = 0.05
MAX_PREDICTORS = 64  # In a wider table, each column is regressed on the columns most correlated with it.


@dataclass(frozen=True)
class PredictiveMeanMatcher:
    """The Bayesian linear regression of one column in each imputed data set, and its donors.

    A donor is a training row in which the column is observed.
    """

    predictor_indices: IntArray  # (n_predictors,)
    predictor_means: FloatArray  # (n_sets, 1, n_predictors)
    sampled_coefficients: FloatArray  # (n_sets, n_predictors, n_outputs), sampled from the posterior
    donor_predictions: FloatArray  # (n_sets, n_donor_rows, n_outputs), from the least-squares coefficients
    donor_values: FloatArray  # (n_donor_rows, n_outputs)

    def sample_donor_values(self, rows: FloatArray, donor_count: int, rng: Generator) -> FloatArray:
        """For each row, return the value of a random one of the `donor_count` donors with the nearest predictions.

        `rows` has shape (n_sets, n_rows, n_design_columns), and the result has shape (n_sets, n_rows, n_outputs).
        """
        predictions = (rows[:, :, self.predictor_indices] - self.predictor_means) @ self.sampled_coefficients
        neighbor_count = min(donor_count, len(self.donor_values))
        neighbor_indices = np.array(
            [
                _find_nearest_neighbors(points, queries, neighbor_count)
                for points, queries in zip(self.donor_predictions, predictions, strict=True)
            ]
        )
        choices = rng.integers(neighbor_count, size=(*neighbor_indices.shape[:2], 1))
        donor_indices = np.take_along_axis(neighbor_indices, choices, axis=2)[..., 0]
        return self.donor_values[donor_indices]


class MICEImputer(BaseImputer):
    """Impute the mean of several data sets that are completed by chained equations.

    Each round regresses every incomplete column on the other columns, and replaces each missing value with the
    observed value of a row that has a similar prediction (predictive mean matching). The individual data sets
    preserve the variance of the data; `completed_sets` returns them for multiple-imputation analyses.

    Parameters
    ----------
    n_sets : int, default=10
        The number of imputed data sets.
    n_rounds : int, default=10
        The number of passes over the incomplete columns.
    n_donors : int, default=5
        The number of nearest rows from which a value is sampled.
    missing : collection or mapping of column name to collection, default=()
        Sentinel values that denote a missing value, for all columns or for each column.
    bounds : mapping of column name to (lower, upper), default=None
        Limits of the imputed values of numeric columns. Either limit can be None.
    never_fill : collection of column names, default=()
        Columns that are used as predictors and are not imputed.
    random_state : int, default=None
        The seed of all random sampling.

    Attributes
    ----------
    gaussian_ : Gaussian
        The distribution from which the initial values are sampled. `BaseImputer` lists the other attributes.

    References
    ----------
    Bae, Choi and Bae (2025), doi:10.11627/jksie.2025.48.4.129.

    Examples
    --------
    >>> import pandas as pd
    >>> from mfg_ops.impute import MICEImputer
    >>> frame = pd.DataFrame({"heat": [10.0, 20.0, 30.0] * 10, "power": [1.0, 2.0, 3.0] * 10})
    >>> frame.loc[2, "power"] = None
    >>> imputed = MICEImputer(random_state=0).fit_transform(frame)
    >>> float(imputed.loc[2, "power"])
    3.0
    """

    max_rows = 20_000

    def __init__(
        self,
        n_sets: int = 10,
        n_rounds: int = 10,
        n_donors: int = 5,
        *,
        missing: Sentinels = (),
        bounds: Bounds | None = None,
        never_fill: Collection[Hashable] = (),
        random_state: int | None = None,
    ) -> None:
        super().__init__(missing=missing, bounds=bounds, never_fill=never_fill, random_state=random_state)
        self.n_sets = n_sets
        self.n_rounds = n_rounds
        self.n_donors = n_donors

    def completed_sets(self, X: Any) -> list[pd.DataFrame]:
        """Impute `X` once with each of the `n_sets` chains, without averaging.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The rows to impute.

        Returns
        -------
        data_sets : list of DataFrame or list of ndarray
            `n_sets` completed copies of `X`, each in the format of `transform`.
        """
        check_is_fitted(self)
        data_sets = []
        for set_index in range(self.n_sets):
            single_set_imputer = copy(self)
            single_set_imputer._training_sets = self._training_sets[set_index : set_index + 1]
            single_set_imputer._matchers = {}
            single_set_imputer.seed_ = self.seed_ + set_index
            data_sets.append(single_set_imputer.transform(X))
        return data_sets

    def _fit_encoded(self, encoded: FloatArray) -> None:
        rng = np.random.default_rng(self.seed_)
        missing_mask = np.isnan(encoded)
        self.gaussian_ = Gaussian.fit(self.encoder_.build_design_matrix(encoded))
        self._training_sets = self._initialize_sets(encoded, self.n_sets, rng)
        self._matchers: dict[int, PredictiveMeanMatcher] = {}
        for round_index in range(self.n_rounds):
            for column_index in get_masked_column_indices(missing_mask):
                self._matchers[column_index] = self._fit_matcher(column_index, rng)
                self._resample_column(self._training_sets, missing_mask[:, column_index], column_index, rng)
            logger.info("Finished MICE round %d of %d.", round_index + 1, self.n_rounds)

    def _estimate_missing(self, encoded: FloatArray, target_mask: BoolArray) -> dict[int, Estimate]:
        missing_mask = np.isnan(encoded)
        incomplete_indices = get_masked_column_indices(missing_mask)
        for column_index in incomplete_indices:
            if column_index not in self._matchers:
                column_rng = np.random.default_rng((self.seed_, column_index))
                self._matchers[column_index] = self._fit_matcher(column_index, column_rng)

        rng = np.random.default_rng(self.seed_)
        data_sets = self._initialize_sets(encoded, len(self._training_sets), rng)
        # The predictors of a row's only missing value never change, so that row needs one round.
        multi_missing_mask = missing_mask & (missing_mask.sum(axis=1, keepdims=True) > 1)
        for round_index in range(self.n_rounds):
            update_mask = missing_mask if round_index == 0 else multi_missing_mask
            for column_index in incomplete_indices:
                self._resample_column(data_sets, update_mask[:, column_index], column_index, rng)

        estimates = {}
        for column_index in get_masked_column_indices(target_mask):
            output_mask = self.encoder_.source_column_indices == column_index
            samples = data_sets[:, target_mask[:, column_index]][..., output_mask]
            estimates[column_index] = Estimate(samples.mean(axis=0), MIN_ERROR_SCALE + samples[..., 0].std(axis=0))
        return estimates

    def _initialize_sets(self, encoded: FloatArray, set_count: int, rng: Generator) -> FloatArray:
        """Return design matrices of shape (set_count, n_rows, n_design_columns) with initial imputed values.

        The values are sampled from the conditional normal distribution. With the column mean as the initial value,
        two missing values in collinear columns would predict each other and never move from it.
        """
        completed, variance = self.gaussian_.impute(self.encoder_.build_design_matrix(encoded))
        return completed + np.sqrt(variance) * rng.normal(size=(set_count, *completed.shape))

    def _fit_matcher(self, column_index: int, rng: Generator) -> PredictiveMeanMatcher:
        """Regress a column on its predictors in each training set, and sample coefficients from the posterior.

        With A = X'X + λnI, the least-squares coefficients are b = A⁻¹X'y. The noise variance is sampled as
        s² = |y - Xb|² / χ²(n - p), and the coefficients from N(b, s²A⁻¹).
        """
        output_mask = self.encoder_.source_column_indices == column_index
        predictor_indices = self.gaussian_.select_correlated_columns(output_mask, MAX_PREDICTORS)
        donor_rows = self._training_sets[:, ~np.isnan(self._training_rows[:, column_index])]
        donor_values = donor_rows[0][:, output_mask]
        X = donor_rows[:, :, predictor_indices]
        predictor_means = X.mean(axis=1, keepdims=True)
        X -= predictor_means
        y = donor_values - donor_values.mean(axis=0)

        inverse_gram = np.linalg.inv(X.mT @ X + RIDGE_PENALTY * len(y) * np.eye(len(predictor_indices)))
        coefficients = inverse_gram @ (X.mT @ y)
        donor_predictions = X @ coefficients
        degrees_of_freedom = max(len(y) - len(predictor_indices), 1)
        chi_square = rng.chisquare(degrees_of_freedom, (len(X), 1, 1))
        noise_std = np.sqrt(np.square(y - donor_predictions).sum(axis=1, keepdims=True) / chi_square)
        perturbation = np.linalg.cholesky(inverse_gram) @ rng.normal(size=coefficients.shape)
        sampled_coefficients = coefficients + noise_std * perturbation
        return PredictiveMeanMatcher(
            predictor_indices, predictor_means, sampled_coefficients, donor_predictions, donor_values
        )

    def _resample_column(self, data_sets: FloatArray, row_mask: BoolArray, column_index: int, rng: Generator) -> None:
        """Replace a column with donor values in the rows `row_mask` of all `data_sets`, in place."""
        if not row_mask.any():
            return
        output_indices = np.flatnonzero(self.encoder_.source_column_indices == column_index)
        cells = np.ix_(np.arange(len(data_sets)), np.flatnonzero(row_mask), output_indices)
        data_sets[cells] = self._matchers[column_index].sample_donor_values(data_sets[:, row_mask], self.n_donors, rng)


def _find_nearest_neighbors(points: FloatArray, queries: FloatArray, neighbor_count: int) -> IntArray:
    """Return the indices of the nearest `points` of each query, in shape (n_queries, neighbor_count)."""
    if points.shape[1] > 1:
        _, neighbor_indices = KDTree(points).query(queries, range(1, neighbor_count + 1))
        return neighbor_indices
    # In one dimension, the k nearest points are among the 2k points around the query's index in sorted order.
    order = np.argsort(points[:, 0])
    sorted_points = points[order, 0]
    window_size = min(2 * neighbor_count, len(points))
    window_starts = (np.searchsorted(sorted_points, queries) - neighbor_count).clip(0, len(points) - window_size)
    windows = window_starts + np.arange(window_size)
    distances = np.abs(sorted_points[windows] - queries)
    nearest_offsets = distances.argpartition(neighbor_count - 1, axis=1)[:, :neighbor_count]
    return order[np.take_along_axis(windows, nearest_offsets, axis=1)]
