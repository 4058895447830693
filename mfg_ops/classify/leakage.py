"""Detection of target leakage: columns that predict the label in the training data but would not in production."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mfg_ops.evaluation.confusion import compute_f1
from mfg_ops.preprocessing import FloatArray, IntArray, TableEncoder

NEIGHBOR_COUNT = 4  # on each side, in the sort order of a column
LEAK_F1_THRESHOLD = 0.95  # macro F1 from a single column
ROW_INDEX_LEAK_THRESHOLD = 0.35  # fraction of the interval between chance-level F1 and 1
MIN_UNIQUE_FRACTION = 0.99  # of the values of a row index
MIN_MONOTONICITY = 0.98  # absolute mean sign of the differences between consecutive values of a row index


def detect_leaks(
    encoder: TableEncoder, X: FloatArray, y: IntArray, table_row_count: int, is_validated_forward: bool = False
) -> dict[Hashable, str]:
    """Return the columns that are suspected of target leakage, each with the reason.

    Each column is scored by the macro F1 of a leave-one-out nearest-neighbor vote on that column alone. A column that
    looks like a row index has a lower threshold. `X` is an encoded sample, in table order, of a table with
    `table_row_count` rows.

    If the table `is_validated_forward`, a monotonic column is not reported. Any counter predicts defects that come in
    episodes, but it cannot raise a score on later rows.
    """
    # A class with fewer samples than a neighborhood cannot win the vote reliably, so it is not scored.
    scored_indices = np.flatnonzero((np.bincount(y) > 2 * NEIGHBOR_COUNT)[y])
    scored_class_count = len(np.unique(y[scored_indices]))
    if scored_class_count < 2:
        return {}
    chance_f1 = 1 / scored_class_count
    row_index_threshold = chance_f1 + ROW_INDEX_LEAK_THRESHOLD * (1 - chance_f1)
    # Shuffling breaks ties at random. Otherwise a constant column would inherit the row order of the table.
    shuffled_indices = np.random.default_rng(0).permutation(scored_indices)
    class_count = y.max() + 1

    leaks = {}
    for column, values in zip(encoder.columns, X.T, strict=True):
        if is_validated_forward and _is_monotonic(values[~np.isnan(values)]):
            continue
        sorted_y = y[shuffled_indices[np.argsort(values[shuffled_indices], kind="stable")]]
        f1 = compute_f1(sorted_y, _predict_by_neighbor_vote(sorted_y, class_count), class_count, None)
        evidence = f"macro F1 {f1:.2f} from this column alone"
        if f1 >= row_index_threshold and _is_row_index(column.decode(values[~np.isnan(values)]), table_row_count):
            leaks[column.name] = f"it is a row index, and the rows are sorted by class ({evidence})"
        elif f1 >= LEAK_F1_THRESHOLD:
            leaks[column.name] = f"it almost determines the class ({evidence})"
    return leaks


def _predict_by_neighbor_vote(sorted_y: IntArray, class_count: int) -> IntArray:
    """Predict each element as the majority class of the `NEIGHBOR_COUNT` elements on each side of it."""
    one_hot = np.eye(class_count, dtype=np.int32)[sorted_y]
    cumulative_counts = np.pad(one_hot, ((NEIGHBOR_COUNT + 1, NEIGHBOR_COUNT), (0, 0))).cumsum(axis=0)
    window_counts = cumulative_counts[2 * NEIGHBOR_COUNT + 1 :] - cumulative_counts[: len(one_hot)]
    return (window_counts - one_hot).argmax(axis=1)


def _is_monotonic(values: NDArray[Any]) -> bool:
    return bool(abs(np.sign(np.diff(values)).sum()) > MIN_MONOTONICITY * max(len(values) - 1, 1))


def _is_row_index(values: NDArray[Any], table_row_count: int) -> bool:
    """Return whether the values are unique numbers that are either monotonic or a dense range of integers."""
    if values.dtype == object or len(np.unique(values)) < MIN_UNIQUE_FRACTION * len(values):
        return False
    if _is_monotonic(values):
        return True
    return bool(np.allclose(values, values.round(), rtol=1e-12) and np.ptp(values) <= 2 * table_row_count)
