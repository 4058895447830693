"""A regression for the remaining load, for fleets whose complete cycles show a pattern that `CurveProcess` misses.

An example is a dust cake that collapses shortly before the limit.

Loads in this module are in units of the fleet's median capacity.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mfg_ops.preprocessing import BoolArray, FloatArray, IntArray
from mfg_ops.rul.cycles import ServiceCycle
from mfg_ops.rul.wear.curve import DegradationCurve
from mfg_ops.rul.wear.curve_process import CurveProcess
from mfg_ops.rul.wear.increments import WearIncrements
from mfg_ops.rul.wear.state import DegradationState

# Added to a remaining load before the log transform, so that errors stay finite near the limit.
LOG_OFFSET = 0.06
MAX_LOG_CORRECTION = 0.7
# The consumed fractions between which the coefficients are interpolated linearly.
KNOTS = np.array([0, 0.1, 0.2, 0.3, 0.45, 0.6, 0.72, 0.84, 0.93, 1])
SAMPLES_PER_CYCLE = 30
MIN_FEATURE_STD = 1e-3

FOLD_COUNT = 5
PENALTY_STRENGTHS = np.array([1e9, 30, 5, 1, 0.2, 0.04])
# The coefficients are averaged over this many of the best penalties, because the choice of one is noisy.
AVERAGED_PENALTY_COUNT = 3
# The penalty on the intercepts relative to that on the features, and on size relative to roughness.
INTERCEPT_PENALTY_RATIO = 0.03
RIDGE_PENALTY_RATIO = 0.1
REWEIGHTING_ITERATIONS = 3
MIN_CYCLE_RMSE = 1e-3

# The prior standard deviation of the log error.
PRIOR_ERROR_STD = 0.25
# The regression is compared with the process on every n-th sample, and must have at most this fraction of its error.
COMPARISON_STRIDE = 3
MAX_ERROR_RATIO = 0.95


@dataclass(frozen=True)
class RemainingCapacityModel:
    """A varying-coefficient ridge regression for the error of `DegradationState.compute_remaining_load`.

        log((true load + LOG_OFFSET) / (estimated load + LOG_OFFSET)) = β(consumed fraction) · [1, features] + error

    β is piecewise linear between `KNOTS`. The penalty is selected by cross-validation over cycles.

    Attributes
    ----------
    feature_means : ndarray of shape (n_knots, n_features)
        The mean of each feature near each knot.
    feature_stds : ndarray of shape (n_features,)
        The standard deviation of each centered feature.
    feature_bounds : ndarray of shape (2, n_features)
        The training range of the standardized features, to which they are clipped.
    coefficients : ndarray of shape (n_knots * (1 + n_features),)
        The intercept and the feature coefficients at each knot.
    error_stds : ndarray of shape (n_knots,)
        The cross-validated standard deviation of the log error at each knot.
    """

    feature_means: FloatArray
    feature_stds: FloatArray
    feature_bounds: FloatArray
    coefficients: FloatArray
    error_stds: FloatArray

    @classmethod
    def fit(cls, cycles: list[ServiceCycle], curve: DegradationCurve, process: CurveProcess | None) -> Self | None:
        """Fit the regression to `SAMPLES_PER_CYCLE` evenly spaced readings of each of the complete `cycles`.

        Return None if `process` is given and is about as accurate as the cross-validated regression.
        """
        features, consumed_fractions, y = _build_training_samples(cycles, curve)

        basis = _compute_hat_basis(consumed_fractions)
        # The small constant gives a knot without nearby samples the overall mean.
        knot_weights = (basis + 1e-9) / (basis + 1e-9).sum(axis=0)
        feature_means = knot_weights.T @ features
        centered_features = features - basis @ feature_means
        feature_stds = centered_features.std(axis=0) + MIN_FEATURE_STD
        standardized_features = centered_features / feature_stds
        feature_bounds = np.quantile(standardized_features, [0, 1], axis=0)

        regression = _RobustRidgeRegression(_build_design_matrix(basis, standardized_features), y)
        penalties = PENALTY_STRENGTHS[:, None, None] * _build_penalty_matrix(features.shape[1])
        residuals_by_penalty = regression.cross_validate(penalties)
        best_indices = _compute_cycle_rmse(residuals_by_penalty).mean(axis=1).argsort()[:AVERAGED_PENALTY_COUNT]
        residuals = residuals_by_penalty[best_indices].mean(axis=0)
        if process is not None:
            errors = residuals.reshape(len(cycles), -1)[:, ::COMPARISON_STRIDE]
            if np.linalg.norm(errors, axis=1).mean() > MAX_ERROR_RATIO * _compute_process_error(cycles, curve, process):
                return None
        coefficients = regression.fit(np.ones(len(cycles), dtype=bool), penalties[best_indices]).mean(axis=0)
        error_stds = _estimate_error_stds(residuals, basis, len(cycles))
        return cls(feature_means, feature_stds, feature_bounds, coefficients, error_stds)

    def predict_remaining_load(
        self, state: DegradationState, end_fraction: FloatArray, trailing_load: float, normal_scores: FloatArray
    ) -> FloatArray:
        """Return the load from the last reading of `state` to `end_fraction`, with one quantile per normal score.

        `trailing_load` is the load since the last measured wear. It adds to the uncertainty like the remaining load.
        """
        basis = _compute_hat_basis(state.consumed_fraction)
        standardized_features = (state.residual_features - basis @ self.feature_means) / self.feature_stds
        X = _build_design_matrix(basis, standardized_features.clip(*self.feature_bounds))
        log_correction = (X @ self.coefficients)[-1].clip(-MAX_LOG_CORRECTION, MAX_LOG_CORRECTION)
        error_std = np.interp(state.consumed_fraction[-1], KNOTS, self.error_stds)
        shifted_median = (state.compute_remaining_load(end_fraction)[-1] + LOG_OFFSET) * np.exp(log_correction)
        total_loads = (shifted_median + trailing_load) * np.exp(error_std * normal_scores)
        return (total_loads - trailing_load - LOG_OFFSET).clip(0)


class _RobustRidgeRegression:
    """Ridge regression in which each cycle is weighted by the inverse of its RMSE, to limit the effect of outliers.

    The rows of `X` and `y` are grouped by cycle, `SAMPLES_PER_CYCLE` at a time.
    """

    def __init__(self, X: FloatArray, y: FloatArray) -> None:
        self.X = X
        self.y = y
        X_by_cycle = X.reshape(-1, SAMPLES_PER_CYCLE, X.shape[1])
        self.gram_matrices = X_by_cycle.mT @ X_by_cycle
        self.moment_vectors = X_by_cycle.mT @ y.reshape(-1, SAMPLES_PER_CYCLE, 1)

    def fit(self, train_mask: BoolArray, penalties: FloatArray) -> FloatArray:
        """Fit the cycles in `train_mask` with each penalty matrix. Returns shape (n_penalties, n_coefficients)."""
        cycle_weights = np.tile(train_mask.astype(float), (len(penalties), 1))
        for _ in range(REWEIGHTING_ITERATIONS):
            gram_matrices = np.tensordot(cycle_weights, self.gram_matrices, 1)
            moment_vectors = np.tensordot(cycle_weights, self.moment_vectors, 1)
            coefficients = np.linalg.solve(gram_matrices + penalties, moment_vectors)[..., 0]
            if train_mask.any():
                rmse = _compute_cycle_rmse(self.y - coefficients @ self.X.T)[:, train_mask] + MIN_CYCLE_RMSE
                cycle_weights[:, train_mask] = np.median(rmse, axis=1, keepdims=True) / rmse
        return coefficients

    def cross_validate(self, penalties: FloatArray) -> FloatArray:
        """Return the out-of-fold residuals for each penalty matrix, with shape (n_penalties, n_samples)."""
        fold_indices = np.arange(len(self.gram_matrices)) % FOLD_COUNT
        residuals = np.empty((len(penalties), len(self.y)))
        for fold_index in np.unique(fold_indices):
            test_mask = fold_indices == fold_index
            test_rows = np.repeat(test_mask, SAMPLES_PER_CYCLE)
            residuals[:, test_rows] = self.y[test_rows] - self.fit(~test_mask, penalties) @ self.X[test_rows].T
        return residuals


def _build_training_samples(
    cycles: list[ServiceCycle], curve: DegradationCurve
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the features, the consumed fractions and the log errors at the sampled readings of complete cycles."""
    states = []
    log_errors = []
    for cycle in cycles:
        reading_indices, true_remaining_load = _sample_remaining_loads(cycle, curve)
        state = DegradationState.from_cycle(cycle, curve, reading_indices)
        states.append(state)
        log_errors.append(np.log((true_remaining_load + LOG_OFFSET) / (state.compute_remaining_load() + LOG_OFFSET)))
    features = np.concatenate([state.residual_features for state in states])
    consumed_fractions = np.concatenate([state.consumed_fraction for state in states])
    return features, consumed_fractions, np.concatenate(log_errors)


