"""Simulated production lines whose rows are serially dependent, with and without a predictive signal."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.signal import lfilter

SENSOR_COUNT = 6
AUTOCORRELATIONS = (0, 0.5, 0.9, 0.95, 0.99)
DEFECT_RATES = (0.01, 0.02, 0.05, 0.1, 0.2)
EPISODE_LENGTHS = (1, 10, 50, 100)
NOISE_RANGE = (0.2, 0.7)  # The standard deviation of the unmeasured cause, relative to the measured ones.
MIN_ROWS = 2_000
MIN_DEFECTS = 100
MISSING_FRACTION = 0.02


@dataclass(frozen=True)
class ProductionLine:
    """The rows of one line in time order. The first half is for training, and the second is the later period."""

    features: pd.DataFrame
    labels: np.ndarray
    autocorrelation: float
    defect_rate: float


def simulate_autoregression(rng, shape, autocorrelation):
    """Return stationary series with unit variance along the first axis."""
    innovations = rng.normal(size=shape)
    innovations[1:] *= np.sqrt(1 - autocorrelation**2)
    return lfilter([1], [1, -autocorrelation], innovations, axis=0)


def get_scenario(seed):
    """Return the autocorrelation and the defect rate of a seed. Any 25 consecutive seeds cover all combinations."""
    rate_index, autocorrelation_index = divmod(seed, len(AUTOCORRELATIONS))
    return AUTOCORRELATIONS[autocorrelation_index], DEFECT_RATES[rate_index % len(DEFECT_RATES)]


def simulate_line_with_signal(seed):
    """Return a line on which a part fails if a fixed function of three sensors, plus an unmeasured cause, is high.

    The unmeasured cause has half the variance in a part that is as autocorrelated as the sensors. The training rows
    have exactly the defect rate, and at least `MIN_DEFECTS` defects.
    """
    rng = np.random.default_rng(seed)
    autocorrelation, defect_rate = get_scenario(seed)
    row_count = max(MIN_ROWS, round(MIN_DEFECTS / defect_rate))
    series = simulate_autoregression(rng, (2 * row_count, SENSOR_COUNT + 1), autocorrelation)
    sensors = series[:, :-1]
    signal = sensors[:, 0] + rng.uniform(0, 1) * sensors[:, 1] + rng.uniform(0, 0.5) * sensors[:, 1] * sensors[:, 2]
    noise = (series[:, -1] + rng.normal(size=len(signal))) / np.sqrt(2)
    risk = signal + rng.uniform(*NOISE_RANGE) * signal.std() * noise
    labels = risk > np.quantile(risk[:row_count], 1 - defect_rate)
    return ProductionLine(measure_sensors(rng, sensors), labels, autocorrelation, defect_rate)


def simulate_line_without_signal(seed):
    """Return a line whose defects come in episodes that are independent of the sensors.

    The sensors of the highest autocorrelation are random walks.
    """
    rng = np.random.default_rng(seed)
    autocorrelation, defect_rate = get_scenario(seed)
    shape = (2 * MIN_ROWS, SENSOR_COUNT)
    if autocorrelation == max(AUTOCORRELATIONS):
        autocorrelation = 1
        sensors = rng.normal(size=shape).cumsum(axis=0)
    else:
        sensors = simulate_autoregression(rng, shape, autocorrelation)
    # At least four episodes fit in the training rows, because a table with one cannot be split at all.
    episode_length = min(rng.choice(EPISODE_LENGTHS), round(defect_rate * MIN_ROWS / 4))
    risk = rng.random(len(sensors) // episode_length + 1).repeat(episode_length)[: len(sensors)]
    labels = risk >= np.quantile(risk[:MIN_ROWS], 1 - defect_rate)
    return ProductionLine(measure_sensors(rng, sensors), labels, autocorrelation, defect_rate)


def measure_sensors(rng, sensors):
    """Return the readings of `sensors`, with two heavy-tailed ones and missing values, a counter and a category."""
    readings = pd.DataFrame(200 + 10 * sensors).add_prefix("sensor_")
    readings["particles"] = rng.lognormal(0, 1.5, len(sensors))
    readings["vibration"] = rng.standard_t(2, len(sensors))
    readings = readings.mask(rng.random(readings.shape) < MISSING_FRACTION)
    return readings.assign(
        operating_hours=rng.exponential(size=len(sensors)).cumsum(), shift=rng.choice(list("ABC"), len(sensors))
    )
