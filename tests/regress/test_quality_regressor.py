import doctest
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from processes import Process
from sklearn.utils.estimator_checks import parametrize_with_checks

from mfg_ops.errors import DataError
from mfg_ops.regress import QualityRegressor, intervals, quality_regressor, search
from mfg_ops.regress.learners import LEARNER_FACTORIES
from mfg_ops.serialization import dumps, loads

TRAINING_ROW_COUNT = 400
LABEL_DELAY = 6
SHORT_BUDGET = 0.01  # Only the required trials run, so the result does not depend on the load of the machine.


def compute_mae(predictions, labels):
    return (predictions - labels).abs().mean()


def fit_and_split(process, **parameters):
    X, y = process.simulate(seed=0)
    model = QualityRegressor(SHORT_BUDGET, "step", process.label_delay, random_state=0).set_params(**parameters)
    model.fit(X[:TRAINING_ROW_COUNT], y[:TRAINING_ROW_COUNT])
    return model, X[TRAINING_ROW_COUNT:], y[TRAINING_ROW_COUNT:]


@parametrize_with_checks([QualityRegressor(budget=SHORT_BUDGET, random_state=0)])
def test_quality_regressor_passes_estimator_checks(estimator, check, monkeypatch):
    monkeypatch.setattr(search, "INDEPENDENT_PROBES", search.INDEPENDENT_PROBES[:1])  # LightGBM would triple the time.
    check(estimator)


@pytest.mark.parametrize("module", [quality_regressor, intervals])
def test_docstring_example_runs(module):
    results = doctest.testmod(module)
    assert results.attempted
    assert not results.failed


class TestDriftingProcess:
    """Two interleaved lines with drift, a dead time, irregular sampling, and missing values and labels."""

    @pytest.fixture(scope="class")
    @classmethod
    def fitted(cls):
        process = Process(
            row_count=600,
            label_delay=LABEL_DELAY,
            drift=0.2,
            dead_time=2,
            sampled_fraction=0.9,
            line_count=2,
            labeled_fraction=0.9,
            missing_fraction=0.02,
        )
        model, X, y = fit_and_split(process, budget=60)
        return model, X, y, model.run_backtest(X, y)

    def test_fit_finds_series_column(self, fitted):
        assert fitted[0].series_column_ == "line"

    def test_run_backtest_beats_baselines(self, fitted):
        model, X, y, backtest = fitted
        baseline_errors = model.predict_baselines(X, y).sub(y, axis=0).abs().mean()
        assert compute_mae(backtest["prediction"], y) < 0.75 * baseline_errors.min()

    @settings(max_examples=8, deadline=None, derandomize=True)
    @given(position=st.integers(0, 180), value=st.sampled_from([np.nan, -1e6, 47.0, 55.0]))
    def test_run_backtest_ignores_label_before_it_is_known(self, fitted, position, value):
        model, X, y, backtest = fitted
        changed = model.run_backtest(X, y.mask(y.index == y.index[position], value))
        is_earlier = X["step"] < X["step"].iloc[position] + LABEL_DELAY
        assert_frame_equal(changed[is_earlier], backtest[is_earlier], rtol=0, atol=1e-9)

    @settings(max_examples=8, deadline=None, derandomize=True)
    @given(position=st.integers(1, 199), column=st.integers(0, 5), value=st.sampled_from([np.nan, -1e6, 3.0]))
    def test_run_backtest_ignores_later_feature(self, fitted, position, column, value):
        model, X, y, backtest = fitted
        changed = X.copy()
        changed.iloc[position, column] = value
        assert_frame_equal(model.run_backtest(changed, y)[:position], backtest[:position], rtol=0, atol=1e-9)

    def test_run_backtest_uses_label_once_it_is_known(self, fitted):
        model, X, y, backtest = fitted
        assert (model.run_backtest(X, y + 3)["prediction"] - backtest["prediction"])[50:].mean() > 2

    def test_run_backtest_is_independent_of_row_order(self, fitted):
        model, X, y, backtest = fitted
        assert_frame_equal(model.run_backtest(X[::-1], y[::-1])[::-1], backtest)

    def test_predict_equals_backtest_without_labels(self, fitted):
        model, X, y, _ = fitted
        np.testing.assert_array_equal(model.predict(X), model.run_backtest(X, y * np.nan)["prediction"])

    def test_predict_interval_widens_without_labels(self, fitted):
        model, X, _, backtest = fitted
        bounds = model.predict_interval(X)[-50:]
        assert (bounds["upper"] - bounds["lower"]).mean() > 1.2 * (backtest["upper"] - backtest["lower"]).mean()

    def test_predict_accepts_missing_time(self, fitted):
        model, X, y, backtest = fitted
        extended = pd.concat([X, X[:1].assign(step=np.nan)], ignore_index=True)
        predictions = model.run_backtest(extended, [*y, 99])
        assert predictions.notna().all(axis=None)
        np.testing.assert_allclose(predictions[:-1], backtest)

    def test_loads_preserves_backtest(self, fitted):
        model, X, y, backtest = fitted
        assert_frame_equal(loads(dumps(model)).run_backtest(X, y), backtest)

    def test_refit_keeps_pipelines_and_original(self, fitted):
        model, X, y, backtest = fitted
        assert model.refit(X, y).pipeline_weights_ == model.pipeline_weights_
        assert_frame_equal(model.run_backtest(X, y), backtest)


