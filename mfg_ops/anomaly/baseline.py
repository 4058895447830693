"""The fitted model of one operating mode, and its assessment of rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mfg_ops.anomaly.chart import ControlChart, Signal
from mfg_ops.anomaly.drift import HORIZONS, Drift
from mfg_ops.anomaly.dynamics import MAX_REPEAT_LIMIT, Autoregression, MovingRange
from mfg_ops.anomaly.scaling import standardize_readings
from mfg_ops.anomaly.signals import Signals
from mfg_ops.anomaly.timeline import Timeline
from mfg_ops.preprocessing import FloatArray, IntArray, ObjectArray

# A row with this score on one chart counts as normal in the longer windows. They would otherwise go on flagging
# for their whole length after a large fault has ended.
MIN_MASKED_SCORE = 2
FROZEN_SCORE = 2.0
# A row's score is at least the mean of the latest scores, so that an intermittent fault is flagged continuously.
PERSISTENCE_WINDOW = 32
MAX_PERSISTENT_SCORE = 4  # bounds each score in that mean, so that a few extreme rows do not flag their successors
MIN_RESPONSIBLE_SHARE = 0.25  # relative to the largest share


@dataclass(frozen=True)
class Explanation:
    """Why rows have their scores. `contributions` and `expected_values` have shape (n_rows, n_sensors).

    `signals` is the `Signal` of the chart with each row's score, to which its `contributions` sum.
    """

    signals: ObjectArray
    contributions: FloatArray
    expected_values: FloatArray


@dataclass(frozen=True)
class Baseline:
    """The normal behavior of the sensors in one mode.

    Methods take readings in the sensors' units, with shape (n_rows, n_sensors), and their `times` in ascending order.

    Attributes
    ----------
    sensor_indices : ndarray of shape (n_sensors,)
        The features of the detector that have enough readings in this mode.
    centers, scales : ndarray of shape (n_sensors,)
        The charts monitor (reading - center) / scale.
    charts : tuple of ControlChart
        In ascending order of window. The first monitors the level of single rows.
    sampling_interval : float
        The median interval between rows, or NaN if rows are independent.
    autoregression : Autoregression
    moving_range : MovingRange
    drift : Drift
        `charts` include its variance at the first of HORIZONS.
    repeat_limits : ndarray of shape (n_sensors,)
        The number of repeats of one value above which a sensor is frozen.
    stop_thresholds : ndarray of shape (n_sensors,)
        The result of `estimate_stop_thresholds`. The caller replaces the readings of stopped rows with NaN.
    row_count, screened_row_count : int
        The number of rows that were used, and that were removed as anomalies.
    """

    sensor_indices: IntArray
    centers: FloatArray
    scales: FloatArray
    charts: tuple[ControlChart, ...]
    sampling_interval: float
    autoregression: Autoregression
    moving_range: MovingRange
    drift: Drift
    repeat_limits: FloatArray
    stop_thresholds: FloatArray
    row_count: int
    screened_row_count: int

    @property
    def history_row_count(self) -> int:
        """The number of preceding rows that can affect the score of a row."""
        if np.isnan(self.sampling_interval):
            return 0
        return PERSISTENCE_WINDOW + max(sum(chart.window for chart in self.charts), MAX_REPEAT_LIMIT + 1)

    def compute_scores(self, readings: FloatArray, times: FloatArray) -> FloatArray:
        """Return the score of each row. A score above 1 is an anomaly."""
        signals = self._create_signals(readings, times)
        return _apply_persistence(self._compute_chart_scores(readings, times, signals), signals)

    def explain_rows(self, readings: FloatArray, times: FloatArray, row_indices: IntArray) -> Explanation:
        """Explain the scores of the rows at `row_indices`."""
        signals = self._create_signals(readings, times)
        chart_scores = self._compute_chart_scores(readings, times, signals)
        scores = _apply_persistence(chart_scores, signals)[row_indices]
        # A score that comes from persistence is explained by the highest-scoring row in its window.
        peak_indices = signals.timeline.find_window_peaks(chart_scores, PERSISTENCE_WINDOW, row_indices)
        source_indices = np.where(scores > chart_scores[row_indices], peak_indices, row_indices)

        frozen_scores = self._compute_frozen_scores(readings, signals.timeline)[source_indices]
        shares = frozen_scores / frozen_scores.sum(axis=1, keepdims=True).clip(min=FROZEN_SCORE)
        signal_names = np.full(len(row_indices), Signal.FROZEN.value, dtype=object)
        for chart, means, candidate_scores in self._iter_charts(signals, times):
            is_source = candidate_scores[source_indices] >= chart_scores[source_indices]
            shares[is_source] = chart.compute_shares(means[source_indices[is_source]])
            signal_names[is_source] = chart.signal

        # A frozen sensor also deviates on the other charts. Freezing is the more specific explanation.
        is_frozen = frozen_scores[np.arange(len(row_indices)), shares.argmax(axis=1)] > 0
        signal_names[is_frozen] = Signal.FROZEN.value

        # A responsible sensor is predicted from the sensors that are not, and any other from all the rest.
        values = signals.values[row_indices]
        is_responsible = shares > MIN_RESPONSIBLE_SHARE * shares.max(axis=1, keepdims=True)
        expected_values = self.charts[0].predict_sensors(np.where(is_responsible, np.nan, values))
        return Explanation(signal_names, shares * scores[:, None], self.centers + self.scales * expected_values)

    def compute_detectable_shifts(self, horizon: int) -> FloatArray:
        """Return the smallest persistent shift of each sensor alone, in its unit, that is detected at `horizon`."""
        level_charts = [self._widen_chart(chart, horizon) for chart in self.charts if chart.signal == Signal.LEVEL]
        return self.scales * np.min([chart.compute_detectable_shifts() for chart in level_charts], axis=0)

    def _widen_chart(self, chart: ControlChart, horizon: int) -> ControlChart:
        """Return `chart` with the tolerance for drift at `horizon`."""
        variances = self.drift.compute_variances(horizon) - self.drift.compute_variances(HORIZONS[0])
        return chart.add_level_variances(variances)

    def _create_signals(self, readings: FloatArray, times: FloatArray) -> Signals:
        values = standardize_readings(readings, self.centers, self.scales)
        timeline = Timeline.from_times(times, self.sampling_interval)
        return Signals(values, timeline, self.autoregression, self.moving_range, self.charts[0].distribution)

    def _compute_chart_scores(self, readings: FloatArray, times: FloatArray, signals: Signals) -> FloatArray:
        """Return the largest score of each row on any chart."""
        scores = self._compute_frozen_scores(readings, signals.timeline).max(axis=1)
        for _, _, chart_scores in self._iter_charts(signals, times):
            np.maximum(scores, chart_scores, out=scores)
        return scores

    def _iter_charts(
        self, signals: Signals, times: FloatArray
    ) -> Iterator[tuple[ControlChart, FloatArray, FloatArray]]:
        """Yield each chart for each horizon, with its input and its scores, which are 0 at other horizons."""
        horizons = self.drift.assign_horizons(times)
        is_masked = np.zeros(len(times), dtype=bool)
        for chart in self.charts:
            means = signals.compute_means(chart.signal, chart.window, is_masked)
            for horizon in np.unique(horizons).tolist():
                row_indices = np.flatnonzero(horizons == horizon)
                horizon_chart = self._widen_chart(chart, horizon)
                scores = np.zeros(len(times))
                scores[row_indices] = horizon_chart.compute_scores(means.take(row_indices, axis=0))
                yield horizon_chart, means, scores
                if chart.signal == Signal.LEVEL:
                    is_masked |= scores > MIN_MASKED_SCORE

    def _compute_frozen_scores(self, readings: FloatArray, timeline: Timeline) -> FloatArray:
        """Return a score for each cell: FROZEN_SCORE if its sensor is frozen, and otherwise 0."""
        if np.isinf(self.repeat_limits).all():
            return np.zeros_like(readings)
        return FROZEN_SCORE * (timeline.count_repeats(readings) > self.repeat_limits)


def _apply_persistence(scores: FloatArray, signals: Signals) -> FloatArray:
    """Raise each score to the mean of the latest PERSISTENCE_WINDOW scores. A row with no reading gets 0."""
    sums = signals.timeline.sum_windows(scores.clip(max=MAX_PERSISTENT_SCORE), PERSISTENCE_WINDOW)
    return np.where(np.isnan(signals.values).all(axis=1), 0, np.maximum(scores, sums / PERSISTENCE_WINDOW))
