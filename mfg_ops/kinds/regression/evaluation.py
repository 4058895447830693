"""The evaluation of quality regressors: against the champion, and in production."""

import pandas as pd

from mfg_ops.evaluation.comparison import Comparison
from mfg_ops.kinds.regression.backtest import Backtest, compare_errors
from mfg_ops.kinds.regression.config import get_regression_config
from mfg_ops.kinds.regression.predictor import build_input_frame
from mfg_ops.lifecycle.champion import LoadedChampion
from mfg_ops.lifecycle.evaluator import EvaluatedVersion
from mfg_ops.lifecycle.table_evaluator import TableEvaluator
from mfg_ops.lifecycle.table_kind import ProductionScore
from mfg_ops.lifecycle.table_rows import TableRows
from mfg_ops.model_selection import ValidationScheme

TARGET_DETAIL_KEY = "target"  # in `TrainingMetadata.details`
MIN_PRODUCTION_ROWS = 20  # Fewer rows give a score but no alert.
DEGRADED_ERROR_RATIO = 1.25  # relative to the validation error


class RegressionEvaluator(TableEvaluator):
    """Compares regressors by their mean absolute error."""

    def compare_predictions(
        self,
        rows: TableRows,
        champion_predictions: pd.DataFrame,
        challenger_predictions: pd.DataFrame,
        challenger: EvaluatedVersion,
        alpha: float,
    ) -> Comparison:
        label_mean = self.dataset.labeled.labels.mean()
        champion_errors, challenger_errors = (
            (predictions["prediction"].astype(float).fillna(label_mean) - rows.labels).abs()
            for predictions in (champion_predictions, challenger_predictions)
        )
        is_ordered = self.dataset.is_temporal or challenger.metadata.validation_scheme == ValidationScheme.ROW_ORDER
        return compare_errors(champion_errors, challenger_errors, rows.group_ids, is_ordered, alpha)

    def describe_incompatibility(self, version: EvaluatedVersion) -> str:
        """Report another target, and a use of history that the config no longer allows."""
        model_config = get_regression_config(self.context.config, self.context.name)
        target = version.metadata.details.get(TARGET_DETAIL_KEY, model_config.target)
        if target != model_config.target:
            return f"the target {target}"
        if version.metadata.validation_scheme != ValidationScheme.TIME:
            return ""
        if self.dataset.rows.times is None:
            return f"the time column {version.estimator.time}"
        if version.estimator.label_delay < model_config.label_delay:
            return "a shorter label_delay"
        return ""


def compute_production_error(champion: LoadedChampion, rows: TableRows, predictions: pd.DataFrame) -> ProductionScore:
    """Return the champion's error on `rows`, and whether it has risen significantly or reached a baseline's."""
    estimator = champion.estimator
    baselines = estimator.predict_baselines(build_input_frame(estimator, rows), rows.labels)
    scheme = ValidationScheme.ROW_ORDER if estimator.time is None else ValidationScheme.TIME
    backtest = Backtest(rows, baselines.join(predictions["prediction"].astype(float)), scheme)
    if len(rows) < MIN_PRODUCTION_ROWS:
        return ProductionScore(backtest.error)
    has_degraded = backtest.error_interval[0] > DEGRADED_ERROR_RATIO * champion.metadata.score
    has_failed = has_degraded and backtest.error >= backtest.baseline_errors[backtest.best_baseline].mean()
    return ProductionScore(backtest.error, has_degraded, bool(has_failed))
