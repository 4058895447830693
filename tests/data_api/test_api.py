"""The JSON API and the metrics on a loopback server, with a seeded store. A real Prometheus scrapes the metrics."""

import csv
import io
import random
import secrets
import socket
import subprocess
from contextlib import suppress
from http import HTTPStatus
from threading import Thread
from types import SimpleNamespace

import jsonschema
import pytest
import requests
import uvicorn
import yaml
from fastapi import FastAPI
from harness import FILTERS_CONFIG, PARTS_CONFIG, REPOSITORY_ROOT, require_executable, run_server, wait_until
from prometheus_client.parser import text_string_to_metric_families
from store_seeding import AS_OF, add_predictions, add_run, make_forecast, set_filter_alert

from mfg_ops.config import load_config
from mfg_ops.context import PlantContext
from mfg_ops.data_api.app import create_api_app
from mfg_ops.data_api.dependencies import TOKEN_VARIABLE
from mfg_ops.embedded import EmbeddedServices, StateDirectory
from mfg_ops.enums import DagName, Severity, StepState
from mfg_ops.store.repositories.forecasts import save_forecasts

EXAMPLE_DIRECTORY = REPOSITORY_ROOT / "examples/prometheus"
TOKEN = secrets.token_hex(16)
UNUSUAL_UNIT = '=Lüfter "7"\\\n{a,b}'
RUL_DAYS = {UNUSUAL_UNIT: 2.0, "F1": 10.0, "F2": 40.0, "F3": 40.0, "F4": None}
GROUP_CONFIG = FILTERS_CONFIG["filters"]["air"] | {"units": {"F1": {"area": "paint", "asset_id": "4711"}}}
PLANT_CONFIG = PARTS_CONFIG | {"tables": {"parts": {"key": "id", "time": "at"}}, "filters": {"air": GROUP_CONFIG}}
PREDICTIONS_PATH = "v1/models/scrap/predictions"
COMMANDS_BY_PATH = {
    "v1/forecasts": ["filters"],
    "v1/plan": ["plan"],
    "v1/alerts": ["alerts"],
    "v1/models": ["models"],
    PREDICTIONS_PATH: ["predictions", "scrap"],
}
LISTING_PATHS = [*COMMANDS_BY_PATH, "v1/runs"]


@pytest.fixture(scope="module")
def plant(module_plant_harness):
    """The last full nightly run has failed, after a success. A limited run has succeeded, and another is running."""
    harness = module_plant_harness
    harness.write_config(**PLANT_CONFIG)
    with PlantContext(load_config(harness.config_path), harness.services).open_store() as store:
        successful_run = add_run(store, DagName.NIGHTLY, StepState.SUCCESS)
        add_run(store, DagName.NIGHTLY, StepState.FAILED)
        add_run(store, DagName.NIGHTLY, StepState.SUCCESS, is_full_run=False)
        add_run(store, DagName.NIGHTLY, StepState.RUNNING)
        add_run(store, DagName.MONITORING, StepState.FAILED)
        forecasts = [make_forecast(unit, rul_days) for unit, rul_days in RUL_DAYS.items()]
        save_forecasts(store, successful_run.id, [*forecasts, make_forecast("F9", 1.0, group="removed")])
        for unit in (UNUSUAL_UNIT, "F1", "F2"):
            set_filter_alert(store, unit, Severity.CRITICAL)
        set_filter_alert(store, "F3", Severity.WARNING)
        add_predictions(store, row_count=5)
    harness.run_cli("ack", "F1")
    harness.run_cli("silence", "F2", "--for", "1d")
    return SimpleNamespace(harness=harness, last_success_at=successful_run.finished_at)


@pytest.fixture(scope="module")
def server_address(plant):
    """The `host:port` of a server that has the API under the same path as Airflow."""
    harness = plant.harness

    def load_plant():
        config = load_config(harness.config_path)
        services = EmbeddedServices(config, harness.config_path) if config.store else harness.services
        return PlantContext(config, services)

    app = FastAPI()
    app.mount("/plant/api", create_api_app(load_plant))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv(TOKEN_VARIABLE, TOKEN)
        thread = Thread(target=server.run, args=[[listener]])
        thread.start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


@pytest.fixture(scope="module")
def send_request(server_address):
    def send_request(path, method="GET", token=TOKEN, **parameters):
        headers = {} if token is None else {"Authorization": f"Bearer {token}"}
        url = f"http://{server_address}/plant/api/{path}"
        return requests.request(method, url, params=parameters, headers=headers, timeout=60)

    return send_request


@pytest.fixture(scope="module")
def schema(send_request):
    return send_request("openapi.json").json()


@pytest.fixture(scope="module")
def all_paths(schema):
    paths = [path.removeprefix("/").format(model="scrap") for path in schema["paths"]]
    assert {"metrics", *LISTING_PATHS} == set(paths)
    return ["openapi.json", *paths]


