"""Linear spline bases for the environment covariates, and additive effects on those bases."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from mfg_ops.preprocessing import BoolArray, FloatArray

# The slope of an effect may change at these quantiles, as that of humidity does in fog.
KNOT_QUANTILES = (0.5, 0.85)
TERMS_PER_COVARIATE = 1 + len(KNOT_QUANTILES)
# An effect is extrapolated this many standard deviations beyond the training range, and is constant after that.
MAX_EXTRAPOLATION_STD = 1.0
# The offset of the log transform, as a fraction of the median. It keeps log(0) finite.
LOG_OFFSET_FRACTION = 0.02
# About 91% of a normal distribution is within this many standard deviations of the mean.
GRID_HALF_WIDTH_STD = 1.7


@dataclass(frozen=True)
class CovariateBasis:
    """The linear spline basis of one standardized covariate.

    A non-negative covariate with a wide, right-skewed range, such as dust concentration, is log-transformed first.

    Attributes
    ----------
    min_value, max_value : float
        The training range.
    log_offset : float or None
        The constant added before the log transform, or None if there is no transform.
    mean, std : float
        The moments after the transform. `std` is infinite if the covariate was constant or always missing.
    knots : ndarray of shape (n_knots,)
        The knots on the standardized scale.
    """

    min_value: float
    max_value: float
    log_offset: float | None
    mean: float
    std: float
    knots: FloatArray

    @classmethod
    def fit(cls, values: FloatArray) -> Self:
        """Fit the transform and the knots to the non-missing `values`."""
        values = values[~np.isnan(values)]
        if not len(values) or not np.ptp(values):
            constant = values[0] if len(values) else np.nan
            return cls(constant, constant, log_offset=None, mean=0, std=np.inf, knots=np.zeros(len(KNOT_QUANTILES)))
        min_value, lower_quantile, median, upper_quantile = np.quantile(values, [0, 0.05, 0.5, 0.95])
        is_wide = upper_quantile > 3 * lower_quantile
        is_right_tailed = upper_quantile - median > 0.9 * (median - lower_quantile)
        log_offset = None
        transformed = values
        if min_value >= 0 and median > 0 and is_wide and is_right_tailed:
            log_offset = LOG_OFFSET_FRACTION * median
            transformed = np.log(values + log_offset)
        mean = float(transformed.mean())
        std = float(transformed.std())
        knots = (np.quantile(transformed, KNOT_QUANTILES) - mean) / std
        return cls(min_value, float(values.max()), log_offset, mean, std, knots)

    def transform(self, values: FloatArray) -> FloatArray:
        """Return the linear term z and the hinge terms max(z - knot, 0), with shape (n_terms, n_readings)."""
        if np.isinf(self.std):
            return np.zeros((TERMS_PER_COVARIATE, len(values)))
        terms = np.empty((TERMS_PER_COVARIATE, len(values)))
        self._standardize_values(values).clip(*self._score_bounds, out=terms[0])
        np.maximum(terms[0] - self.knots[:, None], 0, out=terms[1:])
        return terms

    def build_grid(self, point_count: int) -> FloatArray:
        """Return `point_count` values across the central range of the covariate, in its original unit."""
        if np.isinf(self.std):
            return np.full(point_count, self.min_value)
        grid = self.mean + self.std * np.linspace(-GRID_HALF_WIDTH_STD, GRID_HALF_WIDTH_STD, point_count)
        if self.log_offset is not None:
            grid = np.exp(grid) - self.log_offset
        return grid.clip(self.min_value, self.max_value)

    @cached_property
    def _score_bounds(self) -> FloatArray:
        scores = self._standardize_values(np.array([self.min_value, self.max_value]))
        return scores + np.array([-MAX_EXTRAPOLATION_STD, MAX_EXTRAPOLATION_STD])

    def _standardize_values(self, values: FloatArray) -> FloatArray:
        if self.log_offset is not None:
            values = np.log(values.clip(0) + self.log_offset)
        return (values - self.mean) / self.std


@dataclass(frozen=True)
class CovariateEffect:
    """A multiplicative effect of the environment: log(factor) = Σⱼ (coefficientsⱼ · basisⱼ(xⱼ) - offsetⱼ).

    Attributes
    ----------
    bases : tuple of CovariateBasis
        One basis per covariate.
    coefficients : ndarray of shape (n_covariates, n_terms)
        The spline coefficients.
    offsets : ndarray of shape (n_covariates,)
        The constants that give each covariate's factor a mean or a median of 1 on the training data.
    """

    bases: tuple[CovariateBasis, ...]
    coefficients: FloatArray
    offsets: FloatArray

    @classmethod
    def from_coefficients(
        cls,
        bases: tuple[CovariateBasis, ...],
        coefficients: FloatArray,
        environment: FloatArray,
        compute_center: Callable[[FloatArray], float | np.floating] = np.mean,
    ) -> Self:
        """Build the effect from flat `coefficients`, so that `compute_center` of each factor is 1 on `environment`."""
        coefficients = coefficients.reshape(len(bases), TERMS_PER_COVARIATE)
        offsets = np.zeros(len(bases))
        for index, basis in enumerate(bases):
            log_factors = coefficients[index] @ basis.transform(environment[:, index])
            log_factors = log_factors[~np.isnan(log_factors)]
            if len(log_factors):
                offsets[index] = np.log(compute_center(np.exp(log_factors)))
        return cls(bases, coefficients, offsets)

    def compute_log_factor(self, environment: FloatArray) -> FloatArray:
        """Return the log factor of each row of `environment`. A missing value contributes the average effect, 0."""
        total = np.zeros(len(environment))
        for index in np.flatnonzero(self.coefficients.any(axis=1)):
            terms = self.bases[index].transform(environment[:, index])
            log_factors = self.coefficients[index] @ terms - self.offsets[index]
            total += np.where(np.isnan(log_factors), 0, log_factors)
        return total

    def get_out_of_range_mask(self, environment: FloatArray) -> BoolArray:
        """Return True for each row of `environment` in which any covariate is outside its training range."""
        min_values = np.array([basis.min_value for basis in self.bases])
        max_values = np.array([basis.max_value for basis in self.bases])
        return np.any((environment < min_values) | (environment > max_values), axis=1)


def fit_covariate_bases(environment: FloatArray) -> tuple[CovariateBasis, ...]:
    """Fit one basis to each column of `environment`."""
    return tuple(CovariateBasis.fit(values) for values in environment.T)


def build_design_matrix(bases: tuple[CovariateBasis, ...], environment: FloatArray) -> FloatArray:
    """Return all basis terms with shape (n_readings, n_covariates * n_terms). A missing value gives NaN terms."""
    terms = [basis.transform(values) for basis, values in zip(bases, environment.T, strict=True)]
    return np.vstack([np.zeros((0, len(environment))), *terms]).T
