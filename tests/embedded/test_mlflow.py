"""The embedded MLflow requires a login, and its password is sent to no other server."""

import logging
import os
import subprocess
import sys
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests
from factories import make_parts_frame
from harness import PARTS_CONFIG
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from mfg_ops.config import PlantConfig
from mfg_ops.embedded import EmbeddedServices, StateDirectory
from mfg_ops.errors import ServiceError
from mfg_ops.registry.client import open_registry
from mfg_ops.registry.settings import EMBEDDED_PASSWORD_PREFIX

ALIAS_PATH = "/api/2.0/mlflow/registered-models/alias"


@pytest.fixture
def other_server():
    """A loopback server that returns status 404 and records each request's Authorization header."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.authorizations.append(self.headers["Authorization"])
            self.send_error(HTTPStatus.NOT_FOUND)

        def do_POST(self):
            self.do_GET()

        def log_message(self, *_):
            """Disable the access log."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.authorizations = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def export_login(plant_harness, monkeypatch):
    """Set the MLflow variables that `mfg-ops env` prints."""
    for name, value in plant_harness.get_json("env").items():
        if name.startswith("MLFLOW_"):
            monkeypatch.setenv(name, value)


def test_alias_update_requires_the_login_that_env_prints(plant_harness):
    client = plant_harness.mlflow_client
    client.create_registered_model("scrap")
    run_info = client.create_run("0").info
    client.create_model_version("scrap", run_info.artifact_uri, run_info.run_id)
    variables = plant_harness.get_json("env")
    url = variables["MLFLOW_TRACKING_URI"] + ALIAS_PATH
    body = {"name": "scrap", "alias": "champion", "version": "1"}
    for credentials in (None, ("admin", "wrong password")):
        assert requests.post(url, json=body, auth=credentials, timeout=30).status_code == HTTPStatus.UNAUTHORIZED
    assert client.get_registered_model("scrap").aliases == {}
    credentials = (variables["MLFLOW_TRACKING_USERNAME"], variables["MLFLOW_TRACKING_PASSWORD"])
    assert requests.post(url, json=body, auth=credentials, timeout=30).status_code == HTTPStatus.OK


def test_get_url_without_starting_includes_the_login(embedded_services):
    assert requests.get(embedded_services.get_url_without_starting("mlflow"), timeout=30).status_code == HTTPStatus.OK


def test_env_exports_no_login_for_a_configured_server(plant_harness, other_server):
    plant_harness.write_config(mlflow=other_server.url)
    assert [name for name in plant_harness.get_json("env") if name.startswith("MLFLOW_")] == ["MLFLOW_TRACKING_URI"]


def test_run_ignores_the_settings_for_another_server(plant_harness, other_server, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login other password other\n")
    variables = {
        "MLFLOW_TRACKING_URI": other_server.url,
        "MLFLOW_REGISTRY_URI": other_server.url,
        "MLFLOW_TRACKING_USERNAME": "other",
        "MLFLOW_TRACKING_PASSWORD": "other",
        "MLFLOW_TRACKING_TOKEN": "other",
        "MLFLOW_TRACKING_AUTH": "kubernetes",
        "MLFLOW_TRACKING_AWS_SIGV4": "true",
        "MLFLOW_TRACKING_CLIENT_CERT_PATH": str(tmp_path / "missing.pem"),
        "MLFLOW_WORKSPACE": "other",
        "NETRC": str(tmp_path / "netrc"),
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    plant_harness.write_config(**PARTS_CONFIG)
    plant_harness.load_frame("parts", make_parts_frame())
    plant_harness.run_cli("run")
    assert plant_harness.get_json("models")[0]["champion"] == 1
    assert other_server.authorizations == []
    assert {name: os.environ[name] for name in variables} == variables


def test_run_writes_the_password_to_neither_its_output_nor_mlflow(plant_harness):
    model_config = PARTS_CONFIG["models"]["scrap"] | {"methods": "lightgbm", "oversampling": "none", "budget": 0.1}
    plant_harness.write_config(tables=PARTS_CONFIG["tables"], models={"scrap": model_config})
    plant_harness.load_frame("parts", make_parts_frame())
    result = plant_harness.run_cli("run")
    postgres = plant_harness.services.postgres
    dump = subprocess.check_output([postgres.get_bin_directory() / "pg_dump", postgres.get_url("mlflow")], text=True)
    assert "scrap" in dump
    assert plant_harness.services.mlflow.get_password() not in result.stdout + result.stderr + dump


def test_exported_password_is_not_sent_to_a_configured_server(plant_harness, other_server, monkeypatch):
    export_login(plant_harness, monkeypatch)
    plant_harness.write_config(mlflow=other_server.url)
    plant_harness.run_cli("check", expected_exit_code=None)
    assert set(other_server.authorizations) == {None}


def test_user_password_is_sent_to_a_configured_server(plant_harness, other_server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "me")
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "pw")
    plant_harness.write_config(mlflow=other_server.url)
    plant_harness.run_cli("check", expected_exit_code=None)
    assert set(other_server.authorizations) == {"Basic bWU6cHc="}


def test_env_unsets_an_exported_password_for_a_configured_server(plant_harness, other_server, monkeypatch):
    export_login(plant_harness, monkeypatch)
    plant_harness.write_config(mlflow=other_server.url)
    assert "unset MLFLOW_TRACKING_USERNAME MLFLOW_TRACKING_PASSWORD" in plant_harness.run_cli("env").stdout


def test_env_keeps_the_user_password_for_a_configured_server(plant_harness, other_server, monkeypatch):
    export_login(plant_harness, monkeypatch)
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "user password")
    plant_harness.write_config(mlflow=other_server.url)
    assert "unset" not in plant_harness.run_cli("env").stdout


