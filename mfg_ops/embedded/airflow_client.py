"""Triggering DAG runs and polling their state through Airflow's REST API."""

import time
from http import HTTPStatus
from typing import Any

import requests

from mfg_ops.errors import ServiceError

DAG_PARSE_TIMEOUT_SECONDS = 120
REQUEST_TIMEOUT_SECONDS = 60
POLL_INTERVAL_SECONDS = 0.5
FINAL_STATES = ("success", "failed")


class AirflowClient:
    """A client of Airflow's REST API. The constructor logs in."""

    def __init__(self, base_url: str, username: str, password: str) -> None:
        self._base_url = base_url
        self._headers: dict[str, str] = {}
        token = self.send_request("POST", "/auth/token", username=username, password=password)["access_token"]
        self._headers["Authorization"] = f"Bearer {token}"

    def send_request(self, method: str, path: str, **body: Any) -> Any:
        """Send `body` as JSON, and return the parsed response, or None for status 404."""
        try:
            response = requests.request(
                method, self._base_url + path, json=body or None, headers=self._headers, timeout=REQUEST_TIMEOUT_SECONDS
            )
            if response.status_code == HTTPStatus.NOT_FOUND:
                return None
            response.raise_for_status()
        except requests.RequestException as error:
            raise ServiceError(f"The Airflow request {method} {path} failed: {error}") from None
        return response.json()

    def trigger_dag(self, dag_id: str, **params: Any) -> str:
        """Wait until the DAG has been parsed, trigger a run, and return the run's API path for `get_final_state`."""
        runs_path = f"/api/v2/dags/{dag_id}/dagRuns"
        deadline = time.monotonic() + DAG_PARSE_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            run = self.send_request("POST", runs_path, logical_date=None, conf=params)
            if run:
                return f"{runs_path}/{run['dag_run_id']}"
            time.sleep(POLL_INTERVAL_SECONDS)
        raise ServiceError(
            f"Airflow did not find the DAG {dag_id} within {DAG_PARSE_TIMEOUT_SECONDS} seconds. "
            "Check the Airflow UI for an import error."
        )

    def get_final_state(self, run_path: str) -> str | None:
        """Return "success" or "failed", or None if the run has not finished."""
        state = self.send_request("GET", run_path)["state"]
        return state if state in FINAL_STATES else None
