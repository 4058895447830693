"""Calibration, threshold tuning and the choice of a pipeline or an ensemble, from out-of-fold scores."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from mfg_ops.classify.calibration import Calibrator, compute_log_loss, compute_sample_losses
from mfg_ops.classify.decision_rule import DecisionRule
from mfg_ops.classify.ensemble import EnsembleMember, compute_ensemble_scores, select_ensemble_weights
from mfg_ops.classify.objective import Objective
from mfg_ops.classify.pipeline import PipelineSpec
from mfg_ops.evaluation.resampling import assign_blocks, estimate_mean_interval
from mfg_ops.names import SamplerName
from mfg_ops.oversample.synthesis import SAMPLER_NAMES
from mfg_ops.preprocessing import FloatArray, IntArray

F1_ERROR_COEFFICIENT = 0.3  # The standard error of a class's F1 is about this value / sqrt(class size).
RECENT_ROWS_CONFIDENCE = 0.9  # of the two-sided interval of the gain in log loss from discarding old rows


@dataclass(frozen=True)
class TrialResult:
    """A cross-validated pipeline or ensemble. `probabilities` holds its calibrated out-of-fold predictions."""

    members: tuple[EnsembleMember[PipelineSpec], ...]
    calibrator: Calibrator
    probabilities: FloatArray
    decision_rule: DecisionRule
    log_loss: float

    @property
    def spec(self) -> PipelineSpec:
        """The pipeline with the largest weight."""
        return self.members[0].pipeline

    @property
    def name(self) -> str:
        """The pipeline's name or, for an ensemble, the members' weights and names."""
        if len(self.members) == 1:
            return self.spec.name
        return ", ".join(f"{member.weight:.0%} {member.pipeline.name}" for member in self.members)

    @property
    def f1(self) -> float:
        """The out-of-fold F1 with the tuned decision rule."""
        return self.decision_rule.f1


@dataclass(frozen=True)
class ModelSelector:
    """Evaluates and ranks pipelines on the validation samples with the labels `y`, which are in time order."""

    y: IntArray
    sample_weight: FloatArray
    objective: Objective

    def evaluate_scores(self, spec: PipelineSpec, scores: FloatArray) -> TrialResult:
        """Calibrate and evaluate the out-of-fold scores of one pipeline."""
        calibrator = Calibrator.fit(scores, self.y, self.sample_weight)
        member = EnsembleMember(spec, calibrator, weight=1.0)
        return self._build_result((member,), Calibrator.create_identity(), calibrator.predict_proba(scores))

    def rank_models(self, scores_by_spec: Mapping[PipelineSpec, FloatArray]) -> list[TrialResult]:
        """Return the result of each pipeline, and that of their ensemble if there is one, with the best first.

        A pipeline on recent rows ranks last unless it is significantly better than the same one on all rows.
        """
        results = {spec: self.evaluate_scores(spec, scores) for spec, scores in scores_by_spec.items()}
        candidates: list[TrialResult] = []
        rejected: list[TrialResult] = []
        for spec, result in results.items():
            full_result = results[replace(spec, uses_recent_rows=False)]
            is_eligible = result is full_result or self._has_lower_log_loss(result, full_result)
            (candidates if is_eligible else rejected).append(result)
        ranking = sorted(candidates, key=self.get_sort_key)
        ensemble = self._build_ensemble(candidates)
        if ensemble is not None:
            ranking.insert(0 if self._is_ensemble_preferred(ensemble, ranking[0]) else 1, ensemble)
        return ranking + rejected

    def get_sort_key(self, result: TrialResult) -> float:
        """Return a value that is lower for a better result.

        Costs and floors put the threshold where few samples decide the score, so the log loss ranks more reliably.
        """
        return -result.f1 if self.objective.is_plain_f1 else result.log_loss

    def estimate_f1_standard_error(self) -> float:
        """Approximate the standard error of an F1 on these samples."""
        class_counts = np.bincount(self.y, minlength=2)
        if self.objective.positive_code is None:
            scored_counts = class_counts[class_counts > 0]
        else:
            scored_counts = class_counts[[self.objective.positive_code]].clip(min=1)
        return float(F1_ERROR_COEFFICIENT * np.sqrt((1 / scored_counts).sum()) / len(scored_counts))

    def _has_lower_log_loss(self, result: TrialResult, reference: TrialResult) -> bool:
        """Return whether the block bootstrap shows that `result` has a lower log loss than `reference`."""
        reference_losses, losses = (compute_sample_losses(item.probabilities, self.y) for item in (reference, result))
        gains = self.sample_weight * (reference_losses - losses)
        lower_limit, _ = estimate_mean_interval(gains, assign_blocks(gains), RECENT_ROWS_CONFIDENCE)
        return lower_limit > 0

    def _build_ensemble(self, results: list[TrialResult]) -> TrialResult | None:
        """Build an ensemble from each learner's result with the lowest log loss, or return None if there is none.

        Only the best synthetic sampler is eligible, so that all members share one set of synthetic samples.
        """
        results = sorted(results, key=lambda result: result.log_loss)
        best_sampler = next((result.spec.sampler for result in results if result.spec.sampler in SAMPLER_NAMES), None)
        best_by_learner: dict[tuple[str, bool], TrialResult] = {}
        for result in results:
            if result.spec.sampler in (SamplerName.NONE, SamplerName.WEIGHTS, best_sampler):
                best_by_learner.setdefault((result.spec.learner, result.spec.uses_recent_rows), result)
        candidates = list(best_by_learner.values())

        probabilities = [candidate.probabilities for candidate in candidates]
        weights = select_ensemble_weights(probabilities, self.y, self.sample_weight)
        if not weights:
            return None
        scores = compute_ensemble_scores(list(weights.values()), [probabilities[index] for index in weights])
        calibrator = Calibrator.fit(scores, self.y, self.sample_weight)
        members = [replace(candidates[index].members[0], weight=weight) for index, weight in weights.items()]
        members.sort(key=lambda member: -member.weight)
        return self._build_result(tuple(members), calibrator, calibrator.predict_proba(scores))

    def _is_ensemble_preferred(self, ensemble: TrialResult, best_single: TrialResult) -> bool:
        """Return whether the ensemble ranks higher, or has a lower log loss and an F1 within one standard error.

        The tolerance is needed because the best F1 of many noisy trials is biased upward.
        """
        if self.get_sort_key(ensemble) < self.get_sort_key(best_single):
            return True
        min_f1 = best_single.f1 - self.estimate_f1_standard_error()
        return ensemble.log_loss < best_single.log_loss and ensemble.f1 > min_f1

    def _build_result(
        self, members: tuple[EnsembleMember[PipelineSpec], ...], calibrator: Calibrator, probabilities: FloatArray
    ) -> TrialResult:
        decision_rule = DecisionRule.fit(probabilities, self.y, self.sample_weight, self.objective)
        log_loss = compute_log_loss(probabilities, self.y, self.sample_weight)
        return TrialResult(members, calibrator, probabilities, decision_rule, log_loss)
