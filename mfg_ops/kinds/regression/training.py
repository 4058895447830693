"""Training a quality regressor, by a model search or by refitting the result of an earlier search."""

import logging
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pandas as pd

from mfg_ops import serialization
from mfg_ops.errors import DataError
from mfg_ops.evaluation.card import TrainingMetadata
from mfg_ops.kinds.regression.backtest import Backtest
from mfg_ops.kinds.regression.config import get_regression_config
from mfg_ops.kinds.regression.validation import VALIDATION_FRACTION, FoldRunner
from mfg_ops.lifecycle.champion import load_champion
from mfg_ops.lifecycle.metadata import load_training_metadata
from mfg_ops.lifecycle.protocols import ModelTrainer, TrainingResult
from mfg_ops.lifecycle.table_dataset import TableDataset, find_later_rows
from mfg_ops.model_selection import ValidationScheme, choose_validation_scheme
from mfg_ops.pipeline import SEED, StepContext, compute_fingerprint
from mfg_ops.preprocessing import get_membership_mask
from mfg_ops.registry.client import Registry
from mfg_ops.registry.entities import RegisteredVersion
from mfg_ops.regress import QualityRegressor
from mfg_ops.store.repositories.records import is_below_change_threshold
from mfg_ops.store.repositories.validation_predictions import load_validation_predictions

logger = logging.getLogger(__name__)

MIN_LABELED_ROWS = 30
MIN_EARLY_LABELS = 15
MIN_GROUP_COUNT = 5
SEARCH_DETAIL_KEY = "search"


class RegressionTrainer(ModelTrainer):
    """Validates the training procedure on rows that it has not seen, and then applies it to all rows."""

    def __init__(self, context: StepContext, dataset: TableDataset) -> None:
        self.context = context
        self.dataset = dataset
        self.model_config = get_regression_config(context.config, context.name)
        self.table_config = context.config.tables[self.model_config.table]
        self.settings_hash = compute_fingerprint(
            self.model_config.model_dump(exclude={"promotion", "spec"}),
            self.table_config.missing,
            dataset.is_temporal and self.table_config.time,
            list(dataset.labeled.features.columns),
        )

    def find_skip_reason(self) -> str | None:
        rows = self.dataset.labeled
        if len(rows) < MIN_LABELED_ROWS:
            return f"{len(rows)} rows have a value of {self.model_config.target}; training needs {MIN_LABELED_ROWS}"
        if rows.labels.nunique() < 2:
            return f"{self.model_config.target} has the same value in every labeled row"
        group_count = len(np.unique(rows.group_ids))
        if group_count < MIN_GROUP_COUNT:
            return f"the labeled rows form {group_count} distinct groups; validation needs {MIN_GROUP_COUNT}"
        if self.dataset.is_temporal and rows.times is not None:
            # The validation and the search inside it each wait for one label delay.
            last_origin = rows.times.iloc[int((1 - VALIDATION_FRACTION / 2) * len(rows))]
            if (rows.times + 2 * self.dataset.label_delay < last_origin).sum() < MIN_EARLY_LABELS:
                return (
                    'the labeled rows span too little time to be validated with this "label_delay". '
                    "To treat them as independent, set `validation: random`"
                )
        return None

    def compute_fingerprint(self) -> str:
        """Return a digest of the settings and the labeled rows. New unlabeled rows alone cause no training."""
        return compute_fingerprint(self.dataset.labeled.compute_digest(), self.settings_hash)

    def train(self, fingerprint: str, registry: Registry) -> TrainingResult:
        """Refit the latest version's pipelines if its search is still valid, and otherwise run a new search."""
        # A run with nothing new must not import Matplotlib.
        from mfg_ops.kinds.regression.artifacts import build_training_result

        version = registry.find_version(self.context.name)
        metadata = load_training_metadata(self.context, version.fingerprint) if version else None
        try:
            if version and metadata and self._is_search_reusable(metadata):
                logger.info("Refitting the pipelines of version %d without a model search", version.number)
                runner = FoldRunner(self.dataset, ValidationScheme(str(metadata.validation_scheme)))
                estimator, predictions = self._refit_version(runner, registry, version, metadata)
                search = metadata.details[SEARCH_DETAIL_KEY]
            else:
                runner = FoldRunner(self.dataset, self._choose_scheme())
                estimator, predictions = self._run_search(runner)
                search = {"snapshot_id": self.dataset.snapshot.id, "settings_hash": self.settings_hash}
        except DataError as error:
            raise DataError(f"models.{self.context.name}: {error}") from None

        backtest = self._create_backtest(predictions, runner.scheme)
        result = build_training_result(self.context, self.dataset, fingerprint, estimator, runner.scheme, backtest)
        details = result.metadata.details | {SEARCH_DETAIL_KEY: search}
        return replace(result, metadata=replace(result.metadata, details=details))

    def _choose_scheme(self) -> ValidationScheme:
        rows = self.dataset.labeled
        return choose_validation_scheme(
            self.model_config.validation, rows.features, rows.labels, self.dataset.is_temporal
        )

    def _is_search_reusable(self, metadata: TrainingMetadata) -> bool:
        """Return whether the settings and most rows are those of the search behind the version with `metadata`."""
        search = metadata.details.get(SEARCH_DETAIL_KEY, {})
        return search.get("settings_hash") == self.settings_hash and is_below_change_threshold(
            self.context.store, self.dataset.snapshot, search["snapshot_id"]
        )

    def _run_search(self, runner: FoldRunner) -> tuple[QualityRegressor, list[pd.DataFrame]]:
        champion = load_champion(self.context)
        is_new = np.zeros(len(self.dataset.labeled), dtype=bool)
        if champion:
            is_new = find_later_rows(self.context, self.dataset, champion.metadata, self.dataset.label_delay)
        folds = runner.split_for_search(is_new)
        search_count = 1 + (1 if runner.scheme.is_ordered else len(folds))
        is_temporal = runner.scheme == ValidationScheme.TIME
        estimator = QualityRegressor(
            budget=self.model_config.budget / search_count,
            time=self.table_config.time if is_temporal else None,
            label_delay=self.dataset.label_delay if is_temporal else timedelta(0),
            missing=self.table_config.missing,
            random_state=SEED,
        )
        return runner.fit_estimator(estimator), runner.predict_folds(estimator, folds)

    def _refit_version(
        self, runner: FoldRunner, registry: Registry, version: RegisteredVersion, metadata: TrainingMetadata
    ) -> tuple[QualityRegressor, list[pd.DataFrame]]:
        """Refit the estimator of `version`, and extend its validation predictions with those of the new rows."""
        previous = serialization.loads(registry.download_candidate_archives(version)[0])
        folds = runner.split_for_refit(find_later_rows(self.context, self.dataset, metadata))
        stored = load_validation_predictions(self.context.store, self.context.name, version.fingerprint)
        predictions = [] if stored is None else [stored]
        return runner.fit_estimator(previous), predictions + runner.predict_folds(previous, folds)

    def _create_backtest(self, fold_predictions: list[pd.DataFrame], scheme: ValidationScheme) -> Backtest | None:
        """Match the predictions with the labeled rows by key. Return None if no labeled row has one."""
        if not fold_predictions:
            return None
        predictions = pd.concat(fold_predictions)
        predictions = predictions[~predictions.index.duplicated(keep="last")]
        rows = self.dataset.labeled[get_membership_mask(self.dataset.labeled.keys, predictions.index)]
        return Backtest(rows, predictions.loc[rows.keys], scheme) if len(rows) else None
