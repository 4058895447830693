"""The validated input of a classifier's training, and its preparation for a model search."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_consistent_length

from mfg_ops.classify.leakage import detect_leaks
from mfg_ops.classify.learners import create_learner, select_learners
from mfg_ops.classify.validation import fit_feature_encoder
from mfg_ops.classify.validation_plan import FOLD_COUNT, ValidationPlan
from mfg_ops.errors import DataError, format_suggestion
from mfg_ops.model_selection import ValidationScheme, build_split_groups, downsample_large_classes, to_time_axis
from mfg_ops.preprocessing import BoolArray, FloatArray, IntArray, hash_rows

MAX_FIRST_TRIAL_FRACTION = 0.2  # of the budget; larger tables are downsampled
ROW_LIMITS = (10_000 * 1.25 ** np.arange(18)).astype(int)  # the sizes that a table can be downsampled to
MAX_LEAK_DETECTION_ROWS = 10_000


@dataclass(frozen=True)
class TrainingTable:
    """The rows of one `fit` or `refit`, whose sentinels are masked.

    `times` is the position of each row unless the scheme is `TIME`, and `label_delay` has the same unit.
    """

    frame: pd.DataFrame
    y: IntArray
    groups: pd.Series | None
    times: FloatArray
    label_delay: float
    new_row_mask: BoolArray | None
    scheme: ValidationScheme

    @classmethod
    def from_input(
        cls,
        frame: pd.DataFrame,
        y: IntArray,
        scheme: ValidationScheme,
        groups: ArrayLike | None,
        times: ArrayLike | None,
        label_delay: timedelta | float,
        new_row_mask: ArrayLike | None,
    ) -> Self:
        """Validate and convert the arguments of `DefectClassifier.fit`."""
        check_consistent_length(y, groups, times, new_row_mask)
        time_values = np.arange(len(y), dtype=float)
        delay = 0.0
        if scheme == ValidationScheme.TIME:
            if times is None:
                raise DataError("The model is validated forward in time, so times is required; got None.")
            time_values, delay = to_time_axis(times, label_delay)
        return cls(
            frame=frame,
            y=y,
            groups=None if groups is None else pd.Series(groups),
            times=time_values,
            label_delay=delay,
            new_row_mask=None if new_row_mask is None else np.asarray(new_row_mask, dtype=bool),
            scheme=scheme,
        )

    @cached_property
    def time_order(self) -> IntArray:
        """The row indices from the oldest to the newest. Rows without a time come first."""
        return np.argsort(np.nan_to_num(self.times, nan=-np.inf), kind="stable")

    @cached_property
    def group_ids(self) -> IntArray:
        """The rows that a fold must keep on one side: groups, and duplicates unless times tell them apart."""
        if self.scheme == ValidationScheme.TIME:
            row_ids: IntArray = np.arange(len(self.y))
        else:
            row_ids = hash_rows(fit_feature_encoder(self.frame).encode(self.frame))
        return build_split_groups(row_ids) if self.groups is None else build_split_groups(row_ids, self.groups)

    def select_rows(self, row_mask: BoolArray) -> TrainingTable:
        """Return the table of the rows in `row_mask`, none of which is marked as new."""
        groups = None if self.groups is None else self.groups[row_mask]
        return TrainingTable(
            self.frame[row_mask], self.y[row_mask], groups, self.times[row_mask], self.label_delay, None, self.scheme
        )

    def plan_validation(self, sample_indices: IntArray, seed: int) -> tuple[ValidationPlan, list[str]]:
        """Return the folds of the scheme, and a description of any deviation from it.

        If the scheme's folds cannot test two classes, random folds select the model, and there is no backtest.
        """
        if self.scheme.is_ordered:
            plan = ValidationPlan.create_forward(
                self.y, self.times, self.label_delay, self.group_ids, self.new_row_mask
            )
        else:
            plan = ValidationPlan.create_unordered(self.scheme, self.y, self.group_ids, sample_indices, seed)
        fallbacks = []
        if self.scheme != ValidationScheme.RANDOM and not plan.tests_two_classes(self.y):
            folds = ValidationPlan.create_unordered(
                ValidationScheme.RANDOM, self.y, self.group_ids, sample_indices, seed
            ).folds
            plan = ValidationPlan(folds, search_fold_count=len(folds))
            fallbacks.append(
                "selected on random folds and not scored, because no class other than the largest is in both the "
                "training rows and the test rows of a contiguous split"
            )
        if not plan.folds:
            raise DataError(
                f"Cannot build cross-validation folds: the {len(self.y):,} rows are duplicates or belong to too few "
                "groups, so none can be held out without removing a class from training. Add rows, or set `group` "
                "to a column with more distinct values."
            )
        return plan, fallbacks

    def sample_rows(self, methods: Sequence[str], budget_seconds: float, seed: int) -> tuple[IntArray, FloatArray]:
        """Downsample the large classes until the first trial fits its part of the budget, or to `ROW_LIMITS[0]`.

        Returns the indices of the sampled rows, and weights that restore the class sizes.
        """
        class_counts = np.bincount(self.y)
        class_fractions = class_counts / len(self.y)
        feature_count = self.frame.shape[1]
        first_learner = create_learner(select_learners(methods, class_counts)[0])
        trial_seconds = [
            FOLD_COUNT * first_learner.estimate_fit_seconds(class_fractions * row_count, feature_count)
            + estimate_setup_seconds(row_count, feature_count)
            for row_count in ROW_LIMITS
        ]
        affordable_count = int(np.searchsorted(trial_seconds, MAX_FIRST_TRIAL_FRACTION * budget_seconds))
        return downsample_large_classes(self.y, int(ROW_LIMITS[max(affordable_count - 1, 0)]), seed)

    def detect_leaks(self, trusted_features: Collection[Hashable], seed: int) -> dict[Hashable, str]:
        """Return the suspected columns with the reasons. Values are not imputed, because missingness can also leak."""
        for name in trusted_features:
            if name not in self.frame.columns:
                hint = format_suggestion(str(name), list(map(str, self.frame.columns)), "Remove it from the list.")
                raise DataError(f'trusted_features: "{name}" is not one of the features. {hint}')
        positions, _ = downsample_large_classes(self.y[self.time_order], MAX_LEAK_DETECTION_ROWS, seed)
        indices = self.time_order[positions]
        sample = self.frame.iloc[indices]
        encoder = fit_feature_encoder(sample)
        leaks = detect_leaks(encoder, encoder.encode(sample), self.y[indices], len(self.y), self.scheme.is_ordered)
        return {name: reason for name, reason in leaks.items() if name not in trusted_features}


def estimate_setup_seconds(row_count: int, feature_count: int) -> float:
    """Estimate the single-core run time of imputation, fold assignment and leak detection."""
    return row_count * (1.5e-5 + 6e-7 * feature_count * (1 + feature_count / 300))
