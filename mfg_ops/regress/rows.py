"""The rows of a table as arrays in time order."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from mfg_ops.preprocessing import BoolArray, FloatArray, IntArray, hash_rows


@dataclass(frozen=True)
class EncodedRows:
    """Rows before imputation. For independent rows, all `times` are 0."""

    times: FloatArray  # (n_rows,)
    values: FloatArray  # (n_rows, n_columns), from a TableEncoder, with NaN for missing values
    labels: FloatArray  # (n_rows,), in the target's unit, with NaN for unlabeled rows

    def __getitem__(self, selection: IntArray | BoolArray | slice) -> Self:
        return type(self)(self.times[selection], self.values[selection], self.labels[selection])

    def __len__(self) -> int:
        return len(self.times)

    def append_history(self, history: Self) -> Self:
        """Return these rows, followed by the rows of `history` that they do not repeat.

        A row repeats another if it has the same time and values. If it is unlabeled, it takes the other's label.
        """
        hashes = self._compute_hashes()
        history_hashes = history._compute_hashes()
        history_labels = pd.Series(history.labels).groupby(history_hashes).first().reindex(hashes).to_numpy()
        rows = replace(self, labels=np.where(np.isnan(self.labels), history_labels, self.labels))
        history = history[~np.isin(history_hashes, hashes)]
        return type(self)(
            np.concatenate([rows.times, history.times]),
            np.concatenate([rows.values, history.values]),
            np.concatenate([rows.labels, history.labels]),
        )

    def _compute_hashes(self) -> IntArray:
        return hash_rows(np.column_stack([self.times, self.values]))


@dataclass(frozen=True)
class ProcessRows:
    """Rows in time order, in the form that pipelines use."""

    times: FloatArray  # (n_rows,), ascending
    design: FloatArray  # (n_rows, n_design_columns), scaled and complete
    labels: FloatArray  # (n_rows,), transformed, with NaN for unlabeled rows
    series: FloatArray  # (n_rows,), equal for the rows of one line or product
    has_series: bool  # whether the model has a series column

    @property
    def labeled_indices(self) -> IntArray:
        """The indices of the labeled rows."""
        return np.flatnonzero(~np.isnan(self.labels))
