"""The reasons of a defect classifier, on simulated parts with a known cause."""

import numpy as np
import pandas as pd
import pytest

from mfg_ops.classify import DefectClassifier
from mfg_ops.classify.defect_classifier import ALL_METHODS

ROW_COUNT = 500


def make_features(seed=0):
    """Simulate independent sensors, a `probe` that follows `heat`, and a tool."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(ROW_COUNT, 7)), columns=["heat", "speed", *"abcde"])
    X["probe"] = X["heat"] + rng.normal(0, 0.4, ROW_COUNT)
    return X.assign(heat=(200 + 10 * X["heat"]).round(2), tool=rng.choice(list("UVWXY"), ROW_COUNT))


def fit_classifier(X, y, method="lightgbm"):
    return DefectClassifier(budget=0.5, methods=[method], oversampling=["none"], random_state=0).fit(X, y)


def list_first_reasons(model, X):
    """Return the first reason of each flagged row, with the index of `X`."""
    labels = model.predict(X)
    is_flagged = labels != model.default_class_
    reasons = model.compute_reasons(X[is_flagged], labels[is_flagged])
    return pd.DataFrame([row_reasons[0] for row_reasons in reasons], X.index[is_flagged])


@pytest.fixture(scope="module")
def heat_model():
    X = make_features()
    return fit_classifier(X, X["heat"] > 210)


@pytest.mark.parametrize("method", ALL_METHODS)
def test_compute_reasons_ranks_the_cause_above_a_correlated_column(method):
    X = make_features()
    first_reasons = list_first_reasons(fit_classifier(X, X["heat"] > 210, method), make_features(seed=1))
    assert (first_reasons["feature"] == "heat").mean() >= 0.9


def test_compute_reasons_reports_the_original_value_and_the_median(heat_model):
    X = make_features(seed=1)
    first_reasons = list_first_reasons(heat_model, X).query("feature == 'heat'")
    assert first_reasons["value"].tolist() == X["heat"][first_reasons.index].tolist()
    assert first_reasons["expected"].tolist() == pytest.approx([200] * len(first_reasons), abs=1)
    assert not first_reasons["imputed"].any()


def test_compute_reasons_reports_an_outlier_without_clipping(heat_model):
    assert list_first_reasons(heat_model, make_features().head(1).assign(heat=850.25))["value"].tolist() == [850.25]


def test_compute_reasons_marks_an_imputed_value(heat_model):
    reason = list_first_reasons(heat_model, make_features().head(1).assign(heat=np.nan, probe=3.0)).iloc[0]
    assert (reason["feature"], reason["imputed"]) == ("heat", True)
    assert reason["value"] > 210


def test_compute_reasons_does_not_depend_on_the_other_rows(heat_model):
    X = make_features(seed=1).query("heat > 212")
    labels = heat_model.predict(X)
    assert heat_model.compute_reasons(X.tail(1), labels[-1:]) == heat_model.compute_reasons(X, labels)[-1:]


def test_compute_reasons_rejects_an_unknown_class(heat_model):
    with pytest.raises(ValueError, match="one of the classes"):
        heat_model.compute_reasons(make_features().head(1), ["scrap"])


def test_compute_reasons_explains_each_class_by_its_cause():
    X = make_features()
    model = fit_classifier(X, np.select([X["tool"] == "U", X["heat"] > 210], ["scratch", "burn"], "good"))
    rows = X.head(2).assign(heat=[225.0, 200.0], tool=["V", "U"])
    assert list_first_reasons(model, rows)[["feature", "value"]].to_numpy().tolist() == [["heat", 225], ["tool", "U"]]


def test_compute_reasons_attributes_an_interaction_term_to_its_inputs():
    X = make_features()
    y = X["heat"] / 10 - 20 - X["probe"] > 0.4
    X["probe"] = 200 + 10 * X["probe"]
    model = DefectClassifier(1, ["lightgbm"], ["none"], warm_start_pipelines=["lightgbm+none+derived"], random_state=0)
    model.fit(X, y)
    assert "heat - probe" in model.ensemble_members_[0].pipeline.interactions.names
    (reasons,) = model.compute_reasons(X.head(1).assign(heat=203.0, probe=197.0), [True])
    assert {reason["feature"] for reason in reasons[:2]} == {"heat", "probe"}


def test_compute_reasons_names_one_member_of_a_one_hot_group():
    X = make_features()
    indicators = pd.get_dummies(X, dtype=int)
    first_reasons = list_first_reasons(fit_classifier(indicators, X["tool"] == "W"), indicators)
    assert set(zip(first_reasons["feature"], first_reasons["value"], strict=True)) == {("tool_W", 1)}


def test_compute_reasons_finds_the_cause_if_the_median_row_is_a_defect():
    X = make_features()
    model = fit_classifier(X, X["speed"].abs() < 0.3)
    assert (list_first_reasons(model, X)["feature"] == "speed").mean() >= 0.9
