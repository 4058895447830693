"""Predictions for training rows by models that were neither fitted nor selected on them, and their score."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from mfg_ops.classify.ensemble import predict_ensemble_proba
from mfg_ops.classify.search import ModelSearch
from mfg_ops.classify.training_table import TrainingTable
from mfg_ops.classify.validation_plan import NEW_ROW_ORIGINS, ValidationPlan, get_later_times
from mfg_ops.evaluation.resampling import BLOCK_LENGTH_FACTOR
from mfg_ops.model_selection import Fold, build_split_groups, compute_origins, split_rolling_origin
from mfg_ops.preprocessing import BoolArray, FloatArray, IntArray, estimate_autocorrelation_time

# With fewer new defects, a model that learns from the first of them cannot be shown to be better.
MIN_NEW_DEFECTS_FOR_SECOND_ORIGIN = 20
MAX_INDEPENDENT_AUTOCORRELATION_TIME = 1.5


@dataclass(frozen=True)
class BlockPredictions:
    """The probabilities and the predicted class codes of the rows in `row_mask`."""

    row_mask: BoolArray
    probabilities: FloatArray
    codes: IntArray


def predict_backtest_folds(
    search: ModelSearch, plan: ValidationPlan, build_design: Callable[[BoolArray], FloatArray]
) -> Iterator[BlockPredictions]:
    """Predict the test rows of each fold that did not guide the search.

    The pipelines, their calibration and the threshold are selected again for each fold, on those validation samples
    that are among its training rows. This is nested validation, but it reuses the fitted pipelines of the trials.
    """
    for fold_index in range(plan.search_fold_count, len(plan.folds)):
        selected = search.select_without_fold(fold_index)
        if selected is None:
            continue
        row_mask = plan.folds[fold_index].test_mask
        design = build_design(row_mask)
        scores = [search.validator.score_fold(member.pipeline, fold_index, design) for member in selected.members]
        probabilities = predict_ensemble_proba(selected.members, scores, selected.calibrator)
        yield BlockPredictions(row_mask, probabilities, selected.decision_rule.predict(probabilities))


def split_new_rows(table: TrainingTable) -> list[Fold]:
    """Return the folds that test the new rows of a refit."""
    is_new = table.new_row_mask
    if is_new is None:
        return []
    if not table.scheme.is_ordered:
        test_mask = ~np.isin(table.group_ids, table.group_ids[~is_new])
        return [Fold(~is_new, test_mask)] if test_mask.any() else []
    new_times = get_later_times(table.times, is_new)
    if not len(new_times):
        return []
    has_many_defects = (table.y[is_new] != np.bincount(table.y).argmax()).sum() >= MIN_NEW_DEFECTS_FOR_SECOND_ORIGIN
    origins = compute_origins(new_times, NEW_ROW_ORIGINS if has_many_defects else NEW_ROW_ORIGINS[:1])
    return split_rolling_origin(table.times, origins, table.label_delay, table.group_ids)


def merge_blocks(
    blocks: Sequence[BlockPredictions], table: TrainingTable
) -> tuple[IntArray, FloatArray, IntArray, IntArray]:
    """Return the row indices, probabilities, class codes and block numbers of the predicted rows, in time order."""
    periods = np.full(len(table.y), -1)
    codes = np.zeros(len(table.y), dtype=int)
    probabilities = np.zeros((len(table.y), table.y.max() + 1))
    for period, block in enumerate(blocks):
        periods[block.row_mask] = period
        codes[block.row_mask] = block.codes
        probabilities[block.row_mask] = block.probabilities
    indices = table.time_order[periods[table.time_order] >= 0]
    return indices, probabilities[indices], codes[indices], periods[indices]


def group_neighboring_rows(y_true: NDArray[Any], y_pred: NDArray[Any], groups: ArrayLike | None) -> IntArray:
    """Return resampling groups for a table that is sorted by class: runs of rows as long as the errors are dependent.

    The order of such a table is no time series, because its labels would form one block for each class.
    """
    is_correct = pd.Series(y_true == y_pred, dtype=float)
    autocorrelation_time = estimate_autocorrelation_time(is_correct - is_correct.groupby(y_true).transform("mean"))
    run_length = 1
    if autocorrelation_time > MAX_INDEPENDENT_AUTOCORRELATION_TIME:
        run_length = round(BLOCK_LENGTH_FACTOR * autocorrelation_time / 2)
    run_ids = np.arange(len(y_true)) // run_length
    return run_ids if groups is None else build_split_groups(run_ids, groups)
