"""The expected signal of one filter from its installation to its limit."""

from typing import NamedTuple

import numpy as np

from mfg_ops.preprocessing import FloatArray
from mfg_ops.rul.base import RULMethod
from mfg_ops.rul.cycles import ServiceCycle, WearCurve
from mfg_ops.rul.wear import WearMethod

OBSERVED_POINT_COUNT = 40
FORECAST_POINT_COUNT = 40


class SignalCurve(NamedTuple):
    """The signal at the rated airflow as a piecewise linear function of a filter's age.

    Attributes
    ----------
    age : ndarray of shape (n_points,)
        Increases strictly, from 0 to the age at which the limit is expected.
    signal : ndarray of shape (n_points,)
        The signal at each age. For a cleanable filter, it is the signal after a cleaning.
    observed_age : float
        The age up to which the curve is fitted to readings. The rest is the forecast.
    """

    age: FloatArray
    signal: FloatArray
    observed_age: float


def predict_wear_curve(method: RULMethod, cycle: ServiceCycle, rul: float) -> WearCurve:
    """Return the observed wear of `cycle`, continued so that it reaches the limit `rul` after the last reading.

    The continuation follows the degradation curve of `method` at a constant load rate, or a line if there is none.
    """
    observed = cycle.monotone_wear_curve
    times = np.unique(np.linspace(cycle.start_time, cycle.time[-1], OBSERVED_POINT_COUNT))
    wear = np.interp(times, observed.time, observed.wear)
    if rul <= 0 or wear[-1] >= cycle.limit_wear:
        return WearCurve(times, wear)
    future_wear = np.linspace(wear[-1], cycle.limit_wear, FORECAST_POINT_COUNT + 1)
    loads = future_wear
    if isinstance(method, WearMethod):
        loads = method.degradation_curve.convert_to_capacity_fraction(future_wear)
    future_times = times[-1] + rul * (loads - loads[0]) / (loads[-1] - loads[0])
    return WearCurve(np.r_[times, future_times[1:]], np.r_[wear, future_wear[1:]])
