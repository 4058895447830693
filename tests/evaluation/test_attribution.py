"""The attribution of a score to columns."""

import numpy as np
import pytest

from mfg_ops.evaluation.attribution import ColumnAttributor


def find_main_columns(compute_score, X, source_indices=None):
    source_indices = np.arange(X.shape[1]) if source_indices is None else np.array(source_indices)
    attributor = ColumnAttributor(lambda rows: compute_score(rows)[:, None], np.zeros(X.shape[1]), source_indices)
    return attributor.find_main_columns(X, np.zeros(len(X), dtype=int))


@pytest.mark.parametrize("column_count", [1, 4, 7, 300])
def test_find_main_columns_returns_the_largest_terms_of_a_linear_score(column_count):
    rng = np.random.default_rng(column_count)
    X = rng.normal(size=(700, column_count))
    weights = rng.normal(size=column_count)
    columns, contributions = find_main_columns(lambda rows: rows @ weights + 5, X)
    expected_columns = np.argsort(-X * weights, axis=1)[:, :3]
    np.testing.assert_array_equal(columns, expected_columns)
    np.testing.assert_allclose(contributions, np.take_along_axis(X * weights, expected_columns, axis=1), atol=1e-9)


@pytest.mark.parametrize("combine", [np.minimum, np.maximum], ids=["both required", "either suffices"])
def test_find_main_columns_divides_an_interaction_equally(combine):
    columns, contributions = find_main_columns(lambda rows: combine(rows[:, 0], rows[:, 2]), np.ones((1, 4)))
    assert (columns[0, :2].tolist(), contributions[0].tolist()) == ([0, 2], [0.5, 0.5, 0])


def test_find_main_columns_sums_the_features_of_one_column():
    columns, contributions = find_main_columns(lambda rows: rows.sum(axis=1), np.array([[2.0, 3, 2]]), [0, 1, 0])
    assert (columns.tolist(), contributions.tolist()) == ([[0, 1]], [[4, 3]])


def test_find_main_columns_finds_a_threshold_beyond_the_probed_offsets():
    X = np.ones((1, 50))
    X[0, 31] = 40
    columns, _ = find_main_columns(lambda rows: (rows[:, 31] > 30) + 0.01 * rows[:, :20].sum(axis=1), X)
    assert columns[0, 0] == 31
