"""The score of a classifier's out-of-sample predictions, with its interval, its baseline and its periods."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mfg_ops.evaluation.confusion import ConfusionMatrix, compute_f1, compute_f1_from_counts, encode_labels
from mfg_ops.evaluation.objective import Costs, MetricThreshold, get_defect_class_mask
from mfg_ops.evaluation.policy import find_threshold_violations
from mfg_ops.evaluation.resampling import (
    assign_blocks,
    assign_resampling_units,
    compute_critical_value,
    count_blocks,
    encode_groups,
    permute_block_products,
    resample_totals,
    sum_by_unit,
)
from mfg_ops.preprocessing import BoolArray, FloatArray, IntArray, estimate_autocorrelation_time

CONFIDENCE = 0.9
# The interval is for the score on as many later rows, which has its own sampling error of the same variance.
PREDICTION_VARIANCE_FACTOR = 2
BASELINE_ALPHA = 0.025  # The probability that predictions without skill beat their permutations.
MAX_UNORDERED_BLOCK_COUNT = 200


@dataclass(frozen=True)
class PeriodScore:
    """The score on the rows of one period, which lie from `first_index` to `last_index` in the evaluated arrays.

    `f1` is None if the period has no defect. `flag_all_f1` is the F1 of the best constant prediction.
    """

    period: int
    first_index: int
    last_index: int
    row_count: int
    defect_count: int
    f1: float | None
    flag_all_f1: float


@dataclass(frozen=True)
class ScoreReport:
    """The result of `evaluate_predictions`.

    Attributes
    ----------
    confusion_matrix : ConfusionMatrix
        The counts of all rows.
    f1 : float
        The F1 of the positive class, or the macro F1.
    ci_lower, ci_upper : float
        The 90% prediction interval of the F1 on as many later rows.
    baseline_f1 : float
        The F1 that is reachable without the features: the larger of `flag_all_f1` and the 97.5th percentile of the F1
        of permuted predictions. A constant prediction that violates a floor does not count.
    flag_all_f1 : float
        The F1 of flagging every row or, for macro F1, of the best constant prediction.
    cost, baseline_cost : float or None
        The mean cost of a row, and the lowest among flagging all rows, flagging none, and the 2.5th percentile of
        permuted predictions. They are None without costs.
    periods : list of PeriodScore
        The score of each period.
    """

    confusion_matrix: ConfusionMatrix
    f1: float
    ci_lower: float
    ci_upper: float
    baseline_f1: float
    flag_all_f1: float
    cost: float | None
    baseline_cost: float | None
    periods: list[PeriodScore]

    @property
    def beats_baseline(self) -> bool:
        """Whether the cost is below the baseline's or, without costs, the F1 is above the baseline's."""
        if self.cost is None or self.baseline_cost is None:
            return bool(self.f1 > self.baseline_f1 and not np.isclose(self.f1, self.baseline_f1))
        return bool(self.cost < self.baseline_cost and not np.isclose(self.cost, self.baseline_cost, atol=0))


def evaluate_predictions(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    positive_label: object,
    *,
    is_ordered: bool,
    groups: ArrayLike | None = None,
    periods: ArrayLike | None = None,
    costs: Costs | None = None,
    thresholds: Sequence[MetricThreshold] = (),
) -> ScoreReport:
    """Score predicted labels, of which there must be at least one.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_rows,)
        The labels.
    positive_label : label or None
        The class whose F1 is computed. None selects macro F1.
    is_ordered : bool
        Whether the rows are a time series, in order. Contiguous blocks are then resampled and permuted.
    groups : array-like of shape (n_rows,), default=None
        Rows with the same label are resampled and permuted together.
    periods : array-like of int of shape (n_rows,), default=None
        The period of each row.
    costs : Costs, default=None
        The costs of the two kinds of error.
    thresholds : sequence of MetricThreshold, default=()
        The floors, which the constant baselines must also reach.
    """
    labels = [np.asarray(y_true), np.asarray(y_pred)]
    matrix = ConfusionMatrix.from_predictions(labels[0], labels[1], positive_label)
    classes, (true_codes, predicted_codes), positive_code = encode_labels(labels, positive_label)
    is_defect_class = get_defect_class_mask(matrix.support, positive_code)
    group_ids = np.arange(len(true_codes)) if groups is None else encode_groups(groups)

    # The columns indicate each class, and the last one any defect.
    class_indicators = np.column_stack([np.eye(len(classes)), is_defect_class]).astype(np.float32)
    actual = class_indicators[true_codes]
    predicted = class_indicators[predicted_codes]
    permuted_hits = _permute_true_positives(actual, predicted, group_ids, is_ordered)
    class_totals = matrix.support + np.sum(matrix.counts, axis=0, dtype=float)
    permuted_f1 = compute_f1_from_counts(permuted_hits[:, :-1], class_totals)[:, matrix.scored_class_mask].mean(axis=1)
    constant_matrices = [matrix.replace_with_constant(code) for code in range(len(classes))]
    eligible_matrices = [item for item in constant_matrices if not find_threshold_violations(item, thresholds)]
    permutation_f1 = np.quantile(permuted_f1, 1 - BASELINE_ALPHA, method="higher")

    cost = None
    baseline_cost = None
    is_defect = is_defect_class[true_codes]
    if costs is not None:
        cost, baseline_cost = _compare_costs(costs, is_defect, is_defect_class[predicted_codes], permuted_hits[:, -1])

    block_ids = assign_label_blocks(*labels, groups=group_ids) if is_ordered else group_ids
    episode_length = estimate_autocorrelation_time(is_defect) if is_ordered else 1
    ci_lower, ci_upper = _estimate_f1_interval(
        true_codes, predicted_codes, matrix.scored_class_mask, block_ids, episode_length
    )
    period_scores = []
    if periods is not None:
        period_scores = _score_periods(np.asarray(periods), true_codes, predicted_codes, is_defect, matrix)
    return ScoreReport(
        confusion_matrix=matrix,
        f1=_get_f1(matrix),
        ci_lower=ci_lower,
        ci_upper=ci_upper,
        baseline_f1=float(max([permutation_f1, *map(_get_f1, eligible_matrices)])),
        flag_all_f1=max(map(_get_f1, constant_matrices)),
        cost=cost,
        baseline_cost=baseline_cost,
        periods=period_scores,
    )


def assign_label_blocks(y_true: ArrayLike, *predictions: ArrayLike, groups: ArrayLike | None = None) -> IntArray:
    """Return the bootstrap block of each row, given the true labels and each model's labels in time order."""
    _, (true_codes, *predicted_code_arrays), _ = encode_labels(list(map(np.asarray, (y_true, *predictions))), None)
    is_majority = true_codes == np.bincount(true_codes).argmax()
    return assign_blocks(is_majority, *(codes == true_codes for codes in predicted_code_arrays), groups=groups)


