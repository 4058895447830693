"""The evaluation of defect classifiers: against the champion, against the configured floors, and in production."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from mfg_ops.classify import DefectClassifier
from mfg_ops.classify.backtest import group_neighboring_rows
from mfg_ops.evaluation.comparison import Comparison, compare_labels
from mfg_ops.evaluation.confusion import ConfusionMatrix
from mfg_ops.evaluation.drift import estimate_f1_variance_inflation, has_enough_production_rows, has_f1_degraded
from mfg_ops.evaluation.metric import COST_METRIC
from mfg_ops.evaluation.objective import Costs, list_thresholds
from mfg_ops.evaluation.policy import find_threshold_violations
from mfg_ops.evaluation.report import assign_label_blocks, evaluate_predictions
from mfg_ops.kinds.classification.config import ClassificationConfig, get_classifier_config
from mfg_ops.kinds.classification.labels import translate_label
from mfg_ops.lifecycle.champion import LoadedChampion
from mfg_ops.lifecycle.evaluator import EvaluatedVersion
from mfg_ops.lifecycle.table_dataset import TableDataset
from mfg_ops.lifecycle.table_evaluator import TableEvaluator
from mfg_ops.lifecycle.table_kind import PRODUCTION_ROW_COUNT, ProductionScore
from mfg_ops.lifecycle.table_rows import TableRows
from mfg_ops.model_selection import ValidationScheme
from mfg_ops.pipeline import StepContext
from mfg_ops.preprocessing import ObjectArray

# The key of the validation rows' confusion matrix in `TrainingMetadata.details`.
CONFUSION_MATRIX_DETAIL_KEY = "confusion_matrix"
BASELINE_ISSUE = "It is no better than the baseline."
PROBABILITY_PREFIX = "probability_"
MIN_PRODUCTION_DEFECTS = 30  # The production score uses more rows if the newest ones have fewer defects.
MAX_PRODUCTION_ROWS = 100_000
# A champion at the baseline has failed if its F1 has also fallen by this many standard errors. On few rows, a sound
# champion often fails to beat the baseline significantly.
MIN_FAILURE_STANDARD_ERRORS = 2


@dataclass(frozen=True)
class LabelScorer:
    """Expresses the labels and the predictions of any version in the classes that the config now has.

    An abstention counts as `default_class`, the good class, so a defect among the abstained rows is a missed defect.
    """

    model_config: ClassificationConfig
    positive_class: str | None
    default_class: str

    @classmethod
    def from_estimator(cls, model_config: ClassificationConfig, estimator: DefectClassifier) -> Self:
        """Use the positive class and the default class of `estimator`."""
        positive = estimator.positive_class_
        positive_class = None if positive is None else translate_label(model_config, positive)
        return cls(model_config, positive_class, translate_label(model_config, estimator.default_class_))

    def translate(self, labels: pd.Series) -> ObjectArray:
        """Return the current class of each label. A missing label gives `default_class`."""
        codes, distinct_labels = pd.factorize(labels)
        classes = [translate_label(self.model_config, label) for label in distinct_labels]
        # A missing label has the code -1, which selects the last element.
        return np.array([*classes, self.default_class], dtype=object)[codes]

    def get_probabilities(self, predictions: pd.DataFrame) -> pd.DataFrame:
        """Return one column of probabilities for each current class. They are missing for an abstained row."""
        probabilities = predictions.loc[:, predictions.columns.str.startswith(PROBABILITY_PREFIX)].astype(float)
        names = [translate_label(self.model_config, name.removeprefix(PROBABILITY_PREFIX)) for name in probabilities]
        return probabilities.T.groupby(np.array(names)).sum(min_count=1).T

    def count_confusions(self, labels: pd.Series, predictions: pd.DataFrame) -> ConfusionMatrix:
        """Return the confusion matrix of `predictions` against `labels`, which are in the same order."""
        y_pred = self.translate(predictions["prediction"])
        return ConfusionMatrix.from_predictions(self.translate(labels), y_pred, self.positive_class)


class ClassifierEvaluator(TableEvaluator):
    """Compares classifiers by F1, or by their mean cost if the config has `costs`."""

    def __init__(self, context: StepContext, dataset: TableDataset) -> None:
        super().__init__(context, dataset)
        self.model_config = get_classifier_config(context.config, context.name)
        self.comparison_metric = COST_METRIC if self.model_config.costs else None

    def compare_predictions(
        self,
        rows: TableRows,
        champion_predictions: pd.DataFrame,
        challenger_predictions: pd.DataFrame,
        challenger: EvaluatedVersion,
        alpha: float,
    ) -> Comparison:
        scorer = LabelScorer.from_estimator(self.model_config, challenger.estimator)
        y_true = scorer.translate(rows.labels)
        champion_labels = scorer.translate(champion_predictions["prediction"])
        challenger_labels = scorer.translate(challenger_predictions["prediction"])
        block_ids = rows.group_ids
        scheme = challenger.estimator.validation_scheme_
        if scheme.is_ordered or self.dataset.is_temporal:
            block_ids = assign_label_blocks(y_true, champion_labels, challenger_labels, groups=block_ids)
        elif scheme == ValidationScheme.CLASS_BLOCKS:
            block_ids = group_neighboring_rows(y_true, challenger_labels, block_ids)
        return compare_labels(
            y_true,
            champion_labels,
            challenger_labels,
            block_ids,
            scorer.positive_class,
            alpha,
            decision_scores=(
                scorer.get_probabilities(champion_predictions),
                scorer.get_probabilities(challenger_predictions),
            ),
            costs=get_costs(self.model_config),
        )

    def find_blocking_issues(self, version: EvaluatedVersion) -> list[str]:
        """Return the issues found at training time, and the floors that `version` misses out of sample."""
        issues = super().find_blocking_issues(version)
        thresholds = list_thresholds(self.model_config.floors.model_dump())
        if not thresholds:
            return issues
        predictions = self.get_predictions(version)
        stored_matrix = version.metadata.details.get(CONFUSION_MATRIX_DETAIL_KEY)
        if predictions.empty:
            if stored_matrix is None:
                return issues
            matrix = ConfusionMatrix(**stored_matrix)
        else:
            scorer = LabelScorer.from_estimator(self.model_config, version.estimator)
            matrix = scorer.count_confusions(self.dataset.labeled.labels[predictions.index], predictions)
        return issues + find_threshold_violations(matrix, thresholds, allow_sampling_error=True)

    def get_baseline_issue(self, champion: EvaluatedVersion) -> str | None:
        # Only a champion that passed its own validation shows that the features have a signal. Without that evidence,
        # a version that flags nearly every row would replace one that flags none.
        has_passed_validation = champion.metadata.validation_scheme and not champion.metadata.blocking_issues
        return BASELINE_ISSUE if has_passed_validation else None

    def build_card_details(self, champion: EvaluatedVersion, challenger: EvaluatedVersion) -> dict[str, Any]:
        """Return the confusion matrices and the abstention counts of both versions on the same rows, for card.html."""
        pairs = self.pair_predictions(champion, challenger)
        if not len(pairs.rows):
            return {}
        scorer = LabelScorer.from_estimator(self.model_config, challenger.estimator)
        predictions_by_role = {"champion": pairs.champion, "challenger": pairs.challenger}
        return {
            "confusion_matrices": {
                role: asdict(scorer.count_confusions(pairs.rows.labels, predictions))
                for role, predictions in predictions_by_role.items()
            },
            "abstention_counts": {
                role: count_abstentions(predictions) for role, predictions in predictions_by_role.items()
            },
        }


def count_abstentions(predictions: pd.DataFrame) -> int:
    """Return the number of rows without a prediction."""
    return int(predictions["prediction"].isna().sum())


def get_costs(model_config: ClassificationConfig) -> Costs | None:
    """Return the configured costs of errors, if any."""
    return Costs(**model_config.costs.model_dump()) if model_config.costs else None


def count_production_rows(labels: pd.Series) -> int:
    """Return how many of the newest `labels` include `MIN_PRODUCTION_DEFECTS` rows outside the largest class."""
    defect_ages = np.flatnonzero((labels != labels.mode().iloc[0]).to_numpy()[::-1])
    row_count = (
        defect_ages[MIN_PRODUCTION_DEFECTS - 1] + 1 if len(defect_ages) >= MIN_PRODUCTION_DEFECTS else len(labels)
    )
    return int(np.clip(row_count, PRODUCTION_ROW_COUNT, MAX_PRODUCTION_ROWS))


def compute_production_f1(
    context: StepContext, champion: LoadedChampion, rows: TableRows, predictions: pd.DataFrame
) -> ProductionScore:
    """Return the champion's F1 on `rows`, and whether it has fallen below its validation F1 or to the baseline."""
    model_config = get_classifier_config(context.config, context.name)
    scorer = LabelScorer.from_estimator(model_config, champion.estimator)
    y_true = scorer.translate(rows.labels)
    y_pred = scorer.translate(predictions["prediction"])
    matrix = ConfusionMatrix.from_predictions(y_true, y_pred, scorer.positive_class)
    f1 = matrix.compute_score("f1")
    stored_matrix = champion.metadata.details.get(CONFUSION_MATRIX_DETAIL_KEY)
    if stored_matrix is None:  # The version could not be validated, and was promoted by force.
        return ProductionScore(f1)
    validation_matrix = ConfusionMatrix(**stored_matrix)
    started_at_baseline = BASELINE_ISSUE in champion.metadata.blocking_issues and has_enough_production_rows(matrix)
    inflation = estimate_f1_variance_inflation(y_true, y_pred, scorer.positive_class)
    may_have_failed = has_f1_degraded(validation_matrix, matrix, inflation, MIN_FAILURE_STANDARD_ERRORS)
    if not (started_at_baseline or may_have_failed):
        return ProductionScore(f1)
    report = evaluate_predictions(y_true, y_pred, scorer.positive_class, is_ordered=True, costs=get_costs(model_config))
    has_degraded = has_f1_degraded(validation_matrix, matrix, inflation)
    return ProductionScore(f1, has_degraded, has_failed=not report.beats_baseline)
