"""A mixture of experts that weights the regressors of a column separately for each cell."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from mfg_ops.impute.auto.regressor import Prediction
from mfg_ops.impute.estimate import Estimate
from mfg_ops.preprocessing import FloatArray

L2_PENALTY = 3.0  # Relative to the loss of one validation row.
INTERCEPT_PENALTY_FACTOR = 0.03
GATE_TOLERANCE = 1e-4
FEATURE_STD_OFFSET = 0.1  # Prevents standardization from amplifying a nearly constant feature.
FEATURE_RANGE_QUANTILES = (0.005, 0.995)
# A log uncertainty feature is clipped at these distances below and above its validation range.
LOWER_CLIP_MARGIN = 1
UPPER_CLIP_MARGIN = 3
ERROR_OFFSET_FRACTION = 0.3  # This fraction of the mean error keeps near-zero errors from dominating the log scale.


class GatedEnsemble:
    """A weighted mean of predictions, with weights and an error scale that depend on the row.

    With z the standardized logarithms of all uncertainty features and an intercept, the weights are softmax(z G).
    G minimizes the logarithm of the validation squared error plus an L2 penalty. The error scale is a ridge
    regression of the log validation error on z and on the log standard deviation between the regressors.

    The constructor fits the ensemble on one validation prediction for each regressor and on `y_true`, of shape
    (n_rows, n_outputs). In `einsum` subscripts, r is the row, m the regressor and o the output.
    """

    def __init__(self, predictions: Sequence[Prediction], y_true: FloatArray) -> None:
        log_uncertainty = _stack_log_uncertainty(predictions)
        self.feature_mean = log_uncertainty.mean(axis=0)
        self.feature_scale = log_uncertainty.std(axis=0) + FEATURE_STD_OFFSET
        self.feature_range = np.quantile(log_uncertainty, FEATURE_RANGE_QUANTILES, axis=0)

        gate_features = self._build_gate_features(predictions)
        residuals = np.stack([prediction.mean - y_true for prediction in predictions], axis=1)
        self.gate_coefficients = _fit_gate(gate_features, residuals)
        self.mean_weights = softmax(gate_features @ self.gate_coefficients, axis=1).mean(axis=0)

        mean, error_features = self._compute_weighted_mean(predictions)
        self.error_coefficients = _fit_error_scale(error_features, np.linalg.norm(mean - y_true, axis=1))

    def combine_predictions(self, predictions: Sequence[Prediction]) -> Estimate:
        """Return the weighted mean of `predictions` and its error scale."""
        mean, error_features = self._compute_weighted_mean(predictions)
        return Estimate(mean, np.exp(error_features @ self.error_coefficients))

    def _compute_weighted_mean(self, predictions: Sequence[Prediction]) -> tuple[FloatArray, FloatArray]:
        """Return the weighted mean, of shape (n_rows, n_outputs), and the features of the error-scale regression."""
        gate_features = self._build_gate_features(predictions)
        member_means = np.stack([prediction.mean for prediction in predictions], axis=1)
        weights = softmax(gate_features @ self.gate_coefficients, axis=1)
        mean = np.einsum("rm,rmo->ro", weights, member_means)
        member_variance = np.einsum("rm,rmo->r", weights, np.square(member_means - mean[:, None, :]))
        return mean, np.column_stack([gate_features, np.log(member_variance + 1e-6) / 2])

    def _build_gate_features(self, predictions: Sequence[Prediction]) -> FloatArray:
        """Return an intercept column followed by the clipped, standardized log uncertainty features."""
        lower, upper = self.feature_range
        clipped = _stack_log_uncertainty(predictions).clip(lower - LOWER_CLIP_MARGIN, upper + UPPER_CLIP_MARGIN)
        standardized = (clipped - self.feature_mean) / self.feature_scale
        return np.column_stack([np.ones(len(standardized)), standardized])


def _stack_log_uncertainty(predictions: Sequence[Prediction]) -> FloatArray:
    """Return the logarithms of the uncertainty features of all regressors, in shape (n_rows, n_features)."""
    features = [feature for prediction in predictions for feature in prediction.uncertainty_features]
    return np.log(np.column_stack(features))


def _fit_gate(features: FloatArray, residuals: FloatArray) -> FloatArray:
    """Return the gate coefficients, of shape (n_features, n_regressors).

    `residuals` has shape (n_rows, n_regressors, n_outputs). The first column of `features` is the intercept.
    """
    row_count, feature_count = features.shape
    shape = (feature_count, residuals.shape[1])
    penalties = np.r_[INTERCEPT_PENALTY_FACTOR, np.ones(feature_count - 1)][:, None] * L2_PENALTY / row_count
    # The offset keeps the logarithm finite if the ensemble fits exactly.
    best_member_error = np.square(residuals).sum(axis=(0, 2)).min()
    error_offset = 1e-6 * (best_member_error + 1e-12)

    def compute_loss_and_gradient(flat_coefficients: FloatArray) -> tuple[float, FloatArray]:
        coefficients = flat_coefficients.reshape(shape)
        weights = softmax(features @ coefficients, axis=1)
        ensemble_residuals = np.einsum("rm,rmo->ro", weights, residuals)
        deviations = residuals - ensemble_residuals[:, None, :]
        logit_gradient = 2 * weights * np.einsum("ro,rmo->rm", ensemble_residuals, deviations)
        squared_error = np.square(ensemble_residuals).sum() + error_offset
        loss = np.log(squared_error) + (penalties * coefficients**2).sum()
        gradient = features.T @ logit_gradient / squared_error + 2 * penalties * coefficients
        return loss, gradient.ravel()

    initial_coefficients = np.zeros(shape).ravel()
    result = minimize(compute_loss_and_gradient, initial_coefficients, jac=True, method="L-BFGS-B", tol=GATE_TOLERANCE)
    return result.x.reshape(shape)


def _fit_error_scale(features: FloatArray, errors: FloatArray) -> FloatArray:
    """Return the ridge coefficients of the log `errors` on `features`, whose first column is a free intercept."""
    log_errors = np.log(errors + ERROR_OFFSET_FRACTION * errors.mean() + 1e-9)
    penalty = np.diag(np.r_[1e-9, np.full(features.shape[1] - 1, L2_PENALTY)])
    return np.linalg.solve(features.T @ features + penalty, features.T @ log_errors)
