"""The as-of time of a run, and the recording of step failures."""

from datetime import UTC, datetime

import pytest
from airflow.sdk.exceptions import AirflowTaskTimeout
from alert_servers import find_unused_port
from factories import format_day_offset, make_parts_frame
from harness import PARTS_CONFIG

from mfg_ops.config import PlantConfig
from mfg_ops.embedded import open_plant
from mfg_ops.enums import DagName
from mfg_ops.errors import UsageError
from mfg_ops.steps.plan import build_plan
from mfg_ops.steps.runner import execute_step, parse_as_of, start_run

SEOUL_CONFIG = PlantConfig(timezone="Asia/Seoul")


@pytest.mark.parametrize("as_of", ["2025-01-02T09:00", "2025-01-02T00:00Z"])
def test_parse_as_of_uses_plant_time_zone_unless_offset_is_given(as_of):
    assert parse_as_of(SEOUL_CONFIG, as_of) == datetime(2025, 1, 2, tzinfo=UTC)


@pytest.mark.parametrize(
    ("as_of", "expected_message"),
    [
        ("2999-01-01", "in the future"),
        ("9999-12-31T23:00-12:00", "in the future"),
        ("soon", "not a time"),
        ("0001-01-01", "before the year 1"),
    ],
)
def test_parse_as_of_rejects_invalid_time(as_of, expected_message):
    with pytest.raises(UsageError, match=f"^--at: .*{expected_message}"):
        parse_as_of(SEOUL_CONFIG, as_of, "--at")


def test_start_run_rejects_as_of_before_last_run(plant_harness):
    plant_harness.write_config(tables={"parts": {"key": "id"}})
    plant_harness.load_frame("parts", make_parts_frame(30))
    plant_harness.run_cli("run", "--as-of", format_day_offset(5))
    result = plant_harness.run_cli("run", "--as-of", format_day_offset(4), expected_exit_code=2)
    assert "only moves forward" in result.stderr


def test_run_excludes_rows_after_as_of_in_plant_time_zone(plant_harness):
    plant_harness.write_config(timezone="Asia/Seoul", tables={"lab": {"key": "id", "time": "at"}})
    plant_harness.query_source("CREATE TABLE lab (id int, at timestamp)")
    plant_harness.query_source("INSERT INTO lab VALUES (1, '2025-01-02 08:00'), (2, '2025-01-02 10:00'), (3, NULL)")
    plant_harness.run_cli("run", "--as-of", "2025-01-02T00:00Z")
    assert plant_harness.run_cli("export", "lab").csv["id"].tolist() == [1, 3]


@pytest.mark.parametrize(("service", "scheme"), [("source", "postgresql"), ("store", "postgresql"), ("mlflow", "http")])
def test_execute_step_redacts_password_of_unreachable_service(plant_harness, service, scheme):
    plant_harness.write_config(**PARTS_CONFIG)
    plant_harness.load_frame("parts", make_parts_frame())
    unreachable_url = f"{scheme}://me:hunter2@127.0.0.1:{find_unused_port()}/plant"
    plant_harness.write_config(**PARTS_CONFIG, **{service: unreachable_url})

    result = plant_harness.run_cli("run", expected_exit_code=1)
    status_result = plant_harness.run_cli("status", expected_exit_code=None)

    assert f"{service}: " in result.stderr
    assert "hunter2" not in result.stdout + result.stderr + status_result.stdout


def test_execute_step_reports_task_timeout(plant_harness, webhook, monkeypatch):
    def raise_timeout(context):
        raise AirflowTaskTimeout

    plant_harness.write_config(tables=PARTS_CONFIG["tables"], alerts={"to": [webhook.url]})
    monkeypatch.setattr("mfg_ops.steps.sync_table.sync_table", raise_timeout)
    with open_plant(plant_harness.config_path) as plant:
        steps = build_plan(plant.config, DagName.NIGHTLY)
        run = start_run(plant, DagName.NIGHTLY, "test", format_day_offset(1), steps)
        with pytest.raises(AirflowTaskTimeout):
            execute_step(plant, run, steps[0])
        execute_step(plant, run, steps[-1])
    (message,) = webhook.messages
    assert "the timeout of this step is 1800 s" in message["message"]
    assert "memory" not in message["message"]
