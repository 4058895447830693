"""`keep_days` limits the age of the embedded services' logs and of Airflow's run records."""

import os
import stat
import time

import psycopg2
import pytest
import yaml
from factories import make_parts_frame
from harness import PARTS_CONFIG, execute_sql, run_command, wait_until

from mfg_ops.config import load_config
from mfg_ops.embedded import EmbeddedServices, StateDirectory
from mfg_ops.embedded.retention import apply_log_retention

SECONDS_PER_DAY = 86400


def set_age(path, age_days):
    modification_time = time.time() - age_days * SECONDS_PER_DAY
    os.utime(path, (modification_time, modification_time))


def test_command_rotates_the_log_of_a_running_service(plant_harness):
    plant_harness.write_config(keep_days=5)
    log_path = plant_harness.services.postgres.daemons[0].log_path
    with pytest.raises(psycopg2.Error):
        plant_harness.query_source("TABLE before_rotation")
    (plant_harness.services.home.path / "run/retention-logs.date").write_text("2000-01-01")
    plant_harness.run_cli("status", expected_exit_code=None)
    with pytest.raises(psycopg2.Error):
        plant_harness.query_source("TABLE after_rotation")
    plant_harness.run_cli("status", expected_exit_code=None)  # A second command on the same day does not rotate.

    rotated_path = max(log_path.parent.glob("postgres.log.*"))
    assert "before_rotation" in rotated_path.read_text()
    assert stat.S_IMODE(rotated_path.stat().st_mode) == 0o600
    assert "after_rotation" in log_path.read_text()
    assert "before_rotation" not in log_path.read_text()
    assert "\0" not in log_path.read_text()


def test_log_retention_deletes_only_service_logs_older_than_keep_days(tmp_path):
    home = StateDirectory(tmp_path)
    log_directory = home.ensure_directory("logs")
    for name, age_days in {"mlflow.log.old": 6, "mlflow.log.recent": 4, "stopped.log": 6}.items():
        (log_directory / name).write_text("line\n")
        set_age(log_directory / name, age_days)
    apply_log_retention(home, keep_days=5)
    assert [path.name for path in log_directory.iterdir() if path.read_text()] == ["mlflow.log.recent"]


def test_log_retention_deletes_old_task_logs_and_their_empty_directories(tmp_path):
    home = StateDirectory(tmp_path)
    home.ensure_directory("logs")
    task_log_directory = home.ensure_directory("airflow") / "logs"
    for name in ("dag/old/1.log", "dag/retried/1.log", "dag/retried/2.log"):
        (task_log_directory / name).parent.mkdir(parents=True, exist_ok=True)
        (task_log_directory / name).touch()
    for path in task_log_directory.rglob("*"):
        set_age(path, 4 if path.name == "2.log" else 6)
    apply_log_retention(home, keep_days=5)
    assert sorted(path.name for path in task_log_directory.rglob("*")) == ["2.log", "dag", "retried"]


@pytest.mark.airflow
@pytest.mark.slow
class TestNightlyDagRun:
    """The embedded Airflow runs the nightly DAG once, with `keep_days: 5` and runs that are 4 and 6 days old."""

    @pytest.fixture(scope="class")
    @classmethod
    def services(cls, class_plant_harness):
        class_plant_harness.load_frame("parts", make_parts_frame(50, missing_fraction=0.05))
        directory = class_plant_harness.directory / "my plant"
        directory.mkdir()
        config = {name: class_plant_harness.services.get_url(name) for name in ("source", "store", "mlflow")}
        config |= {"tables": PARTS_CONFIG["tables"], "schedule": None, "keep_days": 5}
        config_path = directory / "plant.yaml"
        config_path.write_text(yaml.safe_dump(config))
        services = EmbeddedServices(load_config(config_path), config_path, StateDirectory(directory / ".mfg-ops"))
        try:
            assert "Log in to Airflow as admin" in run_command(directory, "up").stdout
            for age_days in (4, 6):
                execute_sql(
                    services.postgres.get_url("airflow"),
                    "INSERT INTO dag_run (dag_id, run_id, run_type, state, run_after, start_date, log_template_id) "
                    "SELECT 'mfg_ops_night', %s, 'manual', 'success', at, at, (SELECT max(id) FROM log_template) "
                    "FROM (SELECT now() - make_interval(days => %s) AS at) AS past",
                    f"aged_{age_days}",
                    age_days,
                )
            client = services.airflow.create_client()
            run_path = client.trigger_dag("mfg_ops_night")
            assert wait_until(lambda: client.get_final_state(run_path)) == "success"
            yield services
        finally:
            services.stop_all()

    def test_run_retention_deletes_runs_older_than_keep_days(self, services):
        query = "SELECT run_id FROM dag_run WHERE run_id ~ '^aged'"
        assert execute_sql(services.postgres.get_url("airflow"), query) == [("aged_4",)]

    def test_run_retention_creates_no_archive_tables(self, services):
        query = "SELECT tablename FROM pg_tables WHERE tablename ~ '^_airflow_deleted'"
        assert execute_sql(services.postgres.get_url("airflow"), query) == []

    @pytest.mark.parametrize(
        ("task_id", "expected_message"), [("alert", "Starting step alert"), ("tables.parts.fill", "Imputing table")]
    )
    def test_task_log_contains_the_info_records_of_module_loggers(self, services, task_id, expected_message):
        (log_path,) = services.airflow.directory.glob(f"logs/*/*/task_id={task_id}/*.log")
        assert expected_message in log_path.read_text()
