"""After any fault in a nightly or scoring run, one rerun produces the same state as a run without faults."""

import random
import signal
from collections import Counter
from functools import partial

import pytest
from factories import format_day_offset, make_filter_readings, make_parts_frame, make_sample_frame
from faults import FaultInjectedRun
from harness import FILTERS_CONFIG, get_received_alerts
from webhook_server import EventServer

# This budget admits only the mandatory trials. With a larger one, the wall clock skips trials on a loaded machine.
MINIMAL_BUDGET_SECONDS = 0.01
MODEL_CONFIG = {
    "table": "parts",
    "target": "result",
    "methods": "lightgbm",
    "budget": MINIMAL_BUDGET_SECONDS,
    "promotion": "auto",
}
SAMPLE_MODEL_CONFIGS = {
    "strength": {
        "kind": "regression",
        "table": "samples",
        "target": "strength",
        "label_delay": "1d",
        "spec": {"min": 37},
        "budget": MINIMAL_BUDGET_SECONDS,
        "promotion": "auto",
    },
    "process": {"kind": "anomaly", "table": "samples", "ignore": ["strength"], "promotion": "auto"},
}
PREDICTION_ALERT_KINDS = "'out_of_spec', 'anomaly', 'defect_rate'"
# The champion scores the new rows even if training fails, so these faults can add rows to SCORING_HISTORY_QUERIES.
STEP_FAILURE_FAULTS = {"postgres", "mlflow", "disk"}
SCORING_HISTORY_QUERIES = [
    "SELECT model, key, version, prediction, value, flagged FROM predictions ORDER BY 1, 2, 3, 4, 5",
    f"SELECT at, unit, kind, event FROM alert_history WHERE kind IN ({PREDICTION_ALERT_KINDS}) ORDER BY 1, 2, 3, 4",
]
# These texts quote the predictions, so they too can differ after such a fault.
PREDICTION_ALERT_TEXT_QUERY = (
    f"SELECT at, unit, event, text FROM alert_history WHERE kind IN ({PREDICTION_ALERT_KINDS}) ORDER BY 1, 2, 3, 4"
)
STATE_QUERIES = [
    *SCORING_HISTORY_QUERIES,
    PREDICTION_ALERT_TEXT_QUERY,
    "SELECT * FROM mfg_ops_filled.parts ORDER BY id",
    "SELECT table_name, as_of, row_count FROM snapshots ORDER BY 1, id",
    "SELECT key, feature_hash FROM labeled_rows ORDER BY 1, 2",
    "SELECT unit, day, series FROM reading_days ORDER BY 1, 2",
    "SELECT * FROM forecasts ORDER BY as_of, unit",
    "SELECT model, fingerprint, keys FROM training_sets ORDER BY 1, 2",
    "SELECT model, key, version, prediction, value, flagged FROM predictions WHERE is_current ORDER BY 1, 2",
    "SELECT model, action, version, by, is_applied FROM decisions ORDER BY 1, id",
    f"""SELECT at, unit, event, text FROM alert_history
        WHERE kind NOT IN ('failed_step', {PREDICTION_ALERT_KINDS}) ORDER BY 1, 2, 3""",
    "SELECT unit, kind FROM alerts WHERE resolved_at IS NULL ORDER BY 1, 2",
]
MAX_MLFLOW_TRIGGER_COUNT = 20
SCORING_KILL_COUNT = 10


@pytest.fixture
def event_server():
    with EventServer() as server:
        yield server


