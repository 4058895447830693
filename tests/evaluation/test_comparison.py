import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_rel
from sklearn.metrics import average_precision_score

from mfg_ops.evaluation.comparison import compare_labels, compare_row_means
from mfg_ops.evaluation.metric import Metric
from mfg_ops.evaluation.objective import Costs

ACCURACY = Metric(name="accuracy", key="accuracy", description="", higher_is_better=True, is_gain_relative=False)


def test_compare_row_means_matches_paired_t_interval():
    rng = np.random.default_rng(0)
    champion_values = rng.random(200)
    challenger_values = champion_values + rng.normal(0.02, 0.1, 200)
    expected = ttest_rel(challenger_values, champion_values).confidence_interval(0.95)

    overall = compare_row_means(ACCURACY, champion_values, challenger_values, np.arange(200)).overall

    assert (overall.ci_lower, overall.ci_upper) == pytest.approx((expected.low, expected.high), abs=0.001)


def test_compare_row_means_reports_too_few_groups():
    comparison = compare_row_means(ACCURACY, np.zeros(90), np.ones(90), np.arange(90) // 10)
    assert "only 9 groups" in comparison.insufficient_data_reason


def test_compare_labels_keeps_interval_inside_range_of_gain():
    y_true = np.arange(200) < 12
    challenger_labels = np.arange(200) < 11
    overall = compare_labels(y_true, np.zeros(200, dtype=bool), challenger_labels, np.arange(200), True).overall
    assert overall.ci_lower < overall.gain < overall.ci_upper == 1


@pytest.mark.parametrize(
    ("class_sizes", "positive_label", "expected"),
    [((80, 20, 0), "b", ["b"]), ((60, 20, 20), None, ["b", "c"]), ((40, 30, 30), None, ["a", "b", "c"])],
)
def test_compare_labels_omits_good_class_from_subsets(class_sizes, positive_label, expected):
    labels = np.repeat(["a", "b", "c"], class_sizes)
    comparison = compare_labels(labels, labels, labels, np.arange(100), positive_label)
    assert [subset.name for subset in comparison.subsets] == expected


def test_compare_labels_compares_costs():
    y_true = np.arange(100) < 20
    comparison = compare_labels(
        y_true, np.arange(100) < 10, np.arange(100) < 50, np.arange(100), True, costs=Costs(9, 1)
    )
    assert comparison.metric_name == "cost"
    assert (comparison.overall.champion, comparison.overall.challenger) == pytest.approx((0.9, 0.3))


def test_compare_labels_matches_average_precision_of_scikit_learn():
    y_true = np.arange(500) < 40
    scores = (np.random.default_rng(0).normal(size=(2, 500)) + 2 * y_true).round(1)
    frames = tuple(pd.DataFrame({"True": values}) for values in scores)
    ranking = compare_labels(y_true, *(scores > 1.5), np.arange(500), True, decision_scores=frames).ranking
    expected = [average_precision_score(y_true, values) for values in scores]
    assert [ranking.champion, ranking.challenger] == pytest.approx(expected)
