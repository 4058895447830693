"""The promotion policy: the verdict on a version, and the choice of the challenger."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING

from mfg_ops.enums import Verdict
from mfg_ops.evaluation.metric import Metric

if TYPE_CHECKING:
    from mfg_ops.evaluation.comparison import Comparison, MetricDifference
    from mfg_ops.evaluation.confusion import ConfusionMatrix

FLOOR_ALPHA = 0.05


class ChallengerRank(IntEnum):
    """The priority of a version for the challenger alias. A higher rank takes the alias."""

    WORSE_OR_BLOCKED = 0
    NOT_BETTER = 1
    INCONCLUSIVE = 2
    BETTER = 3


@dataclass(frozen=True)
class EvaluationResult:
    """A verdict with its reasons, each a sentence. The store holds it as JSON under these field names."""

    verdict: Verdict
    reasons: list[str]
    is_blocked: bool = False

    @property
    def needs_force(self) -> bool:
        """Whether promoting the version requires `--force`."""
        return self.is_blocked or self.verdict == Verdict.WORSE

    @property
    def rank(self) -> ChallengerRank:
        """The version's priority for the challenger alias."""
        return ChallengerRank.WORSE_OR_BLOCKED if self.needs_force else ChallengerRank[self.verdict.name]


def evaluate_without_champion(blocking_issues: Sequence[str], cause: str) -> EvaluationResult:
    """Return the verdict on a version if there is no usable champion. `cause` is a clause that states why."""
    if blocking_issues:
        return EvaluationResult(Verdict.NOT_BETTER, list(blocking_issues), is_blocked=True)
    return EvaluationResult(Verdict.BETTER, [f"{cause}, and nothing blocks this version."])


def evaluate_comparison(
    metric: Metric, comparison: Comparison | None, blocking_issues: Sequence[str], baseline_issue: str | None = None
) -> EvaluationResult:
    """Return the verdict on a version from its `comparison` with the champion.

    `comparison` is None if no sample has an out-of-sample prediction from both versions. `baseline_issue` does not
    block a version that is otherwise better.
    """
    if list(blocking_issues) == [baseline_issue]:
        result = evaluate_comparison(metric, comparison, [])
        if result.verdict == Verdict.BETTER:
            caveat = f"{baseline_issue} It is not blocked, because the champion is worse still."
            return EvaluationResult(Verdict.BETTER, [*result.reasons, caveat])
    if comparison is None:
        return _evaluate_insufficient_data(
            f"There are no out-of-sample {metric.sample_noun} yet to compare the versions on.", blocking_issues
        )
    if comparison.insufficient_data_reason:
        return _evaluate_insufficient_data(comparison.insufficient_data_reason, blocking_issues)

    subset_losses = [
        f'It is worse on "{subset.name}": {_format_difference(metric, subset)}.'
        for subset in comparison.subsets
        if subset.ci_upper < 0 and subset.gain <= -metric.max_subset_loss
    ]
    blocking_reasons = [*blocking_issues, *subset_losses]
    overall = comparison.overall
    summary = f"On {overall.sample_count:,} out-of-sample {metric.sample_noun}, {_format_difference(metric, overall)}."
    if overall.ci_upper < 0:
        return EvaluationResult(Verdict.WORSE, [summary, *blocking_reasons], is_blocked=bool(blocking_reasons))
    if blocking_reasons:
        return EvaluationResult(Verdict.NOT_BETTER, [*blocking_reasons, summary], is_blocked=True)
    if overall.ci_lower > 0 and overall.gain >= metric.min_gain:
        return EvaluationResult(Verdict.BETTER, [summary])
    ranking = comparison.ranking
    if ranking is not None and ranking.ci_lower > 0 and overall.gain >= metric.min_gain:
        evidence = (
            f"The gain is significant in {ranking.name}, which is less noisy: {ranking.challenger:.3f} against "
            f"{ranking.champion:.3f} ({metric.format_gain_interval(ranking.gain, ranking.ci_lower, ranking.ci_upper)})."
        )
        return EvaluationResult(Verdict.BETTER, [summary, evidence])
    if overall.ci_upper >= metric.relevant_gain:
        return EvaluationResult(Verdict.INCONCLUSIVE, [summary, "The interval includes both no gain and a clear gain."])
    return EvaluationResult(Verdict.NOT_BETTER, [summary, "The interval rules out a clear gain."])


