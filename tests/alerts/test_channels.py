"""A channel's recipients, the size and escaping of its messages, and the heartbeat."""

import pytest
from alert_servers import serve_http
from pydantic import SecretStr
from webhook_server import create_channel

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.alerts.channels import send_heartbeat
from mfg_ops.alerts.formatting import format_message
from mfg_ops.enums import AlertKind, NotificationReason, Severity
from mfg_ops.store.repositories.outbox import Notification

WEBHOOK_BODY_LIMIT = 32_768
# These URLs are only parsed. No test sends to them.
SLACK_URL = "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ"
DISCORD_URL = f"discord://{'1' * 18}/{'a' * 64}"
TELEGRAM_URL = "tgram://123456789:abcdefg_hijklmnop/100"
TWILIO_URL = f"twilio://AC{'a' * 32}:{'b' * 32}@15551234567/15557654321"


def make_notifications(name_template="AHU-{:04}"):
    """Return 300 critical notifications followed by 700 warnings."""
    text = "12 (8 to 25) days left. Replace the filter by 2026-03-09. dp is 412, limit 500."
    notifications = []
    for index, severity in enumerate([Severity.CRITICAL] * 300 + [Severity.WARNING] * 700):
        subject = AlertSubject.for_unit("air", name_template.format(index))
        notifications.append(
            Notification(index, NotificationReason.RAISED, subject, AlertKind.FILTER_LIFE, severity, text)
        )
    return notifications


@pytest.mark.parametrize("status", [301, 302, 307])
def test_heartbeat_fails_on_redirect(status):
    with serve_http(lambda path, body: status) as (address, received_requests):
        result = send_heartbeat(SecretStr(f"http://{address}/ping"))
    assert f"failed with HTTP status {status}. Redirects are not followed" in result
    assert received_requests == [("/ping", "")]


@pytest.mark.parametrize(
    ("url", "attribute"),
    [
        pytest.param(f"{SLACK_URL}/ops/quality", "channels", id="slack"),
        pytest.param(f"{TELEGRAM_URL}/200?retry=2", "targets", id="telegram"),
        pytest.param(f"{TWILIO_URL}?to=15557654322", "targets", id="twilio"),
    ],
)
def test_channel_has_one_recipient_for_each_target(url, attribute):
    channel = create_channel(url)
    targets = sorted(getattr(recipient.service, attribute) for recipient in channel.recipients)
    assert targets == sorted([target] for target in getattr(channel.service, attribute))
    assert len({recipient.id for recipient in channel.recipients}) == 2


@pytest.mark.parametrize(
    "url", [SLACK_URL, DISCORD_URL, TELEGRAM_URL, TWILIO_URL], ids=["slack", "discord", "telegram", "twilio"]
)
def test_chat_recipient_fits_1000_notifications_in_one_message_without_markup(url):
    (recipient,) = create_channel(url).recipients
    title, body = format_message(make_notifications("<!here> @all 필터{}"), recipient._fits_size_limit)
    escaped_body = recipient._escape_markup(body)
    (request,) = recipient.service._build_send_calls(escaped_body, title, overflow="split", body_format="text")
    assert title == "mfg-ops: 300 critical, 700 warning"
    assert "필터0" in request["body"]
    assert {"<", "@"}.isdisjoint(request["body"].replace("<b", "").replace("</b", ""))


def test_webhook_recipient_names_1000_notifications_in_one_message(webhook):
    notifications = make_notifications()
    (recipient,) = create_channel(webhook.url).recipients
    assert recipient.deliver(notifications)
    (message,) = webhook.messages
    assert len(message["message"]) <= WEBHOOK_BODY_LIMIT
    assert message["message"].startswith("CRITICAL AHU-0000 (air): 12")
    assert all(notification.subject.name in message["message"] for notification in notifications)


def test_format_message_names_kind_of_abbreviated_resolution():
    subject = AlertSubject.for_unit("air", "AHU-0000")
    resolution = Notification(1000, NotificationReason.RESOLVED, subject, AlertKind.STALE_SENSOR, Severity.WARNING, "")
    _, body = format_message([*make_notifications(), resolution], lambda title, body: True)
    assert body.endswith("Also resolved: AHU-0000 (quiet_sensor).")
