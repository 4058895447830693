"""Stratified splits that keep duplicate rows and the rows of one group in the same partition.

Throughout this module, `y` holds integer class codes from 0 to n_classes - 1.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mfg_ops.errors import DataError
from mfg_ops.preprocessing import BoolArray, FloatArray, IntArray, hash_rows

TRAIN_ONLY = -1  # the fold index of a row that is never used for validation
MIN_ROWS_PER_CLASS = 2  # after downsampling


@dataclass(frozen=True)
class CrossValidationData:
    """Labeled samples with their weights and their fold indices. `X` has shape (n_samples, n_features)."""

    X: FloatArray
    y: IntArray
    sample_weight: FloatArray
    fold_indices: IntArray

    @classmethod
    def from_samples(
        cls,
        X: FloatArray,
        y: IntArray,
        sample_weight: FloatArray,
        groups: NDArray[Any] | None,
        fold_count: int,
        seed: int,
    ) -> Self:
        """Assign the samples to folds. Duplicate rows share a fold, and so do rows with the same value in `groups`."""
        keys = [hash_rows(X)] if groups is None else [hash_rows(X), groups]
        return cls(X, y, sample_weight, assign_folds(build_split_groups(*keys), y, fold_count, seed))

    @property
    def is_validated(self) -> BoolArray:
        """The mask of the samples that belong to a validation fold."""
        return self.fold_indices != TRAIN_ONLY

    def get_validation_masks(self) -> list[BoolArray]:
        """Return the sample mask of each non-empty fold."""
        return [self.fold_indices == index for index in np.unique(self.fold_indices[self.is_validated])]

    def require_validation_samples(self) -> None:
        """Raise `DataError` if no sample can be used for validation."""
        if not self.is_validated.any():
            raise DataError(
                f"Cannot build cross-validation folds: the {len(self.y):,} rows are duplicates or belong to too few "
                "groups, so none can be held out without removing a class from training. Add rows, or set `group` "
                "to a column with more distinct values."
            )


def build_split_groups(*keys: ArrayLike) -> IntArray:
    """Return a group id for each row, such that rows with an equal value in any of `keys` have the same id.

    Each key has one value per row, and a missing value links no rows. The groups are connected components, so links
    are transitive across keys.
    """
    linked_rows = []
    first_rows = []
    for key in keys:
        value_codes, _ = pd.factorize(pd.Series(key))
        present_rows = np.flatnonzero(value_codes >= 0)
        present_codes = value_codes[present_rows]
        _, first_occurrences = np.unique(present_codes, return_index=True)
        linked_rows.append(present_rows)
        first_rows.append(present_rows[first_occurrences[present_codes]])
    row_count = np.size(keys[0])
    edges = (np.concatenate(linked_rows), np.concatenate(first_rows))
    graph = coo_array((np.ones(len(edges[0])), edges), shape=(row_count, row_count))
    return connected_components(graph)[1]


def assign_folds(group_ids: IntArray, y: IntArray, fold_count: int, seed: int) -> IntArray:
    """Return the fold index of each row, stratified by class and with each group in one fold.

    The groups are visited in random order, and each goes to the fold with the largest deficit of its classes.
    scikit-learn's `StratifiedGroupKFold` is similar, but too slow when most groups are single rows.

    A class that falls entirely in one fold would be absent from that fold's training set. The groups that contain
    such a class get the index `TRAIN_ONLY`.
    """
    class_count = y.max() + 1
    distinct_ids, group_indices = np.unique(group_ids, return_inverse=True)
    group_class_counts = np.zeros((len(distinct_ids), class_count))
    np.add.at(group_class_counts, (group_indices, y), 1)
    # Inverse-frequency weights give a rare class as much influence as a common one.
    class_weights = 1 / group_class_counts.sum(axis=0).clip(min=1)
    deficits = np.zeros((fold_count, class_count))
    group_folds = np.empty(len(distinct_ids), dtype=int)
    for group_index in np.random.default_rng(seed).permutation(len(distinct_ids)):
        class_counts = group_class_counts[group_index]
        deficits += class_counts * (1 / fold_count)
        fold_index = (deficits @ (class_counts * class_weights)).argmax()
        deficits[fold_index] -= class_counts
        group_folds[group_index] = fold_index
    fold_indices = group_folds[group_indices]

    is_single_fold_class = np.array([len(np.unique(fold_indices[y == code])) < 2 for code in range(class_count)])
    train_only_groups = group_ids[is_single_fold_class[y]]
    return np.where(np.isin(group_ids, train_only_groups), TRAIN_ONLY, fold_indices)


def downsample_large_classes(y: IntArray, max_rows: int, seed: int) -> tuple[IntArray, FloatArray]:
    """Select about `max_rows` rows by capping every class at one common size, so that small classes stay complete.

    Returns the sorted indices of the selected rows, and sample weights that restore the original class sizes.
    """
    if len(y) <= max_rows:
        return np.arange(len(y)), np.ones(len(y))
    class_counts = np.bincount(y)
    sorted_counts = np.sort(class_counts)
    # Candidate i keeps the i smallest classes complete and divides the remaining rows equally among the others.
    remaining_rows = max_rows - np.cumsum(sorted_counts) + sorted_counts
    candidate_caps = remaining_rows // np.arange(len(sorted_counts), 0, -1)
    cap = max(int(candidate_caps.max()), MIN_ROWS_PER_CLASS)
    rng = np.random.default_rng(seed)
    class_samples = [rng.permutation(np.flatnonzero(y == code))[:cap] for code in range(len(class_counts))]
    indices = np.sort(np.concatenate(class_samples))
    class_weights = class_counts / class_counts.clip(1, cap)
    return indices, class_weights[y[indices]]