def test_fit_ignores_training_label_before_it_is_known():
    X, y = Process(row_count=130, drift=0.2).simulate(seed=0)
    changed = y.mask(y.index == 98, 60)
    model = QualityRegressor(SHORT_BUDGET, "step", label_delay=5, random_state=0)
    first, second = (model.fit(X[:100], labels[:100]).predict(X[100:]) for labels in (y, changed))
    np.testing.assert_allclose(first[:3], second[:3], rtol=0, atol=1e-9)
    assert abs(first[3] - second[3]) > 1e-6


def test_run_backtest_depends_only_on_lookback():
    model, X, y = fit_and_split(Process(row_count=1_700, drift=0.1))
    is_recent = X["step"] >= X["step"].iloc[-20] - model.lookback_
    assert not is_recent.all()
    recent = model.run_backtest(X[is_recent], y[is_recent], use_training_rows=False)
    assert_frame_equal(recent[-20:], model.run_backtest(X, y)[-20:], rtol=0, atol=1e-9)


def test_run_backtest_interval_adapts_to_higher_noise():
    model, X, y = fit_and_split(Process(row_count=2_000, drift=0.03, late_noise_factor=5))
    backtest = model.run_backtest(X, y)
    is_covered = y.between(backtest["lower"], backtest["upper"])
    assert 0.85 < is_covered[:1_200].mean() < 0.95
    assert 0.85 < is_covered[-350:].mean() < 0.95


def test_run_backtest_matches_last_label_without_signal():
    model, X, y = fit_and_split(Process(row_count=800, label_delay=1, signal=0, drift=1))
    assert compute_mae(model.run_backtest(X, y)["prediction"], y) < 1.05 * y.diff().abs().mean()


def test_run_backtest_recovers_from_recalibrated_sensor():
    model, X, y = fit_and_split(Process(row_count=700, late_shift=3))
    assert compute_mae(model.run_backtest(X, y)["prediction"][-100:], y) < 0.6


def test_predict_reads_times_without_offset_in_training_zone():
    X, y = Process(row_count=80, drift=0.3).simulate(seed=0)
    X["step"] = pd.date_range("2026-07-01", periods=80, freq="h", tz="Asia/Seoul")
    model = QualityRegressor(SHORT_BUDGET, "step", random_state=0).fit(X[:70], y[:70])
    times = X["step"][70:]
    for variant in (times.dt.tz_localize(None), times.dt.strftime("%F %R"), times.dt.tz_convert("UTC").astype(str)):
        np.testing.assert_array_equal(model.predict(X[70:].assign(step=variant)), model.predict(X[70:]))
    with pytest.raises(DataError, match="must hold datetimes"):
        model.predict(X.assign(step=1))


def test_fit_finds_dead_time():
    model, X, y = fit_and_split(Process(row_count=600, dead_time=11))
    assert compute_mae(model.run_backtest(X, y)["prediction"], y) < 0.5


def test_fit_tolerates_outliers():
    model, X, y = fit_and_split(Process(row_count=600, outlier_fraction=0.02))
    assert (model.run_backtest(X, y)["prediction"] - y).abs().median() < 0.4


