"""The base class of a kind's evaluator, and the model versions that it evaluates."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mfg_ops.evaluation.card import CardSections, TrainingMetadata
from mfg_ops.evaluation.comparison import Comparison
from mfg_ops.evaluation.metric import Metric
from mfg_ops.evaluation.policy import EvaluationResult


@dataclass(frozen=True, eq=False)
class EvaluatedVersion:
    """A registered version with its training metadata. Instances hash by identity, so they can be cache keys."""

    number: int
    fingerprint: str
    metadata: TrainingMetadata
    load_estimator: Callable[[], Any]

    @cached_property
    def estimator(self) -> Any:
        """The fitted estimator, which is loaded on first use."""
        return self.load_estimator()


class ModelEvaluator(ABC):
    """The kind-specific part of a review: it measures versions of one model on the current data.

    `mfg_ops.lifecycle.review.VersionReviewer` turns the measurements into a verdict and a model card.
    """

    # The metric of `compare_versions`, if it is not the kind's metric.
    comparison_metric: Metric | None = None

    @abstractmethod
    def get_cache_key(self) -> Any:
        """Return a JSON-serializable value that changes whenever the data or config could change a review."""

    @abstractmethod
    def compare_versions(
        self, champion: EvaluatedVersion, challenger: EvaluatedVersion, alpha: float
    ) -> Comparison | None:
        """Compare the versions on the samples that neither was trained on, or return None if there are none."""

    def decide_verdict(
        self, champion: EvaluatedVersion, challenger: EvaluatedVersion, blocking_issues: list[str]
    ) -> EvaluationResult | None:
        """Return the verdict of a kind with its own promotion rule. None derives it from `compare_versions`."""
        return None

    def find_blocking_issues(self, version: EvaluatedVersion) -> list[str]:
        """Return a sentence for each reason that blocks `version` regardless of the champion."""
        return version.metadata.blocking_issues

    def get_baseline_issue(self, champion: EvaluatedVersion) -> str | None:
        """Return the blocking issue that does not apply to a version that is significantly better than `champion`.

        If such a version does not beat the baseline, the champion has failed, and the baseline must not protect it.
        """
        return None

    def describe_incompatibility(self, version: EvaluatedVersion) -> str:
        """List the settings that make `version` unusable under the current config. The result is empty if it is usable.

        The text completes the sentence "It was trained with ...". An unusable version is blocked, and is never passed
        to `compare_versions`.
        """
        return ""

    def build_card_sections(self, champion: EvaluatedVersion, challenger: EvaluatedVersion) -> CardSections:
        """Return additional content for the card of `challenger`. Both versions are usable."""
        return CardSections()
