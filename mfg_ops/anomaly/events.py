"""Grouping of consecutive anomalies into events."""

import statistics
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from mfg_ops.anomaly.baseline import MIN_RESPONSIBLE_SHARE

RECOVERY_ROW_COUNT = 20  # An event ends after this many consecutive normal rows.
# The amounts by which the scores of an event exceed 1 sum to at least this. False alarms are mostly short and barely
# above the limit, so few of them become events, whereas one extreme row or a lasting small shift does.
MIN_EXCESS_SCORE = 2


@dataclass(frozen=True)
class EventSensor:
    """A sensor that is responsible for an event, with its values in the row where they differ most.

    `share` is its share in the event, from 0 to 1. `signal` is the most frequent one among its
    reasons: "level", "change", "variability" or "frozen".
    """

    feature: Hashable
    share: float
    value: float | None
    expected: float
    signal: str


@dataclass(frozen=True)
class AnomalyEvent:
    """Anomalous rows that are separated by fewer than RECOVERY_ROW_COUNT normal rows.

    Attributes
    ----------
    first_row, last_row : hashable
        The index labels of its first and its last anomalous row.
    row_count : int
        The number of anomalous rows.
    peak_score : float
    is_ongoing : bool
        Whether fewer than RECOVERY_ROW_COUNT normal rows have followed it.
    sensors : tuple of EventSensor
        The responsible sensors, largest share first.
    """

    first_row: Hashable
    last_row: Hashable
    row_count: int
    peak_score: float
    is_ongoing: bool
    sensors: tuple[EventSensor, ...]


def group_events(predictions: pd.DataFrame) -> list[AnomalyEvent]:
    """Return the events in `predictions`, the output of `AnomalyDetector.predict_frame` for one mode, in time order.

    A row without a score is skipped: it is no evidence that an event has ended.
    """
    scored = predictions[predictions["prediction"].notna()]
    scores = scored["prediction"].to_numpy(dtype=float)
    anomaly_indices = np.flatnonzero(scores > 1)
    split_indices = np.flatnonzero(np.diff(anomaly_indices) > RECOVERY_ROW_COUNT) + 1
    return [
        AnomalyEvent(
            first_row=scored.index[row_indices[0]],
            last_row=scored.index[row_indices[-1]],
            row_count=len(row_indices),
            peak_score=float(scores[row_indices].max()),
            is_ongoing=bool(len(scored) - row_indices[-1] <= RECOVERY_ROW_COUNT),
            sensors=_rank_sensors(scored.iloc[row_indices]),
        )
        for row_indices in np.split(anomaly_indices, split_indices)
        if (scores[row_indices] - 1).sum() >= MIN_EXCESS_SCORE
    ]


def _rank_sensors(anomalies: pd.DataFrame) -> tuple[EventSensor, ...]:
    """Return the sensors whose summed contribution is at least MIN_RESPONSIBLE_SHARE of the largest."""
    reasons_by_feature = defaultdict(list)
    for reason in chain.from_iterable(anomalies["reasons"]):
        reasons_by_feature[reason["feature"]].append(reason)
    total_score = float(anomalies["prediction"].sum())
    sensors = [_summarize_reasons(reasons, total_score) for reasons in reasons_by_feature.values()]
    sensors.sort(key=lambda sensor: -sensor.share)
    return tuple(sensor for sensor in sensors if sensor.share >= MIN_RESPONSIBLE_SHARE * sensors[0].share)


def _summarize_reasons(reasons: list[dict[str, Any]], total_score: float) -> EventSensor:
    """Combine the reasons that name one sensor in the rows of an event."""
    signal = statistics.mode(reason["signal"] for reason in reasons)
    peak = max(
        (reason for reason in reasons if reason["signal"] == signal),
        key=lambda reason: -1 if reason["value"] is None else abs(reason["value"] - reason["expected"]),
    )
    share = sum(reason["contribution"] for reason in reasons) / total_score
    return EventSensor(peak["feature"], share, peak["value"], peak["expected"], signal)
