"""The score of a classifier's validation predictions, as the model card and MLflow report it."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from mfg_ops.classify import DefectClassifier
from mfg_ops.evaluation.card import PeriodScore
from mfg_ops.evaluation.report import PeriodScore as ReportedPeriod
from mfg_ops.evaluation.report import ScoreReport
from mfg_ops.kinds.classification.evaluation import BASELINE_ISSUE, count_abstentions
from mfg_ops.lifecycle.table_rows import TableRows
from mfg_ops.model_selection import ValidationScheme

# The period of all rows that were added after the model search. It sorts after the periods of the search.
LATER_PERIOD = 1_000
MAX_DAYS_WITH_CLOCK_TIME = 14  # The periods of a shorter backtest are named by date and time.


@dataclass(frozen=True)
class Backtest:
    """A fitted classifier with its validation `predictions` for `rows`, which are in the same order."""

    estimator: DefectClassifier
    rows: TableRows
    predictions: pd.DataFrame

    @classmethod
    def from_predictions(cls, estimator: DefectClassifier, labeled: TableRows, predictions: pd.DataFrame) -> Backtest:
        """Match `predictions` with the `labeled` rows by key."""
        rows = labeled[labeled.keys.isin(predictions.index)]
        return cls(estimator, rows, predictions.loc[rows.keys])

    @cached_property
    def report(self) -> ScoreReport | None:
        """The scores, or None if no row could be held out."""
        if self.predictions.empty:
            return None
        return self.estimator.evaluate_backtest(self.predictions, self.rows.labels.to_numpy(), self.rows.group_ids)

    @property
    def metrics(self) -> dict[str, float]:
        """The validation metrics, the baselines and the F1 of the model selection, by MLflow key."""
        metrics = {"cv_f1": self.estimator.decision_rule_.f1}
        if self.report is None:
            return metrics
        metrics |= self.report.confusion_matrix.compute_metrics() | {
            "baseline_f1": self.report.baseline_f1,
            "f1_lower": self.report.ci_lower,
            "f1_upper": self.report.ci_upper,
        }
        if self.report.cost is not None and self.report.baseline_cost is not None:
            metrics |= {"cost": self.report.cost, "baseline_cost": self.report.baseline_cost}
        return metrics

    def format_summary(self) -> str:
        """Describe the result in complete sentences."""
        if self.report is None:
            return "It has no score."
        estimator = self.estimator
        metric_name = "Macro F1" if estimator.positive_code_ is None else f'F1 of "{estimator.positive_class_}"'
        sentences = [
            f"{metric_name} is {self.report.f1:.3f} (90% interval {self.report.ci_lower:.2f} to "
            f"{self.report.ci_upper:.2f}) on {len(self.rows):,} validation rows, against a baseline of "
            f"{self.report.baseline_f1:.3f}.",
            "Recall is {recall:.3f}, and precision is {precision:.3f}.".format(**self.metrics),
            f"Validation: {estimator.validation_scheme_.description}.",
        ]
        if self.report.cost is not None:
            sentences.append(
                f"The expected cost of errors is {self.report.cost:,.3f} per row, against "
                f"{self.report.baseline_cost:,.3f} for the baseline."
            )
        abstention_count = count_abstentions(self.predictions)
        if abstention_count:
            sentences.append(f"It gave no prediction for {abstention_count:,} row(s), which count as not flagged.")
        return " ".join(sentences)

    def find_blocking_issue(self) -> str | None:
        """Return a sentence if the validation does not show that the model beats the baseline."""
        if self.report is None:
            return "It cannot be validated: too few rows or groups remain to be held out."
        if self.report.beats_baseline:
            return None
        if not any(period.defect_count for period in self.report.periods):
            return "It cannot be validated: the validation rows have no defect."
        return BASELINE_ISSUE

    def list_period_scores(self) -> list[PeriodScore]:
        """Return the F1 of each validation period. Its baseline is the best constant prediction."""
        return [
            PeriodScore(self._format_period_name(number, period), period.row_count, period.f1, period.flag_all_f1)
            for number, period in enumerate(self.report.periods if self.report else [], start=1)
        ]

    def _format_period_name(self, number: int, period: ReportedPeriod) -> str:
        scheme = self.estimator.validation_scheme_
        indices = [period.first_index, period.last_index]
        if scheme == ValidationScheme.TIME and self.rows.times is not None:
            is_short = (self.rows.times.max() - self.rows.times.min()).days < MAX_DAYS_WITH_CLOCK_TIME
            return " to ".join(self.rows.times.iloc[indices].dt.strftime("%Y-%m-%d %H:%M" if is_short else "%Y-%m-%d"))
        if period.period == LATER_PERIOD:
            return "Rows added since the model search"
        if scheme.is_ordered:
            return "Keys {} to {}".format(*self.rows.keys[indices])
        return str(number)