def find_threshold_violations(
    confusion_matrix: ConfusionMatrix,
    thresholds: Iterable[tuple[str, str | None, float]],
    allow_sampling_error: bool = False,
) -> list[str]:
    """Return a sentence for each of the config's `floors` that a classifier does not reach.

    Each threshold is (metric name, class label or None for the overall value, minimum). A floor on recall or precision
    sets the decision threshold, so the measured value scatters around it. With `allow_sampling_error`, such a floor is
    violated only if the value is significantly below it.
    """
    violations = []
    for metric_name, label, minimum in thresholds:
        subject = metric_name if label is None else f'{metric_name} of "{label}"'
        score = confusion_matrix.compute_score(metric_name, label)
        if score is None:
            class_names = ", ".join(confusion_matrix.classes)
            violations.append(f"The floor on {subject} cannot be checked: the classes are {class_names}.")
        elif score < minimum and not (
            allow_sampling_error and _is_within_sampling_error(confusion_matrix, metric_name, label, minimum)
        ):
            violations.append(f"Its {subject} is {score:.3f}, below the floor of {minimum:g}.")
    return violations


def _is_within_sampling_error(matrix: ConfusionMatrix, metric_name: str, label: str | None, minimum: float) -> bool:
    """Return whether a one-sided binomial test accepts that the recall or precision of one class is `minimum`."""
    from scipy.special import bdtr

    from mfg_ops.preprocessing import normalize_label

    index = matrix.positive if label is None else [*map(normalize_label, matrix.classes)].index(normalize_label(label))
    if index is None or metric_name == "f1":
        return False
    trial_count = sum(matrix.counts[index]) if metric_name == "recall" else sum(row[index] for row in matrix.counts)
    return trial_count > 0 and bdtr(matrix.counts[index][index], trial_count, minimum) > FLOOR_ALPHA


def should_replace_challenger(
    challenger_result: EvaluationResult,
    new_result: EvaluationResult,
    was_challenger_better: bool,
    is_new_significantly_better: Callable[[], bool],
) -> bool:
    """Return whether a new version takes the challenger alias. Both results are against the champion.

    A higher rank wins. At equal rank the new version wins too, except at the top two ranks, where it must be
    significantly better than the challenger. A promising challenger thus accumulates evaluation data, and a reviewer
    is notified once. A challenger that was once better keeps that rank unless it becomes worse or blocked.
    """
    challenger_rank = challenger_result.rank
    if was_challenger_better and not challenger_result.needs_force:
        challenger_rank = ChallengerRank.BETTER
    if new_result.rank != challenger_rank:
        return new_result.rank > challenger_rank
    return challenger_rank < ChallengerRank.INCONCLUSIVE or is_new_significantly_better()


def _evaluate_insufficient_data(reason: str, blocking_issues: Sequence[str]) -> EvaluationResult:
    if blocking_issues:
        return EvaluationResult(Verdict.NOT_BETTER, [*blocking_issues, reason], is_blocked=True)
    return EvaluationResult(Verdict.INCONCLUSIVE, [reason])


def _format_difference(metric: Metric, difference: MetricDifference) -> str:
    return (
        f"the {metric.name} is {metric.format_value(difference.challenger)} "
        f"against the champion's {metric.format_number(difference.champion)} "
        f"({metric.format_gain_interval(difference.gain, difference.ci_lower, difference.ci_upper)})"
    )
