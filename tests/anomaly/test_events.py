import numpy as np
import pandas as pd

from mfg_ops.anomaly.events import RECOVERY_ROW_COUNT, group_events


def create_predictions(scores, features=None):
    reasons = [
        [{"feature": feature, "value": score, "expected": 0.0, "contribution": score, "signal": "level"}]
        for score, feature in zip(scores, features or ["flow"] * len(scores), strict=True)
    ]
    return pd.DataFrame({"prediction": scores, "reasons": reasons})


def test_group_events_splits_after_recovery():
    joined = group_events(create_predictions([5, *[0.5] * (RECOVERY_ROW_COUNT - 1), 5]))
    separate = group_events(create_predictions([5, *[0.5] * RECOVERY_ROW_COUNT, 5]))
    assert [(event.row_count, event.is_ongoing) for event in joined] == [(2, True)]
    assert [(event.row_count, event.is_ongoing) for event in separate] == [(1, False), (1, True)]


def test_group_events_ignores_brief_marginal_anomalies():
    assert group_events(create_predictions([1.2] * 3)) == []
    assert len(group_events(create_predictions([1.2] * 11))) == 1


def test_group_events_keeps_event_ongoing_without_scores():
    (event,) = group_events(create_predictions([5, *[np.nan] * 100]))
    assert event.is_ongoing


def test_group_events_ranks_sensors_and_reports_peak_values():
    (event,) = group_events(create_predictions([6, 4, 8, 2], ["flow", "power", "power", "speed"]))
    assert [(sensor.feature, sensor.share, sensor.value) for sensor in event.sensors] == [
        ("power", 0.6, 8),
        ("flow", 0.3, 6),
    ]
