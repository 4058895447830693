"""Trend extrapolation: the fallback method, which needs only the readings of the installed filter."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from mfg_ops.preprocessing import FloatArray
from mfg_ops.rul.base import LifetimeCurve
from mfg_ops.rul.cycles import ServiceCycle
from mfg_ops.rul.distribution import MEDIAN_INDEX, QUANTILE_LEVELS, RULDistribution
from mfg_ops.rul.time_series import MEDIAN_FILTER_SIZE, downsample_mean
from mfg_ops.rul.wear.climate import PRIOR_LIFETIME_DAYS, PRIOR_LIFETIME_LOG_STD, skew_normal_scores
from mfg_ops.rul.wear.curve_process import CurveProcess
from mfg_ops.rul.wear.damage import integrate_rates
from mfg_ops.rul.wear.duty import find_shutdowns, measure_operating_time
from mfg_ops.rul.wear.increments import WearIncrements

# Consecutive readings have correlated errors. Averaging them into blocks keeps the standard error realistic.
MAX_POINT_COUNT = 24
MIN_T_STATISTIC = 3
# A smaller change of wear over the whole cycle is round-off error.
MIN_WEAR_CHANGE = 1e-9
# The lower bound for a flat signal allows for wear that accelerates by this factor.
FLAT_SIGNAL_SAFETY_FACTOR = 4

# The candidate values of the relative error of the load so far, from steady dust to episodes of heavy pollution.
LOAD_ERROR_STDS = np.array([0.01, 0.04, 0.1, 0.25])
# For each candidate, the standard deviation of the log ratio of the future to the past dust level.
FUTURE_DUST_STDS = np.array([0.15, 0.25, 0.35, 0.4])
NORMAL_SCORES = ndtri((np.arange(400) + 0.5) / 400)
DUST_SCORES = skew_normal_scores(NORMAL_SCORES)

TREND_NOTE = "a cautious trend, as too few filters have been seen from new to replacement"
TOO_FEW_READINGS_NOTE = "too few readings for a trend"


@dataclass(frozen=True)
class TrendMethod:
    """Extrapolates the wear of one cycle against its air volume, under the physical prior of `CurveProcess`.

    If `has_datetime_axis`, times are in days. Shutdowns are then recognized, and the lifetime has a weak prior.
    """

    has_datetime_axis: bool = True

    def predict_distribution(self, cycle: ServiceCycle) -> RULDistribution:
        """Return the RUL at the last reading of `cycle`, or a lower bound if the wear does not rise significantly."""
        air_volume = integrate_rates(cycle, cycle.relative_airflow)
        shutdowns = find_shutdowns(cycle, self.has_datetime_axis)
        operating_age = float(measure_operating_time(shutdowns, cycle.start_time, cycle.time[-1]))
        sample_indices, wear = cycle.valid_samples
        is_recent = air_volume[sample_indices] >= air_volume[sample_indices[[0, -1]]].mean()
        if is_recent.sum() < MEDIAN_FILTER_SIZE:
            return RULDistribution.from_constant(np.nan, TOO_FEW_READINGS_NOTE)

        # The clock of the trend is the air volume, scaled so that it advances at the mean rate of the operating time.
        clock = air_volume * (operating_age / air_volume[-1])
        lower_bound = _compute_flat_signal_bound(clock[sample_indices[is_recent]] - clock[-1], wear[is_recent], cycle)
        if lower_bound is not None:
            return RULDistribution.from_lower_bound(lower_bound)
        quantiles = self._extrapolate_curve(cycle, clock)
        return RULDistribution(float(quantiles[MEDIAN_INDEX]), quantiles, note=TREND_NOTE)

    def compute_lifetime_curves(self) -> list[LifetimeCurve]:
        """Return an empty list, because the trend uses no covariates."""
        return []

    def _extrapolate_curve(self, cycle: ServiceCycle, clock: FloatArray) -> FloatArray:
        """Return the RUL quantiles, averaged over `LOAD_ERROR_STDS` in proportion to their likelihoods."""
        increments = WearIncrements.from_cycle(cycle, clock, np.full(len(LOAD_ERROR_STDS), len(clock) - 1))
        process = replace(
            CurveProcess.from_prior(increments), load_error_rate=LOAD_ERROR_STDS[:, None] ** 2 * clock[-1]
        )
        posterior = process.compute_posterior(increments)
        remaining = posterior.predict_remaining_load(cycle.limit_wear)
        dust_scores = np.outer(FUTURE_DUST_STDS / remaining.log_std, DUST_SCORES)
        samples = remaining.compute_quantiles(np.sign(NORMAL_SCORES) * np.hypot(NORMAL_SCORES, dust_scores))

        log_weights = np.tile(posterior.compute_log_likelihoods()[:, None], len(NORMAL_SCORES))
        if self.has_datetime_axis:
            log_weights -= (np.log((clock[-1] + samples) / PRIOR_LIFETIME_DAYS) / PRIOR_LIFETIME_LOG_STD) ** 2 / 2
        weights = np.exp(log_weights - log_weights.max())
        return np.quantile(samples, QUANTILE_LEVELS, weights=weights, method="inverted_cdf")


def _compute_flat_signal_bound(relative_time: FloatArray, wear: FloatArray, cycle: ServiceCycle) -> float | None:
    """Return a lower bound of the RUL if `wear` does not rise significantly, and otherwise None."""
    relative_time = downsample_mean(relative_time, MAX_POINT_COUNT)
    wear = downsample_mean(wear, MAX_POINT_COUNT)
    # scipy.stats.linregress returns a NaN standard error for a constant signal, and polyfit does not.
    (slope, _), covariance = np.polyfit(relative_time, wear, deg=1, cov=True)
    slope_margin = MIN_T_STATISTIC * np.sqrt(covariance[0, 0])
    if slope > slope_margin + MIN_WEAR_CHANGE / cycle.age:
        return None
    wear_margin = max(cycle.limit_wear - (wear[-1] - slope * relative_time[-1]), 0)
    return float(min(wear_margin / (FLAT_SIGNAL_SAFETY_FACTOR * max(slope + slope_margin, 1e-12)), cycle.age))
