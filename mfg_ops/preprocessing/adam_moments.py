"""The update rule of Adam (Kingma and Ba 2015), for NumPy models with analytic gradients. `adam.py` serves torch."""

import numpy as np

from mfg_ops.preprocessing.arrays import FloatArray


class AdamMoments:
    """The moving averages of the gradients of `parameters` and of their squares, with the decay factors `betas`."""

    def __init__(self, parameters: FloatArray, betas: tuple[float, float], epsilon: float) -> None:
        self._betas = betas
        self._epsilon = epsilon
        self._first_moment = np.zeros_like(parameters)
        self._second_moment = np.zeros_like(parameters)
        self._step_count = 0

    def update_direction(self, gradient: FloatArray) -> FloatArray:
        """Add `gradient` to the averages, and return the direction of ascent for a learning rate of 1."""
        beta_1, beta_2 = self._betas
        self._step_count += 1
        self._first_moment += (1 - beta_1) * (gradient - self._first_moment)
        self._second_moment += (1 - beta_2) * (gradient**2 - self._second_moment)
        denominator = np.sqrt(self._second_moment / (1 - beta_2**self._step_count)) + self._epsilon
        return self._first_moment / (1 - beta_1**self._step_count) / denominator
