"""Shutdowns: stops of the fan that are too long to be part of its weekly schedule.

A forecast assumes that the fan runs on its usual schedule, so a shutdown counts as unobserved time, not as low duty.
"""

from weakref import WeakKeyDictionary

import numpy as np

from mfg_ops.preprocessing import FloatArray
from mfg_ops.rul.cycles import ServiceCycle

# A weekend with a public holiday lasts about three and a half days.
MAX_SCHEDULED_STOP_DAYS = 4

# Fitting and forecasting request the shutdowns of a cycle many times. An entry is dropped with its cycle.
_SHUTDOWN_CACHE: WeakKeyDictionary[ServiceCycle, FloatArray] = WeakKeyDictionary()


def find_shutdowns(cycle: ServiceCycle, is_in_days: bool) -> FloatArray:
    """Return the start and the end of each shutdown with shape (n_shutdowns, 2). There is none unless `is_in_days`."""
    if not is_in_days:
        return np.empty((0, 2))
    if cycle not in _SHUTDOWN_CACHE:
        # A reading represents the interval before it.
        edge_indices = np.flatnonzero(np.diff(cycle.relative_airflow == 0, prepend=False, append=False))
        stops = np.r_[cycle.start_time, cycle.time][edge_indices].reshape(-1, 2)
        _SHUTDOWN_CACHE[cycle] = stops[stops[:, 1] - stops[:, 0] > MAX_SCHEDULED_STOP_DAYS]
    return _SHUTDOWN_CACHE[cycle]


def clip_shutdowns(shutdowns: FloatArray, start_time: FloatArray | float, end_time: FloatArray | float) -> FloatArray:
    """Return `shutdowns` limited to each period, with shape (*periods.shape, n_shutdowns, 2)."""
    return np.clip(shutdowns, np.asarray(start_time)[..., None, None], np.asarray(end_time)[..., None, None])


def measure_operating_time(
    shutdowns: FloatArray, start_time: FloatArray | float, end_time: FloatArray | float
) -> FloatArray:
    """Return the time from `start_time` to `end_time` that is outside `shutdowns`."""
    return end_time - start_time - np.diff(clip_shutdowns(shutdowns, start_time, end_time)).sum(axis=(-2, -1))
