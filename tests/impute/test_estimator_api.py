"""Compatibility of the imputers with scikit-learn, and the examples in their docstrings."""

import doctest
import inspect

import numpy as np
import pytest
from impute.imputer_cases import FAST_FACTORIES, make_feature_frame, parametrize_all_imputers
from pandas.testing import assert_frame_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from mfg_ops.impute import IMPUTERS, MedianImputer
from mfg_ops.names import ImputerName

NUMERIC_FRAME = make_feature_frame().drop(columns="line").set_axis(range(100, 180))


@estimator_checks.parametrize_with_checks([make_imputer() for make_imputer in FAST_FACTORIES.values()])
def test_imputer_passes_common_check(estimator, check):
    check(estimator)


@parametrize_all_imputers
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_global_output_transform_pandas,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_get_feature_names_out_error,
    ],
)
def test_imputer_passes_output_check(make_imputer, check):
    imputer = make_imputer()
    check(type(imputer).__name__, imputer)


@parametrize_all_imputers
def test_pipeline_set_output_preserves_index_and_columns(make_imputer):
    pipeline = make_pipeline(make_imputer(), StandardScaler()).set_output(transform="pandas")
    imputed = make_imputer().fit_transform(NUMERIC_FRAME)
    assert_frame_equal(pipeline.fit_transform(NUMERIC_FRAME), (imputed - imputed.mean()) / imputed.std(ddof=0))


def test_set_output_returns_fitted_columns_for_reordered_input():
    imputer = MedianImputer().set_output(transform="pandas").fit(NUMERIC_FRAME)
    reordered = NUMERIC_FRAME.iloc[:, ::-1].assign(extra=1)
    assert_frame_equal(imputer.transform(reordered), imputer.transform(NUMERIC_FRAME))


def test_transform_returns_array_for_array_input():
    imputed = MedianImputer().fit_transform(NUMERIC_FRAME.to_numpy())
    assert isinstance(imputed, np.ndarray)
    np.testing.assert_array_equal(imputed, MedianImputer().fit_transform(NUMERIC_FRAME))


def test_transform_matches_columns_by_position_after_fit_on_array():
    imputer = MedianImputer().fit(NUMERIC_FRAME.to_numpy())
    with pytest.warns(UserWarning, match="fitted without feature names"):
        imputed = imputer.transform(NUMERIC_FRAME)
    np.testing.assert_array_equal(imputed, MedianImputer().fit_transform(NUMERIC_FRAME))


def test_imputer_registry_has_every_imputer_name():
    assert list(IMPUTERS) == list(ImputerName)


@parametrize_all_imputers
def test_docstring_example_gives_documented_output(make_imputer):
    results = doctest.testmod(inspect.getmodule(type(make_imputer())))
    assert results.attempted > 0
    assert results.failed == 0
