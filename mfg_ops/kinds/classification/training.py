"""Training a defect classifier, by a model search or by refitting the result of an earlier search."""

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from mfg_ops import serialization
from mfg_ops.classify import DefectClassifier
from mfg_ops.errors import DataError
from mfg_ops.evaluation.card import TrainingMetadata
from mfg_ops.kinds.classification.backtest import LATER_PERIOD, Backtest
from mfg_ops.kinds.classification.config import get_classifier_config
from mfg_ops.lifecycle.champion import load_champion
from mfg_ops.lifecycle.metadata import load_training_metadata
from mfg_ops.lifecycle.protocols import ModelTrainer, TrainingResult
from mfg_ops.lifecycle.table_dataset import TableDataset, find_later_rows
from mfg_ops.names import LearnerName, SamplerName
from mfg_ops.pipeline import SEED, StepContext, compute_fingerprint
from mfg_ops.preprocessing import BoolArray
from mfg_ops.registry.client import Registry
from mfg_ops.registry.entities import RegisteredVersion
from mfg_ops.store.repositories.records import is_below_change_threshold
from mfg_ops.store.repositories.validation_predictions import load_validation_predictions

logger = logging.getLogger(__name__)

MIN_MINORITY_ROWS = 10
SEARCH_DETAIL_KEY = "search"
ANOMALY_HINT = "To monitor this table without labels, add a model with `kind: anomaly`."


@dataclass(frozen=True)
class SearchRecord:
    """The model search that selected a version's pipelines. It is stored in `TrainingMetadata.details`."""

    snapshot_id: int
    settings_hash: str  # The digest of the config, the columns, the classes and the package version.
    # The validation metrics of the models that are logged beside the selected one. A refit does not repeat them.
    reference_metrics: list[dict[str, float]] = field(default_factory=list)


