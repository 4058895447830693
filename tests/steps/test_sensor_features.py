"""Window features in the sync of a record table."""

from datetime import UTC, datetime

import historian_schemas
import pandas as pd
import pytest

from mfg_ops.config import load_config
from mfg_ops.context import PlantContext
from mfg_ops.pipeline import StepContext
from mfg_ops.sensors.frames import compute_sensor_features
from mfg_ops.steps.sync_table import sync_table
from mfg_ops.store.repositories import records

# Two lines have a reading every 5 minutes and a record every 2 hours, across the start of daylight saving time.
CREATE_TABLES = """
CREATE TABLE kiln AS SELECT line, at, 900 + line + 10 * sin(extract(epoch FROM at) / 5000) AS heat, true AS is_running
FROM generate_series(timestamp '2026-03-27', '2026-04-01', '5 minutes') AS at, generate_series(1, 2) AS line;
DELETE FROM kiln WHERE at >= '2026-03-29 02:00' AND at < '2026-03-29 03:00';
ALTER TABLE kiln ADD id serial PRIMARY KEY;
CREATE TABLE lab AS SELECT row_number() OVER (ORDER BY at, line) AS id, line::float8, at
FROM generate_series(timestamp '2026-03-27 05:00', '2026-04-01', '2 hours') AS at, generate_series(1, 2) AS line"""
KILN = {"table": "kiln", "time": "at", "join": "line", "windows": ["1h", "4h"], "delay": "30m"}
AS_OF = datetime(2026, 4, 10, tzinfo=UTC)


class SensorPlant:
    """A plant whose table `lab` has the sensor `kiln`."""

    def __init__(self, harness):
        self.harness = harness
        harness.query_source(CREATE_TABLES)
        self.configure_sensor()

    def configure_sensor(self, **settings):
        table = {"key": "id", "time": "at", "sensors": {"kiln": KILN | settings}}
        self.harness.write_config(timezone="Europe/Berlin", tables={"lab": table})

    def sync_changes(self, confirmed=False):
        """Sync the table, and return the number of changed rows and the stored features."""
        plant = PlantContext(load_config(self.harness.config_path), self.harness.services)
        with plant.open_store() as store:
            output = sync_table(StepContext(plant, store, "lab", AS_OF), confirmed)
            snapshot = records.require_latest_snapshot(store, "lab")
            features = records.read_records(store, snapshot, snapshot.sensor_columns)
        return output.metrics["changed"], features.reset_index(drop=True)

    def compute_expected_features(self):
        lab = pd.DataFrame(self.harness.query_source("SELECT line, at FROM lab ORDER BY id"), columns=["line", "at"])
        rows = self.harness.query_source("SELECT line, at, heat, is_running FROM kiln")
        readings = pd.DataFrame(rows, columns=["line", "at", "heat", "is_running"])
        sensor = load_config(self.harness.config_path).tables["lab"].sensors["kiln"]
        return compute_sensor_features(lab, readings, sensor, "kiln", "at", timezone="Europe/Berlin")


def set_part_count(monkeypatch, part_count):
    """Make a nightly sync compare one of `part_count` parts of the older windows."""
    limits = {"MAX_FULL_COMPARISON_READINGS": 0, "PART_READINGS": 1, "MAX_PART_COUNT": part_count}
    for name, limit in limits.items():
        monkeypatch.setattr(f"mfg_ops.store.sync.window_features.{name}", limit)


@pytest.fixture
def plant(plant_harness):
    return SensorPlant(plant_harness)


def test_sync_table_computes_same_features_as_frames_in_any_batch_size(plant, monkeypatch):
    monkeypatch.setattr("mfg_ops.store.sync.window_summaries.TARGET_BATCH_VALUES", 600)
    monkeypatch.setattr("mfg_ops.store.sync.window_summaries.MAX_BATCH_VALUES", 1200)
    monkeypatch.setattr("mfg_ops.store.sync.record_layouts.MAX_INLINE_ROW_BYTES", 100)
    _, features = plant.sync_changes()
    assert features.shape == (116, 36)
    assert features.notna().all(axis=None)
    pd.testing.assert_frame_equal(features, plant.compute_expected_features())
    monkeypatch.setattr("mfg_ops.store.sync.window_summaries.TARGET_BATCH_VALUES", 900)
    assert plant.sync_changes()[0] == 0


def test_sync_table_changes_only_rows_that_readings_affect(plant):
    plant.sync_changes()
    for statement in [
        "INSERT INTO kiln VALUES (1, '2026-03-28 10:02', 2000, true)",
        "UPDATE kiln SET heat = NULL WHERE line = 2 AND at = '2026-03-30 10:00'",
        "DELETE FROM kiln WHERE heat = 2000",
    ]:
        plant.harness.query_source(statement)
        changed_count, features = plant.sync_changes()
        assert changed_count == 2
        pd.testing.assert_frame_equal(features, plant.compute_expected_features())


def test_sync_table_finds_late_reading_of_long_history_within_cycle(plant, monkeypatch):
    set_part_count(monkeypatch, 3)
    plant.sync_changes()
    plant.harness.query_source("INSERT INTO kiln VALUES (1, '2026-03-29 10:02', 2000, true)")
    changed_counts = [plant.sync_changes()[0] for _ in range(3)]
    assert sum(changed_counts) == 2
    assert 0 in changed_counts


