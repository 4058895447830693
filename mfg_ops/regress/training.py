"""The training of an ensemble: row selection, validation folds, the model search and the final fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from mfg_ops.errors import DataError
from mfg_ops.model_selection import (
    Fold,
    SearchBudget,
    assign_folds,
    build_split_groups,
    compute_origins,
    split_rolling_origin,
)
from mfg_ops.parallel import map_in_threads
from mfg_ops.preprocessing import IntArray, TableEncoder, hash_rows
from mfg_ops.regress.blending import Blender
from mfg_ops.regress.ensemble import Ensemble
from mfg_ops.regress.features import FeatureBuilder
from mfg_ops.regress.intervals import IntervalCalibration
from mfg_ops.regress.pipeline import FittedPipeline, PipelineSpec
from mfg_ops.regress.preparation import DesignBuilder, Preparation, TargetTransform, get_series, supports_logarithm
from mfg_ops.regress.rows import EncodedRows
from mfg_ops.regress.search import ModelSearch, Selection, Trial, Validator
from mfg_ops.regress.series import find_series_column
from mfg_ops.regress.timeline import Timeline

MIN_LABEL_COUNT = 10
MIN_FOLD_TRAINING_ROWS = 5
RANDOM_FOLD_COUNT = 5
TEMPORAL_FOLD_COUNT = 3
TEMPORAL_VALIDATION_FRACTION = 0.45
MAX_VALIDATION_ROWS = 2_000  # A table that reaches this number has a single temporal fold, or fewer random folds.
MIN_IMPUTED_ROW_FRACTION = 0.01  # With fewer incomplete rows, the imputation method is not searched.
MAX_CONDITIONAL_IMPUTATION_COLUMNS = 100


@dataclass(frozen=True)
class TrainingData:
    """Encoded rows in time order. `group_ids` is None if there are no groups."""

    rows: EncodedRows
    encoder: TableEncoder
    group_ids: IntArray | None
    label_delay: float
    is_temporal: bool
    seed: int

    @property
    def labeled_indices(self) -> IntArray:
        """The indices of the labeled rows."""
        return np.flatnonzero(~np.isnan(self.rows.labels))

    def select_rows(self, indices: IntArray) -> TrainingData:
        """Return the data of the rows at the ascending `indices`."""
        group_ids = None if self.group_ids is None else self.group_ids[indices]
        return replace(self, rows=self.rows[indices], group_ids=group_ids)


def train_ensemble(data: TrainingData, budget: SearchBudget) -> tuple[Ensemble, list[Trial]]:
    """Run the model search, and fit the selected pipelines on all labeled rows. Also return the leaderboard."""
    preparations = _create_preparations(data)
    timeline = _estimate_timeline(data, preparations[0].series_column)
    folds = _split_in_time(data) if data.is_temporal else split_at_random(data, RANDOM_FOLD_COUNT, MAX_VALIDATION_ROWS)
    validators = [Validator(data.rows, preparation, timeline, folds, data.seed) for preparation in preparations]
    selection, trials = ModelSearch(budget, data.is_temporal).run(validators)
    return _fit_selection(data, selection, timeline), trials


def refit_ensemble(data: TrainingData, previous: Ensemble) -> Ensemble:
    """Fit the pipelines of `previous` on `data`, which has the same columns, and keep their weights."""
    series_column = previous.preparation.series_column
    preparation = Preparation(
        DesignBuilder.from_values(data.encoder, data.rows.values, bool(previous.preparation.design_builder.gaussian)),
        TargetTransform.from_labels(data.rows.labels[data.labeled_indices], bool(previous.preparation.target.log_unit)),
        series_column,
    )
    # The stored errors are in the unit of the standardized labels, except the scores of a model with a corrector.
    scale_ratio = previous.preparation.target.scale / preparation.target.scale
    blender = Blender(previous.blender.validation_errors * scale_ratio) if previous.blender else None
    calibration = IntervalCalibration(
        previous.calibration.validation_scores * (1 if data.is_temporal else scale_ratio),
        previous.calibration.static_half_width * scale_ratio,
    )
    specs = [pipeline.spec for pipeline in previous.pipelines]
    selection = Selection(preparation, specs, previous.weights, blender, calibration)
    return _fit_selection(data, selection, _estimate_timeline(data, series_column))


def split_at_random(data: TrainingData, fold_count: int, max_test_rows: int) -> list[Fold]:
    """Return folds that keep duplicate rows and groups together, until they test `max_test_rows` rows."""
    keys = [hash_rows(data.rows.values)] + ([] if data.group_ids is None else [data.group_ids])
    fold_indices = assign_folds(build_split_groups(*keys), np.zeros(len(data.rows), dtype=int), fold_count, data.seed)
    used_count = int(np.ceil(fold_count * max_test_rows / len(data.rows)))
    folds = [Fold(fold_indices != index, fold_indices == index) for index in range(min(used_count, fold_count))]
    return _require_folds(data, _filter_folds(data, folds))


def _split_in_time(data: TrainingData) -> list[Fold]:
    """Return rolling-origin folds over the newest labeled rows."""
    label_times = data.rows.times[data.labeled_indices]
    fraction = min(TEMPORAL_VALIDATION_FRACTION, MAX_VALIDATION_ROWS / len(label_times))
    fold_count = TEMPORAL_FOLD_COUNT if fraction == TEMPORAL_VALIDATION_FRACTION else 1
    origins = compute_origins(label_times, np.linspace(1 - fraction, 1, fold_count, endpoint=False))
    folds = _filter_folds(data, split_rolling_origin(data.rows.times, origins, data.label_delay, data.group_ids))
    return _require_folds(data, folds)


def _filter_folds(data: TrainingData, folds: Sequence[Fold]) -> list[Fold]:
    labeled = data.labeled_indices
    return [
        fold
        for fold in folds
        if fold.train_mask[labeled].sum() >= MIN_FOLD_TRAINING_ROWS and fold.test_mask[labeled].any()
    ]


def _require_folds(data: TrainingData, folds: list[Fold]) -> list[Fold]:
    if folds:
        return folds
    if data.is_temporal:
        cause = "they span too little time for label_delay, or belong to too few groups"
    else:
        cause = "they are duplicates, or belong to too few groups"
    raise DataError(
        f"None of the {len(data.labeled_indices):,} labeled rows can be held out for validation: {cause}. Add rows."
    )


def _create_preparations(data: TrainingData) -> list[Preparation]:
    """Return the combinations of imputation method and target transform that suit the data, the default first."""
    values = data.rows.values
    labels = data.rows.labels[data.labeled_indices]
    is_conditional_options = [False]
    if len(data.encoder.source_column_indices) <= MAX_CONDITIONAL_IMPUTATION_COLUMNS:
        has_missing_values = np.isnan(values).any(axis=1).mean() >= MIN_IMPUTED_ROW_FRACTION
        is_conditional_options = [True, False] if has_missing_values else [True]
    builders = [DesignBuilder.from_values(data.encoder, values, option) for option in is_conditional_options]
    is_logarithmic_options = [False, True] if supports_logarithm(labels) else [False]
    targets = [TargetTransform.from_labels(labels, option) for option in is_logarithmic_options]

    series_column = None
    if data.is_temporal:
        series_column = find_series_column(data.rows, builders[0], targets[0].transform(data.rows.labels))
    return [Preparation(builder, target, series_column) for target, builder in product(targets, builders)]


def _estimate_timeline(data: TrainingData, series_column: int | None) -> Timeline:
    rows = data.rows
    series = get_series(rows, series_column)
    return Timeline.from_rows(rows.times, rows.labels, series, rows.values.shape[1], data.label_delay)


def _fit_selection(data: TrainingData, selection: Selection, timeline: Timeline) -> Ensemble:
    rows = selection.preparation.prepare_rows(data.rows)
    indices = data.labeled_indices
    builder = FeatureBuilder.from_rows(rows, indices, timeline)

    def fit_pipeline(spec: PipelineSpec) -> FittedPipeline:
        pipeline = FittedPipeline.fit_learner(spec, builder, rows, indices, data.seed)
        return pipeline.fit_corrector(spec, rows, indices, data.seed)

    return Ensemble(
        preparation=selection.preparation,
        builder=builder,
        pipelines=map_in_threads(fit_pipeline, selection.specs),
        weights=selection.weights,
        blender=selection.blender,
        calibration=selection.calibration,
        training_cutoff=float(rows.times[indices[-1]]),
    )
