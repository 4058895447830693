"""The notifications that a real webhook and a real mail server receive over a sequence of runs."""

from http import HTTPStatus

import pytest
from alert_servers import find_unused_port, serve_mailbox
from factories import format_day_offset, make_filter_readings, make_parts_frame
from harness import FILTERS_CONFIG, PARTS_CONFIG, get_received_alerts
from webhook_server import WebhookServer

GROUP_CONFIG = FILTERS_CONFIG["filters"]["air"]


@pytest.fixture
def mailbox():
    with serve_mailbox() as mailbox:
        yield mailbox


@pytest.fixture
def run_monitoring(plant_harness, webhook):
    """Train a filter group in which, on day 400, F1 has 20 days left and F2 has 80.

    The returned function runs `mfg-ops watch` on the given days, and returns the notifications that `webhook` received.
    """
    plant_harness.write_config(**FILTERS_CONFIG, alerts={"to": [webhook.url]})
    plant_harness.load_frame("readings", make_filter_readings({"F1": 29, "F2": 69}, days=450))
    run_nightly(plant_harness, 385)

    def run_on_days(*days, expected_exit_code=0):
        previous_count = len(get_received_alerts(webhook))
        for day in days:
            plant_harness.run_cli("watch", "--as-of", format_day_offset(day), expected_exit_code=expected_exit_code)
        return get_received_alerts(webhook)[previous_count:]

    return run_on_days


def run_nightly(harness, day, *options, expected_exit_code=0):
    harness.run_cli("run", "--as-of", format_day_offset(day), *options, expected_exit_code=expected_exit_code)


def test_filter_alert_is_raised_reminded_escalated_and_resolved(plant_harness, run_monitoring, webhook, mailbox):
    plant_harness.write_config(**FILTERS_CONFIG, alerts={"to": [webhook.url, mailbox.url]})
    assert run_monitoring(400, 401, 406) == ["WARNING F1"]
    for fragment in ("F1 (air): 20 (", "Replace the filter by 2026-02-2", "dp is 3", "limit 500"):
        assert fragment in webhook.messages[0]["message"]
    assert run_monitoring(407, 408) == ["WARNING F1, reminder"]
    plant_harness.run_cli("ack", "F1", "--reason", "ordered")
    assert run_monitoring(411) == []
    assert run_monitoring(415, 415.5) == ["CRITICAL F1"]
    assert run_monitoring(416) == ["CRITICAL F1, reminder"]
    plant_harness.run_cli("ack", "F1")
    assert run_monitoring(417, 420) == []
    assert run_monitoring(425, 426) == ["RESOLVED F1"]

    assert plant_harness.get_json("alerts") == []
    assert get_received_alerts(mailbox) == get_received_alerts(webhook)
    events = [entry["event"] for entry in reversed(plant_harness.get_json("alerts", "--history"))]
    assert events == ["raised", "reminder", "ack", "escalated", "reminder", "ack", "resolved"]


def test_silence_suppresses_reminders_and_escalation_until_it_ends(plant_harness, run_monitoring, webhook, mailbox):
    critical_channel = {"url": mailbox.url, "severity": "critical"}
    plant_harness.write_config(**FILTERS_CONFIG, alerts={"to": [webhook.url, critical_channel]})
    assert run_monitoring(400) == ["WARNING F1"]
    plant_harness.run_cli("silence", "F1", "--for", "3d", "--reason", "shutdown")
    assert run_monitoring(402, 404, 405) == ["WARNING F1, silence ended"]
    plant_harness.run_cli("silence", "F1", "--for", "2w")
    assert run_monitoring(412, 416) == []
    assert "silenced until" in plant_harness.run_cli("alerts").stdout
    plant_harness.run_cli("silence", "F1", "--for", "0")
    assert run_monitoring(417) == ["CRITICAL F1, silence ended"]
    assert get_received_alerts(mailbox) == ["CRITICAL F1, silence ended"]


