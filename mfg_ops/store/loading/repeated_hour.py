"""The hour that a local clock repeats when daylight saving time ends.

A file can begin between the two passes of that hour. Its first rows then have the times of stored rows, although they
are other measurements, and must not replace them.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from mfg_ops.files import ColumnType
from mfg_ops.preprocessing.arrays import BoolArray
from mfg_ops.store.loading.matching import RowHashes


def find_repeated_times(
    cells: pd.DataFrame, types: Mapping[str, ColumnType], identifier: Sequence[str], zone_name: str | None
) -> BoolArray:
    """Return the mask of the rows whose `identifier` has a zoneless timestamp that occurs twice in `zone_name`."""
    is_repeated = np.zeros(len(cells), dtype=bool)
    for name in identifier:
        if zone_name and types[name] == ColumnType.TIMESTAMP:
            times = pd.DatetimeIndex(cells[name].astype("timestamp[us][pyarrow]").astype("datetime64[us]"))
            localized_times = times.tz_localize(zone_name, ambiguous="NaT", nonexistent="shift_forward")
            is_repeated |= localized_times.isna() & times.notna()
    return is_repeated


def find_other_passes(incoming: RowHashes, stored: RowHashes, is_repeated: BoolArray) -> pd.Series:
    """Return the mask of the rows of the file that may be the other pass of a stored row's time.

    If the file shares an identifier with the table outside the repeated hour, both cover the same pass.
    """
    assert incoming.identifier is not None
    assert stored.identifier is not None
    stored_counts = incoming.identifier.map(stored.identifier.value_counts()).fillna(0)
    has_overlap = ((stored_counts > 0) & ~is_repeated).any()
    is_single = (stored_counts == 1) & ~incoming.identifier.duplicated(keep=False)
    return is_single & ~incoming.content.isin(stored.content) & (not has_overlap)
