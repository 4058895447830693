"""Two pumps that share a table, through five nightly runs."""

import re
from dataclasses import dataclass

import pandas as pd
import pytest
from sensor_simulator import simulate_sensors

from mfg_ops.embedded import open_plant
from mfg_ops.services.models import find_model_chart, find_model_details

START_TIME = pd.Timestamp("2026-03-01")
SAMPLING_INTERVAL = pd.Timedelta(minutes=10)
TABLES_CONFIG = {"samples": {"key": ["pump", "at"], "time": "at", "impute": "median", "missing": [-999]}}
MODEL_CONFIG = {"kind": "anomaly", "table": "samples", "mode": "pump"}


@dataclass
class RunState:
    champion: int
    alert_events: list
    alert_texts: list


def simulate_pumps():
    """Pump A has a fault from step 550 to 700. Pump B has a spike at step 790, and a new level from step 900."""
    pumps = []
    for seed, name in enumerate("AB"):
        rows = simulate_sensors(1100, sensor_count=3, autocorrelation=0.3, seed=seed)
        rows[["s0", "s1", "s2"]] += 100 * (seed + 1)
        pumps.append(rows.assign(pump=name, at=START_TIME + rows["step"] * SAMPLING_INTERVAL))
    pumps[0].loc[550:699, "s1"] += 50
    pumps[0].loc[500, "s0"] = -999
    pumps[1].loc[790, "s2"] += 50
    pumps[1].loc[900:, "s0"] += 10
    return pd.concat(pumps, ignore_index=True)


@pytest.fixture(scope="module")
def harness(module_plant_harness):
    return module_plant_harness


@pytest.fixture(scope="module")
def states(harness):
    """The champion, and the notifications of the `anomaly` alert that each run added."""
    rows = simulate_pumps()
    new_normal = {"baseline": {"start": str(START_TIME + 900 * SAMPLING_INTERVAL)}}
    runs = {
        "normal": (400, {}),
        "fault": (620, {}),
        "fault continues": (680, {}),
        "spike and new level": (980, {}),
        "new normal": (1100, new_normal),
    }
    states = {}
    notification_count = 0
    for name, (step_count, settings) in runs.items():
        harness.write_config(tables=TABLES_CONFIG, models={"pumps": MODEL_CONFIG | settings})
        harness.load_frame("samples", rows[rows["step"] < step_count].drop(columns="step"), "--replace")
        harness.run_cli("run", "--as-of", (START_TIME + step_count * SAMPLING_INTERVAL).isoformat())
        history = harness.query_store("SELECT event, text FROM alert_history WHERE kind = 'anomaly' ORDER BY id")
        added = history[notification_count:]
        notification_count = len(history)
        (status,) = harness.get_json("models")
        states[name] = RunState(status["champion"], [event for event, _ in added], [text for _, text in added])
    return states


def test_run_promotes_first_version_without_alert(states):
    assert states["normal"] == RunState(1, [], [])


def test_run_alerts_on_fault_although_it_retrains(states):
    state = states["fault"]
    assert state.champion == 2
    assert state.alert_events == ["raised"]
    pattern = r'Anomaly in pump "a" since 2026-03-04 19:40.*: s1 is ([\d.]+), expected ([\d.]+)\.'
    match = re.match(pattern, state.alert_texts[0])
    assert float(match[1]) == pytest.approx(150, abs=4)
    assert float(match[2]) == pytest.approx(100, abs=3)


def test_run_sends_no_second_notification_for_same_event(states):
    assert states["fault continues"] == RunState(2, [], [])


def test_run_raises_one_alert_for_each_new_event(states):
    state = states["spike and new level"]
    assert state.alert_events == ["resolved", "raised", "resolved", "raised"]
    assert re.match(r'Anomaly in pump "b" .*2026-03-06 11:40.*: s2 changed abruptly to 25', state.alert_texts[1])
    assert re.match(r'Anomaly in pump "b" since 2026-03-07 06:00.*: s0 is 2.*baseline\.start', state.alert_texts[3])


def test_run_accepts_new_normal_from_baseline_start(states):
    assert states["new normal"].champion > states["spike and new level"].champion
    assert states["new normal"].alert_events == ["resolved"]


def test_predict_flags_extreme_reading_with_reason(harness, states):
    rows = simulate_pumps().iloc[[1098, 1099]].drop(columns="step")
    rows.loc[1099, "s2"] = 150
    path = harness.directory / "new.csv"
    rows.to_csv(path, index=False)
    output = harness.run_cli("predict", "pumps", path).csv
    assert output["status"].tolist() == ["ok", "ok"]
    assert output["flagged"].tolist() == [False, True]
    assert output["reasons"][1].startswith("s2 is 150, expected")


def test_model_page_has_events_and_control_chart(harness, states):
    with open_plant(harness.config_path) as plant:
        page_data = find_model_details(plant, "pumps", None).page_data
        svg = find_model_chart(plant, "pumps", "control", 9).decode()
        assert find_model_chart(plant, "pumps", "other", 9) is None
    assert any(event["sensors"][0]["text"].startswith("s1 is 15") for event in page_data["events"])
    assert ">Limit<" in svg
    assert ">Event<" in svg
