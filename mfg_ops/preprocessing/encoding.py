"""Encoders that convert frames with numeric, categorical and missing values to float matrices."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from mfg_ops.errors import DataError
from mfg_ops.preprocessing.arrays import FloatArray, IntArray, ObjectArray
from mfg_ops.preprocessing.frames import normalize_label, require_columns, to_float_array

MAX_CATEGORIES = 100  # A column with more distinct labels is an identifier or free text.
UNKNOWN_CATEGORY_CODE = -1  # The code of a label that was not in the training data.
SCALE_QUANTILE_LEVELS = np.array([0.01, 0.16, 0.5, 0.84, 0.99])

# These are results of pandas.api.types.infer_dtype.
NUMERIC_DTYPES = frozenset({"integer", "floating", "mixed-integer-float", "integer-na", "decimal"})
CATEGORICAL_DTYPES = frozenset({"categorical", "string", "boolean", "mixed", "mixed-integer"})


@dataclass(frozen=True)
class NumericEncoder:
    """Encodes the numeric column `name` as (value - center) / scale."""

    name: Hashable
    center: float
    scale: float

    @classmethod
    def from_column(cls, column: pd.Series) -> Self | None:
        """Fit an encoder to `column`, or return None if all its values are missing.

        The center is the median, and the scale is max((q84 - q16) / 2, min(std, q99 - q01)). Quantiles are used so
        that one outlier does not compress the other values below float32 resolution. If that scale is 0, the
        standard deviation is used, or 1 for a constant column.
        """
        values = to_float_array(column)
        values = np.sort(values[~np.isnan(values)])
        if not len(values):
            return None
        quantile_indices = (SCALE_QUANTILE_LEVELS * (len(values) - 1)).round().astype(int)
        q01, q16, median, q84, q99 = values[quantile_indices]
        # Round-off can give a constant column a nonzero standard deviation.
        std = values.std() if values[0] < values[-1] else 0
        robust_scale = max((q84 - q16) / 2, min(std, q99 - q01))
        return cls(column.name, float(median), float(robust_scale or std or 1))

    def encode(self, column: pd.Series) -> FloatArray:
        """Return the scaled values of `column`, with NaN for missing values."""
        return (to_float_array(column) - self.center) / self.scale

    def decode(self, encoded: FloatArray) -> FloatArray:
        """Convert scaled values to the column's original unit."""
        return encoded * self.scale + self.center


@dataclass(frozen=True)
class CategoricalEncoder:
    """Encodes the categorical column `name` as indices into `categories`.

    Labels are compared by `normalize_label`. `categories` holds the most frequent variant of each label.
    """

    name: Hashable
    categories: tuple[Any, ...]

    @classmethod
    def from_column(cls, column: pd.Series) -> Self | None:
        """Fit an encoder to `column`, or return None if it has no categories or more than MAX_CATEGORIES."""
        labels_by_key: dict[str, Any] = {}
        for label in column.dropna().astype(object).value_counts().index.tolist():
            key = normalize_label(label)
            if key:
                labels_by_key.setdefault(key, label)
            if len(labels_by_key) > MAX_CATEGORIES:
                return None
        if not labels_by_key:
            return None
        return cls(column.name, tuple(labels_by_key[key] for key in sorted(labels_by_key)))

    def encode(self, column: pd.Series) -> FloatArray:
        """Return category codes, with NaN for null or blank values and UNKNOWN_CATEGORY_CODE for new labels."""
        codes_by_key = {"": np.nan} | {normalize_label(label): code for code, label in enumerate(self.categories)}
        label_indices, unique_labels = pd.factorize(column)
        codes = [codes_by_key.get(normalize_label(label), UNKNOWN_CATEGORY_CODE) for label in unique_labels]
        # factorize gives null values the index -1, which selects the appended NaN.
        return np.array([*codes, np.nan])[label_indices]

    def decode(self, encoded: FloatArray) -> ObjectArray:
        """Convert category codes to labels."""
        return np.array(self.categories, dtype=object)[encoded.astype(int)]


