"""The default imputer, and its selection of regressors by table size."""

import logging
from collections.abc import Hashable

import numpy as np

from mfg_ops.impute.auto.column_model import ColumnModel
from mfg_ops.impute.auto.exact_match import ExactMatchRegressor
from mfg_ops.impute.auto.gaussian_process import GaussianProcess
from mfg_ops.impute.auto.local_linear import LocalLinearRegressor
from mfg_ops.impute.auto.regressor import ColumnRegressor
from mfg_ops.impute.auto.trees import ExtraTreesRegressor, LightGBMRegressor
from mfg_ops.impute.base import BaseImputer, get_masked_column_indices
from mfg_ops.impute.estimate import Estimate
from mfg_ops.parallel import map_in_threads
from mfg_ops.preprocessing import BoolArray, FloatArray, Gaussian

logger = logging.getLogger(__name__)

MIN_ENSEMBLE_ROWS = 8  # Fewer rows cannot validate an ensemble, so only ridge regression is used.
MIN_REPORTED_WEIGHT = 0.05

# Tables above these sizes use regressors that are faster to fit.
LONG_TABLE_ROWS = 4_000
WIDE_TABLE_COLUMNS = 80
LARGE_TABLE_CELLS = 400_000

# Above this many columns, the effort for each column falls with the square root of their number, down to MIN_EFFORT.
FULL_EFFORT_COLUMNS = 10
MIN_EFFORT = 0.12
TREE_COUNT = 36
MIN_TREE_COUNT = 8
KERNEL_ROWS = 1_500
KERNEL_TUNING_ROWS = 192

MAX_PREDICTORS = 32
MAX_TRAINING_CELLS = 60_000_000  # The limit of training rows times predictors, summed over all columns.


class AutoImputer(BaseImputer):
    """Impute each column with an ensemble of regressors that is weighted by out-of-sample error.

    For each target column, the missing values of the predictors are first replaced by their conditional means under a
    multivariate normal distribution, without conditioning on the target. The target therefore does not leak into its
    predictors, and one pass is sufficient. Ridge regression, exact-match regression, extremely randomized trees, a
    Gaussian process and local linear regression then predict the target, and are weighted separately for each cell.
    Long tables add gradient boosting, and omit the slower regressors. A table with more columns uses fewer trees and
    rows for each.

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
        The distribution that completes the predictors. `BaseImputer` lists the other attributes.

    Examples
    --------
    >>> import pandas as pd
    >>> from mfg_ops.impute import AutoImputer
    >>> frame = pd.DataFrame({"heat": [10.0, 20.0, 30.0] * 10, "power": [1.0, 2.0, 3.0] * 10})
    >>> frame.loc[2, "power"] = None
    >>> imputed = AutoImputer(random_state=0).fit_transform(frame)
    >>> float(imputed.loc[2, "power"])
    3.0
    """

    max_rows = 100_000

    def describe_model(self, column: Hashable) -> str:
        """Describe the ensemble that imputes a column.

        Parameters
        ----------
        column : hashable
            The name of one of `input_columns`.

        Returns
        -------
        description : str
            The regressors whose mean weight is at least 5%, in descending order, such as "kernel 70%, linear 28%".
        """
        weights = self._get_column_model(self._get_column_index(column)).get_regressor_weights()
        ranking = sorted(((weight, name) for name, weight in weights.items()), reverse=True)
        return ", ".join(f"{name} {weight:.0%}" for weight, name in ranking if weight >= MIN_REPORTED_WEIGHT)

    def _fit_encoded(self, encoded: FloatArray) -> None:
        self._design_matrix = self.encoder_.build_design_matrix(encoded)
        self.gaussian_ = Gaussian.fit(self._design_matrix)
        self._column_models: dict[int, ColumnModel] = {}
        target_mask = np.isnan(encoded) & self._get_imputable_mask()
        map_in_threads(self._get_column_model, get_masked_column_indices(target_mask))

    def _estimate_missing(self, encoded: FloatArray, target_mask: BoolArray) -> dict[int, Estimate]:
        design_matrix = self.encoder_.build_design_matrix(encoded)

        def estimate_column(column_index: int) -> Estimate:
            return self._get_column_model(column_index).predict(design_matrix[target_mask[:, column_index]])

        column_indices = get_masked_column_indices(target_mask)
        return dict(zip(column_indices, map_in_threads(estimate_column, column_indices), strict=True))

    def _get_conformal_quantile(self, column_index: int) -> float:
        return self._get_column_model(column_index).conformal_quantile

    def _get_column_model(self, column_index: int) -> ColumnModel:
        """Return the model of a column. A column that was complete in `fit` has its model fitted on first use."""
        if column_index not in self._column_models:
            self._column_models[column_index] = self._fit_column_model(column_index)
        return self._column_models[column_index]

    def _fit_column_model(self, column_index: int) -> ColumnModel:
        """Fit the model of a column on the training rows in which it is observed."""
        column = self.encoder_.columns[column_index]
        column_count = len(self.encoder_.columns)
        is_categorical = bool(self.encoder_.category_counts[column_index])
        output_mask = self.encoder_.source_column_indices == column_index
        predictor_indices = self.gaussian_.select_correlated_columns(output_mask, MAX_PREDICTORS)

        is_missing = np.isnan(self._training_rows[:, column_index])
        max_training_rows = MAX_TRAINING_CELLS // (column_count * max(len(predictor_indices), 1))
        training_indices = np.flatnonzero(~is_missing)[:max_training_rows]
        regressors = _select_nonlinear_regressors(len(training_indices), column_count, is_categorical=is_categorical)

        logger.info("Fitting the imputation model of column %r on %d rows.", column.name, len(training_indices))
        model = ColumnModel(
            self.gaussian_, predictor_indices, np.flatnonzero(output_mask), regressors, is_categorical=is_categorical
        )
        return model.fit(self._design_matrix, training_indices, np.flatnonzero(is_missing), (self.seed_, column_index))


def _select_nonlinear_regressors(row_count: int, column_count: int, *, is_categorical: bool) -> list[ColumnRegressor]:
    """Select the regressors that join ridge regression. Only the table size decides, so results are reproducible."""
    if row_count < MIN_ENSEMBLE_ROWS or column_count == 1:
        return []
    effort = float(np.clip(np.sqrt(FULL_EFFORT_COLUMNS / column_count), MIN_EFFORT, 1))
    # The cost of the Gaussian process grows at least with the square of its rows.
    row_fraction = effort**0.5
    process = GaussianProcess(
        round(KERNEL_ROWS * row_fraction), round(KERNEL_TUNING_ROWS * row_fraction), is_approximate=True
    )
    if row_count <= LONG_TABLE_ROWS or column_count > WIDE_TABLE_COLUMNS:
        tree_count = max(round(TREE_COUNT * effort), MIN_TREE_COUNT)
        forest = ExtraTreesRegressor(tree_count, LONG_TABLE_ROWS)
        return [ExactMatchRegressor(effort), forest, process, LocalLinearRegressor(process, effort)]

    forest = ExtraTreesRegressor(tree_count=24, max_rows=20_000)
    if row_count * column_count > LARGE_TABLE_CELLS:
        return [forest] if is_categorical else [LightGBMRegressor()]
    if is_categorical:
        return [forest, process]
    return [forest, process, LightGBMRegressor()]
