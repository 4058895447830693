"""The choice of the validation scheme, and the detection of serial dependence in the order of the rows."""

from enum import StrEnum

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mfg_ops.preprocessing import FloatArray, IntArray, TableEncoder, compute_autocorrelation

LAG_WINDOWS = np.array([1, 4, 16, 64])  # The autocorrelation is averaged over the lags from 1 to each of these.
MIN_ROWS = 50  # With fewer rows, the autocorrelation is mostly noise.
MIN_LABEL_Z_SCORE = 2.5
MIN_FEATURE_Z_SCORE = 4.5  # It is higher because a table may have hundreds of features.
MIN_FEATURE_CORRELATION = 0.1
MAX_LABEL_ROWS = 100_000
MAX_FEATURE_ROWS = 5_000
MAX_ENCODED_MAGNITUDE = 3  # Encoded values are clipped, so that outliers do not hide the dependence.
MIN_SORTED_FRACTION = 2 / 3  # of each class. Rows that were appended to a sorted table make up the remainder.


class ValidationScheme(StrEnum):
    """How the rows are divided into training rows and test rows."""

    TIME = "time"
    ROW_ORDER = "row_order"
    CLASS_BLOCKS = "class_blocks"
    RANDOM = "random"

    @property
    def is_ordered(self) -> bool:
        """Whether the test rows follow the training rows, and so form a time series."""
        return self in (ValidationScheme.TIME, ValidationScheme.ROW_ORDER)

    @property
    def description(self) -> str:
        """A phrase for the model card."""
        return {
            ValidationScheme.TIME: "forward in time (rolling origin)",
            ValidationScheme.ROW_ORDER: "contiguous blocks, forward in key order",
            ValidationScheme.CLASS_BLOCKS: "contiguous blocks of each class, because the table is sorted by class",
            ValidationScheme.RANDOM: "random folds",
        }[self]


def choose_validation_scheme(
    validation: str, features: pd.DataFrame, y: ArrayLike, has_times: bool
) -> ValidationScheme:
    """Return the scheme for a table whose rows are in key order.

    Parameters
    ----------
    validation : {"auto", "time", "random"} or ValidationScheme
        Without times, "auto" holds out contiguous blocks if the rows are serially dependent, and "time" always does.
    features : DataFrame of shape (n_rows, n_features)
        The raw features.
    y : array-like of shape (n_rows,)
        Class labels or, if the data type is float, a numeric target.
    has_times : bool
        Whether each row has a time.
    """
    if validation not in ("auto", *ValidationScheme):
        raise ValueError(f"validation must be 'auto', 'time' or 'random'; got {validation!r}.")
    if validation not in ("auto", "time"):
        return ValidationScheme(validation)
    if has_times:
        return ValidationScheme.TIME
    target = np.asarray(y)
    class_codes = None if target.dtype.kind == "f" else pd.factorize(target)[0]
    if validation == "auto" and not _is_serially_dependent(features, target, class_codes):
        return ValidationScheme.RANDOM
    if class_codes is not None and _is_sorted_by_class(class_codes):
        return ValidationScheme.CLASS_BLOCKS
    return ValidationScheme.ROW_ORDER


def assign_class_blocks(group_ids: IntArray, y: IntArray, block_count: int) -> IntArray:
    """Cut each class into `block_count` contiguous parts, and return each row's part. A group follows its first row."""
    rows_by_class = pd.Series(y).groupby(y)
    block_indices = rows_by_class.cumcount() * block_count // rows_by_class.transform("size")
    return block_indices.groupby(group_ids).transform("first").to_numpy()


def _is_serially_dependent(features: pd.DataFrame, target: FloatArray, class_codes: IntArray | None) -> bool:
    """Return whether neighboring rows have both similar labels and similar features.

    A random split leaks only under both conditions: a model must recognize a row's neighbors by their features, and
    their labels must tell it something.
    """
    if len(target) < MIN_ROWS:
        return False
    if class_codes is None:
        label_series = pd.Series(target[-MAX_LABEL_ROWS:]).rank().to_numpy()
    else:
        label_series = _sample_label_indicators(class_codes)
    if not _has_autocorrelation(label_series, MIN_LABEL_Z_SCORE, min_correlation=0):
        return False

    sample = features.iloc[-MAX_FEATURE_ROWS:]
    encoder = TableEncoder.from_frame(sample)
    if not encoder.columns:
        return False
    design = encoder.build_design_matrix(encoder.encode(sample)).clip(-MAX_ENCODED_MAGNITUDE, MAX_ENCODED_MAGNITUDE)
    if class_codes is not None:
        # Otherwise any predictive feature of a table that is sorted by class would look dependent.
        design -= pd.DataFrame(design).groupby(class_codes[-MAX_FEATURE_ROWS:]).transform("mean").to_numpy()
    return _has_autocorrelation(design, MIN_FEATURE_Z_SCORE, MIN_FEATURE_CORRELATION)


def _sample_label_indicators(class_codes: IntArray) -> FloatArray:
    """Return one indicator column for each class, for at most `MAX_LABEL_ROWS` evenly spaced rows."""
    stride = -(-len(class_codes) // MAX_LABEL_ROWS)
    return np.eye(class_codes.max() + 1)[class_codes[::stride]]


def _has_autocorrelation(values: FloatArray, min_z_score: float, min_correlation: float) -> bool:
    """Return whether any column's mean autocorrelation over one of `LAG_WINDOWS` is significant and large enough."""
    row_count = len(values)
    windows = LAG_WINDOWS[row_count // 4 > LAG_WINDOWS]
    mean_correlations = compute_autocorrelation(values)[1:].cumsum(axis=0)[windows - 1] / windows[:, None]
    # For independent rows, the autocorrelations are independent and have the variance 1 / row_count.
    z_scores = mean_correlations * np.sqrt(row_count * windows[:, None])
    return bool(((z_scores > min_z_score) & (mean_correlations > min_correlation)).any())


def _is_sorted_by_class(class_codes: IntArray) -> bool:
    """Return whether the table starts with one run of rows for each class, which holds most of that class."""
    class_counts = np.bincount(class_codes)
    run_starts = np.flatnonzero(np.diff(class_codes, prepend=-1))
    run_lengths = np.diff(run_starts, append=len(class_codes))[: len(class_counts)]
    run_codes = class_codes[run_starts[: len(class_counts)]]
    return bool((run_lengths >= MIN_SORTED_FRACTION * class_counts[run_codes]).all())
