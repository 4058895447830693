"""Detection of missing values and sentinels, and sampling of observed cells to validate an imputer."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mfg_ops.preprocessing.arrays import BoolArray
from mfg_ops.preprocessing.frames import normalize_label

# Values that mean "missing": one collection for all columns, or a collection for each column name.
type Sentinels = Collection[Any] | Mapping[Any, Collection[Any]]

VALIDATION_FRACTION = 0.1
MIN_VALIDATION_CELLS = 30
MAX_VALIDATION_CELLS = 2_000


def mask_sentinels(frame: pd.DataFrame, sentinels: Sentinels) -> pd.DataFrame:
    """Return a copy of `frame` in which `sentinels` are replaced with missing values.

    Values are compared by `normalize_label`, so -200, -200.0 and "-200" are equal, as are "N/A" and "n/a".
    """
    masked_frame = frame.copy(deep=False)
    if not len(sentinels):
        return masked_frame
    for name in frame.columns:
        column = frame[name]
        column_sentinels = sentinels.get(name, ()) if isinstance(sentinels, Mapping) else sentinels
        keys = [normalize_label(sentinel) for sentinel in np.atleast_1d(np.array(column_sentinels, dtype=object))]
        if pd.api.types.is_any_real_numeric_dtype(column):
            sentinel_values = pd.to_numeric(pd.Series(keys), errors="coerce").dropna()
        else:
            sentinel_values = [value for value in column.dropna().unique() if normalize_label(value) in keys]
        is_sentinel = column.isin(sentinel_values)
        if is_sentinel.any():
            masked_frame[name] = column.mask(is_sentinel)
    return masked_frame


def get_missing_mask(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a boolean frame that is True where `frame` is null, infinite or blank."""
    return pd.DataFrame({name: _get_column_missing_mask(frame[name]) for name in frame.columns}, frame.index)


def sample_validation_mask(observed_mask: BoolArray, seed: Any) -> BoolArray:
    """Select random observed cells to hold out. Both masks have shape (n_rows, n_columns).

    In each column, VALIDATION_FRACTION of the observed cells are selected. The count is clipped to
    [MIN_VALIDATION_CELLS, MAX_VALIDATION_CELLS], and never exceeds one third of the observed cells.
    """
    rng = np.random.default_rng(seed)
    validation_mask = np.zeros_like(observed_mask)
    for column_index, is_observed in enumerate(observed_mask.T):
        row_indices = np.flatnonzero(is_observed)
        cell_count = np.clip(round(VALIDATION_FRACTION * len(row_indices)), MIN_VALIDATION_CELLS, MAX_VALIDATION_CELLS)
        cell_count = min(cell_count, len(row_indices) // 3)
        validation_mask[rng.choice(row_indices, cell_count, replace=False), column_index] = True
    return validation_mask


def _get_column_missing_mask(column: pd.Series) -> BoolArray:
    if pd.api.types.is_numeric_dtype(column):
        missing_values = [np.inf, -np.inf]
    else:
        missing_values = [value for value in column.dropna().unique() if not normalize_label(value)]
    return (column.isna() | column.isin(missing_values)).to_numpy(dtype=bool)
