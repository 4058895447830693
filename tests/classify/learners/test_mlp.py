import numpy as np
from classifier_factories import make_parts_dataset
from scipy.optimize import approx_fprime
from scipy.special import log_softmax

from mfg_ops.classify.learners import MLPLearner, TrainingData
from mfg_ops.classify.learners.mlp import compute_activations, compute_gradient
from mfg_ops.impute import GaussianImputer


def test_mlp_detects_rare_class_without_oversampling():
    frame, _ = make_parts_dataset(3000)
    imputer = GaussianImputer().fit(frame)
    X = imputer.build_design_matrix(frame)
    y = (frame["heat"] + 2 * frame["speed"] > 326).to_numpy(dtype=int)
    assert y.mean() < 0.04
    learner = MLPLearner().fit(TrainingData.from_real_samples(X, y, imputer.encoder_, seed=0))
    recall = learner.decision_function(X).argmax(axis=1)[y == 1].mean()
    assert recall > 0.6


def test_compute_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20, 2))
    y = rng.integers(3, size=20)
    sample_weight = rng.uniform(0.5, 2, 20)
    dropout_masks = {1: (rng.random((4, 20)) > 0.3) / 0.7}

    def build_layers(parameters):
        return [(parameters[:8].reshape(2, 4), parameters[8:12]), (parameters[12:24].reshape(4, 3), parameters[24:])]

    def compute_loss(parameters):
        logits = compute_activations(build_layers(parameters), X, dropout_masks)[-1]
        return -np.mean(sample_weight * log_softmax(logits, axis=0)[y, np.arange(len(y))])

    parameters = rng.normal(size=27)
    gradient = compute_gradient(build_layers(parameters), X, y, sample_weight, dropout_masks)
    np.testing.assert_allclose(gradient, approx_fprime(parameters, compute_loss), atol=1e-5)
