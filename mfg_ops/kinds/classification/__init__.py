"""The classification kind: defect classifiers that are trained on a table of records.

Validating a config and parsing a DAG import this module, so each method imports the numerical modules that it needs.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from mfg_ops.evaluation.metric import F1_METRIC
from mfg_ops.kinds.classification.config import ClassificationConfig
from mfg_ops.lifecycle.table_kind import ProductionScore, TableModelKind

if TYPE_CHECKING:
    import pandas as pd

    from mfg_ops.alerts.rules import CheckResult
    from mfg_ops.classify import DefectClassifier
    from mfg_ops.context import PlantContext
    from mfg_ops.lifecycle.champion import LoadedChampion
    from mfg_ops.lifecycle.evaluator import ModelEvaluator
    from mfg_ops.lifecycle.protocols import ModelTrainer, Predictor
    from mfg_ops.lifecycle.table_dataset import TableDataset
    from mfg_ops.lifecycle.table_rows import ParsedTarget, TableRows
    from mfg_ops.pipeline import StepContext


class ClassificationKind(TableModelKind):
    """The default kind of the entries under `models`. Its estimator is `DefectClassifier`."""

    name = "classification"
    display_name = "defect classification"
    config_class = ClassificationConfig
    metric = F1_METRIC
    estimator_class_path = "mfg_ops.classify.defect_classifier:DefectClassifier"
    card_template = Path(__file__).with_name("card.html")
    preload_modules = tuple(f"{__name__}.{name}" for name in ("training", "artifacts", "evaluation", "alert_checks"))

    def validate_source(self, plant: PlantContext, model_name: str, is_store_available: bool) -> None:
        from mfg_ops.kinds.classification.dataset import validate_source_labels

        validate_source_labels(plant, model_name)

    def parse_target(self, context: StepContext, target: pd.Series) -> ParsedTarget:
        from mfg_ops.kinds.classification.labels import parse_class_labels

        return parse_class_labels(context, target)

    def create_trainer(self, context: StepContext, dataset: TableDataset) -> ModelTrainer:
        from mfg_ops.kinds.classification.training import ClassifierTrainer

        return ClassifierTrainer(context, dataset)

    def create_evaluator(self, context: StepContext, dataset: TableDataset) -> ModelEvaluator:
        from mfg_ops.kinds.classification.evaluation import ClassifierEvaluator

        return ClassifierEvaluator(context, dataset)

    def create_predictor(self, estimator: DefectClassifier) -> Predictor:
        from mfg_ops.kinds.classification.predictor import ClassifierPredictor

        return ClassifierPredictor(estimator)

    def check_predictions(
        self, context: StepContext, champion: LoadedChampion, scored: pd.DataFrame
    ) -> list[CheckResult]:
        from mfg_ops.kinds.classification.alert_checks import check_defect_rate

        return [] if scored.empty else check_defect_rate(context, champion, len(scored))

    def count_production_rows(self, labels: pd.Series) -> int:
        from mfg_ops.kinds.classification.evaluation import count_production_rows

        return count_production_rows(labels)

    def compute_production_score(
        self, context: StepContext, champion: LoadedChampion, rows: TableRows, predictions: pd.DataFrame
    ) -> ProductionScore:
        from mfg_ops.kinds.classification.evaluation import compute_production_f1

        return compute_production_f1(context, champion, rows, predictions)
