"""Feature scaling for S-MTS, which needs every feature as one number on a comparable scale."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from mfg_ops.preprocessing import FloatArray, IntArray

KNOT_COUNT = 64
VALUE_WEIGHT = 0.3  # With ranks alone, outliers would be indistinguishable from the other extreme values.
ARCSINH_SCALE = 3  # Values beyond this many encoded units are compressed.
MIN_CLASS_SIZE_FOR_RANKS = 3  # By rank, a smaller class would merge with the tail of another, however distant it is.
EXTRAPOLATION_RANGE = 1e9


@dataclass(frozen=True)
class RankScaler:
    """A piecewise linear transformation of each feature.

    Each element of `knots` has shape (2, n_knots), with inputs and outputs, or is None for the identity.
    """

    knots: tuple[FloatArray | None, ...]

    @classmethod
    def fit(cls, X: FloatArray, y: IntArray, category_counts: IntArray, scale_numeric: bool) -> Self:
        """Map categories to scores and, with `scale_numeric`, numeric features to approximate normal scores."""
        use_ranks = bool(np.bincount(y).min() >= MIN_CLASS_SIZE_FOR_RANKS)
        knots: list[FloatArray | None] = []
        for values, category_count in zip(X.T, category_counts, strict=True):
            if category_count:
                knots.append(_fit_category_knots(values.astype(int), category_count, y))
            elif scale_numeric:
                knots.append(_fit_numeric_knots(values, use_ranks))
            else:
                knots.append(None)
        return cls(tuple(knots))

    def select_features(self, feature_indices: IntArray) -> Self:
        """Return the scaler of the features at `feature_indices`, in that order."""
        return type(self)(tuple(self.knots[index] for index in feature_indices))

    def transform(self, X: FloatArray) -> FloatArray:
        scaled = X.copy(order="K")
        for index, feature_knots in enumerate(self.knots):
            if feature_knots is not None:
                inputs, outputs = feature_knots
                scaled[:, index] = np.interp(X[:, index], inputs, outputs)
        return scaled


def _fit_numeric_knots(values: FloatArray, use_ranks: bool) -> FloatArray:
    """Map quantiles to a weighted sum of their arcsinh and, with `use_ranks`, their normal scores.

    The result has unit variance, and is extrapolated with slope 1 outside the training range.
    """
    sorted_values = np.sort(values)
    inputs = np.unique(sorted_values[np.linspace(0, len(values) - 1, KNOT_COUNT).round().astype(int)])
    outputs = VALUE_WEIGHT * np.arcsinh(inputs / ARCSINH_SCALE) * ARCSINH_SCALE
    if use_ranks:
        rank_sums = np.searchsorted(sorted_values, inputs) + np.searchsorted(sorted_values, inputs, side="right")
        midrank_fractions = rank_sums / (2 * len(values))
        outputs += ndtri(0.01 + 0.98 * midrank_fractions)  # Limiting the range to 1%-99% bounds the normal scores.
    outputs /= np.interp(sorted_values, inputs, outputs).std() or 1
    return np.array(
        [np.r_[axis[0] - EXTRAPOLATION_RANGE, axis, axis[-1] + EXTRAPOLATION_RANGE] for axis in (inputs, outputs)]
    )


def _fit_category_knots(category_codes: IntArray, category_count: int, y: IntArray) -> FloatArray:
    """Map categories to the first axis of a correspondence analysis, which best separates the classes.

    An unknown category, which has the code -1, maps to 0.
    """
    contingency = np.zeros((category_count, y.max() + 1))
    np.add.at(contingency, (category_codes, y), 1)
    category_sizes = contingency.sum(axis=1)
    class_sizes = contingency.sum(axis=0)
    residuals = (contingency - np.outer(category_sizes, class_sizes) / len(y)) / np.sqrt(class_sizes.clip(min=1))
    first_axis = np.linalg.svd(residuals / np.sqrt(category_sizes + 1)[:, None], full_matrices=False).Vh[0]
    scores = residuals @ first_axis / (category_sizes + 1)
    scores /= scores[category_codes].std() or 1
    return np.array([np.arange(-1, category_count), [0, *scores]])
