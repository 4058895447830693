"""Readings from the tables of Ignition, ThingsBoard, Home Assistant and Telegraf."""

import historian_schemas
import pandas as pd
import pytest
import yaml

from mfg_ops.config import FilterGroupConfig
from mfg_ops.errors import DataError
from mfg_ops.store.source import open_source
from mfg_ops.store.source.invalid_times import find_invalid_times
from mfg_ops.store.source.readings import ALL_TIME, ReadingSource, TimeRange, open_reading_table

AS_OF = pd.Timestamp("2026-03-01", tz="UTC").to_pydatetime()
CREATE_TRUTH = """
SET timezone = 'UTC';
CREATE TABLE truth AS
SELECT 'ahu' || number AS unit, name, timestamptz '2026-01-10 00:00:00.25Z' + day * interval '1 day' AS at,
       (CASE name WHEN 'dp' THEN 100.5 + day * number ELSE 80 END)::float8 AS value
FROM generate_series(1, 2) AS number, generate_series(0, 44) AS day, (VALUES ('dp'), ('fan')) AS names(name);
"""
IGNITION_KEYS = {"historian": "ignition", "tags": {"pattern": "b1/{unit}/{name}"}}
CASES = {
    "ignition": (historian_schemas.IGNITION, IGNITION_KEYS),
    "thingsboard": (historian_schemas.THINGSBOARD, {"historian": "thingsboard"}),
    "home assistant": (historian_schemas.HOME_ASSISTANT, {"historian": "home_assistant"}),
    "telegraf columns": (historian_schemas.TELEGRAF_COLUMNS, {"historian": "telegraf"}),
    "telegraf tag table": (historian_schemas.TELEGRAF_TAG_TABLE, {"historian": "telegraf", "unit": "ahu"}),
    "telegraf jsonb": (historian_schemas.TELEGRAF_JSONB, {"historian": "telegraf", "table": "modbus"}),
}


def make_group(keys):
    return FilterGroupConfig.model_validate({"signal": "dp", "airflow": "fan", "limit": 450} | keys)


def read_readings(harness, keys, time_range=ALL_TIME):
    """Return the sorted (unit, series, time, value) rows that a group with the config `keys` reads."""
    group = make_group(keys)
    with open_source(harness.services.get_url("source")) as source:
        table = open_reading_table(source, group, "filters.air", "America/Chicago")
        rows = source.fetch_all(ReadingSource(table, group, AS_OF).compose_query([time_range]))
    return sorted(
        (row.unit, name, row.time, value)
        for row in rows
        for name, value in zip(group.measured_columns, row.cells, strict=True)
        if not pd.isna(value)
    )


def list_true_readings(harness):
    return sorted(harness.query_source("SELECT unit, name, at, value FROM truth"))


@pytest.fixture(scope="class", params=CASES)
def historian_keys(request, class_plant_harness):
    """Write the readings in one historian's schema, and return the config keys that read them."""
    schema_sql, keys = CASES[request.param]
    class_plant_harness.query_source("DROP SCHEMA public CASCADE; CREATE SCHEMA public;" + CREATE_TRUTH + schema_sql)
    return keys


class TestEachHistorian:
    def test_reader_returns_the_good_readings(self, class_plant_harness, historian_keys):
        assert read_readings(class_plant_harness, historian_keys) == list_true_readings(class_plant_harness)

    def test_reader_selects_a_time_range(self, class_plant_harness, historian_keys):
        time_range = TimeRange(AS_OF.replace(month=1, day=30), AS_OF.replace(month=2, day=3))
        true_rows = list_true_readings(class_plant_harness)
        expected = [row for row in true_rows if time_range.start <= row[2] < time_range.end]
        assert len(expected) == 16
        assert read_readings(class_plant_harness, historian_keys, time_range) == expected

    def test_reader_finds_the_start_of_the_history(self, class_plant_harness, historian_keys):
        expected = list_true_readings(class_plant_harness)[0][2]
        if historian_keys == IGNITION_KEYS:  # Ignition purges whole months.
            expected = AS_OF.replace(month=1)
        with open_source(class_plant_harness.services.get_url("source")) as source:
            table = open_reading_table(source, make_group(historian_keys), "filters.air", "Asia/Seoul")
            assert table.fetch_earliest_time("time") == expected

    def test_init_drafts_one_group_and_no_table_of_the_historian(self, class_plant_harness, historian_keys):
        class_plant_harness.config_path.unlink(missing_ok=True)
        class_plant_harness.run_cli("init", class_plant_harness.services.get_url("source"))
        config = yaml.safe_load(class_plant_harness.config_path.read_text())
        (group,) = config["filters"].values()
        assert set(config.get("tables") or ()) <= {"truth"}
        assert group["airflow"] == "fan"
        assert read_readings(class_plant_harness, group | {"limit": 450}) == list_true_readings(class_plant_harness)


