"""The data of a model card: the metadata of a version's training, and its latest evaluation.

The store holds these dataclasses as JSON under their field names, so renaming a field requires a migration.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from mfg_ops.evaluation.comparison import Comparison
from mfg_ops.evaluation.drift import FeatureDrift
from mfg_ops.evaluation.metric import Metric
from mfg_ops.evaluation.policy import EvaluationResult


@dataclass(frozen=True)
class PeriodScore:
    """The score and the baseline on one period of the validation rows. Each is None where it is undefined."""

    name: str
    row_count: int
    score: float | None
    baseline: float | None = None


@dataclass(frozen=True, kw_only=True)
class TrainingMetadata:
    """The facts that are recorded when a version is trained. They never change.

    Attributes
    ----------
    as_of : datetime
        The as-of time of the run that trained the version.
    summary : str
        The training result in complete sentences.
    score : float
        The value of the kind's metric at training time.
    blocking_issues : list of str
        The reasons that block the version regardless of the champion, each a sentence.
    summary_fields : dict of str to str
        The method, data and settings, as the rows of a table on the model card.
    input_columns : list of str
        The columns that the estimator uses.
    snapshot_id : int or None
        The snapshot that a table model was trained on.
    feature_importances : dict of str to float
        The most important columns in descending order, with their fractions of the total importance.
    details : dict
        Kind-specific data. It is loaded as plain JSON values.
    validation_scheme : str or None
        The value of the `ValidationScheme` that gave `score` and the validation predictions.
    score_interval : (float, float) or None
        The 90% interval of the score on later rows.
    period_scores : list of PeriodScore
        The score of each validation period, oldest first.
    kind : str or None
        The name of the model kind. It is None if the store has no metadata. The training step sets this field and
        those below.
    training_cutoff : datetime or None
        The time of the newest training row.
    settings_hash : str or None
        A digest of the config and the feature columns.
    unused_columns : dict of str to str
        The reason for each column of the table that is not a feature.
    """

    as_of: datetime
    summary: str
    score: float
    blocking_issues: list[str] = field(default_factory=list)
    summary_fields: dict[str, str] = field(default_factory=dict)
    input_columns: list[str] = field(default_factory=list)
    snapshot_id: int | None = None
    feature_importances: dict[str, float] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    validation_scheme: str | None = None
    score_interval: tuple[float, float] | None = None
    period_scores: list[PeriodScore] = field(default_factory=list)
    kind: str | None = None
    training_cutoff: datetime | None = None
    settings_hash: str | None = None
    unused_columns: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class CardSections:
    """The optional content that an evaluator adds to a `ModelCard`, under the same field names."""

    recent_comparison: Comparison | None = None
    drift: list[FeatureDrift] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class ModelCard:
    """The evaluation of one version against the champion.

    `champion` is None if there was no usable champion. `recent_comparison` covers only the newest compared rows.
    `comparison_metric` is the metric of both comparisons, or None for the kind's metric. `details` has the data for
    the kind's card template.
    """

    model: str
    version: int
    as_of: datetime
    result: EvaluationResult
    metadata: TrainingMetadata
    champion: int | None = None
    champion_metadata: TrainingMetadata | None = None
    comparison: Comparison | None = None
    comparison_metric: Metric | None = None
    recent_comparison: Comparison | None = None
    drift: list[FeatureDrift] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)

    def format_description(self) -> str:
        """Return the version's description in MLflow: the verdict, its reasons and the training summary."""
        against = f" against version {self.champion}" if self.champion else ""
        blocked = ", blocked" if self.result.is_blocked else ""
        verdict = " ".join([f"Verdict{against}: {self.result.verdict}{blocked}.", *self.result.reasons])
        return f"{verdict}\n\n{self.metadata.summary}"

    def build_tags(self, metric: Metric) -> dict[str, Any]:
        """Return the version's tags in MLflow. A value of None removes the tag."""
        tags: dict[str, Any] = {"verdict": self.result.verdict, "blocked": "yes" if self.result.is_blocked else None}
        tags |= dict.fromkeys(("score", "champion_score", "gain", "gain_range", "evidence"))
        if self.comparison:
            metric = self.comparison_metric or metric
            overall = self.comparison.overall
            tags |= {
                "score": f"{metric.name} {overall.challenger:.3f}",
                "champion_score": f"{metric.name} {overall.champion:.3f}",
                "gain": f"{overall.gain:+.3f}",
                "gain_range": f"{overall.ci_lower:+.3f} to {overall.ci_upper:+.3f}",
                "evidence": f"{overall.sample_count} {metric.sample_noun}",
            }
        return tags | {"against": self.champion}
