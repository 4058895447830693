"""The base class for kinds whose models are trained on a table of records and score each of its rows."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

from mfg_ops.config import ModelConfig, PlantConfig, SupervisedModelConfig
from mfg_ops.enums import DagName
from mfg_ops.lifecycle.protocols import TRAIN_STEP_CALLABLE, ModelKind, Predictor, TrainingResult
from mfg_ops.pipeline import (
    RECENT_SYNC_ACTION,
    SYNC_ACTION,
    TABLES_SECTION,
    TRAINING_PRIORITY,
    TRAINING_TIMEOUT,
    Step,
    StepContext,
    format_step_name,
)

if TYPE_CHECKING:
    import pandas as pd

    from mfg_ops.alerts.rules import CheckResult
    from mfg_ops.context import PlantContext
    from mfg_ops.evaluation.card import TrainingMetadata
    from mfg_ops.lifecycle.champion import LoadedChampion
    from mfg_ops.lifecycle.table_dataset import TableDataset
    from mfg_ops.lifecycle.table_rows import ParsedTarget, TableRows

SCORE_STEP_CALLABLE = "mfg_ops.lifecycle.scoring:score_table"
RECENT_SCORE_STEP_CALLABLE = "mfg_ops.lifecycle.scoring:score_recent_rows"
PRODUCTION_ROW_COUNT = 1_000


@dataclass(frozen=True)
class ProductionScore:
    """The champion's score on rows that were labeled after its training.

    `value` is None if the metric is undefined on those rows. `has_degraded` raises the `live_score` alert.
    `has_failed` means that the champion is no better than the baseline, and raises `failed_champion`.
    """

    value: float | None
    has_degraded: bool = False
    has_failed: bool = False


class TableModelKind(ModelKind["TableDataset"]):
    """A kind with a nightly `train` and `score` step for each model, and monitoring of its champion.

    A subclass implements `create_trainer`, `create_evaluator` and `create_predictor`. The defaults suit a numeric
    target. For class labels, it also overrides `parse_target`. A kind without a target has a `config_class` that is not
    a `SupervisedModelConfig`.

    Attributes
    ----------
    monitors_drift : bool
        Whether new rows are compared with the champion's training rows, for the model card and the `drift` alert.
    """

    config_class: ClassVar[type[ModelConfig]] = SupervisedModelConfig
    monitors_drift: ClassVar[bool] = True

    def build_steps(self, config: PlantConfig, model_name: str, dag_name: DagName) -> list[Step]:
        table_name = config.models[model_name].table
        if dag_name == DagName.SCORING:
            required_names = (format_step_name(TABLES_SECTION, table_name, RECENT_SYNC_ACTION),)
            return [Step(self.section, model_name, "score_recent", RECENT_SCORE_STEP_CALLABLE, required_names)]
        if dag_name != DagName.NIGHTLY:
            return []
        sync_step_name = format_step_name(TABLES_SECTION, table_name, SYNC_ACTION)
        train_step = Step(
            self.section,
            model_name,
            "train",
            TRAIN_STEP_CALLABLE,
            requires_success_of=(sync_step_name,),
            timeout=TRAINING_TIMEOUT,
            priority=TRAINING_PRIORITY,
        )
        # The champion scores new rows even if the training fails.
        score_step = replace(
            self.build_scoring_step(model_name), requires_success_of=(sync_step_name,), runs_after=(train_step.name,)
        )
        return [train_step, score_step]

    def build_scoring_step(self, model_name: str) -> Step:
        return Step(self.section, model_name, "score", SCORE_STEP_CALLABLE)

    def validate_source(self, plant: PlantContext, model_name: str, is_store_available: bool) -> None:
        """Do nothing: the check of the table verifies every column that the model's config refers to."""

    def load_dataset(self, context: StepContext) -> TableDataset:
        from mfg_ops.lifecycle.table_dataset import load_table_dataset

        return load_table_dataset(context)

    def prepare_training(self, context: StepContext, dataset: TableDataset) -> None:
        from mfg_ops.lifecycle.table_training import check_data_and_champion

        check_data_and_champion(context, dataset)

    def record_training_data(
        self, context: StepContext, dataset: TableDataset, fingerprint: str, result: TrainingResult
    ) -> TrainingMetadata:
        from mfg_ops.lifecycle.table_training import record_training

        return record_training(context, dataset, fingerprint, result)

    def parse_target(self, context: StepContext, target: pd.Series) -> ParsedTarget:
        """Convert the target column, in which sentinels are already missing values, to labels in the same order."""
        from mfg_ops.lifecycle.table_rows import parse_numeric_target

        return parse_numeric_target(context, target)

    def create_scoring_predictor(self, context: StepContext, estimator: Any) -> Predictor:
        """Return the predictor for the stored rows of the model `context.name`. It may depend on the config."""
        return self.create_predictor(estimator)

    def get_scoring_settings(self, context: StepContext) -> Any:
        """Return the config that `create_scoring_predictor` uses, as JSON values. A change rescores every row."""
        return None

    def check_predictions(
        self, context: StepContext, champion: LoadedChampion, scored: pd.DataFrame
    ) -> list[CheckResult]:
        """Return the kind's alert checks after the scoring step has stored `scored`, the result of `predict_keys`."""
        return []

    def count_production_rows(self, labels: pd.Series) -> int:
        """Return how many of the newest `labels`, which are sorted oldest first, the production score uses."""
        return PRODUCTION_ROW_COUNT

    def compute_production_score(
        self, context: StepContext, champion: LoadedChampion, rows: TableRows, predictions: pd.DataFrame
    ) -> ProductionScore:
        """Score the champion's `predictions` for `rows`, which were labeled after its training.

        The rows on which it abstained are included. The default reports no score.
        """
        return ProductionScore(None)


def get_table_kind(context: StepContext) -> TableModelKind:
    """Return the kind of the entry `context.name` under `models`."""
    kind = context.config.get_model_kind(context.name)
    assert isinstance(kind, TableModelKind)
    return kind
