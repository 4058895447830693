"""The regression kind: models of a numeric quality value that are trained on a table of records.

Validating a config and parsing a DAG import this module, so each method imports the numerical modules that it needs.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from mfg_ops.kinds.regression.config import RegressionConfig, get_regression_config
from mfg_ops.kinds.regression.metric import MAE_METRIC
from mfg_ops.lifecycle.table_kind import ProductionScore, TableModelKind

if TYPE_CHECKING:
    import pandas as pd

    from mfg_ops.alerts.rules import CheckResult
    from mfg_ops.context import PlantContext
    from mfg_ops.kinds.regression.monitoring import PageSummary
    from mfg_ops.lifecycle.champion import LoadedChampion
    from mfg_ops.lifecycle.evaluator import ModelEvaluator
    from mfg_ops.lifecycle.protocols import ModelTrainer, Predictor
    from mfg_ops.lifecycle.table_dataset import TableDataset
    from mfg_ops.lifecycle.table_rows import TableRows
    from mfg_ops.pipeline import StepContext
    from mfg_ops.regress import QualityRegressor


class RegressionKind(TableModelKind):
    """The kind `regression`. Its estimator is `QualityRegressor`."""

    name = "regression"
    display_name = "quality regression"
    config_class = RegressionConfig
    metric = MAE_METRIC
    estimator_class_path = "mfg_ops.regress.quality_regressor:QualityRegressor"
    card_template = Path(__file__).with_name("card.html")
    page_template = Path(__file__).with_name("page.html")
    preload_modules = tuple(f"{__name__}.{name}" for name in ("training", "artifacts", "evaluation", "monitoring"))

    def validate_source(self, plant: PlantContext, model_name: str, is_store_available: bool) -> None:
        from mfg_ops.kinds.regression.dataset import validate_source_target

        validate_source_target(plant, model_name)

    def create_trainer(self, context: StepContext, dataset: TableDataset) -> ModelTrainer:
        from mfg_ops.kinds.regression.training import RegressionTrainer

        return RegressionTrainer(context, dataset)

    def create_evaluator(self, context: StepContext, dataset: TableDataset) -> ModelEvaluator:
        from mfg_ops.kinds.regression.evaluation import RegressionEvaluator

        return RegressionEvaluator(context, dataset)

    def create_predictor(self, estimator: QualityRegressor) -> Predictor:
        from mfg_ops.kinds.regression.predictor import RegressionPredictor

        return RegressionPredictor(estimator)

    def create_scoring_predictor(self, context: StepContext, estimator: QualityRegressor) -> Predictor:
        from mfg_ops.kinds.regression.predictor import RegressionPredictor

        return RegressionPredictor(estimator, get_regression_config(context.config, context.name).spec)

    def get_scoring_settings(self, context: StepContext) -> dict[str, float | None] | None:
        spec = get_regression_config(context.config, context.name).spec
        return spec.model_dump() if spec else None

    def check_predictions(
        self, context: StepContext, champion: LoadedChampion, scored: pd.DataFrame
    ) -> list[CheckResult]:
        from mfg_ops.kinds.regression.monitoring import check_specification

        return [check_specification(context, scored)]

    def compute_production_score(
        self, context: StepContext, champion: LoadedChampion, rows: TableRows, predictions: pd.DataFrame
    ) -> ProductionScore:
        from mfg_ops.kinds.regression.evaluation import compute_production_error

        return compute_production_error(champion, rows, predictions)

    def load_page_data(self, context: StepContext) -> PageSummary | None:
        from mfg_ops.kinds.regression.monitoring import load_page_summary

        return load_page_summary(context)

    def plot_chart(self, context: StepContext, chart_name: str, width: float) -> bytes | None:
        from mfg_ops.kinds.regression.charts import plot_predictions
        from mfg_ops.kinds.regression.monitoring import load_recent_predictions

        predictions = load_recent_predictions(context) if chart_name == "predictions" else None
        if predictions is None:
            return None
        return plot_predictions(predictions, get_regression_config(context.config, context.name), width)
