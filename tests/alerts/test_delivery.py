"""Each notification is delivered once to each recipient, through real HTTP and SMTP servers."""

import hashlib
import json
from datetime import datetime
from http import HTTPStatus

import pytest
from alert_servers import serve_http, serve_mailbox
from factories import format_day_offset
from harness import FILTERS_CONFIG, PARTS_CONFIG, get_received_alerts

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.alerts import transport
from mfg_ops.alerts.rules import CheckResult
from mfg_ops.alerts.state import update_alerts
from mfg_ops.enums import AlertKind, Severity
from mfg_ops.store.migrate import open_store

FIRST_ADDRESS = "first@example.com"
SECOND_ADDRESS = "second@example.com"
THIRD_ADDRESS = "third@example.com"
FILTER_SUBJECT = AlertSubject.for_unit("air", "F1")
ATTEMPTS_PER_RUN = 3


@pytest.fixture(autouse=True)
def retry_without_delay(monkeypatch):
    monkeypatch.setattr(transport, "RETRY_DELAYS_SECONDS", (0,) * len(transport.RETRY_DELAYS_SECONDS))


@pytest.fixture
def mailbox():
    with serve_mailbox() as mailbox:
        yield mailbox


def record_check_result(harness, severity=Severity.CRITICAL, *, subject=FILTER_SUBJECT, kind=AlertKind.FILTER_LIFE):
    """Raise or update an alert, or resolve it if `severity` is None."""
    text = "Replace the filter now." if severity else "The filter was replaced."
    with open_store(harness.services.get_url("store")) as store:
        now = datetime.fromisoformat(f"{format_day_offset(0)}Z")
        update_alerts(store, [CheckResult(subject, kind, severity, text)], now)


def run_monitoring(harness, *channel_entries, expected_exit_code=0):
    """Run `mfg-ops watch` on an empty table of readings, so that it only delivers the pending notifications."""
    harness.query_source("CREATE TABLE IF NOT EXISTS readings (unit text, at timestamptz, dp float8)")
    harness.write_config(**FILTERS_CONFIG, **PARTS_CONFIG, alerts={"to": list(channel_entries)})
    return harness.run_cli("watch", "--as-of", format_day_offset(0), expected_exit_code=expected_exit_code)


def get_delivered_flags(harness):
    return [alert["delivered"] for alert in harness.get_json("alerts")]


@pytest.mark.parametrize("status", [301, 302, 303])
def test_delivery_fails_on_redirect(plant_harness, status):
    record_check_result(plant_harness)
    with serve_http(lambda path, body: status) as (address, received_requests):
        run_monitoring(plant_harness, f"json://{address}/hook", expected_exit_code=1)
    assert {path for path, _ in received_requests} == {"/hook"}
    assert get_delivered_flags(plant_harness) == [False]


@pytest.mark.parametrize(
    "recipients",
    [
        pytest.param(f"to={FIRST_ADDRESS},{SECOND_ADDRESS},{THIRD_ADDRESS}", id="to"),
        pytest.param(f"to={FIRST_ADDRESS}&cc={SECOND_ADDRESS}&bcc={THIRD_ADDRESS}", id="cc and bcc"),
    ],
)
def test_delivery_retries_only_refused_email_recipient(plant_harness, mailbox, recipients):
    url = f"{mailbox.base_url}&{recipients}"
    record_check_result(plant_harness)
    mailbox.refused_addresses = {SECOND_ADDRESS}
    for _ in range(2):
        result = run_monitoring(plant_harness, url, expected_exit_code=1)
    assert sorted(mailbox.recipients) == [FIRST_ADDRESS, THIRD_ADDRESS]
    assert f"alerts.to.0 ({SECOND_ADDRESS}): the message was not accepted" in result.stdout + result.stderr
    assert get_delivered_flags(plant_harness) == [False]
    assert "FAILING alerts.to.0" in plant_harness.run_cli("status", expected_exit_code=None).stdout

    mailbox.refused_addresses = set()
    run_monitoring(plant_harness, url)
    assert sorted(mailbox.recipients) == [FIRST_ADDRESS, SECOND_ADDRESS, THIRD_ADDRESS]
    assert get_delivered_flags(plant_harness) == [True]
    assert "FAILING" not in plant_harness.run_cli("status", expected_exit_code=None).stdout


def test_delivery_retries_only_refused_http_target(plant_harness):
    def get_status(path, body):
        return HTTPStatus.FORBIDDEN if "s3cret" in body else HTTPStatus.OK

    run_count = 2
    record_check_result(plant_harness)
    with serve_http(get_status) as (address, received_requests):
        for _ in range(run_count):
            result = run_monitoring(plant_harness, f"ntfy://{address}/ops/s3cret?mode=private", expected_exit_code=1)
    topics = [json.loads(body)["topic"] for _, body in received_requests]
    assert topics.count("ops") == 1
    assert topics.count("s3cret") == run_count * ATTEMPTS_PER_RUN
    assert "s3cret" not in result.stdout + result.stderr


