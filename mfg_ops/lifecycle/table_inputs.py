"""Reading the current input rows of a trained table model, and predicting them."""

from typing import Any

import numpy as np
import pandas as pd

from mfg_ops.enums import PredictionStatus
from mfg_ops.evaluation.card import TrainingMetadata
from mfg_ops.lifecycle.protocols import Lookback, Predictor
from mfg_ops.lifecycle.table_rows import TableRows, parse_target_column, parse_times
from mfg_ops.pipeline import StepContext
from mfg_ops.preprocessing import get_membership_mask
from mfg_ops.store.repositories import records
from mfg_ops.store.repositories.record_conditions import RowCondition, compose_history_condition, compose_key_condition
from mfg_ops.store.repositories.records import Snapshot
from mfg_ops.store.source import NUMERIC_TYPES

# For more keys, or a larger fraction of the table's rows, the whole table is read.
MAX_LISTED_KEYS = 100_000
MAX_LISTED_FRACTION = 0.5


def list_readable_columns(context: StepContext, metadata: TrainingMetadata, snapshot: Snapshot) -> list[str]:
    """Return the version's input columns, except those that `snapshot` lacks or that are no longer numeric."""
    training_types = records.get_snapshot(context.store, metadata.snapshot_id or snapshot.id).columns
    return [
        name
        for name in metadata.input_columns or snapshot.feature_candidates
        if name in snapshot.columns
        and (snapshot.columns[name] in NUMERIC_TYPES or training_types.get(name) not in NUMERIC_TYPES)
    ]


def load_model_inputs(
    context: StepContext,
    metadata: TrainingMetadata,
    snapshot: Snapshot,
    *,
    since_snapshot_id: int = 0,
    condition: RowCondition | None = None,
    with_labels: bool = False,
) -> TableRows:
    """Return a version's input columns for the rows that changed after `since_snapshot_id` and meet `condition`.

    An unreadable column is returned as missing values, so that the champion can still be evaluated and replaced. Each
    row is its own group. The labels are missing unless `with_labels` is true.
    """
    model = context.config.models[context.name]
    table = context.config.tables[model.table]
    time_columns = [table.time] if table.time and table.time in snapshot.columns else []
    target_columns = model.target_columns if with_labels else ()
    readable_columns = list_readable_columns(context, metadata, snapshot)
    columns = dict.fromkeys([*readable_columns, *time_columns, *target_columns])
    frame = records.read_records(
        context.store, snapshot, list(columns), table.categorical, since_snapshot_id, table.time, condition
    )
    labels = pd.Series(np.nan, frame.index)
    if target_columns:
        labels = parse_target_column(context, frame[target_columns[0]]).labels.reindex(frame.index)
    times = parse_times(context, snapshot, frame[table.time]) if time_columns else None
    features = frame[readable_columns].reindex(columns=metadata.input_columns or snapshot.feature_candidates)
    return TableRows(features, labels, times, np.arange(len(frame)))


def predict_keys(
    context: StepContext,
    predictor: Predictor,
    metadata: TrainingMetadata,
    snapshot: Snapshot,
    keys: pd.Index,
    *,
    with_reasons: bool = False,
) -> pd.DataFrame:
    """Predict the rows of `snapshot` with `keys`, from their history if the predictor needs it.

    The result is sorted by time and key. It has the predictor's columns, `status`, and `time` if the table has one.
    """
    if keys.empty:
        return pd.DataFrame({"prediction": None, "status": None, "time": pd.NaT}, keys)
    lookback = predictor.lookback
    is_selective = len(keys) <= min(MAX_LISTED_KEYS, MAX_LISTED_FRACTION * snapshot.row_count)
    condition = _compose_condition(context, snapshot, keys, lookback) if is_selective else None
    rows = load_model_inputs(context, metadata, snapshot, condition=condition, with_labels=lookback is not None)
    requested_rows = rows[get_membership_mask(rows.keys, keys)]
    if lookback is None:
        rows = requested_rows
    elif rows.times is not None:
        rows = rows[rows.times.notna().to_numpy()]

    predictions = predictor.predict_rows(rows) if len(rows) else pd.DataFrame({"prediction": None}, rows.keys)
    if with_reasons:
        predictions = add_reasons(predictor, rows, predictions, keys)
    if "status" not in predictions:
        predictions = predictions.assign(status=PredictionStatus.OK.value)
    predictions = predictions.reindex(requested_rows.keys).fillna({"status": PredictionStatus.INSUFFICIENT_DATA.value})
    return predictions if requested_rows.times is None else predictions.assign(time=requested_rows.times)


def add_reasons(predictor: Predictor, rows: TableRows, predictions: pd.DataFrame, keys: pd.Index) -> pd.DataFrame:
    """Return `predictions` with the column `reasons` for the flagged rows among `keys`, unless it has that column."""
    if "reasons" in predictions or "flagged" not in predictions:
        return predictions
    row_mask = predictions["flagged"].to_numpy(dtype=bool, na_value=False, copy=True)
    row_mask[row_mask] = get_membership_mask(rows.keys[row_mask], keys)
    reasons: list[list[Any]] = [[] for _ in row_mask]
    if row_mask.any():
        explanations = predictor.explain_rows(rows, predictions, row_mask)
        for index, row_reasons in zip(np.flatnonzero(row_mask), explanations, strict=True):
            reasons[index] = row_reasons
    return predictions.assign(reasons=pd.Series(reasons, predictions.index, dtype=object))


def _compose_condition(
    context: StepContext, snapshot: Snapshot, keys: pd.Index, lookback: Lookback | None
) -> RowCondition:
    key_condition = compose_key_condition(keys.tolist())
    if lookback is None:
        return key_condition
    time_column = context.config.tables[snapshot.table_name].time
    partition_columns = [name for name in lookback.partition_columns if name in snapshot.columns]
    return compose_history_condition(
        snapshot, key_condition, time_column, lookback.duration, lookback.row_count, partition_columns
    )
