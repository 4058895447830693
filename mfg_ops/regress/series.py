"""Detection of a column that separates interleaved production lines or products."""

import numpy as np
import pandas as pd

from mfg_ops.preprocessing import FloatArray
from mfg_ops.regress.learners import LinearLearner
from mfg_ops.regress.preparation import DesignBuilder, get_series
from mfg_ops.regress.rows import EncodedRows

MAX_SERIES_COUNT = 30
MIN_ROWS_PER_SERIES = 15
MAX_ROWS = 5_000
MAX_VARIATION_RATIO = 0.95
MIN_Z_SCORE = 3  # The ratio's standard error is about 1 / sqrt(n_rows).


def find_series_column(rows: EncodedRows, design_builder: DesignBuilder, labels: FloatArray) -> int | None:
    """Return the index of the encoded column within whose values consecutive rows are most alike, or None.

    `labels` are the transformed labels of `rows`. Both they and the residuals of a linear model are tested, after
    removing the mean of each series, because a constant offset needs no separate history.
    """
    indices = np.flatnonzero(~np.isnan(labels))[-MAX_ROWS:]
    rows = rows[indices]
    max_series_count = min(MAX_SERIES_COUNT, len(rows) // MIN_ROWS_PER_SERIES)
    columns = [index for index, values in enumerate(rows.values.T) if 1 < len(np.unique(values)) <= max_series_count]
    if not columns:
        return None
    design = design_builder.build_matrix(rows.values)
    residuals = labels[indices] - LinearLearner(is_sparse=False).fit(design, labels[indices], seed=0).predict(design)
    signals = pd.DataFrame({"label": labels[indices], "residual": residuals})

    def compute_variation_ratio(column: int) -> float:
        series = get_series(rows, column)
        centered = signals - signals.groupby(series).transform("mean")
        ratios = centered.groupby(series).diff().abs().mean() / centered.diff().abs().mean()
        return float(ratios.fillna(1).min())

    ratios = [compute_variation_ratio(column) for column in columns]
    if min(ratios) > min(MAX_VARIATION_RATIO, 1 - MIN_Z_SCORE / np.sqrt(len(rows))):
        return None
    return columns[int(np.argmin(ratios))]
