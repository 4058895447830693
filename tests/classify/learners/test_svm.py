import warnings

import numpy as np

from mfg_ops.classify.learners import SVMLearner, TrainingData, svm
from mfg_ops.preprocessing import TableEncoder


def test_fit_issues_no_warning_at_iteration_limit(monkeypatch):
    monkeypatch.setattr(svm, "MAX_ITERATIONS_PER_SAMPLE", 1)
    rng = np.random.default_rng(0)
    data = TrainingData.from_real_samples(rng.normal(size=(100, 2)), rng.integers(2, size=100), TableEncoder(()), 0)
    with warnings.catch_warnings(record=True, action="always") as caught:
        SVMLearner(C=1000).fit(data)
    assert caught == []
