"""Forward validation of `DefectClassifier`, and its out-of-sample predictions."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from classifier_factories import create_defect_classifier
from sklearn.metrics import f1_score

from mfg_ops.classify.validation_plan import ValidationPlan
from mfg_ops.errors import DataError
from mfg_ops.serialization import dumps, loads

ROW_COUNT = 600
HOURS = np.arange(ROW_COUNT)


def make_line(row_count=ROW_COUNT, seed=0):
    """Return three independent sensors, and labels that depend on the first one."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["heat", "speed", "load"])
    return X, (X["heat"] + rng.normal(0, 0.4, row_count) > 1).to_numpy()


def make_episodes_without_signal():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(ROW_COUNT, 4)).cumsum(axis=0)).assign(counter=HOURS).rename(columns=str)
    return X, np.repeat(rng.random(ROW_COUNT // 20) < 0.3, 20)


def create_forest_classifier(budget=0.01, **parameters):
    return create_defect_classifier(budget, methods=["forest"], oversampling=["none"], **parameters)


def evaluate_model(model, y):
    backtest = model.get_backtest()
    return model.evaluate_backtest(backtest, y[backtest.index])


@pytest.fixture(scope="module")
def forward_model():
    X, y = make_line()
    return create_forest_classifier().fit(X[:400], y[:400], times=HOURS[:400])


@pytest.mark.parametrize(("times", "expected_scheme"), [(HOURS, "time"), (None, "row_order")])
def test_backtest_rejects_episodes_without_signal(times, expected_scheme):
    X, y = make_episodes_without_signal()
    model = create_forest_classifier(validation="auto").fit(X, y, times=times)
    assert model.validation_scheme_ == expected_scheme
    assert not evaluate_model(model, y).beats_baseline
    assert not model.leaks_


def test_backtest_is_misled_by_episodes_with_random_validation():
    X, y = make_episodes_without_signal()
    assert evaluate_model(create_forest_classifier(validation="random").fit(X, y, times=HOURS), y).f1 > 0.8


def test_backtest_covers_newest_rows_and_predicts_later_score(forward_model):
    _, y = make_line()
    X_later, y_later = make_line(2000, seed=1)
    report = evaluate_model(forward_model, y)
    assert forward_model.get_backtest().index.tolist() == list(range(220, 400))
    assert report.beats_baseline
    assert report.ci_lower < f1_score(y_later, forward_model.predict(X_later)) < report.ci_upper


def test_backtest_does_not_depend_on_labels_that_were_unknown_at_origin():
    X, y = make_line()
    # The first origin of the backtest is row 330, so the labels from row 311 on were unknown.
    changed_y = np.r_[y[:311], np.random.default_rng(0).permutation(y[311:])]
    first_periods = []
    for labels in (y, changed_y):
        model = create_defect_classifier(100, methods=["lightgbm"], oversampling=["none", "weights"], label_delay=20)
        first_periods.append(model.fit(X, labels, times=HOURS).get_backtest().query("period == 0"))
    pd.testing.assert_frame_equal(*first_periods)


def test_fit_accepts_datetimes_in_any_order():
    X, y = make_line()
    times = pd.Series(pd.date_range("2026-01-01", periods=ROW_COUNT, freq="h", tz="UTC")[::-1])
    model = create_forest_classifier(label_delay=timedelta(days=1)).fit(X, y, times=times.mask(HOURS == 0))
    assert times[model.get_backtest().index].is_monotonic_increasing
    assert len(model.get_training_samples()[0]) == ROW_COUNT
    assert loads(dumps(model)).label_delay == timedelta(days=1)


def test_fit_learns_class_that_appears_late():
    X, y = make_line()
    labels = np.where((X["load"] > 1) & (HOURS > 430), "crack", np.where(y, "burn", "ok"))
    model = create_defect_classifier(0.01, methods=["forest"], oversampling=["smote"]).fit(X, labels, times=HOURS)
    periods_with_crack = model.get_backtest().query("prediction == 'crack'")["period"]
    assert set(periods_with_crack) <= {2}
    assert "crack" in model.predict(X[430:])


def test_fit_has_no_backtest_if_all_defects_are_in_last_block():
    X, y = make_line()
    model = create_forest_classifier().fit(X, y & (HOURS > 520), times=HOURS)
    assert model.get_backtest().empty
    assert "not scored" in model.fallbacks_[0]


def test_fit_scores_dependent_table_that_is_sorted_by_class():
    X, y = make_line()
    X["speed"] = X["speed"].rolling(10, min_periods=1).mean()
    order = np.argsort(y, kind="stable")
    model = create_forest_classifier(validation="auto").fit(X.iloc[order], y[order])
    report = evaluate_model(model, y)
    assert model.validation_scheme_ == "class_blocks"
    assert report.beats_baseline
    assert report.f1 > 0.6


@pytest.mark.parametrize("has_changed", [True, False])
def test_search_prefers_recent_rows_only_after_process_change(has_changed):
    X, y = make_line(1200)
    if has_changed:
        X.loc[400:, "heat"] *= -1
    model = create_forest_classifier(2).fit(X, y, times=np.arange(1200))
    assert model.pipeline_names_[0].endswith("+recent") == has_changed


def test_create_forward_places_origins_among_new_rows():
    plan = ValidationPlan.create_forward(HOURS % 2, HOURS.astype(float), 10, HOURS, new_row_mask=HOURS >= 540)
    assert [fold.test_mask.argmax() for fold in plan.folds[plan.search_fold_count :]] == [330, 420, 549, 566]


def test_refit_predicts_new_rows_with_previous_model(forward_model):
    X, y = make_line()
    backtest = forward_model.refit(X[:430], y[:430], times=HOURS[:430], new_row_mask=HOURS[:430] >= 400).get_backtest()
    pd.testing.assert_frame_equal(backtest.drop(columns="period"), forward_model.predict_frame(X[400:430]))


def test_refit_learns_from_first_part_of_large_batch(forward_model):
    X, y = make_line()
    X.loc[400:, "heat"] -= 8
    report = evaluate_model(forward_model.refit(X, y, times=HOURS, new_row_mask=HOURS >= 400), y)
    assert report.periods[0].f1 == 0
    assert report.periods[1].f1 > 0.3


def test_refit_requires_times_after_forward_validation(forward_model):
    with pytest.raises(DataError, match="times is required"):
        forward_model.refit(*make_line())
