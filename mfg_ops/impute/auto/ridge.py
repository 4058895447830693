"""Weighted ridge regression, for linear relations such as sums, fractions and nearly duplicate columns."""

import numpy as np

from mfg_ops.impute.auto.regressor import ColumnFeatures, Prediction, Seed
from mfg_ops.preprocessing import FloatArray

CANDIDATE_PENALTIES = np.logspace(-7, 1, 9)
MIN_LEVERAGE_COMPLEMENT = 1e-9


class RidgeRegressor:
    """Ridge regression with inverse-variance row weights and the penalty with the lowest leave-one-out error.

    With A = X'WX + λI, removing row i decreases the prediction at x by x'A⁻¹xᵢ wᵢ eᵢ / (1 - hᵢ), where w is the
    weight, e the residual and h the leverage. One eigendecomposition of X'WX gives this for every penalty λ.
    """

    name = "linear"

    def fit_predict(
        self, features: ColumnFeatures, target: FloatArray, validation_features: ColumnFeatures, seed: Seed
    ) -> Prediction:
        """Fit the coefficients and return leave-one-out predictions for the validation rows."""
        precisions = features.conditional_std**-2
        weights = precisions / precisions.sum()
        self.feature_mean = weights @ features.completed
        self.target_mean = weights @ target
        centered = features.completed - self.feature_mean
        y = target - self.target_mean
        eigenvalues, eigenvectors = np.linalg.eigh((centered.T * weights) @ centered)
        X = centered @ eigenvectors

        inverse_eigenvalues = 1 / (eigenvalues.clip(min=0)[:, None] + CANDIDATE_PENALTIES)  # (n_features, n_penalties)
        coefficients = inverse_eigenvalues.T[:, :, None] * ((X.T * weights) @ y)  # (n_penalties, n_features, n_outputs)
        leverages = weights[:, None] * (1 + X**2 @ inverse_eigenvalues)  # (n_rows, n_penalties)
        leverage_complements = (1 - leverages.T[:, :, None]).clip(min=MIN_LEVERAGE_COMPLEMENT)
        leave_one_out_residuals = (y - X @ coefficients) / leverage_complements  # (n_penalties, n_rows, n_outputs)
        best_index = (np.square(leave_one_out_residuals).sum(axis=2) @ weights).argmin()
        self.coefficients = eigenvectors @ coefficients[best_index]
        self.leave_one_out_predictions = target - leave_one_out_residuals[best_index]

        validation_count = len(validation_features)
        X_validation = (validation_features.completed - self.feature_mean) @ eigenvectors
        cross_products = 1 + (X_validation * X[:validation_count]) @ inverse_eigenvalues[:, best_index]
        cross_leverages = cross_products * weights[:validation_count]
        correction = cross_leverages[:, None] * leave_one_out_residuals[best_index, :validation_count]
        in_sample = self.predict(validation_features)
        return Prediction(in_sample.mean - correction, in_sample.uncertainty_features)

    def predict(self, features: ColumnFeatures) -> Prediction:
        """Predict new rows. The uncertainty feature is the conditional standard deviation of the target."""
        mean = self.target_mean + (features.completed - self.feature_mean) @ self.coefficients
        return Prediction(mean, (features.conditional_std,))