class TestAuthentication:
    @pytest.mark.parametrize("token", [None, "", TOKEN[:-1], f"{TOKEN}0", "é" * 32], ids=range(5))
    def test_every_route_rejects_a_wrong_token(self, send_request, all_paths, token):
        assert {send_request(path, token=token).status_code for path in all_paths} == {HTTPStatus.UNAUTHORIZED}

    @pytest.mark.parametrize("token", ["", "short"])
    def test_every_route_is_closed_without_a_valid_server_token(self, send_request, all_paths, monkeypatch, token):
        monkeypatch.setenv(TOKEN_VARIABLE, token)
        assert {send_request(path, token=token).status_code for path in all_paths} == {HTTPStatus.FORBIDDEN}

    @pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
    def test_every_route_is_read_only(self, send_request, all_paths, method):
        assert {send_request(path, method).status_code for path in all_paths} == {HTTPStatus.METHOD_NOT_ALLOWED}


class TestListings:
    @pytest.mark.parametrize(("path", "command"), COMMANDS_BY_PATH.items())
    def test_items_equal_the_json_output_of_the_command(self, plant, send_request, path, command):
        expected_items = plant.harness.get_json(*command)
        assert expected_items
        assert send_request(path).json() == {"items": expected_items, "next_cursor": None}

    @pytest.mark.parametrize("command", [["filters"], ["alerts"], ["alerts", "--history"], ["models"]], ids=" ".join)
    def test_csv_output_has_the_keys_and_the_rows_of_the_json_output(self, plant, command):
        records = plant.harness.get_json(*command)
        header, *rows = csv.reader(io.StringIO(plant.harness.run_cli(*command, "--csv").stdout))
        assert header == list(records[0])
        assert len(rows) == len(records)
        assert not any(cell.startswith("=") for row in rows for cell in row)

    def test_runs_are_newest_first_and_have_the_keys_of_status(self, plant, send_request):
        runs = send_request("v1/runs").json()["items"]
        assert [run["state"] for run in runs] == ["failed", "running", "success", "failed", "success"]
        assert runs[0] == {"id": 5, "pipeline": "watch", **plant.harness.get_json("status")["last_watch"]}

    @pytest.mark.parametrize("path", LISTING_PATHS)
    def test_response_matches_the_schema(self, send_request, schema, path):
        operation = schema["paths"]["/" + path.replace("scrap", "{model}")]["get"]
        page_schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
        page = send_request(path).json()
        jsonschema.validate(page, page_schema | {"components": schema["components"]})

        def resolve_reference(reference):
            return schema["components"]["schemas"][reference["$ref"].rpartition("/")[2]]

        item_schema = resolve_reference(resolve_reference(page_schema)["properties"]["items"]["items"])
        assert set(page["items"][0]) == set(item_schema["properties"])

    @pytest.mark.parametrize("path", LISTING_PATHS)
    def test_pages_of_random_sizes_contain_each_item_once(self, send_request, path):
        rng = random.Random(0)
        items = []
        cursor = None
        while cursor or not items:
            limit = rng.randint(1, 2)
            page = send_request(path, limit=limit, cursor=cursor).json()
            assert 1 <= len(page["items"]) <= limit
            items += page["items"]
            cursor = page["next_cursor"]
        assert items == send_request(path).json()["items"]

    @pytest.mark.parametrize(
        ("path", "parameters", "key", "expected_values"),
        [
            ("v1/forecasts", {"group": "air", "unit": UNUSUAL_UNIT}, "unit", [UNUSUAL_UNIT]),
            ("v1/forecasts", {"unit": "\0"}, "unit", []),
            ("v1/forecasts", {"cursor": "99"}, "unit", []),
            ("v1/plan", {"area": "paint"}, "unit", ["F1"]),
            (PREDICTIONS_PATH, {"result": "flagged"}, "key", ["4", "2"]),
            (PREDICTIONS_PATH, {"since": "2026-12-01T08:00", "before": "2026-12-01T11:00+01:00"}, "key", ["3", "2"]),
            (PREDICTIONS_PATH, {"key": "5"}, "key", ["5"]),
            ("v1/alerts", {"severity": "warning"}, "unit", ["F3"]),
            ("v1/runs", {"pipeline": "night"}, "id", [4, 3, 2, 1]),
        ],
    )
    def test_parameters_select_items(self, send_request, path, parameters, key, expected_values):
        assert [item[key] for item in send_request(path, **parameters).json()["items"]] == expected_values

    @pytest.mark.parametrize(
        ("path", "parameters", "expected_text"),
        [
            ("v1/forecasts", {"limit": 10_001}, "limit: Input should be less than or equal to 10000"),
            ("v1/forecasts", {"group": "aer"}, 'Did you mean "air"?'),
            ("v1/forecasts", {"grop": "air"}, "grop: "),
            ("v1/models/scrab/predictions", {}, 'Did you mean "scrap"?'),
            (PREDICTIONS_PATH, {"cursor": "1"}, "The cursor is invalid"),
            (PREDICTIONS_PATH, {"since": "yesterday"}, "since: "),
            ("v1/runs", {"limit": 101}, "limit: "),
            ("v1/runs", {"cursor": 2**70}, "cursor: "),
        ],
    )
    def test_invalid_parameter_is_named_in_the_error(self, send_request, path, parameters, expected_text):
        response = send_request(path, **parameters)
        assert response.status_code == HTTPStatus.BAD_REQUEST
        assert expected_text in response.json()["detail"]

    @pytest.mark.parametrize(("is_config_valid", "expected_text"), [(True, "cannot connect"), (False, "mfg-ops check")])
    def test_server_fault_has_status_503_and_no_password(self, plant, send_request, is_config_valid, expected_text):
        store_url = f"postgresql://store:hunter2@{plant.harness.services.postgres.address}/store"
        plant.harness.write_config(store=store_url if is_config_valid else [store_url])
        try:
            response = send_request("metrics")
        finally:
            plant.harness.write_config(**PLANT_CONFIG)
        assert response.status_code == HTTPStatus.SERVICE_UNAVAILABLE
        assert expected_text in response.text
        assert "hunter2" not in response.text


