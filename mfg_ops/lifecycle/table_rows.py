"""The rows of a model's table, with their times and labels."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_numeric_dtype

from mfg_ops.alerts.rules import CheckResult
from mfg_ops.errors import DataError
from mfg_ops.lifecycle.table_kind import get_table_kind
from mfg_ops.pipeline import StepContext, compute_digest
from mfg_ops.preprocessing import IntArray, mask_sentinels
from mfg_ops.store.repositories import records
from mfg_ops.store.repositories.records import Snapshot


@dataclass(frozen=True)
class ParsedTarget:
    """The labels in a target column, indexed by key and without the unlabeled rows, and the alert checks on them."""

    labels: pd.Series
    check_results: Sequence[CheckResult] = ()


@dataclass(frozen=True)
class TableRows:
    """Rows of a table, sorted by time and then by key.

    Attributes
    ----------
    features : DataFrame
        The raw features, indexed by key.
    labels : Series
        The label of each row, which is missing for an unlabeled row.
    times : Series or None
        The time of each row, in the table's time zone. It is None if the table has no `time`.
    group_ids : int array of shape (n_rows,)
        Rows with the same id must be on one side of any split.
    """

    features: pd.DataFrame
    labels: pd.Series
    times: pd.Series | None
    group_ids: IntArray

    def __getitem__(self, selection: NDArray[Any] | slice) -> TableRows:
        times = None if self.times is None else self.times.iloc[selection]
        return TableRows(self.features.iloc[selection], self.labels.iloc[selection], times, self.group_ids[selection])

    def __len__(self) -> int:
        return len(self.features)

    @property
    def keys(self) -> pd.Index:
        """The key of each row, as text."""
        return self.features.index

    def compute_digest(self) -> str:
        """Return a digest of the keys, features, data types, labels, times and grouping."""
        parts = [self.features, self.labels, pd.Series(pd.factorize(self.group_ids)[0])]
        if self.times is not None:
            parts.append(self.times)
        digest = hashlib.sha256()
        for part in parts:
            digest.update(pd.util.hash_pandas_object(part, index=part is self.features).to_numpy().tobytes())
        return compute_digest(digest.hexdigest(), self.features.dtypes.astype(str).to_dict())


def parse_times(context: StepContext, snapshot: Snapshot, column: pd.Series) -> pd.Series:
    """Convert a time column, as `read_records` returns it, to timestamps in the table's time zone."""
    zone = context.config.tables[snapshot.table_name].timezone or context.config.timezone
    has_zone = snapshot.columns[str(column.name)] == "timestamptz"
    times = pd.to_datetime(column, format="ISO8601", errors="coerce", utc=has_zone).dt.as_unit("us")
    if has_zone:
        return times.dt.tz_convert(zone)
    # Both choices keep the order of the wall-clock times across a change of daylight saving time.
    return times.dt.tz_localize(zone, ambiguous=False, nonexistent="shift_forward")


def parse_target_column(context: StepContext, column: pd.Series) -> ParsedTarget:
    """Mask the sentinels in the model's target column, and let its kind convert the values to labels."""
    sentinels = context.config.tables[context.config.models[context.name].table].missing
    return get_table_kind(context).parse_target(context, mask_sentinels(column.to_frame(), sentinels)[column.name])


def load_labels(context: StepContext, snapshot: Snapshot) -> pd.Series:
    """Return the labels of the labeled rows of `snapshot`, indexed by key. The model must have a target."""
    (target_column,) = context.config.models[context.name].target_columns
    column = records.read_records(context.store, snapshot, [target_column])[target_column]
    return parse_target_column(context, column).labels


def parse_numeric_target(context: StepContext, target: pd.Series) -> ParsedTarget:
    """Return the finite values of `target` as labels. Raise DataError if the column is not numeric."""
    if not is_numeric_dtype(target) and target.notna().any():
        raise DataError(
            f'models.{context.name}.target: column "{target.name}" must be numeric. Convert it in the table\'s "query".'
        )
    values = target.dropna().astype(float)
    return ParsedTarget(values[values.abs() < float("inf")])
