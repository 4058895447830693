"""The behavior that `BaseImputer` gives every imputer."""

import numpy as np
import pandas as pd
import pytest
from impute.imputer_cases import make_feature_frame, parametrize_all_imputers, parametrize_multivariate_imputers
from pandas.testing import assert_frame_equal
from sklearn.base import clone

from mfg_ops.errors import DataError
from mfg_ops.impute import GaussianImputer, MedianImputer, base

FRAME = make_feature_frame()
COMPLETE_FRAME = make_feature_frame(missing_fraction=0)
NEW_FRAME = make_feature_frame(20, seed=1)

TRAINING_AND_NEW_FRAMES = {
    "no missing values": (COMPLETE_FRAME, COMPLETE_FRAME),
    "no rows": (FRAME, FRAME.iloc[:0]),
    "one row": (FRAME, make_feature_frame(1, seed=1).assign(heat=np.nan)),
    "all values missing": (FRAME, make_feature_frame(2, seed=1, missing_fraction=1)),
    "complete training data": (COMPLETE_FRAME, make_feature_frame(20, seed=1, missing_fraction=0.3)),
    "unseen category": (FRAME, NEW_FRAME.assign(line="east")),
    "reordered columns": (FRAME, NEW_FRAME.iloc[:, ::-1]),
    "additional column": (FRAME, NEW_FRAME.assign(extra=1)),
}
EDGE_CASE_FRAMES = {
    "constant columns": FRAME.assign(fixed=[np.nan, *[7.5] * 79], kind=[None, *["a"] * 79]),
    "category observed once": FRAME.assign(kind=["rare", None, *["a", "b"] * 39]),
    "column observed once": FRAME.assign(once=[3.25, *[np.nan] * 79]),
    "duplicate index": FRAME.set_axis([0, 1] * 40),
    "small and large scales": FRAME.assign(heat=FRAME["heat"] * 1e-11, power=FRAME["power"] * 1e9 + 0.5),
    "non-Latin names": FRAME.set_axis(["온도", "скорость", "功率", "γραμμή"], axis=1),
    "mixed name types": FRAME.set_axis(["heat", 1, "power", 3], axis=1),
    "nullable dtypes": FRAME.astype({"power": "Int64", "heat": "float32", "line": "category"}).assign(
        passed=pd.array([True, False, None, True] * 20)
    ),
    "one column": FRAME[["heat"]],
    "three rows": pd.DataFrame({"a": [1.0, np.nan, 3], "b": ["x", "y", None]}),
}


def assert_only_missing_values_changed(original, imputed):
    assert imputed.notna().all(axis=None)
    assert_frame_equal(imputed.where(original.notna().to_numpy()), original, check_exact=True)


@parametrize_all_imputers
@pytest.mark.parametrize("case", TRAINING_AND_NEW_FRAMES)
def test_transform_imputes_new_rows(make_imputer, case):
    training_frame, new_frame = TRAINING_AND_NEW_FRAMES[case]
    assert_only_missing_values_changed(new_frame, make_imputer().fit(training_frame).transform(new_frame))


@parametrize_all_imputers
@pytest.mark.parametrize("case", EDGE_CASE_FRAMES)
def test_fit_transform_imputes_edge_case_frames(make_imputer, case):
    frame = EDGE_CASE_FRAMES[case]
    assert_only_missing_values_changed(frame, make_imputer().fit_transform(frame))


@parametrize_all_imputers
@pytest.mark.parametrize("case", EDGE_CASE_FRAMES)
def test_fills_gives_each_missing_cell_an_interval_or_a_probability(make_imputer, case):
    frame = EDGE_CASE_FRAMES[case]
    cells = make_imputer().fit(frame).fills(frame)
    numeric_cells = cells.dropna(subset="lower")
    assert len(cells) == frame.isna().to_numpy().sum()
    assert numeric_cells["value"].between(numeric_cells["lower"], numeric_cells["upper"]).all()
    assert cells.drop(numeric_cells.index)["probability"].between(0, 1 + 1e-9).all()


def test_fills_returns_empty_frame_for_complete_rows():
    cells = MedianImputer().fit(FRAME).fills(COMPLETE_FRAME)
    assert cells.empty
    assert list(cells.columns) == ["row", "column", "value", "lower", "upper", "probability"]


