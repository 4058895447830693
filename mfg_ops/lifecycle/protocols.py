"""The interfaces that a model kind implements.

Validating a config and parsing a DAG import this module and every `ModelKind`. They must import no numerical library,
so a kind imports its trainer, evaluator and predictor inside the methods that create them.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from mfg_ops.config import ConfigSection, PlantConfig
from mfg_ops.enums import DagName
from mfg_ops.evaluation.metric import Metric
from mfg_ops.lifecycle.reasons import format_reason
from mfg_ops.pipeline import Step, StepContext

if TYPE_CHECKING:
    import pandas as pd

    from mfg_ops.alerts.rules import CheckResult
    from mfg_ops.context import PlantContext
    from mfg_ops.evaluation.card import TrainingMetadata
    from mfg_ops.files import ReadOptions, TypedTable
    from mfg_ops.lifecycle.evaluator import ModelEvaluator
    from mfg_ops.lifecycle.table_rows import TableRows
    from mfg_ops.preprocessing import BoolArray
    from mfg_ops.registry.client import Registry
    from mfg_ops.registry.entities import TrainingRun
    from mfg_ops.serialization import Schema
    from mfg_ops.store.repositories.alerts import Alert

TRAIN_STEP_CALLABLE = "mfg_ops.lifecycle.training:train_model"
FILE_OUTPUT_DECIMALS = 4


@dataclass(frozen=True)
class Lookback:
    """The history that a predictor needs before the first row that it scores.

    Attributes
    ----------
    duration : timedelta
        All rows within this interval are read. It is ignored if the table has no `time`.
    row_count : int
        This many rows before those are also read.
    partition_columns : tuple of str
        `row_count` applies to each combination of these columns' values among the rows to score.
    """

    duration: timedelta = timedelta(0)
    row_count: int = 0
    partition_columns: tuple[str, ...] = ()


class Predictor(ABC):
    """The prediction interface of a fitted estimator, for batch scoring, `mfg-ops predict` and MLflow's pyfunc."""

    @property
    @abstractmethod
    def input_columns(self) -> list[str]:
        """The columns that `predict_frame` requires."""

    @property
    def categorical_columns(self) -> list[str]:
        """The input columns that are read from a file as text. The others are read as numbers."""
        return []

    @property
    def lookback(self) -> Lookback | None:
        """The history that `predict_rows` needs, or None if each row is predicted on its own."""
        return None

    @abstractmethod
    def predict_frame(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Predict from raw `rows`, which may have missing values and extra columns.

        For a `TableModelKind`, the result has the index of `rows` and the column `prediction`: floats, or class labels
        with any other dtype. Batch scoring also stores the optional columns `probability`, `defect_probability`,
        `lower`, `upper`, `flagged`, `status` and `reasons`. `prediction` is missing where `status` is not "ok".
        """

    def predict_rows(self, rows: TableRows) -> pd.DataFrame:
        """Predict stored `rows`, for batch scoring and evaluation. The result is as for `predict_frame`.

        With a `lookback`, `rows` starts with that history and has labels. A prediction must use only the labels that
        were known at its row's time, and never its own.
        """
        return self.predict_frame(rows.features)

    def explain_rows(self, rows: TableRows, predictions: pd.DataFrame, row_mask: BoolArray) -> Sequence[list[Any]]:
        """Return the reasons of each flagged row that `row_mask` selects, given the result of `predict_rows`.

        Only batch scoring calls this, and only if `predictions` has no column `reasons`.
        """
        return [[] for _ in range(row_mask.sum())]

    def extend_read_options(self, options: ReadOptions) -> ReadOptions:
        """Return `options` with the columns that a file for `predict_table` is expected to have."""
        return options.add_columns([*map(str, self.input_columns)], self.categorical_columns)

    def predict_table(self, table: TypedTable) -> pd.DataFrame:
        """Return the output of `mfg-ops predict`: the cells of the file, followed by the rounded predictions."""
        import pandas as pd

        input_columns = [*map(str, self.input_columns)]
        numeric_columns = set(input_columns) - set(self.categorical_columns)
        predictions = self.predict_frame(table.to_frame(input_columns, numeric_columns)).round(FILE_OUTPUT_DECIMALS)
        return pd.concat([table.cells.drop(columns=predictions.columns, errors="ignore"), predictions], axis=1)


@dataclass(frozen=True)
class TrainingResult:
    """The output of a training: the MLflow run with the model to register, and the metadata for its model card.

    `validation_predictions` has predictions for training rows by models that had not seen them, indexed by key.
    """

    run: TrainingRun
    metadata: TrainingMetadata
    validation_predictions: pd.DataFrame | None = None


class ModelTrainer(ABC):
    """Trains a new version of one model on one dataset."""

    def find_skip_reason(self) -> str | None:
        """Return the reason that the dataset is insufficient for training, or None if it is sufficient."""
        return None

    @abstractmethod
    def compute_fingerprint(self) -> str:
        """Return a digest of the data and settings that determine the trained model.

        `train` is not called if a registered version has this fingerprint.
        """

    @abstractmethod
    def train(self, fingerprint: str, registry: Registry) -> TrainingResult:
        """Fit the model. `registry` gives access to earlier versions, for a warm start; the caller registers."""


class ModelKind[DatasetT](ABC):
    """A type of model, such as classification: its config, its steps, and factories for its components.

    `DatasetT` is the type that `load_dataset` passes to the trainer and the evaluator. A model that is trained on a
    table of records subclasses `mfg_ops.lifecycle.table_kind.TableModelKind`, which implements most of this class.

    Attributes
    ----------
    name : str
        The value of `kind` in plant.yaml.
    display_name : str
        The description of the kind in the web UI, such as "defect classification".
    prediction_title : str
        The heading of the predictions on the Predictions page.
    section : str
        The section of plant.yaml that has the kind's entries. It is also the first component of its step names.
    config_class : type
        The class that validates an entry.
    metric : Metric
        The metric by which versions are compared.
    estimator_class_path : str
        The class of the fitted estimators, as "module:ClassName" with the module that defines it.
    schemas : sequence of Schema
        The archive schemas of the estimator's classes, unless `mfg_ops.serialization.schemas` has them.
    card_template : Path or None
        A Jinja fragment with additional sections of the model card. Its variables are `card` and `metric`.
    page_template : Path or None
        A Jinja fragment with a section of the model's page in the web UI. Its variables are `data` and `model`.
    preload_modules : tuple of str
        The modules that a worker imports before it forks, so that the steps share them.
    """

    name: ClassVar[str]
    display_name: ClassVar[str]
    prediction_title: ClassVar[str] = "Prediction"
    section: ClassVar[str] = "models"
    config_class: ClassVar[type[ConfigSection]]
    metric: ClassVar[Metric]
    estimator_class_path: ClassVar[str]
    schemas: ClassVar[Sequence[Schema]] = ()
    card_template: ClassVar[Path | None] = None
    page_template: ClassVar[Path | None] = None
    preload_modules: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def build_steps(self, config: PlantConfig, model_name: str, dag_name: DagName) -> list[Step]:
        """Return the steps of `model_name` in the DAG `dag_name`, in dependency order.

        The callable of the training step is `TRAIN_STEP_CALLABLE`.
        """

    @abstractmethod
    def build_scoring_step(self, model_name: str) -> Step:
        """Return the step that applies the champion to the stored data, without dependencies."""

    @abstractmethod
    def validate_source(self, plant: PlantContext, model_name: str, is_store_available: bool) -> None:
        """Raise DataError if the source database does not match the config of `model_name`, for `mfg-ops check`."""

    @abstractmethod
    def load_dataset(self, context: StepContext) -> DatasetT:
        """Load the data for training and evaluation from the store."""

    @abstractmethod
    def create_trainer(self, context: StepContext, dataset: DatasetT) -> ModelTrainer:
        """Return the trainer of the model `context.name`."""

    @abstractmethod
    def create_evaluator(self, context: StepContext, dataset: DatasetT) -> ModelEvaluator:
        """Return the evaluator that compares versions of the model `context.name` on `dataset`."""

    @abstractmethod
    def create_predictor(self, estimator: Any) -> Predictor:
        """Return the predictor for a fitted estimator of this kind."""

    def prepare_training(self, context: StepContext, dataset: DatasetT) -> None:  # noqa: B027
        """Check the data and the champion in each training step, before any model learns from `dataset`."""

    def record_training_data(
        self, context: StepContext, dataset: DatasetT, fingerprint: str, result: TrainingResult
    ) -> TrainingMetadata:
        """Store which data the version with `fingerprint` was trained on, and return its completed metadata."""
        return result.metadata

    def supports_estimator(self, estimator: Any) -> bool:
        """Return whether `estimator` has the class `estimator_class_path`, without importing that class."""
        return f"{type(estimator).__module__}:{type(estimator).__qualname__}" == self.estimator_class_path

    def check_alerts(self, context: StepContext, open_alerts: Sequence[Alert]) -> list[CheckResult]:
        """Return the alert checks of all models of this kind. The notification step calls this once in each run."""
        return []

    def format_reason(self, reason: Any) -> str:
        """Return the text of an element of a prediction's `reasons`, for the CLI and the web UI."""
        return format_reason(reason)

    def load_page_data(self, context: StepContext) -> Any:
        """Return the variable `data` of `page_template` from the store, or None to omit the section."""
        return None

    def plot_chart(self, context: StepContext, chart_name: str, width: float) -> bytes | None:
        """Return a chart of `page_template` as SVG, `width` inches wide, or None if there is no such chart."""
        return None
