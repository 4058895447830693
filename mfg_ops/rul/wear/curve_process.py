"""A Gaussian process over degradation curves, with a prior from the physics of filtration.

A curve is the function y(w) = log(dL/dw), the log of the load L that one unit of wear w requires. Hermia's blocking
laws state that the pressure drop p rises as dp/dL = k · pⁿ, so y is linear in log p with the slope -n. The exponent n
is 0 for an incompressible dust cake, 1 for intermediate blocking and 1.5 for pore constriction. A real filter passes
from one regime to another, so the prior lets n drift along the curve.

Here w is measured from the filter's own initial wear, and y is piecewise linear in log(w + `CLEAN_PRESSURE`).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from mfg_ops.preprocessing import FloatArray
from mfg_ops.rul.wear.increments import BLOCK_COUNT, WearIncrements

# The pressure drop of a new filter in units of wear. It sets only the scale on which the exponent n is defined.
CLEAN_PRESSURE = 0.15
KNOT_SPACING = np.log(1 + 1 / CLEAN_PRESSURE) / 14
# The knots extend beyond a wear of 1, for units with a higher limit.
KNOTS = np.log(CLEAN_PRESSURE) + KNOT_SPACING * np.arange(18)
KNOT_COUNT = len(KNOTS)
MAX_LOG_LOAD_FACTOR = 100  # Prevents overflow for a curve that the readings leave almost undetermined.

# The prior of the exponent n, and the distance in log pressure over which its correlation falls to 1/e.
EXPONENT_MEAN = 0.8
EXPONENT_STD = 0.65
EXPONENT_CORRELATION_LENGTH = 1.5
# The same for the local excursion of n at a change of regime, such as the start of a dust cake on the surface.
TRANSITION_STD = 0.8
TRANSITION_CORRELATION_LENGTH = 0.1
# The prior standard deviation of the mean of y. It is wide, because the unit of load is arbitrary.
LEVEL_STD = 3
# The prior of the differences between the filters of one fleet: a constant, and a smooth change of shape.
CAPACITY_STD = 0.15
SHAPE_STD = 0.2
SHAPE_CORRELATION_LENGTH = 0.25

# The priors of `noise_scale`, and of the relative error of the load over a whole life.
PRIOR_NOISE_SCALE = 2.0
PRIOR_LOAD_ERROR_STD = 0.03
UNKNOWN_WEAR_VARIANCE = 1.0
MAX_INITIAL_WEAR = 0.3
MIN_TOTAL_WEAR = 1e-3

GAUSS_NEWTON_ITERATIONS = 4
MAX_LOG_STEP = 1
INTEGRATION_FRACTIONS = np.linspace(0, 1, 13)
DIFFERENCE_MATRIX = np.diff(np.eye(BLOCK_COUNT + 1), axis=0)


def _build_fleet_prior() -> tuple[FloatArray, FloatArray]:
    """Return the prior mean and covariance of a fleet's mean curve, which is the negative integral of n."""
    distances = np.abs(KNOTS[1:, None] - KNOTS[1:])
    exponent_covariance = EXPONENT_STD**2 * np.exp(-distances / EXPONENT_CORRELATION_LENGTH)
    exponent_covariance += TRANSITION_STD**2 * np.exp(-distances / TRANSITION_CORRELATION_LENGTH)
    integration_matrix = -KNOT_SPACING * np.tri(KNOT_COUNT, KNOT_COUNT - 1, -1)
    covariance = integration_matrix @ exponent_covariance @ integration_matrix.T + LEVEL_STD**2
    return EXPONENT_MEAN * integration_matrix.sum(axis=1), covariance


def _build_filter_prior() -> FloatArray:
    """Return the prior covariance of a filter's deviation from the mean curve: a constant plus a Matérn 3/2 kernel."""
    distances = np.abs(KNOTS[:, None] - KNOTS) / SHAPE_CORRELATION_LENGTH
    return CAPACITY_STD**2 + SHAPE_STD**2 * (1 + distances) * np.exp(-distances)


PRIOR_SHAPE, PRIOR_MEAN_COVARIANCE = _build_fleet_prior()
PRIOR_FILTER_COVARIANCE = _build_filter_prior()


class RemainingLoad(NamedTuple):
    """The load until a wear level is reached, for each row of a `WearIncrements`.

    From the last measured wear, that load is log-normal with `total_median` and `log_std`. The `trailing_load` that
    has accumulated since then reduces the remaining load, but not its uncertainty.
    """

    total_median: FloatArray
    log_std: FloatArray
    trailing_load: FloatArray

    def compute_quantiles(self, normal_scores: FloatArray) -> FloatArray:
        """Return the remaining load at each of `normal_scores`, with shape (n_rows, n_scores)."""
        log_factors = np.minimum(self.log_std[:, None] * normal_scores, MAX_LOG_LOAD_FACTOR)
        total_loads = self.total_median[:, None] * np.exp(log_factors)
        return (total_loads - self.trailing_load[:, None]).clip(0)


