"""Finite values near the floating-point limit, such as the error code of a sensor, do not affect other cells."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from impute.imputer_cases import make_feature_frame, parametrize_all_imputers
from pandas.testing import assert_frame_equal

from mfg_ops.impute import GaussianImputer, MedianImputer
from mfg_ops.impute.evaluation import evaluate_imputer
from mfg_ops.impute.extreme_values import mask_extreme_values

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

ROW = 0


def make_frame(row_count=80):
    """Simulate incomplete rows with a small-scale column, a constant column and a one-hot group."""
    frame = make_feature_frame(row_count, missing_fraction=0)
    is_day = np.arange(row_count) % 2
    frame = frame.assign(ratio=frame["heat"] / 1e5, constant=7.5, day=is_day, night=1 - is_day)
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.1)
    frame.loc[ROW, "power"] = np.nan
    return frame


def replace_cell(frame, column, value):
    result = frame.copy()
    result.loc[ROW, column] = value
    return result


@parametrize_all_imputers
@pytest.mark.parametrize(
    ("row_count", "column", "value"),
    [(80, "heat", 1e308), (30, "heat", 1e308), (80, "ratio", -1e308), (80, "constant", 1e308), (80, "day", 1e308)],
)
def test_fit_transform_keeps_extreme_value_and_ignores_it_as_predictor(make_imputer, row_count, column, value):
    frame = make_frame(row_count)
    imputed = make_imputer().fit_transform(replace_cell(frame, column, value))
    expected = make_imputer().fit_transform(replace_cell(frame, column, np.nan))
    assert np.isfinite(imputed.select_dtypes("number")).all(axis=None)
    assert_frame_equal(imputed, replace_cell(expected, column, value), check_exact=True)


@parametrize_all_imputers
def test_fills_ignores_extreme_value_in_new_rows(make_imputer):
    frame = make_frame()
    imputer = make_imputer().fit(frame)
    expected = imputer.fills(replace_cell(frame, "ratio", np.nan)).query("row != @ROW or column != 'ratio'")
    cells = imputer.fills(replace_cell(frame, "ratio", 1e308))
    assert_frame_equal(cells, expected.reset_index(drop=True), check_exact=True)


def test_build_design_matrix_replaces_extreme_value_with_conditional_mean():
    frame = make_frame()
    imputer = GaussianImputer(random_state=0).fit(frame)
    expected = imputer.build_design_matrix(replace_cell(frame, "ratio", np.nan))
    np.testing.assert_array_equal(imputer.build_design_matrix(replace_cell(frame, "ratio", 1e308)), expected)


@pytest.mark.parametrize(("dtype", "value"), [("Float64", 1e308), (object, 1e308), ("float32", 3.4e38)])
def test_fit_excludes_extreme_value_from_range_for_any_dtype(dtype, value):
    frame = replace_cell(make_frame(), "heat", value).astype({"heat": dtype})
    assert MedianImputer().fit(frame).constraints_["heat"].maximum < 300


def test_fit_excludes_extreme_decimal_from_range():
    frame = replace_cell(make_frame(), "heat", 1e308).dropna(subset="heat")
    frame["heat"] = frame["heat"].map(Decimal)
    assert MedianImputer().fit(frame).constraints_["heat"].maximum < 300


def test_fit_keeps_label_that_resembles_extreme_number():
    frame = make_feature_frame().assign(lot=["12E45", "13E45"] * 40)
    assert MedianImputer().fit(frame).encoder_.columns[-1].categories == ("12E45", "13E45")


def test_evaluate_imputer_ignores_extreme_value():
    frame = make_frame()
    scores = evaluate_imputer(MedianImputer(), replace_cell(frame, "heat", 1e308), ["heat"])
    assert_frame_equal(scores, evaluate_imputer(MedianImputer(), replace_cell(frame, "heat", np.nan), ["heat"]))


@pytest.mark.parametrize("missing_value", [pd.NA, None, np.nan])
def test_mask_extreme_values_accepts_object_columns_with_missing_values(missing_value):
    frame = pd.DataFrame({"heat": pd.Series([1e308, missing_value, 2.0], dtype=object), "speed": [1.0, 2.0, 3.0]})
    assert mask_extreme_values(frame)["heat"].isna().tolist() == [True, True, False]
