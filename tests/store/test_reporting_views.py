"""The reporting views, as the read-only role of the embedded Postgres sees them."""

import json
import re
from datetime import timedelta
from functools import partial

import psycopg2.errors
import pytest
from harness import FILTERS_CONFIG, PARTS_CONFIG, REPOSITORY_ROOT, execute_sql
from store_seeding import AS_OF, add_predictions, add_run, make_forecast, set_filter_alert

from mfg_ops.config import PlantConfig
from mfg_ops.context import PlantContext
from mfg_ops.embedded.postgres import PostgresService
from mfg_ops.embedded.state_directory import StateDirectory
from mfg_ops.enums import DagName, Severity, StepState
from mfg_ops.steps.runner import start_run
from mfg_ops.store.migrate import SCHEMAS, open_store
from mfg_ops.store.repositories.config_entries import save_config_entries
from mfg_ops.store.repositories.forecasts import save_forecasts

GROUP_CONFIG = FILTERS_CONFIG["filters"]["air"] | {"units": {"F1": {"limit": 300, "area": "paint", "asset_id": "47"}}}
PLANT_CONFIG = PARTS_CONFIG | {"filters": {"air": GROUP_CONFIG}}


class TestReportingViews:
    @pytest.fixture(scope="class")
    @classmethod
    def store(cls, class_plant_harness):
        class_plant_harness.write_config(**PLANT_CONFIG)
        with open_store(class_plant_harness.services.get_url("store")) as store:
            save_config_entries(store, PlantConfig.model_validate(PLANT_CONFIG))
            run = add_run(store, DagName.NIGHTLY, StepState.SUCCESS)
            add_run(store, DagName.NIGHTLY, StepState.FAILED)
            save_forecasts(store, run.id, [make_forecast("F1", 11.0, as_of=AS_OF - timedelta(days=1))])
            save_forecasts(store, run.id, [make_forecast("F1", 10.0), make_forecast("F2", 40.0)])
            set_filter_alert(store, "F1", Severity.CRITICAL)
            set_filter_alert(store, "F2", Severity.WARNING)
            set_filter_alert(store, "F2", None)
            add_predictions(store, row_count=1)
            yield store

    @pytest.fixture(scope="class")
    @classmethod
    def query_as_reader(cls, class_plant_harness, store):
        return partial(execute_sql, class_plant_harness.services.postgres.get_reader_url())

    def test_latest_forecasts_has_one_row_for_each_unit_with_its_settings(self, query_as_reader):
        rows = query_as_reader('SELECT unit, rul_days, "limit", area FROM mfg_ops.latest_forecasts ORDER BY unit')
        assert rows == [("F1", 10, 300, "paint"), ("F2", 40, 500, None)]

    def test_latest_forecasts_has_the_keys_of_the_filters_command(self, class_plant_harness, query_as_reader):
        [(row,)] = query_as_reader("SELECT to_json(view) FROM mfg_ops.latest_forecasts AS view WHERE unit = 'F1'")
        assert set(row) == set(class_plant_harness.get_json("filters")[0])

    def test_open_alerts_omits_resolved_alerts(self, query_as_reader):
        assert query_as_reader("SELECT unit, severity, asset_id FROM mfg_ops.open_alerts") == [("F1", "critical", "47")]

    def test_open_alerts_shows_only_the_active_silence(self, class_plant_harness, query_as_reader):
        query = "SELECT silenced_until IS NOT NULL FROM mfg_ops.open_alerts"
        class_plant_harness.run_cli("silence", "F1", "--for", "1d")
        assert query_as_reader(query) == [(True,)]
        class_plant_harness.run_cli("silence", "F1", "--for", "0")
        assert query_as_reader(query) == [(False,)]

    def test_latest_runs_has_the_time_of_an_earlier_success(self, query_as_reader):
        [(success_time,)] = query_as_reader("SELECT finished_at FROM mfg_ops.run_history WHERE state = 'success'")
        rows = query_as_reader(
            """SELECT latest_runs.state, last_success_at, step, seconds
               FROM mfg_ops.latest_runs JOIN mfg_ops.run_step_history ON run_id = id"""
        )
        assert rows == [("failed", success_time, "filters.air.pull", 1.5)]

    def test_views_omit_groups_and_models_while_the_config_lacks_them(self, store, query_as_reader):
        query = (
            "SELECT unit FROM mfg_ops.latest_forecasts UNION SELECT model FROM mfg_ops.latest_predictions ORDER BY 1"
        )
        save_config_entries(store, PlantConfig())
        rows_after_removal = query_as_reader(query)
        save_config_entries(store, PlantConfig.model_validate(PLANT_CONFIG))
        assert rows_after_removal == []
        assert query_as_reader(query) == [("F1",), ("F2",), ("scrap",)]

    def test_reader_can_select_exactly_the_documented_relations(self, query_as_reader):
        page_text = (REPOSITORY_ROOT / "docs/store.md").read_text()
        documented_names = re.findall(r"^\| \[`mfg_ops\.(\w+)`\]", page_text, re.MULTILINE)
        rows = query_as_reader(
            """SELECT table_name, privilege_type FROM information_schema.table_privileges
               WHERE table_schema IN ('mfg_ops', 'mfg_ops_rows')"""
        )
        assert sorted(rows) == sorted((name, "SELECT") for name in documented_names)
        for name in documented_names:
            query_as_reader(f"SELECT * FROM mfg_ops.{name}")

    @pytest.mark.parametrize("schema_name", ["mfg_ops_filled", "mfg_ops_predictions"])
    def test_reader_can_select_a_new_view_immediately(self, store, query_as_reader, schema_name):
        store.execute(f"CREATE OR REPLACE VIEW {schema_name}.parts AS SELECT id FROM runs WHERE id = 1")
        assert query_as_reader(f"SELECT id FROM {schema_name}.parts") == [(1,)]

    @pytest.mark.parametrize(
        "statement",
        [
            "SELECT * FROM mfg_ops.champions",
            "DELETE FROM mfg_ops.forecasts",
            "UPDATE mfg_ops.run_history SET state = 'success'",
            "CREATE TABLE public.report ()",
            "CREATE TEMP TABLE report ()",
        ],
    )
    def test_reader_is_denied_internal_tables_and_writes(self, query_as_reader, statement):
        with pytest.raises(psycopg2.errors.InsufficientPrivilege):
            query_as_reader(statement)

    @pytest.mark.parametrize("database_name", ["source", "mlflow", "airflow", "postgres"])
    def test_reader_cannot_connect_to_another_database(self, class_plant_harness, database_name):
        server_url = class_plant_harness.services.postgres.get_reader_url().removesuffix("store")
        with pytest.raises(psycopg2.OperationalError, match="permission denied"):
            execute_sql(server_url + database_name, "SELECT 1")


