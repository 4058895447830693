"""The cumulative damage model, which converts time to load as a function of airflow, environment and season."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mfg_ops.preprocessing import BoolArray, FloatArray, IntArray
from mfg_ops.rul.covariates import (
    KNOT_QUANTILES,
    TERMS_PER_COVARIATE,
    CovariateEffect,
    build_design_matrix,
    fit_covariate_bases,
)
from mfg_ops.rul.cycles import TIME_EPSILON, ServiceCycle
from mfg_ops.rul.time_series import MAX_GAP_INTERVALS, get_median_interval
from mfg_ops.rul.wear.cache import cache_by_model_and_cycle

DAYS_PER_YEAR = 365
MAX_ENVIRONMENT_SAMPLE_SIZE = 20_000
# The sampling interval of a cycle is estimated from this many initial readings.
INTERVAL_SAMPLE_SIZE = 200
# One random position in each of 400 equal parts of a cycle. A fixed stride could select the same hour of every day.
LOAD_SAMPLE_FRACTIONS = (np.arange(400) + np.random.default_rng(0).random(400)) / 400

# The dust factor of clean air. The bound keeps the load increasing if a weight is negative.
MIN_DUST_FACTOR = 0.02
# A concentration is limited to this multiple of its training maximum, so that a faulty value has a bounded effect.
MAX_DUST_RATIO = 2
# The Fourier terms of the first two harmonics on each day of the year.
SEASON_ANGLES = np.outer([1, 2], 2 * np.pi * np.arange(DAYS_PER_YEAR) / DAYS_PER_YEAR)
SEASON_TERMS = np.vstack([np.cos(SEASON_ANGLES), np.sin(SEASON_ANGLES)])
# The fit starts with this fraction of the load divided equally among the dust columns.
INITIAL_DUST_FRACTION = 0.6

# The standard deviations of the Gaussian priors on the coefficients. The spline of a dust column only corrects its
# additive effect, so its prior is narrower.
DUST_WEIGHT_PRIOR_STD = 0.7
DUST_LINEAR_PRIOR_STD = 0.05
LINEAR_PRIOR_STD = 0.2
HINGE_PRIOR_STD = 0.08
AIRFLOW_PRIOR_STD = 0.4
SEASON_PRIOR_STD = 0.2


@dataclass(frozen=True, eq=False)
class CumulativeDamageModel:
    """Computes load = ∫ relative airflow ** airflow_exponent · dust factor · covariate factor · season factor dt.

        dust factor = 1 + Σⱼ dust_weightsⱼ · (xⱼ / dust_meansⱼ - 1)

    The masses of the dust fractions add up, and conditions such as humidity multiply their effect. A weight can be
    negative, because PM10 includes PM2.5. The load is constant while the fan is off.

    Attributes
    ----------
    covariate_effect : CovariateEffect
        The multiplicative effect of every covariate.
    airflow_exponent : float
        1 if the load is proportional to the air volume.
    dust_means : ndarray of shape (n_covariates,)
        The training mean of each covariate that is distributed like a concentration, and NaN for the others.
    dust_weights : ndarray of shape (n_dust_columns,)
        The fraction of the mean load that each of those covariates contributes.
    season_coefficients : ndarray of shape (4,)
        The Fourier coefficients of the log season factor, which represents dust that no covariate measures. The array
        is empty if the training data covered less than a year.
    """

    covariate_effect: CovariateEffect
    airflow_exponent: float
    dust_means: FloatArray
    dust_weights: FloatArray
    season_coefficients: FloatArray

    @classmethod
    def from_prior(cls, cycles: list[ServiceCycle], has_datetime_axis: bool) -> Self:
        """Build the initial model, in which the load depends only on the air volume and its dust."""
        environment = sample_environment(cycles)
        bases = fit_covariate_bases(environment)
        effect = CovariateEffect(bases, np.zeros((len(bases), TERMS_PER_COVARIATE)), np.zeros(len(bases)))
        dust_means = np.array(
            [
                np.nan if basis.log_offset is None else np.nanmean(values)
                for basis, values in zip(bases, environment.T, strict=True)
            ]
        )
        duration = max(cycle.time[-1] for cycle in cycles) - min(cycle.start_time for cycle in cycles)
        has_seasons = has_datetime_axis and duration >= DAYS_PER_YEAR
        season_coefficients = np.zeros(len(SEASON_TERMS) if has_seasons else 0)
        dust_count = np.isfinite(dust_means).sum()
        dust_weights = np.full(dust_count, INITIAL_DUST_FRACTION / max(dust_count, 1))
        return cls(effect, 1.0, dust_means, dust_weights, season_coefficients)

    @property
    def dust_mask(self) -> BoolArray:
        """True for each covariate that is part of the dust factor."""
        return np.isfinite(self.dust_means)

    @property
    def coefficients(self) -> FloatArray:
        """The spline coefficients, the dust weights, the season coefficients and the airflow exponent minus 1."""
        spline_coefficients = self.covariate_effect.coefficients.ravel()
        return np.r_[spline_coefficients, self.dust_weights, self.season_coefficients, self.airflow_exponent - 1]

    @property
    def prior_stds(self) -> FloatArray:
        """The standard deviation of each of `coefficients` under the prior, whose mean is 0."""
        spline_stds = np.full((len(self.dust_means), 1 + len(KNOT_QUANTILES)), HINGE_PRIOR_STD)
        spline_stds[:, 0] = np.where(self.dust_mask, DUST_LINEAR_PRIOR_STD, LINEAR_PRIOR_STD)
        dust_stds = np.full(len(self.dust_weights), DUST_WEIGHT_PRIOR_STD)
        season_stds = np.full(len(self.season_coefficients), SEASON_PRIOR_STD)
        return np.r_[spline_stds.ravel(), dust_stds, season_stds, AIRFLOW_PRIOR_STD]

    def with_coefficients(self, coefficients: FloatArray) -> Self:
        """Return a copy with other `coefficients`."""
        effect = self.covariate_effect
        sizes = [effect.coefficients.size, len(self.dust_weights), len(self.season_coefficients)]
        spline_coefficients, dust_weights, season_coefficients, (exponent_change,) = np.split(
            coefficients, np.cumsum(sizes)
        )
        return replace(
            self,
            covariate_effect=replace(effect, coefficients=spline_coefficients.reshape(effect.coefficients.shape)),
            airflow_exponent=float(1 + exponent_change),
            dust_weights=dust_weights,
            season_coefficients=season_coefficients,
        )

    def compute_environment_factor(self, environment: FloatArray) -> FloatArray:
        """Return the product of the dust factor and the covariate factor for each row of `environment`."""
        dust_factors = (1 + self.dust_weights @ self._compute_dust_terms(environment)).clip(MIN_DUST_FACTOR)
        return dust_factors * np.exp(self.covariate_effect.compute_log_factor(environment))

    @cache_by_model_and_cycle
    def compute_cumulative_load(self, cycle: ServiceCycle) -> FloatArray:
        """Return the load at each reading of `cycle`."""
        return integrate_rates(cycle, self._compute_rates(cycle.time, cycle.relative_airflow, cycle.environment))

    def estimate_total_loads(self, cycles: list[ServiceCycle]) -> FloatArray:
        """Estimate the total load of each of `cycles` from a fixed number of its readings."""
        if not cycles:
            return np.empty(0)
        samples = [(cycle, (LOAD_SAMPLE_FRACTIONS * len(cycle.time)).astype(int)) for cycle in cycles]
        rates = self._compute_rates(
            np.concatenate([cycle.time[rows] for cycle, rows in samples]),
            np.concatenate([cycle.relative_airflow[rows] for cycle, rows in samples]),
            np.concatenate([cycle.raw_environment[rows] for cycle, rows in samples]),
        )
        return rates.reshape(len(cycles), -1).mean(axis=1) * [cycle.age for cycle in cycles]

    def compute_log_rate_gradient(self, cycle: ServiceCycle, rows: IntArray) -> FloatArray:
        """Return the gradient of the log load rate by `coefficients`, with shape (n_coefficients, len(rows))."""
        environment = cycle.environment[rows]
        airflow = cycle.relative_airflow[rows]
        spline_terms = build_design_matrix(self.covariate_effect.bases, environment).T
        dust_terms = self._compute_dust_terms(environment)
        dust_factors = 1 + self.dust_weights @ dust_terms
        return np.vstack(
            [
                np.where(np.isnan(spline_terms), 0, spline_terms),
                dust_terms / np.where(dust_factors > MIN_DUST_FACTOR, dust_factors, np.inf),
                SEASON_TERMS[: len(self.season_coefficients), _get_days_of_year(cycle.time[rows])],
                np.log(np.where(airflow > 0, airflow, 1)),
            ]
        )

    def interpolate_load(self, cycle: ServiceCycle, times: FloatArray) -> FloatArray:
        """Return the load of `cycle` at `times`.

        After the last reading the load is extrapolated at the mean rate, because the failure time of a filter that was
        replaced just below the limit is later than its last reading.
        """
        load = self.compute_cumulative_load(cycle)
        extrapolated_load = (times - cycle.time[-1]).clip(0) * load[-1] / (cycle.age or 1)
        return np.interp(times, np.r_[cycle.start_time - TIME_EPSILON, cycle.time], np.r_[0, load]) + extrapolated_load

    def _compute_rates(self, time: FloatArray, relative_airflow: FloatArray, environment: FloatArray) -> FloatArray:
        rates = relative_airflow**self.airflow_exponent * self.compute_environment_factor(environment)
        if len(self.season_coefficients):
            rates *= np.exp(self.season_coefficients @ SEASON_TERMS)[_get_days_of_year(time)]
        return rates

    def _compute_dust_terms(self, environment: FloatArray) -> FloatArray:
        """Return x / mean - 1 with shape (n_dust_columns, n_readings).

        A missing value follows the other fractions in proportion to their weights, because fractions rise together.
        """
        mask = self.dust_mask
        max_values = np.array([MAX_DUST_RATIO * basis.max_value for basis in self.covariate_effect.bases])
        terms = environment.T[mask].clip(0, max_values[mask, None]) / self.dust_means[mask, None] - 1
        missing_mask = np.isnan(terms)
        if not missing_mask.any():
            return terms
        weights = np.abs(self.dust_weights)
        return np.where(missing_mask, weights @ np.where(missing_mask, 0, terms) / (weights.sum() or 1), terms)


def integrate_rates(cycle: ServiceCycle, rates: FloatArray) -> FloatArray:
    """Integrate the rate at each reading of `cycle` over time. During an outage the mean rate is assumed."""
    intervals = np.diff(cycle.time, prepend=cycle.start_time)
    is_outage = intervals > MAX_GAP_INTERVALS * get_median_interval(cycle.time[:INTERVAL_SAMPLE_SIZE])
    if is_outage.any():
        rates = np.where(is_outage, np.average(rates[~is_outage], weights=intervals[~is_outage]), rates)
    return np.cumsum(rates * intervals)


def _get_days_of_year(time: FloatArray) -> IntArray:
    return time.astype(np.int64) % DAYS_PER_YEAR


def sample_environment(cycles: list[ServiceCycle]) -> FloatArray:
    """Return a random sample of the covariate rows, followed by the minimum and the maximum of each column."""
    environment = np.vstack([cycle.environment for cycle in cycles])
    rows = np.random.default_rng(0).integers(len(environment), size=min(len(environment), MAX_ENVIRONMENT_SAMPLE_SIZE))
    return np.vstack([environment[rows], np.fmin.reduce(environment), np.fmax.reduce(environment)])
