"""Imputed cells in the units of the input frame, and their conversion to the output of an imputer."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mfg_ops.preprocessing import BoolArray, FloatArray, IntArray

IMPUTED_CELL_COLUMNS = ["row", "column", "value", "lower", "upper", "probability"]


@dataclass(frozen=True)
class ImputedCells:
    """The imputed cells of one column. Each array has shape (n_cells,), and `row_indices` is positional."""

    column: Hashable
    row_indices: IntArray
    values: NDArray[Any]
    lower: FloatArray | float = float("nan")
    upper: FloatArray | float = float("nan")
    probability: FloatArray | float = float("nan")

    def exclude_rows(self, row_mask: BoolArray) -> Self:
        """Return the cells that are not in the rows where `row_mask`, of shape (n_rows,), is true."""
        is_retained = ~row_mask[self.row_indices]
        arrays: dict[str, Any] = {
            name: value[is_retained] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return replace(self, **arrays)

    def assign_to(self, column: pd.Series) -> pd.Series:
        """Return a copy of `column` with the imputed values. The dtype is `object` if its own cannot hold them."""
        result = column.copy()
        values = self.values
        if pd.api.types.is_float_dtype(column) and values.dtype.kind == "f":
            values = values.astype(getattr(column.dtype, "numpy_dtype", column.dtype))
        try:
            result.iloc[self.row_indices] = pd.Series(values).infer_objects().to_numpy()
        except TypeError:
            result = result.astype(object)
            result.iloc[self.row_indices] = values
        return result


def build_cell_frame(cell_batches: Iterable[ImputedCells], index: pd.Index) -> pd.DataFrame:
    """Return one row of `IMPUTED_CELL_COLUMNS` for each imputed cell. `index` provides the row labels."""
    frames = [
        pd.DataFrame(
            {
                "row": index[cells.row_indices].to_flat_index(),
                "column": [cells.column] * len(cells.row_indices),
                "value": pd.Series(cells.values, dtype=object),
                "lower": cells.lower,
                "upper": cells.upper,
                "probability": cells.probability,
            }
        )
        for cells in cell_batches
    ]
    if not frames:
        return pd.DataFrame(columns=IMPUTED_CELL_COLUMNS, dtype=float)
    return pd.concat(frames, ignore_index=True)
