"""Signed webhook events and routing, with a real store. `EventServer` verifies every request that it receives."""

import json
import random
from datetime import UTC, datetime, timedelta
from http import HTTPStatus

import pytest
from alert_servers import find_unused_port, serve_http
from harness import FILTERS_CONFIG, get_received_alerts
from jsonschema import Draft202012Validator
from webhook_server import PAYLOAD_SCHEMA, SIGNING_SECRET, EventServer, WebhookServer, create_channel

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.alerts import transport, webhook_channel, webhook_delivery
from mfg_ops.alerts.channels import build_channels
from mfg_ops.alerts.delivery import deliver_notifications
from mfg_ops.alerts.rules import CheckResult
from mfg_ops.alerts.state import add_due_reminders, update_alerts
from mfg_ops.config import RemindersConfig
from mfg_ops.config.loader import validate_config
from mfg_ops.enums import AlertKind, OperatorAction, Severity
from mfg_ops.errors import ServiceError, UsageError
from mfg_ops.store.migrate import open_store
from mfg_ops.store.repositories import alerts

NOW = datetime(2026, 1, 6, 5, 30, tzinfo=UTC)
WARNING = Severity.WARNING
CRITICAL = Severity.CRITICAL
GROUP_CONFIG = FILTERS_CONFIG["filters"]["air"]
FILTER_GROUPS = {
    "air": GROUP_CONFIG | {"units": {"F1": {"area": "paint", "asset_id": "4711"}, "F2": {"area": "press"}}},
    "oil": GROUP_CONFIG | {"units": {"O1": {"area": "paint"}}},
}


@pytest.fixture(autouse=True)
def retry_without_delay(monkeypatch):
    monkeypatch.setattr(transport, "RETRY_DELAYS_SECONDS", (0,) * len(transport.RETRY_DELAYS_SECONDS))


@pytest.fixture
def store(module_plant_harness):
    """A store with no alerts, whose sequences start at 1."""
    with open_store(module_plant_harness.services.get_url("store")) as store:
        clear_alerts(store)
        yield store


@pytest.fixture
def server():
    with EventServer() as server:
        yield server


def clear_alerts(store):
    store.execute("TRUNCATE alerts, operator_actions, webhook_cursors, failing_channels RESTART IDENTITY CASCADE")


def set_alert(store, unit, severity, *, group="air", kind=AlertKind.FILTER_LIFE, text="Text."):
    """Raise or update an alert, or resolve it if `severity` is None."""
    update_alerts(store, [CheckResult(AlertSubject(unit, group), kind, severity, text)], NOW)


def deliver_events(store, *entries, now=NOW):
    config = validate_config({"filters": FILTER_GROUPS, "alerts": {"to": list(entries)}}, "plant.yaml")
    return deliver_notifications(store, build_channels(config), now)


def test_payload_schema_is_valid():
    Draft202012Validator.check_schema(PAYLOAD_SCHEMA)


def test_webhook_gets_each_event_of_an_outage_in_order_with_stable_ids(store, server):
    deliver_events(store, server.entry)
    server.get_status = lambda payload: HTTPStatus.BAD_GATEWAY
    for unit, severity in [("F1", WARNING), ("F2", WARNING), ("F1", CRITICAL), ("F1", None)]:
        set_alert(store, unit, severity)
        with pytest.raises(ServiceError, match=r"alerts.to.0 \(HTTP status 502\)"):
            deliver_events(store, server.entry)
    (failed_request,) = set(server.requests)

    server.get_status = lambda payload: HTTPStatus.OK
    add_due_reminders(store, RemindersConfig(), NOW + timedelta(days=7))
    assert [deliver_events(store, server.entry) for _ in range(2)] == [5, 0]
    assert server.list_events() == [
        "raised F1 warning",
        "raised F2 warning",
        "escalated F1 critical",
        "resolved F1 critical",
        "reminded F2 warning",
    ]
    assert server.requests[-5] == failed_request
    assert len({message["id"] for message in server.messages}) == 5
    assert server.messages[0]["timestamp"] == "2026-01-06T05:30:00Z"


