"""Loopback SMTP and HTTP servers that receive alert messages."""

import email
import email.policy
import socket
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

from aiosmtpd.controller import Controller

REDIRECT_PATH = "/moved"
SHUTDOWN_POLL_SECONDS = 0.05


class Mailbox:
    """An aiosmtpd handler that stores `emails` and their envelope `recipients`, and rejects `refused_addresses`."""

    def __init__(self, port):
        self.base_url = f"mailto://127.0.0.1:{port}?from=plant@example.com&mode=insecure"
        self.url = f"{self.base_url}&to=ops@example.com"
        self.emails = []
        self.recipients = []
        self.refused_addresses = set()

    async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802
        if address in self.refused_addresses:
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        self.emails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        self.recipients += envelope.rcpt_tos
        return "250 OK"

    @property
    def messages(self):
        """The plain-text bodies, in the format of `WebhookServer.messages`."""
        bodies = [mail.get_body(["plain"]).get_content() for mail in self.emails]
        return [{"message": body.replace("\r", "").strip()} for body in bodies]


def find_unused_port():
    """Return a loopback port on which no server listens."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serve_mailbox():
    """Run an SMTP server and yield its `Mailbox`."""
    port = find_unused_port()
    mailbox = Mailbox(port)
    server = Controller(mailbox, "127.0.0.1", port)
    server.start()
    try:
        yield mailbox
    finally:
        server.stop()


@contextmanager
def serve_http(get_status=lambda path, body: HTTPStatus.OK, delay_seconds=0):
    """Yield the server's address and a list of each request's (path, body). A redirect points to `REDIRECT_PATH`."""
    received_requests = []
    stop_event = Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            received_requests.append((self.path, body))
            if stop_event.wait(delay_seconds):
                return
            self.send_response(HTTPStatus.OK if self.path == REDIRECT_PATH else get_status(self.path, body))
            self.send_header("Location", REDIRECT_PATH)
            self.end_headers()

        def do_GET(self):
            self.do_POST()

        def log_message(self, *_):
            """Disable the access log."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(SHUTDOWN_POLL_SECONDS,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}", received_requests
        finally:
            stop_event.set()
            server.shutdown()
