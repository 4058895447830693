"""The data that a table model is trained and evaluated on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from mfg_ops.alerts.rules import CheckResult
from mfg_ops.config.models import SupervisedModelConfig, ValidationMode
from mfg_ops.errors import DataError
from mfg_ops.evaluation.card import TrainingMetadata
from mfg_ops.lifecycle.table_rows import ParsedTarget, TableRows, parse_target_column, parse_times
from mfg_ops.model_selection.splitting import build_split_groups
from mfg_ops.pipeline import StepContext
from mfg_ops.preprocessing import BoolArray, IntArray, get_membership_mask, normalize_label
from mfg_ops.store.repositories import labeled_rows, records, training_sets
from mfg_ops.store.repositories.records import Snapshot


@dataclass(frozen=True)
class TableDataset:
    """The rows of one snapshot.

    Attributes
    ----------
    snapshot : Snapshot
        The snapshot that the rows were read from.
    rows : TableRows
        All rows. A row without a time has the time of its predecessor in key order.
    labeled : TableRows
        The rows that have a label.
    label_delay : timedelta
        The interval from a row's time until its label is known.
    is_temporal : bool
        Whether versions are validated forward in time. Otherwise duplicate rows also share a group id.
    check_results : sequence of CheckResult
        The alert checks on the target column.
    """

    snapshot: Snapshot
    rows: TableRows
    labeled: TableRows
    label_delay: timedelta
    is_temporal: bool
    check_results: Sequence[CheckResult]

    @cached_property
    def has_persistent_groups(self) -> bool:
        """Whether the groups recur over time, like machines, instead of ending, like batches.

        Later rows of such groups are what a model meets in production, so they count as out of sample.
        """
        older_ids, newer_ids = np.array_split(self.labeled.group_ids, 2)
        return bool(self.is_temporal and np.isin(older_ids, newer_ids).sum() > len(older_ids) / 2)

    @cached_property
    def feature_hashes(self) -> pd.Series:
        """A hash of the features of each labeled row, indexed by key."""
        return pd.Series(_hash_feature_rows(self.labeled.features), self.labeled.keys)


def load_table_dataset(context: StepContext) -> TableDataset:
    """Read the latest full snapshot of the model's table."""
    model = context.config.models[context.name]
    table = context.config.tables[model.table]
    snapshot = records.require_latest_snapshot(context.store, model.table, include_partial=False)
    feature_columns = _select_feature_columns(context, snapshot)
    time_columns = [table.time] if table.time else []
    columns = dict.fromkeys([*feature_columns, *model.target_columns, *model.group_columns, *time_columns])
    frame = records.read_records(context.store, snapshot, list(columns), table.categorical)

    times = None
    if table.time and frame[table.time].notna().any():
        times = parse_times(context, snapshot, frame[table.time]).ffill().bfill().sort_values(kind="stable")
        frame = frame.loc[times.index]
    is_temporal = times is not None
    label_delay = timedelta(0)
    target = ParsedTarget(pd.Series([], dtype=float))
    if isinstance(model, SupervisedModelConfig):
        is_temporal = is_temporal and model.validation != ValidationMode.RANDOM
        label_delay = model.label_delay
        target = parse_target_column(context, frame[model.target])

    features = frame[feature_columns]
    group_keys = [_normalize_labels(frame[name]).to_numpy() for name in model.group_columns]
    # In time order a duplicate is no leak: the model will meet the same repetitions in production.
    if not is_temporal:
        group_keys.append(_hash_feature_rows(features))
    group_ids = build_split_groups(*group_keys) if group_keys and len(frame) else np.arange(len(frame))
    rows = TableRows(features, target.labels.reindex(frame.index), times, group_ids)
    # The original labels are used, because reindexing changes the data type of integers and booleans.
    labeled = replace(rows[rows.labels.notna().to_numpy()], labels=target.labels)
    return TableDataset(snapshot, rows, labeled, label_delay, is_temporal, target.check_results)


