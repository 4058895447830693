"""Detection and imputation of binary columns that are the one-hot encoding of one categorical variable."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mfg_ops.impute.cells import ImputedCells
from mfg_ops.preprocessing import MAX_CATEGORIES, BoolArray, FloatArray, to_float_array

MIN_POSITIVE_COUNT = 8  # The minimum number of ones in a group.
MIN_EXPECTED_COOCCURRENCES = 5
PROBABILITY_FLOOR = 1e-9  # Ranks a feasible category above an infeasible one even if the model gives it probability 0.


@dataclass(frozen=True)
class OneHotGroup:
    """Binary columns of which at most one is 1 in each row.

    Category k means that `members[k]` is 1. If the encoding dropped a reference category, `category_count` is
    `len(members) + 1`, and the last category means that all members are 0.
    """

    members: tuple[Hashable, ...]
    category_count: int

    @property
    def name(self) -> str:
        """The name of the categorical column that replaces the members."""
        return " | ".join(map(str, self.members))

    def get_feasible_mask(self, frame: pd.DataFrame) -> BoolArray:
        """Return which categories agree with each row's observed members, in shape (n_rows, category_count)."""
        indicators = np.column_stack([to_float_array(frame[member]) for member in self.members])
        has_positive = (indicators == 1).any(axis=1, keepdims=True)
        is_member_feasible = np.where(has_positive, indicators == 1, np.isnan(indicators))
        return np.hstack([is_member_feasible, ~has_positive])[:, : self.category_count]

    def to_categorical(self, frame: pd.DataFrame) -> pd.Categorical:
        """Return the category of each row, which is missing unless exactly one category is feasible."""
        feasible_mask = self.get_feasible_mask(frame)
        codes = np.where(feasible_mask.sum(axis=1) == 1, feasible_mask.argmax(axis=1), -1)
        return pd.Categorical.from_codes(codes, range(self.category_count))

    def impute_members(self, frame: pd.DataFrame, probabilities: FloatArray) -> Iterator[ImputedCells]:
        """Yield the imputed cells of each incomplete member, from each row's most probable feasible category.

        `probabilities` has shape (n_rows, category_count). It is 0 in rows that have no estimate.
        """
        scores = np.where(self.get_feasible_mask(frame), probabilities + PROBABILITY_FLOOR, 0)
        codes = np.where(scores.any(axis=1), scores.argmax(axis=1), -1)
        confidence = scores.max(axis=1) / scores.sum(axis=1).clip(min=PROBABILITY_FLOOR)
        for code, member in enumerate(self.members):
            row_indices = np.flatnonzero(np.isnan(to_float_array(frame[member])))
            if len(row_indices):
                is_boolean = pd.api.types.infer_dtype(frame[member], skipna=True) == "boolean"
                values = (codes[row_indices] == code).astype(bool if is_boolean else int)
                yield ImputedCells(member, row_indices, values, probability=confidence[row_indices])


def find_one_hot_groups(frame: pd.DataFrame) -> list[OneHotGroup]:
    """Find groups of mutually exclusive binary columns, greedily in column order.

    A group is accepted if every complete row has a 1, or if independent columns with the same frequencies would be
    expected to have at least `MIN_EXPECTED_COOCCURRENCES` pairs of ones in the same row.
    """
    names = [name for name in frame.columns if _is_binary_column(frame[name])]
    if len(names) < 2:
        return []
    indicators = np.column_stack([to_float_array(frame[name]) for name in names])
    positives = (indicators == 1).astype(np.float32)
    is_exclusive = positives.T @ positives == 0

    groups = []
    unassigned_indices = list(range(len(names)))
    while unassigned_indices:
        member_indices = [unassigned_indices.pop(0)]
        for candidate_index in unassigned_indices:
            if is_exclusive[candidate_index, member_indices].all() and len(member_indices) < MAX_CATEGORIES - 1:
                member_indices.append(candidate_index)
        members = tuple(names[index] for index in member_indices)
        group = _build_group_if_supported(members, indicators[:, member_indices])
        if group is not None:
            groups.append(group)
            unassigned_indices = [index for index in unassigned_indices if index not in member_indices]
    return groups


def _build_group_if_supported(members: tuple[Hashable, ...], indicators: FloatArray) -> OneHotGroup | None:
    """Return the group of mutually exclusive `members`, or None if the exclusivity could be due to chance."""
    complete_rows = indicators[~np.isnan(indicators).any(axis=1)]
    if len(members) < 2 or not len(complete_rows) or (indicators == 1).sum() < MIN_POSITIVE_COUNT:
        return None
    if complete_rows.any(axis=1).all():
        return OneHotGroup(members, len(members))
    frequencies = complete_rows.mean(axis=0)
    expected_cooccurrences = len(complete_rows) * (frequencies.sum() ** 2 - frequencies @ frequencies) / 2
    if expected_cooccurrences >= MIN_EXPECTED_COOCCURRENCES:
        return OneHotGroup(members, len(members) + 1)
    return None


def _is_binary_column(column: pd.Series) -> bool:
    """Return whether all observed values are 0 or 1, and at least one is 1."""
    if pd.api.types.infer_dtype(column, skipna=True) not in ("integer", "floating", "boolean"):
        return False
    values = to_float_array(column)
    return bool((values == 1).any() and ((values == 0) | (values == 1) | np.isnan(values)).all())
