"""The candidates of the model search. A pipeline is a sampler, optional interaction features and a learner."""

from dataclasses import dataclass
from typing import Self

from mfg_ops.classify.interactions import InteractionFeatures
from mfg_ops.classify.learners import Learner, get_method_name
from mfg_ops.preprocessing import FloatArray

INTERACTIONS_SUFFIX = "derived"
RECENT_ROWS_SUFFIX = "recent"


@dataclass(frozen=True)
class PipelineSpec:
    """The configuration of a pipeline.

    `learner` is a key of `LEARNER_FACTORIES`. With `uses_recent_rows`, it is fitted on the newest rows only.
    """

    learner: str
    sampler: str
    uses_interactions: bool = False
    uses_recent_rows: bool = False

    @classmethod
    def from_name(cls, name: str) -> Self:
        """Parse a pipeline name, such as `forest/extra+smote+derived`."""
        learner, sampler, *suffixes = name.split("+")
        return cls(learner, sampler, INTERACTIONS_SUFFIX in suffixes, RECENT_ROWS_SUFFIX in suffixes)

    @property
    def name(self) -> str:
        """The name in the leaderboard and in MLflow, from which a later search reads it back."""
        parts = [self.learner, self.sampler]
        if self.uses_interactions:
            parts.append(INTERACTIONS_SUFFIX)
        if self.uses_recent_rows:
            parts.append(RECENT_ROWS_SUFFIX)
        return "+".join(parts)

    @property
    def method(self) -> str:
        """The `LearnerName` value of the learner."""
        return get_method_name(self.learner)


@dataclass(frozen=True)
class FittedPipeline:
    """The parts of a fitted pipeline that prediction needs. The sampler applies only during training."""

    spec: PipelineSpec
    interactions: InteractionFeatures
    learner: Learner

    def decision_function(self, X: FloatArray) -> FloatArray:
        """Return uncalibrated scores of shape (n_samples, n_classes) for the design matrix `X`."""
        return self.learner.decision_function(self.interactions.transform(X))
