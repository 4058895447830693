"""The joint fit of the damage model and the curve process to complete and partial service cycles.

The model is a nonlinear mixed-effects model. The damage coefficients and the mean curve are fixed effects, and each
filter's deviation from the mean curve is a random effect. Each iteration takes one Gauss-Newton step for the effects
and one restricted maximum likelihood step for the variances. A cycle contributes the range of wear that it covered.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from mfg_ops.preprocessing import FloatArray
from mfg_ops.rul.covariates import CovariateEffect
from mfg_ops.rul.cycles import ServiceCycle
from mfg_ops.rul.wear.cache import cache_by_model_and_cycle
from mfg_ops.rul.wear.curve_process import (
    DIFFERENCE_MATRIX,
    KNOT_COUNT,
    PRIOR_FILTER_COVARIANCE,
    CurveEstimate,
    CurveProcess,
    LinearizedModel,
)
from mfg_ops.rul.wear.damage import CumulativeDamageModel, sample_environment
from mfg_ops.rul.wear.increments import BLOCK_COUNT, WearIncrements

# The loads are recomputed after each round. A fit that starts from a fitted model needs only one.
ROUND_COUNT = 4
ITERATIONS_PER_ROUND = 3
# The weight of the prior of the filter covariance in cycles, and that of the priors of the two variances in increments.
PRIOR_CYCLE_COUNT = 2
PRIOR_INCREMENT_COUNT = 3
# A cycle whose mean squared standardized residual is above this value is down-weighted in proportion.
OUTLIER_THRESHOLD = 2.5
GRADIENT_SAMPLE_FRACTIONS = (np.arange(32) + 0.5) / 32


def fit_fleet_model(
    cycles: list[ServiceCycle], damage_model: CumulativeDamageModel, process: CurveProcess | None = None
) -> tuple[CumulativeDamageModel, CurveProcess]:
    """Return the fitted models. `damage_model` and `process` are the initial values; the default is the prior."""
    round_count = ROUND_COUNT if process is None else 1
    estimate = None
    for _ in range(round_count):
        increments, log_load_gradients = _build_training_data(cycles, damage_model)
        prior = CurveProcess.from_prior(increments)
        process = process or prior
        estimate = estimate or process.compute_posterior(increments).estimate
        step_solver = _StepSolver(prior, log_load_gradients, damage_model)
        for _ in range(ITERATIONS_PER_ROUND):
            process, estimate, coefficients = step_solver.solve(process, process.linearize(increments, estimate))
        damage_model = damage_model.with_coefficients(coefficients)
    assert process is not None
    return _center_covariate_effect(cycles, damage_model, process)


def _center_covariate_effect(
    cycles: list[ServiceCycle], damage_model: CumulativeDamageModel, process: CurveProcess
) -> tuple[CumulativeDamageModel, CurveProcess]:
    """Change the unit of load so that each covariate's factor has a mean of 1, which a missing value then gets."""
    effect = damage_model.covariate_effect
    centered_effect = CovariateEffect.from_coefficients(effect.bases, effect.coefficients, sample_environment(cycles))
    log_scale = (effect.offsets - centered_effect.offsets).sum()
    return (
        replace(damage_model, covariate_effect=centered_effect),
        replace(process, mean=process.mean + log_scale, load_error_rate=process.load_error_rate * math.exp(log_scale)),
    )


def _build_training_data(
    cycles: list[ServiceCycle], damage_model: CumulativeDamageModel
) -> tuple[WearIncrements, FloatArray]:
    """Return one row of increments per cycle, and the gradient of each log load step by the damage coefficients."""
    increments, gradients = zip(*(_build_training_row(damage_model, cycle) for cycle in cycles), strict=True)
    return WearIncrements.concatenate(list(increments)), np.array(gradients)


# All cross-validation folds start from the same model, so they share these rows.
@cache_by_model_and_cycle
def _build_training_row(damage_model: CumulativeDamageModel, cycle: ServiceCycle) -> tuple[WearIncrements, FloatArray]:
    load = damage_model.compute_cumulative_load(cycle)
    increments = WearIncrements.from_cycle(cycle, load, np.array([len(load) - 1]))
    # The gradient of a log step is the load-weighted mean of that of the log rate, which readings at equal load
    # intervals approximate. The error slows the convergence, and does not bias the solution.
    steps = increments.load_steps[0, :, None]
    rows = np.searchsorted(load, (np.cumsum(steps, axis=0) - steps * GRADIENT_SAMPLE_FRACTIONS).ravel())
    rate_gradient = damage_model.compute_log_rate_gradient(cycle, rows.clip(max=len(load) - 1))
    return increments, rate_gradient.reshape(len(rate_gradient), BLOCK_COUNT, -1).mean(axis=2).T


