"""The feature sets of the pipelines: current values, lagged and smoothed values, and past labels.

Lags are defined in time and not in rows, so they keep their meaning when the sampling is irregular. All of them are
computed within one series.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

import numpy as np

from mfg_ops.preprocessing import BoolArray, FloatArray, IntArray
from mfg_ops.regress.rows import ProcessRows
from mfg_ops.regress.timeline import Timeline

# Window i holds the rows whose age, in row steps, is above edge i - 1 and at most edge i. Older windows are wider, so
# a few features cover both a short dead time and a slow response.
FINE_WINDOW_EDGES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
COARSE_WINDOW_EDGES = (1, 4, 16, 32)
SPARSE_LABEL_WINDOW_EDGES = (48, 64, 96, 128, 192, 256)  # These are added up to twice the time between labels.
JITTER_TOLERANCE = 0.5  # in row steps
MIN_ROWS_PER_LAG_FEATURE = 4
MAX_LAGGED_COLUMNS = 24
MAX_RANKING_ROWS = 3_000
MAX_DEAD_TIME_CANDIDATES = 64
MIN_DEAD_TIME_Z_SCORE = 3.5

LABEL_DIFFERENCE_COUNT = 6
LABEL_MEAN_LENGTHS = (4, 16, 64)
LABEL_LOOKBACK_STEPS = 256
MAX_HORIZON_QUANTILE = 0.95
MAX_HORIZON_FACTOR = 1.5


class FeatureSet(StrEnum):
    """The inputs of a pipeline."""

    NONE = "none"
    LABELS = "labels"  # past labels only
    CURRENT = "current"  # the row's own values
    LAGS = "lags"  # also the means over earlier time windows
    LAGS_AND_LABELS = "lags+labels"

    @property
    def uses_sensors(self) -> bool:
        """Whether the feature set includes the columns of X."""
        return self not in (FeatureSet.NONE, FeatureSet.LABELS)

    @property
    def uses_lags(self) -> bool:
        """Whether the feature set includes the columns of earlier rows."""
        return self in (FeatureSet.LAGS, FeatureSet.LAGS_AND_LABELS)

    @property
    def uses_labels(self) -> bool:
        """Whether the feature set includes past labels. The learner then predicts the change from the last one."""
        return self in (FeatureSet.LABELS, FeatureSet.LAGS_AND_LABELS)


@dataclass(frozen=True)
class FeatureBuilder:
    """Computes the feature sets for selected rows.

    Attributes
    ----------
    timeline : Timeline
        The time scales.
    lagged_columns : int array
        The design columns that get lagged features.
    window_edges : float array
        The greatest age of a row in each lag window.
    delayed_columns, dead_times : arrays
        The design columns that affect the label after a dead time, and those times.
    max_horizon : float
        The greatest age of the last known label at which the past labels are usable. It is a little above the ages
        that occur in training.
    """

    timeline: Timeline
    lagged_columns: IntArray
    window_edges: FloatArray
    delayed_columns: IntArray
    dead_times: FloatArray
    max_horizon: float

    @classmethod
    def from_rows(cls, rows: ProcessRows, indices: IntArray, timeline: Timeline) -> Self:
        """Select the windows and the lagged columns for the labeled training rows at `indices`."""
        column_count = rows.design.shape[1]
        fine_feature_count = min(column_count, MAX_LAGGED_COLUMNS) * len(FINE_WINDOW_EDGES)
        is_fine = len(indices) >= MIN_ROWS_PER_LAG_FEATURE * fine_feature_count
        steps = [*(FINE_WINDOW_EDGES if is_fine else COARSE_WINDOW_EDGES)]
        steps += [edge for edge in SPARSE_LABEL_WINDOW_EDGES if edge * timeline.row_step <= 2 * timeline.label_step]
        edges = (np.array(steps) + JITTER_TOLERANCE) * timeline.row_step

        columns = np.arange(column_count)
        sample = indices[-MAX_RANKING_ROWS:]
        if column_count > MAX_LAGGED_COLUMNS:
            windows = [rows.design[sample], *_iter_window_means(rows, sample, columns, edges)]
            scores = np.max([_compute_correlations(window, rows.labels[sample]) for window in windows], axis=0)
            columns = np.sort(np.argsort(-scores, kind="stable")[:MAX_LAGGED_COLUMNS])

        horizons = find_last_labels(rows, indices, timeline)[1]
        horizons = horizons[np.isfinite(horizons)]
        max_horizon = MAX_HORIZON_FACTOR * np.quantile(horizons, MAX_HORIZON_QUANTILE) if len(horizons) else 0
        candidate_steps = np.unique(np.linspace(0, steps[-1], MAX_DEAD_TIME_CANDIDATES + 1).round())
        dead_times = _estimate_dead_times(rows, sample, columns, candidate_steps * timeline.row_step, edges[-1])
        return cls(timeline, columns, edges, columns[dead_times > 0], dead_times[dead_times > 0], float(max_horizon))

    @property
    def lookback(self) -> float:
        """The greatest age of a row that a feature depends on."""
        return max(float(self.window_edges[-1]), self.timeline.get_lookback(LABEL_LOOKBACK_STEPS))

    def has_recent_label(self, rows: ProcessRows, indices: IntArray) -> BoolArray:
        """Return whether the past labels are usable for each of the rows at `indices`."""
        return find_last_labels(rows, indices, self.timeline)[1] <= self.max_horizon

    def build_inputs(self, feature_set: FeatureSet, rows: ProcessRows, indices: IntArray) -> FloatArray:
        """Return the sensor values that act on the rows at `indices`: their own, and those one dead time earlier."""
        if not feature_set.uses_sensors:
            return np.zeros((len(indices), 0))
        if not feature_set.uses_lags:
            return rows.design[indices]
        delayed_values = [
            _interpolate_values(rows, indices, column, dead_time, self.window_edges[-1])
            for column, dead_time in zip(self.delayed_columns[:, None], self.dead_times, strict=True)
        ]
        return np.hstack([rows.design[indices], *delayed_values])

    def build_features(
        self, feature_set: FeatureSet, rows: ProcessRows, indices: IntArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the feature matrix of the rows at `indices`, and the offset to add to the learner's prediction."""
        blocks = [self.build_inputs(feature_set, rows, indices)]
        if feature_set.uses_lags:
            blocks += _iter_window_means(rows, indices, self.lagged_columns, self.window_edges)
        if not feature_set.uses_labels:
            return np.hstack(blocks), np.zeros(len(indices))
        columns = self.lagged_columns if feature_set.uses_sensors else self.lagged_columns[:0]
        label_features = self._build_label_features(rows, indices, columns)
        return np.hstack([*blocks, label_features]), label_features[:, 0]

    def _build_label_features(self, rows: ProcessRows, indices: IntArray, columns: IntArray) -> FloatArray:
        """Return the last known label, the differences and means of the labels before it, and the change of `columns`.

        The change is measured from the row of the last label. A row without a known label gets zeros.
        """
        feature_count = 1 + LABEL_DIFFERENCE_COUNT + len(LABEL_MEAN_LENGTHS) + len(columns)
        features = np.zeros((len(indices), feature_count))
        for positions, label_times, samples in _iter_series_labels(rows, indices, columns):
            starts, stops = self.timeline.find_label_ranges(
                label_times, rows.times[indices[positions]], LABEL_LOOKBACK_STEPS
            )
            has_label = stops > starts
            positions, starts, stops = positions[has_label], starts[has_label, None], stops[has_label, None]
            labels = samples[:, 0]
            recent = labels[np.maximum(stops - 1 - np.arange(LABEL_DIFFERENCE_COUNT + 1), starts)]
            sums = np.cumulative_sum(labels, include_initial=True)
            mean_starts = np.maximum(stops - np.array(LABEL_MEAN_LENGTHS), starts)
            means = (sums[stops] - sums[mean_starts]) / (stops - mean_starts)
            changes = rows.design[np.ix_(indices[positions], columns)] - samples[stops[:, 0] - 1, 1:]
            features[positions] = np.hstack([recent[:, :1], np.diff(recent), means - recent[:, :1], changes])
        return features


