"""The paired bootstrap comparison of two models on the same samples.

Samples belong to independent resampling units: a row, a group or block of rows, or a filter's service life. Each unit
has a vector of additive statistics, and a score is a function of their sum. The bootstrap draws the same units for both
models, so an error that both make adds nothing to the variance of their difference.

The store holds `Comparison` and `MetricDifference` as JSON, so renaming a field requires a migration.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mfg_ops.evaluation.confusion import compute_f1_from_counts, encode_labels
from mfg_ops.evaluation.metric import COST_METRIC, F1_METRIC, RUL_ERROR_METRIC, Metric
from mfg_ops.evaluation.objective import Costs, get_defect_class_mask
from mfg_ops.evaluation.ranking import compute_average_precision, count_rows_by_threshold, select_class_scores
from mfg_ops.evaluation.resampling import (
    assign_resampling_units,
    compute_critical_value,
    resample_totals,
    sum_by_unit,
)
from mfg_ops.preprocessing import BoolArray, FloatArray, IntArray

DEFAULT_ALPHA = 0.025  # The one-sided probability of a false positive gain.
MIN_ALPHA = 0.005
# When average precision is tested too, each test gets this fraction of the level. The tests are correlated and
# conservative, so the fractions can sum to more than 1. benchmarks/validation.py measures the combined error rate.
F1_ALPHA_FRACTION = 0.2
RANKING_ALPHA_FRACTION = 1
MIN_GOOD_CLASS_FRACTION = 0.5  # Among several classes, one with a larger fraction of the rows is not a defect.
MIN_DEFECT_ROWS = 10
MIN_GROUPS = 10
MIN_LIVES = 5
LIFE_STAGES = ("early life", "middle life", "late life")
OVERALL = "overall"


@dataclass(frozen=True)
class MetricDifference:
    """Both models' scores on one set of samples, and the challenger's gain with its confidence interval."""

    name: str
    sample_count: int
    champion: float
    challenger: float
    gain: float
    ci_lower: float
    ci_upper: float


@dataclass(frozen=True)
class Comparison:
    """The result of a paired bootstrap.

    Attributes
    ----------
    metric_name : str
        The `name` of the metric.
    overall : MetricDifference
        The difference on all samples.
    subsets : list of MetricDifference
        The difference on each subset, such as a class. Their intervals hold simultaneously (Bonferroni).
    confidence : float
        The confidence level of the overall interval.
    insufficient_data_reason : str or None
        A sentence, if there are too few samples for a verdict.
    ranking : MetricDifference or None
        The difference of two classifiers in average precision. It does not depend on the threshold, so it shows a gain
        on fewer defects than F1 does.
    """

    metric_name: str
    overall: MetricDifference
    subsets: list[MetricDifference]
    confidence: float
    insufficient_data_reason: str | None
    ranking: MetricDifference | None = None


def compute_alpha(attempt_number: int) -> float:
    """Return the significance level for a champion's nth challenger.

    The level decreases with each attempt. At a constant level, one in forty equally good challengers would win.
    """
    return max(DEFAULT_ALPHA / max(attempt_number, 1), MIN_ALPHA)


def compare_labels(
    y_true: NDArray[Any],
    champion_labels: NDArray[Any],
    challenger_labels: NDArray[Any],
    group_ids: NDArray[Any],
    positive_label: object,
    alpha: float = DEFAULT_ALPHA,
    *,
    decision_scores: tuple[pd.DataFrame, pd.DataFrame] | None = None,
    costs: Costs | None = None,
) -> Comparison:
    """Compare two classifiers by the F1 of `positive_label`, or by macro F1 if it is None.

    Rows with the same value in `group_ids` are resampled together. Each defect class that has rows is a subset.
    `decision_scores` holds the champion's and the challenger's score for each row and class, with the class labels as
    column names, and adds the comparison by average precision. With `costs`, only the mean cost is compared.
    """
    classes, code_arrays, positive_code = encode_labels([y_true, champion_labels, challenger_labels], positive_label)
    true_codes, *predicted_code_arrays = code_arrays
    units = assign_resampling_units(group_ids)
    support = np.bincount(true_codes, minlength=len(classes))
    is_defect_class = get_defect_class_mask(support, positive_code)
    reason = _describe_defect_shortage(support, positive_code) or _describe_group_shortage(units)
    if costs is not None:
        champion_costs, challenger_costs = (
            costs.compute_row_costs(is_defect_class[true_codes], is_defect_class[codes])
            for codes in predicted_code_arrays
        )
        comparison = compare_row_means(COST_METRIC, champion_costs, challenger_costs, group_ids, alpha)
        return replace(comparison, insufficient_data_reason=reason)

    scored_codes = np.flatnonzero(support) if positive_code is None else np.array([positive_code])
    has_good_class = positive_code is not None or support.max() > MIN_GOOD_CLASS_FRACTION * len(true_codes)
    subset_codes = np.flatnonzero((support > 0) & (is_defect_class | (not has_good_class)))

    def compute_f1_scores(totals: FloatArray) -> FloatArray:
        class_f1 = compute_f1_from_counts(totals[..., 0, :], totals[..., 1, :])
        overall_f1 = class_f1[..., scored_codes].mean(axis=-1, keepdims=True)
        return np.concatenate([overall_f1, class_f1[..., subset_codes]], axis=-1)

    actual_counts = sum_by_unit(units, true_codes, len(classes))
    model_statistics = []
    for predicted_codes in predicted_code_arrays:
        true_positives = sum_by_unit(units, true_codes, len(classes), predicted_codes == true_codes)
        predicted_counts = sum_by_unit(units, predicted_codes, len(classes))
        model_statistics.append(np.stack([true_positives, actual_counts + predicted_counts], axis=1))

    ranking = None
    if decision_scores is not None and reason is None:
        class_indicators = true_codes[:, None] == scored_codes
        scored_classes = [classes[code] for code in scored_codes]
        class_scores = [select_class_scores(scores, scored_classes) for scores in decision_scores]
        ranking = _compare_average_precision(class_indicators, class_scores, units, RANKING_ALPHA_FRACTION * alpha)
        alpha *= F1_ALPHA_FRACTION
    sample_counts = [(OVERALL, len(true_codes)), *((classes[code], int(support[code])) for code in subset_codes)]
    comparison = run_paired_bootstrap(F1_METRIC, model_statistics, compute_f1_scores, sample_counts, alpha, reason)
    return replace(comparison, ranking=ranking)


def compare_rul_errors(
    champion_errors: FloatArray,
    challenger_errors: FloatArray,
    life_ids: NDArray[Any],
    consumed_fractions: FloatArray,
    alpha: float = DEFAULT_ALPHA,
) -> Comparison:
    """Compare two remaining useful life models by the mean absolute error of their forecasts.

    Each forecast was made in the service life `life_ids`, when `consumed_fractions` of it had elapsed. Lives are
    resampled, and each of `LIFE_STAGES` is a subset.
    """
    stage_count = len(LIFE_STAGES)
    stages = np.minimum(consumed_fractions * stage_count, stage_count - 1).astype(int)
    units = assign_resampling_units(life_ids)
    model_statistics = [
        _sum_losses(units, stages, stage_count, np.abs(errors)) for errors in (champion_errors, challenger_errors)
    ]

    def compute_mean_errors(totals: FloatArray) -> FloatArray:
        return _compute_mean_losses(np.concatenate([totals.sum(axis=-1, keepdims=True), totals], axis=-1))

    life_count = len(np.unique(life_ids))
    reason = None
    if life_count < MIN_LIVES:
        reason = (
            f"Only {life_count} lives have ended since both versions were trained; at least {MIN_LIVES} are required."
        )
    sample_counts = [(name, life_count) for name in (OVERALL, *LIFE_STAGES)]
    return run_paired_bootstrap(RUL_ERROR_METRIC, model_statistics, compute_mean_errors, sample_counts, alpha, reason)


def compare_row_means(
    metric: Metric,
    champion_values: FloatArray,
    challenger_values: FloatArray,
    group_ids: NDArray[Any],
    alpha: float = DEFAULT_ALPHA,
) -> Comparison:
    """Compare two models by a `metric` that is the mean of one value for each row, such as the absolute error.

    Rows with the same value in `group_ids` are resampled together. There are no subsets.
    """
    units = assign_resampling_units(group_ids)
    subset_codes = np.zeros_like(units)
    model_statistics = [_sum_losses(units, subset_codes, 1, values) for values in (champion_values, challenger_values)]
    reason = _describe_group_shortage(units)
    return run_paired_bootstrap(metric, model_statistics, _compute_mean_losses, [(OVERALL, len(units))], alpha, reason)


def run_paired_bootstrap(
    metric: Metric,
    model_statistics: Sequence[FloatArray],
    compute_scores: Callable[[FloatArray], FloatArray],
    sample_counts: Sequence[tuple[str, int]],
    alpha: float,
    insufficient_data_reason: str | None,
) -> Comparison:
    """Estimate the challenger's gain and its confidence interval, overall and on each subset.

    The interval is the gain plus or minus a Student's t quantile times the bootstrap standard error, because there may
    be few units. It is clipped to the possible gains.

    Parameters
    ----------
    metric : Metric
        It converts two scores to a gain.
    model_statistics : pair of arrays of shape (n_units, ...)
        The additive statistics of each resampling unit, for the champion and for the challenger.
    compute_scores : callable
        It maps statistics that are summed over units to scores, and preserves any leading axes. The last axis of its
        result has the overall score, followed by the score of each subset.
    sample_counts : sequence of (str, int)
        The name and the number of samples for each entry of that last axis.
    alpha : float
        The one-sided significance level of the overall interval.
    insufficient_data_reason : str or None
        It is copied to the result.
    """
    statistics = np.stack(model_statistics, axis=1)
    champion_scores, challenger_scores = compute_scores(statistics.sum(axis=0))
    gains = metric.compute_gain(champion_scores, challenger_scores)

    resampled_scores = compute_scores(resample_totals(statistics))
    gain_stds = metric.compute_gain(resampled_scores[:, 0], resampled_scores[:, 1]).std(axis=0)
    subset_count = len(sample_counts) - 1
    alphas = np.array([alpha, *(DEFAULT_ALPHA / subset_count for _ in range(subset_count))])
    margins = compute_critical_value(len(statistics), alphas) * gain_stds
    limits = np.clip([gains - margins, gains + margins], -metric.max_gain, metric.max_gain)

    value_rows = np.column_stack([champion_scores, challenger_scores, gains, *limits]).tolist()
    overall, *subsets = (
        MetricDifference(name, sample_count, *values)
        for (name, sample_count), values in zip(sample_counts, value_rows, strict=True)
    )
    return Comparison(metric.name, overall, subsets, 1 - 2 * alpha, insufficient_data_reason)


def _compare_average_precision(
    class_indicators: BoolArray, model_scores: Sequence[FloatArray], units: IntArray, alpha: float
) -> MetricDifference:
    """Compare two models' mean average precision over classes. The arrays have shape (n_rows, n_classes)."""
    model_statistics = [count_rows_by_threshold(class_indicators, scores, units) for scores in model_scores]

    def compute_scores(totals: FloatArray) -> FloatArray:
        return compute_average_precision(totals).mean(axis=-1, keepdims=True)

    # Average precision has the range and the direction of F1.
    sample_counts = [("average precision", len(units))]
    return run_paired_bootstrap(F1_METRIC, model_statistics, compute_scores, sample_counts, alpha, None).overall


