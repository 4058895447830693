"""Type aliases for NumPy arrays, and row hashing."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

type FloatArray = NDArray[np.floating[Any]]
type IntArray = NDArray[np.integer[Any]]
type BoolArray = NDArray[np.bool_]
type ObjectArray = NDArray[np.object_]


def hash_rows(matrix: FloatArray) -> IntArray:
    """Return a 64-bit hash of each row of `matrix`. Rows with equal values and NaN positions have equal hashes."""
    # NaN has many bit patterns, so it is replaced with a value that has only one.
    canonical_matrix = np.nan_to_num(matrix, nan=np.inf)
    return pd.util.hash_pandas_object(pd.DataFrame(canonical_matrix), index=False).to_numpy()