def test_run_backtest_takes_late_labels_of_training_rows():
    X, y = Process(row_count=150, drift=0.3).simulate(seed=0)
    X["step"] = pd.Timestamp("2026-03-01", tz="Europe/Berlin") + pd.to_timedelta(X["step"], "D")
    model = QualityRegressor(SHORT_BUDGET, "step", timedelta(days=10), random_state=0)
    model = loads(dumps(model.fit(X[:120], y[:120].mask(y.index[:120] >= 110))))
    expected = model.run_backtest(X, y, use_training_rows=False)[120:]
    assert_frame_equal(model.run_backtest(X[100:], y[100:])[20:], expected)


def test_run_backtest_never_uses_label_with_equal_time():
    X, y = Process(row_count=150, drift=0.5).simulate(seed=0)
    X["step"] //= 3
    model = QualityRegressor(SHORT_BUDGET, "step", random_state=0).fit(X[:120], y[:120])
    changed = y.mask(X["step"] == X["step"].max(), 70)
    assert_frame_equal(model.run_backtest(X[120:], changed[120:]), model.run_backtest(X[120:], y[120:]))


class TestIndependentRows:
    @pytest.fixture(scope="class")
    @classmethod
    def fitted(cls):
        rng = np.random.default_rng(0)
        X = pd.DataFrame({"water": rng.uniform(-2, 2, 700), "noise": rng.normal(size=700)})
        X["grade"] = rng.choice(["A", "B"], 700, p=[0.7, 0.3])
        y = 40 - 3 * X["water"] ** 2 + 2 * (X["grade"] == "B") + rng.normal(0, 0.3, 700)
        return QualityRegressor(random_state=0).fit(X[:200], y[:200]), X[200:], y[200:]

    def test_predict_fits_nonlinear_effect(self, fitted):
        model, X, y = fitted
        assert compute_mae(model.predict(X), y) < 0.35

    def test_predict_interval_covers_ninety_percent(self, fitted):
        model, X, y = fitted
        bounds = model.predict_interval(X)
        assert 0.85 < y.between(bounds["lower"], bounds["upper"]).mean() < 0.96

    def test_compute_main_effects_ranks_and_sizes_effects(self, fitted):
        model, X, _ = fitted
        effects = model.compute_main_effects(X, column_count=2).set_index(["feature", "value"])["prediction"]
        assert effects.index.unique("feature").tolist() == ["water", "grade"]
        assert effects["grade", "B"] - effects["grade", "A"] == pytest.approx(2, abs=0.3)

    def test_compute_contributions_explains_selected_rows(self, fitted):
        model, X, _ = fitted
        is_extreme = X["water"].abs() > 1.7
        contributions = model.compute_contributions(X, is_extreme)
        assert contributions.index.equals(X.index[is_extreme])
        assert (contributions["water"] < -6).all()

    def test_predict_status_reports_unsupported_rows(self, fitted):
        rows = pd.DataFrame({"water": [0, -9999, None], "noise": [0, 0, None], "grade": ["A", "A", None]})
        assert fitted[0].predict_status(rows).tolist() == ["ok", "out_of_range", "insufficient_data"]


@pytest.mark.parametrize("name", LEARNER_FACTORIES)
def test_loads_preserves_learner_predictions(name):
    X = np.random.default_rng(0).normal(size=(30, 2))
    learner = LEARNER_FACTORIES[name]().fit(X, np.sin(X[:, 0]), seed=0)
    np.testing.assert_allclose(loads(dumps(learner)).predict(X), learner.predict(X))


@pytest.mark.parametrize("time", [None, "step"])
def test_fit_accepts_constant_target(time):
    X, _ = Process(row_count=40).simulate(seed=0)
    model = QualityRegressor(SHORT_BUDGET, time, random_state=0).fit(X, np.full(40, 7.0))
    np.testing.assert_allclose(model.run_backtest(X), 7, atol=1e-3)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"time": "steps"}, 'no column "steps". Did you mean "step"'),
        ({"label_delay": 3}, "requires `time`"),
        ({"time": "step", "label_delay": timedelta(days=1)}, "label_delay must be a number"),
        ({"time": "step", "label_delay": 55}, "requires 10 labels that are known"),
        ({"time": "step", "label_delay": 40}, "too little time for label_delay"),
    ],
)
def test_fit_rejects_invalid_time_settings(parameters, message):
    with pytest.raises(DataError, match=message):
        QualityRegressor(**parameters).fit(*Process(row_count=60).simulate(seed=0))
