"""Simulated sensors of a machine, for the benchmark and the tests of anomaly detection."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

BURN_IN_ROW_COUNT = 200
COMMON_VARIANCE_SHARE = 0.6
FAULTS = ("spike", "shift", "small shift", "ramp", "noise", "frozen")


def simulate_sensors(
    row_count: int,
    sensor_count: int = 8,
    autocorrelation: float | None = 0.5,
    seed: int = 0,
    tail_degrees: float | None = None,
) -> pd.DataFrame:
    """Return the column `step`, and correlated sensors s0, s1, ... with mean 0 and standard deviation 1.

    Each sensor is a mix of common factors plus its own noise, all of which are first-order autoregressive. With
    `autocorrelation=None`, each has its own coefficient from 0 to 0.95. `tail_degrees` selects Student's t noise.
    """
    rng = np.random.default_rng(seed)
    factor_count = max(sensor_count // 4, 1)
    shape = (factor_count + sensor_count, BURN_IN_ROW_COUNT + row_count)
    if tail_degrees:
        noise = rng.standard_t(tail_degrees, shape) * np.sqrt(1 - 2 / tail_degrees)
    else:
        noise = rng.normal(size=shape)
    coefficients = rng.uniform(0, 0.95, len(noise)) if autocorrelation is None else [autocorrelation] * len(noise)
    series = np.column_stack(
        [
            lfilter([np.sqrt(1 - coefficient**2)], [1, -coefficient], values)[BURN_IN_ROW_COUNT:]
            for coefficient, values in zip(coefficients, noise, strict=True)
        ]
    )
    loadings = rng.normal(size=(factor_count, sensor_count))
    loadings *= np.sqrt(COMMON_VARIANCE_SHARE) / np.linalg.norm(loadings, axis=0)
    readings = series[:, :factor_count] @ loadings + np.sqrt(1 - COMMON_VARIANCE_SHARE) * series[:, factor_count:]
    return pd.DataFrame(readings).add_prefix("s").assign(step=np.arange(row_count))


def add_fault(rows: pd.DataFrame, fault: str, sensor: str, start: int, stop: int, seed: int = 0) -> pd.DataFrame:
    """Return a copy of `rows` in which `sensor` has one of `FAULTS` in the rows from `start` to before `stop`."""
    values = rows[sensor].to_numpy(copy=True)
    affected = values[start:stop]
    match fault:
        case "spike":
            affected[0] += 10
        case "shift":
            affected += 4
        case "small shift":
            affected += 1
        case "ramp":
            affected += np.linspace(0, 6, len(affected))
        case "noise":
            affected += np.random.default_rng(seed).normal(0, 2, len(affected))
        case "frozen":
            affected[:] = affected[0]
        case _:
            raise ValueError(f"fault must be one of {FAULTS}; got {fault!r}.")
    return rows.assign(**{sensor: values})
