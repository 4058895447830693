"""Tests of the deployment files. Compose resolves docker-compose.yml, and its services run as local processes."""

import re
import stat
import subprocess
from http import HTTPStatus
from types import SimpleNamespace

import psycopg2.errors
import pytest
import requests
import yaml
from harness import (
    REPOSITORY_ROOT,
    build_environment,
    execute_sql,
    kill_process_tree,
    require_executable,
    run_command,
    wait_until,
)
from topology import ComposeProcessRunner, resolve_compose_services
from webhook_server import WebhookServer

from mfg_ops.data_api.dependencies import MIN_TOKEN_LENGTH
from mfg_ops.embedded.airflow_client import AirflowClient
from mfg_ops.store.migrate import open_store

AS_OF = "2026-12-01T06:00"
WORKER_NAMES = ("worker#1", "worker#2")
RESULT_QUERIES = {
    "filled_cells": 'SELECT table_name, key, "column", value FROM filled_cells ORDER BY 1, 2, 3',
    "training_sets": "SELECT model, fingerprint, keys FROM training_sets ORDER BY 1",
    "predictions": "SELECT model, key, version, prediction, value FROM predictions ORDER BY 1, 2",
    "decisions": "SELECT model, action, version FROM decisions ORDER BY 1",
    "forecasts": "SELECT * FROM forecasts ORDER BY unit",
    "alert_history": "SELECT unit, event, text FROM alert_history ORDER BY 1",
}


def test_compose_has_no_default_secrets():
    command = [require_executable("docker-compose"), "--env-file=/dev/null", "config"]
    process = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True)
    assert process.returncode != 0
    assert "run docker/make-secrets" in process.stderr


def test_make_secrets_writes_a_private_file(tmp_path):
    resolve_compose_services(tmp_path)
    assert stat.S_IMODE((tmp_path / "secrets").stat().st_mode) == 0o600


def test_make_secrets_keeps_existing_values(tmp_path):
    resolve_compose_services(tmp_path)
    original_text = (tmp_path / "secrets").read_text()
    resolve_compose_services(tmp_path)
    assert (tmp_path / "secrets").read_text() == original_text


def test_compose_publishes_ports_only_on_loopback(tmp_path):
    services = resolve_compose_services(tmp_path).values()
    assert {port["host_ip"] for service in services for port in service.get("ports", ())} == {"127.0.0.1"}


def test_compose_has_a_health_check_for_every_server(tmp_path):
    services = resolve_compose_services(tmp_path)
    assert {name for name, service in services.items() if "healthcheck" not in service} == {"migrate", "demo"}


def test_compose_pins_every_image_version(tmp_path):
    images = [service["image"] for service in resolve_compose_services(tmp_path).values()]
    assert [image for image in images if not re.search(r":(local|\d+\.\d+)", image)] == []


def test_compose_passes_no_secret_on_a_command_line(tmp_path):
    services = resolve_compose_services(tmp_path).values()
    commands = str([(service["command"], service.get("healthcheck")) for service in services])
    assignments = (tmp_path / "secrets").read_text().split()
    assert assignments
    assert [assignment for assignment in assignments if assignment.partition("=")[2] in commands] == []


def test_compose_builds_the_image_in_one_service(tmp_path):
    assert [name for name, service in resolve_compose_services(tmp_path).items() if "build" in service] == ["mlflow"]


def test_compose_passes_the_public_url_to_airflow(tmp_path):
    services = resolve_compose_services(tmp_path, AIRFLOW_PUBLIC_URL="https://airflow.example")
    assert services["api-server"]["environment"]["AIRFLOW__API__BASE_URL"] == "https://airflow.example"


@pytest.mark.slow
def test_compose_mlflow_accepts_only_the_configured_public_url(tmp_path):
    with ComposeProcessRunner(tmp_path, MLFLOW_PUBLIC_URL="https://MLflow.example:443/") as runner:
        runner.start_services("mlflow")
        environment = runner.get_environment("api-server")

        def get_search_status(host, origin):
            return requests.post(
                f"{environment['MFG_OPS_DEFAULT_MLFLOW']}/ajax-api/2.0/mlflow/experiments/search",
                json={"max_results": 1},
                headers={"Host": host, "Origin": origin},
                auth=("admin", environment["MLFLOW_TRACKING_PASSWORD"]),
                timeout=30,
            ).status_code

        assert get_search_status("mlflow.example", "https://mlflow.example") == HTTPStatus.OK
        assert get_search_status("other.example", "https://mlflow.example") == HTTPStatus.FORBIDDEN
        assert get_search_status("mlflow.example", "https://other.example") == HTTPStatus.FORBIDDEN


def test_compose_passes_the_api_token_only_to_the_api_server(tmp_path):
    services = resolve_compose_services(tmp_path)
    tokens = {name: service["environment"].get("MFG_OPS_API_TOKEN") for name, service in services.items()}
    assert [name for name, token in tokens.items() if token] == ["api-server"]
    assert len(tokens["api-server"]) >= MIN_TOKEN_LENGTH


def test_compose_reader_role_can_select_only_documented_relations(tmp_path):
    with ComposeProcessRunner(tmp_path) as runner:
        runner.start_services("postgres")
        with open_store(runner.get_environment("api-server")["MFG_OPS_DEFAULT_STORE"]):
            password = runner.get_environment("postgres")["READER_DB_PASSWORD"]
        reader_url = f"postgresql://mfg_ops_reader_store:{password}@127.0.0.1:{runner.ports['postgres']}/store"
        assert execute_sql(reader_url, "SELECT count(*) FROM mfg_ops.latest_forecasts") == [(0,)]
        with pytest.raises(psycopg2.errors.InsufficientPrivilege):
            execute_sql(reader_url, "SELECT count(*) FROM mfg_ops.champions")


