import numpy as np
import pandas as pd
import pytest
from classifier_factories import make_blobs_dataset
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from mfg_ops.classify import SMTSClassifier
from mfg_ops.classify.smts import taguchi


def make_collinear_dataset():
    """Return data in which x2 is constant in class 0, and x4 is a linear function of other columns in class 1."""
    X, y = make_blobs_dataset()
    X.loc[y == 0, "x2"] = 3
    X.loc[y == 1, "x4"] = X["x0"] - 2 * X["x3"]
    return X, y


@given(st.integers(0, 999), st.integers(2, 8))
def test_distances_match_scipy_mahalanobis(seed, feature_count):
    X, y = make_blobs_dataset((20, 30, 45), feature_count, seed)
    mixing_matrix = np.random.default_rng(seed).normal(size=(feature_count, feature_count))
    X = X @ mixing_matrix * 10.0 ** np.arange(feature_count)
    distances = SMTSClassifier("paper", select=False).fit(X, y).distances(X)
    for code, samples in X.groupby(y):
        standardized = (X - samples.mean()) / samples.std()
        origin = np.zeros((1, feature_count))
        mahalanobis = cdist(standardized, origin, "mahalanobis", VI=np.linalg.inv(samples.corr()))[:, 0]
        np.testing.assert_allclose(distances[code], mahalanobis**2 / feature_count, rtol=1e-8)
        assert distances[code][y == code].mean() == pytest.approx((len(samples) - 1) / len(samples), abs=1e-9)


@pytest.mark.parametrize("ratio", ["dynamic", "larger"])
def test_gains_match_refitting_for_every_run(ratio):
    X, y = make_blobs_dataset()
    runs = taguchi.build_orthogonal_array(5)
    run_distances = [SMTSClassifier("paper", list(X.columns[run])).fit(X, y).distances(X) for run in runs]
    model = SMTSClassifier("paper", ratio=ratio).fit(X, y)
    for code in range(3):
        other_distances = np.column_stack([distances[code][y != code] for distances in run_distances])
        if ratio == "dynamic":
            signal_levels = pd.Series(other_distances[:, 0] ** 0.5).groupby(y[y != code]).transform("mean")
            ratios = taguchi.compute_dynamic_ratio(other_distances, signal_levels.to_numpy())
        else:
            ratios = taguchi.compute_larger_the_better_ratio(other_distances)
        expected = [ratios[is_used].mean() - ratios[~is_used].mean() for is_used in runs.T]
        np.testing.assert_allclose(model.gains_.loc[X.columns, code], expected, atol=1e-6)


@pytest.mark.parametrize("ratio", ["dynamic", "larger"])
def test_fit_ranks_informative_features_first(ratio):
    model = SMTSClassifier("paper", ratio=ratio).fit(*make_blobs_dataset())
    assert set(model.selected_[:2]) == {"x0", "x1"}


def test_fit_reports_class_with_no_more_samples_than_features():
    X = np.random.default_rng(0).normal(size=(43, 3))
    assert SMTSClassifier("paper", select=False).fit(X, ["a"] * 40 + ["b"] * 3).small_classes_ == ["b"]


def test_fit_reports_collinear_features_by_class():
    model = SMTSClassifier("paper", select=False).fit(*make_collinear_dataset())
    assert model.collinear_ == {0: ["x2"], 1: ["x4"], 2: []}


def test_distances_exclude_collinear_features_from_feature_count():
    X, y = make_collinear_dataset()
    distances = SMTSClassifier("paper", select=False).fit(X, y).distances(X)
    assert distances[1][y == 1].mean() == pytest.approx(59 / 60)
