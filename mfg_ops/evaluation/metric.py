"""The description of a model kind's primary metric. The module imports only the standard library."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Mapping

    from mfg_ops.preprocessing import FloatArray

MIN_GAIN_DENOMINATOR = 1e-9


@dataclass(frozen=True, kw_only=True)
class Metric:
    """The metric by which versions of a model are compared, with its promotion thresholds and display formats.

    The *gain* of a challenger is its improvement over the champion, so a positive gain is better in either direction.

    Attributes
    ----------
    name : str
        The name inside a sentence, such as "F1" or "error".
    key : str
        The MLflow metric key. The key of the baseline's score is "baseline_" followed by `key`.
    description : str
        One sentence that explains the metric to a reader of the model card or the web UI.
    higher_is_better : bool
        The direction of improvement.
    is_gain_relative : bool
        If true, the gain is a fraction of the mean of the two scores, and is shown in percent. Otherwise it is the
        difference of the scores, and is shown in percentage points, which suits a metric between 0 and 1.
    unit : str, default=""
        The unit of a score, such as "days".
    decimals : int, default=3
        The number of decimal places of a formatted score.
    minimum, maximum : float or None, default=0 and None
        The range of valid scores. None means unbounded.
    sample_noun, subset_noun : str, default="rows" and "subsets"
        The plural nouns for the evaluation samples and for the subsets that are compared separately.
    min_gain : float, default=0.005
        The smallest gain that justifies a promotion, however significant a smaller one is.
    relevant_gain : float, default=0.05
        The verdict is inconclusive while the confidence interval contains both zero and this gain.
    max_subset_loss : float, default=0.1
        A significant loss of at least this size on any subset blocks the version.
    """

    name: str
    key: str
    description: str
    higher_is_better: bool
    is_gain_relative: bool
    unit: str = ""
    decimals: int = 3
    minimum: float | None = 0
    maximum: float | None = None
    sample_noun: str = "rows"
    subset_noun: str = "subsets"
    min_gain: float = 0.005
    relevant_gain: float = 0.05
    max_subset_loss: float = 0.1

    @property
    def baseline_key(self) -> str:
        """The MLflow metric key of the baseline's score."""
        return f"baseline_{self.key}"

    @property
    def label(self) -> str:
        """The name and unit, for a chart axis or a heading: "F1" or "error in days"."""
        return f"{self.name} in {self.unit}" if self.unit else self.name

    @property
    def gain_unit(self) -> str:
        """The unit of 100 times a gain, for a column heading."""
        return "%" if self.is_gain_relative else "points"

    @property
    def max_gain(self) -> float:
        """The largest possible magnitude of a gain."""
        if self.is_gain_relative:
            return 2
        if self.minimum is None or self.maximum is None:
            return float("inf")
        return self.maximum - self.minimum

    def compute_gain(self, champion_scores: FloatArray, challenger_scores: FloatArray) -> FloatArray:
        """Return the challenger's improvement over the champion, elementwise."""
        if self.higher_is_better:
            improvement = challenger_scores - champion_scores
        else:
            improvement = champion_scores - challenger_scores
        if not self.is_gain_relative:
            return improvement
        return 2 * improvement / (abs(champion_scores) + abs(challenger_scores)).clip(min=MIN_GAIN_DENOMINATOR)

    def format_number(self, score: float) -> str:
        """Format `score` without name or unit: "0.912" or "4.1"."""
        return f"{score:.{self.decimals}f}"

    def format_value(self, score: float) -> str:
        """Format `score` with its unit: "0.912" or "4.1 days"."""
        return f"{self.format_number(score)} {self.unit}".rstrip()

    def format_score(self, score: float) -> str:
        """Format `score` with its name and unit: "F1 0.912" or "error 4.1 days"."""
        return f"{self.name} {self.format_value(score)}"

    def format_gain_interval(self, gain: float, ci_lower: float, ci_upper: float) -> str:
        """Format a gain and its confidence interval: "+2.1 points, confidence interval +0.4 to +3.8"."""
        if self.is_gain_relative:
            return f"{gain:+.0%} improvement, confidence interval {ci_lower:+.0%} to {ci_upper:+.0%}"
        return f"{100 * gain:+.1f} points, confidence interval {100 * ci_lower:+.1f} to {100 * ci_upper:+.1f}"

    def format_run_metrics(self, run_metrics: Mapping[str, float]) -> str | None:
        """Format the score and the baseline among an MLflow run's metrics, or return None if it has no score."""
        if self.key not in run_metrics:
            return None
        text = self.format_score(run_metrics[self.key])
        if self.baseline_key in run_metrics:
            text += f" (baseline {self.format_number(run_metrics[self.baseline_key])})"
        return text


F1_METRIC = Metric(
    name="F1",
    key="f1",
    description=(
        "F1 combines the fraction of defects that are found with the fraction of flagged rows that are defects. "
        "It ranges from 0 to 1, and higher is better. Macro F1 is its mean over several classes."
    ),
    higher_is_better=True,
    is_gain_relative=False,
    maximum=1,
    subset_noun="classes",
    max_subset_loss=0.02,
)

COST_METRIC = Metric(
    name="cost",
    key="cost",
    description=(
        "The cost is the mean for one row of the configured costs of missed defects and of false alarms. "
        "Lower is better."
    ),
    higher_is_better=False,
    is_gain_relative=True,
)

RUL_ERROR_METRIC = Metric(
    name="error",
    key="mae",
    description=(
        "The error is the mean absolute difference between the forecast and the actual remaining useful life, "
        "in days. Lower is better."
    ),
    higher_is_better=False,
    is_gain_relative=True,
    unit="days",
    decimals=1,
    sample_noun="lives",
    subset_noun="stages",
)
