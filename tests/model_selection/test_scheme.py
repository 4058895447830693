import numpy as np
import pandas as pd
import pytest

from mfg_ops.model_selection import ValidationScheme, assign_class_blocks, choose_validation_scheme


def make_table(has_drift, has_episodes, seed=0):
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=(1000, 4))
    y = np.repeat(rng.random(50) < 0.2, 20) if has_episodes else rng.random(1000) < 0.2
    return pd.DataFrame(noise.cumsum(axis=0) if has_drift else noise), y


@pytest.mark.parametrize(
    ("has_drift", "has_episodes", "expected"),
    [(True, True, "row_order"), (True, False, "random"), (False, True, "random"), (False, False, "random")],
)
def test_choose_validation_scheme_needs_dependent_features_and_labels(has_drift, has_episodes, expected):
    assert choose_validation_scheme("auto", *make_table(has_drift, has_episodes), has_times=False) == expected


@pytest.mark.parametrize(
    ("validation", "has_times", "expected"),
    [("auto", True, "time"), ("time", True, "time"), ("time", False, "row_order"), ("random", True, "random")],
)
def test_choose_validation_scheme_follows_setting(validation, has_times, expected):
    assert choose_validation_scheme(validation, *make_table(False, False), has_times) == expected


@pytest.mark.parametrize(("has_drift", "expected"), [(True, "class_blocks"), (False, "random")])
def test_choose_validation_scheme_handles_table_sorted_by_class(has_drift, expected):
    X, y = make_table(has_drift, has_episodes=False)
    X[0] += 3 * y
    order = np.r_[np.argsort(y[:900], kind="stable"), 900:1000]  # The last rows were appended after the sorting.
    assert choose_validation_scheme("auto", X.iloc[order], y[order], has_times=False) == expected


def test_choose_validation_scheme_detects_dependent_numeric_target():
    X, _ = make_table(has_drift=True, has_episodes=False)
    assert choose_validation_scheme("auto", X[[1, 2]], X[0], has_times=False) == ValidationScheme.ROW_ORDER


def test_choose_validation_scheme_rejects_unknown_setting():
    with pytest.raises(ValueError, match="validation must be 'auto', 'time' or 'random'; got 'blocks'"):
        choose_validation_scheme("blocks", *make_table(False, False), has_times=False)


def test_assign_class_blocks_cuts_each_class_and_keeps_groups():
    group_ids = np.array([0, 1, 1, 2, 3, 4])
    assert assign_class_blocks(group_ids, np.array([0, 0, 0, 0, 1, 1]), 2).tolist() == [0, 0, 0, 1, 0, 1]