def find_last_labels(
    rows: ProcessRows, indices: IntArray, timeline: Timeline, step_count: float = LABEL_LOOKBACK_STEPS
) -> tuple[FloatArray, FloatArray]:
    """Return the last known label in the series of each row at `indices`, and its age.

    They are NaN and infinity if no label became known in the last `step_count` label steps.
    """
    labels = np.full(len(indices), np.nan)
    ages = np.full(len(indices), np.inf)
    for positions, label_times, samples in _iter_series_labels(rows, indices, indices[:0]):
        times = rows.times[indices[positions]]
        starts, stops = timeline.find_label_ranges(label_times, times, step_count)
        has_label = stops > starts
        labels[positions[has_label]] = samples[stops[has_label] - 1, 0]
        ages[positions[has_label]] = times[has_label] - label_times[stops[has_label] - 1]
    return labels, ages


def select_correlated_columns(X: FloatArray, y: FloatArray, max_count: int) -> IntArray:
    """Return the ascending indices of the `max_count` columns of `X` that correlate most with `y`."""
    return np.sort(np.argsort(-_compute_correlations(X, y), kind="stable")[:max_count])


def _compute_correlations(X: FloatArray, y: FloatArray) -> FloatArray:
    """Return the absolute correlation of each column of `X` with `y`, which is 0 for a constant column."""
    X = X - X.mean(axis=0)
    y = y - y.mean()
    norms = np.linalg.norm(X, axis=0) * np.linalg.norm(y)
    return np.abs(y @ X) / np.where(norms > np.finfo(np.float32).eps, norms, np.inf)


