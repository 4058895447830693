"""The partial sync of a scoring run, and the full sync that follows it."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from mfg_ops.config import load_config
from mfg_ops.context import PlantContext
from mfg_ops.errors import DataError
from mfg_ops.pipeline import StepContext
from mfg_ops.steps.sync_recent_rows import sync_recent_rows
from mfg_ops.steps.sync_table import sync_table
from mfg_ops.store.repositories import records

START_TIME = datetime(2026, 1, 1, tzinfo=UTC)
ROW_COUNT = 400  # One row for each hour.
RECENT_KEY_COUNT = 20
SELECT_ROWS = """
SELECT id, 'SN' || lpad(id::text, 5, '0') AS serial, md5(id::text) AS code, id / 10 AS batch, id %% 10 AS piece,
       timestamptz '2026-01-01 00:00Z' + id * interval '1h' AS at,
       timestamp '2026-01-01' + id * interval '1h' AS local_at,
       id::float8 AS heat, id || ' mm' AS width, NULL::text AS result
FROM generate_series(%s, %s) AS id"""


class PartsPlant:
    """A plant with the table `parts`, whose sync steps are called directly."""

    def __init__(self, harness):
        self.harness = harness
        harness.query_source(f"CREATE TABLE parts AS {SELECT_ROWS}", 1, ROW_COUNT)

    def configure_table(self, label_delay=0, **settings):
        model = {"table": "parts", "target": "result", "label_delay": label_delay}
        self.harness.write_config(tables={"parts": {"key": "id"} | settings}, models={"scrap": model})

    def insert_rows(self, first_id, last_id):
        self.harness.query_source(f"INSERT INTO parts {SELECT_ROWS}", first_id, last_id)

    def call_step(self, step_function, hour):
        plant = PlantContext(load_config(self.harness.config_path), self.harness.services)
        with plant.open_store() as store:
            return step_function(StepContext(plant, store, "parts", START_TIME + timedelta(hours=hour)))

    def read_rows(self, columns):
        with PlantContext(load_config(self.harness.config_path), self.harness.services).open_store() as store:
            return records.read_records(store, records.require_latest_snapshot(store, "parts"), columns)


@pytest.fixture
def plant(plant_harness, monkeypatch):
    monkeypatch.setattr("mfg_ops.store.sync.recent_records.MAX_FULL_COMPARISON_ROWS", 0)
    monkeypatch.setattr("mfg_ops.store.repositories.record_indexes.RECENT_KEY_COUNT", RECENT_KEY_COUNT)
    monkeypatch.setattr("mfg_ops.store.repositories.record_indexes.KEY_ORDER_SAMPLE_SIZE", RECENT_KEY_COUNT // 2)
    return PartsPlant(plant_harness)


class TestRowSelection:
    @pytest.mark.parametrize(
        ("settings", "index_columns", "expected_old_count", "expected_advice"),
        [
            ({"time": "at"}, "at", 7, ""),
            ({"time": "local_at", "key": "code"}, "local_at", 7, ""),
            ({"time": "at"}, "id", RECENT_KEY_COUNT, ""),
            ({"key": "serial"}, "serial", RECENT_KEY_COUNT, ""),
            ({"key": ["batch", "piece"]}, "batch, piece", RECENT_KEY_COUNT, ""),
            ({"query": "SELECT id, result FROM parts WHERE heat > 0"}, "id", RECENT_KEY_COUNT, ""),
            ({"time": "at", "key": "code"}, "code", 7, "an index on (at)"),
            ({"key": "code"}, "code", ROW_COUNT, "the key is not increasing"),
        ],
    )
    def test_sync_recent_rows_compares_new_and_recent_rows(
        self, plant, settings, index_columns, expected_old_count, expected_advice
    ):
        plant.harness.query_source(f"CREATE INDEX ON parts ({index_columns})")
        plant.configure_table(**settings)
        plant.call_step(sync_table, ROW_COUNT)
        plant.insert_rows(ROW_COUNT + 1, ROW_COUNT + 30)
        plant.harness.query_source("UPDATE parts SET result = 'bad' WHERE id = %s", ROW_COUNT - 1)
        output = plant.call_step(sync_recent_rows, ROW_COUNT + 30)
        assert output.metrics == {"compared": expected_old_count + 30, "new": 30, "changed": 1}
        advice = output.message.partition("; ")[2]
        assert expected_advice in advice if expected_advice else not advice


def test_sync_recent_rows_finds_labels_that_are_due(plant):
    plant.configure_table(time="at", label_delay="5d")
    plant.call_step(sync_table, ROW_COUNT)
    plant.harness.query_source("UPDATE parts SET result = 'bad' WHERE id IN (1, %s)", ROW_COUNT - 5 * 24)
    assert plant.call_step(sync_recent_rows, ROW_COUNT + 1).metrics["changed"] == 1


def test_sync_recent_rows_ignores_added_column_and_keeps_units(plant, monkeypatch):
    monkeypatch.setattr("mfg_ops.store.sync.record_layouts.MAX_INLINE_ROW_BYTES", 10)
    plant.configure_table(time="at")
    plant.call_step(sync_table, ROW_COUNT)
    plant.insert_rows(ROW_COUNT + 1, ROW_COUNT + 1)
    plant.harness.query_source("ALTER TABLE parts ADD note text DEFAULT 'none'")
    assert plant.call_step(sync_recent_rows, ROW_COUNT + 1).metrics["changed"] == 0
    assert plant.read_rows(["width"])["width"].iloc[-1] == ROW_COUNT + 1


def test_sync_recent_rows_stores_nothing_if_key_is_duplicated(plant):
    plant.configure_table()
    plant.call_step(sync_table, ROW_COUNT)
    plant.insert_rows(ROW_COUNT, ROW_COUNT + 5)
    with pytest.raises(DataError, match="have the same id, 400"):
        plant.call_step(sync_recent_rows, ROW_COUNT + 5)
    assert len(plant.read_rows([])) == ROW_COUNT


def test_sync_recent_rows_stores_nothing_if_interrupted(plant, monkeypatch):
    def interrupt_sync(*_):
        raise KeyboardInterrupt

    plant.configure_table()
    plant.call_step(sync_table, ROW_COUNT)
    plant.insert_rows(ROW_COUNT + 1, ROW_COUNT + 5)
    with monkeypatch.context() as patch:
        patch.setattr("mfg_ops.store.sync.record_layouts.insert_incoming_rows", interrupt_sync)
        with pytest.raises(KeyboardInterrupt):
            plant.call_step(sync_recent_rows, ROW_COUNT + 5)
    assert plant.call_step(sync_recent_rows, ROW_COUNT + 5).metrics["new"] == 5


def test_sync_table_prunes_expired_partial_snapshots(plant):
    plant.configure_table()
    plant.call_step(sync_table, ROW_COUNT)

    def sync_heat(step_function, day, heat):
        plant.harness.query_source("UPDATE parts SET heat = %s WHERE id = %s", heat, ROW_COUNT)
        plant.call_step(step_function, ROW_COUNT + 24 * day)

    for day in (1, 20):
        sync_heat(sync_recent_rows, day, heat=-day)
        sync_heat(sync_recent_rows, day + 1, heat=-day - 1)
        plant.insert_rows(-day, -day)  # Only a full sync finds this row, so it creates a snapshot of its own.
        plant.call_step(sync_table, ROW_COUNT + 24 * (day + 2))
    sync_heat(sync_table, 40, heat=-40)

    heat_query = "SELECT c7 FROM mfg_ops_rows.layout_1 WHERE c0 = %s ORDER BY added_in"
    assert plant.harness.query_store(heat_query, ROW_COUNT) == [(ROW_COUNT,), (-2,), (-20,), (-21,), (-40,)]
    assert plant.harness.query_store("SELECT id FROM snapshots WHERE columns::text = '{}' ORDER BY id") == [(2,), (3,)]
    with PlantContext(load_config(plant.harness.config_path), plant.harness.services).open_store() as store:
        first_night_rows = records.read_records(store, records.get_snapshot(store, 4), ["heat"])
    assert (len(first_night_rows), first_night_rows.loc[str(ROW_COUNT), "heat"]) == (ROW_COUNT + 1, -2)


def test_sync_table_reconciles_after_later_scoring_run(plant):
    plant.configure_table(time="at")
    plant.call_step(sync_table, ROW_COUNT)
    plant.insert_rows(ROW_COUNT + 1, ROW_COUNT + 10)
    plant.harness.query_source("DELETE FROM parts WHERE id = 1")
    plant.call_step(sync_recent_rows, ROW_COUNT + 10)
    metrics = plant.call_step(sync_table, ROW_COUNT + 5).metrics
    assert metrics == {"rows": ROW_COUNT + 9, "new": 10, "changed": 0, "deleted": 1}


def test_sync_table_reports_same_changes_as_without_scoring_runs(plant):
    """Apply random inserts, updates and deletions between partial syncs, and compare with the source's net changes."""
    generator = random.Random(0)
    plant.configure_table(time="at")
    plant.call_step(sync_table, ROW_COUNT)
    last_id = ROW_COUNT
    for _ in range(3):
        before = dict(plant.harness.query_source("SELECT id, heat FROM parts"))
        for _ in range(3):
            plant.insert_rows(last_id + 1, last_id + 8)
            last_id += 8
            updated_ids = [generator.randint(1, last_id), *generator.sample(range(last_id - 20, last_id), 4)]
            plant.harness.query_source("UPDATE parts SET heat = heat + 1 WHERE id = ANY(%s)", updated_ids)
            plant.harness.query_source("DELETE FROM parts WHERE id = %s", last_id - generator.randint(0, 20))
            plant.call_step(sync_recent_rows, last_id)
        after = dict(plant.harness.query_source("SELECT id, heat FROM parts"))
        assert plant.call_step(sync_table, last_id).metrics == {
            "rows": len(after),
            "new": len(after.keys() - before.keys()),
            "changed": sum(before[key] != after[key] for key in before.keys() & after.keys()),
            "deleted": len(before.keys() - after.keys()),
        }
        assert plant.read_rows(["id", "heat"]).set_index("id")["heat"].to_dict() == after