def iter_run_times(harness, webhook, event_server, run_count, has_all_kinds):
    """Reset the plant. Then, for each run, change the source and yield the run's as-of time."""
    harness.reset_data()
    webhook.messages.clear()
    event_server.messages.clear()
    tables = {"parts": {"key": "id", "impute": "median"}}
    models = {"scrap": MODEL_CONFIG}
    if has_all_kinds:
        tables["samples"] = {"key": "id", "time": "time", "impute": "median"}
        models |= SAMPLE_MODEL_CONFIGS
    harness.write_config(
        tables=tables, models=models, **FILTERS_CONFIG, alerts={"to": [webhook.url, event_server.entry]}
    )
    if has_all_kinds:
        harness.load_frame("samples", make_sample_frame(1_200, end_day=600, seed=0))
    harness.load_frame("readings", make_filter_readings({"F1": 29, "F2": 69, "F3": 5}, days=600))
    for run_index in range(run_count):
        row_count = 240 if run_index == 0 else 60
        harness.load_frame("parts", make_parts_frame(row_count, seed=10 * run_index, missing_fraction=0.03))
        harness.query_source("UPDATE parts SET heat = heat + 1 WHERE id = %s", run_index)
        harness.query_source("DELETE FROM parts WHERE id = %s", 99 - run_index)
        yield format_day_offset(400 + 15 * run_index)


def capture_state(harness):
    """Return the content of the store and of MLflow, without ids and wall-clock times."""
    client = harness.mlflow_client
    versions = [
        (version.name, int(version.version), version.tags["mfg_ops.fingerprint"], version.description.split("[Open")[0])
        for version in client.search_model_versions()
    ]
    mlflow_runs = client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])
    return {
        **{query: harness.query_store(query) for query in STATE_QUERIES},
        "versions": sorted(versions),
        "aliases": [(model["champion"], model["challenger"]) for model in harness.get_json("models")],
        "runs": sorted((run.info.run_name.partition("-")[0], run.info.status) for run in mlflow_runs),
    }


def get_filter_alerts(webhook):
    return [heading for heading in get_received_alerts(webhook) if " F" in heading]


def list_distinct_filter_events(event_server):
    """Return the filter events in order, without the repeats that a receiver can recognize by their `webhook-id`."""
    messages_by_id = {}
    for message in event_server.messages:
        assert messages_by_id.setdefault(message["id"], message) == message
    return [
        (message["type"], message["timestamp"], message["data"] | {"alert_id": None, "alert_uuid": None})
        for message in messages_by_id.values()
        if message["data"]["group"]
    ]


def kill_run(harness, as_of, max_trigger_count, rng, command="run"):
    """Kill a run at a random request. If the run ends before that request, repeat it with an earlier one."""
    while True:
        run = FaultInjectedRun(harness, as_of, "kill", rng.randint(1, max_trigger_count), command=command)
        exit_code = run.wait_for_exit()
        if exit_code != 0:
            assert exit_code == -signal.SIGKILL
            return
        max_trigger_count = run.request_count


