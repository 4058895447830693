"""Prediction intervals from the most recent known errors, and the probability of violating a specification.

MAPIE is not used. Its time-series regressor updates through explicit calls that change its state, so an interval would
depend on how the rows were divided into scoring runs, and the caller would have to enforce the label delay. It also
stores fitted scikit-learn objects, which a model archive cannot hold.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit
from sklearn.utils import gen_batches

from mfg_ops.impute.estimate import INTERVAL_COVERAGE
from mfg_ops.preprocessing import FloatArray
from mfg_ops.regress.timeline import Timeline

WINDOW_SIZE = 250
LOOKBACK_STEPS = 2 * WINDOW_SIZE
SHORT_WINDOW_SIZE = 30
MIN_SHORT_QUANTILE_FRACTION = 0.85
MAX_OVERDUE_RATIO = 10  # A label that is overdue by this multiple of its usual age no longer narrows an interval.
BATCH_SIZE = 4_096
ERROR_DEGREES_OF_FREEDOM = 5  # Prediction errors in a plant have heavier tails than a normal distribution.


@dataclass(frozen=True)
class IntervalCalibration:
    """Conformal prediction over a sliding window.

    A score is an absolute error divided by the model's standard deviation for that row. An interval's half-width is
    the standard deviation times the conformal quantile of the most recent known scores.

    Attributes
    ----------
    validation_scores : float array
        The scores of the validation rows, oldest first. They fill the window until enough new labels are known.
    static_half_width : float
        The half-width that validation found without any correction. Intervals widen to it when labels stop arriving.
    """

    validation_scores: FloatArray
    static_half_width: float

    def compute_half_widths(
        self, timeline: Timeline, times: FloatArray, errors: FloatArray, stds: FloatArray, overdue_ratios: FloatArray
    ) -> FloatArray:
        """Return the half-width for each row in time order. `errors` is NaN for a row that has no usable label.

        `overdue_ratios` tells by which multiple of its usual age each row's last known label is too old.
        """
        has_error = ~np.isnan(errors)
        multipliers = self._compute_multipliers(timeline, times[has_error], np.abs(errors / stds)[has_error], times)
        # `stds` underestimates slow drift, which the learner has absorbed in the rows that the corrector was tuned on.
        min_half_widths = self.static_half_width * np.sqrt((overdue_ratios / MAX_OVERDUE_RATIO).clip(0, 1))
        return np.maximum(stds * multipliers, min_half_widths)

    def _compute_multipliers(
        self, timeline: Timeline, score_times: FloatArray, scores: FloatArray, times: FloatArray
    ) -> FloatArray:
        """Return the half-width, in standard deviations, at each of `times`. `score_times` are ascending."""
        ranges = np.column_stack(timeline.find_label_ranges(score_times, times, LOOKBACK_STEPS))
        ranges, range_indices = np.unique(ranges, axis=0, return_inverse=True)
        validation_count = len(self.validation_scores)
        all_scores = np.concatenate([self.validation_scores, scores])
        multipliers = np.empty(len(ranges))
        for batch in gen_batches(len(ranges), BATCH_SIZE):
            starts, stops = ranges[batch].T[:, :, None]
            indices = stops - 1 - np.arange(validation_count)  # newest first
            windows = all_scores[validation_count + np.where(indices >= starts, indices, indices - starts)]
            multipliers[batch] = _compute_window_quantiles(windows)
        return multipliers[range_indices]


def compute_conformal_quantiles(scores: FloatArray) -> FloatArray:
    """Return the score of rank ceil(coverage * (n + 1)) along the last axis, or the largest if n is too small."""
    count = scores.shape[-1]
    rank = min(int(np.ceil(INTERVAL_COVERAGE * (count + 1))), count)
    return np.partition(scores, rank - 1)[..., rank - 1]


def compute_out_of_spec_probability(
    predictions: pd.DataFrame, minimum: float | None = None, maximum: float | None = None
) -> pd.Series:
    """Return the probability that each row's true value is outside the specification.

    On each side of the prediction, the error follows a Student's t distribution with 5 degrees of freedom, scaled to
    match the 90% interval. A limit that equals a bound of the interval is thus violated with a probability of 5%.

    Parameters
    ----------
    predictions : DataFrame
        The columns `prediction`, `lower` and `upper`, as from `QualityRegressor.run_backtest`.
    minimum, maximum : float, default=None
        The limits of the specification. None means no limit.

    Returns
    -------
    probabilities : Series
        With the index of `predictions`. NaN where the prediction is missing.

    Examples
    --------
    >>> import pandas as pd
    >>> from mfg_ops.regress import compute_out_of_spec_probability
    >>> predictions = pd.DataFrame({"prediction": [45.0, 42.5], "lower": [42.5, 40.0], "upper": [47.5, 45.0]})
    >>> compute_out_of_spec_probability(predictions, minimum=42.5).round(2).tolist()
    [0.05, 0.5]
    """
    centers, lower, upper = predictions[["prediction", "lower", "upper"]].to_numpy(dtype=float).T
    critical_value = stdtrit(ERROR_DEGREES_OF_FREEDOM, (1 + INTERVAL_COVERAGE) / 2)

    def compute_z_scores(limit: float) -> FloatArray:
        half_widths = np.where(limit < centers, centers - lower, upper - centers)
        return critical_value * (limit - centers) / half_widths.clip(min=np.finfo(np.float32).tiny)

    below = stdtr(ERROR_DEGREES_OF_FREEDOM, compute_z_scores(-np.inf if minimum is None else minimum))
    above = stdtr(ERROR_DEGREES_OF_FREEDOM, -compute_z_scores(np.inf if maximum is None else maximum))
    return pd.Series(below + above, predictions.index, name="probability")


def _compute_window_quantiles(windows: FloatArray) -> FloatArray:
    """Average the quantiles of each whole window and of its newest scores. A sharp rise of the latter dominates."""
    short_quantiles = compute_conformal_quantiles(windows[:, :SHORT_WINDOW_SIZE])
    mean_quantiles = (compute_conformal_quantiles(windows) + short_quantiles) / 2
    return np.maximum(mean_quantiles, MIN_SHORT_QUANTILE_FRACTION * short_quantiles)
