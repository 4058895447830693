"""The web UI in a real Airflow, over HTTP. tests/demo/test_browser.py tests it in a browser."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from http import HTTPStatus
from urllib.parse import quote_plus

import pytest
from factories import format_day_offset, make_filter_readings, make_parts_frame
from harness import FILTERS_CONFIG, PARTS_CONFIG
from icalendar import Calendar
from web_client import WebClient, run_web_ui
from webhook_server import WebhookServer

from mfg_ops.embedded.airflow import ADMIN_USERNAME, VIEWER_USERNAME

pytestmark = pytest.mark.airflow

MARKUP_UNIT_NAME = '<img src=x onerror="alert(1)">/F1'
MARKUP_COLUMN_NAME = "<i>heat</i>"
MODEL_CONFIG = {"table": "parts", "target": "result", "methods": "lightgbm", "oversampling": "none", "budget": 0.1}
PLANT_CONFIG = FILTERS_CONFIG | {"tables": PARTS_CONFIG["tables"], "models": {"scrap": MODEL_CONFIG}}
TOP_LEVEL_PATHS = ["", "predictions", "filters", "plan", "models", "data", "alerts"]
UNIT_PATH = "filters/air?unit=F2"
ALERTED_UNIT_PATH = f"filters/air?unit={quote_plus(MARKUP_UNIT_NAME)}"
GETTING_STARTED_PATHS = ["", "filters", "models", "models/scrap", "data", "data/parts"]
# Valid fields for every form, so that only authorization can reject a request.
FORM_FIELDS = {"unit": MARKUP_UNIT_NAME, "group": "air", "length": "1d", "version": 2, "reason": "not authorized"}
PASSWORD = "hunter2"
STALE_MESSAGE = "was updated after you opened the page"


@pytest.fixture(scope="module")
def airflow(module_plant_harness):
    with run_web_ui(module_plant_harness) as service:
        yield service


@pytest.fixture(scope="module")
def admin_client(airflow):
    return WebClient(airflow, ADMIN_USERNAME)


@pytest.fixture(scope="module")
def viewer_client(airflow):
    return WebClient(airflow, VIEWER_USERNAME)


@pytest.fixture(scope="module")
def initial_pages(module_plant_harness, admin_client):
    """The overview without a config file, and the pages of a configured plant before its first run."""
    pages = {"no config": admin_client.get_page("")}
    module_plant_harness.write_config(**PLANT_CONFIG)
    return pages | {path: admin_client.get_page(path) for path in GETTING_STARTED_PATHS}


@pytest.fixture(scope="module")
def plant(module_plant_harness, initial_pages):
    """A plant after two nightly runs. The second model version has more features, and awaits review."""
    harness = module_plant_harness
    parts = make_parts_frame(1000, missing_fraction=0.02)
    harness.load_frame("parts", parts.rename(columns={"heat": MARKUP_COLUMN_NAME}))
    harness.load_frame("readings", make_filter_readings({MARKUP_UNIT_NAME: 79, "F2": 19}))
    harness.write_config(**PLANT_CONFIG | {"models": {"scrap": MODEL_CONFIG | {"ignore": ["speed", "power"]}}})
    harness.run_cli("run", "--as-of", format_day_offset(398))
    harness.write_config(**PLANT_CONFIG)
    harness.run_cli("run", "--as-of", format_day_offset(400))
    return harness


@pytest.fixture(scope="module")
def route_paths(plant):
    """The paths of all routes of the application by HTTP method, with valid path parameters."""
    from mfg_ops.web.app import create_app  # Airflow must not be imported before AIRFLOW_HOME is set.

    paths_by_method = {"GET": [], "POST": []}
    for template, operations in create_app().openapi()["paths"].items():
        name = "parts" if template.startswith("/data") else "scrap"
        parameters = {"name": name, "group": "air", "action": "promote", "title": "gap_pattern", "chart_name": "any"}
        path = template.removeprefix("/").format(**parameters)
        for method in operations:
            paths_by_method[method.upper()].append(path)
    assert len(paths_by_method["GET"]) >= 13
    assert len(paths_by_method["POST"]) >= 4
    return paths_by_method


@pytest.fixture(scope="module")
def viewer_pages(viewer_client, route_paths):
    """The body of every GET route, as a viewer receives it. A classifier has no charts of its own kind."""
    paths = [path for path in route_paths["GET"] if "/charts/" not in path]
    return {path: viewer_client.get_page(path, unit=MARKUP_UNIT_NAME) for path in paths}


@pytest.fixture(scope="module")
def csrf_token(plant, admin_client):
    return admin_client.get_csrf_token(UNIT_PATH)


def count_recorded_actions(plant):
    return plant.query_store("SELECT (SELECT count(*) FROM operator_actions), (SELECT count(*) FROM decisions)")


@contextmanager
def use_unreachable_service(plant, config_key, url_template):
    """Point `config_key` at a closed loopback port, with a password in its URL, and restore the config on exit."""
    with WebhookServer() as server:
        authority = f"me:{PASSWORD}@127.0.0.1:{server.server_port}"
    plant.write_config(**PLANT_CONFIG | {config_key: url_template.format(authority)})
    try:
        yield
    finally:
        plant.write_config(**PLANT_CONFIG)


def test_overview_without_config_suggests_init(initial_pages):
    assert "mfg-ops init" in initial_pages["no config"]


@pytest.mark.parametrize("path", GETTING_STARTED_PATHS)
def test_page_before_first_run_suggests_run(initial_pages, path):
    assert "<code>mfg-ops run</code>" in initial_pages[path]


def test_routes_require_login(airflow, route_paths, csrf_token):
    anonymous_client = WebClient(airflow)
    for method, paths in route_paths.items():
        for path in paths:
            response = anonymous_client.send_request(path, method, data=FORM_FIELDS | {"token": csrf_token})
            assert response.status_code == HTTPStatus.UNAUTHORIZED, path


@pytest.mark.parametrize("path", ["docs", "openapi.json"])
def test_app_does_not_serve_api_documentation(airflow, path):
    assert WebClient(airflow).send_request(path).status_code == HTTPStatus.NOT_FOUND


@pytest.mark.parametrize(
    ("client_fixture", "has_token", "headers", "expected_message"),
    [
        pytest.param("viewer_client", True, {}, "requires the permission", id="viewer"),
        pytest.param("admin_client", False, {}, "not submitted from", id="no_token"),
        pytest.param("admin_client", True, {"Sec-Fetch-Site": "same-site"}, "not submitted from", id="other_origin"),
    ],
)
def test_actions_reject_unauthorized_request(
    request, plant, route_paths, csrf_token, client_fixture, has_token, headers, expected_message
):
    client = request.getfixturevalue(client_fixture)
    fields = FORM_FIELDS | {"token": csrf_token} if has_token else FORM_FIELDS
    initial_counts = count_recorded_actions(plant)
    for path in route_paths["POST"]:
        response = client.send_request(path, "POST", data=fields, headers=headers)
        assert response.status_code == HTTPStatus.FORBIDDEN, path
        assert expected_message in response.text, path
    assert count_recorded_actions(plant) == initial_counts


def test_api_token_opens_only_the_data_api(airflow, admin_client):
    token_client = WebClient(airflow)
    token_client.headers["Authorization"] = f"Bearer {airflow.get_api_token()}"
    assert "mfg_ops_open_alerts" in token_client.get_page("api/metrics")
    responses = [
        token_client.send_request("alerts"),
        token_client.get(f"{token_client.airflow_url}/api/v2/dags"),
        admin_client.send_request("api/metrics"),
    ]
    assert {response.status_code for response in responses} <= {HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN}


def test_pages_show_no_forms_to_viewer(viewer_pages):
    assert [path for path, body in viewer_pages.items() if 'method="post"' in body] == []


def test_pages_escape_unit_and_column_names(viewer_pages):
    assert "&lt;img src=x" in viewer_pages["filters"]
    assert "&lt;i&gt;heat" in viewer_pages["data/parts"]
    for path, body in viewer_pages.items():
        if not path.endswith((".ics", ".csv")):  # These formats are plain text.
            assert MARKUP_COLUMN_NAME not in body, path
            assert "<img src=x" not in body, path


def test_pages_reference_no_external_host(viewer_pages):
    for path, body in viewer_pages.items():
        hosts = set(re.findall(r'(?:src|srcset|href)="(?:https?:)?//([^/:"]+)', body))
        assert hosts <= {"127.0.0.1"}, path


def test_pages_link_to_mlflow_without_its_login(plant, viewer_pages):
    mlflow = plant.services.mlflow
    assert f'href="http://{mlflow.address}/#/models/scrap/' in viewer_pages["models/scrap"]
    assert [path for path, body in viewer_pages.items() if mlflow.get_password() in body] == []


@pytest.mark.parametrize(
    "path",
    [
        "filters/air?unit=F9",
        "filters/oil?unit=F2",
        "models/nothing",
        "models/scrap?version=9",
        "data/nothing",
        "data/parts/nothing.svg",
    ],
)
def test_page_of_unknown_name_is_not_found(plant, admin_client, path):
    assert admin_client.send_request(path).status_code == HTTPStatus.NOT_FOUND


def test_fleet_search_lists_only_matching_units(plant, admin_client):
    page = admin_client.get_page("filters", find="f2")
    assert ">F2</a>" in page
    assert "onerror" not in page


def test_calendar_has_replacement_dates(plant, admin_client):
    events = Calendar.from_ical(admin_client.get_page("filters/calendar.ics")).events
    expected_dates = [forecast["replace_by"] for forecast in plant.get_json("filters")]
    assert [str(event["dtstart"].dt) for event in events] == expected_dates


def test_failed_action_shows_error_once(plant, admin_client):
    initial_counts = count_recorded_actions(plant)
    page = admin_client.submit_form(UNIT_PATH, "filters/air/replaced", at="0027-01-05T10:00")
    assert "✕ Replacement time" in page
    assert "✕ Replacement time" not in admin_client.get_page(UNIT_PATH)
    assert count_recorded_actions(plant) == initial_counts


def test_model_page_without_mlflow_shows_card_and_no_forms(plant, admin_client):
    with use_unreachable_service(plant, "mlflow", "http://{}"):
        page = admin_client.get_page("models/scrap", version=2)
    assert "MLflow is unreachable" in page
    assert "Model card of version 2" in page
    assert 'method="post"' not in page
    assert PASSWORD not in page


def test_pages_without_store_are_unavailable_while_airflow_works(plant, admin_client):
    with use_unreachable_service(plant, "store", "postgresql://{}/store"):
        for path in TOP_LEVEL_PATHS:
            response = admin_client.send_request(path)
            assert response.status_code == HTTPStatus.SERVICE_UNAVAILABLE, path
            assert "store: cannot connect" in response.text, path
            assert PASSWORD not in response.text, path
        assert admin_client.get(f"{admin_client.airflow_url}/api/v2/monitor/health").ok


def test_login_link_keeps_requested_page(plant, airflow):
    page = WebClient(airflow).send_request(UNIT_PATH).text
    assert f'login?next={quote_plus(f"/plant/{UNIT_PATH}")}"' in page


def test_silence_shows_its_end_in_plant_time_zone(plant, admin_client):
    plant.write_config(**PLANT_CONFIG | {"timezone": "Pacific/Kiritimati"})
    try:
        admin_client.submit_form(UNIT_PATH, "alerts/silence", length="1d", reason="shutdown")
        pages = [admin_client.get_page(path) for path in ("alerts", "filters", UNIT_PATH)]
        ((until,),) = plant.query_store("SELECT silenced_until FROM operator_actions ORDER BY id DESC LIMIT 1")
        admin_client.submit_form(UNIT_PATH, "alerts/silence")
    finally:
        plant.write_config(**PLANT_CONFIG)
    for page in pages:
        assert f"until {until + timedelta(hours=14):%Y-%m-%d %H:%M}" in page


@pytest.mark.parametrize("path", ["data/parts?key=%00", "data/parts?page=0", f"data/parts?page={10**20}"])
def test_page_rejects_invalid_parameter(plant, admin_client, path):
    assert admin_client.send_request(path).status_code == HTTPStatus.BAD_REQUEST


def test_imputed_cells_are_paginated_without_gaps(plant, admin_client):
    expected_keys = plant.query_store("SELECT key FROM filled_cells ORDER BY key::integer DESC")
    pages = [admin_client.get_page("data/parts", page=number) for number in range(1, len(expected_keys) // 25 + 2)]
    sections = "".join(page.partition('id="imputed-cells"')[2].partition("</section>")[0] for page in pages)
    assert len(pages) > 1
    assert re.findall(r'class="name">(\d+) ', sections) == [key for (key,) in expected_keys]


def test_data_page_shows_failed_sync_of_scoring_run_until_one_succeeds(plant, admin_client):
    plant.query_source("ALTER TABLE parts RENAME TO renamed")
    try:
        plant.run_cli("score", "--as-of", format_day_offset(400.01), expected_exit_code=1)
    finally:
        plant.query_source("ALTER TABLE renamed RENAME TO parts")
    assert "The last sync failed" in admin_client.get_page("data/parts")
    assert "The last scoring run failed" in admin_client.get_page("")
    plant.run_cli("score", "--as-of", format_day_offset(400.02))
    assert "The last sync failed" not in admin_client.get_page("data/parts")


def test_data_page_gives_error_in_unit_of_column(plant, admin_client):
    power = make_parts_frame(1000)["power"]
    section = admin_client.get_page("data/parts").partition(">power</th>")[2]
    shown_error = float(re.search(r"± ([\d.]+)", section)[1])
    assert shown_error == pytest.approx((power - power.median()).abs().mean(), rel=0.3)


class TestRepeatedAndStaleForms:
    """Each test leaves the unit without a silence and a recorded replacement, and version 1 as the champion."""

    def test_concurrent_submissions_record_one_action(self, plant, admin_client):
        fields = admin_client.get_form_fields(UNIT_PATH, "alerts/silence") | {"length": "1d", "reason": "concurrent"}

        def submit_silence(_):
            return admin_client.send_request("alerts/silence", "POST", data=fields).cookies["plant_flash"]

        with ThreadPoolExecutor(4) as executor:
            (flash,) = set(executor.map(submit_silence, range(4)))
        admin_client.submit_form(UNIT_PATH, "alerts/silence")
        assert flash.startswith("success")
        assert plant.query_store("SELECT count(*) FROM operator_actions WHERE reason = 'concurrent'") == [(1,)]

    @pytest.mark.parametrize(
        ("page_path", "action_path"),
        [(UNIT_PATH, "alerts/silence"), (UNIT_PATH, "filters/air/replaced"), (ALERTED_UNIT_PATH, "alerts/ack")],
    )
    def test_stale_unit_form_changes_nothing(self, plant, admin_client, page_path, action_path):
        fields = admin_client.get_form_fields(page_path, action_path) | {"length": "1d"}
        for duration in ("1d", "0"):
            plant.run_cli("silence", fields["unit"], "--for", duration)
        initial_counts = count_recorded_actions(plant)
        assert STALE_MESSAGE in admin_client.post_fields(action_path, fields)
        assert count_recorded_actions(plant) == initial_counts

    def test_repeated_undo_removes_one_replacement(self, plant, admin_client):
        for day in (396, 399):
            plant.run_cli("replaced", "F2", "--at", format_day_offset(day))
        fields = admin_client.get_form_fields(UNIT_PATH, "filters/air/undo")
        pages = [admin_client.post_fields("filters/air/undo", fields | {"page_id": page_id}) for page_id in "aab"]
        remaining_count = plant.query_store("SELECT count(*) FROM replacements")
        admin_client.submit_form(UNIT_PATH, "filters/air/undo")
        assert [STALE_MESSAGE in page for page in pages] == [False, False, True]
        assert remaining_count == [(1,)]

    def test_stale_decision_forms_change_nothing(self, plant, admin_client):
        promotion = admin_client.get_form_fields("models/scrap", "models/scrap/promote") | {"reason": "uses speed"}
        assert "Version 2 of scrap is now the champion" in admin_client.post_fields("models/scrap/promote", promotion)
        rollback = admin_client.get_form_fields("models/scrap", "models/scrap/rollback") | {"reason": "too early"}
        assert "Version 1 of scrap is the champion again" in admin_client.post_fields("models/scrap/rollback", rollback)
        initial_counts = count_recorded_actions(plant)
        pages = [
            admin_client.post_fields(f"models/scrap/{action}", fields | {"page_id": "another tab"})
            for action, fields in {"promote": promotion, "reject": promotion, "rollback": rollback}.items()
        ]
        assert [STALE_MESSAGE in page for page in pages] == [True] * 3
        assert count_recorded_actions(plant) == initial_counts
        assert plant.query_store("SELECT by, reason FROM decisions ORDER BY id DESC LIMIT 1") == [
            ("admin", "too early")
        ]
        assert "Roll back" not in pages[-1]
