"""An HTTP client for the web UI, and a context manager that serves the UI from a real Airflow."""

import html
import re
from contextlib import contextmanager

import pytest
import requests

from mfg_ops.embedded import EmbeddedServices


class WebClient(requests.Session):
    """A session that is logged in to `airflow` as `username`, or is anonymous if `username` is None."""

    def __init__(self, airflow, username=None):
        super().__init__()
        self.airflow_url = f"http://{airflow.address}"
        if username is not None:
            credentials = {"username": username, "password": airflow.get_password(username)}
            response = requests.post(f"{self.airflow_url}/auth/token", json=credentials)
            response.raise_for_status()
            self.cookies["_token"] = response.json()["access_token"]

    def send_request(self, path, method="GET", **options):
        """Request `path`, which is relative to /plant/, without following redirects."""
        return self.request(method, f"{self.airflow_url}/plant/{path}", allow_redirects=False, **options)

    def get_page(self, path, **query_parameters):
        """Return the body of a page or a chart. Fail unless the status is 200."""
        response = self.send_request(path, params=query_parameters)
        assert response.status_code == 200, f"GET {path} returned {response.status_code}: {response.text[-1000:]}"
        return response.text

    def get_csrf_token(self, path):
        """Return the CSRF token in the first form of the page at `path`."""
        return re.search(r'name="token" value="(\w+)"', self.get_page(path))[1]

    def get_form_fields(self, page_path, action_path):
        """Return the hidden fields of the first form of the page at `page_path` that posts to `action_path`."""
        form = re.search(f'action="/plant/{re.escape(action_path)}">(.*?)</form>', self.get_page(page_path), re.DOTALL)
        assert form, f"The page {page_path} has no form that posts to {action_path}."
        fields = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', form[1])
        return {name: html.unescape(value) for name, value in fields}

    def submit_form(self, page_path, action_path, **fields):
        """Submit a form of `page_path` with `fields` filled in, and return the page that it redirects to."""
        return self.post_fields(action_path, self.get_form_fields(page_path, action_path) | fields)

    def post_fields(self, action_path, fields):
        """Post `fields` to `action_path`, and return the page that it redirects to."""
        response = self.post(f"{self.airflow_url}/plant/{action_path}", data=fields)
        assert response.status_code == 200, f"POST {action_path} returned {response.status_code}"
        return response.text


@contextmanager
def run_web_ui(plant_harness):
    """Start Airflow for the plant of `plant_harness` and yield its service. A test that uses it is marked `airflow`."""
    shared_services = plant_harness.services
    with (
        pytest.MonkeyPatch.context() as monkeypatch,
        EmbeddedServices(shared_services.config, plant_harness.config_path, shared_services.home) as services,
    ):
        # Importing Airflow in the test process writes to AIRFLOW_HOME, which defaults to the user's home directory.
        monkeypatch.setenv("AIRFLOW_HOME", str(plant_harness.directory / "airflow"))
        services.acquire(services.airflow)
        yield services.airflow
