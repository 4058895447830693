"""The model of one column: its features, its regressors and their ensemble."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from mfg_ops.impute.auto.ensemble import GatedEnsemble
from mfg_ops.impute.auto.regressor import ColumnFeatures, ColumnRegressor, Prediction, Seed
from mfg_ops.impute.auto.ridge import RidgeRegressor
from mfg_ops.impute.estimate import Estimate, compute_conformal_quantile, normalize_probabilities
from mfg_ops.preprocessing import BoolArray, FloatArray, Gaussian, IntArray

MAX_VALIDATION_ROWS = 1_000
MIN_MASKED_ROW_FRACTION = 0.15


class ColumnModel:
    """Predicts one column with a gated ensemble of ridge regression and `nonlinear_regressors`.

    `predictor_indices` and `output_indices` are columns of the design matrix, whose distribution is `gaussian`.
    """

    def __init__(
        self,
        gaussian: Gaussian,
        predictor_indices: IntArray,
        output_indices: IntArray,
        nonlinear_regressors: Sequence[ColumnRegressor],
        *,
        is_categorical: bool,
    ) -> None:
        self.gaussian = gaussian.get_marginal(np.r_[predictor_indices, output_indices])
        self.predictor_indices = predictor_indices
        self.output_indices = output_indices
        self.ridge = RidgeRegressor()
        self.nonlinear_regressors = nonlinear_regressors
        self.is_categorical = is_categorical

    def fit(self, design_matrix: FloatArray, training_indices: IntArray, missing_indices: IntArray, seed: Seed) -> Self:
        """Fit the regressors, the ensemble and the conformal quantile on the rows `training_indices`.

        `missing_indices` are the rows in which the target is missing. Their missing-value patterns are applied to the
        validation rows, so that the validation errors represent the rows that will be imputed.
        """
        predictors = design_matrix[np.ix_(training_indices, self.predictor_indices)]
        target = design_matrix[np.ix_(training_indices, self.output_indices)]
        self.target_range = (target.min(axis=0), target.max(axis=0))
        validation_count = min(len(training_indices), MAX_VALIDATION_ROWS)
        patterns = np.isnan(design_matrix[np.ix_(missing_indices[:validation_count], self.predictor_indices)])
        features = self._build_features(predictors)
        validation_features = self._build_features(
            _apply_missing_patterns(predictors[:validation_count], patterns, seed)
        )

        linear = self._clip_prediction(self.ridge.fit_predict(features, target, validation_features, seed))
        features = replace(features, linear_prediction=self.ridge.leave_one_out_predictions.clip(*self.target_range))
        validation_features = replace(validation_features, linear_prediction=linear.mean)
        predictions = [linear]
        for regressor in self.nonlinear_regressors:
            prediction = regressor.fit_predict(features, target, validation_features, seed)
            predictions.append(self._clip_prediction(prediction))

        validation_target = target[:validation_count]
        self.ensemble = GatedEnsemble(predictions, validation_target)
        validation_estimate = self.ensemble.combine_predictions(predictions)
        self.conformal_quantile = compute_conformal_quantile(validation_target[:, 0], validation_estimate)
        return self

    def predict(self, design_matrix: FloatArray) -> Estimate:
        """Estimate the target column for each row of `design_matrix`."""
        features = self._build_features(design_matrix[:, self.predictor_indices])
        linear = self._clip_prediction(self.ridge.predict(features))
        features = replace(features, linear_prediction=linear.mean)
        nonlinear = [self._clip_prediction(regressor.predict(features)) for regressor in self.nonlinear_regressors]
        estimate = self.ensemble.combine_predictions([linear, *nonlinear])
        if self.is_categorical:
            return Estimate(normalize_probabilities(estimate.mean))
        return estimate

    def get_regressor_weights(self) -> dict[str, float]:
        """Return the mean validation weight of each regressor, by name."""
        names = [self.ridge.name, *(regressor.name for regressor in self.nonlinear_regressors)]
        return dict(zip(names, self.ensemble.mean_weights, strict=True))

    def _build_features(self, predictors: FloatArray) -> ColumnFeatures:
        """Complete `predictors` with their conditional normal means, with the target treated as missing."""
        predictor_count = len(self.predictor_indices)
        padded = np.pad(predictors, ((0, 0), (0, len(self.output_indices))), constant_values=np.nan)
        completed, variance = self.gaussian.impute(padded)
        return ColumnFeatures(
            observed=predictors,
            completed=completed[:, :predictor_count],
            variance=variance[:, :predictor_count],
            conditional_std=np.sqrt(variance[:, predictor_count:].mean(axis=1)),
            linear_prediction=completed[:, predictor_count:],
        )

    def _clip_prediction(self, prediction: Prediction) -> Prediction:
        """Clip the mean to the range of the training target."""
        return replace(prediction, mean=prediction.mean.clip(*self.target_range))


def _apply_missing_patterns(rows: FloatArray, patterns: BoolArray, seed: Seed) -> FloatArray:
    """Mask cells of `rows` so that their missing rate approximates that of `patterns`.

    A random fraction of the rows each receive one random row of `patterns`. If `patterns` has no missing value, cells
    are masked independently, at an average of `MIN_MASKED_ROW_FRACTION` cells for each row.
    """
    rng = np.random.default_rng(seed)
    if not patterns.any():
        cell_mask = rng.random(rows.shape) * max(rows.shape[1], 1) < MIN_MASKED_ROW_FRACTION
        return np.where(cell_mask, np.nan, rows)
    masked_row_fraction = max(1 - np.isnan(rows).mean() / patterns.mean(), MIN_MASKED_ROW_FRACTION)
    sampled_patterns = patterns[rng.integers(len(patterns), size=len(rows))]
    is_masked_row = rng.random((len(rows), 1)) < masked_row_fraction
    return np.where(sampled_patterns & is_masked_row, np.nan, rows)
