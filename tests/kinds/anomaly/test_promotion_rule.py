"""The selection of baseline rows and the promotion rule, without a store."""

import numpy as np
import pandas as pd
import pytest
from sensor_simulator import add_fault, simulate_sensors

from mfg_ops.anomaly import AnomalyDetector
from mfg_ops.kinds.anomaly.evaluation import (
    compare_flags,
    describe_false_alarms,
    describe_missed_anomalies,
    describe_widened_ranges,
)
from mfg_ops.kinds.anomaly.ranges import MAX_WIDENING, find_widened_ranges, inherit_ranges
from mfg_ops.kinds.anomaly.selection import (
    count_baseline_rows,
    find_normal_rows,
    limit_row_count,
    select_initial_rows,
)
from mfg_ops.lifecycle.table_rows import TableRows


def create_rows(frame):
    return TableRows(frame.drop(columns="step"), pd.Series(np.nan, frame.index), frame["step"], np.arange(len(frame)))


def fit_detector(rows):
    return AnomalyDetector(time="step", random_state=0).fit(rows.features.assign(step=rows.times))


@pytest.fixture(scope="module")
def frame():
    return simulate_sensors(8000, sensor_count=4, autocorrelation=0.3)


@pytest.fixture(scope="module")
def champion(frame):
    return fit_detector(create_rows(frame[:1000]))


def test_count_baseline_rows_grows_in_steps():
    counts = [count_baseline_rows(available_count, 1000) for available_count in (400, 1000, 1499, 1500, 2300)]
    assert counts == [1000, 1000, 1000, 1500, 2250]


def test_limit_row_count_keeps_blocks_from_whole_period():
    row_indices = limit_row_count(np.arange(1_000_000), column_count=20)
    assert len(np.unique(row_indices)) == 200_000
    assert row_indices[[0, -1]].tolist() == [0, 999_999]
    assert (np.diff(row_indices) > 1).sum() == 99


def test_find_normal_rows_removes_event_with_its_onset(frame, champion):
    is_normal = find_normal_rows(champion, create_rows(add_fault(frame[:2000], "shift", "s0", 1700, 2000)))
    assert not is_normal[1650:].any()
    assert is_normal[:1600].mean() > 0.98


@pytest.mark.parametrize("fault", ["shift", "ramp", "frozen"])
def test_select_initial_rows_omits_ongoing_fault(frame, fault):
    rows = create_rows(add_fault(frame[:1500], fault, "s0", 1100, 1500))
    detector = fit_detector(rows[select_initial_rows(rows, fit_detector)])
    assert (detector.predict(rows.features.assign(step=rows.times))[-200:] == -1).all()


def test_select_initial_rows_keeps_normal_rows(frame):
    assert select_initial_rows(create_rows(frame[:1500]), fit_detector).mean() > 0.95


def test_promotion_rule_accepts_longer_normal_baseline(frame, champion):
    rows = create_rows(add_fault(frame[:3000], "shift", "s0", 2500, 3000))
    challenger = fit_detector(rows[find_normal_rows(champion, rows)])
    flags = compare_flags(champion, challenger, rows)
    assert len(flags.on_anomalies) > 450
    assert describe_widened_ranges(champion.compute_detectable_shifts(), challenger) == []
    assert describe_missed_anomalies(flags) == []
    assert describe_false_alarms(flags, 0.01) == []


def test_promotion_rule_blocks_version_that_absorbed_fault(frame, champion):
    rows = create_rows(add_fault(frame[:2000], "shift", "s0", 1400, 2000))
    challenger = fit_detector(rows)
    assert "It flags only" in describe_missed_anomalies(compare_flags(champion, challenger, rows))[0]
    assert "take s0 as normal" in describe_widened_ranges(champion.compute_detectable_shifts(), challenger)[0]


def test_promotion_rule_blocks_version_with_false_alarms(frame, champion):
    challenger = fit_detector(create_rows(frame[:1000].assign(s1=frame["s1"] / 3)))
    flags = compare_flags(champion, challenger, create_rows(frame[:2000]))
    assert "over 2 times the false alarm rate" in describe_false_alarms(flags, 0.01)[0]


def test_accepted_ranges_stop_versions_from_following_slow_degradation(frame, champion):
    degrading_frame = frame.assign(s0=frame["s0"] + (frame["step"] - 1000).clip(lower=0) / 3000)
    rows = create_rows(degrading_frame)
    initial_ranges = champion.compute_detectable_shifts()
    accepted_ranges = initial_ranges
    guarded = champion
    unguarded = champion
    for row_count in (1500, 2250, 3375, 5062):
        unguarded = fit_detector(rows[:row_count][find_normal_rows(unguarded, rows[:row_count])])
        candidate = fit_detector(rows[:row_count][find_normal_rows(guarded, rows[:row_count])])
        if find_widened_ranges(accepted_ranges, candidate.compute_detectable_shifts()).empty:
            guarded = candidate
            accepted_ranges = inherit_ranges(accepted_ranges, candidate.compute_detectable_shifts())
    assert np.mean(guarded.predict(degrading_frame[-2000:]) == -1) > 0.95
    assert np.mean(unguarded.predict(degrading_frame[-2000:]) == -1) < 0.5
    assert accepted_ranges["long_term_shift"].max() <= MAX_WIDENING * initial_ranges["long_term_shift"].max()


def test_inherit_ranges_keeps_wider_and_replaces_much_narrower():
    accepted = pd.DataFrame({"mode": "", "feature": ["a", "b"], "center": 0.0, "long_term_shift": 1.0})
    ranges = pd.DataFrame({"mode": "", "feature": ["a", "b", "c"], "center": 0.1, "long_term_shift": [1.2, 0.4, 3]})
    inherited = inherit_ranges(accepted, ranges).set_index("feature")["long_term_shift"]
    assert inherited.to_dict() == {"a": 1, "b": 0.4, "c": 3}
