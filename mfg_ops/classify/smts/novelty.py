"""The Mahalanobis distance (MD) above which a sample is novel."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri

from mfg_ops.classify.smts.feature_selection import SMTSVariant
from mfg_ops.classify.smts.scaling import RankScaler
from mfg_ops.model_selection import assign_class_blocks, build_split_groups, downsample_large_classes
from mfg_ops.preprocessing import FloatArray, IntArray

BLOCK_COUNT = 4
MAX_ROWS = 6_000
MIN_TRAINING_CLASS_ROWS = 2
INLIER_QUANTILE = 0.995
NORMAL_TAIL_PROBABILITY = 0.001


def compute_normal_threshold(feature_count: int) -> float:
    """Return the MD that a normally distributed class exceeds with `NORMAL_TAIL_PROBABILITY`."""
    return float(chdtri(feature_count, NORMAL_TAIL_PROBABILITY) / feature_count)


def calibrate_novelty_threshold(
    variant: SMTSVariant, X: FloatArray, y: IntArray, groups: ArrayLike | None, category_counts: IntArray, seed: int
) -> float:
    """Return the median over blocks of the `INLIER_QUANTILE` of a block's MDs from spaces fitted without it.

    Each block is a contiguous part of every class. A leave-one-out MD would be too small, because a sample's neighbors
    in time are nearly its copies. The result is 0 if there are too few samples to hold any out.
    """
    group_ids = np.arange(len(y)) if groups is None else build_split_groups(groups)
    indices, sample_weight = downsample_large_classes(y, MAX_ROWS, seed)
    block_indices = assign_class_blocks(group_ids, y, BLOCK_COUNT)[indices]
    X = X[indices]
    y = y[indices]
    block_quantiles = []
    for block_index in range(BLOCK_COUNT):
        is_in_block = block_indices == block_index
        training_counts = np.bincount(y[~is_in_block], minlength=y.max() + 1)
        is_fitted_class = (training_counts >= MIN_TRAINING_CLASS_ROWS)[y]
        train_mask = ~is_in_block & is_fitted_class
        test_mask = is_in_block & is_fitted_class
        if not test_mask.any():
            continue
        _, y_train = np.unique(y[train_mask], return_inverse=True)
        scaler = RankScaler.fit(X[train_mask], y_train, category_counts, variant.scales_numeric_features)
        spaces, _ = variant.fit_spaces(scaler.transform(X[train_mask]), y_train, sample_weight[train_mask], seed)
        distances = spaces.compute_distances(scaler.transform(X[test_mask])).min(axis=1)
        block_quantiles.append(np.quantile(distances, INLIER_QUANTILE, method="higher"))
    # One block with a transient, such as the onset of a fault, would raise a pooled quantile until nothing is novel.
    return float(np.median(block_quantiles)) if block_quantiles else 0
