"""A fitted model: weighted pipelines with their preprocessing and intervals, and the replay of rows through it."""

from dataclasses import dataclass

import numpy as np
from sklearn.utils import gen_batches

from mfg_ops.preprocessing import FloatArray, IntArray
from mfg_ops.regress import blending, intervals
from mfg_ops.regress.blending import Blender, BlendInputs
from mfg_ops.regress.features import FeatureBuilder, find_last_labels
from mfg_ops.regress.intervals import IntervalCalibration, compute_conformal_quantiles
from mfg_ops.regress.pipeline import FittedPipeline
from mfg_ops.regress.preparation import Preparation
from mfg_ops.regress.rows import EncodedRows, ProcessRows

REPLAY_BATCH_SIZE = 50_000


@dataclass(frozen=True)
class EnsembleWeights:
    """Three sets of weights over the same pipelines, each of which sums to 1.

    Attributes
    ----------
    default : float array
        The weights of a prediction.
    without_labels : float array
        The weights for a row whose last known label is too old. They select no pipeline with past labels as features.
    without_sensors : float array
        The weights of the reference that shows what the features add. They select no pipeline that uses X.
    """

    default: FloatArray
    without_labels: FloatArray
    without_sensors: FloatArray


@dataclass(frozen=True)
class Ensemble:
    """The fitted state of a `QualityRegressor`. Its methods take rows in time order, and have no side effect."""

    preparation: Preparation
    builder: FeatureBuilder
    pipelines: list[FittedPipeline]
    weights: EnsembleWeights
    blender: Blender | None  # None for independent rows
    calibration: IntervalCalibration
    training_cutoff: float  # the time of the last training label

    @property
    def lookback(self) -> float:
        """The greatest age of a row that a prediction or its interval depends on. It is 0 for independent rows."""
        if self.blender is None:
            return 0
        return max(pipeline.lookback for pipeline in self.pipelines) + self._error_lookback

    def replay(self, rows: EncodedRows, indices: IntArray) -> FloatArray:
        """Return the prediction, the lower and the upper bound of the rows at the ascending `indices`, as columns."""
        results = np.empty((len(indices), 3))
        for batch in gen_batches(len(indices), REPLAY_BATCH_SIZE):
            process_rows, batch_indices = self._prepare_rows(rows, indices[batch])
            means, half_widths = self._predict_with_half_widths(process_rows, batch_indices)
            results[batch] = np.column_stack([means, means - half_widths, means + half_widths])
        return self.preparation.target.invert(results)

    def replay_references(self, rows: EncodedRows, indices: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the last known label of each row's series, however old, and the prediction without sensors."""
        process_rows = self.preparation.prepare_rows(rows)
        last_labels, _ = find_last_labels(process_rows, indices, self.builder.timeline, np.inf)
        means, _, _ = self._predict_weighted(self.weights.without_sensors, process_rows, indices)
        return self.preparation.target.invert(last_labels), self.preparation.target.invert(means)

    def predict_static(self, rows: EncodedRows, indices: IntArray) -> FloatArray:
        """Predict the rows at `indices` from the features alone, without past labels and without a correction."""
        process_rows = self.preparation.prepare_rows(rows)
        means = np.zeros(len(indices))
        for weight, pipeline in zip(self.weights.without_labels, self.pipelines, strict=True):
            if weight:
                means += weight * pipeline.predict_static(process_rows, indices)
        return self.preparation.target.invert(means)

    def _prepare_rows(self, rows: EncodedRows, indices: IntArray) -> tuple[ProcessRows, IntArray]:
        """Prepare the rows at `indices` and the history that they need. Also return their new indices."""
        start = indices[0]
        if self.lookback:
            start = np.searchsorted(rows.times, rows.times[start] - self.lookback)
        return self.preparation.prepare_rows(rows[start : indices[-1] + 1]), indices - start

    def _predict_with_half_widths(self, rows: ProcessRows, indices: IntArray) -> tuple[FloatArray, FloatArray]:
        if self.blender is None:
            means, _, stds = self._predict_weighted(self.weights.default, rows, indices)
            return means, stds * compute_conformal_quantiles(self.calibration.validation_scores)

        timeline = self.builder.timeline
        # Errors up to the training cutoff are in sample, so they neither weight the blend nor calibrate the intervals.
        is_scored = (rows.times > self.training_cutoff) & (rows.times >= rows.times[indices[0]] - self._error_lookback)
        labels = np.where(is_scored, rows.labels, np.nan)
        required = np.union1d(np.flatnonzero(~np.isnan(labels)), indices)
        times = rows.times[required]
        labels = labels[required]
        last_labels, label_ages = find_last_labels(rows, required, timeline)
        has_recent_label = label_ages <= self.builder.max_horizon

        outputs = np.empty((3, len(required)))
        for mask, weights in (
            (has_recent_label, self.weights.default),
            (~has_recent_label, self.weights.without_labels),
        ):
            if mask.any():
                outputs[:, mask] = self._predict_weighted(weights, rows, required[mask])
        corrected, static, stds = outputs
        inputs = BlendInputs(times, labels, corrected, static, last_labels, has_recent_label)
        means = self.blender.blend(timeline, inputs)

        overdue_ratios = label_ages / (self.builder.max_horizon or timeline.get_lookback(1)) - 1
        half_widths = self.calibration.compute_half_widths(timeline, times, labels - means, stds, overdue_ratios)
        positions = np.searchsorted(required, indices)
        return means[positions], half_widths[positions]

    def _predict_weighted(self, weights: FloatArray, rows: ProcessRows, indices: IntArray) -> FloatArray:
        """Return the weighted sum of the results of `FittedPipeline.predict`."""
        members = [(weight, pipeline) for weight, pipeline in zip(weights, self.pipelines, strict=True) if weight]
        return np.sum([weight * pipeline.predict(rows, indices) for weight, pipeline in members], axis=0)

    @property
    def _error_lookback(self) -> float:
        """The greatest age of a row whose error an interval depends on, directly or through the blend."""
        step_counts = (blending.OFFSET_LOOKBACK_STEPS, blending.ERROR_LOOKBACK_STEPS, intervals.LOOKBACK_STEPS)
        return sum(map(self.builder.timeline.get_lookback, step_counts))