def test_drift_period_starts_at_previous_full_sync(plant):
    plant.configure_table()
    plant.call_step(sync_table, ROW_COUNT)
    for first_id in (ROW_COUNT + 1, ROW_COUNT + 21):
        plant.insert_rows(first_id, first_id + 19)
        plant.call_step(sync_recent_rows, first_id + 19)
    plant.call_step(sync_table, ROW_COUNT + 40)
    with PlantContext(load_config(plant.harness.config_path), plant.harness.services).open_store() as store:
        snapshot = records.require_latest_snapshot(store, "parts", include_partial=False)
        assert (snapshot.id, records.find_earlier_snapshot_id(store, snapshot, 10)) == (3, 1)


class TestSensors:
    FEATURE = "mill.load.mean"

    @pytest.fixture
    def sensor_plant(self, plant):
        plant.harness.query_source(
            "CREATE TABLE mill AS SELECT batch, 1.0 AS load FROM generate_series(0, 50) AS batch"
        )
        plant.configure_table(time="at", sensors={"mill": {"table": "mill", "join": "batch", "statistics": ["mean"]}})
        plant.call_step(sync_table, ROW_COUNT)
        return plant

    def test_full_sync_updates_older_rows_that_share_a_window_with_new_row(self, sensor_plant):
        sensor_plant.harness.query_source("INSERT INTO mill VALUES (1, 3)")
        sensor_plant.insert_rows(ROW_COUNT + 1, ROW_COUNT + 1)
        sensor_plant.harness.query_source("UPDATE parts SET batch = 1 WHERE id > %s", ROW_COUNT)
        sensor_plant.call_step(sync_recent_rows, ROW_COUNT + 1)
        assert sensor_plant.read_rows([self.FEATURE])[self.FEATURE].iloc[-1] == 2
        assert sensor_plant.call_step(sync_table, ROW_COUNT + 1).metrics["changed"] == 10
        assert (sensor_plant.read_rows([self.FEATURE])[self.FEATURE] == 2).sum() == 11

    def test_sync_recent_rows_refuses_changed_sensor_config(self, sensor_plant):
        sensor_plant.configure_table(time="at", sensors={"mill": {"table": "mill", "join": "batch"}})
        with pytest.raises(DataError, match='"sensors" has changed'):
            sensor_plant.call_step(sync_recent_rows, ROW_COUNT + 1)
