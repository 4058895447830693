import numpy as np
import pandas as pd
import pytest

from mfg_ops.classify.learners import TrainingData, create_learner
from mfg_ops.preprocessing import TableEncoder
from mfg_ops.serialization import dumps, loads


def fit_learner(name, X, y):
    encoder = TableEncoder.from_frame(pd.DataFrame(X))
    return create_learner(name).fit(TrainingData.from_real_samples(X, y, encoder, seed=0))


@pytest.mark.parametrize("radii", [[1.2], [0.8, 1.6]])
def test_logistic_learner_separates_rings_only_with_kernel(radii):
    X = np.random.default_rng(0).normal(size=(1000, 2))
    y = np.digitize(np.hypot(*X.T), radii)

    def compute_accuracy(name):
        return np.mean(fit_learner(name, X[:500], y[:500]).decision_function(X[500:]).argmax(axis=1) == y[500:])

    assert compute_accuracy("logistic/kernel") > 0.9
    assert compute_accuracy("logistic") < 0.65


@pytest.mark.parametrize("name", ["logistic", "logistic/kernel"])
def test_loads_preserves_logistic_scores(name):
    X = np.random.default_rng(0).integers(2, size=(40, 3)).astype(float)  # Duplicate rows make the kernel singular.
    y = X[:, 0].astype(int)
    scores = loads(dumps(fit_learner(name, X, y))).decision_function(X)
    np.testing.assert_array_equal(scores.argmax(axis=1), y)