def _compute_process_error(cycles: list[ServiceCycle], curve: DegradationCurve, process: CurveProcess) -> float:
    """Return the mean norm of a cycle's log errors under `process`, on every `COMPARISON_STRIDE`-th sample."""
    increments = []
    true_loads = []
    for cycle in cycles:
        reading_indices, true_remaining_load = _sample_remaining_loads(cycle, curve)
        load = curve.damage_model.compute_cumulative_load(cycle)
        increments.append(WearIncrements.from_cycle(cycle, load, reading_indices[::COMPARISON_STRIDE]))
        true_loads.append(true_remaining_load[::COMPARISON_STRIDE])
    posterior = process.compute_posterior(WearIncrements.concatenate(increments))
    medians = posterior.predict_remaining_load(limit_wear=1).compute_quantiles(np.zeros(1))
    estimates = medians.reshape(len(cycles), -1) / curve.capacity
    return float(np.linalg.norm(np.log((np.array(true_loads) + LOG_OFFSET) / (estimates + LOG_OFFSET)), axis=1).mean())


def _sample_remaining_loads(cycle: ServiceCycle, curve: DegradationCurve) -> tuple[IntArray, FloatArray]:
    """Return the indices of evenly spaced readings of a complete cycle, and the true remaining load at each."""
    lifetime = cycle.failure_time - cycle.start_time
    times = cycle.start_time + lifetime * (np.arange(SAMPLES_PER_CYCLE) + 0.5) / SAMPLES_PER_CYCLE
    reading_indices = np.searchsorted(cycle.time, times).clip(max=len(cycle.time) - 1)
    failure_load = curve.damage_model.interpolate_load(cycle, np.array([cycle.failure_time]))
    loads = curve.damage_model.compute_cumulative_load(cycle)[reading_indices]
    return reading_indices, (failure_load - loads).clip(0) / curve.capacity


