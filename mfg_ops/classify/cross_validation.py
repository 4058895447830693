"""Fitting and cross-validation of pipelines, with cached synthetic samples and interaction features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from mfg_ops.classify.calibration import MAX_LOGIT_GAP
from mfg_ops.classify.interactions import MAX_TERMS, InteractionFeatures
from mfg_ops.classify.learners import Learner, TrainingData, create_learner
from mfg_ops.classify.pipeline import FittedPipeline, PipelineSpec
from mfg_ops.classify.training_table import TrainingTable
from mfg_ops.impute import GaussianImputer
from mfg_ops.model_selection import Fold
from mfg_ops.names import SamplerName
from mfg_ops.oversample.linear import LINEAR_SAMPLER_NAMES
from mfg_ops.oversample.synthesis import DEFAULT_RATIO, SAMPLER_NAMES, generate_samples
from mfg_ops.oversample.synthetic import SyntheticSamples, count_samples_to_generate
from mfg_ops.parallel import map_in_threads
from mfg_ops.preprocessing import BoolArray, FloatArray, IntArray

MAX_CLASS_WEIGHT = 30  # relative to the largest class
RECENT_ROW_FRACTION = 0.25  # of the table. Every fold uses the same number of rows as the final fit.
MIN_RECENT_CLASS_ROWS = 10  # A class with fewer recent rows also keeps older ones.


@dataclass(frozen=True)
class SearchSamples:
    """The samples of a model search. `time_ranks` is each one's position in time order among all rows of the table."""

    X: FloatArray
    y: IntArray
    sample_weight: FloatArray
    time_ranks: IntArray


@dataclass(frozen=True)
class TrialCost:
    """The estimated single-core run times of the stages of a trial, in seconds."""

    preparation: float  # synthetic samples and interaction features that are not cached yet
    fold_fits: list[float]
    final_fit: float

    @property
    def total(self) -> float:
        """The cost of a completed trial. Only selected pipelines get a final fit, so each is charged half of one."""
        return self.preparation + sum(self.fold_fits) + self.final_fit / 2


