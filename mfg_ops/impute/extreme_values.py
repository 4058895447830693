"""Exclusion of finite values that are too large to be measurements, such as the error code of a sensor.

One such value overflows the variance of its column, or compresses the column's other values to zero when it is scaled.
The imputers fit and predict as if the value were missing, and return it unchanged.
"""

import numpy as np
import pandas as pd

from mfg_ops.preprocessing.encoding import NUMERIC_DTYPES

# Below the float32 maximum (3.4e38), so that the limits of both float32 and float64 are excluded.
MAX_ABS_VALUE = 1e37


def mask_extreme_values(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with nulls in place of the numbers whose magnitude exceeds `MAX_ABS_VALUE`."""
    masked = frame.copy(deep=False)
    for name, is_extreme in find_extreme_values(frame).items():
        masked[name] = frame[name].mask(is_extreme.to_numpy())
    return masked


def find_extreme_values(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the mask of finite numbers whose magnitude exceeds `MAX_ABS_VALUE`, for the columns that have any."""
    names = [
        name
        for name, dtype in frame.dtypes.items()
        if dtype.kind == "f"
        or (pd.api.types.is_object_dtype(dtype) and pd.api.types.infer_dtype(frame[name]) in NUMERIC_DTYPES)
    ]
    numeric = frame.loc[:, frame.columns.isin(names)]
    values = numeric.fillna(np.nan).to_numpy(dtype=float, na_value=np.nan)
    extreme_mask = np.isfinite(values) & ((values > MAX_ABS_VALUE) | (values < -MAX_ABS_VALUE))
    has_extreme_value = extreme_mask.any(axis=0)
    return pd.DataFrame(extreme_mask[:, has_extreme_value], frame.index, numeric.columns[has_extreme_value])
