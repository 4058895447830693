"""Taguchi's feature selection tools: orthogonal arrays and signal-to-noise (S/N) ratios, in decibels."""

import numpy as np
from scipy.linalg import hadamard

from mfg_ops.preprocessing import BoolArray, FloatArray

EPSILON = 1e-12


def build_orthogonal_array(feature_count: int) -> BoolArray:
    """Return a two-level orthogonal array of shape (n_runs, feature_count), True where a run uses a feature.

    The number of runs is the smallest power of two above `feature_count`: 26 features give the L32 array. The first
    run uses all features.
    """
    return hadamard(2 ** feature_count.bit_length(), np.int8)[:, 1 : feature_count + 1] > 0


def compute_larger_the_better_ratio(distances: FloatArray) -> FloatArray:
    """Return -10 log10(mean(1 / MD)) for each column of `distances`, which has shape (n_samples, n_runs)."""
    return -10 * np.log10(np.mean(1 / distances.clip(min=EPSILON), axis=0))


def compute_dynamic_ratio(distances: FloatArray, signal_levels: FloatArray) -> FloatArray:
    """Return the dynamic S/N ratio η for each column of `distances`, which has shape (n_samples, n_runs).

    It measures how closely y = √MD is proportional to the signal levels M of the t samples:

        r = ΣM²,   Sβ = (ΣMy)² / r,   Ve = (Σy² - Sβ) / (t - 1),   η = 10 log10((Sβ - Ve) / (r Ve))
    """
    signal_power = max(signal_levels @ signal_levels, EPSILON)
    explained_squares = (signal_levels @ np.sqrt(distances)) ** 2 / signal_power
    residual_squares = distances.sum(axis=0) - explained_squares
    error_variance = (residual_squares / max(len(signal_levels) - 1, 1)).clip(min=EPSILON)
    return 10 * np.log10((explained_squares - error_variance).clip(min=EPSILON) / (signal_power * error_variance))


def compute_gains(runs: BoolArray, ratios: FloatArray) -> FloatArray:
    """Return, for each feature, the mean ratio of the runs that use it minus that of the other runs.

    `ratios` has shape (..., n_runs), and the result has shape (..., n_features).
    """
    return ratios @ np.where(runs, 2, -2) / len(runs)