class TestInvalidOperatorAction:
    @pytest.fixture(scope="class")
    @classmethod
    def harness(cls, class_plant_harness):
        """A plant in which the filter F1 is at its limit and the filter F2 is 20 days old."""
        class_plant_harness.write_config(**FILTERS_CONFIG)
        class_plant_harness.load_frame("readings", make_filter_readings({"F1": 99, "F2": 20}, days=20))
        class_plant_harness.run_cli("watch", "--as-of", format_day_offset(20))
        return class_plant_harness

    def test_silence_rejects_invalid_duration(self, harness):
        assert "duration" in harness.run_cli("silence", "F1", "--for", "soon", expected_exit_code=2).stderr

    def test_ack_rejects_unit_without_alert(self, harness):
        assert "no open alert" in harness.run_cli("ack", "F2", expected_exit_code=2).stderr


def test_stale_sensor_raises_alert_and_keeps_filter_alert_open(plant_harness, run_monitoring, webhook, mailbox):
    plant_harness.write_config(**FILTERS_CONFIG, alerts={"to": [webhook.url, mailbox.url], "remind": "never"})
    plant_harness.query_source(
        "UPDATE readings SET dp = NULL WHERE unit = 'F1' AND at > %s AND at < %s",
        format_day_offset(400),
        format_day_offset(411),
    )
    assert run_monitoring(400, 402) == ["WARNING F1"]
    assert run_monitoring(403, 410) == ["WARNING F1"]
    assert "No reading of dp since 2026-02-05" in mailbox.messages[-1]["message"]
    assert {alert["kind"] for alert in plant_harness.get_json("alerts")} == {"filter_life", "quiet_sensor"}
    assert run_monitoring(411) == ["RESOLVED F1"]
    assert [alert["kind"] for alert in plant_harness.get_json("alerts")] == ["filter_life"]


def test_sensor_faults_raise_alerts_until_units_are_retired(plant_harness, run_monitoring):
    plant_harness.query_source("UPDATE readings SET dp = 260 WHERE unit = 'F1' AND at >= %s", format_day_offset(386))
    plant_harness.query_source("UPDATE readings SET dp = 640 WHERE unit = 'F2' AND at >= %s", format_day_offset(393))
    assert run_monitoring(392, 393) == ["WARNING F1", "WARNING F1", "CRITICAL F2"]
    limit_alert, *other_alerts = plant_harness.get_json("alerts")
    assert "dp is 640" in limit_alert["text"]
    # The days left of F1 count down from its last valid reading.
    assert {alert["kind"] for alert in other_alerts} == {"stuck_sensor", "filter_life"}

    plant_harness.write_config(filters={"air": GROUP_CONFIG | {"retired": ["F1", "F2"]}})
    run_monitoring(394)
    assert plant_harness.get_json("alerts") == []


def test_failing_channel_blocks_no_other_and_receives_alert_once_after_recovery(
    plant_harness, run_monitoring, webhook, caplog
):
    caplog.set_level("DEBUG")
    with WebhookServer() as failing_webhook:
        failing_webhook.status = HTTPStatus.BAD_GATEWAY
        secret_url = failing_webhook.url.replace("//", "//me:hunter2@") + "/s3cret"
        plant_harness.write_config(**FILTERS_CONFIG, alerts={"to": [secret_url, webhook.url]})
        assert run_monitoring(400, 401, 402, expected_exit_code=1) == ["WARNING F1"]
        assert "FAILING alerts.to.0" in plant_harness.run_cli("status").stdout
        assert [alert["delivered"] for alert in plant_harness.get_json("alerts")] == [False]
        cli_output = plant_harness.run_cli("test-alert", expected_exit_code=1).stdout
        cli_output += str(plant_harness.get_json("status"))

        failing_webhook.status = HTTPStatus.OK
        run_monitoring(403, 404)
        assert get_received_alerts(failing_webhook) == ["WARNING F1"]
        assert "F1 (air): 17 (" in failing_webhook.messages[0]["message"]  # This is the forecast of the delivery day.
    assert "FAILING" not in plant_harness.run_cli("status").stdout
    ((store_content,),) = plant_harness.query_store("SELECT schema_to_xml('mfg_ops', true, false, '')::text")
    for secret in ("hunter2", "s3cret"):
        assert secret not in cli_output + store_content + caplog.text