def test_run_publishes_the_config_to_the_views(plant_harness):
    with open_store(plant_harness.services.get_url("store")) as store:
        save_config_entries(store, PlantConfig.model_validate(PLANT_CONFIG))
        save_forecasts(store, None, [make_forecast("F1", 10.0)])
    assert plant_harness.query_store("SELECT unit FROM latest_forecasts") == [("F1",)]
    plant = PlantContext(PlantConfig.model_validate(PARTS_CONFIG), plant_harness.services)
    start_run(plant, DagName.NIGHTLY, "key", None, [])
    assert plant_harness.query_store("SELECT unit FROM latest_forecasts") == []


def test_store_works_without_a_reader_role(plant_harness):
    """The database `source` stands for an external store: its owner has no CREATEROLE, and it has no reader role."""
    try:
        with open_store(plant_harness.services.get_url("source")) as store:
            assert store.fetch_all("SELECT * FROM latest_forecasts") == []
            assert store.fetch_value("SELECT relacl FROM pg_class WHERE relname = 'latest_forecasts'") is None
    finally:
        plant_harness.query_source(f"DROP SCHEMA IF EXISTS {', '.join(SCHEMAS)} CASCADE")


def test_restart_applies_a_new_reader_password(tmp_path):
    postgres = PostgresService(StateDirectory(tmp_path))
    secrets_path = tmp_path / "secrets.json"
    reader_urls = []
    try:
        for _ in range(2):
            postgres.start()
            postgres.wait_until_healthy()
            reader_urls.append(postgres.get_reader_url())
            assert execute_sql(reader_urls[-1], "SELECT 1") == [(1,)]
            secrets_path.write_text(json.dumps(json.loads(secrets_path.read_text()) | {"postgres reader": None}))
        with pytest.raises(psycopg2.OperationalError, match="password authentication failed"):
            execute_sql(reader_urls[0], "SELECT 1")
    finally:
        postgres.stop()
