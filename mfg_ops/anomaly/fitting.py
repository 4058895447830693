"""Fitting of a baseline: screening of its anomalies, the distribution of each chart, and the limits."""

from dataclasses import dataclass

import numpy as np

from mfg_ops.anomaly.baseline import Baseline
from mfg_ops.anomaly.chart import ControlChart, Signal
from mfg_ops.anomaly.covariance import CovarianceFit, fit_covariance
from mfg_ops.anomaly.downtime import estimate_stop_thresholds, find_stopped_rows
from mfg_ops.anomaly.drift import HORIZONS, Drift
from mfg_ops.anomaly.dynamics import Autoregression, MovingRange, estimate_repeat_limits
from mfg_ops.anomaly.limits import divide_false_alarm_rate, estimate_limit, find_outliers
from mfg_ops.anomaly.scaling import compute_robust_deviations, estimate_scaling, standardize_readings
from mfg_ops.anomaly.signals import Signals
from mfg_ops.anomaly.timeline import Timeline, estimate_sampling_interval
from mfg_ops.preprocessing import BoolArray, FloatArray, Gaussian, IntArray

# The signal and the window of each chart after the first, which monitors the level of single rows.
TEMPORAL_CHARTS = (
    (Signal.CHANGE, 1),
    (Signal.LEVEL, 4),
    (Signal.LEVEL, 16),
    (Signal.VARIABILITY, 16),
    (Signal.LEVEL, 64),
)
MIN_WINDOW_COUNT = 12  # A chart is used if the baseline is at least this many times as long as its window.
MIN_TEMPORAL_ROWS = 50  # The rows of a shorter baseline are treated as independent.
# With few windows in the baseline, their variance is uncertain and slight wander goes unnoticed. A limit is raised by
# this factor divided by the number of windows.
FEW_WINDOWS_MARGIN = 16
MAX_SCREENING_PASSES = 2


@dataclass(frozen=True)
class _ChartFit:
    """The fit of one chart. `fit.statistics` belong to the rows at `row_indices`."""

    signal: Signal
    window: int
    fit: CovarianceFit
    row_indices: IntArray
    shift_gains: FloatArray


def fit_baseline(
    readings: FloatArray, times: FloatArray, sensor_indices: IntArray, false_alarm_rate: float, seed: int
) -> Baseline:
    """Fit a baseline to `readings`, in which every sensor has observed values, at the ascending `times`.

    Rows without a reading and the rows of a stopped machine are not used. Rows whose out-of-block statistics are
    outliers are removed, and the fit is repeated.
    """
    stop_thresholds = estimate_stop_thresholds(readings)
    is_running = ~np.isnan(readings).all(axis=1) & ~find_stopped_rows(readings, stop_thresholds)
    readings = readings[is_running]
    times = times[is_running]
    has_dynamics = np.isfinite(times).sum() >= MIN_TEMPORAL_ROWS
    sampling_interval = estimate_sampling_interval(times) if has_dynamics else np.nan
    timeline = Timeline.from_times(times, sampling_interval)
    is_temporal = not np.isnan(sampling_interval)

    is_screened = find_outliers(compute_robust_deviations(readings, false_alarm_rate), false_alarm_rate)
    for pass_index in range(MAX_SCREENING_PASSES + 1):
        retained = np.where(is_screened[:, None], np.nan, readings)
        centers, scales = estimate_scaling(retained, false_alarm_rate)
        values = standardize_readings(retained, centers, scales)
        autoregression = Autoregression.fit(values, timeline)
        moving_range = MovingRange.fit(values, timeline)
        drift = Drift.fit(values, times if is_temporal else np.full_like(times, np.nan))
        chart_fits = _fit_charts(values, timeline, autoregression, moving_range, drift, seed)
        is_outlier = _find_outlier_rows(chart_fits, len(values), false_alarm_rate)
        if pass_index == MAX_SCREENING_PASSES or not is_outlier.any():
            break
        is_screened |= is_outlier

    repeat_limits = estimate_repeat_limits(readings, timeline) if is_temporal else np.full_like(centers, np.inf)
    exceedance_rate = divide_false_alarm_rate(_align_statistics(chart_fits, len(values)), false_alarm_rate)
    charts = [_create_chart(chart_fit, exceedance_rate) for chart_fit in chart_fits]
    return Baseline(
        sensor_indices=sensor_indices,
        centers=centers,
        scales=scales,
        charts=tuple(charts),
        sampling_interval=sampling_interval,
        autoregression=autoregression,
        moving_range=moving_range,
        drift=drift,
        repeat_limits=repeat_limits,
        stop_thresholds=stop_thresholds,
        row_count=int((~is_screened).sum()),
        screened_row_count=int(is_screened.sum()),
    )