@pytest.fixture
def ignition_harness(plant_harness):
    plant_harness.query_source(CREATE_TRUTH + historian_schemas.IGNITION)
    plant_harness.write_config(filters={"air": IGNITION_KEYS | {"signal": "dp", "limit": 450}})
    return plant_harness


def test_monitoring_run_finds_the_table_of_a_new_month(ignition_harness):
    ignition_harness.run_cli("watch", "--as-of", "2026-02-24")
    ignition_harness.query_source(
        """INSERT INTO truth VALUES ('ahu1', 'dp', '2026-03-01 06:00Z', 150.5);
           SELECT add_partition('sqlt_data_1_2026_03', '2026-03-01', 0)"""
    )
    ignition_harness.run_cli("watch", "--as-of", "2026-03-02")
    readings = {forecast["unit"]: forecast["reading"] for forecast in ignition_harness.get_json("filters")}
    assert readings["ahu1"] == pytest.approx(150.5, abs=3)


def test_reader_refuses_a_tag_of_two_gateways_until_scope_selects_one(ignition_harness):
    ignition_harness.query_source(
        """INSERT INTO sqlth_te VALUES (99, 'b1/ahu1/dp', 2);
           INSERT INTO sqlt_data_1_2026_01 VALUES (99, NULL, 7, NULL, NULL, 192, 1768500000000)"""
    )
    with pytest.raises(DataError, match=r'historian\.scope: the tag "b1/ahu1/dp" .* scopes 1, 2'):
        read_readings(ignition_harness, IGNITION_KEYS)
    keys = IGNITION_KEYS | {"historian": {"kind": "ignition", "scope": "1"}}
    assert read_readings(ignition_harness, keys) == list_true_readings(ignition_harness)


def test_epoch_in_another_unit_is_an_invalid_time(ignition_harness):
    ignition_harness.query_source(
        """INSERT INTO sqlt_data_1_2026_01 (tagid, floatvalue, dataintegrity, t_stamp)
           VALUES (1, 7, 192, 1768500000), (1, 7, 192, 1768500000000000000)"""
    )
    assert read_readings(ignition_harness, IGNITION_KEYS) == list_true_readings(ignition_harness)
    with open_source(ignition_harness.services.get_url("source")) as source:
        table = open_reading_table(source, make_group(IGNITION_KEYS), "filters.air", "UTC")
        assert find_invalid_times("filters.air.time", table, "time").implausible_count == 2


def test_check_lists_the_historians_tags_if_none_matches(ignition_harness):
    group = {"historian": "ignition", "tags": {"pattern": "B1/{unit}/{name}"}, "signal": "dp", "limit": 450}
    ignition_harness.write_config(filters={"air": group})
    result = ignition_harness.run_cli("check", expected_exit_code=None)
    assert "Its tags include: b1/ahu1/dp, b1/ahu1/fan" in result.stdout + result.stderr


def test_reader_names_the_tables_that_the_source_lacks(plant_harness):
    with pytest.raises(DataError, match=r"filters\.air\.historian: the source lacks .* ts_kv and device"):
        read_readings(plant_harness, {"historian": "thingsboard"})


@pytest.mark.parametrize("key", ["table", "query", "time"])
def test_group_config_rejects_a_key_that_the_historian_replaces(key):
    with pytest.raises(ValueError, match=f'Remove "{key}"'):
        make_group({"historian": "ignition", key: "readings"})
