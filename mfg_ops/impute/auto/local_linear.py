"""Local linear regression, for rows that lie in clusters or on curves, such as the operating points of a process."""

from dataclasses import dataclass

import numpy as np
from sklearn.utils import gen_batches

from mfg_ops.impute.auto.gaussian_process import GaussianProcess
from mfg_ops.impute.auto.regressor import MIN_STD, ColumnFeatures, Prediction, Seed
from mfg_ops.preprocessing import FloatArray

MAX_ROWS = 1_500
NEIGHBOR_COUNT = 48
MAX_SLOPE_COUNT = 8
CANDIDATE_DECAY_RATES = (2, 5, 12)
RELATIVE_PENALTY = 0.02  # of the squared distance to the farthest neighbor
MIN_SQUARED_RADIUS = 1e-6
QUERY_BATCH_SIZE = 128


@dataclass(frozen=True)
class _Neighborhoods:
    """The nearest training rows of some query rows."""

    offsets: FloatArray  # (n_rows, n_neighbors, n_slopes), from the query row, and 0 where it has no value
    targets: FloatArray  # (n_rows, n_neighbors, n_outputs)
    squared_distances: FloatArray  # (n_rows, n_neighbors)

    def predict_target(self, decay_rate: float) -> tuple[FloatArray, FloatArray]:
        """Return the value of each row's weighted ridge regression at the offset 0, and its residual deviation."""
        squared_radii = self.squared_distances.max(axis=1, keepdims=True) + MIN_SQUARED_RADIUS
        weights = np.exp(-decay_rate * np.sqrt(self.squared_distances / squared_radii))[:, None, :]
        weights /= weights.sum(axis=2, keepdims=True)
        mean_offsets = weights @ self.offsets
        mean_targets = weights @ self.targets
        X = self.offsets - mean_offsets
        y = self.targets - mean_targets
        weighted_transpose = X.mT * weights
        penalties = RELATIVE_PENALTY * squared_radii[:, :, None] * np.eye(X.shape[2])
        slopes = np.linalg.solve(weighted_transpose @ X + penalties, weighted_transpose @ y)
        residual_variances = (weights @ np.square(y - X @ slopes)).sum(axis=(1, 2))
        return (mean_targets - mean_offsets @ slopes)[:, 0], np.sqrt(residual_variances)


class LocalLinearRegressor:
    """A ridge regression on the nearest training rows of each row, with weights exp(-rate * distance / radius).

    The distances and the slopes use only the predictors that the row has. The result therefore does not depend on the
    row's imputed predictors, which can lie between clusters. Each predictor is weighted by its relevance in `process`,
    which must be fitted first. The cost is proportional to `effort`, with 0 < effort <= 1.
    """

    name = "local"

    def __init__(self, process: GaussianProcess, effort: float) -> None:
        self._process = process
        self._max_rows = round(MAX_ROWS * effort)

    def fit_predict(
        self, features: ColumnFeatures, target: FloatArray, validation_features: ColumnFeatures, seed: Seed
    ) -> Prediction:
        """Store the first rows, and return the leave-one-out predictions of the decay rate with the lowest error."""
        relevances = np.sqrt(self._process.feature_weights)
        self.feature_weights = relevances / relevances.sum()
        self.slope_indices = np.argsort(-relevances)[:MAX_SLOPE_COUNT]
        self.points = self._process.points[: self._max_rows]
        self.expected_squares = self.points**2 + self._process.point_variances[: self._max_rows]
        self.target = target[: len(self.points)]

        predictions = self._predict_rows(validation_features, CANDIDATE_DECAY_RATES, leave_one_out=True)
        errors = [np.square(item.mean - target[: len(validation_features)]).sum() for item in predictions]
        best_index = int(np.argmin(errors))
        self.decay_rate = CANDIDATE_DECAY_RATES[best_index]
        return predictions[best_index]

    def predict(self, features: ColumnFeatures) -> Prediction:
        """Predict new rows. The uncertainty feature is the residual standard deviation among the neighbors."""
        return self._predict_rows(features, (self.decay_rate,), leave_one_out=False)[0]

    def _predict_rows(
        self, features: ColumnFeatures, decay_rates: tuple[float, ...], *, leave_one_out: bool
    ) -> list[Prediction]:
        """Return a prediction for each decay rate. If `leave_one_out` is true, row i does not use training row i."""
        means = np.empty((len(decay_rates), len(features), self.target.shape[1]))
        stds = np.empty(means.shape[:2])
        for batch in gen_batches(len(features), QUERY_BATCH_SIZE):
            neighborhoods = self._find_neighbors(features.observed[batch], batch.start if leave_one_out else None)
            for index, decay_rate in enumerate(decay_rates):
                means[index, batch], stds[index, batch] = neighborhoods.predict_target(decay_rate)
        return [Prediction(mean, (std + MIN_STD,)) for mean, std in zip(means, stds, strict=True)]

    def _find_neighbors(self, observed: FloatArray, first_excluded_index: int | None) -> _Neighborhoods:
        """Find each row's neighbors. Row i excludes the training row `first_excluded_index` + i, unless it is None."""
        queries = np.nan_to_num(np.arcsinh(observed))  # The points of the Gaussian process have the same transform.
        weights = ~np.isnan(observed) * self.feature_weights
        distances = weights @ self.expected_squares.T - 2 * (weights * queries) @ self.points.T
        distances += (weights * queries**2).sum(axis=1, keepdims=True)
        # Rounding makes ties exact, so that the neighbors of a row do not depend on the other rows of its batch.
        distances = distances.round(9).clip(min=0)
        if first_excluded_index is not None:
            np.fill_diagonal(distances[:, first_excluded_index:], np.inf)
        neighbor_count = min(NEIGHBOR_COUNT, len(self.points) - 1)
        indices = np.argpartition(distances, neighbor_count - 1, axis=1)[:, :neighbor_count]
        columns = self.slope_indices
        offsets = (self.points[:, columns][indices] - queries[:, None, columns]) * np.sqrt(weights[:, None, columns])
        return _Neighborhoods(offsets, self.target[indices], np.take_along_axis(distances, indices, axis=1))
