import pytest
from classifier_factories import make_blobs_dataset

from mfg_ops.classify import SMTSClassifier


@pytest.mark.parametrize("variant", ["mixture", "paper"])
def test_sensor_report_finds_informative_features(variant):
    report = SMTSClassifier(variant, random_state=0).sensor_report(*make_blobs_dataset(feature_count=8))
    assert sorted(report.smallest) == ["x0", "x1"]


@pytest.mark.parametrize("variant", ["mixture", "paper"])
def test_predict_needs_only_selected_features(variant):
    X, y = make_blobs_dataset(feature_count=8)
    model = SMTSClassifier(variant, select="fewest", random_state=0).fit(X, y)
    assert model.score(X[["x1", "x0"]], y) > 0.98


def test_report_keeps_features_of_rare_classes():
    model = SMTSClassifier(random_state=0).fit(*make_blobs_dataset((3000, 15, 15)))
    assert sorted(model.sensors_.smallest) == ["x0", "x1"]


def test_report_shows_chance_accuracy_on_noise():
    X, y = make_blobs_dataset((50, 50), feature_count=32)
    model = SMTSClassifier(random_state=0).fit(X.drop(columns=["x0", "x1"]), y)
    assert model.sensors_.accuracy.mean() < 0.6