def find_later_rows(
    context: StepContext, dataset: TableDataset, metadata: TrainingMetadata, gap: timedelta = timedelta(0)
) -> BoolArray:
    """Return the mask of the labeled rows that came after the training of the version with `metadata`.

    These rows had no label then, and neither had their group, unless the groups are persistent. If the dataset is
    temporal, they are also newer than every training row, by at least `gap`. There are none for a version that was
    trained with another store.
    """
    labeled = dataset.labeled
    if metadata.snapshot_id is None:
        return np.zeros(len(labeled), dtype=bool)
    seen_hashes = labeled_rows.load_labeled_rows(context.store, context.name, metadata.snapshot_id)
    is_seen = get_membership_mask(labeled.keys, seen_hashes.index)
    if not dataset.is_temporal and not is_seen.all():  # The table may have been loaded again under new keys.
        is_seen |= dataset.feature_hashes.isin(seen_hashes).to_numpy()
    if not dataset.has_persistent_groups:
        is_seen = np.isin(labeled.group_ids, labeled.group_ids[is_seen])
    is_later = ~is_seen
    if not dataset.is_temporal or labeled.times is None:
        return is_later
    cutoff = metadata.training_cutoff or labeled.times[get_membership_mask(labeled.keys, seen_hashes.index)].max()
    if pd.isna(cutoff):
        return is_later
    return is_later & ((labeled.times > cutoff) & (labeled.times >= cutoff + gap)).to_numpy()


def get_training_rows(context: StepContext, dataset: TableDataset) -> TableRows:
    """Return the labeled rows, or all rows if the model has no target."""
    return dataset.labeled if context.config.models[context.name].target_columns else dataset.rows


def record_training_rows(context: StepContext, dataset: TableDataset, fingerprint: str) -> None:
    """Record the labeled rows as seen, and save the version's training set unless its trainer has saved one."""
    store = context.store
    seen_keys = labeled_rows.load_labeled_rows(store, context.name, dataset.snapshot.id).index
    new_rows = dataset.labeled[~get_membership_mask(dataset.labeled.keys, seen_keys)]
    new_hashes = pd.Series(_hash_feature_rows(new_rows.features), new_rows.keys)
    labeled_rows.add_labeled_rows(store, context.name, dataset.snapshot.id, new_hashes)

    if training_sets.find_training_columns(store, context.name, fingerprint):
        return
    features = get_training_rows(context, dataset).features
    record = training_sets.TrainingSetRecord(
        model=context.name,
        fingerprint=fingerprint,
        snapshot_id=dataset.snapshot.id,
        columns=[*features.columns, *context.config.models[context.name].target_columns],
        keys=features.index.tolist(),
        sampler=None,
        is_synthetic_used=False,
        synthetic_rows_json="[]",
    )
    training_sets.save_training_set(store, record)


def _select_feature_columns(context: StepContext, snapshot: Snapshot) -> list[str]:
    """Return the model's features. The targets of all models of the table are excluded."""
    model = context.config.models[context.name]
    excluded_columns = {*context.config.tables[model.table].non_feature_columns, *model.ignore, *model.group_columns}
    for table_model in context.config.get_table_models(model.table).values():
        excluded_columns.update(table_model.target_columns)
    feature_columns = [name for name in snapshot.feature_candidates if name not in excluded_columns]
    if not feature_columns:
        raise DataError(f'models.{context.name}: table {model.table} has no feature column. Remove some from "ignore".')
    return feature_columns


def _hash_feature_rows(features: pd.DataFrame) -> IntArray:
    """Return a hash of each row that is equal for rows that a model cannot distinguish."""
    normalized = features.apply(
        lambda column: column.astype(float) if is_numeric_dtype(column) else _normalize_labels(column)
    )
    return pd.util.hash_pandas_object(normalized, index=False).to_numpy().view(np.int64)


def _normalize_labels(column: pd.Series) -> pd.Series:
    """Apply `normalize_label` to each value. A blank value becomes missing."""
    codes, distinct_values = pd.factorize(column)
    # A missing value has the code -1, which selects the last element.
    labels = np.array([*(normalize_label(value) or None for value in distinct_values), None], dtype=object)
    return pd.Series(labels[codes], column.index, dtype="str")
