"""Detection and imputation of one-hot encoded columns."""

import numpy as np
import pandas as pd
import pytest
from impute.imputer_cases import parametrize_multivariate_imputers

from mfg_ops.impute import MedianImputer
from mfg_ops.impute.one_hot import find_one_hot_groups


@parametrize_multivariate_imputers
@pytest.mark.parametrize(
    ("members", "valid_row_sums"), [(["a", "b", "rare"], [1]), (["b", "rare"], [0, 1])], ids=["full", "drop first"]
)
def test_transform_recovers_rare_category_of_one_hot_group(make_imputer, members, valid_row_sums):
    rng = np.random.default_rng(0)
    codes = rng.choice(3, 400, p=[0.55, 0.35, 0.1])
    indicators = pd.DataFrame(np.eye(3)[codes], columns=["a", "b", "rare"])[members]
    predictors = pd.DataFrame(np.eye(3)[codes] * 8 + rng.normal(size=(400, 3))).add_prefix("predictor")
    is_fully_masked = np.arange(400) < 80
    frame = indicators.mask(is_fully_masked[:, None] | (rng.random(indicators.shape) < 0.1)).join(predictors)
    imputed = make_imputer().fit_transform(frame)[members]
    assert imputed.sum(axis=1).isin(valid_row_sums).all()
    assert imputed["rare"][is_fully_masked & (codes == 2)].mean() > 0.8


def test_transform_leaves_never_fill_member_unchanged():
    frame = pd.DataFrame(np.eye(2)[[0, 1] * 10], columns=["a", "b"])
    frame.loc[0] = np.nan
    imputed = MedianImputer(never_fill=["a"]).fit_transform(frame)
    assert imputed.loc[0].isna().to_dict() == {"a": True, "b": False}


def test_find_one_hot_groups_ignores_exclusivity_due_to_chance():
    row_indices = np.arange(200)
    frame = pd.DataFrame({"a": row_indices < 5, "b": row_indices >= 195})
    assert find_one_hot_groups(frame) == []
