"""The review of a version against the champion: its verdict, its model card, and their storage."""

import logging
from dataclasses import asdict
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from mfg_ops import serialization
from mfg_ops.enums import Verdict
from mfg_ops.evaluation.card import CardSections, ModelCard
from mfg_ops.evaluation.comparison import DEFAULT_ALPHA, Comparison, compute_alpha
from mfg_ops.evaluation.policy import EvaluationResult, evaluate_comparison, evaluate_without_champion
from mfg_ops.lifecycle.evaluator import EvaluatedVersion, ModelEvaluator
from mfg_ops.lifecycle.metadata import load_training_metadata
from mfg_ops.pipeline import StepContext, compute_digest
from mfg_ops.store.repositories import versions
from mfg_ops.store.repositories.versions import Review

if TYPE_CHECKING:
    from mfg_ops.registry.client import Registry
    from mfg_ops.registry.entities import RegisteredVersion

logger = logging.getLogger(__name__)


class VersionReviewer:
    """Reviews versions of the model `context.name`, of any kind.

    Parameters
    ----------
    context : StepContext
        The model and the as-of time.
    registry : Registry
        The source of the versions, and the destination of their cards.
    champion : int or None
        The version that others are compared with.
    dataset : object, default=None
        The result of the kind's `load_dataset`. If None, it is loaded on first use.
    """

    def __init__(self, context: StepContext, registry: Registry, champion: int | None, dataset: Any = None) -> None:
        self.context = context
        self.registry = registry
        self.champion = champion
        self._kind = context.config.get_model_kind(context.name)
        self._dataset = dataset
        self._registered_versions: dict[int, RegisteredVersion] = {}
        self._evaluated_versions: dict[int, EvaluatedVersion] = {}
        self._fitted_estimators: dict[int, Any] = {}

    def cache_estimator(self, version_number: int, estimator: Any) -> None:
        """Use `estimator`, which this process has just trained, instead of downloading the version's archive."""
        self._fitted_estimators[version_number] = estimator

    def evaluate_version(self, version_number: int) -> EvaluationResult:
        """Review a version and return its verdict."""
        return get_evaluation_result(self.review_version(version_number))

    def review_version(self, version_number: int) -> Review:
        """Compare a version with the champion, publish its card in MLflow, and save the review in the store.

        The stored review is returned if the champion, the data and the config are unchanged.
        """
        store = self.context.store
        version = self._get_version(version_number)
        cache_key = compute_digest(version.fingerprint, self.champion, self._evaluator.get_cache_key())
        previous = versions.get_review(store, self.context.name, version_number)
        if previous and previous.cache_key == cache_key:
            return previous
        from mfg_ops.reports.model_card import render_card_page  # A run with nothing new does not import Jinja.

        logger.info("Reviewing version %d of %s against champion %s", version_number, self.context.name, self.champion)
        card = self._build_card(version)
        card_data = asdict(card)
        self.registry.publish_review(
            self._registered_versions[version_number],
            card.format_description(),
            card.build_tags(self._kind.metric),
            render_card_page(card_data, self._kind.metric, self._kind.card_template),
        )
        was_better_before = previous is not None and previous.champion == card.champion and previous.was_better
        review = Review(
            model=card.model,
            version=version_number,
            champion=card.champion,
            as_of=card.as_of,
            cache_key=cache_key,
            verdict=card.result.verdict,
            is_blocked=card.result.is_blocked,
            was_better=was_better_before or card.result.verdict == Verdict.BETTER,
            trained_at=card.metadata.as_of,
            score=card.metadata.score,
            card=card_data,
        )
        versions.save_review(store, review)
        return review

    def is_significantly_better(self, version_number: int, other_version_number: int) -> bool:
        """Return whether a version would get the verdict `better` if the other version were the champion."""
        version = self._get_version(version_number)
        result, _ = self._compare_versions(self._get_version(other_version_number), version, DEFAULT_ALPHA, [])
        return result.verdict == Verdict.BETTER

    def find_blocking_issues(self, version_number: int) -> list[str]:
        """Return a sentence for each reason that blocks a version regardless of the champion."""
        version = self._get_version(version_number)
        incompatibility = self._describe_incompatibility(version)
        if incompatibility:
            return [*version.metadata.blocking_issues, f"It was trained with {incompatibility}."]
        return self._evaluator.find_blocking_issues(version)

    def describe_champion_incompatibility(self) -> str:
        """List the settings that make the champion unusable. The result is empty if it is usable or there is none."""
        if self.champion is None:
            return ""
        return self._describe_incompatibility(self._get_version(self.champion))

    @cached_property
    def _evaluator(self) -> ModelEvaluator:
        dataset = self._kind.load_dataset(self.context) if self._dataset is None else self._dataset
        return self._kind.create_evaluator(self.context, dataset)

    def _get_version(self, version_number: int) -> EvaluatedVersion:
        if version_number not in self._evaluated_versions:
            registered = self.registry.require_version(self.context.name, version_number)
            self._registered_versions[version_number] = registered
            self._evaluated_versions[version_number] = EvaluatedVersion(
                number=version_number,
                fingerprint=registered.fingerprint,
                metadata=load_training_metadata(self.context, registered.fingerprint),
                load_estimator=partial(self._load_estimator, registered),
            )
        return self._evaluated_versions[version_number]

    def _load_estimator(self, version: RegisteredVersion) -> Any:
        """Return the estimator from memory, from the store's copy of the champion, or from MLflow."""
        if version.number in self._fitted_estimators:
            return self._fitted_estimators[version.number]
        champion_copy = versions.load_champion(self.context.store, self.context.name)
        if champion_copy and champion_copy.version == version.number:
            return serialization.loads(champion_copy.archive)
        return serialization.loads(self.registry.download_archive(version))

    def _describe_incompatibility(self, version: EvaluatedVersion) -> str:
        trained_kind = version.metadata.kind
        if trained_kind is None:  # The version was trained with another store.
            is_same_kind = self._kind.supports_estimator(version.estimator)
        else:
            is_same_kind = trained_kind == self._kind.name
        if not is_same_kind:
            return f"another model kind (the config has {self._kind.name!r})"
        return self._evaluator.describe_incompatibility(version)

    def _compare_versions(
        self, champion: EvaluatedVersion, challenger: EvaluatedVersion, alpha: float, blocking_issues: list[str]
    ) -> tuple[EvaluationResult, Comparison | None]:
        metric = self._evaluator.comparison_metric or self._kind.metric
        if self._describe_incompatibility(champion) or self._describe_incompatibility(challenger):
            return evaluate_comparison(metric, None, blocking_issues), None
        comparison = self._evaluator.compare_versions(champion, challenger, alpha)
        result = self._evaluator.decide_verdict(champion, challenger, blocking_issues)
        baseline_issue = self._evaluator.get_baseline_issue(champion)
        return result or evaluate_comparison(metric, comparison, blocking_issues, baseline_issue), comparison

    def _build_card(self, version: EvaluatedVersion) -> ModelCard:
        create_card = partial(
            ModelCard,
            model=self.context.name,
            version=version.number,
            as_of=self.context.as_of,
            metadata=version.metadata,
        )
        blocking_issues = self.find_blocking_issues(version.number)
        if self.champion is None:
            return create_card(result=evaluate_without_champion(blocking_issues, "There was no champion"))
        incompatibility = self.describe_champion_incompatibility()
        if incompatibility:
            cause = f"Version {self.champion} is unusable because it was trained with {incompatibility}"
            return create_card(result=evaluate_without_champion(blocking_issues, cause))

        champion = self._get_version(self.champion)
        alpha = compute_alpha(version.number - champion.number)
        result, comparison = self._compare_versions(champion, version, alpha, blocking_issues)
        sections = CardSections()
        if not self._describe_incompatibility(version):
            sections = self._evaluator.build_card_sections(champion, version)
        return create_card(
            result=result,
            champion=champion.number,
            champion_metadata=champion.metadata,
            comparison=comparison,
            comparison_metric=self._evaluator.comparison_metric,
            recent_comparison=sections.recent_comparison,
            drift=sections.drift,
            details=sections.details,
        )


def get_evaluation_result(review: Review) -> EvaluationResult:
    """Return the verdict and the reasons of a stored review."""
    return EvaluationResult(Verdict(review.verdict), review.card["result"]["reasons"], review.is_blocked)