class CrossValidator:
    """Fits pipelines on the training set of each fold, and on all samples, which are the last training set.

    Synthetic samples and interaction features are computed from each training set alone, on first use, and then
    cached. An early training set may lack a class, so each one numbers its own classes.
    """

    def __init__(self, data: SearchSamples, folds: Sequence[Fold], imputer: GaussianImputer, seed: int) -> None:
        self.data = data
        self.imputer = imputer
        self._seed = seed
        self.train_masks = [fold.train_mask for fold in folds] + [np.ones(len(data.y), dtype=bool)]
        self._class_codes = [np.unique(data.y[mask]) for mask in self.train_masks]
        # No pipeline can predict a class that it was not trained on, so such samples would only distort calibration.
        time_order = np.argsort(data.time_ranks)
        self.validation_indices = [
            time_order[(fold.test_mask & np.isin(data.y, codes))[time_order]]
            for fold, codes in zip(folds, self._class_codes, strict=False)
        ]
        self._synthetic_samples: dict[str, list[SyntheticSamples]] = {}
        self._interactions: dict[int, InteractionFeatures] = {}
        self._fold_pipelines: dict[tuple[PipelineSpec, int], FittedPipeline] = {}

    @classmethod
    def from_table(
        cls,
        table: TrainingTable,
        indices: IntArray,
        sample_weight: FloatArray,
        folds: Sequence[Fold],
        imputer: GaussianImputer,
        seed: int,
    ) -> Self:
        """Create the validator of the rows `indices` of `table`. The masks of `folds` cover the whole table."""
        design = imputer.build_design_matrix(table.frame.iloc[indices])
        samples = SearchSamples(design, table.y[indices], sample_weight, np.argsort(table.time_order)[indices])
        return cls(samples, [Fold(fold.train_mask[indices], fold.test_mask[indices]) for fold in folds], imputer, seed)

    @property
    def fold_count(self) -> int:
        """The number of validation folds, which is also the index of the training set with all samples."""
        return len(self.validation_indices)

    def estimate_cost(self, spec: PipelineSpec) -> TrialCost:
        """Estimate the run time of a trial of `spec` from the shape of the data."""
        feature_count = self.data.X.shape[1]
        class_counts = np.bincount(self.data.y)
        preparation_seconds = 0.0
        if spec.uses_interactions:
            if not self._interactions:
                seconds_per_set = InteractionFeatures.estimate_fit_seconds(class_counts, feature_count)
                preparation_seconds += len(self.train_masks) * seconds_per_set
            feature_count += MAX_TERMS
        if spec.sampler in SAMPLER_NAMES:
            if spec.sampler not in self._synthetic_samples:
                preparation_seconds += self._estimate_sampling_seconds(spec.sampler)
            class_counts += count_samples_to_generate(self.data.y, DEFAULT_RATIO)
        trial_seconds = create_learner(spec.learner, for_trial=True).estimate_fit_seconds(class_counts, feature_count)
        final_seconds = create_learner(spec.learner).estimate_fit_seconds(class_counts, feature_count)
        fold_seconds = [trial_seconds * float(mask.mean()) for mask in self.train_masks[:-1]]
        return TrialCost(preparation_seconds, fold_seconds, final_seconds)

    def compute_fold_scores(self, spec: PipelineSpec, fold_indices: range) -> list[FloatArray]:
        """Return the decision scores of the validation samples of each fold. No synthetic sample is scored."""
        self.get_synthetic_samples(spec.sampler)  # Fill the cache before the threads read it.

        def fit_and_score_fold(fold_index: int) -> FloatArray:
            learner = create_learner(spec.learner, for_trial=True)
            self._fold_pipelines[spec, fold_index] = self._fit_pipeline(spec, fold_index, learner)
            return self.score_fold(spec, fold_index, self.data.X[self.validation_indices[fold_index]])

        return map_in_threads(fit_and_score_fold, fold_indices)

    def score_fold(self, spec: PipelineSpec, fold_index: int, X: FloatArray) -> FloatArray:
        """Return the scores of the pipeline that `compute_fold_scores` fitted. A class that it lacks ranks last."""
        class_count = len(self._class_codes[-1])
        if not len(X):
            return np.zeros((0, class_count))
        known_scores = self._fold_pipelines[spec, fold_index].decision_function(X)
        scores = np.repeat(known_scores.min(axis=1, keepdims=True) - MAX_LOGIT_GAP, class_count, axis=1)
        scores[:, self._class_codes[fold_index]] = known_scores
        return scores

    def fit_final_pipeline(self, spec: PipelineSpec, learner: Learner | None = None) -> FittedPipeline:
        """Fit `spec` on all samples. `learner` replaces the default instance of `spec.learner`."""
        return self._fit_pipeline(spec, self.fold_count, learner or create_learner(spec.learner))

    def get_synthetic_samples(self, sampler: str, set_index: int = -1) -> SyntheticSamples:
        """Return the samples that `sampler` adds to a training set, by default the one with all samples."""
        if sampler not in SAMPLER_NAMES:
            return SyntheticSamples.create_empty(self.data.X.shape[1])
        if sampler not in self._synthetic_samples:
            # One call covers all training sets, because their GANs are trained as one batch.
            real_sets = map(self._get_real_data, range(len(self.train_masks)))
            generated = generate_samples([sampler], [(data.X, data.y) for data in real_sets], self._seed)
            raw_samples = [generated[sampler, index] for index in range(len(self.train_masks))]
            self._synthetic_samples[sampler] = [
                replace(samples, X=self.imputer.project_to_valid_values(samples.X)) for samples in raw_samples
            ]
        return self._synthetic_samples[sampler][set_index]

    def _get_real_data(self, set_index: int) -> TrainingData:
        mask = self.train_masks[set_index]
        local_codes = np.searchsorted(self._class_codes[set_index], self.data.y[mask])
        return TrainingData.from_real_samples(self.data.X[mask], local_codes, self.imputer.encoder_, self._seed)

    def _fit_pipeline(self, spec: PipelineSpec, set_index: int, learner: Learner) -> FittedPipeline:
        real_data = self._get_real_data(set_index)
        interactions = InteractionFeatures(real_data.encoder)
        if spec.uses_interactions:
            if set_index not in self._interactions:
                self._interactions[set_index] = InteractionFeatures.fit(real_data)
            interactions = self._interactions[set_index]
        if spec.uses_recent_rows:
            real_data = real_data.select_samples(self._find_recent_samples(self.train_masks[set_index]))

        X, y = self.get_synthetic_samples(spec.sampler, set_index).append_to(real_data.X, real_data.y)
        sample_weight = _compute_balanced_weights(y) if spec.sampler == SamplerName.WEIGHTS else np.ones(len(y))
        learner.fit(replace(real_data, X=interactions.transform(X), y=y, sample_weight=sample_weight))
        return FittedPipeline(spec, interactions, learner)

    def _find_recent_samples(self, train_mask: BoolArray) -> IntArray:
        """Return the indices of the newest samples within a training set."""
        ranks = pd.Series(self.data.time_ranks[train_mask])
        is_recent = ranks > ranks.max() - RECENT_ROW_FRACTION * self.data.time_ranks.max()
        is_newest_of_class = ranks.groupby(self.data.y[train_mask]).rank(ascending=False) <= MIN_RECENT_CLASS_ROWS
        return np.flatnonzero(is_recent | is_newest_of_class)

    def _estimate_sampling_seconds(self, sampler: str) -> float:
        """Estimate the run time of `sampler` on all training sets. The coefficients are empirical."""
        row_count, feature_count = self.data.X.shape
        minority_count = row_count - np.bincount(self.data.y).max()
        set_count = len(self.train_masks)
        seconds = set_count * (0.02 + 2e-4 * feature_count + 2e-10 * feature_count * row_count * minority_count)
        if sampler not in LINEAR_SAMPLER_NAMES:
            # The GANs of all training sets are trained as one batch, so its fixed cost applies once.
            seconds += 3 + set_count * (0.1 + feature_count / 150)
        return seconds


def _compute_balanced_weights(y: IntArray) -> FloatArray:
    """Return sample weights, with mean 1, that are inversely proportional to class size up to `MAX_CLASS_WEIGHT`."""
    class_counts = np.bincount(y)
    weights = (class_counts.max() / class_counts).clip(1, MAX_CLASS_WEIGHT)[y]
    return weights / weights.mean()
