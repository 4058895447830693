"""The behavior of each sensor over time in the baseline: its autocorrelation, variability and repeated values."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mfg_ops.anomaly.timeline import Timeline
from mfg_ops.preprocessing import FloatArray

AUTOREGRESSION_ORDER = 2
AUTOREGRESSION_RIDGE = 1e-6
MIN_DECAY_RATE = 1e-3  # for each row
MIN_INNOVATION_STD = 1e-3  # in standard deviations of the sensor
MAX_MOVING_RANGE = 3  # in root mean squares; without this bound, one spike would count as a period of variability

MIN_REPEAT_LIMIT = 4
MAX_REPEAT_LIMIT = 100  # A sensor that normally repeats a value for longer is not checked for freezing.
REPEAT_LIMIT_FACTOR = 3


@dataclass(frozen=True)
class Autoregression:
    """An autoregressive model of each centered sensor. Its prediction errors are the innovations.

    Attributes
    ----------
    coefficients : ndarray of shape (AUTOREGRESSION_ORDER, n_sensors)
    innovation_stds : ndarray of shape (n_sensors,)
    """

    coefficients: FloatArray
    innovation_stds: FloatArray

    @classmethod
    def fit(cls, values: FloatArray, timeline: Timeline) -> Self:
        """Fit by least squares on the cells of `values` that are observed together with their lags."""
        lagged = np.stack([timeline.shift_rows(values, lag).T for lag in range(AUTOREGRESSION_ORDER + 1)], axis=1)
        is_complete = ~np.isnan(lagged).any(axis=1, keepdims=True)
        lagged = np.where(is_complete, lagged, 0)
        row_counts = is_complete.sum(axis=(1, 2)).clip(min=1)
        moments = lagged @ lagged.transpose(0, 2, 1) / row_counts[:, None, None]
        lag_moments = moments[:, 1:, 1:] + AUTOREGRESSION_RIDGE * np.eye(AUTOREGRESSION_ORDER)
        coefficients = np.linalg.solve(lag_moments, moments[:, 1:, :1])[:, :, 0]
        variances = moments[:, 0, 0] - (coefficients * moments[:, 1:, 0]).sum(axis=1)
        stds = np.sqrt(variances.clip(min=MIN_INNOVATION_STD**2))
        stds[moments[:, 0, 0] < MIN_INNOVATION_STD**2] = 1  # a constant sensor
        return cls(coefficients.T, stds)

    @property
    def shift_gains(self) -> FloatArray:
        """The mean innovation, in its standard deviations, after a persistent shift of each sensor by 1."""
        return (1 - self.coefficients.sum(axis=0)) / self.innovation_stds

    @property
    def memory_row_count(self) -> int:
        """The number of rows after which the most persistent sensor is about independent of its past."""
        return round(2 / np.clip(1 - self.coefficients.sum(axis=0).max(), MIN_DECAY_RATE, 1)) - 2

    def compute_innovations(self, values: FloatArray, timeline: Timeline) -> FloatArray:
        """Return the prediction errors in units of `innovation_stds`, with NaN where a value or a lag is missing."""
        innovations = values.copy()
        for lag, lag_coefficients in enumerate(self.coefficients, start=1):
            innovations -= lag_coefficients * timeline.shift_rows(values, lag)
        innovations /= self.innovation_stds
        return innovations


@dataclass(frozen=True)
class MovingRange:
    """The absolute difference between consecutive readings, which measures variability regardless of the level.

    Attributes
    ----------
    scales : ndarray of shape (n_sensors,)
        The root mean square of the differences in the baseline.
    means : ndarray of shape (n_sensors,)
        The mean of the scaled and bounded differences in the baseline.
    """

    scales: FloatArray
    means: FloatArray

    @classmethod
    def fit(cls, values: FloatArray, timeline: Timeline) -> Self:
        ranges = np.abs(values - timeline.shift_rows(values, 1))
        counts = (~np.isnan(ranges)).sum(axis=0).clip(min=1)
        scales = np.sqrt(np.nansum(np.square(ranges), axis=0) / counts).clip(min=MIN_INNOVATION_STD)
        return cls(scales, np.nansum((ranges / scales).clip(max=MAX_MOVING_RANGE), axis=0) / counts)

    def compute_deviations(self, values: FloatArray, timeline: Timeline) -> FloatArray:
        """Return the scaled and bounded differences minus `means`, with NaN where a value or its lag is missing."""
        ranges = np.abs(values - timeline.shift_rows(values, 1))
        return (ranges / self.scales).clip(max=MAX_MOVING_RANGE) - self.means


def estimate_repeat_limits(values: FloatArray, timeline: Timeline) -> FloatArray:
    """Return the number of repeats of one value above which each sensor is frozen, or infinity if it is unchecked."""
    longest_runs = timeline.count_repeats(values).max(axis=0)
    limits = MIN_REPEAT_LIMIT + REPEAT_LIMIT_FACTOR * longest_runs
    is_constant = np.fmin.reduce(values) == np.fmax.reduce(values)
    return np.where(is_constant | (limits > MAX_REPEAT_LIMIT), np.inf, limits)
