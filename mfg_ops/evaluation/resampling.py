"""The bootstrap and the permutation test over blocks of rows, which keep the serial dependence inside each block."""

from functools import lru_cache

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from mfg_ops.preprocessing import FloatArray, IntArray, estimate_autocorrelation_time

BOOTSTRAP_COUNT = 1_000
MAX_RESAMPLING_UNITS = 1_000  # More units are pooled into this many.
PERMUTATION_COUNT = 2_000
BLOCK_LENGTH_FACTOR = 5  # The length of a block, in autocorrelation times.
MIN_BLOCK_COUNT = 10
# A weak dependence over a long range hardly shows in the autocorrelation time, so blocks are never very short.
MAX_BLOCK_COUNT = 40


def count_blocks(*series: ArrayLike) -> int:
    """Return the number of nearly independent blocks that `series`, which are in time order, can be cut into."""
    values = np.column_stack(series)
    block_length = BLOCK_LENGTH_FACTOR * estimate_autocorrelation_time(values)
    return min(int(np.clip(len(values) / block_length, MIN_BLOCK_COUNT, MAX_BLOCK_COUNT)), len(values))


def assign_blocks(*series: ArrayLike, groups: ArrayLike | None = None) -> IntArray:
    """Return the index of each row's contiguous block, given numeric `series` of equal length in time order.

    Resampling these blocks in place of rows is the non-overlapping block bootstrap (Carlstein 1986). The rows of one
    of `groups` are in the same block.
    """
    row_count = np.shape(series[0])[0]
    group_ids = np.arange(row_count) if groups is None else encode_groups(groups)
    group_sizes = np.bincount(group_ids)
    preceding_row_counts = np.cumsum(group_sizes) - group_sizes
    return pd.factorize(preceding_row_counts * count_blocks(*series) // row_count)[0][group_ids]


def encode_groups(groups: ArrayLike) -> IntArray:
    """Number the group labels in order of first occurrence. Each missing label is a group of its own."""
    codes, _ = pd.factorize(pd.Series(groups))
    return pd.factorize(np.where(codes >= 0, codes, -1 - np.arange(len(codes))))[0]


def assign_resampling_units(group_ids: ArrayLike) -> IntArray:
    """Return the index of each row's resampling unit, which is its group or a pool of groups."""
    return encode_groups(group_ids) % MAX_RESAMPLING_UNITS


def sum_by_unit(
    units: IntArray, subset_codes: IntArray, subset_count: int, weights: ArrayLike | None = None
) -> FloatArray:
    """Sum `weights`, or count the samples, into an array of shape (n_units, subset_count)."""
    cell_count = (units.max() + 1) * subset_count
    sums = np.bincount(units * subset_count + subset_codes, weights, cell_count)
    return sums.reshape(-1, subset_count).astype(float)


def resample_totals(unit_statistics: FloatArray) -> FloatArray:
    """Sum additive statistics of shape (n_units, ...) over each bootstrap sample, giving (BOOTSTRAP_COUNT, ...)."""
    return np.tensordot(_draw_bootstrap_counts(len(unit_statistics)), unit_statistics, 1)


def compute_critical_value(unit_count: int, alpha: FloatArray | float) -> FloatArray:
    """Return the number of bootstrap standard errors for a one-sided level of `alpha`.

    It is a Student's t quantile with Bessel's correction, because there may be few units.
    """
    degrees_of_freedom = max(unit_count - 1, 1)
    return -stdtrit(degrees_of_freedom, alpha) * np.sqrt(unit_count / degrees_of_freedom)


def estimate_mean_interval(
    values: FloatArray,
    block_ids: ArrayLike,
    confidence: float = 0.9,
    minimum: float | None = None,
    maximum: float | None = None,
) -> tuple[float, float]:
    """Return the block bootstrap's confidence interval of the mean of `values`, clipped to [`minimum`, `maximum`]."""
    units = assign_resampling_units(block_ids)
    totals = resample_totals(np.column_stack([np.bincount(units, values), np.bincount(units)]))
    standard_error = (totals[:, 0] / totals[:, 1]).std()
    margin = compute_critical_value(units.max() + 1, (1 - confidence) / 2) * standard_error
    lower, upper = np.clip(np.mean(values) + np.array([-margin, margin]), minimum, maximum)
    return float(lower), float(upper)


def permute_block_products(left: FloatArray, right: FloatArray, block_count: int) -> FloatArray:
    """Return the column sums of `left * right` after each of many random permutations of the blocks of `right`.

    Both arrays have shape (n_rows, n_columns), and the result has (PERMUTATION_COUNT, n_columns). The blocks are
    contiguous and of equal length. The few rows that remain after the last block are not moved.
    """
    block_length = len(left) // block_count
    block_count = len(left) // block_length
    end = block_count * block_length
    left_blocks = left[:end].T.reshape(-1, block_count, block_length)
    right_blocks = right[:end].T.reshape(-1, block_count, block_length)
    pair_products = left_blocks @ right_blocks.transpose(0, 2, 1)
    block_indices = np.arange(block_count)
    permutations = np.random.default_rng(0).permuted(np.tile(block_indices, (PERMUTATION_COUNT, 1)), axis=1)
    sums = np.column_stack([products[block_indices, permutations].sum(axis=1) for products in pair_products])
    return sums + (left[end:] * right[end:]).sum(axis=0)


@lru_cache(4)
def _draw_bootstrap_counts(unit_count: int) -> FloatArray:
    """Return how often each resample contains each unit, with shape (BOOTSTRAP_COUNT, unit_count)."""
    probabilities = np.full(unit_count, 1 / unit_count)
    return np.random.default_rng(0).multinomial(unit_count, probabilities, BOOTSTRAP_COUNT).astype(float)