@dataclass(frozen=True)
class _StepSolver:
    """Solves the linearized model, in which the load depends linearly on the coefficients of `damage_model`."""

    prior: CurveProcess
    log_load_gradients: FloatArray
    damage_model: CumulativeDamageModel

    def solve(self, process: CurveProcess, model: LinearizedModel) -> tuple[CurveProcess, CurveEstimate, FloatArray]:
        """Return the next process, the next estimate of each cycle, and the next damage coefficients."""
        random_design = model.design_matrix
        fixed_design = np.dstack([random_design, model.predicted_steps[..., None] * self.log_load_gradients])
        precisions = np.linalg.inv(
            random_design @ process.filter_covariance @ random_design.mT + model.error_covariance
        )
        weighted_design = precisions @ fixed_design

        weights = np.ones(len(precisions))
        for _ in range(2):
            effects, effect_covariance = self._solve_fixed_effects(
                fixed_design, weighted_design, model.targets, weights
            )
            residuals = model.targets - fixed_design @ effects
            dual_weights = np.matvec(precisions, residuals)
            weights = 1 / (np.vecdot(residuals, dual_weights) / (OUTLIER_THRESHOLD * BLOCK_COUNT)).clip(1)
        mean = effects[:KNOT_COUNT]
        deviations = np.vecmat(dual_weights, random_design) @ process.filter_covariance

        # The expected outer product of `dual_weights`, given that the fixed effects were estimated from the same data.
        projections = precisions - weights[:, None, None] * weighted_design @ effect_covariance @ weighted_design.mT
        excess = weights[:, None, None] * dual_weights[..., None] * dual_weights[:, None, :] - projections
        covariance = process.filter_covariance
        scatter = (
            len(weights) * covariance + covariance @ (random_design.mT @ excess @ random_design).sum(0) @ covariance
        )
        filter_covariance = (scatter + PRIOR_CYCLE_COUNT * PRIOR_FILTER_COVARIANCE) / (len(weights) + PRIOR_CYCLE_COUNT)

        measured_variances = np.where(np.isnan(model.increments.noise_variances), 0, model.point_variances)
        noise_scale = _update_variance(
            process.noise_scale,
            self.prior.noise_scale,
            observed=weights @ np.vecdot(measured_variances, (dual_weights @ DIFFERENCE_MATRIX) ** 2),
            expected=np.vdot(measured_variances, (projections @ DIFFERENCE_MATRIX * DIFFERENCE_MATRIX).sum(axis=1)),
        )
        load_error_rate = _update_variance(
            float(process.load_error_rate),
            float(self.prior.load_error_rate),
            observed=weights @ np.vecdot(model.step_variances, dual_weights**2),
            expected=np.vdot(model.step_variances, projections.diagonal(axis1=1, axis2=2)),
        )
        mean_covariance = effect_covariance[:KNOT_COUNT, :KNOT_COUNT]
        return (
            CurveProcess(
                mean, mean_covariance, (filter_covariance + filter_covariance.T) / 2, noise_scale, load_error_rate
            ),
            model.update_estimate(mean + deviations, dual_weights),
            self.damage_model.coefficients + effects[KNOT_COUNT:],
        )

    def _solve_fixed_effects(
        self, design: FloatArray, weighted_design: FloatArray, targets: FloatArray, weights: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the posterior mean and covariance of the mean curve, followed by the change of the coefficients."""
        prior_mean = np.r_[self.prior.mean, -self.damage_model.coefficients]
        coefficient_precision = np.diag(self.damage_model.prior_stds**-2)
        prior_precision = block_diag(np.linalg.inv(self.prior.mean_covariance), coefficient_precision)
        stacked = (weights[:, None, None] * weighted_design).reshape(-1, len(prior_mean))
        covariance = np.linalg.inv(prior_precision + stacked.T @ design.reshape(stacked.shape))
        return covariance @ (prior_precision @ prior_mean + targets.ravel() @ stacked), covariance


def _update_variance(variance: float, prior_variance: float, observed: float, expected: float) -> float:
    """Scale `variance` by the ratio of its observed to its expected sum of squares (MacKay's fixed-point update)."""
    return float((variance * observed + PRIOR_INCREMENT_COUNT * prior_variance) / (expected + PRIOR_INCREMENT_COUNT))
