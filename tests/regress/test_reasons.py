"""The reasons of a quality regressor, on simulated processes with a known cause."""

import numpy as np
import pandas as pd
import pytest

from mfg_ops.regress import QualityRegressor

ROW_COUNT = 400
DEAD_TIME = 3


def make_process():
    """Return independent sensors and a category, and noise for the labels."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(ROW_COUNT, 4)), columns=["fineness", "gypsum", "a", "b"])
    X["mill"] = rng.choice(["east", "north", "west"], ROW_COUNT, p=[0.1, 0.5, 0.4])
    return X, pd.Series(rng.normal(0, 0.1, ROW_COUNT))


def explain_last_row(model, X, y, direction):
    y = y.rename("strength")
    predictions = model.run_backtest(X, y, use_training_rows=False)["prediction"]
    *other_reasons, reasons = model.compute_reasons(X, y, predictions, np.r_[np.zeros(len(X) - 1), direction])
    assert not any(other_reasons)
    return reasons


@pytest.fixture(scope="module")
def static_model():
    X, noise = make_process()
    y = 50 + 2 * X["fineness"] - X["gypsum"] - 5 * (X["mill"] == "east") + noise
    return QualityRegressor(budget=0.5, random_state=0).fit(X, y)


@pytest.mark.parametrize(
    ("direction", "expected"),
    [(1, ("fineness", 2, pytest.approx(4, abs=0.5))), (-1, ("mill", "east", pytest.approx(-5, abs=0.5)))],
)
def test_compute_reasons_gives_the_effect_in_the_requested_direction(static_model, direction, expected):
    rows = make_process()[0].head(2).assign(fineness=2.0, gypsum=0.0, mill="east")
    reason = explain_last_row(static_model, rows, pd.Series([np.nan] * 2), direction)[0]
    assert (reason["feature"], reason["value"], reason["contribution"]) == expected


@pytest.mark.parametrize("value", [np.nan, 500], ids=["missing", "outside the fences"])
def test_compute_reasons_marks_an_imputed_value(value):
    X, noise = make_process()
    X.loc[X.index[::5], "gypsum"] = np.nan
    model = QualityRegressor(budget=0.5, random_state=0).fit(X, 50 + 4 * X["gypsum"].isna() + noise)
    reason = explain_last_row(model, X.head(1).assign(gypsum=value), pd.Series([np.nan]), 1)[0]
    assert (reason["feature"], reason["imputed"]) == ("gypsum", True)


def test_compute_reasons_attributes_a_lagged_feature_to_its_earlier_input():
    X, noise = make_process()
    X["step"] = range(ROW_COUNT)
    y = 50 + 2 * X["fineness"].shift(DEAD_TIME) + noise
    model = QualityRegressor(budget=3, time="step", random_state=0).fit(X[:300], y[:300])
    X.loc[ROW_COUNT - 1 - DEAD_TIME, "fineness"] = 2.5
    reason = explain_last_row(model, X, y, 1)[0]
    assert (reason["feature"], reason["value"], reason["earlier"]) == ("fineness", 2.5, True)


def test_compute_reasons_attributes_a_shift_of_the_labels_to_the_target():
    X, noise = make_process()
    X["step"] = range(ROW_COUNT)
    y = 50 + 0.2 * X["fineness"] + noise.cumsum() - 6 * (X["step"] > 350)
    model = QualityRegressor(budget=3, time="step", random_state=0).fit(X[:300], y[:300])
    reason = explain_last_row(model, X, y, -1)[0]
    assert (reason["feature"], reason["value"], reason["earlier"]) == ("strength", pytest.approx(y.iloc[-2]), True)