def test_sync_table_updates_all_records_of_a_window_that_a_new_record_selects(plant, monkeypatch):
    set_part_count(monkeypatch, 100)
    plant.sync_changes()
    plant.harness.query_source(
        """INSERT INTO kiln VALUES (1, '2026-03-29 10:32', 2000, true);
           INSERT INTO lab SELECT 1000 + id, line, at FROM lab WHERE line = 1 AND at::date = '2026-03-29'"""
    )
    pd.testing.assert_frame_equal(plant.sync_changes()[1], plant.compute_expected_features())


def test_sync_table_adds_columns_for_new_phase_of_batches_without_times(plant):
    sensor = {"table": "kiln", "join": "line", "phase": "is_running", "statistics": "count"}
    table = {"key": "line", "query": "SELECT DISTINCT line FROM lab", "sensors": {"kiln": sensor}}
    plant.harness.write_config(tables={"lab": table})
    plant.sync_changes()
    plant.harness.query_source("INSERT INTO kiln VALUES (2, NULL, 20, false)")
    assert plant.sync_changes()[1].to_dict("list") == {
        "kiln.heat.count_is_running_true": [1429, 1429],
        "kiln.heat.count_is_running_false": [0, 1],
    }


def test_sync_table_keeps_features_of_aged_out_readings(plant):
    _, expected = plant.sync_changes()
    plant.harness.query_source("DELETE FROM kiln WHERE at < '2026-03-30 09:50'")
    assert plant.sync_changes(confirmed=True)[0] == 0

    plant.harness.query_source("ALTER TABLE lab ADD operator text")
    plant.configure_sensor(windows=["1h", "2h", "4h"])
    pd.testing.assert_frame_equal(plant.sync_changes()[1][expected.columns], expected)

    plant.configure_sensor(delay="1h")
    assert plant.sync_changes()[1].loc[0, "kiln.heat.count_1h"] == 0
    plant.configure_sensor()
    pd.testing.assert_frame_equal(plant.sync_changes()[1], expected)


def test_sync_table_reads_tag_table_like_wide_table(plant):
    plant.harness.query_source(
        """CREATE TABLE tags AS
           SELECT 'site.' || line || '.' || name AS tag, at AT TIME ZONE 'Europe/Berlin' AS at, value
           FROM kiln, LATERAL (VALUES ('heat', heat::text), ('door', 'Bad Input')) AS cells(name, value)"""
    )
    plant.configure_sensor(table="tags", tags={"pattern": "site.{line}.{name}"}, columns="heat")
    _, features = plant.sync_changes()
    plant.configure_sensor(columns="heat")
    pd.testing.assert_frame_equal(features, plant.compute_expected_features())


@pytest.mark.parametrize(
    ("kind", "schema_sql", "pattern"),
    [
        ("ignition", historian_schemas.IGNITION, "b1/{unit}/{name}"),
        ("telegraf", historian_schemas.TELEGRAF_COLUMNS, "{unit}/{name}"),
    ],
    ids=["ignition", "telegraf"],
)
def test_sync_table_reads_historian(plant, kind, schema_sql, pattern):
    plant.harness.query_source(
        f"""SET timezone = 'UTC';
            CREATE TABLE truth AS SELECT 'ahu' || number AS unit, name, at, (100 * number)::float8 AS value
            FROM generate_series(1, 2) AS number, unnest(ARRAY['dp', 'fan']) AS name,
                 generate_series(timestamptz '2026-01-10', '2026-02-23', '1 day') AS at; {schema_sql}"""
    )
    sensor = {"historian": kind, "tags": {"pattern": pattern}, "join": {"id": "unit"}, "windows": "5d", "columns": "dp"}
    sensor["min_coverage"] = 0  # The schemas follow each reading with one of bad quality, which ends it.
    query = "SELECT 'ahu' || generate_series(1, 3) AS id, timestamptz '2026-02-03 12:00Z' AS at"
    table = {"key": "id", "time": "at", "query": query, "sensors": {"air": sensor}}
    plant.harness.write_config(tables={"lab": table})
    features = plant.sync_changes()[1].fillna(-1)
    assert features[["air.dp.mean_5d", "air.dp.count_5d"]].to_numpy().tolist() == [[100, 5], [200, 5], [-1, 0]]


def test_sync_table_adds_features_when_first_tag_arrives(plant):
    plant.harness.query_source("CREATE TABLE tags (line integer, at timestamp, tag text, value float8)")
    plant.configure_sensor(table="tags", tags={"tag": "tag"}, windows="1h")
    assert plant.sync_changes()[1].shape == (116, 0)
    plant.harness.query_source("INSERT INTO tags SELECT line, at, 'heat', heat FROM kiln")
    assert plant.sync_changes()[1]["kiln.heat.mean_1h"].notna().all()


def test_check_validates_sensor_keys(plant):
    assert "36 features; 116 of 116 records checked have values" in plant.harness.run_cli("check").stdout
    for settings, expected_error in [
        ({"join": {"line": "lien"}}, 'sensors.kiln.join: table kiln has no column "lien". Did you mean "line"?'),
        ({"join": "shift"}, 'sensors.kiln.join: table lab has no column "shift"'),
        ({"time": "id"}, 'sensors.kiln.time: column "id" of table kiln has type bigint'),
        ({"start": "at"}, '"windows" and "start" both define'),
    ]:
        plant.configure_sensor(**settings)
        assert expected_error in plant.harness.run_cli("check", expected_exit_code=2).stdout
