"""Alert URLs stay out of the logs, and the log filter affects no other records."""

import logging.config
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler

import pytest
import requests
from alert_servers import serve_http
from pydantic import SecretStr
from webhook_server import create_channel

from mfg_ops.alerts.channels import send_heartbeat
from mfg_ops.alerts.log_filter import suppress_library_logs
from mfg_ops.errors import UsageError


@pytest.mark.parametrize("response", ["success", "error status", "malformed header"])
def test_send_logs_no_url_after_logging_is_reconfigured(webhook, caplog, monkeypatch, response):
    # Airflow calls dictConfig, which would close pytest's handlers.
    monkeypatch.setattr(logging.config, "_clearExistingHandlers", lambda: None)
    logging.config.dictConfig({"version": 1, "disable_existing_loggers": False})
    caplog.set_level("DEBUG")
    if response == "error status":
        webhook.status = HTTPStatus.BAD_GATEWAY
    if response == "malformed header":
        monkeypatch.setattr(BaseHTTPRequestHandler, "server_version", "hook\r\nno colon")

    url = f"{webhook.url}/s3cret"
    failed_recipients = create_channel(url).send("Title", "Body")
    heartbeat_result = send_heartbeat(SecretStr(url.replace("json", "http")))

    assert bool(failed_recipients) == (response == "error status")
    assert (heartbeat_result == "heartbeat sent") == (response != "error status")
    assert "s3cret" not in caplog.text + heartbeat_result


@pytest.mark.parametrize("url", ["nonsense://s3cret", "slack://s3cret", "mailto://127.0.0.1?from=s3cret@"])
def test_check_connection_does_not_log_invalid_url(caplog, url):
    caplog.set_level(1)
    with pytest.raises(UsageError, match="not a valid Apprise URL"):
        create_channel(url).check_connection()
    assert caplog.text == ""


def test_import_adds_no_log_filter():
    script = """
import logging, apprise, requests
def get_filters():
    return {name: list(logging.getLogger(name).filters) for name in names}
names = list(logging.root.manager.loggerDict)
expected = get_filters()
import mfg_ops.alerts.channels
assert get_filters() == expected
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_log_filter_passes_records_of_other_threads_and_later_requests(caplog):
    caplog.set_level("DEBUG")
    with serve_http() as (address, _), ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()  # This starts the thread, which could otherwise inherit the suppressing context.
        with suppress_library_logs():
            pool.submit(requests.get, f"http://{address}/concurrent").result()
        requests.get(f"http://{address}/later", timeout=10)
    assert "/concurrent" in caplog.text
    assert "/later" in caplog.text
