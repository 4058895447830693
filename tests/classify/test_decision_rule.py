import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import f1_score, precision_score, recall_score

from mfg_ops.classify.decision_rule import DecisionRule
from mfg_ops.classify.objective import Objective

CLASSES = np.array(["ok", "burn", "crack"])


def make_calibrated_predictions(class_count, row_count, seed):
    rng = np.random.default_rng(seed)
    logits = rng.normal(-4, 2.5, (row_count, class_count))
    logits[:, 0] = 0
    return softmax(logits, axis=1), (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def fit_rule(class_count=2, row_count=3000, costs=None, floors=None, seed=0):
    probabilities, y = make_calibrated_predictions(class_count, row_count, seed)
    objective = Objective.from_parameters(CLASSES[:class_count], y, None, costs, floors)
    return DecisionRule.fit(probabilities, y, np.ones(len(y)), objective)


def score_later_rows(rule, compute_score, code):
    probabilities, y = make_calibrated_predictions(len(rule.class_weights), 20_000, seed=1)
    return compute_score(y == code, rule.predict(probabilities) == code)


@pytest.mark.parametrize(
    ("class_count", "floors", "compute_score", "code", "maximum"),
    [
        (2, {"recall": 0.9}, recall_score, 1, 0.96),
        (2, {"precision": 0.9}, precision_score, 1, 1),
        (2, {"recall": {"OK": 0.99}}, recall_score, 0, 0.998),
        (3, {"recall": {"crack": 0.9}}, recall_score, 2, 0.96),
    ],
)
def test_fit_reaches_floor_on_later_rows(class_count, floors, compute_score, code, maximum):
    minimum = 0.99 if code == 0 else 0.9
    assert score_later_rows(fit_rule(class_count), compute_score, code) < minimum
    rules = [fit_rule(class_count, floors=floors, seed=seed) for seed in range(2, 9)]
    assert minimum <= np.median([score_later_rows(rule, compute_score, code) for rule in rules]) <= maximum


def test_fit_reaches_recall_floor_with_few_defects():
    rules = [fit_rule(row_count=60, floors={"recall": 0.9}, seed=seed) for seed in range(2, 17)]
    assert np.median([score_later_rows(rule, recall_score, 1) for rule in rules]) >= 0.9


def test_fit_is_close_to_optimal_f1_with_few_defects():
    optimal_f1 = score_later_rows(fit_rule(row_count=20_000), f1_score, 1)
    rules = [fit_rule(row_count=100, seed=seed) for seed in range(2, 17)]
    assert min(score_later_rows(rule, f1_score, 1) for rule in rules) > optimal_f1 - 0.03


def test_fit_compromises_between_incompatible_floors():
    rule = fit_rule(floors={"recall": 0.99, "precision": 0.99})
    assert score_later_rows(rule, recall_score, 1) > 0.1
    assert score_later_rows(rule, precision_score, 1) > 0.1


@pytest.mark.parametrize("false_negative_cost", [0.5, 50])
def test_fit_approaches_bayes_threshold_of_costs(false_negative_cost):
    rule = fit_rule(row_count=20_000, costs={"false_negative": false_negative_cost, "false_positive": 1})
    assert rule.get_threshold(1) == pytest.approx(1 / (1 + false_negative_cost), rel=0.3)


def test_fit_flags_more_classes_if_missed_defects_are_costly():
    rule = fit_rule(3, costs={"false_negative": 50, "false_positive": 1})
    assert score_later_rows(rule, precision_score, 0) > 0.985 > score_later_rows(fit_rule(3), precision_score, 0)


@pytest.mark.parametrize(
    "parameters",
    [{"costs": {"false_negative": 5}}, {"floors": {"accuracy": 0.9}}, {"floors": {"recall": 90}}],
    ids=str,
)
def test_objective_names_invalid_parameter(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        fit_rule(**parameters)
