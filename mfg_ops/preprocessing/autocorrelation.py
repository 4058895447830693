"""The autocorrelation of series whose rows are in time order."""

import numpy as np
from numpy.typing import ArrayLike

from mfg_ops.preprocessing.arrays import FloatArray

MIN_VARIANCE = 1e-24  # A column with a smaller variance is constant, apart from round-off.


def compute_autocorrelation(values: ArrayLike) -> FloatArray:
    """Return the autocorrelation of each column of `values` at the lags 0 to n_rows - 1, as (n_rows, n_columns).

    A one-dimensional input is one column. NaN counts as the column's mean. A constant column gives 0 at every lag.
    """
    from scipy.fft import irfft, next_fast_len, rfft  # SciPy is slow to import, and `load` imports this package.

    columns = np.asarray(values, dtype=float)
    row_count = len(columns)
    columns = np.ma.masked_invalid(columns.reshape(row_count, -1))
    centered = (columns - columns.mean(axis=0)).filled(0)
    padded_length = next_fast_len(2 * row_count, real=True)
    power = np.abs(rfft(centered, padded_length, axis=0)) ** 2
    covariances = irfft(power, padded_length, axis=0)[:row_count] / row_count
    variances = covariances[0]
    return covariances / np.where(variances > MIN_VARIANCE, variances, np.inf)


def estimate_autocorrelation_time(values: ArrayLike) -> float:
    """Return the number of consecutive rows that are worth one independent row, for the most dependent column.

    It is 1 + 2 * (the sum of the autocorrelations), truncated at the first pair of lags whose sum is not positive
    (Geyer 1992, "Practical Markov Chain Monte Carlo"). Independent rows give about 1.
    """
    if np.shape(values)[0] < 2:
        return 1.0
    correlations = compute_autocorrelation(values)
    pair_count = len(correlations) // 2
    pair_sums = correlations[: 2 * pair_count].reshape(pair_count, 2, -1).sum(axis=1)
    is_initial = np.logical_and.accumulate(pair_sums > 0)
    return max(float(2 * pair_sums.sum(axis=0, where=is_initial).max() - 1), 1)