def test_nightly_run_sends_filter_alerts_and_step_failures_while_mlflow_is_down(plant_harness, run_monitoring, webhook):
    plant_harness.load_frame("parts", make_parts_frame(40))
    sections = FILTERS_CONFIG | PARTS_CONFIG | {"alerts": {"to": [webhook.url]}}
    plant_harness.write_config(**sections, mlflow=f"http://127.0.0.1:{find_unused_port()}")
    run_nightly(plant_harness, 415, expected_exit_code=1)
    assert len(webhook.messages) == 1
    assert get_received_alerts(webhook)[0] == "CRITICAL F1"
    assert "WARNING models.scrap.train" in get_received_alerts(webhook)
    assert plant_harness.get_json("filters")[0]["model_version"] == 1

    plant_harness.write_config(**sections)
    run_nightly(plant_harness, 415)
    assert "RESOLVED models.scrap.train" in get_received_alerts(webhook)


def test_only_full_successful_nightly_run_resolves_overdue_alert_and_sends_heartbeat(
    plant_harness, run_monitoring, webhook
):
    with WebhookServer() as monitor:
        alerts = {"to": [webhook.url], "heartbeat": monitor.url.replace("json", "http")}
        filters = {"air": GROUP_CONFIG | {"warn_days": 14}}  # F1 has 35 days left, and must not warn.
        plant_harness.write_config(filters=filters, tables=PARTS_CONFIG["tables"], schedule="0 4 * * *", alerts=alerts)
        plant_harness.load_frame("parts", make_parts_frame(20))
        assert run_monitoring(385.3, 385.5) == ["CRITICAL night"]
        assert "OVERDUE" in plant_harness.run_cli("status", expected_exit_code=1).stdout

        run_nightly(plant_harness, 385.6, "--only", "air")
        assert get_received_alerts(webhook) == ["CRITICAL night"]
        assert monitor.ping_count == 0

        run_nightly(plant_harness, 385.7)
        assert get_received_alerts(webhook)[-1] == "RESOLVED night"
        assert monitor.ping_count == 1

        plant_harness.query_source("ALTER TABLE readings RENAME TO moved")
        run_nightly(plant_harness, 386, expected_exit_code=1)
        assert "CRITICAL filters.air.pull" in get_received_alerts(webhook)
        assert monitor.ping_count == 1


def test_volume_anomaly_is_sent_once_and_expires(plant_harness, webhook):
    plant_harness.write_config(tables=PARTS_CONFIG["tables"], alerts={"to": [webhook.url]})
    plant_harness.load_frame("parts", make_parts_frame(100))
    run_nightly(plant_harness, 0)
    plant_harness.query_source("DELETE FROM parts WHERE id < 40")
    for day in (1, 2, 5):
        run_nightly(plant_harness, day)
    (message,) = webhook.messages
    assert "had 100 rows, and one sync found 40 deleted" in message["message"]
    assert plant_harness.get_json("alerts") == []


def test_unit_name_is_delivered_as_plain_text(plant_harness, webhook, mailbox):
    plant_harness.write_config(**FILTERS_CONFIG, alerts={"to": [webhook.url, mailbox.url + "&format=html"]})
    plant_harness.load_frame("readings", make_filter_readings({"<b>@channel</b>": 97, "a\n\nRESOLVED b": 97}, days=97))
    plant_harness.run_cli("watch", "--as-of", format_day_offset(97))
    assert sorted(get_received_alerts(webhook)) == ["CRITICAL <b>@channel</b>", "CRITICAL a RESOLVED b"]
    assert "&lt;b&gt;@channel" in mailbox.emails[0].get_body(["html"]).get_content()


def test_replacement_that_is_still_due_sends_one_alert_and_no_resolution(plant_harness, run_monitoring, webhook):
    assert run_monitoring(415) == ["CRITICAL F1"]
    group_config = GROUP_CONFIG | {"max_age_days": 5, "retired": ["F2"]}
    plant_harness.write_config(filters={"air": group_config}, alerts={"to": [webhook.url]})
    plant_harness.run_cli("replaced", "F1", "--at", format_day_offset(415.1))
    assert run_monitoring(415.2, 415.3, 415.4) == ["CRITICAL F1"]
