"""The remaining-life kind: remaining useful life (RUL) models of filter groups.

Validating a config and parsing a DAG import this module, so each method imports the numerical modules that it needs.
The config class is in `mfg_ops.config`, because the store's sync also uses it.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from mfg_ops.config import FilterGroupConfig, PlantConfig
from mfg_ops.enums import DagName, Severity
from mfg_ops.evaluation.metric import RUL_ERROR_METRIC
from mfg_ops.lifecycle.protocols import TRAIN_STEP_CALLABLE, ModelKind
from mfg_ops.pipeline import BACKTEST_PRIORITY, FIT_PRIORITY, SYNC_ACTION, SYNC_PRIORITY, Step, StepContext

if TYPE_CHECKING:
    from mfg_ops.alerts.rules import CheckResult
    from mfg_ops.context import PlantContext
    from mfg_ops.kinds.remaining_life.dataset import FilterGroupData
    from mfg_ops.lifecycle.evaluator import ModelEvaluator
    from mfg_ops.lifecycle.protocols import ModelTrainer, Predictor
    from mfg_ops.rul import FilterLifeModel
    from mfg_ops.store.repositories.alerts import Alert

SYNC_STEP_CALLABLE = "mfg_ops.kinds.remaining_life.sync:sync_readings"
FORECAST_STEP_CALLABLE = "mfg_ops.kinds.remaining_life.forecast:run_forecast_step"
FORECAST_PARTITION_CALLABLE = "mfg_ops.kinds.remaining_life.forecast:forecast_units"
BACKTEST_STEP_CALLABLE = "mfg_ops.kinds.remaining_life.backtest:run_backtest_step"


class RemainingLifeKind(ModelKind["FilterGroupData"]):
    """The kind of the entries under `filters`. Its estimator is `FilterLifeModel`."""

    name = "remaining_life"
    display_name = "remaining useful life"
    section = "filters"
    config_class = FilterGroupConfig
    metric = RUL_ERROR_METRIC
    estimator_class_path = "mfg_ops.rul.model:FilterLifeModel"
    card_template = Path(__file__).with_name("card.html")
    preload_modules = (f"{__name__}.training", f"{__name__}.evaluation", f"{__name__}.charts")

    def build_steps(self, config: PlantConfig, model_name: str, dag_name: DagName) -> list[Step]:
        """Return the sync and forecast steps and, in the nightly run, also the fit and backtest steps.

        The forecast runs even if the steps before it fail, so that the remaining days keep counting down.
        """
        sync_step = Step(
            self.section,
            model_name,
            SYNC_ACTION,
            SYNC_STEP_CALLABLE,
            priority=SYNC_PRIORITY,
            failure_severity=Severity.CRITICAL,
        )
        forecast_step = self.build_scoring_step(model_name)
        if dag_name != DagName.NIGHTLY:
            return [sync_step, replace(forecast_step, runs_after=(sync_step.name,))]

        fit_step = Step(
            self.section,
            model_name,
            "fit",
            TRAIN_STEP_CALLABLE,
            requires_success_of=(sync_step.name,),
            priority=FIT_PRIORITY,
        )
        backtest_step = Step(
            self.section,
            model_name,
            "backtest",
            BACKTEST_STEP_CALLABLE,
            requires_success_of=(forecast_step.name,),
            priority=BACKTEST_PRIORITY,
        )
        return [sync_step, fit_step, replace(forecast_step, runs_after=(sync_step.name, fit_step.name)), backtest_step]

    def build_scoring_step(self, model_name: str) -> Step:
        return Step(
            self.section,
            model_name,
            "forecast",
            FORECAST_STEP_CALLABLE,
            failure_severity=Severity.CRITICAL,
            partition_callable=FORECAST_PARTITION_CALLABLE,
        )

    def validate_source(self, plant: PlantContext, model_name: str, is_store_available: bool) -> None:
        from mfg_ops.kinds.remaining_life.sync import check_readings

        check_readings(plant, model_name, is_store_available)

    def load_dataset(self, context: StepContext) -> FilterGroupData:
        from mfg_ops.kinds.remaining_life.dataset import FilterGroupData

        return FilterGroupData.from_context(context)

    def create_trainer(self, context: StepContext, dataset: FilterGroupData) -> ModelTrainer:
        from mfg_ops.kinds.remaining_life.training import RULTrainer

        return RULTrainer(context, dataset)

    def create_evaluator(self, context: StepContext, dataset: FilterGroupData) -> ModelEvaluator:
        from mfg_ops.kinds.remaining_life.evaluation import RULEvaluator

        return RULEvaluator(dataset)

    def create_predictor(self, estimator: FilterLifeModel) -> Predictor:
        from mfg_ops.kinds.remaining_life.predictor import RULPredictor

        return RULPredictor(estimator)

    def check_alerts(self, context: StepContext, open_alerts: Sequence[Alert]) -> list[CheckResult]:
        from mfg_ops.kinds.remaining_life.alert_checks import check_filter_groups
        from mfg_ops.kinds.remaining_life.order_checks import check_orders
        from mfg_ops.store.repositories.forecasts import list_latest_forecasts

        forecasts = list_latest_forecasts(context.store, context.config.filters)
        return [*check_filter_groups(context, open_alerts), *check_orders(context, open_alerts, forecasts)]
