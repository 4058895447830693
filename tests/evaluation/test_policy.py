"""The verdict and the choice of the challenger, on simulated predictions."""

import numpy as np
import pytest
from trials import count_false_promotions, simulate_better_rate, simulate_predictions

from mfg_ops.enums import Verdict
from mfg_ops.evaluation.comparison import compare_labels, compare_rul_errors
from mfg_ops.evaluation.confusion import ConfusionMatrix
from mfg_ops.evaluation.metric import F1_METRIC, RUL_ERROR_METRIC
from mfg_ops.evaluation.policy import (
    EvaluationResult,
    evaluate_comparison,
    find_threshold_violations,
    should_replace_challenger,
)


@pytest.mark.parametrize("class_count", [2, 6])
def test_evaluate_comparison_rarely_calls_equal_challenger_better(class_count):
    assert simulate_better_rate(0, class_count) <= 0.05


@pytest.mark.parametrize("class_count", [2, 6])
def test_evaluate_comparison_detects_five_point_gain(class_count):
    assert simulate_better_rate(0.05, class_count) >= 0.9


def test_auto_promotion_rarely_replaces_champion_with_equal_version():
    assert np.mean([count_false_promotions(seed) for seed in range(3)]) <= 2


@pytest.mark.parametrize(("group_size", "expected"), [(1, Verdict.BETTER), (50, Verdict.INCONCLUSIVE)])
def test_evaluate_comparison_counts_each_group_as_one_sample(group_size, expected):
    y_true = np.repeat([0, 1] * 10, 50)
    champion_labels = np.repeat([0, 1] * 8 + [1, 0] * 2, 50)
    challenger_labels = np.repeat([0, 1] * 9 + [1, 0], 50)
    comparison = compare_labels(y_true, champion_labels, challenger_labels, np.arange(1000) // group_size, 1)
    assert evaluate_comparison(F1_METRIC, comparison, []).verdict == expected


def test_evaluate_comparison_blocks_overall_gain_with_loss_on_one_class():
    rng = np.random.default_rng(0)
    y_true = rng.integers(5, size=3000)
    champion_labels = simulate_predictions(rng, y_true, 0.7, rng.normal(size=3000))
    challenger_labels = simulate_predictions(rng, y_true, 0.98, rng.normal(size=3000))
    challenger_labels[(y_true == 4) & (rng.random(3000) < 0.7)] = 0
    comparison = compare_labels(y_true, champion_labels, challenger_labels, np.arange(3000), None)

    result = evaluate_comparison(F1_METRIC, comparison, [])

    assert comparison.overall.ci_lower > 0
    assert result.verdict == Verdict.NOT_BETTER
    assert result.is_blocked
    assert 'worse on "4"' in result.reasons[0]


@pytest.mark.parametrize(
    ("issues", "champion_label", "expected"),
    [
        (["baseline"], 0, Verdict.BETTER),
        (["baseline"], 1, Verdict.NOT_BETTER),
        (["leak", "baseline"], 0, Verdict.NOT_BETTER),
    ],
)
def test_evaluate_comparison_waives_only_the_baseline_against_a_worse_champion(issues, champion_label, expected):
    y_true = np.arange(200) % 2
    comparison = compare_labels(y_true, np.full(200, champion_label), np.ones(200, dtype=int), np.arange(200), 1)
    result = evaluate_comparison(F1_METRIC, comparison, issues, baseline_issue="baseline")
    assert (result.verdict, result.is_blocked) == (expected, expected != Verdict.BETTER)


def test_evaluate_comparison_is_inconclusive_with_nine_defects():
    y_true = np.array(["bad"] * 9 + ["good"] * 500)
    comparison = compare_labels(y_true, y_true[::-1], y_true, np.arange(509), "bad")
    assert evaluate_comparison(F1_METRIC, comparison, []).verdict == Verdict.INCONCLUSIVE


@pytest.mark.parametrize(
    ("life_count", "error_factor", "expected"),
    [(4, 0.5, Verdict.INCONCLUSIVE), (30, 0.5, Verdict.BETTER), (30, 2, Verdict.WORSE)],
)
def test_evaluate_comparison_resamples_rul_errors_by_life(life_count, error_factor, expected):
    rng = np.random.default_rng(0)
    errors = rng.normal(0, 10, 10 * life_count)
    life_ids = np.arange(len(errors)) // 10
    comparison = compare_rul_errors(errors, errors * error_factor, life_ids, rng.random(len(errors)))
    assert evaluate_comparison(RUL_ERROR_METRIC, comparison, []).verdict == expected


@pytest.fixture
def confusion_matrix():
    return ConfusionMatrix.from_predictions(np.array(["Bumps", "Bumps", "ok"]), np.array(["bumps ", "ok", "ok"]), None)


def test_find_threshold_violations_accepts_scores_at_threshold(confusion_matrix):
    assert find_threshold_violations(confusion_matrix, [("recall", "BUMPS", 0.5), ("precision", None, 0.75)]) == []


def test_find_threshold_violations_reports_low_score(confusion_matrix):
    (violation,) = find_threshold_violations(confusion_matrix, [("recall", "bumps", 0.6)])
    assert "0.500, below the floor of 0.6" in violation


@pytest.mark.parametrize(
    ("metric", "hit_count", "is_violated"), [("recall", 87, False), ("recall", 80, True), ("f1", 87, True)]
)
def test_find_threshold_violations_allows_sampling_error_in_a_tuned_metric(metric, hit_count, is_violated):
    matrix = ConfusionMatrix(["bad", "good"], [[hit_count, 100 - hit_count], [10, 900]], 0)
    assert bool(find_threshold_violations(matrix, [(metric, None, 0.9)], allow_sampling_error=True)) == is_violated


def test_find_threshold_violations_reports_unknown_class(confusion_matrix):
    (violation,) = find_threshold_violations(confusion_matrix, [("f1", "dents", 0.1)])
    assert "the classes are Bumps, ok" in violation


@pytest.mark.parametrize(
    ("challenger_verdict", "was_better", "new_verdict", "is_significantly_better", "expected"),
    [
        (Verdict.BETTER, True, Verdict.BETTER, False, False),
        (Verdict.BETTER, True, Verdict.BETTER, True, True),
        (Verdict.INCONCLUSIVE, True, Verdict.BETTER, False, False),
        (Verdict.INCONCLUSIVE, False, Verdict.INCONCLUSIVE, False, False),
        (Verdict.INCONCLUSIVE, False, Verdict.BETTER, False, True),
        (Verdict.NOT_BETTER, False, Verdict.NOT_BETTER, False, True),
        (Verdict.NOT_BETTER, False, Verdict.WORSE, False, False),
        (Verdict.WORSE, True, Verdict.NOT_BETTER, False, True),
    ],
)
def test_should_replace_challenger_follows_rank(
    challenger_verdict, was_better, new_verdict, is_significantly_better, expected
):
    challenger_result = EvaluationResult(challenger_verdict, [])
    new_result = EvaluationResult(new_verdict, [])
    assert (
        should_replace_challenger(challenger_result, new_result, was_better, lambda: is_significantly_better)
        == expected
    )
