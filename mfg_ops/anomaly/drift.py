"""The slow drift of each sensor in the baseline, and the tolerance that it gives to later rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.fft import dct
from scipy.stats import f

from mfg_ops.preprocessing import FloatArray, IntArray

# A frequency is the index of a cosine coefficient, which is its number of half periods in the baseline.
TREND_FREQUENCIES = range(1, 2)
TREND_REFERENCE_FREQUENCIES = range(2, 10)
WANDER_FREQUENCIES = range(1, 9)
WANDER_REFERENCE_FREQUENCIES = range(12, 48)
SIGNIFICANCE = 0.02
RANDOM_WALK_FACTOR = 10

# A horizon is a distance from the middle of the baseline, in lengths of the baseline. The tolerance grows in these
# steps and then stays constant, so that a reading 50 standard deviations out is always an anomaly.
HORIZONS = (2, 4, 6)


@dataclass(frozen=True)
class Drift:
    """The variance by which the level of each standardized sensor may differ from the baseline at a horizon h.

    The cosine transform divides a sensor's variance of 1 into the powers of its frequencies, and F tests find two
    forms of drift. Most stationary sensors have neither.

    - A trend has more power at the lowest frequency than at the next ones. If it continues, the level is
      3.5 * h * sqrt(power) away, so the variance is h² * power.
    - Wander has more power at the lowest few frequencies than at higher ones. With a share s of the variance, it gives
      h * (s + RANDOM_WALK_FACTOR * s³). The second term is that of a random walk. It vanishes for slight wander of a
      noisy sensor, which is usually bounded.
    """

    trend_powers: FloatArray
    wander_powers: FloatArray
    middle_time: float
    duration: float

    @classmethod
    def fit(cls, values: FloatArray, times: FloatArray) -> Self:
        """Measure the drift of `values` at the ascending `times`. Rows without a time are not used."""
        has_time = ~np.isnan(times)
        if has_time.sum() < WANDER_REFERENCE_FREQUENCIES.stop:
            return cls(np.zeros(values.shape[1]), np.zeros(values.shape[1]), np.nan, np.nan)
        values = values[has_time]
        if np.isnan(values).any():
            values = pd.DataFrame(values).interpolate(limit_direction="both").fillna(0).to_numpy()
        powers = np.square(dct(values, axis=0, norm="ortho")[: WANDER_REFERENCE_FREQUENCIES.stop]) / len(values)
        first_time, last_time = times[has_time][[0, -1]].tolist()
        return cls(
            trend_powers=_sum_significant_powers(powers, TREND_FREQUENCIES, TREND_REFERENCE_FREQUENCIES),
            wander_powers=_sum_significant_powers(powers, WANDER_FREQUENCIES, WANDER_REFERENCE_FREQUENCIES),
            middle_time=(first_time + last_time) / 2,
            duration=last_time - first_time,
        )

    def compute_variances(self, horizon: float) -> FloatArray:
        wander_variances = horizon * (self.wander_powers + RANDOM_WALK_FACTOR * self.wander_powers**3)
        return np.maximum(horizon**2 * self.trend_powers, wander_variances)

    def assign_horizons(self, times: FloatArray) -> IntArray:
        """Return the one of HORIZONS that applies at each of `times`. Without drift or a time, it is the first."""
        if not self.compute_variances(HORIZONS[0]).any():
            return np.full(len(times), HORIZONS[0])
        distances = np.nan_to_num(np.abs(times - self.middle_time) / self.duration)
        return np.array(HORIZONS)[np.searchsorted(HORIZONS[:-1], distances)]


def _sum_significant_powers(powers: FloatArray, frequencies: range, reference_frequencies: range) -> FloatArray:
    """Return the total power at `frequencies`, up to 1, where it is significantly above the reference, and else 0."""
    critical_ratio = f.isf(SIGNIFICANCE, len(frequencies), len(reference_frequencies))
    is_significant = powers[frequencies].mean(axis=0) > critical_ratio * powers[reference_frequencies].mean(axis=0)
    return np.where(is_significant, powers[frequencies].sum(axis=0).clip(max=1), 0)
