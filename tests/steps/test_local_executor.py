"""In `mfg-ops run`, a failure affects only the steps that depend on the failed step."""

import sys

import psutil
import pytest
from factories import format_day_offset, make_filter_readings, make_parts_frame
from harness import FILTERS_CONFIG, PARTS_CONFIG, get_received_alerts, run_server, wait_until

TABLES_CONFIG = {"parts": {"key": "id"}, "other": {"key": "id"}}


@pytest.mark.parametrize(
    ("breaking_statement", "expected_message"),
    [
        ("DROP TABLE parts", 'the source has no table "parts"'),
        ("ALTER TABLE parts RENAME result TO results", 'has no column "result". Did you mean "results"?'),
        ("UPDATE parts SET id = 1 WHERE id = 2", "2 row(s) of table parts have the same id, 1"),
        ("UPDATE parts SET id = NULL WHERE id = 2", "1 row(s) of table parts have no id"),
    ],
    ids=["missing table", "missing column", "duplicate key", "null key"],
)
def test_run_pipeline_fails_only_steps_of_invalid_table(plant_harness, webhook, breaking_statement, expected_message):
    plant_harness.write_config(
        **FILTERS_CONFIG, tables=TABLES_CONFIG, models=PARTS_CONFIG["models"], alerts={"to": [webhook.url]}
    )
    plant_harness.load_frame("parts", make_parts_frame())
    plant_harness.load_frame("other", make_parts_frame(60, missing_fraction=0.05))
    plant_harness.load_frame("readings", make_filter_readings({"F1": 90, "F2": 10}))
    plant_harness.query_source(breaking_statement)

    result = plant_harness.run_cli("run", "--as-of", format_day_offset(400), expected_exit_code=1)

    steps = plant_harness.get_steps()
    assert expected_message in result.stderr
    assert expected_message in steps["tables.parts.pull"]["message"]
    assert {name: step["state"] for name, step in steps.items() if step["state"] != "success"} == {
        "tables.parts.pull": "failed",
        "tables.parts.fill": "blocked",
        "models.scrap.train": "blocked",
        "models.scrap.score": "blocked",
    }
    assert plant_harness.get_json("status")["last_run"]["state"] == "failed"
    assert any("F1" in message["message"] for message in webhook.messages)


def test_run_pipeline_executes_only_selected_resource(plant_harness):
    plant_harness.write_config(tables=TABLES_CONFIG)
    plant_harness.load_frame("other", make_parts_frame(30))
    plant_harness.run_cli("run", "--only", "other")
    assert list(plant_harness.get_steps()) == ["tables.other.pull", "tables.other.fill", "alert"]


def test_run_pipeline_fails_only_step_of_killed_worker(plant_harness, webhook):
    plant_harness.write_config(**PARTS_CONFIG, **FILTERS_CONFIG, alerts={"to": [webhook.url]})
    plant_harness.load_frame("parts", make_parts_frame())
    plant_harness.load_frame("readings", make_filter_readings({"F1": 90}, days=90))
    plant_harness.run_cli("status")  # This creates the store's tables, which the test polls.
    command = [sys.executable, "-m", "mfg_ops", "run", "--as-of", format_day_offset(90)]
    variables = {"OMP_NUM_THREADS": "2", "MFG_OPS_HOME": str(plant_harness.services.home.path)}
    training_query = "SELECT 1 FROM run_steps WHERE step LIKE '%.train' AND state = 'running'"

    with run_server(command, variables, cwd=plant_harness.directory) as process:
        wait_until(lambda: plant_harness.query_store(training_query))
        for fork_server in psutil.Process(process.pid).children():
            for worker in fork_server.children():
                worker.kill()
        assert process.wait(timeout=200) == 1

    assert {"CRITICAL F1", "WARNING models.scrap.train"} <= set(get_received_alerts(webhook))
    assert plant_harness.get_steps()["models.scrap.score"]["state"] == "success"
