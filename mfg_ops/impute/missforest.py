"""MissForest: iterative imputation with one random forest for each column."""

import logging
from collections.abc import Collection, Hashable

import numpy as np

from mfg_ops.impute.base import BaseImputer, Bounds, get_masked_column_indices
from mfg_ops.impute.estimate import Estimate
from mfg_ops.preprocessing import BoolArray, FloatArray, Forest, Gaussian, Sentinels, draw_bootstrap_counts, hash_rows

logger = logging.getLogger(__name__)

MIN_ERROR_SCALE = 0.05  # The error is not zero even if all trees agree.
NUMERIC_MAX_FEATURES = (1.0, 0.25)  # `max_features` of the trees with even and with odd indices.
# A cell lacks an important predictor if its conditional variance exceeds this multiple of the variance that it would
# have as the only missing value of its row.
VARIANCE_RATIO_THRESHOLD = 1.5


class MissForestImputer(BaseImputer):
    """Impute each column with a random forest on the other columns, in repeated rounds.

    Each round visits the columns in ascending order of their missing-value counts. Training stops when the imputed
    values change more than in the previous round, and the previous round is kept. `transform` applies the kept
    forests for the same number of rounds.

    For a numeric column, half of the trees consider all predictors at each split. They are the most accurate when the
    important predictors are observed, so only they are used in that case. Otherwise the other half, which consider a
    quarter of the predictors, are included.

    Parameters
    ----------
    n_trees : int, default=100
        The number of trees in each forest.
    max_rounds : int, default=10
        The maximum number of rounds.
    settled : float, default=0.5
        Convergence tolerance. Training also stops when a round's change exceeds this fraction of the previous
        round's, because the remaining change is the sampling noise of the forests. 1 gives the paper's rule.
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
    n_rounds_ : int
        The number of rounds that were kept.
    gaussian_ : Gaussian
        The distribution that provides the initial values. `BaseImputer` lists the other attributes.

    Notes
    -----
    The paper initializes missing values with the column mean. This class uses the conditional normal mean, because
    two missing values in strongly correlated columns would predict each other and stay near the column mean.

    References
    ----------
    Bae, Choi and Bae (2025), doi:10.11627/jksie.2025.48.4.129.

    Examples
    --------
    >>> import pandas as pd
    >>> from mfg_ops.impute import MissForestImputer
    >>> frame = pd.DataFrame({"heat": [10.0, 20.0, 30.0] * 10, "power": [1.0, 2.0, 3.0] * 10})
    >>> frame.loc[2, "power"] = None
    >>> imputed = MissForestImputer(n_trees=10, random_state=0).fit_transform(frame)
    >>> float(imputed.loc[2, "power"])
    3.0
    """

    max_rows = 5_000

    def __init__(
        self,
        n_trees: int = 100,
        max_rounds: int = 10,
        settled: float = 0.5,
        *,
        missing: Sentinels = (),
        bounds: Bounds | None = None,
        never_fill: Collection[Hashable] = (),
        random_state: int | None = None,
    ) -> None:
        super().__init__(missing=missing, bounds=bounds, never_fill=never_fill, random_state=random_state)
        self.n_trees = n_trees
        self.max_rounds = max_rounds
        self.settled = settled

    def _fit_encoded(self, encoded: FloatArray) -> None:
        design_matrix = self.encoder_.build_design_matrix(encoded)
        missing_mask = np.isnan(encoded)
        self.gaussian_ = Gaussian.fit(design_matrix)
        self._completed_rows, uncertain_mask = self._initialize_missing(design_matrix)
        self._forests: dict[int, Forest] = {}
        self.n_rounds_ = 1
        if not missing_mask.any():
            return

        previous_change = np.full(2, np.inf)
        for round_index in range(self.max_rounds):
            completed = self._completed_rows.copy()
            forests = {}
            for index in _sort_incomplete_columns(missing_mask):
                forests[index] = self._fit_forest(completed, index, round_index)
                self._update_column(completed, uncertain_mask, missing_mask[:, index], index, forests[index])
            change = self._compute_change(self._completed_rows, completed)
            logger.info("Finished MissForest round %d: squared change %.4g.", round_index + 1, change.sum())
            if (change >= previous_change).all():
                break
            self._completed_rows = completed
            self._forests = forests
            self.n_rounds_ = round_index + 1
            if change.sum() > self.settled * previous_change.sum():
                break
            previous_change = change

    def _estimate_missing(self, encoded: FloatArray, target_mask: BoolArray) -> dict[int, Estimate]:
        missing_mask = np.isnan(encoded)
        completed, uncertain_mask = self._initialize_missing(self.encoder_.build_design_matrix(encoded))

        # A training row starts from its result in `fit`, so it needs only the final round.
        index_by_hash = {row_hash: index for index, row_hash in enumerate(hash_rows(self._training_rows))}
        training_indices = np.array([index_by_hash.get(row_hash, -1) for row_hash in hash_rows(encoded)], dtype=int)
        is_training_row = training_indices >= 0
        completed[is_training_row] = self._completed_rows[training_indices[is_training_row]]

        # Forests are large, so a column that was complete in `fit` gets one only when it has a missing value.
        column_order = _sort_incomplete_columns(missing_mask)
        for index in column_order:
            if index not in self._forests:
                self._forests[index] = self._fit_forest(self._completed_rows, index, round_index=0)

        needs_iteration = (missing_mask.sum(axis=1) > 1) & ~is_training_row
        for _ in range(self.n_rounds_ - 1):
            for index in column_order:
                row_mask = missing_mask[:, index] & needs_iteration
                self._update_column(completed, uncertain_mask, row_mask, index, self._forests[index])

        estimates = {}
        for index in column_order:
            row_mask = missing_mask[:, index]
            mean, std = self._update_column(completed, uncertain_mask, row_mask, index, self._forests[index])
            is_target = target_mask[row_mask, index]
            if is_target.any():
                estimates[index] = Estimate(mean[is_target], MIN_ERROR_SCALE + std[is_target])
        return estimates

    def _initialize_missing(self, design_matrix: FloatArray) -> tuple[FloatArray, BoolArray]:
        """Return the conditional-mean completion, and the mask of the cells that lack an important predictor."""
        completed, variance = self.gaussian_.impute(design_matrix)
        return completed, variance > VARIANCE_RATIO_THRESHOLD * self.gaussian_.residual_variance

    def _fit_forest(self, completed: FloatArray, column_index: int, round_index: int) -> Forest:
        """Fit the forest of a column on the rows of `completed` in which that column is observed."""
        observed_rows = completed[~np.isnan(self._training_rows[:, column_index])]
        output_mask = self.encoder_.source_column_indices == column_index
        seed = (self.seed_, column_index, round_index)
        max_features = ["sqrt"] if self.encoder_.category_counts[column_index] else NUMERIC_MAX_FEATURES
        sample_weights = draw_bootstrap_counts(self.n_trees, len(observed_rows), seed)
        X = np.where(output_mask, 0, observed_rows)
        return Forest.fit(X, observed_rows[:, output_mask], sample_weights, seed, max_features)

    def _update_column(
        self, completed: FloatArray, uncertain_mask: BoolArray, row_mask: BoolArray, column_index: int, forest: Forest
    ) -> tuple[FloatArray, FloatArray]:
        """Write the predictions of `forest` to the rows `row_mask` of `completed`, in place.

        Returns the mean, of shape (n_selected_rows, n_outputs), and the standard deviation over the trees.
        """
        output_mask = self.encoder_.source_column_indices == column_index
        cells = np.ix_(row_mask, output_mask)
        is_even_tree = np.arange(self.n_trees)[:, None] % 2 == 0
        tree_mask = is_even_tree | uncertain_mask[cells].any(axis=1)
        mean, std = forest.predict_with_std(np.where(output_mask, 0, completed[row_mask]), tree_mask)
        if self.encoder_.category_counts[column_index]:
            completed[cells] = np.eye(output_mask.sum())[mean.argmax(axis=1)]
        else:
            completed[cells] = mean
        return mean, std

    def _compute_change(self, previous: FloatArray, current: FloatArray) -> FloatArray:
        """Return the sum of squared differences over the numeric columns and over the categorical columns."""
        is_categorical = self.encoder_.category_counts[self.encoder_.source_column_indices] > 0
        return np.bincount(is_categorical, weights=np.square(current - previous).sum(axis=0), minlength=2)


def _sort_incomplete_columns(missing_mask: BoolArray) -> list[int]:
    """Return the indices of the incomplete columns in ascending order of their missing-value counts."""
    missing_counts = missing_mask.sum(axis=0)
    return sorted(get_masked_column_indices(missing_mask), key=lambda index: missing_counts[index])
