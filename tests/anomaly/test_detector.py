import doctest

import numpy as np
import pandas as pd
import pytest
from sensor_simulator import FAULTS, add_fault, simulate_sensors
from sklearn.utils.estimator_checks import parametrize_with_checks

from mfg_ops import serialization
from mfg_ops.anomaly import AnomalyDetector
from mfg_ops.anomaly import detector as detector_module
from mfg_ops.errors import DataError

BASELINE_ROW_COUNT = 1000


def fit_detector(rows, **parameters):
    return AnomalyDetector(time="step", random_state=0, **parameters).fit(rows[:BASELINE_ROW_COUNT])


def get_later_rows(rows):
    return rows[BASELINE_ROW_COUNT:].reset_index(drop=True)


def measure_flag_rate(detector, rows):
    return np.mean(detector.predict(rows) == -1)


@pytest.fixture(scope="module")
def rows():
    return simulate_sensors(2000, autocorrelation=0.3)


@pytest.fixture(scope="module")
def detector(rows):
    return fit_detector(rows)


@pytest.fixture(scope="module")
def later_rows(rows):
    return get_later_rows(rows)


# The checks require flags among 300 normal training rows, which the default rate does not give.
@parametrize_with_checks([AnomalyDetector(false_alarm_rate=0.2)])
def test_anomaly_detector_passes_estimator_checks(estimator, check):
    check(estimator)


def test_anomaly_detector_docstring_example_runs():
    results = doctest.testmod(detector_module)
    assert results.attempted > 0
    assert results.failed == 0


@pytest.mark.parametrize("autocorrelation", [0, 0.8, 0.95])
@pytest.mark.parametrize("false_alarm_rate", [0.01, 0.05])
def test_predict_keeps_false_alarm_rate(autocorrelation, false_alarm_rate):
    rates = []
    for seed in range(3):
        rows = simulate_sensors(4000, autocorrelation=autocorrelation, seed=seed)
        rates.append(measure_flag_rate(fit_detector(rows, false_alarm_rate=false_alarm_rate), get_later_rows(rows)))
    assert 0 < np.mean(rates) < false_alarm_rate


@pytest.mark.parametrize(("row_count", "sensor_count"), [(2000, 5), (40, 80)])
def test_predict_keeps_false_alarm_rate_of_independent_rows(row_count, sensor_count):
    rows = simulate_sensors(row_count + 2000, sensor_count, autocorrelation=0).drop(columns="step")
    detector = AnomalyDetector(0.05, random_state=0).fit(rows[:row_count])
    assert 0.002 < measure_flag_rate(detector, rows[row_count:]) < 0.075


@pytest.mark.parametrize("fault", FAULTS)
def test_find_events_returns_one_event_with_faulty_sensor_first(detector, later_rows, fault):
    (event,) = detector.find_events(add_fault(later_rows[:500], fault, "s3", 100, 300))
    assert 100 <= event.first_row < 200
    assert event.last_row < 360
    assert event.sensors[0].feature == "s3"
    assert not event.is_ongoing


@pytest.mark.parametrize(("fault", "signal"), [("frozen", "frozen"), ("shift", "level")])
def test_predict_frame_names_signal(detector, later_rows, fault, signal):
    predictions = detector.predict_frame(add_fault(later_rows[:300], fault, "s3", 100, 300))
    assert predictions["reasons"].iloc[-1][0]["signal"] == signal


def test_predict_frame_reports_actual_and_expected_values(rows):
    rows = rows.assign(s1=500 + 10 * rows["s1"], copy=500 + 10 * rows["s1"] + rows["s7"] / 10, s2=rows["s1"].round(1))
    faulty_rows = get_later_rows(rows)[:50]
    true_value = faulty_rows.loc[49, "copy"]
    faulty_rows.loc[49, "copy"] = 1000.0
    last_row = fit_detector(rows).predict_frame(faulty_rows).iloc[-1]
    assert last_row["flagged"]
    assert last_row["status"] == "ok"
    assert last_row["reasons"][0]["feature"] == "copy"
    assert last_row["reasons"][0]["value"] == 1000
    assert last_row["reasons"][0]["expected"] == pytest.approx(true_value, abs=2)


def test_find_events_omits_healthy_sensors_that_correlate_with_faulty_ones(rows):
    rows = rows.assign(**{f"s{index}": rows["s0"] + rows[f"s{index}"] / 5 for index in range(1, 5)})
    later_rows = get_later_rows(rows)[:200]
    (event,) = fit_detector(rows).find_events(later_rows.assign(s1=later_rows["s1"] + 2, s2=later_rows["s2"] + 2))
    assert {sensor.feature for sensor in event.sensors} == {"s1", "s2"}


