"""The range and resolution of a numeric column, to which imputed and synthetic values are rounded."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mfg_ops.preprocessing.arrays import FloatArray

MAX_ALLOWED_VALUES = 20
MIN_ROWS_PER_ALLOWED_VALUE = 4
# The Good-Turing estimate of the probability of a new value is the fraction of rows whose value occurs once.
MAX_NEW_VALUE_PROBABILITY = 0.05
MAX_SIGNIFICANT_DIGITS = 10
# With this many distinct values or fewer, a common divisor of their differences may be a coincidence.
MAX_VALUES_FOR_UNIT_RESOLUTION = 10
# Outside these decimal exponents, scaling to integers would overflow or exceed float64 precision.
MIN_GRID_EXPONENT = -279
MAX_GRID_EXPONENT = 14


@dataclass(frozen=True)
class ValueConstraints:
    """The valid values of a numeric column: a range, and within it a discrete set or a regular grid.

    If `allowed_values` is not empty (for example 0.35, 0.4 and 0.5), only those values are valid. Otherwise the valid
    values are (origin + k * resolution) / 10**decimals for integer k. A `resolution` of 0 means that there is no grid.
    """

    minimum: float
    maximum: float
    allowed_values: FloatArray
    decimals: int = 0
    origin: int = 0
    resolution: int = 0

    @classmethod
    def from_values(cls, values: FloatArray) -> Self:
        """Infer the constraints from the finite elements of `values`. There must be at least one."""
        unique_values, counts = np.unique(values[np.isfinite(values)], return_counts=True)
        row_count = counts.sum()
        has_few_values = len(unique_values) <= min(MAX_ALLOWED_VALUES, row_count / MIN_ROWS_PER_ALLOWED_VALUE)
        is_discrete = has_few_values and (counts == 1).sum() <= MAX_NEW_VALUE_PROBABILITY * row_count
        allowed_values = unique_values if is_discrete else unique_values[:0]
        constraints = cls(float(unique_values[0]), float(unique_values[-1]), allowed_values)

        decimals = _infer_decimals(unique_values)
        if decimals is None:
            return constraints
        integers = (unique_values * 10.0**decimals).round().astype(np.int64)
        resolution = np.gcd.reduce(np.diff(integers)) if len(integers) > MAX_VALUES_FOR_UNIT_RESOLUTION else 1
        return replace(constraints, decimals=decimals, origin=int(integers[0]), resolution=int(resolution))

    def restrict_to_bounds(self, lower: float | None, upper: float | None) -> Self:
        """Return the constraints limited to [lower, upper], where None is unbounded.

        The bounds take precedence, even if no observed value or grid point is between them.
        """
        lower_bound = -np.inf if lower is None else lower
        upper_bound = np.inf if upper is None else upper
        minimum, maximum = np.clip([self.minimum, self.maximum], lower_bound, upper_bound)
        allowed_values = self.allowed_values[(self.allowed_values >= minimum) & (self.allowed_values <= maximum)]
        grid_minimum = self._round_to_grid(minimum, np.ceil)
        grid_maximum = self._round_to_grid(maximum, np.floor)
        if grid_minimum > grid_maximum:
            return replace(self, minimum=minimum, maximum=maximum, allowed_values=allowed_values, resolution=0)
        return replace(
            self, minimum=max(grid_minimum, minimum), maximum=min(grid_maximum, maximum), allowed_values=allowed_values
        )

    def round_to_valid(self, values: FloatArray) -> FloatArray:
        """Return the nearest valid value for each of `values`."""
        if len(self.allowed_values):
            midpoints = (self.allowed_values[1:] + self.allowed_values[:-1]) / 2
            return self.allowed_values[np.searchsorted(midpoints, values)]
        return np.clip(self._round_to_grid(values, np.rint), self.minimum, self.maximum)

    def _round_to_grid(self, values: Any, round_function: np.ufunc) -> Any:
        """Move a scalar or an array to the grid, in the direction that `round_function` rounds."""
        if not self.resolution:
            return values
        # Rounding to 6 decimals prevents ceil and floor from moving a grid point because of round-off.
        grid_indices = np.round((values * 10.0**self.decimals - self.origin) / self.resolution, 6)
        return (self.origin + round_function(grid_indices) * self.resolution) / 10.0**self.decimals


def _infer_decimals(values: FloatArray) -> int | None:
    """Return the fewest decimal places that represent all `values`, or None if the values are not rounded."""
    exponent = int(np.floor(np.log10(np.abs(values).max() or 1)))
    if not MIN_GRID_EXPONENT <= exponent <= MAX_GRID_EXPONENT:
        return None
    for decimals in sorted({0, *range(max(-exponent, 0), MAX_SIGNIFICANT_DIGITS - exponent)}):
        scaled_values = values * 10.0**decimals
        if np.allclose(scaled_values, scaled_values.round(), rtol=1e-13, atol=0):
            return decimals
    return None
