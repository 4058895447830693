"""The design matrices and the serialization of `GaussianImputer`."""

import numpy as np
import pytest
from impute.imputer_cases import make_feature_frame
from pandas.testing import assert_frame_equal

from mfg_ops.impute import GaussianImputer
from mfg_ops.serialization import dumps, loads
from mfg_ops.serialization.registry import get_schema_by_class

COMPLETE_FRAME = make_feature_frame(missing_fraction=0).assign(day=[1, 0] * 40, night=[0, 1] * 40)
FRAME = COMPLETE_FRAME.mask(np.random.default_rng(0).random(COMPLETE_FRAME.shape) < 0.1)


@pytest.fixture(scope="module")
def imputer():
    return GaussianImputer(bounds={"heat": (150, None)}, random_state=0).fit(FRAME)


def build_from_schema_version_1(imputer):
    schema = get_schema_by_class(GaussianImputer)
    values = schema.extract_values(imputer)
    del values["column_names"]
    return schema.build_instance(values, stored_version=1)


def test_decode_design_matrix_inverts_build_design_matrix(imputer):
    observed_rows = FRAME.dropna().reset_index(drop=True)
    decoded = imputer.decode_design_matrix(imputer.build_design_matrix(observed_rows))
    assert_frame_equal(decoded, observed_rows, check_dtype=False)


def test_project_to_valid_values_removes_small_perturbation(imputer):
    design_matrix = imputer.build_design_matrix(FRAME.dropna())
    np.testing.assert_allclose(imputer.project_to_valid_values(design_matrix + 1e-5), design_matrix)


def test_loaded_imputer_gives_same_imputed_values(imputer):
    assert_frame_equal(loads(dumps(imputer)).transform(FRAME), imputer.transform(FRAME), check_exact=True)


def test_schema_upgrade_restores_column_names(imputer):
    assert build_from_schema_version_1(imputer).column_names_ == list(FRAME.columns)


def test_schema_upgrade_restores_column_order_of_array():
    array = FRAME.assign(line=np.nan)[["day", "night", "line", "heat"]].to_numpy()
    assert build_from_schema_version_1(GaussianImputer().fit(array)).column_names_ == [0, 1, 2, 3]
