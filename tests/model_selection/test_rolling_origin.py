from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from mfg_ops.errors import DataError
from mfg_ops.model_selection import compute_origins, split_rolling_origin, to_time_axis


def list_fold_rows(folds):
    return [(np.flatnonzero(fold.train_mask).tolist(), np.flatnonzero(fold.test_mask).tolist()) for fold in folds]


def test_split_rolling_origin_trains_on_earlier_rows_in_any_row_order():
    folds = split_rolling_origin(np.array([5, 0, 3, 1, np.nan, 2]), [2, 4])
    assert list_fold_rows(folds) == [([1, 3], [2, 5]), ([1, 2, 3, 5], [0])]


def test_split_rolling_origin_excludes_labels_that_were_unknown_at_origin():
    folds = split_rolling_origin(np.arange(8.0), [2, 6], label_delay=3)
    assert list_fold_rows(folds) == [([0, 1, 2, 3], [6, 7])]


def test_split_rolling_origin_does_not_train_on_batch_that_spans_origin():
    folds = split_rolling_origin(np.arange(6.0), [4], groups=["a", "a", None, "b", "b", None])
    assert list_fold_rows(folds) == [([0, 1, 2], [4, 5])]


def test_split_rolling_origin_alternates_long_lived_groups():
    machines = np.arange(120) % 4
    folds = split_rolling_origin(np.arange(120.0), [40, 80], groups=machines)
    assert [set(machines[fold.test_mask]) for fold in folds] == [{0, 2}, {1, 3}]
    assert [set(machines[fold.train_mask]) for fold in folds] == [{1, 3}, {0, 2}]


def test_compute_origins_merges_equal_times():
    assert compute_origins(np.repeat([1.0, 2.0], 50), [0.6, 0.8]).tolist() == [2]


def test_to_time_axis_converts_datetimes_and_delay_to_seconds():
    times = pd.to_datetime(["1970-01-01 01:01", None]).tz_localize("Europe/Berlin")
    values, delay = to_time_axis(times, timedelta(minutes=2))
    np.testing.assert_array_equal(values, [60, np.nan])
    assert delay == 120


@pytest.mark.parametrize(
    ("times", "delay", "message"),
    [
        (["2026-01-01"], 0, "must be datetimes or numbers"),
        ([1, 2], timedelta(days=1), "must be a number"),
        (pd.to_datetime(["2026-01-01"]), 3, "must be a timedelta"),
        ([1, 2], -1, "must not be negative"),
    ],
)
def test_to_time_axis_rejects_invalid_input(times, delay, message):
    with pytest.raises(DataError, match=message):
        to_time_axis(times, delay)
