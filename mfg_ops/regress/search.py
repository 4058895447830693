"""The budgeted search over preparations and pipelines, and the selection of the ensemble."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mfg_ops.model_selection import Fold, SearchBudget
from mfg_ops.parallel import map_in_threads
from mfg_ops.preprocessing import BoolArray, FloatArray
from mfg_ops.regress.blending import Blender, BlendInputs
from mfg_ops.regress.correction import CORRECTION_SETTINGS
from mfg_ops.regress.ensemble import EnsembleWeights
from mfg_ops.regress.features import FeatureBuilder, FeatureSet, find_last_labels
from mfg_ops.regress.intervals import WINDOW_SIZE, IntervalCalibration, compute_conformal_quantiles
from mfg_ops.regress.learners import LEARNER_FACTORIES
from mfg_ops.regress.pipeline import FittedPipeline, PipelineSpec
from mfg_ops.regress.preparation import Preparation
from mfg_ops.regress.rows import EncodedRows
from mfg_ops.regress.timeline import Timeline

# The probes always run, and select the preparation. The other trials run in this order, while the budget lasts.
TEMPORAL_PROBES = (("sparse_linear", FeatureSet.CURRENT), ("sparse_linear", FeatureSet.LAGS_AND_LABELS))
TEMPORAL_REFERENCES = (("median", FeatureSet.NONE), ("median", FeatureSet.LABELS), ("ridge", FeatureSet.LABELS))
TEMPORAL_TRIALS = (
    ("ridge", FeatureSet.CURRENT),
    ("sparse_linear", FeatureSet.LAGS),
    ("lightgbm", FeatureSet.CURRENT),
    ("pls", FeatureSet.CURRENT),
    ("ridge", FeatureSet.LAGS_AND_LABELS),
    ("lightgbm", FeatureSet.LAGS_AND_LABELS),
    ("gaussian_process", FeatureSet.CURRENT),
    ("lightgbm", FeatureSet.LAGS),
    ("pls", FeatureSet.LAGS),
    ("lightgbm_trees_only", FeatureSet.CURRENT),
)
INDEPENDENT_PROBES = (("sparse_linear", FeatureSet.CURRENT), ("lightgbm", FeatureSet.CURRENT))
INDEPENDENT_REFERENCES = (("median", FeatureSet.NONE),)
INDEPENDENT_TRIALS = tuple(
    (learner, FeatureSet.CURRENT)
    for learner in ("ridge", "gaussian_process", "lightgbm_long", "pls", "lightgbm_random", "lightgbm_trees_only")
)

MAX_GAUSSIAN_PROCESS_ROWS = 5_000
MIN_PREPARATION_GAIN = 0.01  # A preparation replaces a simpler one only if it lowers the error by this fraction.
MAX_DRIFT_ERROR_RATIO = 2  # A pipeline with a higher error, relative to the best, is not tried with drift correction.
ENSEMBLE_ROUND_COUNT = 8
MAX_INITIAL_MEMBERS = 3
MAX_MEMBER_ERROR_RATIO = 1.25  # relative to the best candidate
MIN_MEMBER_GAIN = 0.003  # The fraction by which a new member must lower the error.


@dataclass(frozen=True)
class Trial:
    """A row of the leaderboard. `mae` is None if the trial was skipped, and `outcome` then gives the reason."""

    name: str
    outcome: str
    mae: float | None


@dataclass(frozen=True)
class TrialResult:
    """The validation of one pipeline. `output` is that of `FittedPipeline.predict` for the validation rows."""

    spec: PipelineSpec
    fold_pipelines: list[FittedPipeline]
    output: FloatArray
    error: float


@dataclass(frozen=True)
class Selection:
    """The result of a search: everything of an `Ensemble` that the final fit does not change."""

    preparation: Preparation
    specs: list[PipelineSpec]
    weights: EnsembleWeights
    blender: Blender | None
    calibration: IntervalCalibration


class Validator:
    """Validates pipelines on fixed folds, with one preparation."""

    def __init__(
        self, rows: EncodedRows, preparation: Preparation, timeline: Timeline, folds: Sequence[Fold], seed: int
    ) -> None:
        self.preparation = preparation
        self.rows = preparation.prepare_rows(rows)
        self.seed = seed
        is_labeled = ~np.isnan(rows.labels)
        self.training_indices = [np.flatnonzero(fold.train_mask & is_labeled) for fold in folds]
        self.test_indices = [np.flatnonzero(fold.test_mask & is_labeled) for fold in folds]
        self.indices = np.concatenate(self.test_indices)
        self.labels = preparation.target.invert(self.rows.labels[self.indices])
        self.builder = FeatureBuilder.from_rows(self.rows, self.training_indices[0], timeline)

    @cached_property
    def has_recent_label(self) -> BoolArray:
        """Whether the past labels are usable for each validation row."""
        return self.builder.has_recent_label(self.rows, self.indices)

    def compute_row_errors(self, means: FloatArray) -> FloatArray:
        """Return the absolute errors of transformed predictions, in the target's unit."""
        return np.abs(self.preparation.target.invert(means) - self.labels)

    def compute_error(self, means: FloatArray) -> float:
        """Return the mean absolute error of transformed predictions."""
        return float(self.compute_row_errors(means).mean())

    def fit_blender(self, corrected: FloatArray, static: FloatArray) -> tuple[Blender, FloatArray]:
        """Return the blender for these predictions of the validation rows, and its own predictions."""
        timeline = self.builder.timeline
        times = self.rows.times[self.indices]
        last_labels, _ = find_last_labels(self.rows, self.indices, timeline)
        inputs = BlendInputs(
            times, self.rows.labels[self.indices], corrected, static, last_labels, self.has_recent_label
        )
        blender = Blender.from_validation(timeline, inputs)
        return blender, blender.blend(timeline, inputs)

    def estimate_seconds(self, spec: PipelineSpec) -> float:
        """Return the expected single-core time of a trial. A drift trial reuses the learners of an earlier one."""
        seconds = 0.0
        if spec.correction:
            settings = CORRECTION_SETTINGS[spec.correction]
            row_count = len(self.indices) + len(self.test_indices) * settings.window_size // 2
            seconds += settings.tuning_seconds + settings.seconds_per_row * row_count
        if spec.correction != "drift":
            lag_count = self.builder.lagged_columns.size * self.builder.window_edges.size
            feature_count = self.rows.design.shape[1] + (lag_count if spec.feature_set.uses_lags else 0)
            learner = LEARNER_FACTORIES[spec.learner]()
            seconds += sum(learner.estimate_fit_seconds(len(rows), feature_count) for rows in self.training_indices)
        return seconds

    def run_trial(self, spec: PipelineSpec, pipelines: Sequence[FittedPipeline] = ()) -> TrialResult:
        """Validate `spec`. `pipelines` have its learner, already fitted for each fold."""
        pipelines = pipelines or [
            FittedPipeline.fit_learner(spec, self.builder, self.rows, indices, self.seed)
            for indices in self.training_indices
        ]
        # The first fold's training rows precede every validation row, so its corrector serves all folds.
        first = pipelines[0].fit_corrector(spec, self.rows, self.training_indices[0], self.seed)
        pipelines = [replace(first, learner=pipeline.learner) for pipeline in pipelines]
        outputs = [
            pipeline.predict(self.rows, indices) for pipeline, indices in zip(pipelines, self.test_indices, strict=True)
        ]
        output = np.hstack(outputs)
        return TrialResult(spec, pipelines, output, self.compute_error(output[0]))


