"""The public anomaly detector, which has one baseline for each operating mode."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import validate_data

from mfg_ops.anomaly.baseline import MIN_RESPONSIBLE_SHARE, Baseline, Explanation
from mfg_ops.anomaly.downtime import find_stopped_rows
from mfg_ops.anomaly.drift import HORIZONS
from mfg_ops.anomaly.events import AnomalyEvent, group_events
from mfg_ops.anomaly.fitting import fit_baseline
from mfg_ops.classify.validation import validate_predict_input
from mfg_ops.enums import PredictionStatus
from mfg_ops.errors import DataError
from mfg_ops.model_selection import to_time_axis
from mfg_ops.parallel import limit_blas_threads
from mfg_ops.preprocessing import (
    FloatArray,
    IntArray,
    Sentinels,
    mask_sentinels,
    normalize_label,
    require_columns,
    to_float_array,
    to_frame,
)
from mfg_ops.preprocessing.encoding import NUMERIC_DTYPES

MIN_BASELINE_ROWS = 10  # for a mode, and for a sensor in a mode
MAX_FALSE_ALARM_RATE = 0.2
MAX_REASON_COUNT = 5
BATCH_CELL_COUNT = 2**18  # bounds the memory of scoring
MIN_BATCH_SIZE = 4096
POOLED_MODE = None  # the key of the baseline of all rows


@dataclass(frozen=True)
class _Batch:
    """Consecutive rows of one mode in time order, and the baseline that scores them.

    `readings` and `times` start with `history_count` rows of the previous batch. `row_indices` are the indices of the
    other rows in the input.
    """

    mode: str | None
    row_indices: IntArray
    readings: FloatArray
    times: FloatArray
    history_count: int
    baseline: Baseline

    def compute_scores(self) -> FloatArray:
        return self.baseline.compute_scores(self.readings, self.times)[self.history_count :]

    def explain_rows(self, indices: IntArray) -> Explanation:
        """Explain the rows at `row_indices[indices]`."""
        return self.baseline.explain_rows(self.readings, self.times, self.history_count + indices)


class AnomalyDetector(OutlierMixin, BaseEstimator):
    """Detects rows that deviate from a baseline of normal operation, and names the responsible sensors.

    It is a set of control charts of the Mahalanobis distance: for single rows and, with `time`, for the change from
    the preceding rows, for means over 4, 16 and 64 rows, and for variability. It also detects frozen sensors. The
    limits are calibrated on blocks of the baseline that were held out of the fit. A row's score is its largest ratio
    of a statistic to its limit, so a score above 1 is an anomaly.

    The features are the numeric and boolean columns. They may have missing values or be constant, and up to about
    5% of the baseline's rows may be anomalies. If the baseline has stops, in which several sensors read about zero
    together, the rows of later stops are not flagged.

    Parameters
    ----------
    false_alarm_rate : float, default=0.01
        The fraction of later normal rows that may be flagged, above 0 and at most 0.2.
    time : str, default=None
        The column of datetimes or numbers that orders the rows. The score of a row then depends on the preceding
        `history_row_count_` rows of its mode in the same call. With None, rows are independent.
    mode : str, default=None
        A column, such as the product or the machine, for each value of which a separate baseline is fitted. A value
        with fewer than 10 training rows is compared with the rows of all modes together.
    missing : collection or mapping, default=()
        Sentinel values that mean "missing": one collection for all columns, or one for each column name.
    random_state : int, RandomState or None, default=None
        Seeds the imputation of missing training values.

    Attributes
    ----------
    features_ : list
        The monitored columns.
    baselines_ : dict
        The baseline of each normalized mode. The key None has that of all rows.
    offset_ : float
        -1, the value of `score_samples` at the limit.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from mfg_ops.anomaly import AnomalyDetector
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame(rng.normal(size=(1200, 3)), columns=["flow", "power", "speed"]).assign(step=range(1200))
    >>> X.loc[1100:, "power"] += 2
    >>> detector = AnomalyDetector(time="step", random_state=0).fit(X[:1000])
    >>> detector.predict(X[1000:])[[0, -1]]
    array([ 1, -1])
    >>> [event.sensors[0].feature for event in detector.find_events(X[1000:])]
    ['power']
    """

    def __init__(
        self,
        false_alarm_rate: float = 0.01,
        time: Hashable | None = None,
        mode: Hashable | None = None,
        missing: Sentinels = (),
        random_state: Any = None,
    ) -> None:
        self.false_alarm_rate = false_alarm_rate
        self.time = time
        self.mode = mode
        self.missing = missing
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @limit_blas_threads
    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Fit the baselines to the normal rows `X`. `y` is ignored."""
        if not 0 < self.false_alarm_rate <= MAX_FALSE_ALARM_RATE:
            raise DataError(
                f"false_alarm_rate must be above 0 and at most {MAX_FALSE_ALARM_RATE}; got {self.false_alarm_rate}."
            )
        frame = to_frame(validate_data(self, X, skip_check_array=isinstance(X, pd.DataFrame), ensure_all_finite=False))
        self.columns_ = frame.columns.tolist()
        sensors = frame.drop(columns=self._get_index_columns(), errors="ignore")
        self.features_ = select_features(mask_sentinels(sensors, self.missing))
        if not self.features_:
            raise DataError(
                f"None of the {frame.shape[1]} columns of X has at least {MIN_BASELINE_ROWS} numeric values "
                f"(n_samples={len(frame)}). Add rows, or a sensor column."
            )
        readings = self._parse_readings(frame)
        times, indices_by_mode = self._sort_rows(frame)
        seed = check_random_state(self.random_state).randint(2**31)
        inputs_by_mode = {mode: (readings[indices], times[indices]) for mode, indices in indices_by_mode.items()}
        # Rows of different modes do not form a series, so the pooled baseline treats them as independent.
        inputs_by_mode.setdefault(POOLED_MODE, (readings, np.full_like(times, np.nan)))
        baselines = {mode: self._fit_mode(*inputs, seed) for mode, inputs in inputs_by_mode.items()}
        self.baselines_ = {mode: baseline for mode, baseline in baselines.items() if baseline}
        self.offset_ = -1.0
        return self

    @property
    def history_row_count_(self) -> int:
        """The number of preceding rows of its mode that the score of a row can depend on."""
        return max(baseline.history_row_count for baseline in self.baselines_.values())

    def predict(self, X: ArrayLike) -> IntArray:
        """Return -1 for each anomalous row, and 1 for any other."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def decision_function(self, X: ArrayLike) -> FloatArray:
        """Return 1 minus the score of each row, which is negative for an anomaly."""
        return self.score_samples(X) - self.offset_

    @limit_blas_threads
    def score_samples(self, X: ArrayLike) -> FloatArray:
        """Return the negated score of each row. As in scikit-learn, lower is more anomalous."""
        frame = validate_predict_input(self, X)
        scores = np.empty(len(frame))
        for batch in self._iter_batches(frame):
            scores[batch.row_indices] = batch.compute_scores()
        return -scores

    @limit_blas_threads
    def compute_contributions(self, X: ArrayLike) -> pd.DataFrame:
        """Divide the score of each row among the features. The contributions are non-negative and sum to the score."""
        frame = validate_predict_input(self, X)
        contributions = np.zeros((len(frame), len(self.features_)))
        for batch in self._iter_batches(frame):
            explanation = batch.explain_rows(np.arange(len(batch.row_indices)))
            contributions[np.ix_(batch.row_indices, batch.baseline.sensor_indices)] = explanation.contributions
        return pd.DataFrame(contributions, index=frame.index, columns=self.features_)

    @limit_blas_threads
    def predict_frame(self, X: ArrayLike) -> pd.DataFrame:
        """Return the columns `prediction` (the score), `flagged`, `status` and `reasons` for each row.

        A row has the status "insufficient_data" and no score if it has no reading, if the machine is stopped, or if it
        is not flagged although its mode has no baseline. The reasons of a flagged row are its responsible sensors, as
        dictionaries with the keys `feature`, `value`, `expected`, `contribution` and `signal`.
        """
        frame = validate_predict_input(self, X)
        scores = np.empty(len(frame))
        reasons: list[list[dict[str, Any]]] = [[] for _ in range(len(frame))]
        for batch in self._iter_batches(frame):
            readings = batch.readings[batch.history_count :]
            batch_scores = batch.compute_scores()
            batch_scores[np.isnan(readings).all(axis=1)] = np.nan
            if batch.mode not in self.baselines_:
                batch_scores[batch_scores <= 1] = np.nan
            scores[batch.row_indices] = batch_scores
            anomaly_indices = np.flatnonzero(batch_scores > 1)
            if len(anomaly_indices):
                explanation = batch.explain_rows(anomaly_indices)
                anomaly_reasons = self._iter_reasons(batch.baseline, explanation, readings[anomaly_indices])
                for row_index, row_reasons in zip(batch.row_indices[anomaly_indices], anomaly_reasons, strict=True):
                    reasons[row_index] = row_reasons
        statuses = np.where(np.isnan(scores), PredictionStatus.INSUFFICIENT_DATA.value, PredictionStatus.OK.value)
        columns = {"prediction": scores, "flagged": scores > 1, "status": statuses, "reasons": reasons}
        return pd.DataFrame(columns, index=frame.index)

    def find_events(self, X: ArrayLike) -> list[AnomalyEvent]:
        """Group the consecutive anomalies of each mode into events, which are sorted by mode and then by time."""
        frame = validate_predict_input(self, X)
        predictions = self.predict_frame(frame)
        _, indices_by_mode = self._sort_rows(frame)
        return [event for indices in indices_by_mode.values() for event in group_events(predictions.iloc[indices])]

    def compute_detectable_shifts(self) -> pd.DataFrame:
        """Return the sensitivity to each `feature` in each `mode`, in the unit of that feature.

        `center` and `std` describe the baseline. `detectable_shift` is the smallest persistent shift of that sensor
        alone that reaches a limit. `long_term_shift` is the same long after the baseline, and is larger for a sensor
        that drifts. The pooled baseline is listed, with the mode "", only if there is no other.
        """
        tables = [
            pd.DataFrame(
                {
                    "mode": mode or "",
                    "feature": [self.features_[index] for index in baseline.sensor_indices],
                    "center": baseline.centers,
                    "std": baseline.scales,
                    "detectable_shift": baseline.compute_detectable_shifts(HORIZONS[0]),
                    "long_term_shift": baseline.compute_detectable_shifts(HORIZONS[-1]),
                }
            )
            for mode, baseline in self.baselines_.items()
            if mode is not POOLED_MODE or len(self.baselines_) == 1
        ]
        return pd.concat(tables, ignore_index=True)

    def _get_index_columns(self) -> list[Hashable]:
        return [name for name in (self.time, self.mode) if name is not None]

    def _parse_readings(self, frame: pd.DataFrame) -> FloatArray:
        require_columns(frame, self.features_)
        sensors = mask_sentinels(frame[self.features_], self.missing)
        return np.column_stack([to_float_array(column) for _, column in sensors.items()])

    def _sort_rows(self, frame: pd.DataFrame) -> tuple[FloatArray, dict[str | None, IntArray]]:
        """Return the time of each row, and the indices of each mode's rows in time order."""
        require_columns(frame, self._get_index_columns())
        times = np.full(len(frame), np.nan)
        if self.time is not None and frame[self.time].notna().any():
            times, _ = to_time_axis(frame[self.time])
        order = np.argsort(times, kind="stable")
        if self.mode is None:
            return times, {POOLED_MODE: order}
        modes = normalize_modes(frame[self.mode]).iloc[order]
        return times, {mode: order[indices] for mode, indices in modes.groupby(modes.array).indices.items()}

    def _fit_mode(self, readings: FloatArray, times: FloatArray, seed: int) -> Baseline | None:
        sensor_indices = np.flatnonzero((~np.isnan(readings)).sum(axis=0) >= MIN_BASELINE_ROWS)
        if not len(sensor_indices):
            return None
        return fit_baseline(readings[:, sensor_indices], times, sensor_indices, self.false_alarm_rate, seed)

    def _iter_batches(self, frame: pd.DataFrame) -> Iterator[_Batch]:
        readings = self._parse_readings(frame)
        times, indices_by_mode = self._sort_rows(frame)
        batch_size = max(BATCH_CELL_COUNT // readings.shape[1], MIN_BATCH_SIZE)
        for mode, mode_indices in indices_by_mode.items():
            baseline = self.baselines_.get(mode, self.baselines_[POOLED_MODE])
            for start in range(0, len(mode_indices), batch_size):
                history_count = min(baseline.history_row_count, start)
                indices = mode_indices[start - history_count : start + batch_size]
                batch_readings = readings[np.ix_(indices, baseline.sensor_indices)]
                batch_readings[find_stopped_rows(batch_readings, baseline.stop_thresholds)] = np.nan
                yield _Batch(mode, indices[history_count:], batch_readings, times[indices], history_count, baseline)

    def _iter_reasons(
        self, baseline: Baseline, explanation: Explanation, readings: FloatArray
    ) -> Iterator[list[dict[str, Any]]]:
        """Yield the reasons of each explained row, whose readings are the rows of `readings`."""
        rankings = np.argsort(-explanation.contributions, axis=1)[:, :MAX_REASON_COUNT]
        for row_index, ranking in enumerate(rankings):
            contributions = explanation.contributions[row_index]
            yield [
                {
                    "feature": self.features_[baseline.sensor_indices[index]],
                    "value": None if np.isnan(readings[row_index, index]) else float(readings[row_index, index]),
                    "expected": float(explanation.expected_values[row_index, index]),
                    "contribution": float(contributions[index]),
                    "signal": explanation.signals[row_index],
                }
                for index in ranking
                if contributions[index] > MIN_RESPONSIBLE_SHARE * contributions[ranking[0]]
            ]


def select_features(frame: pd.DataFrame) -> list[Hashable]:
    """Return the names of the numeric and boolean columns that have at least MIN_BASELINE_ROWS finite values."""
    return [
        name
        for name, column in frame.items()
        if pd.api.types.infer_dtype(column) in {*NUMERIC_DTYPES, "boolean"}
        and np.isfinite(to_float_array(column)).sum() >= MIN_BASELINE_ROWS
    ]


def normalize_modes(column: pd.Series) -> pd.Series:
    """Return the key of each row's baseline: its normalized label, or "" if it is missing."""
    codes, labels = pd.factorize(column)
    keys = np.array([*map(normalize_label, labels), ""], dtype=object)
    return pd.Series(keys[codes], index=column.index)
