"""Stochastic optimization of the hyperparameters of a Gaussian process."""

from collections.abc import Callable

from mfg_ops.preprocessing.adam_moments import AdamMoments
from mfg_ops.preprocessing.arrays import FloatArray

PRIOR_PRECISION = 0.2  # Of a normal prior on the log hyperparameters, centered on their initial values.
LEARNING_RATE_DECAY_SLOPE = 2.5  # The learning rate decays linearly during the last 1 / 2.5 of the steps.
ADAM_BETAS = (0.6, 0.8)
ADAM_EPSILON = 0.5


def maximize_likelihood(
    compute_gradient: Callable[[FloatArray], FloatArray],
    initial_log_values: FloatArray,
    step_count: int,
    learning_rate: float,
) -> FloatArray:
    """Return the log hyperparameters that maximize a penalized marginal likelihood, by Adam.

    `compute_gradient` returns twice the gradient of the log likelihood of a new mini-batch.
    """
    log_values = initial_log_values
    moments = AdamMoments(log_values, ADAM_BETAS, ADAM_EPSILON)
    for step in range(1, step_count + 1):
        gradient = compute_gradient(log_values) - PRIOR_PRECISION * (log_values - initial_log_values)
        remaining_fraction = 1 - step / (step_count + 1)
        step_size = learning_rate * min(1, LEARNING_RATE_DECAY_SLOPE * remaining_fraction)
        log_values = log_values + step_size * moments.update_direction(gradient)
    return log_values
