"""The drift of a table's newest rows from a version's training rows."""

import pandas as pd
from pandas.api.types import is_numeric_dtype

from mfg_ops.evaluation.card import TrainingMetadata
from mfg_ops.evaluation.drift import FeatureDrift, detect_drift
from mfg_ops.lifecycle.table_inputs import load_model_inputs
from mfg_ops.lifecycle.table_kind import get_table_kind
from mfg_ops.pipeline import StepContext
from mfg_ops.preprocessing import get_membership_mask, mask_sentinels
from mfg_ops.store.repositories import labeled_rows, records
from mfg_ops.store.repositories.records import Snapshot

MIN_RECENT_ROWS = 10  # If the last sync changed fewer rows, the syncs before it are included.
MAX_DRIFT_ROWS = 20_000


def detect_table_drift(context: StepContext, metadata: TrainingMetadata, snapshot: Snapshot) -> list[FeatureDrift]:
    """Compare the most recently synced rows of `snapshot` with the version's earlier training rows."""
    if metadata.snapshot_id is None or not get_table_kind(context).monitors_drift:
        return []
    earlier_snapshot_id = records.find_earlier_snapshot_id(context.store, snapshot, MIN_RECENT_ROWS)
    if earlier_snapshot_id is None:
        return []
    reference_snapshot = records.get_snapshot(context.store, min(metadata.snapshot_id, earlier_snapshot_id))
    if reference_snapshot.table_name != snapshot.table_name:
        return []

    table = context.config.tables[snapshot.table_name]
    current = load_model_inputs(context, metadata, snapshot, since_snapshot_id=earlier_snapshot_id).features
    reference = load_model_inputs(context, metadata, reference_snapshot).features
    if context.config.models[context.name].target_columns:
        training_keys = labeled_rows.load_labeled_rows(context.store, context.name, metadata.snapshot_id).index
        reference = reference[get_membership_mask(reference.index, training_keys)]
    comparable_columns = [
        name
        for name in reference.columns
        if name not in table.ignore and (is_numeric_dtype(current[name]) or not is_numeric_dtype(reference[name]))
    ]
    return detect_drift(
        mask_sentinels(_downsample_rows(reference[comparable_columns]), table.missing),
        mask_sentinels(_downsample_rows(current), table.missing),
    )


def _downsample_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Select at most `MAX_DRIFT_ROWS` evenly spaced rows."""
    return rows[:: 1 + len(rows) // MAX_DRIFT_ROWS]