def _estimate_dead_times(
    rows: ProcessRows, indices: IntArray, columns: IntArray, candidates: FloatArray, max_age: float
) -> FloatArray:
    """Return, for each of `columns`, the candidate age at which it correlates best with the label, or 0 if none does.

    Changes between consecutive labeled rows are correlated, because drift would correlate the levels at any age.
    """
    order = np.argsort(rows.series[indices], kind="stable")
    label_changes = np.diff(rows.labels[indices][order])
    correlations = np.array(
        [
            _compute_correlations(
                np.diff(_interpolate_values(rows, indices, columns, age, max_age)[order], axis=0), label_changes
            )
            for age in candidates
        ]
    )
    is_significant = correlations.max(axis=0) * np.sqrt(len(indices)) > MIN_DEAD_TIME_Z_SCORE
    return np.where(is_significant, candidates[correlations.argmax(axis=0)], 0)


def _interpolate_values(
    rows: ProcessRows, indices: IntArray, columns: IntArray, age: float, max_age: float
) -> FloatArray:
    """Return the values of `columns` at `age` before each row, interpolated between rows no older than `max_age`."""
    values = rows.design[np.ix_(indices, columns)]
    if not age:
        return values
    for positions, series_indices in _iter_series(rows, indices):
        series_times = rows.times[series_indices]
        times = rows.times[indices[positions]]
        newer = np.searchsorted(series_times, times - age)
        older = np.maximum(newer - 1, np.searchsorted(series_times, times - max_age))
        gaps = series_times[newer] - series_times[older]
        older_weights = ((series_times[newer] - times + age) / np.where(gaps > 0, gaps, np.inf))[:, None]
        values[positions] = older_weights * rows.design[np.ix_(series_indices[older], columns)]
        values[positions] += (1 - older_weights) * rows.design[np.ix_(series_indices[newer], columns)]
    return values


def _iter_series(rows: ProcessRows, indices: IntArray) -> Iterator[tuple[IntArray, IntArray]]:
    """Yield the positions in `indices` of the rows of each series, and the indices of all rows of that series."""
    selected_series = rows.series[indices]
    for value in np.unique(selected_series):
        yield np.flatnonzero(selected_series == value), np.flatnonzero(rows.series == value)


def _iter_series_labels(
    rows: ProcessRows, indices: IntArray, columns: IntArray
) -> Iterator[tuple[IntArray, FloatArray, FloatArray]]:
    """Yield each series' positions in `indices`, its distinct label times, and the mean label and `columns` at each."""
    for positions, series_indices in _iter_series(rows, indices):
        labeled = series_indices[~np.isnan(rows.labels[series_indices])]
        if len(labeled):
            label_times, starts, counts = np.unique(rows.times[labeled], return_index=True, return_counts=True)
            samples = np.column_stack([rows.labels[labeled], rows.design[np.ix_(labeled, columns)]])
            yield positions, label_times, np.add.reduceat(samples, starts) / counts[:, None]


def _iter_window_means(
    rows: ProcessRows, indices: IntArray, columns: IntArray, edges: FloatArray
) -> Iterator[FloatArray]:
    """Yield the means of `columns` in each lag window. An empty window takes the value of the next newer one."""
    series_sums = [
        (
            positions,
            rows.times[series_indices],
            np.cumulative_sum(rows.design[np.ix_(series_indices, columns)], axis=0, include_initial=True),
        )
        for positions, series_indices in _iter_series(rows, indices)
    ]
    means = rows.design[np.ix_(indices, columns)]
    for min_age, max_age in zip([0, *edges], edges, strict=False):
        means = means.copy()
        for positions, series_times, sums in series_sums:
            times = rows.times[indices[positions]]
            starts = np.searchsorted(series_times, times - max_age)
            stops = np.searchsorted(series_times, times - min_age)
            has_rows = stops > starts
            starts, stops = starts[has_rows], stops[has_rows]
            means[positions[has_rows]] = (sums[stops] - sums[starts]) / (stops - starts)[:, None]
        yield means
