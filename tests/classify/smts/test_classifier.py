import doctest

import numpy as np
import pandas as pd
import pytest
from classifier_factories import make_blobs_dataset
from scipy.signal import lfilter
from sklearn.metrics import recall_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from mfg_ops.classify import SMTSClassifier
from mfg_ops.classify.smts import classifier
from mfg_ops.classify.smts.mixture import DEGREES_OF_FREEDOM
from mfg_ops.classify.smts.spaces import MahalanobisSpaces
from mfg_ops.errors import DataError

# Each case is (class sizes, feature count, transformation of the features).
EDGE_CASES = {
    "constant within a class": ((60, 60, 60), 5, lambda X, y: X.assign(x2=X["x2"].where(y > 0, 1))),
    "constant column": ((60, 60, 60), 5, lambda X, y: X.assign(x2=0.1)),
    "duplicate column": ((60, 60, 60), 5, lambda X, y: X.assign(copy=X["x0"])),
    "fewer samples than features": ((60, 60, 6), 10, lambda X, y: X),
    "class of two samples": ((60, 60, 2), 5, lambda X, y: X),
    "class of one sample": ((60, 60, 1), 5, lambda X, y: X),
    "one feature": ((60, 60), 2, lambda X, y: X[["x0"]]),
    "two classes": ((60, 60), 5, lambda X, y: X),
    "categorical column": (
        (60, 60, 60),
        5,
        lambda X, y: X.assign(x1=np.where(y == 2, "Wet", ["dry", "DRY ", "hot"] * (len(y) // 3))),
    ),
}


@pytest.fixture(scope="module", params=["mixture", "paper"])
def variant(request):
    return request.param


@pytest.fixture(scope="module")
def fitted_model(variant):
    return SMTSClassifier(variant, select=False, random_state=0).fit(*make_blobs_dataset((200, 200, 200)))


@pytest.fixture
def outliers():
    """Samples with an extreme value in x3. The first 60 are otherwise of class 0."""
    X, _ = make_blobs_dataset(seed=1)
    return X.assign(x3=15.0)


@parametrize_with_checks([SMTSClassifier(), SMTSClassifier("paper")])
def test_smts_classifier_passes_estimator_checks(estimator, check):
    check(estimator)


def test_smts_classifier_docstring_example_runs():
    results = doctest.testmod(classifier)
    assert results.attempted > 0
    assert results.failed == 0


@pytest.mark.parametrize("case", EDGE_CASES)
def test_fit_handles_edge_case(variant, case):
    class_sizes, feature_count, transform = EDGE_CASES[case]
    X, y = make_blobs_dataset(class_sizes, feature_count)
    X_test, y_test = make_blobs_dataset([30] * len(class_sizes), feature_count, seed=1)
    X_test = transform(X_test, y_test)
    model = SMTSClassifier(variant, random_state=0).fit(transform(X, y), y)
    recalls = recall_score(y_test, model.predict(X_test), average=None)
    min_recalls = np.where(np.array(class_sizes) > 10, 0.9, 0.6)
    assert (recalls >= min_recalls).all(), recalls
    np.testing.assert_allclose(model.predict_proba(X_test).sum(axis=1), 1)


def test_fit_names_column_with_missing_values(variant):
    X, y = make_blobs_dataset()
    with pytest.raises(DataError, match="in x3"):
        SMTSClassifier(variant).fit(X.assign(x3=X["x3"].shift()), y)


@pytest.mark.parametrize("parameter", ["variant", "ratio"])
def test_fit_names_invalid_parameter(parameter):
    with pytest.raises(ValueError, match=f"{parameter} must be .*; got 'other'"):
        SMTSClassifier(**{parameter: "other"}).fit(*make_blobs_dataset())


def test_novel_rarely_flags_inliers(fitted_model):
    X, _ = make_blobs_dataset(seed=1)
    assert fitted_model.novel(X).mean() < 0.04


def test_novel_flags_outliers(fitted_model, outliers):
    assert fitted_model.novel(outliers).all()


def test_contributions_identify_extreme_feature(fitted_model, outliers):
    assert (fitted_model.contributions(outliers[:60], to=0).idxmax(axis=1) == "x3").all()


def test_contributions_sum_to_distance(fitted_model, outliers):
    contributions = fitted_model.contributions(outliers, to=0)
    np.testing.assert_allclose(contributions.sum(axis=1), fitted_model.distances(outliers)[0])


def test_contributions_reject_unknown_class(fitted_model, outliers):
    with pytest.raises(DataError, match='to="7" is not one of the class labels: 0, 1, 2'):
        fitted_model.contributions(outliers, to=7)


def test_predict_proba_accepts_empty_frame(fitted_model, outliers):
    assert fitted_model.predict_proba(outliers[:0]).shape == (0, 3)


def test_predict_proba_is_calibrated():
    def make_overlapping_dataset(seed):
        X, y = make_blobs_dataset((900, 300), seed=seed)
        return X.assign(x0=X["x0"] - 5.5 * y), y

    model = SMTSClassifier(random_state=0).fit(*make_overlapping_dataset(seed=0))
    X_test, y_test = make_overlapping_dataset(seed=1)
    probabilities = model.predict_proba(X_test)[:, 1]
    errors_by_quartile = pd.Series(probabilities - y_test).groupby(pd.qcut(probabilities, 4), observed=True).mean()
    assert errors_by_quartile.abs().max() < 0.07


def test_novel_rarely_flags_later_rows_of_dependent_process():
    X = lfilter([1], [1, -0.95], np.random.default_rng(0).normal(size=(3500, 20)), axis=0)
    model = SMTSClassifier(select=False, random_state=0).fit(X[:500], np.zeros(500))
    assert model.novel(X[500:]).mean() < 0.02
    assert model.fit(X[:500], np.zeros(500), calibrate_novelty=False).novel(X[500:]).mean() > 0.2


@pytest.mark.parametrize("case", EDGE_CASES)
def test_mixture_scores_match_whitening_in_double_precision(case):
    class_sizes, feature_count, transform_features = EDGE_CASES[case]
    X, y = make_blobs_dataset(class_sizes, feature_count)
    spaces = SMTSClassifier(select=False, random_state=0).fit(transform_features(X, y), y).spaces_
    dimension = spaces.centers.shape[1]
    samples = np.random.default_rng(0).standard_t(3, size=(200, dimension))

    expected_distances = MahalanobisSpaces.compute_distances(spaces, samples)
    log_kernels = -(DEGREES_OF_FREEDOM + dimension) / 2 * np.log1p(dimension * expected_distances / DEGREES_OF_FREEDOM)
    expected_scores = spaces.combine_log_densities((spaces.log_normalizers + log_kernels).T).T

    distances = spaces.compute_distances(samples)
    np.testing.assert_allclose(distances, expected_distances, rtol=1e-9, atol=1e-11)
    np.testing.assert_allclose(spaces.compute_scores(distances), expected_scores, atol=1e-4)
