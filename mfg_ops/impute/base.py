"""The base class of the imputers: input validation, encoding, decoding and prediction intervals."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterator, Mapping
from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils._set_output import _get_output_config
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from mfg_ops.errors import DataError
from mfg_ops.impute.cells import ImputedCells, build_cell_frame
from mfg_ops.impute.estimate import Estimate, compute_conformal_quantile
from mfg_ops.impute.extreme_values import find_extreme_values, mask_extreme_values
from mfg_ops.impute.one_hot import find_one_hot_groups
from mfg_ops.parallel import limit_blas_threads
from mfg_ops.preprocessing import (
    UNKNOWN_CATEGORY_CODE,
    BoolArray,
    CategoricalEncoder,
    FloatArray,
    NumericEncoder,
    ObjectArray,
    Sentinels,
    TableEncoder,
    ValueConstraints,
    mask_sentinels,
    require_columns,
    sample_validation_mask,
    to_float_array,
    to_frame,
)

logger = logging.getLogger(__name__)

type Bounds = Mapping[Any, tuple[float | None, float | None]]

CLIP_Z_SCORE = 30  # Encoded numeric values are clipped to this magnitude, which limits the influence of outliers.
ROW_BATCH_SIZE = 100_000
SPARSE_COLUMN_DIVISOR = 20  # A subsample has at least `max_rows // 20` observed values of each column, if they exist.


class BaseImputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator, ABC):
    """Base class of the imputers. A subclass implements `_fit_encoded` and `_estimate_missing`.

    Nulls, infinities, blank strings and the `missing` sentinels are missing values. Observed values are returned
    unchanged. An imputed value satisfies the range and the resolution of the observed values of its column. The
    columns of a DataFrame are matched by name, so their order can differ from the order in `fit`.

    A number whose magnitude exceeds 1e37 is returned unchanged, and is not used for fitting or as a predictor.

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
    column_names_ : list
        The names of all columns passed to `fit`.
    skipped_columns_ : list
        The columns that are neither predictors nor imputed: empty columns, timestamps and free text.
    one_hot_groups_ : list of OneHotGroup
        The groups of binary columns that are imputed as one categorical column.
    encoder_ : TableEncoder
        The encoder of the remaining columns, in which each one-hot group is one column.
    constraints_ : dict of column name to ValueConstraints
        The valid values of each numeric column.
    seed_ : int
        The seed derived from `random_state`.
    """

    max_rows: ClassVar[int]  # A table with more rows is subsampled for training.

    def __init__(
        self,
        *,
        missing: Sentinels = (),
        bounds: Bounds | None = None,
        never_fill: Collection[Hashable] = (),
        random_state: int | None = None,
    ) -> None:
        self.missing = missing
        self.bounds = bounds
        self.never_fill = never_fill
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags

    @abstractmethod
    def _fit_encoded(self, encoded: FloatArray) -> None:
        """Fit the model on shuffled rows of shape (n_rows, n_columns).

        Missing values are NaN, and every column has at least one observed value.
        """

    @abstractmethod
    def _estimate_missing(self, encoded: FloatArray, target_mask: BoolArray) -> dict[int, Estimate]:
        """Estimate the cells of `encoded` where `target_mask` is true. Both have shape (n_rows, n_columns).

        The result maps the index of each column with such cells to their estimates, in row order.
        """

    @limit_blas_threads
    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the imputer.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The training rows. Missing values and string columns are allowed.
        y : None
            Ignored.

        Returns
        -------
        self : object
            The fitted imputer.

        Raises
        ------
        DataError
            If `bounds` or `never_fill` names a column that is not in `X`, or `bounds` names a categorical column.
        """
        frame = mask_extreme_values(self._validate_input(X, reset=True))
        require_columns(frame, [*(self.bounds or {}), *self.never_fill])
        logger.info("Fitting %s on %d rows and %d columns.", type(self).__name__, *frame.shape)
        self.column_names_ = list(frame.columns)
        self.one_hot_groups_ = find_one_hot_groups(frame)
        collapsed = self._collapse_one_hot_groups(frame)
        self.encoder_ = TableEncoder.from_frame(collapsed)
        self.skipped_columns_ = [name for name in collapsed.columns if name not in self.encoder_.names]
        self.constraints_ = self._build_constraints(frame)

        rng = np.random.default_rng(self.random_state)
        self.seed_ = int(rng.integers(2**31))
        self._training_rows = _sample_training_rows(self._encode_frame(frame)[0], self.max_rows, rng)
        self._conformal_quantiles: dict[int, float] = {}
        if self.encoder_.columns:
            self._fit_encoded(self._training_rows)
        return self

    @limit_blas_threads
    def transform(self, X: Any) -> pd.DataFrame | NDArray[Any]:
        """Impute the missing values of `X`.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The rows to impute. A DataFrame must contain `input_columns`.

        Returns
        -------
        X_imputed : DataFrame or ndarray of shape (n_samples, n_features)
            A copy of `X` with imputed values. It is a DataFrame with the index and columns of `X` if the columns are
            matched by name, and an array if they are matched by position, as for array input. If `set_output` selects
            a container, the columns are those passed to `fit`, in that order.

        Raises
        ------
        DataError
            If a required column is absent, or a numeric column contains text.
        """
        frame = self._validate_input(X, reset=False)
        imputed = frame.copy()
        for cells in self._iter_imputed_cells(frame, with_intervals=False):
            imputed[cells.column] = cells.assign_to(imputed[cells.column])
        if _get_output_config("transform", self)["dense"] != "default":
            # scikit-learn assigns `get_feature_names_out()` by position, which would mislabel reordered columns.
            require_columns(imputed, self.column_names_)
            return imputed[self.column_names_]
        if self._is_matched_by_position(X):
            return imputed.to_numpy(copy=True)
        return imputed

    @limit_blas_threads
    def fills(self, X: Any) -> pd.DataFrame:
        """List the imputed cells of `X` with their uncertainty.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The rows to impute.

        Returns
        -------
        cells : DataFrame
            One row for each imputed cell, with its `row` label, `column` and `value`. A numeric value has a 90%
            prediction interval from `lower` to `upper`. A category has a `probability`.
        """
        frame = self._validate_input(X, reset=False)
        return build_cell_frame(self._iter_imputed_cells(frame, with_intervals=True), frame.index)

    def describe_model(self, column: Hashable) -> str:
        """Describe the model that imputes a column.

        Parameters
        ----------
        column : hashable
            The name of one of `input_columns`.

        Returns
        -------
        description : str
            The name of the imputation method.
        """
        return type(self).__name__.removesuffix("Imputer")

    @property
    def input_columns(self) -> list[Hashable]:
        """The names of the columns that the model uses, which `transform` requires."""
        group_members = {group.name: group.members for group in self.one_hot_groups_}
        return [member for name in self.encoder_.names for member in group_members.get(str(name), [name])]

    @property
    def n_features_in_(self) -> int:
        """The number of columns passed to `fit`."""
        return len(self.column_names_)

    @property
    def feature_names_in_(self) -> ObjectArray:
        """The names of the columns passed to `fit`. As in scikit-learn, it exists only if all names are strings."""
        if not all(isinstance(name, str) for name in self.column_names_):
            raise AttributeError("feature_names_in_ is defined only if all column names passed to fit are strings.")
        return np.array(self.column_names_, dtype=object)

    def _validate_input(self, X: Any, *, reset: bool) -> pd.DataFrame:
        """Return `X` as a frame whose sentinels are null. If `reset` is false, check it against the fitted columns."""
        if not reset:
            check_is_fitted(self)
        if not isinstance(X, pd.DataFrame):
            X = check_array(X, dtype=None, ensure_all_finite=False, estimator=self)
        frame = to_frame(X)
        if not reset:
            if self._is_matched_by_position(X):
                validate_data(self, X, reset=False, skip_check_array=True)
                frame = frame.set_axis(self.column_names_, axis=1)
            require_columns(frame, self.input_columns)
        return mask_sentinels(frame, self.missing)

    def _is_matched_by_position(self, X: Any) -> bool:
        """Return whether `X` is an array, or has string column names although the training data had only indices."""
        if not isinstance(X, pd.DataFrame):
            return True
        return X.columns.inferred_type == "string" and pd.api.types.infer_dtype(self.column_names_) == "integer"

    def _build_constraints(self, frame: pd.DataFrame) -> dict[Hashable, ValueConstraints]:
        """Infer the valid values of each numeric column of `frame`, and restrict them to `bounds`."""
        constraints = {
            column.name: ValueConstraints.from_values(to_float_array(frame[column.name]))
            for column in self.encoder_.columns
            if isinstance(column, NumericEncoder)
        }
        for name, bounds in (self.bounds or {}).items():
            if name in constraints:
                constraints[name] = constraints[name].restrict_to_bounds(*bounds)
            elif name in self.encoder_.names:
                raise DataError(
                    f'bounds has the entry {bounds} for column "{name}", which is categorical. '
                    "Remove the entry: bounds apply only to numeric columns."
                )
        return constraints

    def _collapse_one_hot_groups(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Replace the columns of each one-hot group with one categorical column."""
        for group in self.one_hot_groups_:
            categories = group.to_categorical(frame)
            frame = frame.drop(columns=list(group.members)).assign(**{group.name: categories})
        return frame

    def _encode_frame(self, frame: pd.DataFrame) -> tuple[FloatArray, BoolArray]:
        """Return the encoded rows and the mask of their missing values, both of shape (n_rows, n_columns).

        A category that `fit` did not see is NaN in the encoded rows, because the model cannot use it as a predictor.
        It is not missing, so it is not imputed.
        """
        is_categorical = self.encoder_.category_counts > 0
        limits = np.where(is_categorical, np.inf, CLIP_Z_SCORE)
        encoded = self.encoder_.encode(self._collapse_one_hot_groups(frame)).clip(-limits, limits)
        missing_mask = np.isnan(encoded)
        encoded[(encoded == UNKNOWN_CATEGORY_CODE) & is_categorical] = np.nan
        return encoded, missing_mask

    def _get_imputable_mask(self) -> BoolArray:
        """Return the mask of the encoded columns that are not in `never_fill`."""
        return np.array([name not in self.never_fill for name in self.encoder_.names], dtype=bool)

    def _get_column_index(self, name: Hashable) -> int:
        """Return the index of the encoded column that represents the input column `name`."""
        for group in self.one_hot_groups_:
            if name in group.members:
                return self.encoder_.names.index(group.name)
        return self.encoder_.names.index(name)

    def _iter_imputed_cells(self, frame: pd.DataFrame, *, with_intervals: bool) -> Iterator[ImputedCells]:
        """Yield the imputed cells of `frame`, by batch of rows and then by column."""
        for start in range(0, len(frame), ROW_BATCH_SIZE):
            batch = frame.iloc[start : start + ROW_BATCH_SIZE]
            extreme_mask = find_extreme_values(batch)
            for cells in self._impute_batch(mask_extreme_values(batch), with_intervals=with_intervals):
                if cells.column in extreme_mask:
                    cells = cells.exclude_rows(extreme_mask[cells.column].to_numpy())
                if len(cells.row_indices) and cells.column not in self.never_fill:
                    yield replace(cells, row_indices=start + cells.row_indices)
            if len(frame) > ROW_BATCH_SIZE:
                logger.info("Imputed %d of %d rows.", start + len(batch), len(frame))

    def _impute_batch(self, batch: pd.DataFrame, *, with_intervals: bool) -> Iterator[ImputedCells]:
        """Yield the imputed cells of each incomplete column of `batch`."""
        encoded, missing_mask = self._encode_frame(batch)
        target_mask = missing_mask & self._get_imputable_mask()
        is_incomplete = target_mask.any(axis=1)
        estimates = {}
        if is_incomplete.any():
            estimates = self._estimate_missing(encoded[is_incomplete], target_mask[is_incomplete])

        groups = {group.name: group for group in self.one_hot_groups_}
        for column_index, column in enumerate(self.encoder_.columns):
            row_indices = np.flatnonzero(target_mask[:, column_index])
            estimate = estimates.get(column_index)
            if isinstance(column, CategoricalEncoder) and column.name in groups:
                group = groups[str(column.name)]
                probabilities = np.zeros((len(batch), group.category_count))
                if estimate is not None:
                    probabilities[np.ix_(row_indices, column.categories)] = estimate.mean
                yield from group.impute_members(batch, probabilities)
            elif estimate is None:
                continue
            elif isinstance(column, CategoricalEncoder):
                categories = column.decode(estimate.mean.argmax(axis=1).astype(float))
                yield ImputedCells(column.name, row_indices, categories, probability=estimate.mean.max(axis=1))
            else:
                mean = estimate.mean[:, 0]
                cells = ImputedCells(column.name, row_indices, self._decode_numeric(column, mean))
                if with_intervals:
                    half_width = self._get_conformal_quantile(column_index) * estimate.error_scale
                    lower = self._decode_numeric(column, mean - half_width)
                    upper = self._decode_numeric(column, mean + half_width)
                    cells = replace(cells, lower=lower, upper=upper)
                yield cells

    def _decode_numeric(self, column: NumericEncoder, encoded_values: FloatArray) -> FloatArray:
        """Convert encoded values to the nearest valid values of `column`."""
        return self.constraints_[column.name].round_to_valid(column.decode(encoded_values))

    def _get_conformal_quantile(self, column_index: int) -> float:
        """Return the interval half-width of a numeric column, in units of `Estimate.error_scale`."""
        if not self._conformal_quantiles:
            self._conformal_quantiles = self._calibrate_intervals()
        return self._conformal_quantiles.get(column_index, np.inf)

    def _calibrate_intervals(self) -> dict[int, float]:
        """Refit a copy with some observed cells masked, and return each numeric column's conformal quantile."""
        logger.info("Calibrating the prediction intervals of %s.", type(self).__name__)
        validation_mask = sample_validation_mask(~np.isnan(self._training_rows), self.seed_)
        validation_mask &= (self.encoder_.category_counts == 0) & self._get_imputable_mask()
        masked_rows = np.where(validation_mask, np.nan, self._training_rows)
        calibration_imputer = copy(self)
        calibration_imputer._training_rows = masked_rows
        calibration_imputer._fit_encoded(masked_rows)
        return {
            index: compute_conformal_quantile(self._training_rows[validation_mask[:, index], index], estimate)
            for index, estimate in calibration_imputer._estimate_missing(masked_rows, validation_mask).items()
        }


def get_masked_column_indices(mask: BoolArray) -> list[int]:
    """Return the indices of the columns in which `mask`, of shape (n_rows, n_columns), has a true value."""
    return np.flatnonzero(mask.any(axis=0)).tolist()


def _sample_training_rows(encoded: FloatArray, max_rows: int, rng: np.random.Generator) -> FloatArray:
    """Return up to `max_rows` shuffled rows, plus rows that keep rarely observed columns represented."""
    order = rng.permutation(len(encoded))
    is_selected = np.arange(len(encoded)) < max_rows
    if len(encoded) > max_rows:
        for is_observed in ~np.isnan(encoded.T):
            is_selected[np.flatnonzero(is_observed[order])[: max_rows // SPARSE_COLUMN_DIVISOR]] = True
    return encoded[order[is_selected]]
