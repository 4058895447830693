"""Imputation by a multivariate normal distribution, which the classifiers and samplers use for preprocessing."""

from typing import Any

import numpy as np
import pandas as pd

from mfg_ops.impute.base import BaseImputer, get_masked_column_indices
from mfg_ops.impute.estimate import Estimate, normalize_probabilities
from mfg_ops.impute.extreme_values import mask_extreme_values
from mfg_ops.preprocessing import BoolArray, FloatArray, Gaussian


class GaussianImputer(BaseImputer):
    """Impute the conditional mean under one multivariate normal distribution of all columns.

    The distribution is fitted by expectation-maximization, with categorical columns one-hot encoded. The fitted
    model is a mean vector and a covariance matrix, so it is small enough to store with a classifier.

    Parameters
    ----------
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
        The distribution of the design matrix. `BaseImputer` lists the other attributes.

    Examples
    --------
    >>> import pandas as pd
    >>> from mfg_ops.impute import GaussianImputer
    >>> frame = pd.DataFrame({"heat": [10.0, 20.0, 30.0] * 10, "power": [1.0, 2.0, 3.0] * 10})
    >>> frame.loc[2, "power"] = None
    >>> imputed = GaussianImputer(random_state=0).fit_transform(frame)
    >>> float(imputed.loc[2, "power"])
    3.0
    """

    max_rows = 50_000

    def build_design_matrix(self, X: Any) -> FloatArray:
        """Convert rows to a complete numeric matrix.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The rows to convert.

        Returns
        -------
        design_matrix : ndarray of shape (n_samples, n_design_columns)
            Standardized numeric columns and one-hot encoded categorical columns. Missing values, unseen
            categories and numbers of magnitude above 1e37 are replaced by their conditional means.
        """
        return self.build_design_matrix_with_mask(X)[0]

    def build_design_matrix_with_mask(self, X: Any) -> tuple[FloatArray, BoolArray]:
        """Convert rows as `build_design_matrix` does, and report which cells were replaced.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The rows to convert.

        Returns
        -------
        design_matrix : ndarray of shape (n_samples, n_design_columns)
        imputed_mask : ndarray of shape (n_samples, n_columns)
            The replaced cells, in the columns of `encoder_`.
        """
        frame = mask_extreme_values(self._validate_input(X, reset=False))
        encoded, _ = self._encode_frame(frame)
        design_matrix, _ = self.gaussian_.impute(self.encoder_.build_design_matrix(encoded))
        return design_matrix, np.isnan(encoded)

    def decode_design_matrix(self, design_matrix: FloatArray) -> pd.DataFrame:
        """Convert a design matrix, such as the output of an oversampler, to the nearest rows of valid values.

        Parameters
        ----------
        design_matrix : ndarray of shape (n_samples, n_design_columns)
            Rows in the format of `build_design_matrix`.

        Returns
        -------
        frame : DataFrame
            The rows in their original units, with the columns `input_columns`.
        """
        decoded = self.encoder_.decode_design_matrix(design_matrix)
        columns = {name: column.to_numpy() for name, column in decoded.items()}
        for name, constraints in self.constraints_.items():
            columns[name] = constraints.round_to_valid(columns[name])
        for group in self.one_hot_groups_:
            for code, member in enumerate(group.members):
                columns[member] = (columns[group.name] == code).astype(int)
        return pd.DataFrame({name: columns[name] for name in self.input_columns})

    def project_to_valid_values(self, design_matrix: FloatArray) -> FloatArray:
        """Replace each row of a design matrix with the nearest row of valid values.

        Parameters
        ----------
        design_matrix : ndarray of shape (n_samples, n_design_columns)
            Rows in the format of `build_design_matrix`.

        Returns
        -------
        projected : ndarray of shape (n_samples, n_design_columns)
            The rows with exact one-hot categories, and with numbers that satisfy `constraints_`.
        """
        return self.build_design_matrix(self.decode_design_matrix(design_matrix))

    def _fit_encoded(self, encoded: FloatArray) -> None:
        self.gaussian_ = Gaussian.fit(self.encoder_.build_design_matrix(encoded))

    def _estimate_missing(self, encoded: FloatArray, target_mask: BoolArray) -> dict[int, Estimate]:
        completed, variance = self.gaussian_.impute(self.encoder_.build_design_matrix(encoded))
        source_indices = self.encoder_.source_column_indices
        category_counts = self.encoder_.category_counts
        estimates = {}
        for column_index in get_masked_column_indices(target_mask):
            cells = np.ix_(target_mask[:, column_index], source_indices == column_index)
            mean = completed[cells]
            if category_counts[column_index]:
                mean = normalize_probabilities(mean)
            estimates[column_index] = Estimate(mean, np.sqrt(variance[cells][:, 0]))
        return estimates