class ModelSearch:
    """Selects a preparation, validates the pipelines that fit in the budget, and combines the best.

    For rows in time order, every pipeline is first validated with bias correction. The best linear pipeline of each
    feature set, and the best pipeline overall, are then validated with the slower drift correction.
    """

    def __init__(self, budget: SearchBudget, is_temporal: bool) -> None:
        self.budget = budget
        self.is_temporal = is_temporal
        self.skipped_trials: list[Trial] = []

    def run(self, validators: Sequence[Validator]) -> tuple[Selection, list[Trial]]:
        """Return the selection and the leaderboard. `validators` differ in their preparation, the simplest first."""
        validator, results = self._select_validator(validators)
        references = TEMPORAL_REFERENCES if self.is_temporal else INDEPENDENT_REFERENCES
        results += self._run_required_trials(validator, references)

        specs = self._create_specs(TEMPORAL_TRIALS if self.is_temporal else INDEPENDENT_TRIALS)
        if len(validator.rows.labeled_indices) > MAX_GAUSSIAN_PROCESS_ROWS:
            specs = [spec for spec in specs if spec.learner != "gaussian_process"]
        if self.is_temporal:
            # Drift correction gains more than another learner, so the probes get it before the budget is spent.
            results += self._run_drift_trials(validator, results, results[: len(TEMPORAL_PROBES)])
        results += map_in_threads(validator.run_trial, [spec for spec in specs if self._reserve_time(validator, spec)])
        if self.is_temporal:
            bias_results = [result for result in results if result.spec.correction == "bias"]
            best = min(bias_results, key=lambda result: result.error)
            best_without_labels = min(_filter_without_labels(bias_results), key=lambda result: result.error)
            results += self._run_drift_trials(validator, results, [best, best_without_labels])
        return self._select_ensemble(validator, results)

    def _create_specs(self, choices: Sequence[tuple[str, FeatureSet]]) -> list[PipelineSpec]:
        correction = "bias" if self.is_temporal else None
        return [PipelineSpec(learner, feature_set.value, correction) for learner, feature_set in choices]

    def _run_required_trials(
        self, validator: Validator, choices: Sequence[tuple[str, FeatureSet]]
    ) -> list[TrialResult]:
        specs = self._create_specs(choices)
        self.budget.charge_seconds(sum(map(validator.estimate_seconds, specs)))
        return map_in_threads(validator.run_trial, specs)

    def _select_validator(self, validators: Sequence[Validator]) -> tuple[Validator, list[TrialResult]]:
        """Return the validator on which the best probe has the lowest error, and the results of its probes."""
        probes = TEMPORAL_PROBES if self.is_temporal else INDEPENDENT_PROBES
        best_validator = validators[0]
        best_results = self._run_required_trials(best_validator, probes)
        for validator in validators[1:]:
            if self.budget.get_rejection_reason(sum(map(validator.estimate_seconds, self._create_specs(probes)))):
                break
            results = self._run_required_trials(validator, probes)
            if _get_lowest_error(results) < (1 - MIN_PREPARATION_GAIN) * _get_lowest_error(best_results):
                best_validator = validator
                best_results = results
        return best_validator, best_results

    def _reserve_time(self, validator: Validator, spec: PipelineSpec) -> bool:
        """Charge a trial to the budget and return True, or record why it is skipped."""
        seconds = validator.estimate_seconds(spec)
        reason = self.budget.get_rejection_reason(seconds)
        if reason:
            self.skipped_trials.append(Trial(spec.name, reason, None))
            return False
        self.budget.charge_seconds(seconds)
        return True

    def _run_drift_trials(
        self, validator: Validator, results: Sequence[TrialResult], candidates: Sequence[TrialResult]
    ) -> list[TrialResult]:
        """Validate the promising `candidates` with drift correction, unless that has been tried."""
        tried_names = {result.spec.name for result in results} | {trial.name for trial in self.skipped_trials}
        max_error = MAX_DRIFT_ERROR_RATIO * _get_lowest_error(results)
        trials = []
        for candidate in sorted(candidates, key=lambda result: result.error):
            spec = replace(candidate.spec, correction="drift")
            is_promising = spec.feature_set.uses_sensors and candidate.error <= max_error
            if is_promising and spec.name not in tried_names and self._reserve_time(validator, spec):
                trials.append((spec, candidate.fold_pipelines))
            tried_names.add(spec.name)
        return map_in_threads(lambda trial: validator.run_trial(*trial), trials)

    def _select_ensemble(self, validator: Validator, results: list[TrialResult]) -> tuple[Selection, list[Trial]]:
        outputs = np.array([result.output for result in results])
        uses_labels = np.array([result.spec.feature_set.uses_labels for result in results])
        uses_sensors = np.array([result.spec.feature_set.uses_sensors for result in results])
        without_sensors = _select_weights(validator, outputs[:, 0], ~uses_sensors, 1)
        fallback_round_count = 1 if self.is_temporal else ENSEMBLE_ROUND_COUNT
        without_labels = _select_weights(validator, outputs[:, 0], ~uses_labels, fallback_round_count)
        fallback_output = np.tensordot(without_labels, outputs, 1)
        if self.is_temporal:
            outputs = np.where(validator.has_recent_label, outputs, fallback_output)
        default = _select_weights(validator, outputs[:, 0], np.ones_like(uses_labels), ENSEMBLE_ROUND_COUNT)
        is_used = default + without_labels + without_sensors > 0
        specs = [result.spec for result, is_result_used in zip(results, is_used, strict=True) if is_result_used]
        weights = EnsembleWeights(default[is_used], without_labels[is_used], without_sensors[is_used])

        means, static, stds = np.tensordot(default, outputs, 1)
        blender = None
        if self.is_temporal:
            blender, means = validator.fit_blender(means, static)
        labels = validator.rows.labels[validator.indices]
        static_half_width = float(compute_conformal_quantiles(np.abs(labels - fallback_output[1])))
        scores = np.abs(labels - means) / stds
        calibration = IntervalCalibration(scores[-WINDOW_SIZE:] if self.is_temporal else scores, static_half_width)

        trials = [
            Trial(result.spec.name, f"weight {weight:.2f}" if weight else "not selected", validator.compute_error(mean))
            for result, weight, mean in zip(results, default, outputs[:, 0], strict=True)
        ]
        trials.sort(key=lambda trial: trial.mae or 0)
        trials.insert(0, Trial("ensemble", "selected", validator.compute_error(means)))
        return Selection(validator.preparation, specs, weights, blender, calibration), trials + self.skipped_trials


