"""The read-only connection to the source: privileges and locks."""

from contextlib import closing

import psycopg2
import pytest
from factories import make_parts_frame
from harness import PARTS_CONFIG


@pytest.fixture
def unprivileged_plant(plant_harness):
    """A plant whose source role can connect, but has no privilege on the table `parts`."""
    plant_harness.load_frame("parts", make_parts_frame(30))
    plant_harness.query_source("GRANT CONNECT ON DATABASE source TO airflow; GRANT USAGE ON SCHEMA public TO airflow")
    source_url = plant_harness.services.postgres.get_url("airflow").removesuffix("airflow") + "source"
    plant_harness.write_config(source=source_url, tables={"parts": {"key": "id"}})
    return plant_harness


def test_open_source_reports_a_missing_select_privilege(unprivileged_plant):
    assert "grant the role SELECT" in unprivileged_plant.run_cli("run", expected_exit_code=1).stderr


def test_open_source_needs_only_the_select_privilege(unprivileged_plant):
    unprivileged_plant.query_source("GRANT SELECT ON parts TO airflow")
    unprivileged_plant.run_cli("check")
    unprivileged_plant.run_cli("run")
    assert unprivileged_plant.query_store("SELECT count(*) FROM mfg_ops_filled.parts") == [(30,)]


def test_open_source_refuses_a_query_that_writes(plant_harness):
    plant_harness.query_source("CREATE TABLE parts AS SELECT 1 AS id; CREATE SEQUENCE counter")
    plant_harness.write_config(tables={"parts": {"key": "id", "query": "SELECT id, nextval('counter') FROM parts"}})
    assert "read-only transaction" in plant_harness.run_cli("run", expected_exit_code=1).stderr


def test_open_source_names_a_locked_table_after_the_timeout(plant_harness, monkeypatch):
    monkeypatch.setattr("mfg_ops.store.source.connection.LOCK_TIMEOUT_SECONDS", 1)
    plant_harness.write_config(tables=PARTS_CONFIG["tables"])
    plant_harness.load_frame("parts", make_parts_frame(20))
    with closing(psycopg2.connect(plant_harness.services.get_url("source"))) as connection:
        connection.cursor().execute("LOCK TABLE parts")
        stderr = plant_harness.run_cli("run", expected_exit_code=1).stderr
        assert f"parts is locked by process {connection.get_backend_pid()}" in stderr