def test_compute_contributions_sum_to_score(detector, later_rows):
    faulty_rows = add_fault(add_fault(later_rows[:400], "noise", "s1", 50, 150), "frozen", "s2", 250, 300)
    faulty_rows.loc[::7, "s5"] = np.nan
    contributions = detector.compute_contributions(faulty_rows)
    assert (contributions >= 0).all(axis=None)
    assert not contributions.loc[np.isnan(faulty_rows["s5"]), "s5"].gt(1).any()
    np.testing.assert_allclose(contributions.sum(axis=1), -detector.score_samples(faulty_rows))


def test_score_samples_needs_only_history_rows(detector, later_rows):
    faulty_rows = add_fault(add_fault(later_rows, "shift", "s0", 500, 560), "frozen", "s1", 100, 620)
    scores = detector.score_samples(faulty_rows)
    partial_scores = detector.score_samples(faulty_rows[600 - detector.history_row_count_ : 700])
    np.testing.assert_allclose(partial_scores[-100:], scores[600:700])


def test_predict_frame_gives_same_result_in_batches(detector, later_rows, monkeypatch):
    faulty_rows = add_fault(later_rows, "shift", "s0", 250, 350)
    expected = detector.predict_frame(faulty_rows)
    monkeypatch.setattr(detector_module, "BATCH_CELL_COUNT", 1)
    monkeypatch.setattr(detector_module, "MIN_BATCH_SIZE", 300)
    predictions = detector.predict_frame(faulty_rows)
    np.testing.assert_allclose(predictions["prediction"], expected["prediction"])
    assert predictions["reasons"][320][0] == pytest.approx(expected["reasons"][320][0])


def test_score_samples_sorts_rows_by_time(detector, later_rows):
    shuffled_rows = later_rows.sample(frac=1, random_state=0)
    expected_scores = detector.score_samples(later_rows)[shuffled_rows.index]
    np.testing.assert_allclose(detector.score_samples(shuffled_rows), expected_scores)


def test_score_samples_treats_datetimes_as_numbers(rows, detector, later_rows):
    dated_rows = rows.assign(step=pd.Timestamp("2026-01-01", tz="UTC") + pd.to_timedelta(rows["step"], unit="min"))
    scores = fit_detector(dated_rows).score_samples(get_later_rows(dated_rows))
    np.testing.assert_allclose(scores, detector.score_samples(later_rows))


def test_predict_forgets_fault_after_downtime(detector, later_rows):
    faulty_rows = add_fault(later_rows, "shift", "s0", 0, 100).drop(range(100, 200))
    assert (detector.predict(faulty_rows)[:100] == -1).mean() > 0.9
    assert (detector.predict(faulty_rows)[100:130] == 1).all()


def test_predict_frame_skips_stops_only_if_baseline_has_them(rows):
    running_rows = rows.assign(**{name: rows[name] + 50 for name in ("s0", "s1", "s2")})
    is_stopped = rows["step"] % 250 >= 180
    stopping_rows = running_rows.copy()
    stopping_rows.loc[is_stopped, ["s0", "s1", "s2"]] = rows / 10
    later_rows = stopping_rows[BASELINE_ROW_COUNT:]
    detector = fit_detector(stopping_rows)
    predictions = detector.predict_frame(later_rows)
    assert (predictions["status"] == "insufficient_data").equals(is_stopped[BASELINE_ROW_COUNT:])
    assert detector.find_events(later_rows) == []
    assert measure_flag_rate(detector, later_rows[:180].assign(s0=later_rows["s0"] + 3)) > 0.95
    assert measure_flag_rate(detector, later_rows[:180].assign(s0=0)) == 1
    assert measure_flag_rate(fit_detector(running_rows), later_rows[180:250]) == 1


def test_predict_frame_scores_rows_with_independently_closed_valves(rows):
    is_open = np.random.default_rng(0).random((len(rows), 3)) < 0.5
    valve_rows = rows.join(pd.DataFrame(is_open).add_prefix("valve"))
    assert (fit_detector(valve_rows).predict_frame(valve_rows)["status"] == "ok").all()


def test_predict_tolerates_drift_of_baseline_but_not_extreme_value():
    rows = simulate_sensors(4000, autocorrelation=0.3)
    drifting_rows = rows.assign(s0=rows["s0"] + rows["step"] / 250)
    detector = fit_detector(drifting_rows)
    later_rows = get_later_rows(drifting_rows)
    assert measure_flag_rate(detector, later_rows) < 0.01
    assert measure_flag_rate(fit_detector(rows), later_rows) > 0.99
    baseline_values = drifting_rows["s0"][:BASELINE_ROW_COUNT]
    extreme_rows = later_rows.assign(s0=rows["s0"] + baseline_values.mean() + 50 * baseline_values.std())
    assert measure_flag_rate(detector, extreme_rows) == 1


