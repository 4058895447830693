"""Validation and conversion of input frames, columns and labels."""

from collections.abc import Collection, Hashable
from typing import Any

import numpy as np
import pandas as pd

from mfg_ops.errors import DataError, format_suggestion
from mfg_ops.preprocessing.arrays import BoolArray, FloatArray


def to_frame(X: Any) -> pd.DataFrame:
    """Return `X` as a DataFrame without copying it. Raise DataError if it has duplicate column names."""
    frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(np.asarray(X), copy=False)
    if frame.columns.has_duplicates:
        duplicate_name = frame.columns[frame.columns.duplicated()][0]
        raise DataError(f'Two columns are named "{duplicate_name}". Rename one.')
    return frame


def require_columns(frame: pd.DataFrame, names: Collection[Hashable]) -> None:
    """Raise DataError for the first of `names` that is not a column of `frame`."""
    for name in names:
        if name not in frame.columns:
            unused_names = [str(column) for column in frame.columns if column not in names]
            remedy = format_suggestion(str(name), unused_names, "Add it, with missing values if it was not measured.")
            raise DataError(f'The input has no column "{name}". {remedy}')


def to_float_array(column: pd.Series) -> FloatArray:
    """Convert `column` to floats, with NaN for missing and infinite values. Raise DataError for non-numeric text."""
    try:
        numeric_column = column if pd.api.types.is_numeric_dtype(column) else pd.to_numeric(column)
        values = numeric_column.to_numpy(dtype=float)
    except (ValueError, TypeError) as error:
        raise DataError(f'Column "{column.name}" must be numeric: {error}. Correct or clear that cell.') from None
    return np.where(np.isfinite(values), values, np.nan)


def get_membership_mask(keys: pd.Index | pd.Series, members: Collection[Hashable]) -> BoolArray:
    """Return the same mask as `keys.isin(members)`, which for text converts each of `members` to Arrow separately.

    >>> get_membership_mask(pd.Index(["7", "8", "7"]), pd.Index(["7", "9"])).tolist()
    [True, False, True]
    """
    return pd.Index(keys, dtype=object).isin(pd.Index(members, dtype=object))


def normalize_label(value: Any) -> str:
    """Return the key by which category labels are compared.

    >>> normalize_label("COATED "), normalize_label(821.0)
    ('coated', '821')
    """
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    return str(value).strip().casefold()
