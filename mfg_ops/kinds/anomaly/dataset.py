"""The rows of an anomaly model, with their modes, and the selection of those that may be in its baseline."""

from dataclasses import replace

import numpy as np
import pandas as pd

from mfg_ops.anomaly.detector import normalize_modes
from mfg_ops.kinds.anomaly.config import PeriodConfig, get_anomaly_config, validate_periods
from mfg_ops.lifecycle.table_dataset import TableDataset
from mfg_ops.lifecycle.table_rows import TableRows
from mfg_ops.pipeline import StepContext
from mfg_ops.preprocessing import BoolArray
from mfg_ops.store.repositories import records


def load_rows(context: StepContext, dataset: TableDataset) -> TableRows:
    """Return all rows, with the column `mode` among the features even if it is ignored or part of the key."""
    rows = dataset.rows
    mode_column = get_anomaly_config(context.config, context.name).mode
    if mode_column is None or mode_column in rows.features:
        return rows
    modes = records.read_records(context.store, dataset.snapshot, [mode_column])
    return replace(rows, features=rows.features.join(modes))


def get_modes(features: pd.DataFrame, mode_column: str | None) -> pd.Series:
    """Return the normalized mode of each row, which is "" for all rows if `mode_column` is None."""
    return pd.Series("", features.index) if mode_column is None else normalize_modes(features[mode_column])


def get_eligible_mask(context: StepContext, rows: TableRows) -> BoolArray:
    """Return the mask of the `rows` that are inside the config's `baseline` and outside its `exclude`."""
    validate_periods(context.config, context.name)
    model = get_anomaly_config(context.config, context.name)
    is_eligible = _get_period_mask(rows, model.baseline)
    for period in model.exclude:
        is_eligible &= ~_get_period_mask(rows, period)
    return is_eligible


def _get_period_mask(rows: TableRows, period: PeriodConfig) -> BoolArray:
    is_inside = np.ones(len(rows), dtype=bool)
    if rows.times is None:
        return is_inside
    start, end = period.get_bounds(str(rows.times.dt.tz))
    if start is not None:
        is_inside &= (rows.times >= start).to_numpy()
    if end is not None:
        is_inside &= (rows.times <= end).to_numpy()
    return is_inside
