"""The reduction of a service cycle to a fixed number of increments of load and wear."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from scipy.ndimage import maximum_filter1d

from mfg_ops.preprocessing import BoolArray, FloatArray, IntArray
from mfg_ops.rul.cycles import ServiceCycle

# The start of each block, as a fraction of the load between the first and the last valid sample. The last blocks are
# shorter, because they determine the current wear.
BLOCK_START_FRACTIONS = np.r_[np.linspace(0, 0.94, 16), 0.98]
BLOCK_COUNT = len(BLOCK_START_FRACTIONS)
# The noise of a block is estimated from at least this many samples, which end with the block.
MIN_NOISE_SAMPLE_COUNT = 30
# The prior standard deviation of one sample's wear, which counts as one sample, and the minimum for a block mean.
PRIOR_NOISE_STD = 0.005
MIN_BLOCK_NOISE_STD = 1e-4
# Dust cannot reduce the wear, so a fall by more than both of these amounts has another cause.
MIN_FALL = 0.01
MIN_FALL_STD = 4


@dataclass(frozen=True)
class _SampleBlocks:
    """Consecutive blocks of a cycle's valid samples, with one row of blocks for each selected reading.

    Attributes
    ----------
    starts, ends : ndarray of shape (n_readings, BLOCK_COUNT)
        The range of samples in each block. An empty block has the range of the preceding sample.
    is_empty : ndarray of shape (n_readings, BLOCK_COUNT)
        Whether no sample falls in the block.
    """

    starts: IntArray
    ends: IntArray
    is_empty: BoolArray

    @classmethod
    def from_cycle(cls, cycle: ServiceCycle, load: FloatArray, reading_indices: IntArray) -> Self:
        """Divide the samples up to each of `reading_indices` by `load`, the cumulative load at each reading."""
        sample_indices = cycle.valid_samples.indices
        sample_loads = load[sample_indices]
        sample_counts = np.searchsorted(sample_indices, reading_indices, side="right").clip(1)[:, None]
        load_ranges = sample_loads[sample_counts - 1] - sample_loads[0]
        starts = np.searchsorted(sample_loads, sample_loads[0] + BLOCK_START_FRACTIONS * load_ranges)
        ends = np.hstack([starts[:, 1:], sample_counts])
        is_empty = starts == ends
        ends = ends.clip(1)
        return cls(np.minimum(starts, ends - 1), ends, is_empty)

    def compute_means(self, sample_values: FloatArray) -> FloatArray:
        """Average the last axis of `sample_values` in each block. Returns shape (..., n_readings, BLOCK_COUNT)."""
        sums = np.cumulative_sum(sample_values, axis=-1, include_initial=True)
        return (sums[..., self.ends] - sums[..., self.starts]) / (self.ends - self.starts)


@dataclass(frozen=True)
class WearIncrements:
    """Wear against load at the start of a cycle, which is point 0, and at the mean of each sample block.

    Each row describes one cycle up to one reading.

    Attributes
    ----------
    load_steps : ndarray of shape (n_rows, BLOCK_COUNT)
        The load between consecutive points.
    trailing_load : ndarray of shape (n_rows,)
        The load between the last point and the reading.
    wear : ndarray of shape (n_rows, BLOCK_COUNT + 1)
        The wear at each point. A point without a measurement has the wear of a neighboring sample.
    noise_variances : ndarray of shape (n_rows, BLOCK_COUNT + 1)
        The variance of `wear` if the noise is uncorrelated, or NaN for a point without a measurement.
    disturbances : ndarray of shape (n_rows, BLOCK_COUNT)
        How far the wear near each step is below its earlier maximum, or 0 if that is not significant. The cause is an
        event that was too small to detect, such as the replacement of a nearly new filter.
    starts_new : ndarray of shape (n_rows,)
        Whether point 0 is a new filter.
    """

    load_steps: FloatArray
    trailing_load: FloatArray
    wear: FloatArray
    noise_variances: FloatArray
    disturbances: FloatArray
    starts_new: BoolArray

    @classmethod
    def from_cycle(cls, cycle: ServiceCycle, load: FloatArray, reading_indices: IntArray) -> Self:
        """Build one row for each of `reading_indices`. `load` is the cumulative load at each reading of `cycle`."""
        sample_indices, wear = cycle.valid_samples
        blocks = _SampleBlocks.from_cycle(cycle, load, reading_indices)
        block_loads, block_wear = blocks.compute_means(np.array([load[sample_indices], wear]))
        variances = _estimate_noise_variances(wear, blocks) / (blocks.ends - blocks.starts) + MIN_BLOCK_NOISE_STD**2
        row_count = len(reading_indices)
        return cls(
            load_steps=np.diff(block_loads, prepend=0).clip(0),
            trailing_load=load[reading_indices] - block_loads[:, -1],
            wear=np.hstack([block_wear[:, :1], block_wear]),
            noise_variances=np.hstack([np.full((row_count, 1), np.nan), np.where(blocks.is_empty, np.nan, variances)]),
            disturbances=_measure_disturbances(block_wear, variances),
            starts_new=np.full(row_count, cycle.starts_with_new_filter),
        )

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        """Join the rows of `parts`."""
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


def _measure_disturbances(block_wear: FloatArray, variances: FloatArray) -> FloatArray:
    """Return the largest significant fall at the ends of each step and of its two neighbors."""
    falls = np.maximum.accumulate(block_wear, axis=1) - block_wear
    falls[falls < np.maximum(MIN_FALL_STD * np.sqrt(2 * variances), MIN_FALL)] = 0
    return maximum_filter1d(falls, size=4, axis=1)


def _estimate_noise_variances(wear: FloatArray, blocks: _SampleBlocks) -> FloatArray:
    """Return the variance of one sample in each block, from second differences, which cancel the local slope."""
    # The second difference of uncorrelated noise has six times its variance.
    sums = np.cumulative_sum(np.diff(wear, 2) ** 2 / 6, include_initial=True)
    last_ends = (blocks.ends[:, -1:] - 2).clip(0)
    ends = np.minimum((blocks.ends - 2).clip(MIN_NOISE_SAMPLE_COUNT), last_ends)
    starts = np.minimum(blocks.starts, ends - MIN_NOISE_SAMPLE_COUNT).clip(0)
    return (sums[ends] - sums[starts] + PRIOR_NOISE_STD**2) / (ends - starts + 1)
