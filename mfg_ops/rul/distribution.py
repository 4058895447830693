"""The predictive distribution of a filter's remaining useful life (RUL)."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mfg_ops.preprocessing import FloatArray

QUANTILE_LEVELS = np.linspace(0.01, 0.99, 99)
# The indices of the 5%, 50% and 95% levels in QUANTILE_LEVELS.
LOWER_INDEX = 4
MEDIAN_INDEX = 49
UPPER_INDEX = 94

FLAT_SIGNAL_NOTE = "the signal is flat"


@dataclass(frozen=True)
class RULDistribution:
    """The distribution of the time until a filter reaches its limit.

    Attributes
    ----------
    rul : float
        The point estimate, or NaN if there is no forecast.
    quantiles : ndarray of shape (99,)
        The RUL at each of `QUANTILE_LEVELS`.
    consumed_fraction : float
        The fraction of the filter's life that has been used, or NaN if the method does not estimate it.
    out_of_range_fraction : float
        The fraction of the filter's exposure that occurred in conditions outside the training range.
    is_lower_bound : bool
        Whether the signal is flat, so that `rul` is only a lower bound.
    note : str
        What limits the forecast, for display to the user.
    nominal_durations : ndarray or None
        Samples of the RUL at the mean load of all seasons, if the method simulates the weather.
    """

    rul: float
    quantiles: FloatArray
    consumed_fraction: float = np.nan
    out_of_range_fraction: float = 0.0
    is_lower_bound: bool = False
    note: str = ""
    nominal_durations: FloatArray | None = None

    @classmethod
    def from_constant(cls, rul: float, note: str) -> Self:
        """Build a distribution in which every quantile is `rul`."""
        return cls(rul, np.full(len(QUANTILE_LEVELS), rul), note=note)

    @classmethod
    def from_lower_bound(cls, lower_bound: float) -> Self:
        """Build the distribution for a flat signal, in which every quantile above 5% is infinite."""
        quantiles = np.full(len(QUANTILE_LEVELS), np.inf)
        quantiles[: LOWER_INDEX + 1] = lower_bound
        return cls(lower_bound, quantiles, is_lower_bound=True, note=FLAT_SIGNAL_NOTE)

    @property
    def lower(self) -> float:
        """The lower bound of the 90% prediction interval."""
        return float(min(self.quantiles[LOWER_INDEX], self.rul))

    @property
    def upper(self) -> float:
        """The upper bound of the 90% prediction interval."""
        return float(max(self.quantiles[UPPER_INDEX], self.rul))

    @property
    def has_point_estimate(self) -> bool:
        """Whether `rul` is an estimate, as opposed to NaN or a lower bound."""
        return not (np.isnan(self.rul) or self.is_lower_bound)

    def compute_failure_probability(self, horizon: float) -> float:
        """Return the probability of reaching the limit within `horizon`, or NaN without a point estimate."""
        return float(np.mean(self.quantiles <= horizon)) if self.has_point_estimate else np.nan

    def clip_upper(self, max_rul: float, note: str) -> Self:
        """Limit the RUL to `max_rul`, and use `note` if that changes the point estimate.

        A distribution without a point estimate becomes the constant `max_rul`.
        """
        if not self.has_point_estimate:
            quantiles = np.full(len(QUANTILE_LEVELS), max_rul)
            return replace(self, rul=max_rul, quantiles=quantiles, is_lower_bound=False, note=note)
        return replace(
            self,
            rul=min(self.rul, max_rul),
            quantiles=self.quantiles.clip(max=max_rul),
            note=note if max_rul < self.rul else self.note,
        )

    def advance_time(self, elapsed_time: float) -> Self:
        """Return the distribution after `elapsed_time` has passed without a new reading."""
        rul = float(np.maximum(self.rul - elapsed_time, 0))
        return replace(self, rul=rul, quantiles=(self.quantiles - elapsed_time).clip(0))

    def append_note(self, note: str) -> Self:
        """Return a copy with `note` appended to the existing note."""
        return replace(self, note=f"{self.note}; {note}" if self.note else note)
