"""Regression on rows with exactly equal predictor values, which occur when a plant repeats a recipe."""

import numpy as np
from sklearn.utils import gen_batches

from mfg_ops.impute.auto.regressor import MIN_STD, ColumnFeatures, Prediction, Seed
from mfg_ops.preprocessing import FloatArray

MAX_ROWS = 3_000
AGREEMENT_PROBABILITY = 0.9  # The probability that two matching rows have equal values in a column.
PAIR_BATCH_SIZE = 2**16
SOFTMAX_TEMPERATURE = 2
MIN_RELATIVE_LOG_ODDS = -60  # Prevents underflow of the float32 weights.
EXCLUDED_LOG_ODDS = -1e9
# The highest log odds of a row are clipped and scaled by these values to form an uncertainty feature.
MAX_ABS_LOG_ODDS = 50
LOG_ODDS_SCALE = 10


class ExactMatchRegressor:
    """A mean of the training targets, weighted by match odds as in the Fellegi-Sunter model of record linkage.

    With m = `AGREEMENT_PROBABILITY`, a column in which two rows differ multiplies their odds by 1 - m. A column in
    which they share a value of relative frequency u multiplies the odds by 1 - m + m / u. A missing value leaves the
    odds unchanged, so the result does not depend on imputed predictors.
    """

    name = "twins"

    def __init__(self, effort: float) -> None:
        """Use a number of rows for which the cost is `effort` times the highest, with 0 < effort <= 1."""
        self.max_rows = round(MAX_ROWS * effort)

    def fit_predict(
        self, features: ColumnFeatures, target: FloatArray, validation_features: ColumnFeatures, seed: Seed
    ) -> Prediction:
        """Store the first `max_rows` rows and return leave-one-out predictions for the validation rows."""
        self.target = target[: self.max_rows].astype(np.float32)
        # The following arrays have shape (n_predictors, n_rows).
        self.values = np.ascontiguousarray(features.observed[: self.max_rows].T, dtype=np.float32)
        observed_mask = ~np.isnan(self.values)
        self.observed_indicators = observed_mask.astype(np.float32)
        self.agreement_weights = np.zeros_like(self.values)
        agreement_odds = AGREEMENT_PROBABILITY / (1 - AGREEMENT_PROBABILITY)
        for index, is_observed in enumerate(observed_mask):
            _, codes, counts = np.unique(self.values[index, is_observed], return_inverse=True, return_counts=True)
            frequencies = counts[codes] / is_observed.sum()
            self.agreement_weights[index, is_observed] = np.log1p(agreement_odds / frequencies)
        return self._predict_rows(validation_features, leave_one_out=True)

    def predict(self, features: ColumnFeatures) -> Prediction:
        """Predict new rows. The uncertainty features are the weighted standard deviation and the best match odds."""
        return self._predict_rows(features, leave_one_out=False)

    def _predict_rows(self, features: ColumnFeatures, *, leave_one_out: bool) -> Prediction:
        """Compute the weighted means. If `leave_one_out` is true, row i does not use training row i."""
        queries = features.observed.astype(np.float32)
        mean = np.empty((len(queries), self.target.shape[1]))
        std = np.empty(len(queries))
        match_strength = np.empty(len(queries))
        disagreement_weight = np.float32(np.log(1 - AGREEMENT_PROBABILITY))
        squared_target_norms = np.square(self.target).sum(axis=1)

        for batch in gen_batches(len(queries), max(PAIR_BATCH_SIZE // len(self.target), 1)):
            # Every pair of observed values is counted as a disagreement, and then corrected where they are equal.
            log_odds = (~np.isnan(queries[batch]) * disagreement_weight) @ self.observed_indicators
            for query_values, values, weights in zip(
                queries[batch].T, self.values, self.agreement_weights, strict=True
            ):
                log_odds += (query_values[:, None] == values) * weights
            if leave_one_out:
                np.fill_diagonal(log_odds[:, batch.start :], EXCLUDED_LOG_ODDS)

            max_log_odds = log_odds.max(axis=1)
            log_odds -= max_log_odds[:, None]
            log_odds.clip(MIN_RELATIVE_LOG_ODDS, 0, out=log_odds)
            log_odds /= SOFTMAX_TEMPERATURE
            row_weights = np.exp(log_odds, out=log_odds)
            weight_sums = row_weights.sum(axis=1)
            batch_mean = row_weights @ self.target / weight_sums[:, None]
            variance = row_weights @ squared_target_norms / weight_sums - np.square(batch_mean).sum(axis=1)
            mean[batch] = batch_mean
            std[batch] = np.sqrt(variance.clip(min=0)) + MIN_STD
            match_strength[batch] = np.exp(max_log_odds.clip(-MAX_ABS_LOG_ODDS, MAX_ABS_LOG_ODDS) / LOG_ODDS_SCALE)
        return Prediction(mean, (std, match_strength))