def _get_f1(matrix: ConfusionMatrix) -> float:
    return matrix.compute_score("f1") or 0.0


def _permute_true_positives(
    actual: FloatArray, predicted: FloatArray, group_ids: IntArray, is_ordered: bool
) -> FloatArray:
    """Return the true positives of each indicator column under permutations of blocks of the predictions."""
    if is_ordered:
        order = np.argsort(group_ids, kind="stable")
        # Permuting either series gives the same distribution, so it suffices that one has independent blocks.
        block_count = max(count_blocks(actual[order]), count_blocks(predicted[order]))
    else:
        group_sizes = np.bincount(group_ids)
        order = np.argsort(np.random.default_rng(0).permutation(len(group_sizes))[group_ids], kind="stable")
        block_count = min(count_blocks(actual[order]) if group_sizes.max() > 1 else len(order), len(order))
        block_count = min(block_count, MAX_UNORDERED_BLOCK_COUNT)
    return permute_block_products(actual[order], predicted[order], block_count).astype(float)


def _compare_costs(
    costs: Costs, is_defect: BoolArray, is_flagged: BoolArray, permuted_true_positives: FloatArray
) -> tuple[float, float]:
    """Return the mean cost of a row, and that of the best baseline."""
    true_positives = np.quantile(permuted_true_positives, 1 - BASELINE_ALPHA, method="higher")
    baseline_totals = [
        costs.false_negative * is_defect.sum(),
        costs.false_positive * (~is_defect).sum(),
        costs.false_negative * (is_defect.sum() - true_positives)
        + costs.false_positive * (is_flagged.sum() - true_positives),
    ]
    return float(costs.compute_row_costs(is_defect, is_flagged).mean()), float(min(baseline_totals) / len(is_defect))


