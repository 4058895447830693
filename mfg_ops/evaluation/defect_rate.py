"""A sequential test of whether the flagged share of a classifier's predictions has risen.

The test is a CUSUM for Bernoulli data, evaluated backward from the newest row. With
the flags x, the log-likelihood ratio of doubled odds against the baseline share p0, on the newest m rows, is

    L(m) = ln(2) * sum(x - k) / dispersion,  where k = ln(1 + p0) / ln(2).

The first m at which |L(m)| reaches `MIN_LOG_LIKELIHOOD_RATIO` decides. The result depends on the rows, and not on how
often they are checked. `dispersion` corrects for autocorrelation, as in a quasi-likelihood.
"""

from dataclasses import dataclass
from math import log, log1p, sqrt
from typing import Self

import numpy as np

from mfg_ops.preprocessing import BoolArray, FloatArray

LOG_ODDS_RATIO = log(2)
MIN_LOG_LIKELIHOOD_RATIO = 12
MIN_BASELINE_ROW_COUNT = 100
MAX_ROW_COUNT = 50_000  # The newest rows that a check reads.
STANDARD_ERROR_COUNT = 2  # The margin for the sampling error of the baseline's share and dispersion.
BATCH_COUNTS = (20, 60, 200)


@dataclass(frozen=True)
class ControlLimit:
    """The normal level and variation of a flagged share.

    Attributes
    ----------
    baseline_share : float
        The flagged share of the baseline rows.
    upper_share : float
        The highest share that is considered normal in the long run. It is p0.
    dispersion : float
        The variance of the flagged count of many consecutive rows, divided by its binomial variance. It is at least 1.
    """

    baseline_share: float
    upper_share: float
    dispersion: float

    @classmethod
    def from_flags(cls, flags: BoolArray) -> Self:
        """Estimate the limit from the flags of the baseline rows, in time order."""
        smoothed_share = (flags.sum() + 1) / (len(flags) + 2)
        binomial_variance = smoothed_share * (1 - smoothed_share)
        sums = np.concatenate([[0], np.cumsum(flags - flags.mean())])
        variance = max(_estimate_long_run_variance(sums, batch_count) for batch_count in BATCH_COUNTS)
        dispersion = max(1.0, variance / binomial_variance)
        margin = STANDARD_ERROR_COUNT * sqrt(dispersion * binomial_variance / len(flags))
        return cls(float(flags.mean()), float(min(smoothed_share + margin, 1)), float(dispersion))

    @property
    def reference_share(self) -> float:
        """The share k, which is equally likely under the baseline and under doubled odds."""
        return log1p(self.upper_share) / LOG_ODDS_RATIO

    @property
    def decision_interval(self) -> float:
        """The number of flags above or below `reference_share` that decides the test."""
        return MIN_LOG_LIKELIHOOD_RATIO * self.dispersion / LOG_ODDS_RATIO

    def get_limit(self, row_count: int) -> float:
        """Return the upper control limit of the flagged share of `row_count` consecutive rows."""
        return self.reference_share + self.decision_interval / row_count


@dataclass(frozen=True)
class ShareVerdict:
    """Whether the newest `row_count` rows, of which `share` are flagged, are above the control limit or normal."""

    is_elevated: bool
    row_count: int
    share: float


def estimate_control_limit(flags: BoolArray, new_row_count: int) -> ControlLimit | None:
    """Return the limit from the older half of `flags`, which is in time order, or None if there are too few rows.

    The last `new_row_count` rows are not part of the baseline, unless too few rows precede them.
    """
    baseline_count = len(flags) // 2
    if len(flags) - new_row_count >= MIN_BASELINE_ROW_COUNT:
        baseline_count = min(max(baseline_count, MIN_BASELINE_ROW_COUNT), len(flags) - new_row_count)
    return ControlLimit.from_flags(flags[:baseline_count]) if baseline_count >= MIN_BASELINE_ROW_COUNT else None


def evaluate_newest_rows(flags: BoolArray, limit: ControlLimit) -> ShareVerdict | None:
    """Return the verdict on the newest rows of `flags`, which is in time order, or None if it is undecided.

    The rows of an elevated verdict begin at the maximum likelihood estimate of the rise.
    """
    excess_counts = np.cumsum(flags[::-1] - limit.reference_share)
    is_normal = excess_counts <= -limit.decision_interval
    row_count = int(is_normal.argmax()) + 1 if is_normal.any() else len(flags)
    is_elevated = bool((excess_counts[:row_count] >= limit.decision_interval).any())
    if is_elevated:
        row_count = int(excess_counts[:row_count].argmax()) + 1
    elif not is_normal.any():
        return None
    return ShareVerdict(is_elevated, row_count, float(flags[-row_count:].mean()))


def _estimate_long_run_variance(sums: FloatArray, batch_count: int) -> float:
    """Return an upper estimate of n times the variance of the mean of n flags, by overlapping batch means.

    `sums` holds the cumulative sums of the centered flags, starting with 0.
    """
    row_count = len(sums) - 1
    batch_size = max(row_count // batch_count, 1)
    batch_sums = sums[batch_size:] - sums[:-batch_size]
    variance = batch_sums @ batch_sums / len(batch_sums) / batch_size / (1 - batch_size / row_count)
    relative_error = sqrt(4 / 3 * batch_size / row_count)
    return float(variance * (1 + STANDARD_ERROR_COUNT * relative_error))
