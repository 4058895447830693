"""The covariance function of a model's residuals over time, and the estimation of its hyperparameters."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import inv

from mfg_ops.preprocessing import FloatArray, IntArray
from mfg_ops.preprocessing.hyperparameters import maximize_likelihood

INITIAL_TIME_SCALES = (4, 50, 2_000)  # in label steps
INITIAL_VARIANCE = 0.1
COEFFICIENT_VARIANCE_FACTOR = 300  # divided by the number of training labels
JITTER = 1e-4
MAX_EXPONENT = 200  # Larger exponents give subnormal numbers, which are slow.
LEARNING_RATE = 0.5
WIDE_BATCH_FACTOR = 4  # Every second mini-batch is drawn from a period this much longer, to observe slow drift.
OUTLIER_Z_SCORE = 3
TILE_CELLS = 16_384  # The temporary arrays of a tile fit in the CPU cache.


@dataclass(frozen=True)
class Points:
    """The arguments of the kernel. `series` is None for a single series, and `inputs` may have no column."""

    times: FloatArray  # (n_points,)
    series: FloatArray | None  # (n_points,)
    inputs: FloatArray  # (n_points, n_inputs)

    def __getitem__(self, selection: IntArray | slice) -> Self:
        series = None if self.series is None else self.series[selection]
        return type(self)(self.times[selection], series, self.inputs[selection])

    def __len__(self) -> int:
        return len(self.times)


@dataclass(frozen=True)
class DriftKernel:
    """A sum of effects that each decay on a short, a medium and a long time scale.

        k(a, b) = Σₑ Σₛ variances[e, s] kₑ(a, b) exp(-|tₐ - t_b| / time_scales[s])

    The effects kₑ are, in this order:

    - a bias: 1
    - with several series, a bias of each: 1 if a and b are in the same series
    - with inputs, a change of the linear coefficients: Σⱼ linear_weights[j] aⱼ bⱼ
    - with inputs, a smooth nonlinear function: (1 + r) exp(-r), where r² = Σⱼ distance_weights[j] (aⱼ - bⱼ)²
    """

    time_scales: FloatArray  # (n_scales,)
    variances: FloatArray  # (n_effects, n_scales)
    noise_variance: float
    linear_weights: FloatArray  # (n_inputs,)
    distance_weights: FloatArray  # (n_inputs,)

    @classmethod
    def fit(
        cls, points: Points, residuals: FloatArray, label_step: float, batch_size: int, step_count: int, seed: int
    ) -> DriftKernel:
        """Maximize the marginal likelihood of standardized `residuals` on mini-batches of neighboring `points`."""
        input_count = points.inputs.shape[1]
        scale_count = len(INITIAL_TIME_SCALES)
        variance_count = scale_count * (1 + (points.series is not None) + 2 * (input_count > 0))
        section_ends = np.cumsum([scale_count, variance_count, 1, input_count])
        rng = np.random.default_rng(seed)
        is_wide_batch = False

        def build_kernel(log_values: FloatArray) -> DriftKernel:
            time_scales, variances, noise, linear_weights, distance_weights = np.split(np.exp(log_values), section_ends)
            return cls(time_scales, variances.reshape(-1, scale_count), noise.item(), linear_weights, distance_weights)

        def compute_gradient(log_values: FloatArray) -> FloatArray:
            nonlocal is_wide_batch
            is_wide_batch = not is_wide_batch
            span = min(batch_size * (WIDE_BATCH_FACTOR if is_wide_batch else 1), len(points))
            batch = rng.integers(len(points) - span + 1) + np.sort(rng.permutation(span)[:batch_size])
            return build_kernel(log_values)._compute_likelihood_gradient(points[batch], residuals[batch])

        initial_weights = np.full(2 * input_count, 1 / max(input_count, 1))
        initial_time_scales = label_step * np.array(INITIAL_TIME_SCALES)
        initial_values = [*initial_time_scales, *np.full(variance_count + 1, INITIAL_VARIANCE), *initial_weights]
        kernel = build_kernel(maximize_likelihood(compute_gradient, np.log(initial_values), step_count, LEARNING_RATE))
        if input_count:
            # In-sample residuals hide the error of the learner's own coefficients, which later labels can reduce.
            kernel.variances[-2, -1] += COEFFICIENT_VARIANCE_FACTOR / len(points)
        return kernel

    def compute_matrix(self, a: Points, b: Points, column_counts: IntArray) -> FloatArray:
        """Return k for each pair of points. In row i, only the first `column_counts[i]` columns are defined."""
        matrix = np.zeros((len(a), len(b)))
        tile_height = max(TILE_CELLS // len(b), 1)
        for start in range(0, len(a), tile_height):
            tile = slice(start, start + tile_height)
            width = column_counts[tile].max()
            if width:
                effects, _ = self._compute_effects(a[tile], b[:width])
                decays, _ = self._compute_decays(a[tile], b[:width])
                matrix[tile, :width] = np.einsum("eij,eij->ij", effects, np.tensordot(self.variances, decays, 1))
        return matrix

    def compute_prior_variances(self, points: Points) -> FloatArray:
        """Return the variance of the residual of each point, including the noise."""
        effect_variances = self.variances.sum(axis=1)
        variances = np.full(len(points), effect_variances.sum() + self.noise_variance + JITTER)
        if len(self.linear_weights):
            variances += effect_variances[-2] * (points.inputs**2 @ self.linear_weights - 1)
        return variances

    def _compute_effects(self, a: Points, b: Points) -> tuple[FloatArray, FloatArray | None]:
        """Return each kₑ, in shape (n_effects, len(a), len(b)), and exp(-r) if there are inputs."""
        effects = np.empty((len(self.variances), len(a), len(b)))
        effects[0] = 1
        if a.series is not None:
            effects[1] = a.series[:, None] == b.series
        if not len(self.linear_weights):
            return effects, None
        np.matmul(a.inputs * self.linear_weights, b.inputs.T, out=effects[-2])
        distances = (a.inputs * (-2 * self.distance_weights)) @ b.inputs.T
        distances += (a.inputs**2 @ self.distance_weights)[:, None]
        distances += b.inputs**2 @ self.distance_weights
        np.sqrt(distances.clip(0, MAX_EXPONENT**2, out=distances), out=distances)
        similarities = np.exp(-distances)
        np.multiply(distances + 1, similarities, out=effects[-1])
        return effects, similarities

    def _compute_decays(self, a: Points, b: Points) -> tuple[FloatArray, FloatArray]:
        """Return the decay on each time scale, in shape (n_scales, len(a), len(b)), and the time differences."""
        gaps = np.abs(a.times[:, None] - b.times)
        exponents = np.multiply.outer(-1 / self.time_scales, gaps)
        return np.exp(np.maximum(exponents, -MAX_EXPONENT, out=exponents), out=exponents), gaps

    def _compute_likelihood_gradient(self, points: Points, residuals: FloatArray) -> FloatArray:
        """Return twice the gradient of the log marginal likelihood with respect to the log hyperparameters.

        With α = K⁻¹y and W = αα' - K⁻¹, the derivative for a hyperparameter is ½ Σ W ∘ dK.
        """
        effects, similarities = self._compute_effects(points, points)
        decays, gaps = self._compute_decays(points, points)
        effect_variances = np.tensordot(self.variances, decays, 1)
        matrix = np.einsum("eij,eij->ij", effects, effect_variances)
        diagonal = np.diag_indices_from(matrix)
        matrix[diagonal] += self.noise_variance + JITTER
        precision = inv(matrix, assume_a="pos", check_finite=False)
        leave_one_out_variances = 1 / precision.diagonal()
        z_scores = precision @ residuals * np.sqrt(leave_one_out_variances)
        outlier_variances = compute_outlier_variances(z_scores, leave_one_out_variances)
        if outlier_variances.any():
            matrix[diagonal] += outlier_variances
            precision = inv(matrix, assume_a="pos", check_finite=False)
        alpha = precision @ residuals
        W = np.outer(alpha, alpha) - precision

        weighted_effects = (effects * W).reshape(len(effects), -1)
        variance_gradient = self.variances * (weighted_effects @ decays.reshape(len(decays), -1).T)
        gap_products = weighted_effects @ (decays * gaps).reshape(len(decays), -1).T
        time_scale_gradient = (self.variances * gap_products).sum(axis=0) / self.time_scales
        gradients = [time_scale_gradient, variance_gradient.ravel(), [self.noise_variance * W.trace()]]
        if similarities is not None:
            X = points.inputs
            gradients.append(self.linear_weights * np.einsum("ij,ij->j", X, (W * effect_variances[-2]) @ X))
            pair_weights = W * effect_variances[-1] * similarities  # dk/dr² is -exp(-r) / 2.
            spreads = pair_weights.sum(axis=1) @ X**2 - np.einsum("ij,ij->j", X, pair_weights @ X)
            gradients.append(-self.distance_weights * spreads)
        return np.concatenate(gradients)


def compute_outlier_variances(z_scores: FloatArray, variances: FloatArray) -> FloatArray:
    """Return the noise variance to add to each residual, so that one beyond `OUTLIER_Z_SCORE` has little weight."""
    return 2 * variances * ((z_scores / OUTLIER_Z_SCORE) ** 2 - 1).clip(min=0)