def test_ids_differ_between_stores_with_equal_sequence_values(store, server):
    for _ in range(2):
        clear_alerts(store)
        set_alert(store, "F1", WARNING)
        deliver_events(store, server.entry)
    first, second = server.messages
    assert first["data"]["alert_id"] == second["data"]["alert_id"]
    assert first["data"]["alert_uuid"] != second["data"]["alert_uuid"]
    assert first["id"] != second["id"]


def test_new_webhook_gets_open_alerts_and_no_history(store, server):
    for unit, severity in [("F1", WARNING), ("F1", None), ("F2", WARNING), ("F2", CRITICAL), ("F2", WARNING)]:
        set_alert(store, unit, severity)
    deliver_events(store, server.entry)
    assert server.list_events() == ["raised F2 warning"]


def test_rejected_event_blocks_only_its_unit(store, server):
    deliver_events(store, server.entry)
    for unit, severity in [("F1", WARNING), ("F1", CRITICAL), ("F2", WARNING)]:
        set_alert(store, unit, severity)
    server.get_status = lambda payload: 422 if payload["data"]["unit"] == "F1" else 200
    with pytest.raises(ServiceError, match="HTTP status 422 for F1"):
        deliver_events(store, server.entry)
    assert len(server.requests) == 2
    server.get_status = lambda payload: 200
    deliver_events(store, server.entry)
    assert server.list_events() == ["raised F2 warning", "raised F1 warning", "escalated F1 critical"]


def test_delivery_continues_in_next_run_after_deadline(store, server, monkeypatch):
    monkeypatch.setattr(webhook_delivery, "MAX_DELIVERY_SECONDS", 0)
    set_alert(store, "F1", WARNING)
    set_alert(store, "F2", WARNING)
    assert [deliver_events(store, server.entry) for _ in range(3)] == [1, 1, 0]


def test_silent_resolution_reaches_only_webhooks(store, server, webhook):
    for severity in (WARNING, None):
        set_alert(store, "scrap", severity, group=None, kind=AlertKind.DRIFT, text="Drift." if severity else "")
        deliver_events(store, server.entry, webhook.url)
    assert server.list_events() == ["raised scrap warning", "resolved scrap warning"]
    assert get_received_alerts(webhook) == ["WARNING scrap"]
    assert [event.event for event in alerts.list_alert_events(store)] == ["raised"]


def test_escalation_during_silence_is_sent_when_it_ends(store, server):
    set_alert(store, "F1", WARNING)
    deliver_events(store, server.entry)
    until = NOW + timedelta(hours=1)
    alerts.record_operator_action(store, AlertSubject("F1", "air"), NOW, OperatorAction.SILENCE, "ann", "", until)
    set_alert(store, "F1", CRITICAL)
    assert deliver_events(store, server.entry) == 0
    add_due_reminders(store, RemindersConfig(), until)
    deliver_events(store, server.entry, now=until)
    assert server.list_events() == ["raised F1 warning", "escalated F1 critical"]


@pytest.mark.parametrize(
    ("routes", "expected_units"),
    [
        ([{}], {"F1", "F2", "F3", "O1", "night"}),
        ([{"areas": "paint"}], {"F1", "O1"}),
        ([{"groups": ["air"]}], {"F1", "F2", "F3"}),
        ([{"groups": ["air"], "areas": ["paint", "press"], "severity": "critical"}], {"F2"}),
        ([{"kinds": ["quiet_sensor", "missing_night"]}], {"F3", "night"}),
        ([{"groups": "oil"}, {"severity": "critical"}], {"F2", "O1", "night"}),
    ],
)
def test_route_selects_alerts_for_both_channel_types(store, server, webhook, routes, expected_units):
    set_alert(store, "F1", WARNING)
    set_alert(store, "F2", CRITICAL)
    set_alert(store, "F3", WARNING, kind=AlertKind.STALE_SENSOR)
    set_alert(store, "O1", WARNING, group="oil")
    set_alert(store, "night", CRITICAL, group=None, kind=AlertKind.MISSING_NIGHTLY_RUN)
    deliver_events(store, *(address | route for route in routes for address in (server.entry, {"url": webhook.url})))
    assert sorted(message["data"]["unit"] for message in server.messages) == sorted(expected_units)
    assert sorted(heading.split()[1] for heading in get_received_alerts(webhook)) == sorted(expected_units)


