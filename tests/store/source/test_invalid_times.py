"""Future times and implausible dates in the source."""

import pytest
from factories import format_day_offset, make_filter_readings
from harness import FILTERS_CONFIG

from mfg_ops.config import PlantConfig

GROUP_CONFIG = FILTERS_CONFIG["filters"]["air"]
TABLE_CONFIG = {"key": "id", "time": "at"}


@pytest.fixture
def utc_plant(plant_harness):
    """A plant with zoneless readings in UTC up to the wall clock. Only the newest is over the limit."""
    plant_harness.query_source(
        """CREATE TABLE readings AS
           SELECT id, 'F1' AS unit, CASE WHEN id = 0 THEN 510 ELSE 200 - id END AS dp,
                  now() AT TIME ZONE 'UTC' - interval '30 minutes' - id * interval '6 hours' AS at
           FROM generate_series(0, 99) AS id"""
    )
    return plant_harness


@pytest.fixture
def filter_plant(plant_harness):
    """A plant with daily readings of a filter that is 20 days old on day 20."""
    plant_harness.write_config(**FILTERS_CONFIG)
    plant_harness.load_frame("readings", make_filter_readings({"F1": 20}, days=20))
    return plant_harness


def get_alerts(plant):
    return {(alert["unit"], alert["kind"]): alert for alert in plant.get_json("alerts")}


def run_monitoring(plant, day_offset=20):
    plant.run_cli("watch", "--as-of", format_day_offset(day_offset))


def test_check_reports_future_rows_with_the_likely_offset(utc_plant):
    tables = {"lab": TABLE_CONFIG | {"from": "readings"}}
    utc_plant.write_config(**FILTERS_CONFIG, tables=tables, timezone="America/Regina")
    output = utc_plant.run_cli("check", expected_exit_code=2).stdout
    assert output.count("5.5 h ahead. They are read as America/Regina, but their likely offset is UTC ") == 2
    assert "Set filters.air.timezone, probably to UTC" in output
    assert "Set tables.lab.timezone, probably to UTC" in output


def test_sync_alerts_on_future_readings_until_the_group_has_its_timezone(utc_plant):
    utc_plant.write_config(**FILTERS_CONFIG, timezone="America/Chicago")
    utc_plant.run_cli("watch")
    assert get_alerts(utc_plant)["air", "invalid_time"]["severity"] == "warning"
    utc_plant.write_config(filters={"air": GROUP_CONFIG | {"timezone": "UTC"}}, timezone="America/Chicago")
    utc_plant.run_cli("watch")
    severities = {key: alert["severity"] for key, alert in get_alerts(utc_plant).items()}
    assert severities == {("F1", "filter_life"): "critical"}


def test_sync_alerts_on_future_records_until_the_table_has_its_timezone(utc_plant):
    table_config = TABLE_CONFIG | {"from": "readings"}
    utc_plant.write_config(tables={"lab": table_config}, timezone="America/Chicago")
    utc_plant.run_cli("run")
    assert get_alerts(utc_plant).keys() == {("lab", "invalid_time")}
    utc_plant.write_config(tables={"lab": table_config | {"timezone": "UTC"}}, timezone="America/Chicago")
    utc_plant.run_cli("run")
    assert get_alerts(utc_plant) == {}
    assert len(utc_plant.run_cli("export", "lab").csv) == 100


def test_sync_does_not_alert_on_rows_after_as_of(filter_plant):
    run_monitoring(filter_plant, day_offset=19.8)
    assert get_alerts(filter_plant) == {}


@pytest.mark.parametrize(("as_of", "has_alert"), [("2026-01-05T01:00Z", True), ("2026-01-04T13:00Z", False)])
def test_sync_alerts_on_export_that_ends_at_as_of_in_utc(plant_harness, as_of, has_alert):
    plant_harness.query_source(
        """CREATE TABLE readings AS SELECT 'F1' AS unit, 200 - id AS dp, date '2026-01-05' - id * interval '6h' AS at
           FROM generate_series(0, 99) AS id"""
    )
    plant_harness.write_config(**FILTERS_CONFIG, timezone="America/Chicago")
    plant_harness.run_cli("watch", "--as-of", as_of)
    assert (("air", "invalid_time") in get_alerts(plant_harness)) == has_alert


@pytest.mark.parametrize("time", ["0001-01-01", "1970-01-01", "2000-01-01 12:00", "9999-12-31 23:59", "-infinity"])
def test_sync_quarantines_an_implausible_reading_until_it_is_deleted(filter_plant, time):
    filter_plant.write_config(**FILTERS_CONFIG, timezone="Asia/Seoul")
    filter_plant.query_source("ALTER TABLE readings ALTER at TYPE timestamp")
    filter_plant.query_source("INSERT INTO readings (unit, at, dp) VALUES ('F1', %s, 100)", time)
    run_monitoring(filter_plant)
    date = time.partition(" ")[0]
    assert filter_plant.get_json("filters")[0]["age_days"] == pytest.approx(20)
    assert date in get_alerts(filter_plant)["air", "invalid_time"]["text"]
    assert date in filter_plant.run_cli("check", expected_exit_code=2).stdout
    filter_plant.query_source("DELETE FROM readings WHERE at = %s", time)
    run_monitoring(filter_plant)
    assert get_alerts(filter_plant) == {}


@pytest.mark.parametrize("time", ["0001-01-01", "1970-01-01"])
def test_sync_quarantines_an_implausible_replacement(filter_plant, time):
    filter_plant.write_config(filters={"air": GROUP_CONFIG | {"replacements": "changes"}}, timezone="Asia/Seoul")
    filter_plant.query_source("CREATE TABLE changes AS SELECT 'F1' AS unit, %s::date AS changed_on", time)
    run_monitoring(filter_plant)
    assert filter_plant.get_json("filters")[0]["age_days"] == pytest.approx(20)
    assert "filters.air.replacements.time" in get_alerts(filter_plant)["air", "invalid_time"]["text"]


def test_replaced_refuses_an_implausible_date(filter_plant):
    run_monitoring(filter_plant)
    result = filter_plant.run_cli("replaced", "F1", "--at", "1970-01-01", expected_exit_code=2)
    assert "is before 1981" in result.stderr


@pytest.mark.parametrize(("key", "expected_time_count"), [("id", 1), (["id", "at"], 3)])
def test_sync_keeps_a_record_with_an_implausible_time(plant_harness, key, expected_time_count):
    plant_harness.write_config(tables={"lab": TABLE_CONFIG | {"key": key}}, timezone="Asia/Seoul")
    plant_harness.query_source("CREATE TABLE lab (id int, at timestamp)")
    plant_harness.query_source("INSERT INTO lab VALUES (1, '2025-01-02'), (2, '0001-01-01'), (3, '9999-12-31')")
    plant_harness.run_cli("run")
    exported = plant_harness.run_cli("export", "lab").csv
    assert exported["id"].tolist() == [1, 2, 3]
    assert exported["at"].count() == expected_time_count
    assert "2 time(s)" in get_alerts(plant_harness)["lab", "invalid_time"]["text"]


def test_config_dump_omits_an_unset_timezone():
    """Fingerprints are digests of the dump, so a new key in it would retrain every model."""
    config = PlantConfig(tables={"lab": TABLE_CONFIG}, filters={"air": GROUP_CONFIG | {"replacements": "changes"}})
    assert "timezone" not in str([config.tables["lab"].model_dump(), config.filters["air"].model_dump()])
