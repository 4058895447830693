import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mfg_ops.preprocessing import ValueConstraints

INTEGER_LISTS = st.lists(st.integers(-(10**6), 10**6), min_size=1, max_size=40)


@given(INTEGER_LISTS, st.integers(0, 6))
def test_round_to_valid_keeps_observed_values(integers, decimals):
    values = np.array(integers) / 10**decimals
    np.testing.assert_array_equal(ValueConstraints.from_values(values).round_to_valid(values), values)


@given(INTEGER_LISTS, st.integers(0, 6), st.floats(-1e7, 1e7))
def test_round_to_valid_respects_observed_range_and_decimals(integers, decimals, estimate):
    values = np.array(integers) / 10**decimals
    (rounded,) = ValueConstraints.from_values(values).round_to_valid(np.array([estimate]))
    assert values.min() <= rounded <= values.max()
    assert rounded == round(rounded, decimals)


def test_restrict_to_bounds_keeps_limits_on_grid():
    constraints = ValueConstraints.from_values(np.arange(0.0, 300, 10)).restrict_to_bounds(15, 95)
    assert constraints.round_to_valid(np.array([0, 44, 200])).tolist() == [20, 40, 90]
