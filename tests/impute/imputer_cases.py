"""Imputer configurations and input frames that the imputer tests share."""

from functools import partial

import pytest
from factories import make_parts_frame

from mfg_ops.impute import AutoImputer, CNNImputer, GaussianImputer, MedianImputer, MICEImputer, MissForestImputer

MULTIVARIATE_FACTORIES = {
    "auto": partial(AutoImputer, random_state=0),
    "mice": partial(MICEImputer, n_rounds=3, random_state=0),
    "missforest": partial(MissForestImputer, n_trees=20, max_rounds=3, random_state=0),
    "cnn": partial(CNNImputer, n_steps=150, random_state=0),
    "gaussian": partial(GaussianImputer, random_state=0),
}
# For tests that do not depend on accuracy.
FAST_FACTORIES = MULTIVARIATE_FACTORIES | {
    "missforest": partial(MissForestImputer, n_trees=6, max_rounds=3, random_state=0),
    "cnn": partial(CNNImputer, n_steps=10, random_state=0),
    "median": partial(MedianImputer, random_state=0),
}

parametrize_all_imputers = pytest.mark.parametrize("make_imputer", FAST_FACTORIES.values(), ids=FAST_FACTORIES)
parametrize_multivariate_imputers = pytest.mark.parametrize(
    "make_imputer", MULTIVARIATE_FACTORIES.values(), ids=MULTIVARIATE_FACTORIES
)


def make_feature_frame(row_count=80, seed=0, missing_fraction=0.1):
    """Simulate the numeric columns heat, speed and power, and the categorical column line."""
    return make_parts_frame(row_count, seed, missing_fraction).drop(columns=["id", "result"])
