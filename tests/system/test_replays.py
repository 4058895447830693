"""Replays of the public plant's history, one run for each day."""

import itertools
import signal
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import yaml
from faults import FaultInjectedRun
from harness import get_received_alerts

END_TIME = pd.Timestamp("2026-12-01 06:00")
# Each entry is a fragment of an MLflow URL, and the number of matching requests after which a run is killed.
KILL_POINTS = (
    ("runs/create", 2),
    ("logged-models", 1),
    ("runs/update", 2),
    ("model-versions/create", 1),
    ("card.html", 1),
    ("registered-models/alias", 1),
)
REPLACEMENT_DETECTION_DELAY = pd.Timedelta(days=3)
MIN_LEAD_DAYS = 7


def load_public_config(shared_directory):
    return yaml.safe_load((shared_directory / "plant/plant.yaml").read_text())


@dataclass
class TrainingReplay:
    """The settings of a replay."""

    model_names: list[str]
    run_count: int


class TestTrainingReplayWithKills:
    """The tables grow from half to all of their rows, and each run is killed once during its MLflow requests."""

    @pytest.fixture(
        scope="class",
        params=[
            pytest.param((6, ["cylinder_bands"]), id="short", marks=pytest.mark.slow),
            pytest.param(
                (30, ["cylinder_bands", "machine_failure", "plate_faults"]), id="30 runs", marks=pytest.mark.slow
            ),
        ],
    )
    @classmethod
    def replay(cls, request, class_plant_harness, shared_directory):
        run_count, model_names = request.param
        harness = class_plant_harness
        harness.reset_data()
        config = load_public_config(shared_directory)
        models = {name: config["models"][name] | {"budget": 0.1, "promotion": "auto"} for name in model_names}
        tables = {model["table"]: config["tables"][model["table"]] | {"impute": "median"} for model in models.values()}
        harness.write_config(tables=tables, models=models, keep_days=99)
        frames = {
            name: pd.read_csv(shared_directory / f"plant/{name}.csv").sample(frac=1, random_state=0) for name in tables
        }

        kill_count = 0
        for run_index, (url_fragment, trigger_count) in zip(range(run_count), itertools.cycle(KILL_POINTS)):
            loaded_fraction = 0.5 + 0.5 * run_index / (run_count - 1)
            for name, frame in frames.items():
                harness.load_frame(name, frame[: round(len(frame) * loaded_fraction)])
            as_of = (END_TIME - pd.Timedelta(days=run_count - run_index)).isoformat()
            if FaultInjectedRun(harness, as_of, "kill", trigger_count, url_fragment).wait_for_exit() == -signal.SIGKILL:
                kill_count += 1
            harness.run_cli("run", "--as-of", as_of)
        # The last kill point is not reached in a run that moves no alias.
        assert kill_count >= run_count * (len(KILL_POINTS) - 1) // len(KILL_POINTS)

        ((decision_count,),) = harness.query_store("SELECT count(*) FROM decisions")
        ((drift_count,),) = harness.query_store("SELECT count(*) FROM alerts WHERE kind IN ('drift', 'live_score')")
        print(f"{kill_count} kills, {decision_count} promotions, {drift_count} drift alerts")
        return TrainingReplay(model_names, run_count)

    @pytest.mark.usefixtures("replay")
    def test_training_rows_never_count_as_new_for_their_version(self, class_plant_harness):
        query = """SELECT DISTINCT coalesce(first_labeled_snapshot_id <= snapshot_id, false)
                   FROM (SELECT model, snapshot_id, unnest(keys) AS key FROM training_sets) AS training_row
                   LEFT JOIN labeled_rows USING (model, key)"""
        assert class_plant_harness.query_store(query) == [(True,)]

    def test_registry_has_one_complete_version_for_each_run(self, replay, class_plant_harness):
        for name in replay.model_names:
            versions = class_plant_harness.mlflow_client.search_model_versions(f"name = '{name}'")
            fingerprints = {version.tags["mfg_ops.fingerprint"] for version in versions}
            assert len(fingerprints) == len(versions) == replay.run_count
            assert all({"verdict", "mfg_ops.placed"} <= set(version.tags) for version in versions)

    def test_registry_has_no_orphaned_run(self, replay, class_plant_harness):
        client = class_plant_harness.mlflow_client
        for name in replay.model_names:
            runs = client.search_runs([client.get_experiment_by_name(f"mfg-ops/{name}").experiment_id])
            versions = client.search_model_versions(f"name = '{name}'")
            assert {run.info.run_id for run in runs} == {version.run_id for version in versions}

    def test_promotion_gives_each_model_a_champion(self, replay, class_plant_harness):
        champions = {model["name"]: model["champion"] for model in class_plant_harness.get_json("models")}
        assert all(champions[name] for name in replay.model_names)


