"""Loopback webhooks: one for Apprise that also counts heartbeat requests, and one for signed events."""

import base64
import json
from http import HTTPStatus
from pathlib import Path

from jsonschema import Draft202012Validator
from standardwebhooks import Webhook

from mfg_ops.alerts.channels import build_channels
from mfg_ops.config import PlantConfig
from mfg_ops.demo.webhook import WebhookHandler, WebhookReceiver

PAYLOAD_SCHEMA = json.loads((Path(__file__).parents[1] / "webhook.schema.json").read_text())
SIGNING_SECRET = "whsec_" + base64.b64encode(b"a signing key for the tests only").decode()


class _Handler(WebhookHandler):
    def do_GET(self):  # noqa: N802
        self.server.ping_count += 1
        self.send_status(self.server.status)

    def do_POST(self):  # noqa: N802
        if self.server.status == HTTPStatus.OK:
            super().do_POST()
        else:
            self.read_message()
            self.send_status(self.server.status)


class WebhookServer(WebhookReceiver):
    """Responds with `status`, and records a message only while it is 200. `ping_count` counts GET requests."""

    def __init__(self):
        super().__init__(_Handler)
        self.status = HTTPStatus.OK
        self.ping_count = 0


class _EventHandler(WebhookHandler):
    def do_POST(self):  # noqa: N802
        body = self.rfile.read(int(self.headers["Content-Length"]))
        try:
            payload = Webhook(SIGNING_SECRET).verify(body, dict(self.headers))
            Draft202012Validator(PAYLOAD_SCHEMA, format_checker=Draft202012Validator.FORMAT_CHECKER).validate(payload)
            assert payload["data"].keys() == PAYLOAD_SCHEMA["properties"]["data"]["properties"].keys()
        except Exception as error:
            self.server.errors.append(error)
            self.send_status(HTTPStatus.UNAUTHORIZED)
            return
        status = self.server.get_status(payload)
        self.server.requests.append((self.headers["webhook-id"], body))
        if status < HTTPStatus.MULTIPLE_CHOICES:
            self.server.messages.append(payload | {"id": self.headers["webhook-id"]})
        self.send_status(status)


class EventServer(WebhookReceiver):
    """Verifies each request with the `standardwebhooks` library and the published schema, or fails on exit.

    It responds with `get_status(payload)`. `requests` has the id and the body of every request, `messages` has the
    accepted payloads with their `id`, and `entry` is the item for `alerts.to`.
    """

    URL_PATH = "/t0ken"  # A URL can contain a credential.

    def __init__(self):
        super().__init__(_EventHandler)
        self.get_status = lambda payload: HTTPStatus.NO_CONTENT
        self.requests = []
        self.errors = []
        self.entry = {"webhook": self.url.replace("json", "http") + self.URL_PATH, "secret": SIGNING_SECRET}

    def __exit__(self, *exception_info):
        super().__exit__(*exception_info)
        assert self.errors == []

    def list_events(self):
        """Return a summary of each accepted event, such as "raised F1 warning"."""
        return [
            f"{message['type'].removeprefix('alert.')} {message['data']['unit']} {message['data']['severity']}"
            for message in self.messages
        ]


def create_channel(entry):
    """Return the channel for one item of `alerts.to`."""
    (channel,) = build_channels(PlantConfig.model_validate({"alerts": {"to": [entry]}}))
    return channel