def _select_weights(validator: Validator, means: FloatArray, is_allowed: BoolArray, round_count: int) -> FloatArray:
    """Select members greedily, with replacement (Caruana et al. 2004), and return the weights of the best round.

    The selection starts from the candidates that are within one standard error of the best, and excludes poor ones.
    Both limit overfitting on few validation rows. Each member adds to the prediction time, so a new one must lower the
    error by `MIN_MEMBER_GAIN`.
    """
    row_errors = validator.compute_row_errors(means)
    single_errors = np.where(is_allowed, row_errors.mean(axis=1), np.inf)
    ranking = np.argsort(single_errors, kind="stable")
    is_allowed = single_errors <= MAX_MEMBER_ERROR_RATIO * single_errors.min()
    standard_errors = (row_errors - row_errors[ranking[0]]).std(axis=1) / np.sqrt(means.shape[1])
    is_tied = is_allowed & (single_errors <= single_errors.min() + standard_errors)
    counts = np.zeros(len(means))
    counts[ranking[is_tied[ranking]][: min(MAX_INITIAL_MEMBERS, round_count)]] = 1
    best_weights = counts / counts.sum()
    best_error = validator.compute_error(best_weights @ means) * (1 + MIN_MEMBER_GAIN * counts.sum())
    for member_count in range(int(counts.sum()) + 1, round_count + 1):
        errors = validator.compute_row_errors((counts @ means + means) / member_count).mean(axis=1)
        errors *= 1 + MIN_MEMBER_GAIN * (np.count_nonzero(counts) + (counts == 0))
        index = np.flatnonzero(is_allowed)[errors[is_allowed].argmin()]
        counts[index] += 1
        if errors[index] < best_error:
            best_error = errors[index]
            best_weights = counts / member_count
    return best_weights


def _filter_without_labels(results: Sequence[TrialResult]) -> list[TrialResult]:
    return [result for result in results if not result.spec.feature_set.uses_labels]


def _get_lowest_error(results: Sequence[TrialResult]) -> float:
    return min(result.error for result in results)
