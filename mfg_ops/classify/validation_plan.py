"""The folds of a classifier's model search, for each validation scheme."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mfg_ops.model_selection import (
    Fold,
    ValidationScheme,
    assign_class_blocks,
    assign_folds,
    compute_origins,
    split_rolling_origin,
)
from mfg_ops.preprocessing import BoolArray, FloatArray, IntArray

FOLD_COUNT = 4  # of the unordered schemes
SEARCH_FOLD_COUNT = 2
# The origins of the ordered schemes, as fractions of the rows.
SEARCH_ORIGINS = (0.25, 0.4)
BACKTEST_ORIGINS = (0.55, 0.7, 0.85)
# The origins among the rows that another model has not seen, as fractions of those rows. At the first, both models
# have the same training rows. The second shows what there is to learn from the new rows.
NEW_ROW_ORIGINS = (0, 1 / 3)
MIN_ORIGIN_DISTANCE = 0.1  # A regular origin is omitted if one among the new rows is closer than this fraction.


@dataclass(frozen=True)
class ValidationPlan:
    """The folds of a model search.

    Only the first `search_fold_count` folds influence which trials run. The others are the backtest's.
    """

    folds: list[Fold]
    search_fold_count: int

    @classmethod
    def create_forward(
        cls, y: IntArray, times: FloatArray, label_delay: float, group_ids: IntArray, new_row_mask: BoolArray | None
    ) -> Self:
        """Plan rolling-origin folds, with origins among the rows of `new_row_mask`."""
        if np.isnan(times).all():
            return cls([], 0)
        backtest_origins = compute_origins(times, BACKTEST_ORIGINS)
        new_times = get_later_times(times, new_row_mask, label_delay)
        if len(new_times) and new_times.min() > backtest_origins[0]:
            new_origins = compute_origins(new_times, NEW_ROW_ORIGINS)
            new_fractions = (times[:, None] < new_origins).sum(axis=0) / np.isfinite(times).sum()
            distances = np.abs(np.subtract.outer(BACKTEST_ORIGINS, new_fractions)).min(axis=1)
            regular_origins = compute_origins(times, np.compress(distances >= MIN_ORIGIN_DISTANCE, BACKTEST_ORIGINS))
            backtest_origins = np.union1d(regular_origins, new_origins)
        origins = np.union1d(compute_origins(times, SEARCH_ORIGINS), backtest_origins)
        folds = _drop_single_class_folds(split_rolling_origin(times, origins, label_delay, group_ids), y)
        return cls._from_folds(folds, y, sum(times[fold.test_mask].min() < backtest_origins[0] for fold in folds))

    @classmethod
    def create_unordered(
        cls, scheme: ValidationScheme, y: IntArray, group_ids: IntArray, sample_indices: IntArray, seed: int
    ) -> Self:
        """Plan folds that each train on all other rows. Random folds are stratified on the rows `sample_indices`."""
        if scheme == ValidationScheme.CLASS_BLOCKS:
            fold_indices = assign_class_blocks(group_ids, y, FOLD_COUNT)
        else:
            sample_group_ids = group_ids[sample_indices]
            group_folds = np.random.default_rng(seed).integers(FOLD_COUNT, size=int(group_ids.max()) + 1)
            group_folds[sample_group_ids] = assign_folds(sample_group_ids, y[sample_indices], FOLD_COUNT, seed)
            fold_indices = group_folds[group_ids]
        folds = [Fold(fold_indices != index, fold_indices == index) for index in range(FOLD_COUNT)]
        return cls._from_folds(_drop_single_class_folds(folds, y), y, SEARCH_FOLD_COUNT)

    @classmethod
    def _from_folds(cls, folds: list[Fold], y: IntArray, search_fold_count: int) -> Self:
        """Use more than `search_fold_count` folds for the search if it takes more to test two classes."""
        tested_classes: set[int] = set()
        for fold_count, fold in enumerate(folds, start=1):
            tested_classes.update(np.intersect1d(y[fold.test_mask], y[fold.train_mask]))
            if len(tested_classes) > 1 and fold_count >= min(search_fold_count, len(folds)):
                return cls(folds, fold_count)
        return cls(folds, len(folds))

    def tests_two_classes(self, y: IntArray) -> bool:
        """Return whether the folds can tell a good model from a bad one."""
        tested_classes = [np.intersect1d(y[fold.test_mask], y[fold.train_mask]) for fold in self.folds]
        return len(set().union(*tested_classes)) > 1


def get_later_times(times: FloatArray, new_row_mask: BoolArray | None, label_delay: float = 0) -> FloatArray:
    """Return the times of the new rows at which the labels of all other rows were known."""
    if new_row_mask is None:
        return times[:0]
    cutoff = np.nanmax(times[~new_row_mask], initial=-np.inf)
    return times[(times > cutoff) & (times >= cutoff + label_delay)]


def _drop_single_class_folds(folds: list[Fold], y: IntArray) -> list[Fold]:
    return [fold for fold in folds if fold.test_mask.any() and len(np.unique(y[fold.train_mask])) > 1]
