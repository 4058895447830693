import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score, precision_recall_fscore_support

from mfg_ops.evaluation.confusion import ConfusionMatrix, compute_f1

CLASS_CONFIGURATIONS = pytest.mark.parametrize(
    ("class_count", "positive_code", "average"), [(2, 1, "binary"), (4, None, "macro")]
)


def make_predictions(class_count, seed=0):
    """Return 300 random labels, and predictions of which 30% are replaced with random labels."""
    rng = np.random.default_rng(seed)
    y_true, random_labels = rng.integers(class_count, size=(2, 300))
    return y_true, np.where(rng.random(300) < 0.7, y_true, random_labels)


@CLASS_CONFIGURATIONS
def test_compute_metrics_matches_scikit_learn(class_count, positive_code, average):
    y_true, y_pred = make_predictions(class_count)
    precision, recall, f1, _ = precision_recall_fscore_support(y_true, y_pred, average=average)
    expected = {"f1": f1, "precision": precision, "recall": recall, "accuracy": accuracy_score(y_true, y_pred)}
    assert ConfusionMatrix.from_predictions(y_true, y_pred, positive_code).compute_metrics() == pytest.approx(expected)


@CLASS_CONFIGURATIONS
def test_compute_f1_matches_scikit_learn_with_weights(class_count, positive_code, average):
    y_true, y_pred = make_predictions(class_count)
    sample_weight = np.linspace(1, 10, 300)
    expected = f1_score(y_true, y_pred, average=average, sample_weight=sample_weight)
    assert compute_f1(y_true, y_pred, class_count, positive_code, sample_weight) == pytest.approx(expected)


def test_from_predictions_ignores_case_and_whitespace():
    confusion = ConfusionMatrix.from_predictions(np.array(["Bumps", "ok"]), np.array(["bumps ", "OK"]), "BUMPS")
    assert confusion == ConfusionMatrix(["Bumps", "ok"], [[1, 0], [0, 1]], positive=0)


def test_compute_score_is_none_for_class_without_samples():
    assert ConfusionMatrix(["bad", "good"], [[0, 0], [1, 9]], positive=0).compute_score("recall", "bad") is None


def test_f1_standard_error_matches_variation_between_samples():
    expected = np.std([compute_f1(*make_predictions(2, seed), 2, 1) for seed in range(200)])
    confusion = ConfusionMatrix.from_predictions(*make_predictions(2), 1)
    assert confusion.estimate_f1_standard_error() == pytest.approx(expected, rel=0.25)