@dataclass(frozen=True)
class CurveEstimate:
    """The estimated curve and the noise-free wear for each row of a `WearIncrements`.

    Attributes
    ----------
    curves : ndarray of shape (n_rows, KNOT_COUNT)
        The values of y at `KNOTS`.
    wear : ndarray of shape (n_rows, BLOCK_COUNT + 1)
        The wear at each point.
    initial_wear : ndarray of shape (n_rows, 1)
        The wear of the filter when it was new, or 0 if that was not observed.
    """

    curves: FloatArray
    wear: FloatArray
    initial_wear: FloatArray

    @classmethod
    def from_mean(cls, mean: FloatArray, increments: WearIncrements) -> Self:
        """Build the initial estimate, in which every row has the curve `mean`."""
        initial_wear = _get_initial_wear(increments, increments.wear)
        return cls(np.tile(mean, (len(increments.wear), 1)), increments.wear, initial_wear)

    def convert_to_relative_wear(self, wear: FloatArray | float) -> FloatArray:
        """Rescale `wear` so that it is 0 at each filter's initial wear."""
        return (wear - self.initial_wear) / (1 - self.initial_wear)


@dataclass(frozen=True)
class LinearizedModel:
    """The model of the wear increments near one `CurveEstimate`: targets = design_matrix · y + error.

    The error has three parts: the difference of the measurement noise at two points, the error of the load, and any
    disturbance.
    """

    increments: WearIncrements
    estimate: CurveEstimate
    predicted_steps: FloatArray
    design_matrix: FloatArray
    targets: FloatArray
    point_variances: FloatArray
    step_variances: FloatArray

    @cached_property
    def error_covariance(self) -> FloatArray:
        """The covariance of the error, with shape (n_rows, BLOCK_COUNT, BLOCK_COUNT)."""
        noise_covariance = (DIFFERENCE_MATRIX * self.point_variances[:, None, :]) @ DIFFERENCE_MATRIX.T
        variances = self.step_variances + self.increments.disturbances**2
        return noise_covariance + variances[..., None] * np.eye(BLOCK_COUNT)

    def update_estimate(self, curves: FloatArray, dual_weights: FloatArray) -> CurveEstimate:
        """Take a bounded Gauss-Newton step toward `curves`. `dual_weights` is the precision times the residual."""
        step = (curves - self.estimate.curves).clip(-MAX_LOG_STEP, MAX_LOG_STEP)
        wear = self.increments.wear - self.point_variances * (dual_weights @ DIFFERENCE_MATRIX)
        return CurveEstimate(self.estimate.curves + step, wear, _get_initial_wear(self.increments, wear))


@dataclass(frozen=True)
class CurveProcess:
    """The distribution of the curves of a fleet's filters.

    Attributes
    ----------
    mean : ndarray of shape (KNOT_COUNT,)
        The fleet's mean curve.
    mean_covariance : ndarray of shape (KNOT_COUNT, KNOT_COUNT)
        The uncertainty of `mean`. It grows beyond the highest wear that a filter has reached.
    filter_covariance : ndarray of shape (KNOT_COUNT, KNOT_COUNT)
        The covariance of a filter's deviation from `mean`.
    noise_scale : float
        The factor by which correlated noise increases the variance of a block mean.
    load_error_rate : float or ndarray of shape (n_rows, 1)
        The variance of the difference between the true and the computed load, per unit of load.
    """

    mean: FloatArray
    mean_covariance: FloatArray
    filter_covariance: FloatArray
    noise_scale: float
    load_error_rate: FloatArray | float

    @classmethod
    def from_prior(cls, increments: WearIncrements) -> Self:
        """Build the prior, at the level at which its mean explains the total wear in `increments`."""
        midpoints = (increments.wear[:, 1:] + increments.wear[:, :-1]) / 2
        wear_steps = increments.load_steps * np.exp(-compute_basis(midpoints) @ PRIOR_SHAPE)
        total_wear = np.diff(increments.wear).sum(axis=1).clip(MIN_TOTAL_WEAR).sum()
        mean = PRIOR_SHAPE + np.log(max(wear_steps.sum(), 1e-12) / total_wear)
        load_error_rate = PRIOR_LOAD_ERROR_STD**2 * compute_capacity(mean)
        return cls(mean, PRIOR_MEAN_COVARIANCE, PRIOR_FILTER_COVARIANCE, PRIOR_NOISE_SCALE, load_error_rate)

    def linearize(self, increments: WearIncrements, estimate: CurveEstimate) -> LinearizedModel:
        """Linearize wear step = load step · exp(-y(wear at the midpoint)) in y."""
        relative_wear = estimate.convert_to_relative_wear(estimate.wear)
        basis = compute_basis((relative_wear[:, 1:] + relative_wear[:, :-1]) / 2)
        midpoint_values = np.matvec(basis, estimate.curves)
        slopes = np.exp(-midpoint_values) * (1 - estimate.initial_wear)
        predicted_steps = increments.load_steps * slopes
        noise_variances = self.noise_scale * increments.noise_variances
        return LinearizedModel(
            increments=increments,
            estimate=estimate,
            predicted_steps=predicted_steps,
            design_matrix=-predicted_steps[..., None] * basis,
            targets=np.diff(increments.wear) - predicted_steps * (1 + midpoint_values),
            point_variances=np.where(np.isnan(noise_variances), UNKNOWN_WEAR_VARIANCE, noise_variances),
            step_variances=self.load_error_rate * predicted_steps * slopes,
        )

    def compute_posterior(self, increments: WearIncrements) -> CurvePosterior:
        """Condition the process on each row of `increments` separately, by the Gauss-Newton method."""
        covariance = self.mean_covariance + self.filter_covariance
        estimate = CurveEstimate.from_mean(self.mean, increments)
        for _ in range(GAUSS_NEWTON_ITERATIONS):
            model = self.linearize(increments, estimate)
            cross_covariance = model.design_matrix @ covariance
            target_covariance = cross_covariance @ model.design_matrix.mT + model.error_covariance
            residuals = model.targets - model.design_matrix @ self.mean
            dual_weights = np.linalg.solve(target_covariance, residuals[..., None])[..., 0]
            estimate = model.update_estimate(self.mean + np.vecmat(dual_weights, cross_covariance), dual_weights)
        return CurvePosterior(
            self, model, estimate, cross_covariance, target_covariance, np.vecdot(residuals, dual_weights)
        )


