"""Univariate imputation, which is the baseline for the other imputers."""

import numpy as np

from mfg_ops.impute.base import BaseImputer, get_masked_column_indices
from mfg_ops.impute.estimate import Estimate
from mfg_ops.preprocessing import BoolArray, FloatArray


class MedianImputer(BaseImputer):
    """Impute the median of a numeric column and the most frequent category of a categorical column.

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
    statistics_ : list of ndarray
        The encoded median or the category frequencies of each column. `BaseImputer` lists the other attributes.

    Examples
    --------
    >>> import pandas as pd
    >>> from mfg_ops.impute import MedianImputer
    >>> frame = pd.DataFrame({"heat": [1.0, 2.0, 9.0, None], "line": ["a", None, "a", "b"]})
    >>> MedianImputer().fit_transform(frame).to_dict("list")
    {'heat': [1.0, 2.0, 9.0, 2.0], 'line': ['a', 'a', 'a', 'b']}
    """

    max_rows = 1_000_000

    def _fit_encoded(self, encoded: FloatArray) -> None:
        self.statistics_: list[FloatArray] = []
        for column, category_count in zip(encoded.T, self.encoder_.category_counts, strict=True):
            observed = column[~np.isnan(column)]
            if category_count:
                self.statistics_.append(np.bincount(observed.astype(int), minlength=category_count) / len(observed))
            else:
                self.statistics_.append(np.median(observed, keepdims=True))

    def _estimate_missing(self, encoded: FloatArray, target_mask: BoolArray) -> dict[int, Estimate]:
        cell_counts = target_mask.sum(axis=0)
        return {
            index: Estimate(np.tile(self.statistics_[index], (cell_counts[index], 1)))
            for index in get_masked_column_indices(target_mask)
        }
