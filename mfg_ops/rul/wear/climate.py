"""The effect on the remaining useful life (RUL) of years and seasons that the training data does not contain.

Cross-validation cannot measure this error, because all of its folds share the same weather.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mfg_ops.preprocessing import FloatArray
from mfg_ops.rul.wear.bootstrap import PATH_COUNT
from mfg_ops.rul.wear.damage import DAYS_PER_YEAR, SEASON_TERMS
from mfg_ops.rul.wear.load_history import DAYS_PER_WEEK, LoadHistory

# The log-normal prior of a filter's lifetime. It matters only while the readings say little.
PRIOR_LIFETIME_DAYS = 180
PRIOR_LIFETIME_LOG_STD = 0.6

# The standard deviations of the log mean load over a filter's life, between years and between seasons. They apply to
# outdoor air, whose weekly mean load has at least the relative standard deviation OUTDOOR_VOLATILITY.
YEAR_LOAD_STD = 0.18
SEASON_LOAD_STD = 0.7
OUTDOOR_VOLATILITY = 0.2
# A forecast with this RUL gets half of the effect of unknown seasons, because the next days are in a known season.
HALF_EFFECT_DAYS = 15
# The factors on the error below and above the median. A dusty season can only shorten a life that would have ended in
# it, but a clean one can extend a life by its whole length.
SKEW_FACTORS = (0.55, 1.25)

# The prior standard deviations of the coefficients of `SEASON_TERMS` in the log load of outdoor air.
HARMONIC_STDS = np.array([0.32, 0.12, 0.32, 0.12])
# The factor by which correlated weather increases the variance of a mean of weekly loads.
WEEKLY_VARIANCE_INFLATION = 1.5
# The factor on the effect of unknown seasons below the median. With 1, more than 10% of the forecasts in a simulated
# plant's first year warn with over 60 days left. The lower bound is exceeded more often in return.
LOWER_SEASON_FACTOR = 0.7
MIN_WEEKLY_LOAD = 0.05
MIN_VARIANCE = 1e-6
# Antithetic pairs, so that the median path has the mean coefficients.
HARMONIC_DRAWS = np.kron(np.random.default_rng(1).normal(size=(PATH_COUNT // 2, len(SEASON_TERMS))), [[1], [-1]])


@dataclass(frozen=True)
class ClimateUncertainty:
    """What the training data leaves unknown about the load in future years and seasons.

    Attributes
    ----------
    log_bias, log_std : float
        The mean and the standard deviation of the log ratio of the true to the simulated RUL, for a long RUL.
    harmonic_samples : ndarray of shape (PATH_COUNT, 4), or None
        For each simulated path, the coefficients of `SEASON_TERMS` in the log of the measured load. It is None if the
        history covers all seasons.
    """

    log_bias: float = 0.0
    log_std: float = 0.0
    harmonic_samples: FloatArray | None = None

    @classmethod
    def estimate(cls, history: LoadHistory, load_error_days: float, lifetime_days: float) -> Self:
        """Estimate the uncertainty from the length and the volatility of the fleet's history.

        `load_error_days` is the variance of the unmeasured load per day, in squared days. A lifetime that was observed
        in a part of a year is shrunk toward the prior, because a short one suggests a dusty season.
        """
        if not history.is_seasonal:
            return cls()
        weekly_loads = np.convolve(history.relative_load, np.full(DAYS_PER_WEEK, 1 / DAYS_PER_WEEK), mode="valid")
        volatility = float(np.sqrt(weekly_loads.var() + load_error_days / DAYS_PER_WEEK))
        exposure = min(volatility / OUTDOOR_VOLATILITY, 1)
        year_count = len(history.relative_load) / DAYS_PER_YEAR
        year_variance = (exposure * YEAR_LOAD_STD) ** 2 / max(year_count, 1)
        season_variance = (exposure * SEASON_LOAD_STD) ** 2 * max(1 - year_count, 0)
        harmonic_samples = None
        if year_count < 1:
            # The harmonics extrapolate the measured load, so only the unmeasured part needs the wider interval.
            measured_share = float(weekly_loads.var()) / (volatility**2 + MIN_VARIANCE)
            season_variance *= 1 - measured_share
            harmonic_samples = _sample_harmonics(history, exposure * measured_share**0.5, lifetime_days)
        prior_weight = season_variance / (season_variance + PRIOR_LIFETIME_LOG_STD**2)
        log_bias = prior_weight * np.log(PRIOR_LIFETIME_DAYS / lifetime_days)
        return cls(float(log_bias), float(np.sqrt(year_variance + season_variance)), harmonic_samples)

    @property
    def has_unknown_seasons(self) -> bool:
        """Whether the history is shorter than a year, and its load is at least half as volatile as outdoor air."""
        return self.harmonic_samples is not None and self.log_std > YEAR_LOAD_STD / 2

    def compute_season_factors(self) -> FloatArray | None:
        """Return the relative load of each path on each day of the year, or None if the history covers all seasons."""
        return None if self.harmonic_samples is None else np.exp(self.harmonic_samples @ SEASON_TERMS)

    def compute_log_errors(self, rul: float, normal_scores: FloatArray) -> tuple[float, FloatArray]:
        """Return the median error of the log of `rul`, and the distance from it at each of `normal_scores`.

        If the history covers all seasons, the error is the difference between years. A month that is dustier than in
        any past year shortens a short RUL as much as a long one, so the lower side has full weight at every horizon.
        """
        if self.harmonic_samples is None:
            return self.log_bias, self.log_std * np.maximum(np.abs(normal_scores), skew_normal_scores(normal_scores))
        weight = rul / (rul + HALF_EFFECT_DAYS)
        return weight * self.log_bias, weight * self.log_std * np.abs(skew_normal_scores(normal_scores))


def _sample_harmonics(history: LoadHistory, exposure: float, lifetime_days: float) -> FloatArray:
    """Sample the posterior of a Bayesian regression of the log weekly load on an intercept and `SEASON_TERMS`.

    The intercept is the log of the annual mean load, so its prior follows from that of the lifetime.
    """
    week_count = len(history.relative_load) // DAYS_PER_WEEK
    day_indices = np.arange(len(history.relative_load))[-week_count * DAYS_PER_WEEK :].reshape(week_count, -1)
    y = np.log(history.relative_load[day_indices].mean(axis=1).clip(MIN_WEEKLY_LOAD))
    days_of_year = (history.first_step + day_indices[:, DAYS_PER_WEEK // 2]) % DAYS_PER_YEAR
    X = np.column_stack([np.ones(week_count), SEASON_TERMS[:, days_of_year].T])
    noise_variance = WEEKLY_VARIANCE_INFLATION * np.mean(np.diff(y) ** 2) / 2 + MIN_VARIANCE
    prior_precisions = 1 / (np.r_[PRIOR_LIFETIME_LOG_STD, exposure * HARMONIC_STDS] ** 2 + MIN_VARIANCE)
    prior_mean = np.r_[np.log(lifetime_days / PRIOR_LIFETIME_DAYS), np.zeros(len(SEASON_TERMS))]
    covariance = np.linalg.inv(X.T @ X / noise_variance + np.diag(prior_precisions))
    mean = covariance @ (X.T @ y / noise_variance + prior_precisions * prior_mean)
    return mean[1:] + HARMONIC_DRAWS @ np.linalg.cholesky(covariance[1:, 1:]).T


def skew_normal_scores(normal_scores: FloatArray) -> FloatArray:
    """Convert standard normal scores to those of the effect of an unknown dust level on the log RUL."""
    return normal_scores * np.where(normal_scores < 0, *SKEW_FACTORS)