class ClassifierTrainer(ModelTrainer):
    """Fits the model that the search selects and, for comparison, an S-MTS model."""

    def __init__(self, context: StepContext, dataset: TableDataset) -> None:
        self.context = context
        self.dataset = dataset
        self.model_config = get_classifier_config(context.config, context.name)
        self.sentinels = context.config.tables[self.model_config.table].missing
        self.settings_hash = compute_fingerprint(
            self.model_config.model_dump(exclude={"promotion"}),
            self.sentinels,
            dataset.is_temporal,
            list(dataset.labeled.features.columns),
            sorted(map(str, dataset.labeled.labels.unique())),
        )

    def find_skip_reason(self) -> str | None:
        rows = self.dataset.labeled
        if rows.labels.nunique() < 2:
            return f"the labeled rows have fewer than two classes. {ANOMALY_HINT}"
        is_minority = (rows.labels != rows.labels.mode().iloc[0]).to_numpy()
        if is_minority.sum() < MIN_MINORITY_ROWS:
            return (
                f"{is_minority.sum()} labeled rows are outside the largest class; training needs {MIN_MINORITY_ROWS}. "
                f"{ANOMALY_HINT}"
            )
        if min(len(np.unique(rows.group_ids[mask])) for mask in (is_minority, ~is_minority)) < 2:
            return "the rows form too few groups to put two classes in both the training and the validation rows"
        return None

    def compute_fingerprint(self) -> str:
        return compute_fingerprint(self.dataset.labeled.compute_digest(), self.settings_hash)

    def train(self, fingerprint: str, registry: Registry) -> TrainingResult:
        """Refit the latest version's models if its search is still valid, and otherwise run a new search."""
        # A run with nothing new must not import Matplotlib.
        from mfg_ops.kinds.classification.artifacts import build_training_result

        latest_version = registry.find_version(self.context.name)
        search = self._find_reusable_search(latest_version) if latest_version else None
        if latest_version and search:
            logger.info("Refitting the pipelines of version %d without a model search", latest_version.number)
            selected, *references = map(serialization.loads, registry.download_candidate_archives(latest_version))
            backtest = self._refit_selected_model(selected, latest_version)
            references = [self._fit_labeled_rows(estimator.refit) for estimator in references]
        else:
            previous_params = registry.get_run_params(latest_version) if latest_version else {}
            selected, *references = self._run_search(warm_start_pipelines=previous_params.get("arms", "").split())
            backtest = self._create_backtest(selected)
            reference_metrics = [self._create_backtest(estimator).metrics for estimator in references]
            search = SearchRecord(self.dataset.snapshot.id, self.settings_hash, reference_metrics)

        scored_references = list(zip(references, search.reference_metrics, strict=True))
        result = build_training_result(self.context, self.dataset, fingerprint, backtest, scored_references)
        details = result.metadata.details | {SEARCH_DETAIL_KEY: asdict(search)}
        return replace(result, metadata=replace(result.metadata, details=details))

    def _create_backtest(self, estimator: DefectClassifier) -> Backtest:
        return Backtest.from_predictions(estimator, self.dataset.labeled, estimator.get_backtest())

    def _refit_selected_model(self, previous: DefectClassifier, version: RegisteredVersion) -> Backtest:
        """Refit the estimator of `version`, and extend its validation predictions with those of the new rows."""
        new_row_mask = self._find_new_rows(load_training_metadata(self.context, version.fingerprint))
        estimator = self._fit_labeled_rows(previous.refit, new_row_mask)
        new_predictions = estimator.get_backtest().assign(period=LATER_PERIOD)
        predictions = load_validation_predictions(self.context.store, self.context.name, version.fingerprint)
        if predictions is None or predictions.empty:
            predictions = new_predictions
        elif len(new_predictions):
            predictions = pd.concat([predictions.drop(new_predictions.index, errors="ignore"), new_predictions])
        return Backtest.from_predictions(estimator, self.dataset.labeled, predictions)

    def _find_new_rows(self, metadata: TrainingMetadata) -> BoolArray | None:
        is_new = find_later_rows(self.context, self.dataset, metadata)
        return is_new if is_new.any() else None

    def _find_reusable_search(self, version: RegisteredVersion) -> SearchRecord | None:
        """Return the search behind `version`, unless the settings or too many rows have changed since that search."""
        stored_search = load_training_metadata(self.context, version.fingerprint).details.get(SEARCH_DETAIL_KEY)
        if stored_search is None:
            return None
        search = SearchRecord(**stored_search)
        if search.settings_hash != self.settings_hash:
            return None
        if not is_below_change_threshold(self.context.store, self.dataset.snapshot, search.snapshot_id):
            return None
        return search

    def _run_search(self, warm_start_pipelines: list[str]) -> list[DefectClassifier]:
        """Return the selected model, followed by an S-MTS model unless S-MTS was selected."""
        options = {"warm_start_pipelines": warm_start_pipelines}
        if self.model_config.methods:
            options["methods"] = [method.value for method in self.model_config.methods]
        if self.model_config.oversampling:
            options["oversampling"] = [sampler.value for sampler in self.model_config.oversampling]
        champion = load_champion(self.context)
        new_row_mask = self._find_new_rows(champion.metadata) if champion else None
        selected = self._fit_labeled_rows(self._create_estimator(**options).fit, new_row_mask)
        if selected.smts_:
            return [selected]
        smts = self._create_estimator(methods=[LearnerName.SMTS.value], oversampling=[SamplerName.NONE.value])
        return [selected, self._fit_labeled_rows(smts.fit, new_row_mask)]

    def _create_estimator(self, **options: Any) -> DefectClassifier:
        model_config = self.model_config
        return DefectClassifier(
            budget=model_config.budget,
            positive=model_config.positive,
            missing=self.sentinels,
            random_state=SEED,
            validation=model_config.validation.value,
            label_delay=model_config.label_delay if self.dataset.is_temporal else 0,
            floors=model_config.floors.model_dump(exclude_defaults=True) or None,
            costs=model_config.costs.model_dump() if model_config.costs else None,
            trusted_features=model_config.trusted_features,
            **options,
        )

    def _fit_labeled_rows(
        self, fit: Callable[..., DefectClassifier], new_row_mask: BoolArray | None = None
    ) -> DefectClassifier:
        """Call an estimator's `fit` or `refit` on all labeled rows, and add the config key to any DataError."""
        rows = self.dataset.labeled
        times = rows.times if self.dataset.is_temporal else None
        try:
            return fit(rows.features, rows.labels.to_numpy(), rows.group_ids, times, new_row_mask)
        except DataError as error:
            raise DataError(f"models.{self.context.name}: {error}") from None
