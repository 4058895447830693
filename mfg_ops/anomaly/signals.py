"""The input of each control chart, computed from standardized readings."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mfg_ops.anomaly.chart import Signal, impute_rows
from mfg_ops.anomaly.dynamics import Autoregression, MovingRange
from mfg_ops.anomaly.timeline import Timeline
from mfg_ops.preprocessing import BoolArray, FloatArray, Gaussian

MAX_MISSING_FRACTION = 0.5  # A sensor that is missing from more of a window has no mean for it.


@dataclass(frozen=True)
class Signals:
    """The signals of the standardized `values`, which have shape (n_rows, n_sensors) and NaN for missing values.

    `distribution` is that of single rows. It imputes the missing values inside a window, so that the window means
    keep the linear relations between the sensors.
    """

    values: FloatArray
    timeline: Timeline
    autoregression: Autoregression
    moving_range: MovingRange
    distribution: Gaussian

    def compute_means(self, signal: str, window: int, is_masked: BoolArray) -> FloatArray:
        """Return the mean of `signal` over the `window` rows that end at each row.

        The rows in `is_masked`, and the rows that a window lacks after downtime, count as normal.
        """
        match signal:
            case Signal.LEVEL:
                observed = self.values
            case Signal.CHANGE:
                observed = self.autoregression.compute_innovations(self.values, self.timeline)
            case _:
                observed = self.moving_range.compute_deviations(self.values, self.timeline)
        if window == 1:
            return observed
        is_missing = np.isnan(observed)
        terms = self._imputed_values if signal == Signal.LEVEL else np.where(is_missing, 0, observed)
        means = self.timeline.sum_windows(np.where(is_masked[:, None], 0, terms), window)
        means /= window
        if is_missing.any():
            means[self.timeline.sum_windows(is_missing, window) > MAX_MISSING_FRACTION * window] = np.nan
        return means

    @cached_property
    def _imputed_values(self) -> FloatArray:
        return impute_rows(self.distribution, self.values)
