"""Average precision, computed from counts that can be summed over the units of a bootstrap sample."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mfg_ops.evaluation.resampling import sum_by_unit
from mfg_ops.preprocessing import BoolArray, FloatArray, IntArray, normalize_label

THRESHOLD_COUNT = 64  # With at most this many positive rows, the average precision is exact.


def select_class_scores(scores: pd.DataFrame, classes: Sequence[str]) -> FloatArray:
    """Return the columns of `scores` for `classes`. A class that the model lacks and a missing score rank last."""
    columns = scores.rename(columns=normalize_label).reindex(columns=[normalize_label(label) for label in classes])
    return columns.to_numpy(dtype=float, na_value=-np.inf)


def count_rows_by_threshold(class_indicators: BoolArray, scores: FloatArray, units: IntArray) -> FloatArray:
    """Count the positive rows and all rows between consecutive thresholds, from the highest score down.

    The thresholds of a class are quantiles of the scores of its own rows. The inputs have shape (n_rows, n_classes),
    and the result has (n_units, n_classes, 2, THRESHOLD_COUNT).
    """
    quantile_levels = np.linspace(0, 1, THRESHOLD_COUNT)
    class_counts = []
    for is_positive, class_scores in zip(class_indicators.T, scores.T, strict=True):
        thresholds = np.quantile(-class_scores[is_positive], quantile_levels, method="higher")
        bins = np.searchsorted(thresholds, -class_scores)
        # The last bin holds the rows below every positive row, which do not affect the average precision.
        counts = [sum_by_unit(units, bins, THRESHOLD_COUNT + 1, weights)[:, :-1] for weights in (is_positive, None)]
        class_counts.append(np.stack(counts, axis=1))
    return np.stack(class_counts, axis=1)


def compute_average_precision(counts: FloatArray) -> FloatArray:
    """Return the mean precision at the positive rows, from sums of `count_rows_by_threshold` over units."""
    positive_counts = counts[..., 0, :]
    precisions = positive_counts.cumsum(axis=-1) / counts[..., 1, :].cumsum(axis=-1).clip(min=1)
    return (positive_counts * precisions).sum(axis=-1) / positive_counts.sum(axis=-1).clip(min=1)
