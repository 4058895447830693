"""The multiple imputations of `MICEImputer`."""

import pytest
from impute.imputer_cases import make_feature_frame

from mfg_ops.impute import MICEImputer

FRAME = make_feature_frame()


@pytest.fixture(scope="module")
def completed_sets():
    return MICEImputer(n_sets=3, random_state=0).fit(FRAME).completed_sets(FRAME)


def test_completed_sets_returns_distinct_data_sets(completed_sets):
    assert len({tuple(data_set["heat"]) for data_set in completed_sets}) == 3


def test_completed_sets_contain_only_observed_values(completed_sets):
    assert all(data_set["heat"].isin(FRAME["heat"].dropna()).all() for data_set in completed_sets)
