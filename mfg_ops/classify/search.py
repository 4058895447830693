"""The model search: the order of the trials, pruning, and the leaderboard."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from mfg_ops.classify.cross_validation import CrossValidator, TrialCost
from mfg_ops.classify.learners import get_method_name, select_learners
from mfg_ops.classify.objective import Objective
from mfg_ops.classify.pipeline import PipelineSpec
from mfg_ops.classify.selection import ModelSelector, TrialResult
from mfg_ops.classify.training_table import estimate_setup_seconds
from mfg_ops.model_selection import SearchBudget
from mfg_ops.names import LearnerName, SamplerName
from mfg_ops.oversample.synthesis import DEFAULT_RATIO, SAMPLER_NAMES
from mfg_ops.oversample.synthetic import count_samples_to_generate
from mfg_ops.preprocessing import FloatArray, IntArray

logger = logging.getLogger(__name__)

# These samplers are tried with the two best methods, and all others only with the best method.
BASIC_SAMPLERS = (SamplerName.NONE, SamplerName.WEIGHTS, SamplerName.SMOTE)
PRIORITY_SAMPLERS = (
    *BASIC_SAMPLERS,
    SamplerName.MO1_SMOTE,
    SamplerName.BORDERLINE,
    SamplerName.BAGAN_GP,
    SamplerName.ADASYN,
    SamplerName.MO2_SMOTE,
)
SAMPLER_ORDER = tuple(name.value for name in dict.fromkeys([*PRIORITY_SAMPLERS, *SamplerName]))
TREE_METHODS = (LearnerName.LIGHTGBM, LearnerName.FOREST)  # the methods that benefit from interaction features

PRUNING_F1_MARGIN = 0.02  # in addition to two standard errors
MAX_TRIALS_WITHOUT_GAIN = 5
MAX_WARM_START_TRIALS_WITHOUT_GAIN = 3
INTERACTION_LOSS_PENALTY = 0.015  # the relative reduction of the log loss that interaction features must achieve


@dataclass(frozen=True)
class Trial:
    """One row of the leaderboard. The scores are None for a trial that was skipped."""

    name: str
    outcome: str
    f1: float | None = None
    log_loss: float | None = None


class ModelSearch:
    """Tries each learner once, then the best learners with each sampler, and selects a pipeline or an ensemble.

    Which trials run depends only on the first `search_fold_count` folds, so that the other folds can score the search.
    With `tries_recent_rows`, it also tries pipelines that are fitted on the newest rows only.
    """

    def __init__(
        self,
        validator: CrossValidator,
        methods: Sequence[str],
        samplers: Sequence[str],
        objective: Objective,
        budget: SearchBudget,
        search_fold_count: int,
        tries_recent_rows: bool,
    ) -> None:
        self.validator = validator
        self._objective = objective
        self._budget = budget
        self._search_fold_count = search_fold_count
        self._tries_recent_rows = tries_recent_rows
        self._learners = select_learners(methods, np.bincount(validator.data.y))
        self._samplers = [name for name in SAMPLER_ORDER if name in samplers]
        search_indices = np.concatenate(validator.validation_indices[:search_fold_count])
        # A label that was unknown at the first scored origin must not decide which trials run. If the known labels have
        # only one class, `select_without_fold` leaves that fold unscored instead.
        self._search_mask = validator.train_masks[search_fold_count][search_indices]
        if len(np.unique(validator.data.y[search_indices[self._search_mask]])) < 2:
            self._search_mask[:] = True
        self._search_selector = self._create_selector(
            search_indices[self._search_mask], Objective(objective.positive_code, objective.default_code)
        )
        self._validation_indices = np.concatenate(validator.validation_indices)
        self._results: list[TrialResult] = []  # of the completed trials, on the search folds
        self._scores_by_spec: dict[PipelineSpec, FloatArray] = {}  # for `_validation_indices`
        self._incomplete_trials: dict[PipelineSpec, Trial] = {}

    def run(self, warm_start_specs: Sequence[PipelineSpec]) -> tuple[list[TrialResult], list[Trial]]:
        """Run the search, starting with `warm_start_specs`. Return the results and the leaderboard, best first."""
        self._budget.charge_seconds(estimate_setup_seconds(*self.validator.data.X.shape))
        warm_start_specs = [
            spec for spec in warm_start_specs if spec.learner in self._learners and spec.sampler in self._samplers
        ]
        for spec in warm_start_specs:
            self._run_trial(replace(spec, uses_recent_rows=False))
            if spec.uses_recent_rows:
                self._run_recent_trial(spec)
        for spec in self._iter_initial_specs():
            self._run_trial(spec)
            if len(self._results) == 1:
                self._run_recent_trial(spec)
        self._run_recent_trial(self._rank_results()[0].spec)
        self._search_samplers(MAX_WARM_START_TRIALS_WITHOUT_GAIN if warm_start_specs else MAX_TRIALS_WITHOUT_GAIN)

        ranking = self._create_selector(self._validation_indices, self._objective).rank_models(self._scores_by_spec)
        best = ranking[0]
        logger.info("Selected %s with a cross-validated F1 of %.3f", best.name, best.f1)
        leaderboard = [
            Trial(result.name, "won" if result is best else "finished", result.f1, result.log_loss)
            for result in ranking
        ]
        return ranking, leaderboard + sorted(self._incomplete_trials.values(), key=lambda trial: -(trial.f1 or -1))

    def select_without_fold(self, fold_index: int) -> TrialResult | None:
        """Select a model on the validation samples in the fold's training set, or None if they have only one class."""
        is_known = self.validator.train_masks[fold_index][self._validation_indices]
        selector = self._create_selector(self._validation_indices[is_known], self._objective)
        if len(np.unique(selector.y)) < 2:
            return None
        return selector.rank_models({spec: scores[is_known] for spec, scores in self._scores_by_spec.items()})[0]

    def get_best_sampler(self, ranking: Sequence[TrialResult]) -> str | None:
        """Return the synthetic sampler of the selected model or, if it has none, of the best trial that used one."""
        pruned_f1 = {spec: trial.f1 for spec, trial in self._incomplete_trials.items() if trial.f1 is not None}
        specs = [member.pipeline for result in ranking for member in result.members]
        specs += sorted(pruned_f1, key=lambda spec: -pruned_f1[spec])
        return next((spec.sampler for spec in specs if spec.sampler in SAMPLER_NAMES), None)

    def _create_selector(self, indices: IntArray, objective: Objective) -> ModelSelector:
        return ModelSelector(self.validator.data.y[indices], self.validator.data.sample_weight[indices], objective)

    def _iter_initial_specs(self) -> Iterator[PipelineSpec]:
        """Yield each learner with the first sampler. Each spec depends on the results of the previous ones.

        The second trial adds interaction features to the first tree learner. Later tree learners use them only while
        the best result so far does.
        """
        sampler = self._samplers[0]
        tree_learners = [name for name in self._learners if get_method_name(name) in TREE_METHODS]
        for index, learner in enumerate(self._learners):
            yield PipelineSpec(learner, sampler, learner in tree_learners and self._are_interactions_useful())
            if index == 0 and tree_learners:
                yield PipelineSpec(tree_learners[0], sampler, uses_interactions=True)

    def _are_interactions_useful(self) -> bool:
        """Return whether the result with the lowest penalized log loss uses interaction features."""

        def compute_penalized_loss(result: TrialResult) -> float:
            penalty = INTERACTION_LOSS_PENALTY if result.spec.uses_interactions else 0
            return result.log_loss * (1 + penalty)

        return bool(self._results) and min(self._results, key=compute_penalized_loss).spec.uses_interactions

    def _search_samplers(self, max_trials_without_gain: int) -> None:
        """Try the remaining samplers with the best pipeline of each of the two best methods, with early stopping.

        A trial counts as a gain if it raises the best F1 by more than one standard error. The samplers after SMOTE are
        variants of it or train a GAN, so they are skipped if SMOTE was tried without a gain.
        """
        is_imbalanced = count_samples_to_generate(self.validator.data.y, DEFAULT_RATIO).any()
        best_by_method: dict[str, TrialResult] = {}
        for result in self._rank_results():
            best_by_method.setdefault(result.spec.method, result)
        parents = list(best_by_method.values())[:2]

        min_f1_gain = self._search_selector.estimate_f1_standard_error()
        trials_without_gain = 0
        smote_gains: list[bool] = []
        for sampler, parent in product(self._samplers[1:], parents):
            spec = replace(parent.spec, sampler=sampler)
            best = self._rank_results()[0]
            if self._has_trial(spec) or (sampler not in BASIC_SAMPLERS and spec.method != best.spec.method):
                continue
            if spec.method == LearnerName.SMTS and sampler == SamplerName.WEIGHTS:
                continue  # S-MTS does not use sample weights.
            has_smote_failed = bool(smote_gains) and not any(smote_gains)
            is_stopped = has_smote_failed or trials_without_gain >= max_trials_without_gain
            if sampler in SAMPLER_NAMES and not is_imbalanced:
                self._record_incomplete_trial(spec, "not needed: every class is at the ratio")
            elif is_stopped and sampler not in BASIC_SAMPLERS:
                self._record_incomplete_trial(spec, "not reached: nothing was improving")
            else:
                new_result = self._run_trial(spec, parent)
                has_improved = new_result is not None and new_result.f1 > best.f1 + min_f1_gain
                trials_without_gain = 0 if has_improved else trials_without_gain + 1
                if sampler == SamplerName.SMOTE:
                    smote_gains.append(has_improved)

    def _run_recent_trial(self, spec: PipelineSpec) -> None:
        """Try a completed pipeline on the newest rows only.

        It is neither pruned nor a parent of later trials, because the search folds have few older rows to discard.
        S-MTS is left out, because its spaces need many rows of each class.
        """
        recent_spec = replace(spec, uses_recent_rows=True)
        is_completed = replace(spec, uses_recent_rows=False) in self._scores_by_spec
        if not self._tries_recent_rows or spec.method == LearnerName.SMTS or not is_completed:
            return
        if not self._has_trial(recent_spec) and self._fits_budget(recent_spec):
            self._complete_trial(recent_spec, self.validator.estimate_cost(recent_spec), [])
            logger.info("Trial %s: completed", recent_spec.name)

    def _run_trial(self, spec: PipelineSpec, parent: TrialResult | None = None) -> TrialResult | None:
        """Cross-validate `spec`, and return its result on the search folds, or None if it is skipped or pruned.

        `parent` is the result of the same learner with another sampler. The first trial always completes.
        """
        if self._has_trial(spec) or (self._results and not self._fits_budget(spec)):
            return None
        cost = self.validator.estimate_cost(spec)
        search_fold_count = self._search_fold_count
        fold_scores = self.validator.compute_fold_scores(spec, range(search_fold_count))
        result = self._search_selector.evaluate_scores(spec, np.concatenate(fold_scores)[self._search_mask])
        if self._results and search_fold_count < self.validator.fold_count and self._should_prune(result, parent):
            self._budget.charge_seconds(cost.preparation + sum(cost.fold_fits[:search_fold_count]))
            self._record_incomplete_trial(spec, f"dropped after {search_fold_count} folds", result)
            return None
        self._complete_trial(spec, cost, fold_scores)
        self._results.append(result)
        logger.info("Trial %s: F1 %.3f, log loss %.4f on the search folds", spec.name, result.f1, result.log_loss)
        return result

    def _fits_budget(self, spec: PipelineSpec) -> bool:
        """Return whether the budget allows a trial of `spec`. If not, add it to the leaderboard as skipped."""
        rejection_reason = self._budget.get_rejection_reason(self.validator.estimate_cost(spec).total)
        if rejection_reason:
            self._record_incomplete_trial(spec, f"not reached: {rejection_reason}")
        return not rejection_reason

    def _complete_trial(self, spec: PipelineSpec, cost: TrialCost, first_fold_scores: list[FloatArray]) -> None:
        """Score the folds that follow `first_fold_scores`, and make `spec` eligible for selection."""
        remaining_folds = range(len(first_fold_scores), self.validator.fold_count)
        fold_scores = first_fold_scores + self.validator.compute_fold_scores(spec, remaining_folds)
        self._scores_by_spec[spec] = np.concatenate(fold_scores)
        self._budget.charge_seconds(cost.total)

    def _should_prune(self, result: TrialResult, parent: TrialResult | None) -> bool:
        """Return whether a trial is far behind the best result, or no better than `parent` in both F1 and log loss."""
        if parent is not None and parent.f1 >= result.f1 and parent.log_loss <= result.log_loss:
            return True
        margin = PRUNING_F1_MARGIN + 2 * self._search_selector.estimate_f1_standard_error()
        return result.f1 < self._rank_results()[0].f1 - margin

    def _rank_results(self) -> list[TrialResult]:
        """Return the completed trials by descending F1 on the search folds."""
        return sorted(self._results, key=lambda result: -result.f1)

    def _has_trial(self, spec: PipelineSpec) -> bool:
        return spec in self._incomplete_trials or spec in self._scores_by_spec

    def _record_incomplete_trial(
        self, spec: PipelineSpec, outcome: str, partial_result: TrialResult | None = None
    ) -> None:
        """Add a skipped or pruned trial to the leaderboard."""
        trial = Trial(spec.name, outcome)
        if partial_result is not None:
            trial = replace(trial, f1=partial_result.f1, log_loss=partial_result.log_loss)
        self._incomplete_trials[spec] = trial
        logger.info("Trial %s: %s", spec.name, outcome)
