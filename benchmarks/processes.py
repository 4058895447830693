"""Simulated processes with a numeric quality value, for the regression benchmark and tests."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.signal import lfilter

SENSOR_COUNT = 6
SENSOR_AUTOCORRELATION = 0.8
LAB_NOISE_STD = 0.3
TARGET_MEAN = 50


@dataclass(frozen=True)
class Process:
    """The properties of a simulated process. The defaults give a stationary one that is sampled at every time step."""

    row_count: int = 1_500
    label_delay: int = 5
    signal: float = 1  # scales the effect of the sensors
    drift: float = 0  # the standard deviation of a step of the unmeasured random walk
    gain_change: float = 0  # the relative change of the first sensor's effect over the whole period
    late_shift: float = 0  # added to the first sensor in the last fifth of the period, as by a recalibration
    dead_time: int = 0
    sampled_fraction: float = 1  # of the time steps that have a row
    line_count: int = 1
    labeled_fraction: float = 1
    outlier_fraction: float = 0  # of the labels, and of each sensor's values
    missing_fraction: float = 0
    late_noise_factor: float = 1  # scales the lab noise in the last fifth of the period

    def simulate(self, seed: int) -> tuple[pd.DataFrame, pd.Series]:
        """Return the sensors with the time column `step`, and the labels, in time order."""
        rng = np.random.default_rng(seed)
        lines = [self._simulate_line(rng).assign(line=f"L{index}") for index in range(self.line_count)]
        # At each time step, at most one line is sampled.
        sampled_lines = rng.integers(self.line_count, size=len(lines[0]))
        frame = pd.concat([line[sampled_lines == index] for index, line in enumerate(lines)])
        frame = frame.sample(self.row_count, random_state=seed).sort_values("step", ignore_index=True)
        if self.line_count == 1:
            frame = frame.drop(columns="line")

        y = frame.pop("quality")
        y += np.where(rng.random(len(y)) < self.outlier_fraction, rng.normal(0, 20, len(y)), 0)
        sensors = frame.filter(like="sensor")
        sensors = sensors.mask(rng.random(sensors.shape) < self.outlier_fraction, -999)
        frame[sensors.columns] = sensors.mask(rng.random(sensors.shape) < self.missing_fraction)
        return frame, y.where(rng.random(len(y)) < self.labeled_fraction)

    def _simulate_line(self, rng: np.random.Generator) -> pd.DataFrame:
        step_count = round(self.row_count / self.sampled_fraction)
        shocks = rng.normal(size=(step_count + self.dead_time, SENSOR_COUNT))
        shocks[:, -1] = 0.9 * shocks[:, 0] + 0.4 * shocks[:, -1]  # a redundant sensor
        sensors = lfilter([np.sqrt(1 - SENSOR_AUTOCORRELATION**2)], [1, -SENSOR_AUTOCORRELATION], shocks, axis=0)
        causes = sensors[:step_count].T
        progress = np.linspace(0, 1, step_count)
        effect = 1.5 * (1 + self.gain_change * progress) * causes[0] - causes[1] + np.tanh(2 * causes[2])
        noise = LAB_NOISE_STD * np.where(progress > 0.8, self.late_noise_factor, 1) * rng.normal(size=step_count)
        drift = self.drift * rng.normal(size=step_count).cumsum()
        frame = pd.DataFrame(sensors[self.dead_time :]).add_prefix("sensor_")
        frame["sensor_0"] += self.late_shift * (progress > 0.8)
        return frame.assign(step=np.arange(step_count), quality=TARGET_MEAN + self.signal * effect + drift + noise)


PROCESSES = {
    "stationary": Process(),
    "drift": Process(drift=0.1, gain_change=-1.5),
    "recalibrated sensor": Process(late_shift=3),
    "dead time": Process(drift=0.03, dead_time=7),
    "irregular sampling": Process(drift=0.05, dead_time=4, sampled_fraction=0.5),
    "three lines": Process(drift=0.1, line_count=3),
    "sparse labels": Process(row_count=6_000, drift=0.03, dead_time=3, labeled_fraction=0.05),
    "outliers": Process(drift=0.05, outlier_fraction=0.02),
    "missing values": Process(drift=0.05, missing_fraction=0.15),
    "noise increase": Process(drift=0.03, late_noise_factor=4),
    "almost no signal": Process(signal=0.03, drift=0.5, label_delay=1),
    "small table": Process(row_count=150, drift=0.05),
}
