"""Control limits, and the screening of anomalies in the baseline, from out-of-block statistics in time order."""

import numpy as np
from scipy.stats import chi2

from mfg_ops.preprocessing import BoolArray, FloatArray, estimate_autocorrelation_time

TAIL_SIZE = 100  # An exponential distribution is fitted to this effective number of the largest values,
MAX_TAIL_FRACTION = 0.2  # but to no more than this fraction of all values.
MIN_OVERLAP_ROWS = 20  # The overlap of the statistics is measured on at least this many exceedances of each.

SCREENING_TAIL_FRACTIONS = (0.25, 0.1)
SCREENED_FALSE_ALARM_SHARE = 0.1  # Screening removes normal rows at up to this share of the false alarm rate.
MIN_SCREENED_STATISTIC = 25  # five standard deviations, squared


def estimate_limit(statistics: FloatArray, exceedance_rate: float) -> float:
    """Return the value that later `statistics` exceed at no more than `exceedance_rate`.

    Above a threshold u, which the fraction q of the values exceed, the tail is taken as exponential with the mean
    excess m (peaks over threshold). With a margin of one standard error, the limit is

        u + m * log(q / exceedance_rate) * (1 + 1 / sqrt(k))

    where k is the effective number of values above u, given their autocorrelation. It is never below the empirical
    quantile, which prevails if the tail is heavier.
    """
    effective_count = _count_effective_rows(statistics)
    tail_fraction = min(max(TAIL_SIZE / effective_count, exceedance_rate), MAX_TAIL_FRACTION)
    threshold = np.quantile(statistics, 1 - tail_fraction)
    mean_excess = (statistics - threshold).clip(min=0).mean() / tail_fraction
    margin = 1 / np.sqrt(tail_fraction * effective_count)
    extrapolated_limit = threshold + mean_excess * np.log(tail_fraction / exceedance_rate) * (1 + margin)
    empirical_limit = np.quantile(statistics, 1 - exceedance_rate, method="weibull")
    return float(max(extrapolated_limit, empirical_limit, chi2.isf(exceedance_rate, 1)))


def divide_false_alarm_rate(statistics: FloatArray, false_alarm_rate: float) -> float:
    """Return the exceedance rate of each column of `statistics` at which any of them exceeds at `false_alarm_rate`.

    This is the Bonferroni correction with the effective number of columns, as they often exceed on the same rows.
    A NaN does not exceed.
    """
    rate = min(max(false_alarm_rate, MIN_OVERLAP_ROWS / len(statistics)), MAX_TAIL_FRACTION)
    exceeds = statistics > np.nanquantile(statistics, 1 - rate, axis=0)
    effective_count = exceeds.any(axis=1).sum() / max(exceeds.sum(axis=0).max(), 1)
    return false_alarm_rate / max(effective_count, 1)


def find_outliers(statistics: FloatArray, false_alarm_rate: float) -> BoolArray:
    """Return the mask of the `statistics` that are too large to belong to the tail of the others.

    A Pareto tail is extrapolated from two central quantiles, which a few anomalies hardly move. Unlike a fixed
    multiple of the spread, it keeps the extreme values of a heavy-tailed sensor, which later rows will have too.
    """
    wide_fraction, narrow_fraction = SCREENING_TAIL_FRACTIONS
    low_quantile, high_quantile = np.quantile(statistics, [1 - wide_fraction, 1 - narrow_fraction]).clip(min=1)
    exponent = np.log(high_quantile / low_quantile) / np.log(wide_fraction / narrow_fraction)
    exponent *= 1 + 2 / np.sqrt(wide_fraction * _count_effective_rows(statistics))  # two standard errors
    log_ratio = exponent * np.log(narrow_fraction / (SCREENED_FALSE_ALARM_SHARE * false_alarm_rate))
    return np.log(statistics.clip(min=1)) > max(np.log(high_quantile) + log_ratio, np.log(MIN_SCREENED_STATISTIC))


def _count_effective_rows(statistics: FloatArray) -> float:
    # The values are clipped so that the anomalies among them do not determine the autocorrelation.
    clipped = statistics.clip(max=np.quantile(statistics, 1 - min(SCREENING_TAIL_FRACTIONS)))
    return len(statistics) / estimate_autocorrelation_time(clipped)
