"""The detection of feature drift and of a degraded production F1.

The drift distance of a column is the largest difference between the reference rows and the current rows in the fraction
of rows that are at or below some value (the Kolmogorov-Smirnov distance), that have some category, or that are missing.
It is 0 for identical distributions and 1 for disjoint ones.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mfg_ops.evaluation.confusion import ConfusionMatrix, compute_f1_from_counts, encode_labels
from mfg_ops.preprocessing import (
    UNKNOWN_CATEGORY_CODE,
    CategoricalEncoder,
    FloatArray,
    IntArray,
    NumericEncoder,
    ObjectArray,
    TableEncoder,
    estimate_autocorrelation_time,
)

MIN_DRIFT_DISTANCE = 0.3
BASELINE_MARGIN = 0.25  # A drifted column exceeds its baseline distance by this fraction of the remainder to 1.
FALSE_ALARM_PROBABILITY = 0.005  # For any column of a table whose distribution is unchanged.
QUANTILE_BIN_COUNT = 40
BASELINE_WINDOW_COUNT = 60
MIN_WINDOWS_PER_REFERENCE = 4  # A window has at most a quarter of the reference rows.
SUMMARY_QUANTILES = (0.1, 0.9)
MAX_UNREPORTED_OBSERVED_FRACTION = 0.95  # At or below this fraction of observed values, a summary states the rest.

MIN_F1_DROP = 0.05
MIN_F1_DROP_STANDARD_ERRORS = 3
MIN_PRODUCTION_ROWS = 30
MIN_PRODUCTION_POSITIVE_ROWS = 10


@dataclass(frozen=True)
class FeatureDrift:
    """The drift of one column. The store holds it as JSON, so renaming a field requires a migration.

    Attributes
    ----------
    column : str
        The name of the column.
    distance : float
        The distance of the current rows from the reference rows.
    baseline_distance : float
        The largest distance of a window of consecutive reference rows from all reference rows.
    is_drifted : bool
        Whether `distance` is large, statistically significant, and well above `baseline_distance`.
    reference_summary, current_summary : str
        The typical values, as text.
    """

    column: str
    distance: float
    baseline_distance: float
    is_drifted: bool
    reference_summary: str
    current_summary: str


def detect_drift(reference: pd.DataFrame, current: pd.DataFrame) -> list[FeatureDrift]:
    """Return the drift of each column: the drifted columns first, then by descending distance.

    `reference` must be in chronological order. The rows of one sync often share a batch, a season or a tool's age, and
    so differ from the whole table although the process is unchanged. Windows of `reference` measure that variation.
    """
    if current.empty or reference.empty:
        return []
    encoders = TableEncoder.from_frame(reference).columns
    window_length = max(min(len(current), len(reference) // MIN_WINDOWS_PER_REFERENCE), 1)
    window_starts = np.linspace(0, len(reference) - window_length, BASELINE_WINDOW_COUNT).astype(int)
    # The asymptotic critical value of the two-sample Kolmogorov-Smirnov test, Bonferroni-corrected over the columns.
    log_term = np.log(2 * max(len(encoders), 1) / FALSE_ALARM_PROBABILITY)
    critical_distance = np.sqrt(log_term / 2 * (1 / len(reference) + 1 / len(current)))

    drifts = []
    for encoder in encoders:
        reference_values = encoder.encode(reference[encoder.name])
        current_values = encoder.encode(current[encoder.name])
        reference_bins, current_bins, bin_count = _assign_bins(encoder, reference_values, current_values)
        windows = [reference_bins[start : start + window_length] for start in window_starts]
        is_ordered = isinstance(encoder, NumericEncoder)
        distance = _compute_max_distance(reference_bins, [current_bins], bin_count, is_ordered)
        baseline_distance = _compute_max_distance(reference_bins, windows, bin_count, is_ordered)
        baseline_threshold = baseline_distance + BASELINE_MARGIN * (1 - baseline_distance)
        threshold = max(MIN_DRIFT_DISTANCE, critical_distance, baseline_threshold)
        drifts.append(
            FeatureDrift(
                column=str(encoder.name),
                distance=distance,
                baseline_distance=baseline_distance,
                is_drifted=bool(distance >= threshold and distance > baseline_distance),
                reference_summary=_summarize_values(encoder, reference_values),
                current_summary=_summarize_values(encoder, current_values),
            )
        )
    return sorted(drifts, key=lambda drift: (not drift.is_drifted, -drift.distance))


def has_enough_production_rows(production: ConfusionMatrix) -> bool:
    """Return whether there are enough rows, and enough of the positive class, to judge a champion by."""
    if production.positive is not None and production.support[production.positive] < MIN_PRODUCTION_POSITIVE_ROWS:
        return False
    return bool(production.support.sum() >= MIN_PRODUCTION_ROWS)


def has_f1_degraded(
    validation: ConfusionMatrix,
    production: ConfusionMatrix,
    variance_inflation: float,
    standard_errors: float = MIN_F1_DROP_STANDARD_ERRORS,
) -> bool:
    """Return whether the production F1 is below the validation F1 by over `MIN_F1_DROP` and `standard_errors`.

    `variance_inflation` applies to both scores, because their rows come from the same process.
    """
    validation_f1 = validation.compute_score("f1")
    production_f1 = production.compute_score("f1")
    if validation_f1 is None or production_f1 is None or not has_enough_production_rows(production):
        return False
    standard_error = np.hypot(validation.estimate_f1_standard_error(), production.estimate_f1_standard_error())
    standard_error *= np.sqrt(variance_inflation)
    return bool(validation_f1 - production_f1 > max(MIN_F1_DROP, standard_errors * standard_error))


def estimate_f1_variance_inflation(y_true: ObjectArray, y_pred: ObjectArray, positive_label: object) -> float:
    """Return the factor by which serial dependence increases the variance of the F1 of labels in time order.

    It is the autocorrelation time of each row's first-order effect on the F1, which for one class is
    (2 TP - F1 (actual + predicted)) / sum(actual + predicted).
    """
    classes, (true_codes, predicted_codes), positive_code = encode_labels([y_true, y_pred], positive_label)
    scored_codes = np.arange(len(classes)) if positive_code is None else np.array([positive_code])
    is_actual = true_codes[:, None] == scored_codes
    is_predicted = predicted_codes[:, None] == scored_codes
    true_positives = is_actual & is_predicted
    totals = is_actual.astype(float) + is_predicted
    class_f1 = compute_f1_from_counts(true_positives.sum(axis=0), totals.sum(axis=0))
    effects = (2 * true_positives - class_f1 * totals) / totals.sum(axis=0).clip(min=1)
    return estimate_autocorrelation_time(effects.sum(axis=1))


def _assign_bins(
    encoder: NumericEncoder | CategoricalEncoder, reference_values: FloatArray, current_values: FloatArray
) -> tuple[IntArray, IntArray, int]:
    """Return the bin of each reference value and current value, and the number of bins. Missing values are in bin 0."""
    if isinstance(encoder, CategoricalEncoder):
        return (
            _assign_category_bins(reference_values),
            _assign_category_bins(current_values),
            len(encoder.categories) + 2,
        )
    quantile_levels = np.linspace(0, 1, QUANTILE_BIN_COUNT + 1)
    edges = np.unique(np.nanquantile(reference_values, quantile_levels, method="nearest"))
    return (
        _assign_numeric_bins(reference_values, edges),
        _assign_numeric_bins(current_values, edges),
        2 * len(edges) + 2,
    )


def _assign_numeric_bins(values: FloatArray, edges: FloatArray) -> IntArray:
    """Give each edge a bin of its own, so that values beyond the reference range differ from its extremes."""
    return np.where(np.isnan(values), 0, 1 + np.searchsorted(edges, values) + np.searchsorted(edges, values, "right"))


def _assign_category_bins(codes: FloatArray) -> IntArray:
    """Put unknown categories in bin 1, and the known ones after it."""
    return np.nan_to_num(codes + 1 - UNKNOWN_CATEGORY_CODE).astype(int)


def _compute_max_distance(reference_bins: IntArray, samples: list[IntArray], bin_count: int, is_ordered: bool) -> float:
    """Return the largest distance of any of `samples`, each an array of bin indices, from `reference_bins`."""
    reference_fractions = np.bincount(reference_bins, minlength=bin_count) / len(reference_bins)
    sample_fractions = np.array([np.bincount(bins, minlength=bin_count) / len(bins) for bins in samples])
    differences = sample_fractions - reference_fractions
    if is_ordered:
        # Accumulate from both ends, because missing values belong to neither end.
        ascending = differences[:, 1:].cumsum(axis=1)
        descending = differences[:, :0:-1].cumsum(axis=1)
        differences = np.hstack([differences[:, :1], ascending, descending])
    return round(float(np.abs(differences).max()), 6)


def _summarize_values(encoder: NumericEncoder | CategoricalEncoder, encoded_values: FloatArray) -> str:
    """Describe the central range or the most frequent category, and the fraction of missing values if it is large."""
    observed = encoded_values[~np.isnan(encoded_values)]
    missing_summary = f"{1 - len(observed) / len(encoded_values):.0%} missing"
    if not len(observed):
        return missing_summary
    if isinstance(encoder, NumericEncoder):
        lower, upper = encoder.decode(np.quantile(observed, SUMMARY_QUANTILES)).round(9)
        summary = f"{lower:.4g} to {upper:.4g}"
    else:
        codes, counts = np.unique(observed.astype(int), return_counts=True)
        mode_code = codes[counts.argmax()]
        mode_name = "new categories" if mode_code == UNKNOWN_CATEGORY_CODE else f'"{encoder.categories[mode_code]}"'
        summary = f"{counts.max() / len(observed):.0%} {mode_name}"
    if len(observed) > MAX_UNREPORTED_OBSERVED_FRACTION * len(encoded_values):
        return summary
    return f"{summary}, {missing_summary}"