def iter_service_cycles(readings, limit):
    """Yield (unit, readings) for each service cycle. A cycle ends when the signal falls by over half of `limit`."""
    for unit, unit_readings in readings.groupby("filter_id"):
        cycle_numbers = (unit_readings["dp_pa"].diff() < -limit / 2).cumsum()
        for _, cycle in unit_readings.groupby(cycle_numbers):
            yield unit, cycle


@pytest.mark.slow
def test_alert_replay_warns_a_week_ahead_with_few_notifications(plant_harness, shared_directory, webhook):
    group = load_public_config(shared_directory)["filters"]["dust"]
    readings_path = shared_directory / "plant/filter_readings.csv"
    plant_harness.write_config(filters={"dust": group}, alerts={"to": [webhook.url]})
    plant_harness.run_cli("load", readings_path, "--table", "filter_readings")
    run_times = pd.date_range(end=END_TIME, periods=365)
    received = []
    for run_index, as_of in enumerate(run_times):
        command = "run" if run_index % 30 == 0 else "watch"
        plant_harness.run_cli(command, "--as-of", as_of.isoformat())
        received += [(as_of, *heading.split(" ", 1)) for heading in get_received_alerts(webhook)]
        webhook.messages.clear()
    notifications = pd.DataFrame(received, columns=["at", "status", "unit"])
    events = pd.DataFrame(
        plant_harness.query_store("SELECT at AT TIME ZONE 'UTC', unit, kind, event FROM alert_history"),
        columns=["at", "unit", "kind", "event"],
    )
    # The readings have several real freezes, so the sensor alerts have a limit of their own.
    sensor_alert_count = len(events.query("kind != 'filter_life' and event == 'raised'"))
    life_events = events.query("kind == 'filter_life' and event != 'reminder'")
    notifications = notifications.merge(life_events[["at", "unit"]].drop_duplicates())

    # The ground truth comes from the file alone, and not from the product's replacement detection.
    lead_days = []
    notification_counts = []
    for unit, cycle in iter_service_cycles(pd.read_csv(readings_path, parse_dates=["measured_at"]), group["limit"]):
        start, end = cycle["measured_at"].iloc[[0, -1]] + REPLACEMENT_DETECTION_DELAY
        cycle_notifications = notifications[(notifications["unit"] == unit) & notifications["at"].between(start, end)]
        notification_counts.append(((life_events["unit"] == unit) & life_events["at"].between(start, end)).sum())
        limit_reached_at = cycle["measured_at"][cycle["dp_pa"] >= group["limit"]].min()
        if run_times[MIN_LEAD_DAYS] <= limit_reached_at <= END_TIME:
            first_alert_at = cycle_notifications["at"][cycle_notifications["status"] != "RESOLVED"].min()
            lead_days.append((limit_reached_at - first_alert_at) / pd.Timedelta(days=1))
    print(f"{len(lead_days)} filters; lead days (min, median, max): {np.quantile(lead_days, [0, 0.5, 1]).round()}")
    print(f"service cycles by notification count: {np.bincount(notification_counts)}")
    print(f"{sensor_alert_count} alerts on sensors and leaks")
    assert sensor_alert_count <= events["unit"].nunique()
    assert np.mean(np.array(lead_days) >= MIN_LEAD_DAYS) >= 0.98
    assert max(notification_counts) <= 3
