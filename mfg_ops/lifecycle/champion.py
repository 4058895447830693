"""Loading the champion of a table model from the store's copy, which does not need MLflow."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from mfg_ops import serialization
from mfg_ops.errors import DataError
from mfg_ops.evaluation.card import TrainingMetadata
from mfg_ops.lifecycle.metadata import load_training_metadata
from mfg_ops.lifecycle.table_inputs import predict_keys
from mfg_ops.lifecycle.table_kind import TableModelKind, get_table_kind
from mfg_ops.pipeline import StepContext
from mfg_ops.store.repositories import versions
from mfg_ops.store.repositories.records import Snapshot


@dataclass(frozen=True)
class LoadedChampion:
    """The champion of a table model. Its estimator is loaded on first use."""

    kind: TableModelKind
    version: int
    fingerprint: str
    metadata: TrainingMetadata
    archive: bytes

    @cached_property
    def estimator(self) -> Any:
        """The fitted estimator."""
        return serialization.loads(self.archive)

    @property
    def has_configured_kind(self) -> bool:
        """Whether the version is of the kind that the config now names."""
        if self.metadata.kind is None:  # The version was trained with another store.
            return self.kind.supports_estimator(self.estimator)
        return self.metadata.kind == self.kind.name

    def predict_keys(self, context: StepContext, snapshot: Snapshot, keys: pd.Index) -> pd.DataFrame:
        """Predict the rows of `snapshot` with `keys`, with the reasons. See `table_inputs.predict_keys`."""
        predictor = self.kind.create_scoring_predictor(context, self.estimator)
        return predict_keys(context, predictor, self.metadata, snapshot, keys, with_reasons=True)


def load_champion(context: StepContext) -> LoadedChampion | None:
    """Return the champion of the model `context.name`, or None if it has none or one of another kind."""
    champion_copy = versions.load_champion(context.store, context.name)
    if champion_copy is None:
        return None
    metadata = load_training_metadata(context, champion_copy.fingerprint)
    champion = LoadedChampion(
        get_table_kind(context), champion_copy.version, champion_copy.fingerprint, metadata, champion_copy.archive
    )
    return champion if champion.has_configured_kind else None


def raise_if_kind_changed(context: StepContext) -> None:
    """Raise DataError if the model has a champion although `load_champion` returned None."""
    version = versions.get_alias_versions(context.store, context.name).champion
    if version is not None:
        raise DataError(
            f"models.{context.name}.kind: the champion, version {version}, is not of kind "
            f'"{get_table_kind(context).name}". Revert the config, or promote a version that matches it.'
        )
