"""Regression of the wear rate on the environment: the source thesis's neural network and its two baselines."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch
from scipy.special import ndtr
from sklearn.linear_model import LinearRegression
from sklearn.svm import SVR
from torch import Tensor

from mfg_ops.preprocessing import FloatArray

LAYER_WIDTHS = (10, 7, 8, 1)
# torch.positive is the identity.
ACTIVATIONS: tuple[Callable[[Tensor], Tensor], ...] = (torch.relu, torch.sigmoid, torch.tanh, torch.positive)
# The cumulative fractions at which the training and validation sets end. The rest is the test set.
SPLIT_FRACTIONS = (0.6, 0.75)

INITIAL_WEIGHT_STD = 0.5
L2_PENALTY = 0.2
INITIAL_DAMPING = 0.1
DAMPING_FACTOR = 10
MAX_DAMPING = 1e10
MAX_ITERATIONS = 60
MAX_ITERATIONS_WITHOUT_IMPROVEMENT = 6

NULL_CORRELATION = 0.7
SIGNIFICANCE_LEVEL = 0.01
# The Fisher transform is infinite at a correlation of 1.
MAX_CORRELATION = 0.999999


def predict_wear_rates(
    X: FloatArray, wear_rates: FloatArray, grid: FloatArray
) -> tuple[FloatArray, dict[str, dict[str, float]]]:
    """Train the network and the baselines on the observed environments `X`, and predict the rates on `grid`.

    Returns the network's prediction for each row of `grid`, and each regressor's scores on a test set of 25% of `X`.
    """
    shuffled_indices = np.random.default_rng(0).permutation(len(X))
    train, validation, test = np.split(shuffled_indices, (np.array(SPLIT_FRACTIONS) * len(X)).astype(int))
    mean = wear_rates[train].mean()
    std = wear_rates[train].std() or 1
    y = (wear_rates - mean) / std
    predictors = {
        "network": _train_network(X[train], y[train], X[validation], y[validation]),
        "svr": SVR().fit(X[train], y[train]).predict,
        "linear": LinearRegression().fit(X[train], y[train]).predict,
    }
    scores = {
        name: _score_predictions(wear_rates[test], mean + std * predict(X[test]))
        for name, predict in predictors.items()
    }
    return mean + std * predictors["network"](grid), scores


def _train_network(
    X_train: FloatArray, y_train: FloatArray, X_validation: FloatArray, y_validation: FloatArray
) -> Callable[[FloatArray], FloatArray]:
    """Train the network by the Levenberg-Marquardt algorithm with early stopping, and return its predict function.

    With Jacobian J, residuals e, L2 penalty λ and damping μ, the update is w ← w - (JᵀJ + (λ + μ) I)⁻¹ (Jᵀe + λ w).
    The damping is increased until the update reduces the loss.
    """
    inputs = torch.from_numpy(X_train)
    targets = torch.from_numpy(y_train)
    layer_sizes = [(fan_in + 1) * fan_out for fan_in, fan_out in pairwise((X_train.shape[1], *LAYER_WIDTHS))]

    def compute_output(weights: Tensor, x: Tensor) -> Tensor:
        # The flat parameters of each layer are its biases followed by its weight matrix.
        for parameters, width, activation in zip(weights.split(layer_sizes), LAYER_WIDTHS, ACTIVATIONS, strict=True):
            x = activation(x @ parameters[width:].reshape(-1, width) + parameters[:width])
        return x[..., 0]

    def compute_loss(weights: Tensor) -> Tensor:
        return (compute_output(weights, inputs) - targets).square().sum() + L2_PENALTY * weights @ weights

    generator = torch.Generator().manual_seed(0)
    weights = INITIAL_WEIGHT_STD * torch.randn(sum(layer_sizes), generator=generator, dtype=torch.float64)
    damping = INITIAL_DAMPING
    best_weights = weights
    best_error = np.inf
    iterations_without_improvement = 0
    for _ in range(MAX_ITERATIONS):
        jacobian = torch.func.vmap(torch.func.grad(compute_output), (None, 0))(weights, inputs)
        hessian = jacobian.T @ jacobian
        gradient = jacobian.T @ (compute_output(weights, inputs) - targets) + L2_PENALTY * weights
        while damping < MAX_DAMPING:
            damped_hessian = hessian + (L2_PENALTY + damping) * torch.eye(len(gradient))
            candidate_weights = weights - torch.linalg.solve(damped_hessian, gradient)
            if compute_loss(candidate_weights) < compute_loss(weights):
                weights = candidate_weights
                damping /= DAMPING_FACTOR
                break
            damping *= DAMPING_FACTOR

        validation_predictions = compute_output(weights, torch.from_numpy(X_validation)).numpy()
        validation_error = np.square(validation_predictions - y_validation).mean()
        if validation_error < best_error:
            best_weights = weights
            best_error = validation_error
            iterations_without_improvement = 0
        else:
            iterations_without_improvement += 1
        if iterations_without_improvement >= MAX_ITERATIONS_WITHOUT_IMPROVEMENT:
            break
    return lambda X: compute_output(best_weights, torch.from_numpy(X)).numpy()


def _score_predictions(y_true: FloatArray, y_pred: FloatArray) -> dict[str, float]:
    """Return the mean absolute percentage error, Pearson's r, and a one-sided Fisher z-test of r.

    As in the source thesis, the null hypothesis is r > `NULL_CORRELATION`. A `high_r_rejected` of 0 therefore means
    only that a high correlation was not disproved.
    """
    correlation = np.corrcoef(y_true, y_pred)[0, 1] if y_true.std() and y_pred.std() else 0
    fisher_z = np.arctanh(np.clip(correlation, -MAX_CORRELATION, MAX_CORRELATION))
    p_value = ndtr((fisher_z - np.arctanh(NULL_CORRELATION)) * np.sqrt(len(y_true) - 3))
    is_positive = y_true > 0
    mape = 100 * np.mean(np.abs(y_pred - y_true)[is_positive] / y_true[is_positive])
    return {
        "mape": float(mape),
        "r": float(correlation),
        "p": float(p_value),
        "high_r_rejected": float(p_value < SIGNIFICANCE_LEVEL),
    }