def test_dockerfile_passes_hadolint():
    command = [require_executable("hadolint"), REPOSITORY_ROOT / "docker/Dockerfile"]
    subprocess.run(command, env=build_environment(), check=True)


def build_public_config(shared_directory):
    """Return the public plant's config with two forecast partitions, and with a model of each kind."""
    config = yaml.safe_load((shared_directory / "plant/plant.yaml").read_text())
    config["filters"]["dust"]["readings_per_task"] = 60_000
    config["models"]["strength"] = {"kind": "regression", "table": "concrete_lab", "target": "strength_mpa"}
    config["models"]["machine"] = {"kind": "anomaly", "table": "machine_cycles", "ignore": ["failed"]}
    return config


def load_public_tables(plant_harness, shared_directory):
    for csv_path in shared_directory.glob("plant/*.csv"):
        plant_harness.run_cli("load", csv_path, "--table", csv_path.stem)


def query_compose_store(environment, statement):
    return execute_sql(environment["MFG_OPS_DEFAULT_STORE"], f"SET search_path = mfg_ops; {statement}")


def kill_training_worker(runner):
    """Wait until both workers have executed a step, and then kill one while it trains a model."""
    environment = runner.get_environment("api-server")

    def get_logged_task_ids(worker_name):
        log_directories = (runner.directory / worker_name).glob("logs/*/*/task_id=*")
        return {path.name.removeprefix("task_id=") for path in log_directories}

    def has_started_step(worker_name):
        task_ids = get_logged_task_ids(worker_name)
        return len(task_ids) > 1 or any(task_id.endswith(".pull") for task_id in task_ids)

    def find_training_worker():
        query = "SELECT step FROM run_steps WHERE state = 'running' AND step LIKE '%.train'"
        running_steps = {step_name for (step_name,) in query_compose_store(environment, query)}
        return next((name for name in WORKER_NAMES if running_steps & get_logged_task_ids(name)), None)

    wait_until(lambda: all(map(has_started_step, WORKER_NAMES)))
    kill_process_tree(runner.processes[wait_until(find_training_worker)].pid)


@pytest.mark.airflow
@pytest.mark.slow
class TestCeleryRun:
    """Two Celery workers run the public plant, one is killed, and the results are compared with `mfg-ops run`."""

    @pytest.fixture(scope="class")
    @classmethod
    def celery_run(cls, class_plant_harness, shared_directory, tmp_path_factory):
        require_executable("redis-server")
        harness = class_plant_harness
        harness.write_config(**build_public_config(shared_directory))
        directory = tmp_path_factory.mktemp("compose")
        harness.config_path.copy_into(directory)
        with (
            pytest.MonkeyPatch.context() as monkeypatch,
            WebhookServer() as local_webhook,
            WebhookServer() as compose_webhook,
            ComposeProcessRunner(directory, LOST_TASK_SECONDS="20", QUEUED_TASK_SECONDS="90") as runner,
        ):
            monkeypatch.setenv("OPS_ALERT_URL", local_webhook.url)
            load_public_tables(harness, shared_directory)
            harness.run_cli("run", "--as-of", AS_OF)

            monkeypatch.setenv("OPS_ALERT_URL", compose_webhook.url)
            runner.start_services(*WORKER_NAMES, "scheduler", "dag-processor")
            environment = runner.get_environment("api-server")
            with monkeypatch.context() as source_patch:
                source_patch.setenv("MFG_OPS_DEFAULT_SOURCE", environment["MFG_OPS_DEFAULT_SOURCE"])
                load_public_tables(harness, shared_directory)

            airflow_url = f"http://127.0.0.1:{runner.ports['api-server']}"
            client = AirflowClient(airflow_url, "admin", environment["AIRFLOW_ADMIN_PASSWORD"])
            run_path = client.trigger_dag("mfg_ops_night", as_of=AS_OF)
            kill_training_worker(runner)
            assert wait_until(lambda: client.get_final_state(run_path), timeout_seconds=900) == "success"
            yield SimpleNamespace(
                harness=harness,
                directory=directory,
                environment=environment,
                task_instances=client.send_request("GET", f"{run_path}/taskInstances")["task_instances"],
                local_messages=local_webhook.messages,
                compose_messages=compose_webhook.messages,
            )

    def test_scheduler_retries_the_killed_training_task(self, celery_run):
        assert any(task["try_number"] > 1 for task in celery_run.task_instances if task["task_id"].endswith(".train"))

    def test_forecast_runs_as_two_mapped_tasks(self, celery_run):
        states = [task["state"] for task in celery_run.task_instances if task["task_id"].endswith("forecast_part")]
        assert states == ["success", "success"]

    @pytest.mark.parametrize("table_name", RESULT_QUERIES)
    def test_store_matches_the_local_run(self, celery_run, table_name):
        expected_rows = celery_run.harness.query_store(RESULT_QUERIES[table_name])
        assert expected_rows
        assert query_compose_store(celery_run.environment, RESULT_QUERIES[table_name]) == expected_rows

    def test_notifications_match_the_local_run(self, celery_run):
        assert celery_run.local_messages
        assert celery_run.compose_messages == celery_run.local_messages

    def test_registered_models_match_the_local_run(self, celery_run):
        result = run_command(celery_run.directory / "scheduler", "models", "--json", **celery_run.environment)
        assert result.json == celery_run.harness.get_json("models")

    def test_mlflow_requires_a_login(self, celery_run):
        response = requests.get(celery_run.environment["MFG_OPS_DEFAULT_MLFLOW"], timeout=30)
        assert response.status_code == HTTPStatus.UNAUTHORIZED
