"""Gaussian process regression, for a column that is a smooth function of a few other columns."""

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import get_lapack_funcs
from sklearn.utils import gen_batches

from mfg_ops.impute.auto.regressor import ColumnFeatures, Prediction, Seed
from mfg_ops.preprocessing import FloatArray, IntArray
from mfg_ops.preprocessing.hyperparameters import maximize_likelihood

MAX_ROWS = 2_000
PAIR_BATCH_SIZE = 2**20
JITTER = 1e-5
MAX_SQUARED_DISTANCE = 1e4
MIN_DISSIMILARITY = 1e-5  # It exceeds the rounding error of duplicate rows in single precision.
MAX_RELATIVE_ROUNDING_ERROR = 0.25  # The limit on single precision's error bound, relative to the smallest noise term.

# The initial values of the scalar hyperparameters, in the order of `_set_hyperparameters`.
INITIAL_HYPERPARAMETERS = (1, 0.3, 0.03, 0.03, 0.3)
TUNING_BATCH_SIZE = 224
TUNING_STEP_COUNT = 26
LEARNING_RATE = 0.6
WARM_UP_STEP_COUNT = 13


class GaussianProcess:
    """A Gaussian process with a Matérn 3/2 kernel and a linear kernel on the linear prediction l.

        k(a, b) = s (1 + r) exp(-r) + t l(a) l(b)
        r² = Σⱼ wⱼ ((aⱼ - bⱼ)² + c (var aⱼ + var bⱼ))

    s is `signal_variance`, t is `linear_variance`, w is `feature_weights` and c is `input_variance_weight`. The
    variance term increases the distance between a row with imputed predictors and all other rows. The hyperparameters
    maximize the marginal likelihood of random mini-batches.

    With α = K⁻¹y, removing row i decreases the prediction at x by (k(x)'K⁻¹)ᵢ αᵢ / K⁻¹ᵢᵢ.

    If `is_approximate` is true, the first `WARM_UP_STEP_COUNT` tuning steps use half of `tuning_batch_size`, and a
    well-conditioned kernel matrix is computed and inverted in single precision.
    """

    name = "kernel"

    def __init__(
        self, max_rows: int = MAX_ROWS, tuning_batch_size: int = TUNING_BATCH_SIZE, *, is_approximate: bool = False
    ) -> None:
        self._is_approximate = is_approximate
        self._max_rows = max_rows
        self._tuning_batch_size = tuning_batch_size

    def fit_predict(
        self, features: ColumnFeatures, target: FloatArray, validation_features: ColumnFeatures, seed: Seed
    ) -> Prediction:
        """Fit on the first `_max_rows` rows and return leave-one-out predictions for the validation rows."""
        features = features[: self._max_rows]
        target = target[: self._max_rows]
        self.target_mean = target.mean(axis=0)
        self.target_scale = np.sqrt(target.var(axis=0).mean()) or 1
        y = (target - self.target_mean) / self.target_scale
        self.points, self.point_variances, self.linear_inputs = self._transform_features(features)
        self.relative_noise = features.conditional_std**2 / np.mean(features.conditional_std**2)
        self._tune_hyperparameters(y, np.random.default_rng(seed))

        inverse_kernel = _invert_positive_definite(self._compute_training_kernel(slice(None))[0])
        self.alpha = (inverse_kernel @ y.astype(inverse_kernel.dtype)).astype(float)

        shared = slice(min(len(validation_features), len(y)))  # The validation rows that are training rows.
        kernel, matern = self._compute_cross_kernel(validation_features, inverse_kernel.dtype)
        self_influence = np.einsum("ij,ij->i", kernel[shared], inverse_kernel[shared])
        self_influence /= inverse_kernel.diagonal()[shared]
        mean = kernel @ self.alpha
        mean[shared] -= self_influence[:, None] * self.alpha[shared]
        np.fill_diagonal(matern, 0)
        return self._build_prediction(mean, matern.max(axis=1).astype(float))

    def predict(self, features: ColumnFeatures) -> Prediction:
        """Predict new rows. The uncertainty feature increases with the distance to the nearest training row."""
        mean = np.empty((len(features), self.alpha.shape[1]))
        max_covariance = np.empty(len(features))
        for batch in gen_batches(len(features), PAIR_BATCH_SIZE // len(self.alpha)):
            kernel, matern = self._compute_cross_kernel(features[batch])
            mean[batch] = kernel @ self.alpha
            max_covariance[batch] = matern.max(axis=1)
        return self._build_prediction(mean, max_covariance)

    def _build_prediction(self, standardized_mean: FloatArray, max_covariance: FloatArray) -> Prediction:
        """Undo the target scaling, and derive the uncertainty feature from each row's highest Matérn covariance."""
        dissimilarity = (1 - max_covariance / self.signal_variance).clip(min=MIN_DISSIMILARITY)
        return Prediction(self.target_mean + self.target_scale * standardized_mean, (np.sqrt(dissimilarity),))

    def _transform_features(self, features: ColumnFeatures) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the kernel inputs, their variances and the standardized linear prediction.

        The arcsinh transform compresses long tails, so that one length scale suits a whole column. The variances are
        multiplied by its squared derivative.
        """
        points = np.arcsinh(features.completed)
        variances = features.variance / (1 + features.completed**2)
        linear_inputs = (features.linear_prediction - self.target_mean) / self.target_scale
        return points, variances, linear_inputs

    def _compute_cross_kernel(
        self, features: ColumnFeatures, dtype: DTypeLike = float
    ) -> tuple[FloatArray, FloatArray]:
        """Return the kernel between `features` and the training rows, and its Matérn term."""
        points, variances, linear_inputs = self._transform_features(features)
        distances = self._compute_distances(points, variances, self.points, self.point_variances, dtype)
        kernel, matern, _ = self._compute_kernel(distances, linear_inputs, self.linear_inputs)
        return kernel, matern

    def _compute_training_kernel(self, rows: IntArray | slice) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the kernel matrix of the training rows `rows` with noise, its Matérn term, and exp(-r)."""
        points = self.points[rows]
        variances = self.point_variances[rows]
        linear_inputs = self.linear_inputs[rows]
        noise = self.noise_variance + self.imputation_noise_variance * self.relative_noise[rows]
        noise += JITTER * (1 + self.signal_variance)
        dtype = self._select_dtype(points, linear_inputs, noise.min())
        distances = self._compute_distances(points, variances, points, variances, dtype)
        _get_diagonal(distances)[:] = 0
        kernel, matern, decay = self._compute_kernel(distances, linear_inputs, linear_inputs)
        _get_diagonal(kernel)[:] += noise
        return kernel, matern, decay

    def _select_dtype(self, points: FloatArray, linear_inputs: FloatArray, min_noise: float) -> DTypeLike:
        """Return float32 if it is allowed and its rounding errors leave the kernel matrix positive definite.

        The error of an eigenvalue grows with the trace, and with the squared norms that cancel in r².
        """
        if not self._is_approximate:
            return np.float64
        magnitude = self.signal_variance * (len(points) + (points**2 @ self.feature_weights).sum())
        magnitude += self.linear_variance * np.vdot(linear_inputs, linear_inputs)
        error_bound = np.finfo(np.float32).eps * magnitude
        return np.float32 if error_bound < MAX_RELATIVE_ROUNDING_ERROR * min_noise else np.float64

    def _compute_kernel(
        self, distances: FloatArray, a_linear_inputs: FloatArray, b_linear_inputs: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the kernel without noise, its Matérn term, and exp(-r). `distances` is overwritten."""
        dtype = distances.dtype
        decay = np.negative(distances)
        np.exp(decay, out=decay)
        matern = distances
        matern += 1
        matern *= float(self.signal_variance)
        matern *= decay
        # Unlike the @ operator, np.dot uses BLAS for an inner dimension of 1.
        kernel = np.dot((self.linear_variance * a_linear_inputs).astype(dtype), b_linear_inputs.T.astype(dtype))
        kernel += matern
        return kernel, matern, decay

    def _compute_distances(
        self, a: FloatArray, a_variances: FloatArray, b: FloatArray, b_variances: FloatArray, dtype: DTypeLike
    ) -> FloatArray:
        """Return r for each pair of a row of `a` and a row of `b`, in shape (len(a), len(b))."""
        a_norms = (a**2 + self.input_variance_weight * a_variances) @ self.feature_weights
        b_norms = (b**2 + self.input_variance_weight * b_variances) @ self.feature_weights
        squared = (a * (-2 * self.feature_weights)).astype(dtype) @ b.T.astype(dtype)
        squared += a_norms.astype(dtype)[:, None]
        squared += b_norms.astype(dtype)
        squared.clip(0, MAX_SQUARED_DISTANCE, out=squared)
        return np.sqrt(squared, out=squared)

    def _set_hyperparameters(self, log_values: FloatArray) -> None:
        """Set the scalar hyperparameters and the feature weights from their logarithms."""
        values = np.exp(log_values)
        self.signal_variance = values[0]
        self.linear_variance = values[1]
        self.noise_variance = values[2]
        self.imputation_noise_variance = values[3]
        self.input_variance_weight = values[4]
        self.feature_weights = values[5:]

    def _tune_hyperparameters(self, y: FloatArray, rng: np.random.Generator) -> None:
        """Maximize the penalized marginal likelihood, on a new mini-batch at each step."""
        feature_count = self.points.shape[1]
        initial_weights = np.full(feature_count, 1 / max(feature_count, 1))
        initial_log_values = np.log([*INITIAL_HYPERPARAMETERS, *initial_weights])

        batch_sizes = np.full(TUNING_STEP_COUNT, self._tuning_batch_size)
        if self._is_approximate:
            batch_sizes[:WARM_UP_STEP_COUNT] //= 2
        batches = (rng.permutation(len(y))[:batch_size] for batch_size in batch_sizes)

        def compute_gradient(log_values: FloatArray) -> FloatArray:
            self._set_hyperparameters(log_values)
            return self._compute_likelihood_gradient(y, next(batches))

        log_values = maximize_likelihood(compute_gradient, initial_log_values, TUNING_STEP_COUNT, LEARNING_RATE)
        self._set_hyperparameters(log_values)

    def _compute_likelihood_gradient(self, y: FloatArray, row_indices: IntArray) -> FloatArray:
        """Return twice the gradient of the log marginal likelihood with respect to the log hyperparameters.

        With W = αα' - K⁻¹, averaged over the outputs, the derivative for a hyperparameter is ½ Σ W ∘ dK.
        """
        kernel, matern, decay = self._compute_training_kernel(row_indices)
        inverse_kernel = _invert_positive_definite(kernel)
        dtype = inverse_kernel.dtype
        alpha = inverse_kernel @ y[row_indices].astype(dtype)
        W = np.dot(alpha / y.shape[1], alpha.T)
        W -= inverse_kernel

        # dk/dr² is -s exp(-r) / 2 off the diagonal, and r is constant on the diagonal.
        pair_weights = W * decay
        _get_diagonal(pair_weights)[:] = 0
        row_sums = pair_weights.sum(axis=1)
        points = self.points[row_indices].astype(dtype)
        linear_inputs = self.linear_inputs[row_indices].astype(dtype)
        variance_terms = (
            self.input_variance_weight * row_sums @ self.point_variances[row_indices] * self.feature_weights
        )
        cross_terms = np.einsum("id,id->d", points, pair_weights @ points)
        distance_terms = (row_sums @ points**2 - cross_terms) * self.feature_weights
        return np.array(
            [
                np.vdot(W, matern),
                self.linear_variance * np.vdot(linear_inputs, W @ linear_inputs),
                self.noise_variance * W.trace(),
                self.imputation_noise_variance * W.diagonal() @ self.relative_noise[row_indices],
                -self.signal_variance * variance_terms.sum(),
                *(-self.signal_variance * (distance_terms + variance_terms)),
            ]
        )


def _invert_positive_definite(matrix: FloatArray) -> FloatArray:
    """Invert a symmetric positive definite matrix by Cholesky factorization. `matrix` is overwritten."""
    factorize, invert = get_lapack_funcs(("potrf", "potri"), dtype=matrix.dtype)
    # The transpose is Fortran-contiguous, so LAPACK does not copy it.
    cholesky_factor, _ = factorize(matrix.T, lower=True, overwrite_a=True)
    lower_triangle, _ = invert(cholesky_factor, lower=True, overwrite_c=True)
    inverse = lower_triangle + lower_triangle.T
    _get_diagonal(inverse)[:] /= 2
    return inverse


def _get_diagonal(matrix: FloatArray) -> FloatArray:
    """Return a writable view of the diagonal of a square `matrix`."""
    return np.einsum("ii->i", matrix)
