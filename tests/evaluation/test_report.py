import numpy as np
import pytest

from mfg_ops.evaluation.objective import Costs, MetricThreshold
from mfg_ops.evaluation.report import evaluate_predictions


def make_labels(true_positives, false_negatives, false_positives, true_negatives):
    counts = [true_positives, false_negatives, false_positives, true_negatives]
    order = np.random.default_rng(0).permutation(sum(counts))
    return np.repeat([1, 1, 0, 0], counts)[order], np.repeat([1, 0, 1, 0], counts)[order]


@pytest.mark.parametrize("is_ordered", [True, False])
def test_evaluate_predictions_rarely_accepts_independent_episodes(is_ordered):
    episodes = np.arange(600) // 20
    accepted_count = 0
    for seed in range(60):
        y_true, y_pred = (np.random.default_rng(seed).random((2, 30)) < 0.2)[:, episodes]
        groups = None if is_ordered else episodes
        accepted_count += evaluate_predictions(
            y_true, y_pred, True, is_ordered=is_ordered, groups=groups
        ).beats_baseline
    assert accepted_count <= 2


@pytest.mark.parametrize("is_ordered", [True, False])
def test_evaluate_predictions_accepts_informative_predictions(is_ordered):
    report = evaluate_predictions(*make_labels(10, 10, 10, 470), 1, is_ordered=is_ordered)
    assert report.beats_baseline
    assert report.ci_lower < report.f1 == 0.5 < report.ci_upper


def test_evaluate_predictions_requires_more_than_flagging_every_row():
    report = evaluate_predictions(*make_labels(100, 300, 0, 600), 1, is_ordered=False)
    assert report.baseline_f1 == report.flag_all_f1 == pytest.approx(800 / 1400)
    assert not report.beats_baseline


def test_evaluate_predictions_ignores_constant_baseline_that_violates_floor():
    thresholds = [MetricThreshold("precision", None, 0.9)]
    labels = make_labels(100, 300, 0, 600)
    assert evaluate_predictions(*labels, 1, is_ordered=False, thresholds=thresholds).beats_baseline


def test_evaluate_predictions_gives_perfect_score_interval_inside_range():
    report = evaluate_predictions(*make_labels(12, 0, 0, 300), 1, is_ordered=True)
    assert 0.6 < report.ci_lower < 0.9
    assert report.ci_upper == pytest.approx(1)


@pytest.mark.parametrize(("false_negative_cost", "expected"), [(5, True), (500, False)])
def test_evaluate_predictions_compares_cost_with_flagging_every_row(false_negative_cost, expected):
    costs = Costs(false_negative=false_negative_cost, false_positive=1)
    report = evaluate_predictions(*make_labels(45, 5, 30, 920), 1, is_ordered=False, costs=costs)
    assert report.cost == pytest.approx((5 * false_negative_cost + 30) / 1000)
    assert report.beats_baseline == expected


def test_evaluate_predictions_scores_each_period():
    y_true = ["ng", "ok", "ng", "ok", "ok", "ok"]
    y_pred = ["ng", "ok", "ok", "ok", "ng", "ok"]
    report = evaluate_predictions(y_true, y_pred, "ng", is_ordered=True, periods=[0, 0, 1, 1, 2, 2])
    assert [(period.first_index, period.f1) for period in report.periods] == [(0, 1), (2, 0), (4, None)]