@pytest.mark.parametrize("anomaly_indices", [np.arange(0, 1000, 25), np.arange(400, 440)], ids=["spikes", "period"])
def test_fit_screens_anomalies_in_baseline(rows, later_rows, anomaly_indices):
    contaminated_rows = rows.copy()
    contaminated_rows.loc[anomaly_indices, "s0"] += 12
    detector = fit_detector(contaminated_rows)
    assert 40 <= detector.baselines_[None].screened_row_count < 60
    assert measure_flag_rate(detector, later_rows) < 0.01
    assert measure_flag_rate(detector, later_rows.assign(s0=later_rows["s0"] + 3)) > 0.95


def test_predict_handles_missing_values(rows):
    sensors = rows.columns.drop("step")
    incomplete_rows = rows.copy()
    incomplete_rows[sensors] = rows[sensors].mask(np.random.default_rng(0).random(rows[sensors].shape) < 0.15)
    detector = fit_detector(incomplete_rows.assign(empty=np.nan))
    later_rows = get_later_rows(incomplete_rows).assign(s1=np.nan)
    assert measure_flag_rate(detector, later_rows) < 0.01
    assert measure_flag_rate(detector, later_rows.assign(s0=later_rows["s0"] + 3)) > 0.95


def test_predict_frame_abstains_on_row_without_readings(detector, later_rows):
    empty_rows = add_fault(later_rows[:100], "shift", "s0", 0, 100)
    empty_rows.loc[99, detector.features_] = np.nan
    last_row = detector.predict_frame(empty_rows).iloc[-1]
    assert last_row["status"] == "insufficient_data"
    assert np.isnan(last_row["prediction"])
    assert detector.predict(empty_rows)[-1] == 1


@pytest.mark.parametrize("value", [0.0, 80.1])
def test_predict_flags_constant_sensor_only_when_it_changes(rows, value):
    rows = rows.assign(setpoint=value, copy=rows["s0"], note="text")
    detector = fit_detector(rows)
    later_rows = get_later_rows(rows)
    assert measure_flag_rate(detector, later_rows) < 0.01
    (event,) = detector.find_events(later_rows.assign(setpoint=value + 1))
    assert event.sensors[0].feature == "setpoint"
    assert event.sensors[0].expected == pytest.approx(value)


def test_predict_recovers_after_error_code(detector, later_rows):
    corrupt_rows = later_rows[:300].copy()
    corrupt_rows.loc[100, "s0"] = 1e300
    flags = detector.predict(corrupt_rows) == -1
    assert flags[100]
    assert flags[103:].sum() <= 2


class TestModes:
    @pytest.fixture(scope="class")
    @classmethod
    def mode_rows(cls, rows):
        is_second_mode = rows["step"] % 200 >= 100
        return rows.assign(s0=rows["s0"] + 20 * is_second_mode, product=np.where(is_second_mode, "B", "A"))

    @pytest.fixture(scope="class")
    @classmethod
    def mode_detector(cls, mode_rows):
        return fit_detector(mode_rows, mode="product")

    def test_predict_uses_baseline_of_mode(self, mode_rows, mode_detector):
        later_rows = get_later_rows(mode_rows)
        assert measure_flag_rate(mode_detector, later_rows) < 0.01
        assert measure_flag_rate(mode_detector, later_rows[:100].assign(product=" b")) == 1

    def test_predict_frame_flags_only_extreme_rows_of_unseen_mode(self, mode_rows, mode_detector):
        later_rows = get_later_rows(mode_rows)[:2].assign(product="C")
        later_rows.loc[1, "s1"] = 50
        predictions = mode_detector.predict_frame(later_rows)
        assert predictions["status"].tolist() == ["insufficient_data", "ok"]
        assert predictions["flagged"].tolist() == [False, True]

    def test_archive_restores_detector(self, mode_rows, mode_detector):
        later_rows = add_fault(get_later_rows(mode_rows), "shift", "s2", 100, 200)
        expected = mode_detector.predict_frame(later_rows)
        restored = serialization.loads(serialization.dumps(mode_detector))
        pd.testing.assert_frame_equal(restored.predict_frame(later_rows), expected)

    def test_predict_frame_accepts_no_rows(self, mode_rows, mode_detector, detector):
        assert mode_detector.predict_frame(mode_rows[:0]).empty
        assert detector.predict_frame(mode_rows[:0]).empty


@pytest.mark.parametrize(
    ("parameters", "row_count", "message"),
    [
        ({"false_alarm_rate": 0}, 100, "false_alarm_rate must be above 0"),
        ({"time": "steps"}, 100, 'no column "steps"'),
        ({}, 5, "at least 10 numeric values"),
    ],
)
def test_fit_rejects_invalid_input(rows, parameters, row_count, message):
    with pytest.raises(DataError, match=message):
        AnomalyDetector(**parameters).fit(rows[:row_count])
