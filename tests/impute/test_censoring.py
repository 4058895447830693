import numpy as np
import pandas as pd
import pytest

from mfg_ops.cells.frames import parse_column
from mfg_ops.impute.censoring import impute_censored_cells


def impute_texts(texts, bounds=None, **predictors):
    """Impute the censored cells among `texts`, and return them indexed by row."""
    texts = pd.Series(texts)
    censoring = texts[texts.str.match("[<>N]")]
    cells = pd.DataFrame({"row": censoring.index, "column": "y", "censoring": censoring.to_numpy()})
    frame = pd.DataFrame({"y": parse_column(texts), **predictors})
    return impute_censored_cells(frame, cells, {"y": bounds} if bounds else {}, seed=0).set_index("row")


@pytest.mark.parametrize("transform", [np.exp, lambda values: 50 + 10 * values], ids=["lognormal", "normal"])
@pytest.mark.parametrize(("sign", "quantile"), [("<", 0.4), (">", 0.7)])
def test_impute_censored_cells_recovers_values_beyond_limit(transform, sign, quantile):
    rng = np.random.default_rng(0)
    predictor = rng.normal(size=1000)
    true_values = transform(predictor + rng.normal(0, 0.3, 1000)).round(3)
    limit = np.quantile(true_values, quantile).round(3)
    side = 1 if sign == ">" else -1
    is_censored = side * (true_values - limit) > 0
    cells = impute_texts(np.where(is_censored, f"{sign}{limit}", true_values.astype(str)), x=predictor)

    expected = true_values[is_censored]
    assert len(cells) == is_censored.sum()
    assert (side * (cells[["value", "lower", "upper"]] - limit) > 0).all(axis=None)
    assert (cells["value"] - expected).abs().mean() < 0.7 * np.abs(expected - np.median(expected)).mean()
    assert 0.85 < ((cells["lower"] <= expected) & (expected <= cells["upper"])).mean() < 0.95


def test_impute_censored_cells_keeps_not_detected_between_zero_and_smallest_measurement():
    cells = impute_texts(["ND"] * 30 + [f"{value:.2f}" for value in np.linspace(0.6, 2, 20)])
    assert cells["value"].between(0, 0.59).all()


def test_impute_censored_cells_respects_bounds():
    cells = impute_texts([">99.5"] * 30 + [f"{value:.1f}" for value in np.linspace(90, 99, 20)], bounds=(0, 100))
    assert cells[["value", "upper"]].max().tolist() == [100, 100]


def test_impute_censored_cells_uses_model_value_without_measurements():
    assert impute_texts(["<0.05", "ND", ">100"])["value"].tolist() == [0.025, 0, 100]