@dataclass(frozen=True)
class CurvePosterior:
    """The Laplace approximation of each row's curve given its increments. `estimate` is the mode."""

    process: CurveProcess
    model: LinearizedModel
    estimate: CurveEstimate
    cross_covariance: FloatArray
    target_covariance: FloatArray
    squared_distances: FloatArray

    def compute_log_likelihoods(self) -> FloatArray:
        """Return the log marginal likelihood of each row, up to a constant."""
        return -(self.squared_distances + np.linalg.slogdet(self.target_covariance).logabsdet) / 2

    def predict_remaining_load(self, limit_wear: float) -> RemainingLoad:
        """Integrate each curve from the current wear to `limit_wear`, with the variance by the delta method."""
        estimate = self.estimate
        current_wear = estimate.convert_to_relative_wear(estimate.wear[:, -1:]).clip(0)
        end_wear = np.maximum(estimate.convert_to_relative_wear(limit_wear), current_wear + MIN_TOTAL_WEAR)
        log_start = np.log(current_wear + CLEAN_PRESSURE)
        log_edges = log_start + INTEGRATION_FRACTIONS * (np.log(end_wear + CLEAN_PRESSURE) - log_start)
        edges = np.exp(log_edges) - CLEAN_PRESSURE
        basis = compute_basis((edges[:, 1:] + edges[:, :-1]) / 2)
        load_per_wear = np.exp(np.matvec(basis, estimate.curves))
        segment_loads = load_per_wear * np.diff(edges)
        loads = segment_loads.sum(axis=1)

        gradients = np.vecmat(segment_loads, basis)
        # The remaining load depends on the curve, and on the noise of the last point.
        last_variances = self.model.point_variances[:, -1]
        noise_gradients = load_per_wear[:, 0]
        prior_covariance = self.process.mean_covariance + self.process.filter_covariance
        prior_variances = np.vecdot(gradients @ prior_covariance, gradients) + noise_gradients**2 * last_variances
        covariances = np.matvec(self.cross_covariance, gradients)
        covariances[:, -1] += noise_gradients * last_variances
        solved = np.linalg.solve(self.target_covariance, covariances[..., None])[..., 0]
        variances = (prior_variances - np.vecdot(covariances, solved)).clip(0)
        variances += np.ravel(self.process.load_error_rate) * loads
        return RemainingLoad(loads, np.sqrt(variances) / loads, self.model.increments.trailing_load)


def compute_basis(wear: FloatArray) -> FloatArray:
    """Return the weights that interpolate a curve at `wear`, with shape (*wear.shape, KNOT_COUNT)."""
    positions = np.minimum(np.log1p(np.maximum(wear, 0) / CLEAN_PRESSURE) / KNOT_SPACING, KNOT_COUNT - 1)
    return np.maximum(1 - np.abs(positions[..., None] - np.arange(KNOT_COUNT)), 0)


def integrate_curve(curve: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return a grid of wear levels from 0 to 1, and the load at which `curve` reaches each."""
    wear_levels = np.geomspace(CLEAN_PRESSURE, 1 + CLEAN_PRESSURE, 3 * KNOT_COUNT) - CLEAN_PRESSURE
    load_per_wear = np.exp(compute_basis((wear_levels[1:] + wear_levels[:-1]) / 2) @ curve)
    return wear_levels, np.cumulative_sum(load_per_wear * np.diff(wear_levels), include_initial=True)


def compute_capacity(curve: FloatArray) -> float:
    """Return the load at which `curve` reaches a wear of 1."""
    return float(integrate_curve(curve)[1][-1])


def _get_initial_wear(increments: WearIncrements, wear: FloatArray) -> FloatArray:
    return np.where(increments.starts_new[:, None], wear[:, :1].clip(-MAX_INITIAL_WEAR, MAX_INITIAL_WEAR), 0)
