"""Weighted moments of many overlapping ranges of one array, in time that does not grow with their overlap.

The array is cut at the bounds of all ranges. Each segment is summarized once, and each range merges O(log n) runs of
segments with the formulas of Chan, Golub and LeVeque (1979). Unlike differences of cumulative sums, this loses no
precision on a long array, and an outlier affects only the ranges that contain it.
"""

from typing import NamedTuple, Self

import numpy as np

from mfg_ops.preprocessing.arrays import FloatArray, IntArray


class Moments(NamedTuple):
    """Summaries of sets of weighted (time, value) points. The `scatter` fields are sums of products of deviations."""

    weight: FloatArray
    mean_time: FloatArray
    mean_value: FloatArray
    time_scatter: FloatArray
    value_scatter: FloatArray
    cross_scatter: FloatArray
    minimum: FloatArray
    maximum: FloatArray
    total: FloatArray

    @classmethod
    def create_empty(cls, count: int) -> Self:
        """Return the summaries of `count` empty sets."""
        moments = cls(*np.zeros((len(cls._fields), count)))
        moments.minimum[:] = np.inf
        moments.maximum[:] = -np.inf
        return moments

    @classmethod
    def from_points(cls, times: FloatArray, values: FloatArray, weights: FloatArray) -> Self:
        """Return the summaries of sets of one point each."""
        zeros = np.zeros(len(values))
        return cls(weights, times, values, zeros, zeros, zeros, values, values, values)

    @classmethod
    def from_segments(cls, times: FloatArray, values: FloatArray, weights: FloatArray, starts: IntArray) -> Self:
        """Summarize the points from each of `starts`, which increase from 0, to the next. Weights are positive."""
        lengths = np.diff(starts, append=len(values))
        weight = np.add.reduceat(weights, starts)

        def center_points(points: FloatArray) -> tuple[FloatArray, FloatArray]:
            # Subtracting the first point keeps the mean of a constant segment exact.
            deviations = points - np.repeat(points[starts], lengths)
            offsets = np.add.reduceat(deviations * weights, starts) / weight
            deviations -= np.repeat(offsets, lengths)
            return points[starts] + offsets, deviations

        mean_time, time_deviations = center_points(times)
        mean_value, value_deviations = center_points(values)
        weighted_time_deviations = time_deviations * weights
        return cls(
            weight,
            mean_time,
            mean_value,
            np.add.reduceat(weighted_time_deviations * time_deviations, starts),
            np.add.reduceat(value_deviations * value_deviations * weights, starts),
            np.add.reduceat(weighted_time_deviations * value_deviations, starts),
            np.minimum.reduceat(values, starts),
            np.maximum.reduceat(values, starts),
            np.add.reduceat(values, starts),
        )

    def select(self, selection: slice | IntArray) -> Moments:
        """Return the summaries that `selection` indexes."""
        return Moments(*(array[selection] for array in self))

    def merge(self, other: Moments) -> Moments:
        """Return the summaries of the pairwise unions with `other`, whose weights are positive."""
        weight = self.weight + other.weight
        share = other.weight / weight
        time_difference = other.mean_time - self.mean_time
        value_difference = other.mean_value - self.mean_value
        factor = self.weight * share
        return Moments(
            weight,
            self.mean_time + share * time_difference,
            self.mean_value + share * value_difference,
            self.time_scatter + other.time_scatter + factor * time_difference * time_difference,
            self.value_scatter + other.value_scatter + factor * value_difference * value_difference,
            self.cross_scatter + other.cross_scatter + factor * time_difference * value_difference,
            np.minimum(self.minimum, other.minimum),
            np.maximum(self.maximum, other.maximum),
            self.total + other.total,
        )

    def add_at(self, indices: IntArray, other: Moments) -> None:
        """Merge `other` into the summaries at `indices`, in place."""
        for array, merged_array in zip(self, self.select(indices).merge(other), strict=True):
            array[indices] = merged_array


def summarize_ranges(
    times: FloatArray, values: FloatArray, weights: FloatArray, starts: IntArray, stops: IntArray
) -> Moments:
    """Return the summaries of the points `starts[i]:stops[i]`. A range may be empty."""
    result = Moments.create_empty(len(starts))
    if not len(values):
        return result
    cuts = np.unique(np.concatenate([[0], starts, stops]))
    cuts = cuts[cuts < len(values)]
    positions = np.searchsorted(cuts, starts)
    segment_counts = np.searchsorted(cuts, stops) - positions
    runs = Moments.from_segments(times, values, weights, cuts)
    run_length = 1  # `runs` summarizes this many segments from each position.
    while run_length <= segment_counts.max(initial=0):
        indices = np.flatnonzero(segment_counts & run_length)
        result.add_at(indices, runs.select(positions[indices]))
        positions[indices] += run_length
        runs = runs.select(slice(None, -run_length)).merge(runs.select(slice(run_length, None)))
        run_length *= 2
    return result