def _compute_hat_basis(consumed_fractions: FloatArray) -> FloatArray:
    """Return the linear interpolation weights of `KNOTS`, with shape (n_samples, n_knots)."""
    knot_indices = np.arange(len(KNOTS))
    fractional_indices = np.interp(consumed_fractions, KNOTS, knot_indices)
    return (1 - np.abs(fractional_indices[:, None] - knot_indices)).clip(0)


def _build_design_matrix(basis: FloatArray, features: FloatArray) -> FloatArray:
    """Return the row-wise Kronecker product of `basis` and [1, features]."""
    terms = np.column_stack([np.ones(len(features)), features])
    return (basis[:, :, None] * terms[:, None, :]).reshape(len(features), -1)


def _build_penalty_matrix(feature_count: int) -> FloatArray:
    """Return the quadratic penalty on the coefficients and on their differences between adjacent knots."""
    differences = np.diff(np.eye(len(KNOTS)), axis=0)
    knot_penalty = differences.T @ differences + RIDGE_PENALTY_RATIO * np.eye(len(KNOTS))
    term_penalty = np.diag([INTERCEPT_PENALTY_RATIO, *np.ones(feature_count)])
    return SAMPLES_PER_CYCLE * np.kron(knot_penalty, term_penalty)


def _compute_cycle_rmse(residuals: FloatArray) -> FloatArray:
    """Reduce `residuals` of shape (..., n_samples) to the RMSE of each cycle, with shape (..., n_cycles)."""
    return np.sqrt(np.square(residuals).reshape(*residuals.shape[:-1], -1, SAMPLES_PER_CYCLE).mean(axis=-1))


def _estimate_error_stds(residuals: FloatArray, basis: FloatArray, cycle_count: int) -> FloatArray:
    """Return the root mean square of the `residuals` near each knot, shrunk toward `PRIOR_ERROR_STD`."""
    sample_weights = basis / SAMPLES_PER_CYCLE * len(KNOTS)
    prior_weight = 1 / cycle_count
    sums_of_squares = residuals**2 @ sample_weights + prior_weight * PRIOR_ERROR_STD**2
    return np.sqrt(sums_of_squares / (sample_weights.sum(axis=0) + prior_weight))
