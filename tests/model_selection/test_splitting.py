import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mfg_ops.model_selection import assign_folds, build_split_groups, downsample_large_classes
from mfg_ops.model_selection.splitting import TRAIN_ONLY

SEEDS = st.integers(0, 2**31)


def make_grouped_labels(seed):
    """Return the group ids of 300 rows in up to 150 groups, and labels that are 1 in a tenth of the groups."""
    group_ids = np.random.default_rng(seed).integers(150, size=300)
    return group_ids, (group_ids < 15).astype(int)


def test_build_split_groups_links_rows_transitively():
    assert build_split_groups(["a", "a", "b", "c"], [1, 2, 2, 3]).tolist() == [0, 0, 0, 1]


def test_build_split_groups_does_not_link_missing_values():
    assert build_split_groups([1, 1, None, None]).tolist() == [0, 0, 1, 2]


@given(SEEDS)
def test_assign_folds_keeps_each_group_in_one_fold(seed):
    group_ids, y = make_grouped_labels(seed)
    fold_indices = assign_folds(group_ids, y, 3, seed)
    assert all(len(set(fold_indices[group_ids == group_id])) == 1 for group_id in group_ids)


@given(SEEDS)
def test_assign_folds_stratifies_rare_class(seed):
    group_ids, y = make_grouped_labels(seed)
    rare_counts = np.bincount(assign_folds(group_ids, y, 3, seed)[y == 1], minlength=3)
    assert np.ptp(rare_counts) <= 2 * np.bincount(group_ids).max()


def test_assign_folds_never_validates_single_sample_class():
    y = np.repeat([0, 1], [20, 1])
    np.testing.assert_array_equal(assign_folds(np.arange(21), y, 3, seed=0) == TRAIN_ONLY, y == 1)


def test_downsample_large_classes_keeps_small_classes_complete():
    y = np.repeat([0, 1, 2], [1000, 500, 20])
    indices, _ = downsample_large_classes(y, 220, seed=0)
    assert np.bincount(y[indices]).tolist() == [100, 100, 20]


def test_downsample_large_classes_weights_restore_class_sizes():
    y = np.repeat([0, 1, 2], [1000, 500, 20])
    indices, sample_weight = downsample_large_classes(y, 220, seed=0)
    np.testing.assert_allclose(np.bincount(y[indices], sample_weight), [1000, 500, 20])
