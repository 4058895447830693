"""The scores of `evaluate_imputer`."""

import numpy as np
import pandas as pd
import pytest

from mfg_ops.impute import MedianImputer
from mfg_ops.impute.evaluation import evaluate_imputer


def test_evaluate_imputer_computes_pfc_and_nrmse():
    # The bounds fix every imputed value at 102, so every error is 2 and the range is 4.
    frame = pd.DataFrame({"heat": [100.0, 104.0] * 50})
    scores = evaluate_imputer(MedianImputer(bounds={"heat": (102, 102)}), frame, ["heat"])
    assert scores.loc["heat"].to_dict() == pytest.approx({"pfc_5": 0, "pfc_1": 1, "nrmse": 0.5, "mae": 2})


def test_evaluate_imputer_gives_error_rate_for_categorical_column():
    frame = pd.DataFrame({"line": ["north", "north", "north", "south"] * 1_000})
    scores = evaluate_imputer(MedianImputer(), frame, ["line"])
    expected = {"pfc_5": 0.25, "pfc_1": 0.25, "nrmse": np.nan, "mae": np.nan}
    assert scores.loc["line"].to_dict() == pytest.approx(expected, abs=0.06, nan_ok=True)


def test_evaluate_imputer_masks_one_hot_members_in_same_rows():
    # An observed member would determine the other one, and the error rate would be near 0.
    frame = pd.DataFrame(np.eye(2)[[0, 1] * 500], columns=["a", "b"])
    assert evaluate_imputer(MedianImputer(), frame, ["a", "b"])["pfc_5"].min() > 0.4
