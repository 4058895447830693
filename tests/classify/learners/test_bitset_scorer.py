import lightgbm
import numpy as np
import pytest

from mfg_ops.classify.learners import LightGBMLearner, TrainingData, bitset_scorer
from mfg_ops.classify.learners.bitset_scorer import BitsetScorer
from mfg_ops.classify.learners.boosting import MIN_BITSET_ROWS, parse_model_string


def train_booster(class_count, leaf_count, min_leaf_rows=2):
    """Return random features and a booster trained on them with random labels. Class 4 has no samples."""
    rng = np.random.default_rng(leaf_count)
    X = rng.normal(size=(1500, 6)).round(1)
    y = rng.integers(class_count, size=len(X)).clip(0, 3)
    objective = {"objective": "multiclass", "num_class": class_count} if class_count > 2 else {"objective": "binary"}
    parameters = objective | {"num_leaves": leaf_count, "min_data_in_leaf": min_leaf_rows, "verbosity": -1}
    return X, lightgbm.train(parameters, lightgbm.Dataset(X, y), 10)


@pytest.mark.parametrize(
    ("class_count", "leaf_count", "min_leaf_rows"),
    [(2, 2, 2), (2, 8, 2), (2, 256, 1), (2, 300, 1), (5, 24, 2), (5, 32, 100), (2, 8, 1000)],
)
def test_sum_leaf_values_equals_lightgbm_including_at_thresholds(class_count, leaf_count, min_leaf_rows, monkeypatch):
    # These limits give several blocks, and several batches of which the last ends inside a word.
    monkeypatch.setattr(bitset_scorer, "BATCH_WORDS", 10)
    monkeypatch.setattr(bitset_scorer, "MAX_BLOCK_WORDS", 1000)
    X, booster = train_booster(class_count, leaf_count, min_leaf_rows)
    scorer = BitsetScorer.from_forest(parse_model_string(booster.model_to_string()))
    rng = np.random.default_rng(0)
    for feature, thresholds in scorer.thresholds.items():
        X[:500, feature] = rng.choice([*thresholds[np.abs(thresholds) > 1e-30], 0, -1e30, 1e30], 500)
    expected = booster.predict(X, raw_score=True).reshape(len(X), -1)
    np.testing.assert_array_equal(scorer.sum_leaf_values(X, expected.shape[1]), expected)


def test_lightgbm_learner_rebuilds_bitset_scorer_after_second_fit():
    X = np.random.default_rng(0).normal(size=(MIN_BITSET_ROWS, 2))
    learner = LightGBMLearner(round_count=10)
    for values in X.T:
        y = (values > 0).astype(int)
        learner.fit(TrainingData.from_real_samples(X, y, encoder=None, seed=0))
        assert (learner.decision_function(X).argmax(axis=1) == y).mean() > 0.95