def test_critical_route_gets_escalation_and_resolution_after_downgrade(store, server, webhook):
    route = {"areas": ["paint"], "severity": "critical"}
    for severity in (WARNING, CRITICAL, WARNING, None):
        set_alert(store, "F1", severity)
        set_alert(store, "F2", severity)
        deliver_events(store, server.entry | route, {"url": webhook.url} | route)
    assert server.list_events() == ["raised F1 critical", "resolved F1 warning"]
    assert get_received_alerts(webhook) == ["CRITICAL F1", "RESOLVED F1"]


def test_resolution_reaches_channel_whose_route_has_changed(store, server):
    with WebhookServer() as webhook:
        for severity, area in [(WARNING, "paint"), (None, "press")]:
            set_alert(store, "F1", severity)
            deliver_events(store, server.entry | {"areas": area}, {"url": webhook.url, "areas": area})
    assert server.list_events() == ["raised F1 warning", "resolved F1 warning"]
    assert get_received_alerts(webhook) == ["WARNING F1", "RESOLVED F1"]


@pytest.mark.parametrize("seed", range(3))
def test_receiver_state_equals_open_alerts_after_random_changes_and_failures(store, server, seed):
    rng = random.Random(seed)
    deliver_events(store, server.entry)
    server.get_status = lambda payload: rng.choice([200, 200, 422, 500, 500])
    for _ in range(40):
        set_alert(store, f"F{rng.randrange(3)}", rng.choice([WARNING, CRITICAL, None]), text=rng.choice(["", "Text."]))
        if rng.random() < 0.3:
            try:
                deliver_events(store, server.entry)
            except ServiceError:
                continue
    server.get_status = lambda payload: 200
    deliver_events(store, server.entry)

    open_ids = set()
    for message in server.messages:
        alert_id = int(message["data"]["alert_id"])
        assert (alert_id not in open_ids) == (message["type"] == "alert.raised")
        if message["type"] == "alert.resolved":
            open_ids.remove(alert_id)
        else:
            open_ids.add(alert_id)
    assert open_ids == {alert.id for alert in alerts.list_open_alerts(store)}
    expected_ids = [row.event_id for row in store.fetch_all("SELECT event_id::text FROM notifications")]
    assert sorted(message["id"] for message in server.messages) == sorted(expected_ids)


def test_request_has_a_signature_for_each_secret_of_its_url(store, server):
    set_alert(store, "F1", WARNING)
    assert deliver_events(store, server.entry | {"secret": "whsec_" + "A" * 32}, server.entry) == 1


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_redirect_is_a_failure_and_is_not_followed(status):
    with serve_http(lambda path, body: status) as (address, received_requests):
        failure = create_channel({"webhook": f"http://{address}/hook", "secret": SIGNING_SECRET}).send_event("1", "{}")
    assert failure.description == f"HTTP status {status}; redirects are not followed"
    assert received_requests == [("/hook", "{}")]


def test_event_is_not_retried_in_same_run_after_timeout(monkeypatch):
    monkeypatch.setattr(webhook_channel, "TIMEOUT_SECONDS", 0.3)
    with serve_http(delay_seconds=60) as (address, received_requests):
        failure = create_channel({"webhook": f"http://{address}", "secret": SIGNING_SECRET}).deliver_event("1", "{}")
    assert failure.description == "no response: ReadTimeout"
    assert len(received_requests) == 1


def test_secrets_appear_in_no_log_error_or_table(store, server, caplog):
    caplog.set_level("DEBUG")
    set_alert(store, "F1", WARNING)
    unreachable_entry = server.entry | {"webhook": f"http://me:hunter2@127.0.0.1:{find_unused_port()}/t0ken"}
    with pytest.raises(ServiceError, match=r"alerts.to.1 \(no response: ConnectionError\)") as error_info:
        deliver_events(store, server.entry, unreachable_entry)
    assert len(server.messages) == 1
    store_content = store.fetch_value("SELECT schema_to_xml('mfg_ops', true, false, '')::text AS content")
    for secret in ("hunter2", "t0ken", SIGNING_SECRET.removeprefix("whsec_")):
        assert secret not in str(error_info.getrepr(style="native")) + caplog.text + store_content


