"""The reasons for the predictions of a quality regressor."""

import numpy as np

from mfg_ops.evaluation.attribution import (
    REASON_COUNT,
    ColumnAttributor,
    Reason,
    build_reasons,
    select_reference_values,
)
from mfg_ops.preprocessing import BoolArray, FloatArray, IntArray
from mfg_ops.regress.ensemble import Ensemble
from mfg_ops.regress.features import FeatureSet, find_last_labels
from mfg_ops.regress.rows import EncodedRows, ProcessRows


class StaticModel:
    """An ensemble's prediction from the features alone, as a function of one matrix.

    Each column of the matrix is a column of the design matrix, or its delayed value, or its mean in a lag window.
    """

    def __init__(self, ensemble: Ensemble) -> None:
        pairs = zip(ensemble.weights.without_labels, ensemble.pipelines, strict=True)
        self._members = [(weight, pipeline) for weight, pipeline in pairs if weight]
        self._builder = ensemble.builder
        self._design_source_indices = ensemble.preparation.design_builder.source_column_indices
        uses_lags = any(pipeline.spec.feature_set.uses_lags for _, pipeline in self._members)
        self._feature_set = FeatureSet.LAGS if uses_lags else FeatureSet.CURRENT
        self.design_indices = np.arange(len(self._design_source_indices))
        self.delayed_feature_indices: dict[int, int] = {}  # by design column
        if uses_lags:
            delayed_columns = enumerate(self._builder.delayed_columns.tolist(), len(self.design_indices))
            self.delayed_feature_indices = {design_index: index for index, design_index in delayed_columns}
            window_columns = np.tile(self._builder.lagged_columns, len(self._builder.window_edges))
            self.design_indices = np.concatenate([self.design_indices, self._builder.delayed_columns, window_columns])

    @property
    def source_indices(self) -> IntArray:
        """The encoded column that each column of the matrix is derived from."""
        return self._design_source_indices[self.design_indices]

    def build_matrix(self, rows: ProcessRows, indices: IntArray) -> FloatArray:
        """Return the matrix of the rows at `indices`."""
        return self._builder.build_features(self._feature_set, rows, indices)[0]

    def predict(self, X: FloatArray) -> FloatArray:
        """Return the transformed predictions. The features of each pipeline are leading columns of `X`."""
        widths = {FeatureSet.NONE: 0, FeatureSet.CURRENT: len(self._design_source_indices), FeatureSet.LAGS: X.shape[1]}
        predictions = np.zeros(len(X))
        for weight, pipeline in self._members:
            predictions += weight * pipeline.learner.predict(X[:, : widths[pipeline.spec.feature_set]])
        return predictions


def explain_predictions(
    ensemble: Ensemble,
    rows: EncodedRows,
    indices: IntArray,
    predictions: FloatArray,
    directions: FloatArray,
    target_name: str,
) -> list[list[Reason]]:
    """Return the columns that move the `predictions` of the rows at `indices` most in `directions`, which are 1 or -1.

    Contributions are in the target's unit, and have the sign of the direction. The effect of past labels is attributed
    to the column `target_name`.
    """
    design_builder = ensemble.preparation.design_builder
    target = ensemble.preparation.target
    model = StaticModel(ensemble)

    def build_constant_matrix(values: FloatArray) -> FloatArray:
        return design_builder.build_matrix(values)[:, model.design_indices]

    def compute_scores(X: FloatArray) -> FloatArray:
        return np.outer(target.invert(model.predict(X)), [1, -1])

    # The transformed median of the labels is 0.
    reference_values = select_reference_values(
        design_builder.encoder, lambda values: np.abs(model.predict(build_constant_matrix(values)))
    )
    reference = build_constant_matrix(reference_values[None])[0]
    if not ensemble.lookback:
        rows = rows[indices]
        indices = np.arange(len(indices))
    process_rows = ensemble.preparation.prepare_rows(rows)
    X = model.build_matrix(process_rows, indices)
    attributor = ColumnAttributor(compute_scores, reference, model.source_indices)
    column_indices, contributions = attributor.find_main_columns(X, (directions < 0).astype(int))

    design, earlier_mask = _select_reported_values(ensemble, model, X)
    imputed_mask = design_builder.find_imputed_cells(rows.values[indices]) & ~earlier_mask
    encoder = design_builder.encoder
    reasons = build_reasons(encoder, design, imputed_mask, reference_values, column_indices, contributions)
    for row_index, rank in np.argwhere(np.take_along_axis(earlier_mask, column_indices, axis=1)).tolist():
        if rank < len(reasons[row_index]):
            reasons[row_index][rank]["earlier"] = True
    if ensemble.lookback:
        label_effects = directions * (predictions - target.invert(model.predict(X)))
        last_labels = target.invert(find_last_labels(process_rows, indices, ensemble.builder.timeline)[0])
        median = float(target.invert(np.zeros(1))[0])
        for row_index in np.flatnonzero((label_effects > 0) & (directions * (last_labels - median) > 0)):
            reason = Reason(
                feature=target_name,
                value=float(last_labels[row_index]),
                expected=median,
                contribution=float(label_effects[row_index]),
                imputed=False,
                earlier=True,
            )
            reasons[row_index] = sorted([*reasons[row_index], reason], key=lambda item: -item["contribution"])
            del reasons[row_index][REASON_COUNT:]
    for row_reasons, direction in zip(reasons, directions.tolist(), strict=True):
        for reason in row_reasons:
            reason["contribution"] *= direction
    return reasons


def _select_reported_values(ensemble: Ensemble, model: StaticModel, X: FloatArray) -> tuple[FloatArray, BoolArray]:
    """Return the design matrix to report, and the mask of the encoded cells for which it has an earlier value.

    A numeric column that acts after a dead time has its delayed value.
    """
    encoder = ensemble.preparation.design_builder.encoder
    source_indices = encoder.source_column_indices
    design = X[:, : len(source_indices)].copy()
    earlier_mask = np.zeros((len(X), len(encoder.columns)), dtype=bool)
    for design_index, feature_index in model.delayed_feature_indices.items():
        if design_index < len(source_indices) and not encoder.category_counts[source_indices[design_index]]:
            design[:, design_index] = X[:, feature_index]
            earlier_mask[:, source_indices[design_index]] = True
    return design, earlier_mask