def _fit_charts(
    values: FloatArray,
    timeline: Timeline,
    autoregression: Autoregression,
    moving_range: MovingRange,
    drift: Drift,
    seed: int,
) -> list[_ChartFit]:
    rng = np.random.default_rng(seed)
    shift_gains = {
        Signal.LEVEL: np.ones(values.shape[1]),
        Signal.CHANGE: autoregression.shift_gains,
        Signal.VARIABILITY: np.zeros(values.shape[1]),
    }

    def fit_chart(signal: Signal, window: int, means: FloatArray, row_indices: IntArray) -> _ChartFit:
        means = means[row_indices]
        # A sensor that is missing from too many rows has no reliable variance of its means. It gets that of single
        # standardized rows, which is an upper bound.
        is_sparse = (~np.isnan(means)).sum(axis=0) < min(MIN_WINDOW_COUNT * window, len(means))
        added_variances = drift.compute_variances(HORIZONS[0]) * np.square(shift_gains[signal]) + is_sparse
        samples = _add_noise(_draw_missing(means, rng), added_variances, rng)
        fit = fit_covariance(samples, gap=autoregression.memory_row_count + window - 1)
        return _ChartFit(signal, window, fit, row_indices, shift_gains[signal])

    is_observed = ~np.isnan(values).all(axis=1)
    chart_fits = [fit_chart(Signal.LEVEL, 1, values, np.flatnonzero(is_observed))]
    signals = Signals(values, timeline, autoregression, moving_range, chart_fits[0].fit.distribution)
    segment_lengths = np.arange(1, len(values) + 1) - timeline.segment_starts
    for signal, window in TEMPORAL_CHARTS:
        is_complete = is_observed & (segment_lengths >= max(window, 2))
        if is_complete.sum() < MIN_WINDOW_COUNT * window:
            continue
        means = signals.compute_means(signal, window, ~is_observed)
        row_indices = np.flatnonzero(is_complete & ~np.isnan(means).all(axis=1))
        if len(row_indices) >= MIN_TEMPORAL_ROWS / 2:
            chart_fits.append(fit_chart(signal, window, means, row_indices))
    return chart_fits


def _add_noise(X: FloatArray, variances: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Add independent noise to the columns of `X`, so that the covariance and the limits both allow for `variances`."""
    has_noise = variances > 0
    X[:, has_noise] += rng.normal(0, np.sqrt(variances[has_noise]), (len(X), has_noise.sum()))
    return X


def _draw_missing(X: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Replace NaN with draws from the conditional distribution. Conditional means would understate the variances."""
    is_incomplete = np.isnan(X).any(axis=1)
    if not is_incomplete.any():
        return X
    distribution = Gaussian.fit(X)
    noise = rng.multivariate_normal(np.zeros(X.shape[1]), distribution.covariance, is_incomplete.sum(), method="eigh")
    drawn = distribution.impute(X[is_incomplete] - noise)[0] + noise
    completed = X.copy()
    completed[is_incomplete] = np.where(np.isnan(X[is_incomplete]), drawn, X[is_incomplete])
    # Gaussian.fit gives unit variance to a constant column.
    lowest_values = np.fmin.reduce(X)
    return np.where(lowest_values == np.fmax.reduce(X), lowest_values, completed)


def _find_outlier_rows(chart_fits: list[_ChartFit], row_count: int, false_alarm_rate: float) -> BoolArray:
    is_outlier = np.zeros(row_count, dtype=bool)
    for chart_fit in chart_fits:
        for statistics in chart_fit.fit.statistics.T:
            is_outlier[chart_fit.row_indices] |= find_outliers(statistics, false_alarm_rate)
    return is_outlier


def _align_statistics(chart_fits: list[_ChartFit], row_count: int) -> FloatArray:
    """Return the statistics of all charts side by side, with NaN in the rows that a chart has none for."""
    aligned = np.full((row_count, len(chart_fits), 2), np.nan)
    for chart_index, chart_fit in enumerate(chart_fits):
        aligned[chart_fit.row_indices, chart_index] = chart_fit.fit.statistics
    return aligned.reshape(row_count, -1)


def _create_chart(chart_fit: _ChartFit, exceedance_rate: float) -> ControlChart:
    limits = np.array([estimate_limit(statistics, exceedance_rate) for statistics in chart_fit.fit.statistics.T])
    limits *= 1 + FEW_WINDOWS_MARGIN * (chart_fit.window - 1) / len(chart_fit.row_indices)
    return ControlChart(
        chart_fit.signal.value, chart_fit.window, chart_fit.fit.distribution, limits, chart_fit.shift_gains
    )