class TestMetrics:
    @pytest.fixture(scope="class")
    @classmethod
    def get_values(cls, send_request):
        """A function that returns a metric's values by the value of `key_label`, for the series with `labels`."""
        families = {family.name: family for family in text_string_to_metric_families(send_request("metrics").text)}
        return lambda name, key_label, **labels: {
            sample.labels[key_label]: sample.value
            for sample in families[f"mfg_ops_{name}"].samples
            if labels.items() <= sample.labels.items()
        }

    def test_last_success_ignores_limited_and_failed_runs(self, plant, get_values):
        expected_values = {"night": plant.last_success_at.timestamp(), "watch": 0}
        assert get_values("run_last_success_timestamp_seconds", "pipeline") == expected_values

    def test_steps_are_those_of_the_last_finished_full_run(self, get_values):
        assert get_values("run_success", "pipeline") == {"night": 0, "watch": 0}
        assert get_values("step_success", "step", pipeline="night") == {"filters.air.pull": 0}
        assert get_values("step_duration_seconds", "step", pipeline="night") == {"filters.air.pull": 1.5}

    def test_remaining_life_is_in_seconds_for_configured_groups(self, get_values):
        expected_values = {unit: days * 86_400 for unit, days in RUL_DAYS.items() if days}
        assert get_values("filter_remaining_life_seconds", "unit") == expected_values
        assert get_values("filter_remaining_life_lower_seconds", "unit", area="paint") == {"F1": 5 * 86_400}
        assert get_values("filter_forecast_timestamp_seconds", "group") == {"air": AS_OF.timestamp()}
        expected_counts = {"ok": 4, "warning": 0, "critical": 0, "unknown": 1}
        assert get_values("filter_units", "state", condition="normal") == expected_counts

    def test_unhandled_alerts_exclude_acknowledged_and_silenced_ones(self, get_values):
        assert get_values("open_alerts", "severity", kind="filter_life") == {"info": 0, "warning": 1, "critical": 3}
        assert get_values("unhandled_alerts", "kind", severity="critical")["filter_life"] == 1

    def test_promtool_accepts_the_metrics(self, send_request):
        command = [require_executable("promtool"), "check", "metrics"]
        response = send_request("metrics")
        assert "mfg_ops_open_alerts" in response.text
        subprocess.run(command, input=response.content, check=True)

    @pytest.mark.parametrize("arguments", ["check rules --lint-fatal rules.yml", "test rules rules_test.yml"])
    def test_promtool_accepts_the_example_rules(self, arguments):
        subprocess.run([require_executable("promtool"), *arguments.split()], cwd=EXAMPLE_DIRECTORY, check=True)

    def test_prometheus_scrapes_with_the_example_config_and_fires_a_rule(self, server_address, tmp_path):
        config = yaml.safe_load((EXAMPLE_DIRECTORY / "prometheus.yml").read_text())
        config["global"] = {"evaluation_interval": "1s"}
        config["scrape_configs"][0] |= {"scrape_interval": "2s", "static_configs": [{"targets": [server_address]}]}
        (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
        (tmp_path / "mfg-ops.token").write_text(f"{TOKEN}\n")
        (EXAMPLE_DIRECTORY / "rules.yml").copy_into(tmp_path)
        address = f"127.0.0.1:{StateDirectory(tmp_path / 'ports').get_port('prometheus')}"

        def list_due_units():
            query = 'ALERTS{alertname="MfgOpsFilterDue", alertstate="firing"}'
            with suppress(requests.ConnectionError):
                response = requests.get(f"http://{address}/api/v1/query", params={"query": query}, timeout=30)
                if response.ok:
                    return {series["metric"]["unit"] for series in response.json()["data"]["result"]}
            return None

        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
        with run_server([require_executable("prometheus"), *flags], cwd=tmp_path):
            assert wait_until(list_due_units, timeout_seconds=90) == {UNUSUAL_UNIT, "F1"}