def inject_faults(harness, as_of, faults, request_count, rng):
    """Start one run for each of `faults`. `request_count` is the number of requests of a run without faults."""
    for fault_number, fault in enumerate(faults, start=1):
        match fault:
            case "concurrent":
                runs = [FaultInjectedRun(harness, as_of), FaultInjectedRun(harness, as_of)]
                assert [run.wait_for_exit() for run in runs] == [0, 0]
            case "kill":
                kill_run(harness, as_of, request_count * fault_number // len(faults), rng)
            case "webhook":  # The kill follows the server's response and precedes the record of the delivery.
                run = FaultInjectedRun(harness, as_of, "kill", 1, EventServer.URL_PATH)
                assert run.wait_for_exit() == -signal.SIGKILL
            case "mlflow":
                # Only MLflow's requests are counted, because a server that dies before the first one is restarted.
                trigger_count = rng.randint(1, MAX_MLFLOW_TRIGGER_COUNT)
                run = FaultInjectedRun(harness, as_of, fault, trigger_count, "/api/")
                assert run.wait_for_exit() == 1, (fault, trigger_count)
            case _:
                trigger_count = rng.randint(1, request_count * 2 // 3)
                run = FaultInjectedRun(harness, as_of, fault, trigger_count)
                assert run.wait_for_exit() == 1, (fault, trigger_count)
                if fault == "disk":
                    harness.run_cli("down")  # The restarted services have no file size limit.


@pytest.mark.parametrize(
    ("faults_by_run", "has_all_kinds"),
    [
        pytest.param([["webhook", "kill"], ["postgres", "kill", "concurrent"]], False, id="short"),
        pytest.param(
            [["webhook"]] + [["kill"] * 10] * 5 + [["concurrent"], ["postgres"], ["mlflow"], ["disk"]] * 2,
            True,
            id="50 kills",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_rerun_after_faults_matches_run_without_faults(
    plant_harness, webhook, event_server, faults_by_run, has_all_kinds
):
    iter_runs = partial(iter_run_times, plant_harness, webhook, event_server, len(faults_by_run), has_all_kinds)
    expected_states = []
    request_counts = []
    for as_of in iter_runs():
        run = FaultInjectedRun(plant_harness, as_of)
        assert run.wait_for_exit() == 0
        expected_states.append(capture_state(plant_harness))
        request_counts.append(run.request_count)
    expected_alerts = get_filter_alerts(webhook)
    expected_events = list_distinct_filter_events(event_server)

    rng = random.Random(0)
    has_step_failed = False
    for run_index, as_of in enumerate(iter_runs()):
        inject_faults(plant_harness, as_of, faults_by_run[run_index], request_counts[run_index], rng)
        assert FaultInjectedRun(plant_harness, as_of).wait_for_exit() == 0
        state = capture_state(plant_harness)
        expected_state = expected_states[run_index]
        has_step_failed |= not STEP_FAILURE_FAULTS.isdisjoint(faults_by_run[run_index])
        if has_step_failed:
            del state[PREDICTION_ALERT_TEXT_QUERY], expected_state[PREDICTION_ALERT_TEXT_QUERY]
            for query in SCORING_HISTORY_QUERIES:
                assert set(state.pop(query)) >= set(expected_state.pop(query))
        assert state == expected_state

    # Delivery is at least once: a kill may repeat a notification, but no occurrence may be lost.
    received_alerts = get_filter_alerts(webhook)
    assert set(received_alerts) == set(expected_alerts)
    assert Counter(received_alerts) >= Counter(expected_alerts)
    print(f"{len(expected_alerts)} filter notifications, {len(received_alerts) - len(expected_alerts)} repeated")

    assert expected_events
    assert list_distinct_filter_events(event_server) == expected_events
    repeat_count = len(event_server.messages) - len({message["id"] for message in event_server.messages})
    assert repeat_count > 0
    print(f"{len(expected_events)} filter events, {len(event_server.messages)} requests, {repeat_count} repeated")


@pytest.mark.slow
def test_rerun_after_killed_scoring_runs_matches_run_without_faults(plant_harness, webhook, event_server):
    def iter_scoring_times():
        run_times = iter_run_times(plant_harness, webhook, event_server, run_count=3, has_all_kinds=True)
        assert FaultInjectedRun(plant_harness, next(run_times)).wait_for_exit() == 0
        yield from run_times

    expected_states = []
    for as_of in iter_scoring_times():
        run = FaultInjectedRun(plant_harness, as_of, command="score")
        assert run.wait_for_exit() == 0
        expected_states.append((run.request_count, capture_state(plant_harness)))
    assert expected_states[0][1] != expected_states[1][1]

    rng = random.Random(0)
    for as_of, (request_count, expected_state) in zip(iter_scoring_times(), expected_states, strict=True):
        for kill_number in range(1, SCORING_KILL_COUNT + 1):
            kill_run(plant_harness, as_of, request_count * kill_number // SCORING_KILL_COUNT, rng, "score")
        assert FaultInjectedRun(plant_harness, as_of, command="score").wait_for_exit() == 0
        assert capture_state(plant_harness) == expected_state
