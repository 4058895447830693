"""Normalization of the signal to the rated airflow and the median environment."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from mfg_ops.preprocessing import BoolArray, FloatArray, IntArray
from mfg_ops.rul.covariates import TERMS_PER_COVARIATE, CovariateEffect, build_design_matrix, fit_covariate_bases
from mfg_ops.rul.readings import UnitReadings
from mfg_ops.rul.time_series import MAD_TO_STD, MIN_SLOWDOWN_FRACTION, compute_envelope_fractions, get_median_interval

# Below this fraction of the rated airflow, the fan counts as off.
MIN_RUNNING_AIRFLOW = 0.3
RATED_AIRFLOW_QUANTILE = 0.9
# A smaller change in log airflow is treated as sensor noise.
MIN_LOG_AIRFLOW_CHANGE = 0.05
# Below this fraction of the limit, noise dominates the logarithm of the signal.
MIN_SIGNAL_FRACTION = 0.1

# The exponent of a pressure drop is between 1 (laminar flow) and 2 (turbulent flow). A signal that falls to its limit
# has no such physical constraint.
RISING_EXPONENT_PRIOR = 1.5
RISING_EXPONENT_BOUNDS = (1, 2)
FALLING_EXPONENT_BOUNDS = (-2, 2)

HOURS_PER_DAY = 24
PAIR_LAGS = (1, 5)
MIN_PAIR_COUNT = 30
MAX_PAIR_COUNT = 100_000

# A pair whose signal changes by more than a factor of about 2 is excluded from the regression.
MAX_LOG_SIGNAL_CHANGE = 0.7
REWEIGHTING_ITERATIONS = 5
RIDGE_PENALTY = 1e-6
MIN_RESIDUAL_STD = 1e-4
CAUCHY_SCALE_STD = 3
MIN_T_STATISTIC = 5


@dataclass(frozen=True)
class NormalizedReadings:
    """The readings of one unit after normalization.

    Attributes
    ----------
    raw : UnitReadings
        The readings before normalization.
    signal : ndarray of shape (n_readings,)
        The normalized signal. It is NaN while the fan is off.
    gain : ndarray of shape (n_readings,)
        The ratio of the raw signal to `signal`.
    relative_airflow : ndarray of shape (n_readings,)
        The airflow as a fraction of the rated airflow. It is 0 while the fan is off.
    has_airflow : ndarray of shape (n_readings,)
        Whether `relative_airflow` was measured. Otherwise it is the unit's mean running airflow.
    airflow_exponent : float
        The power of the airflow to which the raw signal is proportional.
    """

    raw: UnitReadings
    signal: FloatArray
    gain: FloatArray
    relative_airflow: FloatArray
    has_airflow: BoolArray
    airflow_exponent: float

    @property
    def time(self) -> FloatArray:
        """The reading times."""
        return self.raw.time


@dataclass(frozen=True)
class SignalNormalizer:
    """Removes the reversible effects of airflow and environment from the signal.

        normalized signal = signal · (rated_airflow / airflow) ** airflow_exponent / covariate factor

    Both effects are fitted to the log ratios of readings that are close in time, between which the wear of the filter
    is nearly constant.
    """

    rated_airflow: float
    airflow_exponent: float
    covariate_effect: CovariateEffect

    @classmethod
    def fit(
        cls,
        fleet: list[UnitReadings],
        limit: float,
        rated_airflow: float | None,
        is_rising: bool,
        has_datetime_axis: bool,
    ) -> Self:
        """Fit both effects. `is_rising` is whether the signal rises to `limit` as the filter degrades."""
        signal = np.concatenate([readings.signal for readings in fleet])
        airflow = np.concatenate([readings.airflow for readings in fleet])
        environment = np.concatenate([readings.environment for readings in fleet])
        if rated_airflow is None:
            rated_airflow = _estimate_rated_airflow(airflow)
        environment_sample = environment[:: 1 + len(environment) // MAX_PAIR_COUNT]
        bases = fit_covariate_bases(environment_sample)

        is_usable = (signal > MIN_SIGNAL_FRACTION * abs(limit)) & (airflow > MIN_RUNNING_AIRFLOW * rated_airflow)
        if is_rising and has_datetime_axis:
            is_usable &= ~np.concatenate([_find_unmeasured_slowdowns(readings) for readings in fleet])
        earlier, later = _select_reading_pairs(fleet, np.flatnonzero(is_usable))
        airflow_changes = np.log(airflow[later] / airflow[earlier])
        airflow_changes[np.abs(airflow_changes) <= MIN_LOG_AIRFLOW_CHANGE] = 0
        term_changes = build_design_matrix(bases, environment[later]) - build_design_matrix(bases, environment[earlier])
        X = np.column_stack([airflow_changes, np.nan_to_num(term_changes)])

        prior_exponent = RISING_EXPONENT_PRIOR if is_rising else 0.0
        exponent_bounds = RISING_EXPONENT_BOUNDS if is_rising else FALLING_EXPONENT_BOUNDS
        y = np.log(signal[later] / signal[earlier]) - prior_exponent * airflow_changes
        coefficients = _fit_robust_regression(X, y)
        airflow_exponent = float(np.clip(prior_exponent + coefficients[0], *exponent_bounds))
        if has_datetime_axis and coefficients[1:].any():
            # A daily cleaning correlates with the daily cycle of the weather, so the refit excludes that cycle.
            time = np.concatenate([readings.time for readings in fleet])
            centered = _subtract_hourly_means(np.column_stack([y, X * (coefficients != 0)]), time[earlier], time[later])
            coefficients = _fit_robust_regression(centered[:, 1:], centered[:, 0])
        covariate_effect = CovariateEffect.from_coefficients(bases, coefficients[1:], environment_sample, np.median)
        return cls(rated_airflow, airflow_exponent, covariate_effect)

    def transform(self, readings: UnitReadings) -> NormalizedReadings:
        """Normalize the readings of one unit."""
        relative_airflow = readings.airflow / self.rated_airflow
        is_running = relative_airflow >= MIN_RUNNING_AIRFLOW
        is_missing = np.isnan(relative_airflow)
        if is_missing.any():
            relative_airflow[is_missing] = relative_airflow[is_running].mean() if is_running.any() else 1
            is_running |= is_missing
        log_factor = self.covariate_effect.compute_log_factor(readings.environment)
        log_factor += self.airflow_exponent * np.log(relative_airflow.clip(MIN_RUNNING_AIRFLOW))
        gain = np.exp(log_factor)
        return NormalizedReadings(
            raw=readings,
            signal=np.where(is_running, readings.signal / gain, np.nan),
            gain=gain,
            relative_airflow=np.where(is_running, relative_airflow, 0),
            has_airflow=~is_missing & readings.has_airflow_column,
            airflow_exponent=self.airflow_exponent,
        )


def _estimate_rated_airflow(airflow: FloatArray) -> float:
    """Return the `RATED_AIRFLOW_QUANTILE` quantile of the running airflow, or 1 if the fan never ran."""
    positive_airflow = airflow[airflow > 0]
    if not len(positive_airflow):
        return 1.0
    peak_airflow = np.quantile(positive_airflow, 0.95)
    running_airflow = positive_airflow[positive_airflow > MIN_RUNNING_AIRFLOW * peak_airflow]
    return float(np.quantile(running_airflow, RATED_AIRFLOW_QUANTILE))


def _find_unmeasured_slowdowns(readings: UnitReadings) -> BoolArray:
    """Mark the readings of a slowed fan without an airflow column. Night setbacks would bias the weather terms."""
    is_slowed = np.zeros(len(readings.time), dtype=bool)
    is_positive = readings.signal > 0
    if not readings.has_airflow_column and is_positive.any():
        readings_per_day = 1 / get_median_interval(readings.time[is_positive])
        fractions = compute_envelope_fractions(readings.signal[is_positive], readings_per_day)
        is_slowed[is_positive] = fractions < 1 - MIN_SLOWDOWN_FRACTION
    return is_slowed


def _select_reading_pairs(fleet: list[UnitReadings], usable_indices: IntArray) -> IntArray:
    """Pair the usable readings of each unit at `PAIR_LAGS`, and return the indices with shape (2, n_pairs).

    The indices refer to the concatenated readings of `fleet`.
    """
    unit_indices = np.repeat(np.arange(len(fleet)), [len(readings.time) for readings in fleet])
    pairs = np.hstack([[usable_indices[:-lag], usable_indices[lag:]] for lag in PAIR_LAGS])
    is_same_unit = unit_indices[pairs[0]] == unit_indices[pairs[1]]
    stride = 1 + pairs.shape[1] // MAX_PAIR_COUNT
    return pairs[:, is_same_unit][:, ::stride]


def _subtract_hourly_means(values: FloatArray, start_times: FloatArray, end_times: FloatArray) -> FloatArray:
    """Subtract from each row of `values` the mean of the rows that start and end in the same hours of the day."""
    hours = [np.round(times * HOURS_PER_DAY) % HOURS_PER_DAY for times in (start_times, end_times)]
    return values - pd.DataFrame(values).groupby(hours).transform("mean").to_numpy()


def _fit_robust_regression(X: FloatArray, y: FloatArray) -> FloatArray:
    """Regress `y` on `X` by iteratively reweighted least squares with Cauchy weights, and return the coefficients.

    The weights suppress outliers such as replacements. The first column of `X` is the airflow and the others are
    covariate terms. All coefficients of a covariate are set to 0 unless one of them exceeds `MIN_T_STATISTIC`
    standard errors. A column with fewer than `MIN_PAIR_COUNT` non-zero values also gets 0.
    """
    is_plausible = np.abs(y) < MAX_LOG_SIGNAL_CHANGE
    X = X[is_plausible]
    y = y[is_plausible]
    coefficients = np.zeros(X.shape[1])
    active_mask = np.count_nonzero(X, axis=0) >= MIN_PAIR_COUNT
    if not active_mask.any():
        return coefficients

    X_active = X[:, active_mask]
    weights = np.ones(len(y))
    for _ in range(REWEIGHTING_ITERATIONS):
        inverse_gram = np.linalg.inv((X_active.T * weights) @ X_active + RIDGE_PENALTY * np.eye(active_mask.sum()))
        coefficients[active_mask] = inverse_gram @ (X_active.T @ (weights * y))
        residuals = y - X @ coefficients
        residual_std = MAD_TO_STD * np.median(np.abs(residuals)) + MIN_RESIDUAL_STD
        weights = 1 / (1 + (residuals / (CAUCHY_SCALE_STD * residual_std)) ** 2)

    standard_errors = residual_std * np.sqrt(inverse_gram.diagonal())
    is_significant = np.zeros(len(coefficients), dtype=bool)
    is_significant[active_mask] = np.abs(coefficients[active_mask]) > MIN_T_STATISTIC * standard_errors
    is_covariate_significant = is_significant[1:].reshape(-1, TERMS_PER_COVARIATE).any(axis=1)
    coefficients[1:][np.repeat(~is_covariate_significant, TERMS_PER_COVARIATE)] = 0
    return coefficients
