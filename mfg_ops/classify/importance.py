"""Permutation importances."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from mfg_ops.preprocessing import FloatArray, TableEncoder

MAX_PERMUTED_ROWS = 10_000  # over all columns


def compute_permutation_importances(
    predict_proba: Callable[[FloatArray], FloatArray], design: FloatArray, encoder: TableEncoder
) -> pd.Series:
    """Return each column's share of the absolute change of the probabilities when it is shuffled, largest first."""
    column_count = len(encoder.columns)
    design = design[:: 1 + len(design) * column_count // MAX_PERMUTED_ROWS]
    shuffled_design = np.random.default_rng(0).permutation(design)
    permuted_designs = [
        np.where(encoder.source_column_indices == index, shuffled_design, design) for index in range(column_count)
    ]
    baseline = predict_proba(design)
    permuted = predict_proba(np.concatenate(permuted_designs)).reshape(column_count, *baseline.shape)
    changes = np.abs(permuted - baseline).sum(axis=(1, 2))
    column_names = [str(name) for name in encoder.names]
    return pd.Series(changes / (changes.sum() or 1), index=column_names).sort_values(ascending=False)
