import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mfg_ops.classify.smts import taguchi

DISTANCES = np.array([1.0, 4, 16])


@given(st.integers(1, 600))
def test_orthogonal_array_is_small_balanced_and_orthogonal(feature_count):
    signs = np.where(taguchi.build_orthogonal_array(feature_count), 1.0, -1.0)
    assert feature_count < len(signs) <= 2 * feature_count
    assert not signs.sum(axis=0).any()
    assert np.array_equal(signs.T @ signs, len(signs) * np.eye(feature_count))


def test_dynamic_ratio_matches_worked_example():
    # y = 1, 2, 4 at M = 1, 2, 3 gives r = 14, Sβ = 17²/14 = 289/14 and Ve = (21 - 289/14)/2 = 5/28,
    # so (Sβ - Ve)/(r Ve) = (573/28)/(5/2) = 573/70.
    assert taguchi.compute_dynamic_ratio(DISTANCES, np.array([1.0, 2, 3])) == pytest.approx(10 * np.log10(573 / 70))


def test_larger_the_better_ratio_matches_worked_example():
    # The mean of 1/MD is (1 + 1/4 + 1/16)/3 = 7/16.
    assert taguchi.compute_larger_the_better_ratio(DISTANCES) == pytest.approx(10 * np.log10(16 / 7))
