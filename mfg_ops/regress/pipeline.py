"""A pipeline: a feature set, a learner, and a correction by the labels that arrive later."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mfg_ops.preprocessing import FloatArray, IntArray
from mfg_ops.regress.correction import ResidualCorrector
from mfg_ops.regress.features import FeatureBuilder, FeatureSet, select_correlated_columns
from mfg_ops.regress.kernel import Points
from mfg_ops.regress.learners import LEARNER_FACTORIES, Learner
from mfg_ops.regress.rows import ProcessRows

MAX_CORRECTION_INPUTS = 32
MAX_INPUT_MAGNITUDE = 6
MIN_ROWS_WITH_RECENT_LABEL = 5


@dataclass(frozen=True)
class PipelineSpec:
    """The choices that define a pipeline.

    Attributes
    ----------
    learner : str
        A key of `LEARNER_FACTORIES`.
    features : str
        A value of `FeatureSet`.
    correction : {"bias", "drift"} or None
        "bias" tracks the mean residual, and "drift" also its dependence on the features. None for independent rows.
    """

    learner: str
    features: str
    correction: str | None = None

    @property
    def feature_set(self) -> FeatureSet:
        """`features` as an enum member."""
        return FeatureSet(self.features)

    @property
    def name(self) -> str:
        """A name such as `ridge/lags/drift`, or the learner alone for independent rows."""
        return f"{self.learner}/{self.features}/{self.correction}" if self.correction else self.learner


@dataclass(frozen=True)
class FittedPipeline:
    """A fitted pipeline. `input_columns` select the builder's inputs that the residual may depend on."""

    spec: PipelineSpec
    builder: FeatureBuilder
    learner: Learner
    corrector: ResidualCorrector | None
    input_columns: IntArray

    @classmethod
    def fit_learner(
        cls, spec: PipelineSpec, builder: FeatureBuilder, rows: ProcessRows, indices: IntArray, seed: int
    ) -> Self:
        """Fit the learner on the labeled rows at `indices`. The result has no corrector."""
        indices = _select_training_rows(spec, builder, rows, indices)
        X, offsets = builder.build_features(spec.feature_set, rows, indices)
        learner = LEARNER_FACTORIES[spec.learner]().fit(X, rows.labels[indices] - offsets, seed)
        return cls(spec, builder, learner, None, indices[:0])

    def fit_corrector(self, spec: PipelineSpec, rows: ProcessRows, indices: IntArray, seed: int) -> Self:
        """Return a copy with the correction of `spec`, estimated from the residuals of the rows at `indices`."""
        pipeline = replace(self, spec=spec)
        if spec.correction is None:
            return pipeline
        indices = _select_training_rows(spec, self.builder, rows, indices)
        if spec.correction == "drift":
            inputs = self.builder.build_inputs(spec.feature_set, rows, indices)
            columns = select_correlated_columns(inputs, rows.labels[indices], MAX_CORRECTION_INPUTS)
            pipeline = replace(pipeline, input_columns=columns)
        static = self.predict_static(rows, indices)
        points = pipeline._build_points(rows, indices, static)
        residuals = rows.labels[indices] - static
        corrector = ResidualCorrector.fit(spec.correction, self.builder.timeline, points, residuals, seed)
        return replace(pipeline, corrector=corrector)

    @property
    def lookback(self) -> float:
        """The greatest age of a row that a prediction depends on."""
        if self.corrector is None:
            return 0
        return self.builder.lookback + self.builder.timeline.get_lookback(self.corrector.lookback_steps)

    def predict_static(self, rows: ProcessRows, indices: IntArray) -> FloatArray:
        """Return the learner's prediction for the rows at `indices`, without the correction."""
        X, offsets = self.builder.build_features(self.spec.feature_set, rows, indices)
        return offsets + self.learner.predict(X)

    def predict(self, rows: ProcessRows, indices: IntArray) -> FloatArray:
        """Predict the rows at the ascending `indices`, each from the labels that are known at its time.

        The result has three rows: the transformed prediction, the same without the correction, and a standard
        deviation that is proportional to the expected error.
        """
        if self.corrector is None:
            static = self.predict_static(rows, indices)
            return np.array([static, static, np.ones(len(indices))])
        timeline = self.builder.timeline
        labeled = rows.labeled_indices
        starts, stops = timeline.find_label_ranges(
            rows.times[labeled], rows.times[indices[[0, -1]]], self.corrector.lookback_steps
        )
        labeled = labeled[starts[0] : stops[-1]]
        if self.spec.feature_set.uses_labels:
            labeled = labeled[self.builder.has_recent_label(rows, labeled)]

        required = np.union1d(labeled, indices)
        static = self.predict_static(rows, required)
        points = self._build_points(rows, required, static)
        labeled_positions = np.searchsorted(required, labeled)
        positions = np.searchsorted(required, indices)
        residuals = rows.labels[labeled] - static[labeled_positions]
        correction, std = self.corrector.predict(timeline, points[labeled_positions], residuals, points[positions])
        return np.array([static[positions] + correction, static[positions], std])

    def _build_points(self, rows: ProcessRows, indices: IntArray, static: FloatArray) -> Points:
        inputs: FloatArray = np.zeros((len(indices), 0))
        if len(self.input_columns):
            inputs = self.builder.build_inputs(self.spec.feature_set, rows, indices)[:, self.input_columns]
            inputs = np.column_stack([inputs, static]).clip(-MAX_INPUT_MAGNITUDE, MAX_INPUT_MAGNITUDE)
        return Points(rows.times[indices], rows.series[indices] if rows.has_series else None, inputs)


def _select_training_rows(
    spec: PipelineSpec, builder: FeatureBuilder, rows: ProcessRows, indices: IntArray
) -> IntArray:
    """Return `indices` without the rows that the pipeline will not be asked to predict, unless too few remain."""
    if not spec.feature_set.uses_labels:
        return indices
    usable = indices[builder.has_recent_label(rows, indices)]
    return usable if len(usable) >= MIN_ROWS_WITH_RECENT_LABEL else indices
