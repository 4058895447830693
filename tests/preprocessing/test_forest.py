import numpy as np

from mfg_ops.preprocessing import Forest, draw_bootstrap_counts
from mfg_ops.preprocessing import forest as forest_module

X = np.random.default_rng(0).normal(size=(100, 3))
Y = X[:, :1] * X[:, 1:2]


def test_forest_with_unit_weights_reproduces_training_targets():
    forest = Forest.fit(X, Y, np.ones((3, len(X))), 0, [None])
    np.testing.assert_allclose(forest.predict(X), Y, rtol=1e-6)


def test_forest_predict_is_independent_of_batch_sizes(monkeypatch):
    forest = Forest.fit(X, Y, draw_bootstrap_counts(7, len(X), 0), 0, [1, 2])
    expected = forest.predict(X)
    monkeypatch.setattr(forest_module, "MAX_BATCH_ROWS", 30)
    monkeypatch.setattr(forest_module, "TRAVERSAL_BATCH_SIZE", 90)
    np.testing.assert_array_equal(forest.predict(X), expected)


def test_forest_fit_is_independent_of_thread_count(monkeypatch):
    predictions = []
    for thread_count in ("1", "3"):
        monkeypatch.setenv("OMP_NUM_THREADS", thread_count)
        predictions.append(Forest.fit(X, Y, draw_bootstrap_counts(7, len(X), 0), 0, [1, 2]).predict(X))
    np.testing.assert_array_equal(*predictions)
