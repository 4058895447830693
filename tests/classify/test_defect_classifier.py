import doctest

import numpy as np
import pytest
from classifier_factories import create_defect_classifier, make_parts_dataset
from sklearn.metrics import f1_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from mfg_ops.classify import defect_classifier
from mfg_ops.errors import DataError
from mfg_ops.names import LearnerName


@pytest.fixture(scope="module", params=["smts", "lightgbm"])
def fitted_model(request):
    """A model fitted on the first 300 rows of `make_parts_dataset(400)`, without the redundant column `power`."""
    X, y = make_refit_dataset()
    return create_defect_classifier(0.1, methods=[request.param]).fit(X[:300], y[:300])


def make_refit_dataset():
    X, y = make_parts_dataset(400)
    return X.drop(columns="power"), y


@parametrize_with_checks([create_defect_classifier(0.01)])
def test_defect_classifier_passes_estimator_checks(estimator, check):
    check(estimator)


def test_defect_classifier_docstring_example_runs():
    results = doctest.testmod(defect_classifier)
    assert results.attempted > 0
    assert results.failed == 0


@pytest.mark.parametrize("method", LearnerName)
def test_fit_learns_with_each_method(method):
    model = create_defect_classifier(methods=[method], oversampling=["smote"])
    model.fit(*make_parts_dataset(missing_fraction=0.03))
    X_test, y_test = make_parts_dataset(seed=1)
    assert f1_score(y_test, model.predict(X_test), pos_label="bad") > 0.75
    assert all(name.startswith(method) for name in model.pipeline_names_)


@pytest.mark.parametrize("labels", [("bad", "good"), (True, False), (1, -1), (0.0, 1.0)])
def test_predict_preserves_label_type(labels):
    X, y = make_parts_dataset()
    y = np.where(y == "bad", *labels)
    model = create_defect_classifier().fit(X, y)
    assert model.positive_class_ == labels[0]
    assert model.predict(X).dtype == y.dtype
    assert model.score(X, y) > 0.9


@pytest.mark.parametrize("class_size", [1, 3])
def test_fit_accepts_very_small_class(class_size):
    X, y = make_parts_dataset()
    y[:class_size] = "burnt"
    model = create_defect_classifier(3).fit(X, y)
    assert model.predict_proba(X).shape == (300, 3)
    assert model.score(*make_parts_dataset(seed=1)) > 0.85


@pytest.mark.parametrize("parameters", [{"methods": ["knn"]}, {"methods": []}, {"oversampling": ["random"]}], ids=str)
def test_fit_names_invalid_parameter(parameters):
    (name,) = parameters
    with pytest.raises(ValueError, match=f"{name} must be a non-empty list"):
        create_defect_classifier(**parameters).fit(*make_parts_dataset())


def test_fit_rejects_unknown_positive_class():
    with pytest.raises(DataError, match='positive="scrap" is not one of the class labels: bad, good'):
        create_defect_classifier(positive="scrap").fit(*make_parts_dataset())


def test_fit_rejects_single_group():
    X, y = make_parts_dataset()
    with pytest.raises(DataError, match="Cannot build cross-validation folds: the 300 rows"):
        create_defect_classifier().fit(X, y, groups=np.zeros(300))


@pytest.mark.parametrize("relation", ["duplicates", "groups"])
def test_fit_keeps_related_rows_in_one_fold(relation):
    # The labels are random, so only memorizing a related row could give a high cross-validated F1.
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(150), 4)
    X = rng.normal(size=(150, 4))[groups]
    y = (rng.random(150) < 0.2)[groups]
    model = create_defect_classifier(3, methods=["forest"], oversampling=["smote"])
    if relation == "duplicates":
        model.fit(X, y)
    else:
        model.fit(X + rng.normal(0, 1e-3, X.shape), y, groups)
    assert model.decision_rule_.f1 < 0.5


def test_predict_proba_is_calibrated_after_oversampling():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 3))
    y = X[:, 0] + rng.normal(size=6000) > 2.3
    model = create_defect_classifier(3, methods=["lightgbm"], oversampling=["smote"]).fit(X[:3000], y[:3000])
    assert model.predict_proba(X[3000:])[:, 1].mean() == pytest.approx(y[3000:].mean(), rel=0.25)
    assert model.threshold_ < 0.4


def test_fit_downsamples_only_majority_class_and_keeps_calibration():
    X, y = make_parts_dataset(60_000)
    y = y.where(X["heat"] > 220, "good")
    model = create_defect_classifier().fit(X, y)
    indices, _ = model.get_training_samples()
    assert len(indices) <= 20_000
    assert (y.iloc[indices] == "bad").sum() == (y == "bad").sum()
    assert model.predict_proba(X)[:, 0].mean() == pytest.approx((y == "bad").mean(), rel=0.15)


def test_refit_keeps_pipelines_and_threshold(fitted_model):
    refitted_model = fitted_model.refit(*make_refit_dataset())
    assert refitted_model.pipeline_names_ == fitted_model.pipeline_names_
    assert refitted_model.threshold_ == fitted_model.threshold_


def test_refit_trains_on_new_rows(fitted_model):
    X, y = make_refit_dataset()
    refitted_model = fitted_model.refit(X, y)
    indices, _ = refitted_model.get_training_samples()
    assert len(indices) == 400
    assert 0 < np.abs(refitted_model.predict_proba(X) - fitted_model.predict_proba(X)).mean() < 0.1


def test_refit_does_not_modify_original(fitted_model):
    X, y = make_refit_dataset()
    expected = fitted_model.predict_proba(X)
    fitted_model.refit(X[100:], y[100:])
    np.testing.assert_array_equal(fitted_model.predict_proba(X), expected)


def test_refit_runs_complete_fit_for_new_class(fitted_model):
    X, y = make_refit_dataset()
    assert fitted_model.refit(X, y.mask(X["heat"] < 190, "cold")).predict_proba(X).shape == (400, 3)


def test_importances_ranks_irrelevant_column_last(fitted_model):
    X, _ = make_refit_dataset()
    assert fitted_model.importances(X).index[-1] == "line"


def test_predict_frame_reports_probability_of_predicted_class(fitted_model):
    X = make_refit_dataset()[0][300:]
    predictions = fitted_model.predict_frame(X)
    assert predictions.index.equals(X.index)
    assert predictions["prediction"].tolist() == fitted_model.predict(X).tolist()
    expected = predictions["probability_bad"].where(predictions["prediction"] == "bad", predictions["probability_good"])
    np.testing.assert_array_equal(predictions["probability"], expected)


def test_predict_proba_accepts_empty_frame(fitted_model):
    X, _ = make_refit_dataset()
    assert fitted_model.predict_proba(X[:0]).shape == (0, 2)


def test_predict_frame_abstains_and_keeps_label_type():
    X, y = make_refit_dataset()
    model = create_defect_classifier(0.01, missing=[-200]).fit(X, (y == "bad").astype(int))
    rows = X[:4].assign(heat=[200, -200, -9999, None])
    rows.loc[3] = None
    predictions = model.predict_frame(rows)
    assert predictions["status"].tolist() == ["ok", "ok", "out_of_range", "insufficient_data"]
    assert predictions[2:].drop(columns="status").isna().all(axis=None)
    assert type(predictions["prediction"][0]) is int
