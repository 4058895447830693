"""Splits that train on earlier rows and test on later rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mfg_ops.errors import DataError
from mfg_ops.model_selection.splitting import build_split_groups
from mfg_ops.preprocessing import BoolArray, FloatArray, IntArray

MAX_PURGED_FRACTION = 0.5  # of the training rows of a fold


@dataclass(frozen=True)
class Fold:
    """The rows that a model is trained on, and the rows that it predicts. Both masks cover all rows."""

    train_mask: BoolArray
    test_mask: BoolArray


def to_time_axis(times: ArrayLike, delay: timedelta | float = 0) -> tuple[FloatArray, float]:
    """Convert `times` and `delay` to numbers in one unit: datetimes and timedeltas to seconds, and NaT to NaN.

    Raises DataError if `times` holds neither datetimes nor numbers, or if `delay` is negative or has the other type.
    """
    series = pd.Series(times)
    if pd.api.types.infer_dtype(series) in ("datetime", "date"):
        series = pd.to_datetime(series, utc=True)
    is_datetime = pd.api.types.is_datetime64_any_dtype(series)
    if is_datetime:
        values = (series - pd.Timestamp(0, tz=series.dt.tz)).dt.total_seconds().to_numpy()
    elif pd.api.types.is_any_real_numeric_dtype(series):
        values = series.to_numpy(dtype=float, na_value=np.nan)
    else:
        raise DataError(f"The times must be datetimes or numbers; got {series.dtype}. Parse them with pd.to_datetime.")

    is_timedelta = isinstance(delay, timedelta | np.timedelta64)
    delay_value = pd.Timedelta(delay).total_seconds() if is_timedelta else float(delay)  # type: ignore[arg-type]
    if delay_value < 0:
        raise DataError(f"label_delay must not be negative; got {delay}.")
    if delay_value and is_timedelta != is_datetime:
        expected_type = "a timedelta for datetimes" if is_datetime else "a number for numeric times"
        raise DataError(f"label_delay must be {expected_type}; got {delay!r}.")
    return values, delay_value


def compute_origins(times: FloatArray, fractions: ArrayLike) -> FloatArray:
    """Return the distinct times before which about these `fractions` of the rows lie, in ascending order."""
    return np.unique(np.nanquantile(times, np.asarray(fractions, dtype=float), method="higher"))


def split_rolling_origin(
    times: FloatArray, origins: Sequence[float] | FloatArray, label_delay: float = 0, groups: ArrayLike | None = None
) -> list[Fold]:
    """Return one fold for each origin, except those without training rows or without test rows.

    Parameters
    ----------
    times : array of shape (n_rows,)
        The time of each row, in any order. A row whose time is NaN is in no fold.
    origins : sequence of float
        Ascending times. A fold tests the rows from its origin up to the next origin.
    label_delay : float, default=0
        A fold trains on the earlier rows whose labels were known at its origin: time + `label_delay` <= origin.
    groups : array-like of shape (n_rows,), default=None
        A label for each row. No group is on both sides of a fold. A missing label links no rows.
    """
    group_ids = None if groups is None else build_split_groups(groups)
    folds = []
    for fold_index, (origin, end) in enumerate(pairwise([*origins, np.inf])):
        fold = Fold((times < origin) & (times + label_delay <= origin), (times >= origin) & (times < end))
        if group_ids is not None:
            fold = _separate_groups(fold, group_ids, fold_index)
        if fold.train_mask.any() and fold.test_mask.any():
            folds.append(fold)
    return folds


def _separate_groups(fold: Fold, group_ids: IntArray, fold_index: int) -> Fold:
    """Remove each group that is on both sides of `fold` from one side.

    A batch that spans the origin leaves the training rows. Long-lived groups, such as machines, would leave few
    training rows, so only every second one is tested, alternating with `fold_index`.
    """
    shared_ids = np.intersect1d(group_ids[fold.train_mask], group_ids[fold.test_mask])
    is_shared = np.isin(group_ids, shared_ids)
    is_held_out = is_shared
    if (is_shared & fold.train_mask).sum() > MAX_PURGED_FRACTION * fold.train_mask.sum():
        is_held_out = np.isin(group_ids, shared_ids[fold_index % 2 :: 2])
    return Fold(fold.train_mask & ~is_held_out, fold.test_mask & (is_held_out | ~is_shared))
