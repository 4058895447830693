"""The effects of single columns on the predictions that a model makes from the features alone."""

from dataclasses import replace

import numpy as np
import pandas as pd

from mfg_ops.preprocessing import CategoricalEncoder, FloatArray, IntArray
from mfg_ops.regress.ensemble import Ensemble
from mfg_ops.regress.rows import EncodedRows

GRID_QUANTILES = np.linspace(0.05, 0.95, 9)
MAX_GRID_CATEGORIES = 8
MAX_SAMPLE_ROWS = 150


def compute_contributions(ensemble: Ensemble, rows: EncodedRows, indices: IntArray) -> FloatArray:
    """Return how much each column changes the prediction of the rows at `indices`, in shape (n_rows, n_columns).

    The reference is the prediction with that column held at its training median, or at its most frequent category.
    """
    columns = ensemble.preparation.design_builder.encoder.columns
    # The encoder centers a numeric column on its median.
    reference_values = [
        next(iter(_find_frequent_codes(values)), np.nan) if isinstance(column, CategoricalEncoder) else 0
        for column, values in zip(columns, rows.values.T, strict=True)
    ]
    rows, indices = _select_lag_history(ensemble, rows, indices)
    references = [
        _predict_with_value(ensemble, rows, indices, column_index, value)
        for column_index, value in enumerate(reference_values)
    ]
    return ensemble.predict_static(rows, indices)[:, None] - np.column_stack(references)


def compute_main_effects(ensemble: Ensemble, rows: EncodedRows, column_count: int) -> pd.DataFrame:
    """Return the partial dependence on the `column_count` columns with the largest contributions, largest first."""
    indices = np.unique(np.linspace(0, len(rows) - 1, MAX_SAMPLE_ROWS).astype(int))
    importances = np.abs(compute_contributions(ensemble, rows, indices)).mean(axis=0)
    sample, indices = _select_lag_history(ensemble, rows, indices)
    records = []
    for column_index in np.argsort(-importances, kind="stable")[: min(column_count, np.count_nonzero(importances))]:
        column = ensemble.preparation.design_builder.encoder.columns[column_index]
        values = rows.values[:, column_index]
        if isinstance(column, CategoricalEncoder):
            grid = np.sort(_find_frequent_codes(values)[:MAX_GRID_CATEGORIES])
        else:
            grid = np.unique(pd.Series(values).quantile(GRID_QUANTILES, interpolation="nearest").dropna())
        for value, decoded in zip(grid, column.decode(grid).tolist(), strict=True):
            prediction = _predict_with_value(ensemble, sample, indices, column_index, value).mean()
            records.append((column.name, decoded, float(prediction)))
    return pd.DataFrame(records, columns=["feature", "value", "prediction"])


def _find_frequent_codes(codes: FloatArray) -> FloatArray:
    """Return the codes of the known categories in `codes`, the most frequent first."""
    return pd.Series(codes[codes >= 0]).value_counts().index.to_numpy()


def _select_lag_history(ensemble: Ensemble, rows: EncodedRows, indices: IntArray) -> tuple[EncodedRows, IntArray]:
    """Return the rows at `indices` with the rows in their lag windows, and the new indices."""
    starts = indices
    if ensemble.lookback:
        starts = np.searchsorted(rows.times, rows.times[indices] - ensemble.builder.window_edges[-1])
    boundaries = np.bincount(starts, minlength=len(rows) + 1) - np.bincount(indices + 1, minlength=len(rows) + 1)
    selected = np.flatnonzero(boundaries.cumsum())
    return rows[selected], np.searchsorted(selected, indices)


def _predict_with_value(
    ensemble: Ensemble, rows: EncodedRows, indices: IntArray, column_index: int, value: float
) -> FloatArray:
    """Predict with one column set to `value` in every row, so that its lagged features also have that value."""
    values = rows.values.copy()
    values[:, column_index] = value
    return ensemble.predict_static(replace(rows, values=values), indices)