def test_open_registry_sends_no_password_to_an_external_artifact_location(plant_harness, other_server, monkeypatch):
    export_login(plant_harness, monkeypatch)
    with pytest.raises(ServiceError), open_registry(plant_harness.services.get_url("mlflow")):
        get_artifact_repository(f"{other_server.url}/api/2.0/mlflow-artifacts/artifacts/model").list_artifacts()
    assert set(other_server.authorizations) == {None}


def test_open_registry_omits_the_password_from_a_connection_error(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    address = f"127.0.0.1:{StateDirectory(tmp_path).get_port('unused')}"
    url = f"http://admin:{EMBEDDED_PASSWORD_PREFIX}hunter2@{address}"
    with pytest.raises(ServiceError, match=address) as error_info, open_registry(url) as registry:
        registry.get_aliases("scrap")
    assert "hunter2" not in str(error_info.value)


def test_open_registry_restores_the_settings_when_the_last_one_closes(embedded_services, monkeypatch):
    monkeypatch.delenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", raising=False)
    url = embedded_services.get_url("mlflow")
    original_environment = dict(os.environ)
    original_log_level = logging.getLogger("mlflow").level
    first_context = open_registry(url)
    first_context.__enter__()
    with open_registry(url) as second_registry:
        first_context.__exit__(None, None, None)
        assert os.environ["MLFLOW_HTTP_REQUEST_MAX_RETRIES"] == "2"
        assert second_registry.get_aliases("missing") == {}
    assert dict(os.environ) == original_environment
    assert logging.getLogger("mlflow").level == original_log_level


@pytest.mark.slow
def test_up_restarts_a_server_that_runs_without_a_login(project_directory, monkeypatch):
    home = StateDirectory(project_directory / ".mfg-ops")
    with EmbeddedServices(PlantConfig(), project_directory / "plant.yaml", home) as services:
        server = services.mlflow
        command = [sys.executable, "-m", "mlflow", "server", f"--port={home.get_port('mlflow')}", "--workers=1"]
        environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        server.daemons[0].start([*command, "--backend-store-uri=sqlite:///old.db"], cwd=home.path, env=environment)
        server.wait_until_healthy()
        assert requests.get(f"http://{server.address}", timeout=30).status_code == HTTPStatus.OK
        monkeypatch.setattr(services, "list_servers", lambda: [server])  # Airflow takes half a minute to start.
        services.start_persistent()
        assert requests.get(f"http://{server.address}", timeout=30).status_code == HTTPStatus.UNAUTHORIZED
        assert requests.get(services.get_url("mlflow"), timeout=30).status_code == HTTPStatus.OK


def test_commands_start_stopped_mlflow_only_to_write(plant_harness):
    plant_harness.write_config(**PARTS_CONFIG)
    parts = make_parts_frame(600)
    plant_harness.load_frame("parts", parts[:590])
    plant_harness.run_cli("run")
    parts.to_csv(plant_harness.directory / "parts.csv", index=False)
    name = next(iter(PARTS_CONFIG["models"]))
    commands = [("models", "--json"), ("predict", name, plant_harness.directory / "parts.csv")]
    expected_outputs = [plant_harness.run_cli(*command).stdout for command in commands]

    server = plant_harness.services.mlflow
    server.stop()
    try:
        assert [plant_harness.run_cli(*command).stdout for command in commands] == expected_outputs
        assert "nothing new since version 1" in plant_harness.run_cli("run").stderr
        assert not server.is_running()
    finally:
        plant_harness.load_frame("parts", parts)
        plant_harness.run_cli("run")
    assert server.is_running()
    assert plant_harness.get_json("models")[0]["latest"] == 2
