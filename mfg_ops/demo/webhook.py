"""A loopback HTTP server that receives the demo's notifications."""

import json
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any, Self

from mfg_ops.embedded.state_directory import LOOPBACK_HOST

SHUTDOWN_POLL_INTERVAL_SECONDS = 0.05


class WebhookHandler(BaseHTTPRequestHandler):
    """Appends the JSON body of each POST request to the server's `messages`."""

    server: WebhookReceiver

    def do_POST(self) -> None:
        self.server.messages.append(self.read_message())
        self.send_status(HTTPStatus.OK)

    def read_message(self) -> dict[str, Any]:
        return json.loads(self.rfile.read(int(self.headers["Content-Length"])))

    def send_status(self, status: HTTPStatus) -> None:
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_: Any) -> None:
        """Disable the access log."""


class WebhookReceiver(ThreadingHTTPServer):
    """Serves in a background thread while its context is open.

    `url` is its Apprise URL, and `messages` lists the JSON documents that it has received.
    """

    def __init__(self, handler_class: type[WebhookHandler] = WebhookHandler) -> None:
        super().__init__((LOOPBACK_HOST, 0), handler_class)
        self.messages: list[dict[str, Any]] = []
        self.url = f"json://{LOOPBACK_HOST}:{self.server_port}/alerts"

    def __enter__(self) -> Self:
        Thread(target=self.serve_forever, args=(SHUTDOWN_POLL_INTERVAL_SECONDS,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()