def test_transform_is_independent_of_batch_size(monkeypatch):
    imputer = GaussianImputer(random_state=0).fit(FRAME)
    expected = imputer.transform(FRAME)
    monkeypatch.setattr(base, "ROW_BATCH_SIZE", 7)
    assert_frame_equal(imputer.transform(FRAME), expected)


@parametrize_all_imputers
def test_fit_transform_accepts_frame_without_rows(make_imputer):
    assert make_imputer().fit_transform(FRAME.iloc[:0]).shape == (0, 4)


@parametrize_all_imputers
def test_fit_skips_empty_column(make_imputer):
    frame = FRAME.assign(empty=np.nan)
    imputer = make_imputer().fit(frame)
    assert imputer.skipped_columns_ == ["empty"]
    assert imputer.transform(frame)["empty"].isna().all()


@parametrize_all_imputers
def test_transform_imputes_infinities_sentinels_and_blank_strings(make_imputer):
    frame = COMPLETE_FRAME.copy()
    frame.loc[:2, "heat"] = [np.inf, -np.inf, -200]
    frame.loc[:1, "line"] = [" ", "N/A"]
    imputed = make_imputer(missing=[-200, "n/a"]).fit_transform(frame)
    assert imputed["heat"].between(160, 240).all()
    assert set(imputed["line"]) == {"north", "south"}


@parametrize_all_imputers
def test_transform_respects_bounds(make_imputer):
    imputed = make_imputer(bounds={"heat": (199.995, 205)}).fit_transform(FRAME)
    assert imputed["heat"][FRAME["heat"].isna()].between(200, 205).all()


@parametrize_all_imputers
def test_transform_rounds_to_valid_values(make_imputer):
    frame = make_feature_frame(200)
    frame["ratio"] = pd.cut(frame["power"], 4, labels=[0.35, 0.4, 0.5, 0.6]).astype(float)
    imputed = make_imputer().fit_transform(frame)
    assert set(imputed["ratio"]) == {0.35, 0.4, 0.5, 0.6}
    assert (imputed["power"] % 1 == 0).all()


@parametrize_all_imputers
def test_transform_leaves_never_fill_column_unchanged(make_imputer):
    assert make_imputer(never_fill=["speed"]).fit_transform(FRAME)["speed"].equals(FRAME["speed"])


def test_fit_rejects_bounds_for_categorical_column():
    with pytest.raises(DataError, match=r'\(0, 1\) for column "line", which is categorical'):
        MedianImputer(bounds={"line": (0, 1)}).fit(FRAME)


@parametrize_all_imputers
def test_transform_error_names_absent_column(make_imputer):
    imputer = make_imputer().fit(FRAME)
    with pytest.raises(DataError, match=r'no column "heat"\. Did you mean "Heat"'):
        imputer.transform(FRAME.rename(columns={"heat": "Heat"}))


@parametrize_all_imputers
def test_fit_transform_is_reproducible_with_same_seed(make_imputer):
    imputer = make_imputer()
    assert_frame_equal(imputer.fit_transform(FRAME), clone(imputer).fit_transform(FRAME), check_exact=True)


@parametrize_all_imputers
def test_fit_merges_categories_that_differ_in_case_or_whitespace(make_imputer):
    coatings = ["BARE"] * 25 + ["coated"] * 16 + ["COATED "] * 14 + [" Coated"] * 10 + [None] * 5
    imputer = make_imputer().fit(make_feature_frame(70).assign(coating=coatings))
    assert imputer.encoder_.columns[-1].categories == ("BARE", "coated")


@parametrize_multivariate_imputers
@pytest.mark.parametrize("scale", [1e-11, 1, 1e9])
def test_fills_is_accurate_and_calibrated_at_any_scale(make_imputer, scale):
    complete = make_feature_frame(600, missing_fraction=0)
    complete["heat"] *= scale
    frame = complete.mask(np.random.default_rng(1).random(complete.shape) < 0.2)
    cells = make_imputer().fit(frame).fills(frame).dropna(subset="lower").set_index(["row", "column"])
    y_true = complete.stack()[cells.index].astype(float)
    assert (cells["value"] - y_true)[:, "heat"].std() < 0.75 * complete["heat"].std()
    assert 0.84 <= y_true.between(cells["lower"], cells["upper"]).mean() <= 0.97
