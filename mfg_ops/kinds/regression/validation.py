"""The validation of the whole training procedure, including its model search, on rows that it has not seen."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from sklearn.base import clone

from mfg_ops.errors import DataError
from mfg_ops.kinds.regression.predictor import apply_statuses, build_input_frame
from mfg_ops.lifecycle.table_dataset import TableDataset
from mfg_ops.lifecycle.table_rows import TableRows
from mfg_ops.model_selection import (
    Fold,
    ValidationScheme,
    assign_folds,
    build_split_groups,
    compute_origins,
    split_rolling_origin,
    to_time_axis,
)
from mfg_ops.pipeline import SEED
from mfg_ops.preprocessing import BoolArray, FloatArray
from mfg_ops.regress import QualityRegressor

logger = logging.getLogger(__name__)

VALIDATION_FRACTION = 0.4
MAX_VALIDATION_ROWS = 6_000
RANDOM_FOLD_COUNT = 5
TESTED_RANDOM_FOLD_COUNT = 2
MIN_ROWS_FOR_SECOND_ORIGIN = 20
ROW_ORDER_BLOCK_COUNT = 20


@dataclass(frozen=True)
class FoldRunner:
    """Fits regressors on parts of a dataset, and predicts the rest."""

    dataset: TableDataset
    scheme: ValidationScheme

    @cached_property
    def rows(self) -> TableRows:
        """The rows to train on. Unlabeled rows matter only for lagged features."""
        if self.scheme == ValidationScheme.TIME:
            return self.dataset.rows
        return self.dataset.labeled

    @cached_property
    def time_axis(self) -> tuple[FloatArray, float]:
        """The time of each of `rows` and the label delay, as numbers. Without times, it is the row's position."""
        if self.scheme == ValidationScheme.TIME and self.rows.times is not None:
            return to_time_axis(self.rows.times, self.dataset.label_delay)
        return np.arange(len(self.rows), dtype=float), 0

    @property
    def label_times(self) -> FloatArray:
        """The values of `time_axis` for the labeled rows."""
        return self.time_axis[0][self.rows.labels.notna()]

    def split_for_search(self, is_new: BoolArray) -> list[Fold]:
        """Return the folds that validate a new search. `is_new` marks the labeled rows after the champion's."""
        fraction = min(VALIDATION_FRACTION, MAX_VALIDATION_ROWS / len(self.label_times))
        if not self.scheme.is_ordered:
            indices = assign_folds(self.rows.group_ids, np.zeros(len(self.rows), dtype=int), RANDOM_FOLD_COUNT, SEED)
            count = min(TESTED_RANDOM_FOLD_COUNT, int(np.ceil(fraction * RANDOM_FOLD_COUNT)))
            return [Fold(indices != index, indices == index) for index in range(count) if (indices == index).any()]
        origins = compute_origins(self.label_times, [1 - fraction, 1 - fraction / 2])
        # The champion is compared on the new rows, and must not have the advantage of a later origin.
        new_origins = self._compute_new_origins(is_new)
        return self._split_at(np.union1d(origins, new_origins[new_origins > origins[0]]))

    def split_for_refit(self, is_new: BoolArray) -> list[Fold]:
        """Return the folds that test only the labeled rows in `is_new`."""
        if not self.scheme.is_ordered:
            return [Fold(~is_new, is_new)] if is_new.any() else []
        return self._split_at(self._compute_new_origins(is_new))

    def fit_estimator(self, estimator: QualityRegressor, fold: Fold | None = None) -> QualityRegressor:
        """Return a model of all rows or of the training rows of `fold`. A fitted `estimator` is refitted."""
        rows = self.rows
        if self.scheme == ValidationScheme.ROW_ORDER:
            # The estimator's own folds are random, so neighboring rows must stay together.
            blocks = np.arange(len(rows)) * ROW_ORDER_BLOCK_COUNT // len(rows)
            rows = replace(rows, group_ids=build_split_groups(rows.group_ids, blocks))
        if fold and self.scheme == ValidationScheme.TIME:
            times, _ = self.time_axis
            rows = replace(rows, labels=rows.labels.where(fold.train_mask))[times < times[fold.test_mask].min()]
        elif fold:
            rows = rows[fold.train_mask]
        fit = estimator.refit if hasattr(estimator, "ensemble_") else clone(estimator).fit
        return fit(build_input_frame(estimator, rows), rows.labels, rows.group_ids)

    def predict_folds(self, estimator: QualityRegressor, folds: list[Fold]) -> list[pd.DataFrame]:
        """Return the predictions and the baselines for the labeled test rows of each fold that has enough data."""
        results = []
        for fold in folds:
            try:
                fitted = self.fit_estimator(estimator, fold)
            except DataError as error:
                logger.info("Skipping a validation fold: %s", error)
                continue
            results.append(self._predict_fold(fitted, fold))
            if self.scheme.is_ordered:
                estimator = fitted  # Its search saw only earlier rows, so later folds can reuse it.
        return results

    def _predict_fold(self, estimator: QualityRegressor, fold: Fold) -> pd.DataFrame:
        is_replayed = fold.test_mask
        if self.scheme == ValidationScheme.TIME:
            # The replay starts early enough to deliver the labels that were still pending at the origin.
            times, label_delay = self.time_axis
            test_times = times[fold.test_mask]
            is_replayed = (times >= test_times.min() - label_delay) & (times <= test_times.max())
        rows = self.rows[is_replayed]
        frame = build_input_frame(estimator, rows)
        predictions = estimator.run_backtest(frame, rows.labels)
        predictions = apply_statuses(estimator, frame, predictions).join(
            estimator.predict_baselines(frame, rows.labels)
        )
        return predictions[fold.test_mask[is_replayed] & rows.labels.notna()]

    def _compute_new_origins(self, is_new: BoolArray) -> FloatArray:
        """Return the time of the first new row and, if there are many, the time that halves them."""
        new_times = self.label_times[is_new]
        if not len(new_times):
            return new_times
        return compute_origins(new_times, [0, 0.5] if len(new_times) >= MIN_ROWS_FOR_SECOND_ORIGIN else [0])

    def _split_at(self, origins: FloatArray) -> list[Fold]:
        times, label_delay = self.time_axis
        folds = split_rolling_origin(times, origins, label_delay, self.rows.group_ids)
        return [fold for fold in folds if self.rows.labels[fold.test_mask].notna().any()]
