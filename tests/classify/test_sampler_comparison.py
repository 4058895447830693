import pytest
from classifier_factories import make_parts_dataset

from mfg_ops.classify import sampler_comparison
from mfg_ops.classify.learners import mlp


@pytest.fixture(scope="module")
def scores():
    X, y = make_parts_dataset(400)
    # Relabeling some defects as good makes the classes imbalanced and overlapping.
    y = y.mask((X.index % 2 == 1) & (X["heat"] < 210), "good")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(sampler_comparison, "FOLD_COUNT", 2)
        monkeypatch.setattr(mlp, "STEP_COUNT", 80)
        return sampler_comparison.compare_samplers(X, y)


def test_compare_samplers_scores_every_classifier_and_sampler(scores):
    assert scores.shape == (3 * 11, 8)
    assert scores.notna().all(axis=None)


def test_compare_samplers_shows_higher_recall_with_smote(scores):
    assert scores["recall"][:, "smote"].mean() > scores["recall"][:, "none"].mean()