def _estimate_f1_interval(
    true_codes: IntArray,
    predicted_codes: IntArray,
    scored_class_mask: BoolArray,
    block_ids: IntArray,
    episode_length: float,
) -> tuple[float, float]:
    """Return a Wilson score interval whose effective sample size comes from the block bootstrap.

    Unlike a bootstrap interval, it stays in [0, 1], and has a positive width at a score of 0 or 1. The bootstrap
    underestimates the variance if the defects come in a few episodes, so `episode_length` rows count as at most one.
    """
    units = assign_resampling_units(block_ids)
    class_count = len(scored_class_mask)
    true_positives = sum_by_unit(units, true_codes, class_count, true_codes == predicted_codes)
    totals = sum_by_unit(units, true_codes, class_count) + sum_by_unit(units, predicted_codes, class_count)
    true_positives = true_positives[:, scored_class_mask]
    totals = totals[:, scored_class_mask]
    class_totals = totals.sum(axis=0).clip(min=1)
    class_f1 = compute_f1_from_counts(true_positives.sum(axis=0), class_totals)
    f1 = class_f1.mean()
    variance = compute_f1_from_counts(resample_totals(true_positives), resample_totals(totals)).mean(axis=1).var()

    # For independent rows, the variance of a class's F1 is F1 (1 - F1) (2 - F1) / (actual + predicted positives).
    sample_size = len(class_f1) ** 2 / ((2 - class_f1) / class_totals).sum() / episode_length
    if 0 < f1 < 1 and variance > 0:
        sample_size = min(sample_size, f1 * (1 - f1) / variance)
    critical_value = compute_critical_value(units.max() + 1, (1 - CONFIDENCE) / 2)
    ratio = critical_value**2 * PREDICTION_VARIANCE_FACTOR / sample_size
    center = (f1 + ratio / 2) / (1 + ratio)
    margin = np.sqrt(ratio * f1 * (1 - f1) + ratio**2 / 4) / (1 + ratio)
    return float(np.clip(center - margin, 0, f1)), float(np.clip(center + margin, f1, 1))


def _score_periods(
    periods: NDArray[Any],
    true_codes: IntArray,
    predicted_codes: IntArray,
    is_defect: BoolArray,
    matrix: ConfusionMatrix,
) -> list[PeriodScore]:
    class_count = len(matrix.classes)
    scores = []
    for period in np.unique(periods):
        indices = np.flatnonzero(periods == period)
        codes = true_codes[indices]
        defect_count = int(is_defect[indices].sum())
        f1 = compute_f1(codes, predicted_codes[indices], class_count, matrix.positive) if defect_count else None
        constant_code = np.bincount(codes).argmax() if matrix.positive is None else matrix.positive
        flag_all_f1 = compute_f1(codes, np.full_like(codes, constant_code), class_count, matrix.positive)
        scores.append(
            PeriodScore(int(period), int(indices[0]), int(indices[-1]), len(indices), defect_count, f1, flag_all_f1)
        )
    return scores