@pytest.mark.parametrize(
    ("entry", "expected_message"),
    [
        ({"webhook": "http://127.0.0.1/t0ken"}, '"webhook" and "secret" must be set together'),
        ({"url": "json://127.0.0.1/t0ken", "secret": SIGNING_SECRET}, '"webhook" and "secret" must be set together'),
        ({"areas": ["paint"]}, 'set either "url"'),
        ({"webhook": "json://127.0.0.1/t0ken", "secret": SIGNING_SECRET}, "webhook: expected https://"),
        ({"webhook": "http://127.0.0.1", "secret": "whsec_t0ken"}, "secret: expected whsec_ followed by"),
        ({"webhook": "http://127.0.0.1", "secret": "a long t0ken, but not in base64"}, "secret: expected whsec_"),
        ({"url": "json://127.0.0.1/t0ken", "areas": []}, "areas: expected at least one value"),
    ],
)
def test_invalid_channel_is_refused_without_quoting_it(entry, expected_message):
    with pytest.raises(UsageError, match=expected_message) as error_info:
        validate_config({"alerts": {"to": [entry]}}, "plant.yaml")
    assert "t0ken" not in str(error_info.value)


def test_test_alert_command_sends_a_signed_test_event(module_plant_harness, server):
    module_plant_harness.write_config(alerts={"to": [server.entry | {"severity": "critical"}]})
    assert module_plant_harness.run_cli("test-alert").stdout == "alerts.to.0 (Standard Webhooks): sent\n"
    assert json.loads(server.requests[0][1])["type"] == "alert.test"
    server.get_status = lambda payload: HTTPStatus.FORBIDDEN
    assert "NOT ACCEPTED" in module_plant_harness.run_cli("test-alert", expected_exit_code=1).stdout


class TestCheckCommand:
    @pytest.fixture
    def run_check(self, module_plant_harness, webhook):
        """Return a function that checks the given routes against a source with the units F1 to F4. F4 is retired."""
        module_plant_harness.query_source(
            """CREATE TABLE IF NOT EXISTS readings AS
               SELECT 'F' || number AS unit, now() - interval '1 day' AS at, 100.0 AS dp
               FROM generate_series(1, 4) AS number"""
        )

        def check_routes(*routes, expected_exit_code=0):
            module_plant_harness.write_config(
                filters={"air": FILTER_GROUPS["air"] | {"retired": ["F4"]}},
                alerts={"to": [{"url": webhook.url} | route for route in routes]},
            )
            return module_plant_harness.run_cli("check", expected_exit_code=expected_exit_code).stdout

        return check_routes

    def test_check_names_each_unit_without_a_critical_route(self, run_check):
        output = run_check({"areas": ["paint"]}, {"kinds": ["quiet_sensor"]}, expected_exit_code=2)
        assert "2 problem(s)" in output
        assert "alerts of F2 (group air, area press) would reach no channel" in output
        assert "alerts of F3 (group air, no area) would reach no channel" in output

    def test_check_suggests_group_and_area_names(self, run_check):
        output = run_check({}, {"groups": ["Air"], "areas": ["pain"]}, expected_exit_code=2)
        assert 'alerts.to.1.groups: there is no filter group "Air". Did you mean "air"?' in output
        assert 'alerts.to.1.areas: no unit has the area "pain". Did you mean "paint"?' in output

    def test_check_notes_unknown_kind_and_unrouted_system_alerts(self, run_check):
        output = run_check({"groups": ["air"], "severity": "critical"}, {"kinds": ["quiet-sensor"]})
        assert 'Did you mean "quiet_sensor"?' in output
        assert "no channel receives failed_step, missing_night" in output

    def test_check_notes_missing_channels(self, run_check):
        assert "no channel is configured" in run_check()
