"""The anomaly kind: monitoring of a table of sensor values without labels.

Validating a config and parsing a DAG import this module, so each method imports the numerical modules that it needs.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from mfg_ops.evaluation.metric import Metric
from mfg_ops.kinds.anomaly.config import AnomalyConfig, validate_periods
from mfg_ops.kinds.anomaly.reasons import format_sensor
from mfg_ops.lifecycle.table_kind import TableModelKind

if TYPE_CHECKING:
    import pandas as pd

    from mfg_ops.alerts.rules import CheckResult
    from mfg_ops.anomaly import AnomalyDetector
    from mfg_ops.context import PlantContext
    from mfg_ops.lifecycle.champion import LoadedChampion
    from mfg_ops.lifecycle.evaluator import ModelEvaluator
    from mfg_ops.lifecycle.protocols import ModelTrainer, Predictor
    from mfg_ops.lifecycle.table_dataset import TableDataset
    from mfg_ops.pipeline import StepContext

DETECTABLE_SHIFT_METRIC = Metric(
    name="detectable shift",
    key="detectable_shift",
    description=(
        "The detectable shift is the smallest lasting shift of one sensor that is flagged, in standard deviations "
        "of that sensor (SD). The score is its median over the sensors. Lower is better."
    ),
    higher_is_better=False,
    is_gain_relative=True,
    unit="SD",
    decimals=2,
)


class AnomalyKind(TableModelKind):
    """The entries under `models` with `kind: anomaly`. Its estimator is `AnomalyDetector`."""

    name = "anomaly"
    display_name = "anomaly detection"
    prediction_title = "Score (limit 1)"
    config_class = AnomalyConfig
    metric = DETECTABLE_SHIFT_METRIC
    estimator_class_path = "mfg_ops.anomaly.detector:AnomalyDetector"
    card_template = Path(__file__).with_name("sections.html")
    page_template = card_template
    preload_modules = (f"{__name__}.training", f"{__name__}.evaluation", f"{__name__}.alert_checks")
    monitors_drift = False  # A drift alert would repeat the alert of the event.

    def validate_source(self, plant: PlantContext, model_name: str, is_store_available: bool) -> None:
        validate_periods(plant.config, model_name)

    def create_trainer(self, context: StepContext, dataset: TableDataset) -> ModelTrainer:
        from mfg_ops.kinds.anomaly.training import AnomalyTrainer

        return AnomalyTrainer(context, dataset)

    def create_evaluator(self, context: StepContext, dataset: TableDataset) -> ModelEvaluator:
        from mfg_ops.kinds.anomaly.evaluation import AnomalyEvaluator

        return AnomalyEvaluator(context, dataset)

    def create_predictor(self, estimator: AnomalyDetector) -> Predictor:
        from mfg_ops.kinds.anomaly.predictor import AnomalyPredictor

        return AnomalyPredictor(estimator)

    def check_predictions(
        self, context: StepContext, champion: LoadedChampion, scored: pd.DataFrame
    ) -> list[CheckResult]:
        from mfg_ops.kinds.anomaly.alert_checks import check_events

        return check_events(context, champion, scored)

    def load_page_data(self, context: StepContext) -> Any:
        from mfg_ops.kinds.anomaly.page import load_page_data

        return load_page_data(context)

    def plot_chart(self, context: StepContext, chart_name: str, width: float) -> bytes | None:
        from mfg_ops.kinds.anomaly.page import plot_page_chart

        return plot_page_chart(context, chart_name, width)

    def format_reason(self, reason: Any) -> str:
        return format_sensor(reason)