@dataclass(frozen=True)
class TableEncoder:
    """Encodes the usable columns of a frame, which it selects by name.

    The encoded matrix has one column for each encoder in `columns`, with NaN for missing values. The design matrix is
    the encoded matrix with each categorical column one-hot encoded.
    """

    columns: tuple[NumericEncoder | CategoricalEncoder, ...]

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> Self:
        """Fit an encoder to each column of `frame`, except empty, datetime and free-text columns."""
        encoders = (_fit_column_encoder(frame[name]) for name in frame.columns)
        return cls(tuple(encoder for encoder in encoders if encoder is not None))

    @property
    def names(self) -> list[Hashable]:
        """The names of the encoded columns."""
        return [encoder.name for encoder in self.columns]

    @property
    def category_counts(self) -> IntArray:
        """The number of categories of each encoded column, which is 0 for a numeric column."""
        counts = [len(encoder.categories) if isinstance(encoder, CategoricalEncoder) else 0 for encoder in self.columns]
        return np.array(counts, dtype=int)

    @property
    def source_column_indices(self) -> IntArray:
        """For each column of the design matrix, the index of the encoded column that it comes from."""
        return np.repeat(np.arange(len(self.columns)), np.maximum(self.category_counts, 1))

    def encode(self, frame: pd.DataFrame) -> FloatArray:
        """Return the encoded matrix of `frame`, of shape (n_rows, n_columns)."""
        require_columns(frame, self.names)
        matrix = np.empty((len(frame), len(self.columns)), order="F")
        for column_index, encoder in enumerate(self.columns):
            matrix[:, column_index] = encoder.encode(frame[encoder.name])
        return matrix

    def encode_complete(self, frame: pd.DataFrame) -> FloatArray:
        """Return the encoded matrix of `frame`. Raise DataError if it has missing values."""
        matrix = self.encode(frame)
        incomplete_indices = np.flatnonzero(np.isnan(matrix).any(axis=0))
        if len(incomplete_indices):
            incomplete_names = ", ".join(str(self.columns[index].name) for index in incomplete_indices)
            raise DataError(
                f"There are missing values (NaN or inf) in {incomplete_names}. Impute them first with mfg_ops.impute."
            )
        return matrix

    def build_design_matrix(self, matrix: FloatArray) -> FloatArray:
        """One-hot encode the categorical columns of the encoded `matrix`.

        A missing category is NaN in all of its one-hot columns, and an unknown category is 0 in all of them.
        """
        source_indices = self.source_column_indices
        design_matrix = matrix[:, source_indices]
        is_one_hot = self.category_counts[source_indices] > 0
        category_codes = np.arange(len(source_indices)) - np.searchsorted(source_indices, source_indices)
        row_codes = design_matrix[:, is_one_hot]
        design_matrix[:, is_one_hot] = np.where(np.isnan(row_codes), np.nan, row_codes == category_codes[is_one_hot])
        return design_matrix

    def decode_design_matrix(self, design_matrix: FloatArray) -> pd.DataFrame:
        """Convert a design matrix to a frame. Each categorical cell gets the category with the largest value."""
        block_starts = np.flatnonzero(np.diff(self.source_column_indices)) + 1
        blocks = np.split(design_matrix, block_starts, axis=1)
        decoded_columns = {}
        for encoder, block in zip(self.columns, blocks, strict=True):
            if isinstance(encoder, CategoricalEncoder):
                categories = pd.Index(encoder.categories, dtype=object)
                decoded_columns[encoder.name] = pd.Categorical.from_codes(block.argmax(axis=1), categories)
            else:
                decoded_columns[encoder.name] = encoder.decode(block[:, 0])
        return pd.DataFrame(decoded_columns)


def _fit_column_encoder(column: pd.Series) -> NumericEncoder | CategoricalEncoder | None:
    """Fit the encoder for the inferred type of `column`, or return None if the column is not usable."""
    inferred_dtype = pd.api.types.infer_dtype(column, skipna=True)
    if inferred_dtype in NUMERIC_DTYPES:
        return NumericEncoder.from_column(column)
    if inferred_dtype in CATEGORICAL_DTYPES:
        return CategoricalEncoder.from_column(column)
    return None
