"""The output and the servers of `mfg-ops demo`, while it serves and after Ctrl-C."""

import re
import signal
from contextlib import suppress
from http import HTTPStatus
from types import SimpleNamespace

import psutil
import pytest
import requests
from harness import find_processes_using

pytestmark = [pytest.mark.airflow, pytest.mark.xdist_group("demo")]


def get_listening_addresses(directory):
    connections = []
    for process in find_processes_using(directory):
        with suppress(psutil.NoSuchProcess):  # Airflow's DAG processor starts short-lived children.
            connections += process.net_connections()
    return {connection.laddr.ip for connection in connections if connection.status == psutil.CONN_LISTEN}


@pytest.fixture(scope="module")
def demo_run(demo):
    run = SimpleNamespace(output=demo.output)
    run.urls = [word for word in run.output.split() if word.startswith("http://")]
    run.anonymous_statuses = [requests.get(url, timeout=30).status_code for url in run.urls]
    credentials = re.search(r"MLflow .* user (\S+), password (\S+)", run.output).groups()
    run.mlflow_login_status = requests.get(run.urls[-1], auth=credentials, timeout=30).status_code
    run.listening_addresses = get_listening_addresses(demo.directory)
    demo.process.send_signal(signal.SIGINT)
    run.exit_code = demo.process.wait(120)
    run.remaining_processes = find_processes_using(demo.directory)
    return run


def test_demo_prints_a_critical_filter_alert(demo_run):
    assert "CRITICAL AHU-01" in demo_run.output


def test_demo_requires_a_login_for_the_web_ui_and_mlflow(demo_run):
    assert demo_run.urls[0].endswith("/plant/")
    # The second URL is Airflow's, which serves its login page.
    assert demo_run.anonymous_statuses == [HTTPStatus.UNAUTHORIZED, HTTPStatus.OK, HTTPStatus.UNAUTHORIZED]


def test_demo_prints_a_valid_mlflow_login(demo_run):
    assert demo_run.mlflow_login_status == HTTPStatus.OK


def test_demo_listens_only_on_loopback(demo_run):
    assert demo_run.listening_addresses == {"127.0.0.1"}


def test_demo_stops_all_services_on_sigint(demo_run):
    assert demo_run.exit_code == 0
    assert demo_run.remaining_processes == []
