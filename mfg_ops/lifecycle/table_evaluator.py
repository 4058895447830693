"""The base class of the evaluators of supervised table models."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mfg_ops.evaluation.card import CardSections
from mfg_ops.evaluation.comparison import DEFAULT_ALPHA, Comparison
from mfg_ops.lifecycle.evaluator import EvaluatedVersion, ModelEvaluator
from mfg_ops.lifecycle.table_dataset import TableDataset, find_later_rows
from mfg_ops.lifecycle.table_drift import detect_table_drift
from mfg_ops.lifecycle.table_inputs import list_readable_columns, predict_keys
from mfg_ops.lifecycle.table_kind import get_table_kind
from mfg_ops.lifecycle.table_rows import TableRows
from mfg_ops.model_selection import ValidationScheme
from mfg_ops.pipeline import StepContext
from mfg_ops.preprocessing import get_membership_mask
from mfg_ops.store.repositories import records
from mfg_ops.store.repositories.validation_predictions import load_validation_predictions

RECENT_FRACTION = 0.25


@dataclass(frozen=True)
class PairedPredictions:
    """Labeled rows with the predictions of two versions, all in the same order."""

    rows: TableRows
    champion: pd.DataFrame
    challenger: pd.DataFrame

    def __getitem__(self, selection: NDArray[Any] | slice) -> PairedPredictions:
        return PairedPredictions(self.rows[selection], self.champion.iloc[selection], self.challenger.iloc[selection])


class TableEvaluator(ModelEvaluator):
    """Compares versions by their out-of-sample predictions. A subclass implements `compare_predictions`.

    A version has two kinds of such predictions: its stored validation predictions for rows that it was trained on, and
    its own predictions for later rows.
    """

    def __init__(self, context: StepContext, dataset: TableDataset) -> None:
        self.context = context
        self.dataset = dataset
        # These caches belong to the instance, so they are released with it.
        self._predict_later_rows = cache(self._compute_later_predictions)
        self.get_predictions = cache(self._combine_predictions)
        self.pair_predictions = cache(self._select_paired_predictions)

    @abstractmethod
    def compare_predictions(
        self,
        rows: TableRows,
        champion_predictions: pd.DataFrame,
        challenger_predictions: pd.DataFrame,
        challenger: EvaluatedVersion,
        alpha: float,
    ) -> Comparison:
        """Compare two versions' predictions for `rows`, of which there is at least one.

        `prediction` is missing where a version abstained. Such a row must count as the baseline's prediction, so that
        a version cannot win by abstaining on difficult rows.
        """

    def build_card_details(self, champion: EvaluatedVersion, challenger: EvaluatedVersion) -> dict[str, Any]:
        """Return the data for the kind's card template. `pair_predictions` gives the compared rows."""
        return {}

    def get_cache_key(self) -> tuple[Any, ...]:
        model = self.context.config.models[self.context.name]
        sentinels = self.context.config.tables[model.table].missing
        return self.dataset.snapshot.id, model.model_dump(exclude={"promotion"}), sentinels

    def compare_versions(
        self, champion: EvaluatedVersion, challenger: EvaluatedVersion, alpha: float
    ) -> Comparison | None:
        return self._compare_pairs(self.pair_predictions(champion, challenger), challenger, alpha)

    def build_card_sections(self, champion: EvaluatedVersion, challenger: EvaluatedVersion) -> CardSections:
        pairs = self.pair_predictions(champion, challenger)
        recent_comparison = None
        if pairs.rows.times is not None:
            recent_pairs = pairs[round((1 - RECENT_FRACTION) * len(pairs.rows)) :]
            recent_comparison = self._compare_pairs(recent_pairs, challenger, DEFAULT_ALPHA)
        return CardSections(
            recent_comparison=recent_comparison,
            drift=detect_table_drift(self.context, champion.metadata, self.dataset.snapshot),
            details=self.build_card_details(champion, challenger),
        )

    def load_validation_predictions(self, version: EvaluatedVersion) -> pd.DataFrame | None:
        """Return the stored validation predictions of `version` for the rows that are still labeled.

        The result is None if there are none, or if they no longer describe the version because its table or its input
        columns are gone.
        """
        if not self._has_training_inputs(version):
            return None
        predictions = load_validation_predictions(self.context.store, self.context.name, version.fingerprint)
        if predictions is None:
            return None
        return predictions[get_membership_mask(predictions.index, self.dataset.labeled.keys)]

    def _combine_predictions(self, version: EvaluatedVersion) -> pd.DataFrame:
        """Return all out-of-sample predictions of `version`, indexed by key. The later rows come last."""
        later_predictions = self._predict_later_rows(version)
        validation_predictions = self.load_validation_predictions(version)
        if validation_predictions is None:
            return later_predictions
        if later_predictions.empty:
            return validation_predictions
        return pd.concat([validation_predictions, later_predictions])

    def _select_paired_predictions(self, champion: EvaluatedVersion, challenger: EvaluatedVersion) -> PairedPredictions:
        """Return the rows on which the versions are compared, with their predictions."""
        challenger_predictions = self.get_predictions(challenger)
        later_pairs = self._pair(self._predict_later_rows(champion), challenger_predictions)
        scheme = challenger.metadata.validation_scheme
        is_ordered = ValidationScheme(scheme).is_ordered if scheme else self.dataset.is_temporal
        if is_ordered and self._has_enough_rows(later_pairs, challenger):
            return later_pairs
        if not self._has_training_inputs(champion):
            # It may have been trained on these rows. That can only favor it, and it could otherwise never be replaced.
            return self._pair(self._predict(champion, challenger_predictions.index), challenger_predictions)

        # Earlier periods cannot show that a champion has aged, but they do show the effect of different settings.
        has_same_settings = champion.metadata.settings_hash == challenger.metadata.settings_hash
        if champion.metadata.validation_scheme != scheme or (is_ordered and has_same_settings):
            return later_pairs
        return self._pair(self.get_predictions(champion), challenger_predictions)

    def _compute_later_predictions(self, version: EvaluatedVersion) -> pd.DataFrame:
        """Predict the later rows, except those that preceded the arrival of the version's newest training label."""
        is_later = find_later_rows(self.context, self.dataset, version.metadata, gap=self.dataset.label_delay)
        return self._predict(version, self.dataset.labeled.keys[is_later])

    def _predict(self, version: EvaluatedVersion, keys: pd.Index) -> pd.DataFrame:
        if keys.empty:  # This avoids loading the estimator.
            return pd.DataFrame({"prediction": None, "status": None}, keys)
        predictor = get_table_kind(self.context).create_scoring_predictor(self.context, version.estimator)
        predictions = predict_keys(self.context, predictor, version.metadata, self.dataset.snapshot, keys)
        return predictions.drop(columns="time", errors="ignore")

    def _has_training_inputs(self, version: EvaluatedVersion) -> bool:
        """Return whether `version` was trained on this table of this store, and its input columns are readable."""
        metadata = version.metadata
        snapshot = self.dataset.snapshot
        return (
            metadata.snapshot_id is not None
            and records.get_snapshot(self.context.store, metadata.snapshot_id).table_name == snapshot.table_name
            and list_readable_columns(self.context, metadata, snapshot) == metadata.input_columns
        )

    def _pair(self, champion_predictions: pd.DataFrame, challenger_predictions: pd.DataFrame) -> PairedPredictions:
        keys = self.dataset.labeled.keys
        is_shared = np.logical_and(
            get_membership_mask(keys, champion_predictions.index),
            get_membership_mask(keys, challenger_predictions.index),
        )
        rows = self.dataset.labeled[is_shared]
        if self.dataset.has_persistent_groups:  # The bootstrap resamples periods instead of these few groups.
            rows = replace(rows, group_ids=np.arange(len(rows)))
        return PairedPredictions(rows, champion_predictions.loc[rows.keys], challenger_predictions.loc[rows.keys])

    def _has_enough_rows(self, pairs: PairedPredictions, challenger: EvaluatedVersion) -> bool:
        comparison = self._compare_pairs(pairs, challenger, DEFAULT_ALPHA)
        return comparison is not None and comparison.insufficient_data_reason is None

    def _compare_pairs(self, pairs: PairedPredictions, challenger: EvaluatedVersion, alpha: float) -> Comparison | None:
        if not len(pairs.rows):
            return None
        return self.compare_predictions(pairs.rows, pairs.champion, pairs.challenger, challenger, alpha)