def test_delivery_is_not_repeated_after_recipient_is_removed(plant_harness, mailbox):
    record_check_result(plant_harness)
    mailbox.refused_addresses = {SECOND_ADDRESS}
    run_monitoring(plant_harness, f"{mailbox.base_url}&to={FIRST_ADDRESS},{SECOND_ADDRESS}", expected_exit_code=1)
    run_monitoring(plant_harness, f"{mailbox.base_url}&to={FIRST_ADDRESS}")
    assert mailbox.recipients == [FIRST_ADDRESS]
    assert get_delivered_flags(plant_harness) == [True]


def test_delivery_stored_by_release_0_1_0_counts_for_all_recipients(plant_harness, mailbox):
    url = f"{mailbox.base_url}&to={FIRST_ADDRESS},{SECOND_ADDRESS}"
    record_check_result(plant_harness)
    url_digest = hashlib.sha256(url.encode()).hexdigest()[:16]
    plant_harness.query_store(
        "INSERT INTO deliveries (notification_id, delivery_id) SELECT id, %s FROM notifications", url_digest
    )
    run_monitoring(plant_harness, url)
    assert mailbox.recipients == []

    record_check_result(plant_harness, None)
    run_monitoring(plant_harness, url)
    assert get_received_alerts(mailbox) == ["RESOLVED F1"] * 2


def test_delivery_waits_for_slow_webhook(plant_harness):
    record_check_result(plant_harness)
    with serve_http(delay_seconds=4.5) as (address, received_requests):
        run_monitoring(plant_harness, f"json://{address}/hook")
    assert len(received_requests) == 1


def test_delivery_is_not_retried_in_same_run_after_timeout(plant_harness):
    record_check_result(plant_harness)
    with serve_http(delay_seconds=60) as (address, received_requests):
        run_monitoring(plant_harness, f"json://{address}/hook?rto=0.5", expected_exit_code=1)
    assert len(received_requests) == 1
    assert get_delivered_flags(plant_harness) == [False]


@pytest.mark.parametrize("kind", [AlertKind.FILTER_LIFE, AlertKind.STALE_SENSOR])
def test_delivery_omits_resolution_of_reopened_alert(plant_harness, webhook, kind):
    severities_by_run = [[Severity.CRITICAL], [None, Severity.CRITICAL], [], [None], []]
    for severities in severities_by_run:
        for severity in severities:
            record_check_result(plant_harness, severity, kind=kind)
        run_monitoring(plant_harness, webhook.url)
    assert get_received_alerts(webhook) == ["CRITICAL F1", "CRITICAL F1", "RESOLVED F1"]


def test_delivery_keeps_resolution_if_reopened_alert_is_below_channel_severity(plant_harness, webhook):
    channel_entry = {"url": webhook.url, "severity": "critical"}
    record_check_result(plant_harness)
    run_monitoring(plant_harness, channel_entry)
    record_check_result(plant_harness, None)
    record_check_result(plant_harness, Severity.WARNING)
    run_monitoring(plant_harness, channel_entry)
    assert get_received_alerts(webhook) == ["CRITICAL F1", "RESOLVED F1"]


def test_notify_step_resolves_alerts_of_other_steps_only_for_unconfigured_subjects(plant_harness):
    configured_alerts = {
        ("parts", AlertKind.INVALID_TIME),
        ("air", AlertKind.BLOCKED_CHAMPION),
        ("scrap", AlertKind.BLOCKED_CHAMPION),
    }
    unconfigured_alerts = {("removed", AlertKind.INVALID_TIME), ("removed", AlertKind.BLOCKED_CHAMPION)}
    for name, kind in configured_alerts | unconfigured_alerts:
        record_check_result(plant_harness, Severity.WARNING, subject=AlertSubject.for_system(name), kind=kind)
    record_check_result(plant_harness, subject=AlertSubject.for_unit("removed", "F1"))
    run_monitoring(plant_harness)
    assert {(alert["unit"], alert["kind"]) for alert in plant_harness.get_json("alerts")} == configured_alerts


def test_test_alert_command_reports_each_recipient(plant_harness, mailbox):
    mailbox.refused_addresses = {SECOND_ADDRESS}
    plant_harness.write_config(alerts={"to": [f"{mailbox.base_url}&to={FIRST_ADDRESS},{SECOND_ADDRESS}"]})
    output = plant_harness.run_cli("test-alert", expected_exit_code=1).stdout
    assert f"({FIRST_ADDRESS}) (E-Mail): sent" in output
    assert f"({SECOND_ADDRESS}) (E-Mail): NOT ACCEPTED" in output