def _sum_losses(units: IntArray, subset_codes: IntArray, subset_count: int, losses: FloatArray) -> FloatArray:
    """Return the sum and the count of `losses`, with shape (n_units, 2, subset_count)."""
    sums = sum_by_unit(units, subset_codes, subset_count, losses)
    return np.stack([sums, sum_by_unit(units, subset_codes, subset_count)], axis=1)


def _compute_mean_losses(totals: FloatArray) -> FloatArray:
    """Divide the sums of `_sum_losses` by their counts. An empty subset has the mean 0."""
    return totals[..., 0, :] / totals[..., 1, :].clip(min=1)


def _describe_defect_shortage(support: IntArray, positive_code: int | None) -> str | None:
    defect_count = support[get_defect_class_mask(support, positive_code)].sum()
    if positive_code is not None:
        defect_count = min(defect_count, support.sum() - defect_count)
    if defect_count >= MIN_DEFECT_ROWS:
        return None
    return f"Only {defect_count} of the evaluation rows are defects; at least {MIN_DEFECT_ROWS} are required."


def _describe_group_shortage(units: IntArray) -> str | None:
    group_count = units.max() + 1
    if group_count >= MIN_GROUPS:
        return None
    return f"The evaluation rows form only {group_count} groups; at least {MIN_GROUPS} are required."
