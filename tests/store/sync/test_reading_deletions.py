"""The rules for deleting stored readings that the source lacks."""

import runpy

import pytest
from factories import format_day_offset, make_filter_readings
from harness import FILTERS_CONFIG, get_received_alerts

from mfg_ops.store.migrate import MIGRATIONS_DIRECTORY

INSERT_READING = "INSERT INTO readings (unit, at, dp) VALUES (%s, %s, %s)"
RELOAD_SOURCE = "TRUNCATE readings; INSERT INTO readings TABLE original"


@pytest.fixture
def plant(plant_harness, webhook):
    """F1 and F2 have 381 daily readings in the store, and the last 90 in the source. Both have an RUL over 60 days."""
    plant_harness.write_config(**FILTERS_CONFIG, alerts={"to": [webhook.url]})
    plant_harness.load_frame("readings", make_filter_readings({"F1": 5, "F2": 30}, days=380))
    plant_harness.query_source("ALTER TABLE readings ALTER at TYPE timestamp")
    run_monitoring(plant_harness)
    plant_harness.query_source("DELETE FROM readings WHERE at <= %s", format_day_offset(290))
    return plant_harness


def run_monitoring(plant):
    return plant.run_cli("watch", "--as-of", format_day_offset(380))


def delete_source_days(plant, first_day, last_day, unit_pattern="%"):
    statement = "DELETE FROM readings WHERE at BETWEEN %s AND %s AND unit LIKE %s"
    plant.query_source(statement, format_day_offset(first_day), format_day_offset(last_day), unit_pattern)


def count_stored_readings(plant):
    return dict(plant.query_store("SELECT unit, sum(reading_count) FROM reading_days GROUP BY unit"))


def list_alerts(plant):
    return [(alert["kind"], alert["severity"]) for alert in plant.get_json("alerts")]


@pytest.mark.parametrize("time", ["2000-01-01", format_day_offset(100.5), format_day_offset(289.5)])
def test_sync_deletes_no_history_after_a_misdated_reading(plant, time):
    plant.query_source(INSERT_READING, "F1", time, 100)
    run_monitoring(plant)
    plant.run_cli("confirm", "air")
    assert count_stored_readings(plant) == {"F1": 382, "F2": 381}


def test_sync_archives_the_value_that_a_misdated_reading_supersedes(plant):
    time = format_day_offset(100)
    original_values = plant.query_store("SELECT series[1][1] FROM reading_days WHERE unit = 'F1' AND day = %s", time)
    plant.query_source(INSERT_READING, "F1", time, 1)
    run_monitoring(plant)
    assert plant.query_store("SELECT cells[1] FROM deleted_readings WHERE superseded") == original_values
    assert count_stored_readings(plant) == {"F1": 381, "F2": 381}


def test_sync_deletes_no_history_after_a_backfill_of_old_days(plant):
    run_monitoring(plant)
    plant.load_frame("readings", make_filter_readings({"F1": 5}, days=380)[:150])
    delete_source_days(plant, 291, 291)
    plant.run_cli("confirm", "air")
    assert count_stored_readings(plant) == {"F1": 381, "F2": 381}


@pytest.mark.parametrize(("first_day", "last_day"), [(346, 380), (300, 380), (374, 380), (374, 379)])
def test_sync_keeps_the_forecasts_and_only_warns_during_a_reload(plant, webhook, first_day, last_day):
    forecasts = plant.get_json("filters")
    delete_source_days(plant, first_day, last_day)
    assert "`mfg-ops confirm air`" in run_monitoring(plant).stderr
    assert plant.get_json("filters") == forecasts
    assert get_received_alerts(webhook) == ["WARNING air"]


def test_sync_resolves_the_warning_after_a_reload_completes(plant):
    plant.query_source("CREATE TABLE original AS TABLE readings")
    delete_source_days(plant, 346, 380)
    run_monitoring(plant)
    assert list_alerts(plant) == [("odd_pull", "warning")]
    plant.query_source(RELOAD_SOURCE)
    run_monitoring(plant)
    assert list_alerts(plant) == []


def test_sync_defers_deletions_for_each_unit_separately(plant):
    delete_source_days(plant, 300, 329, "F1")
    delete_source_days(plant, 300, 300, "F2")
    run_monitoring(plant)
    assert count_stored_readings(plant) == {"F1": 381, "F2": 380}


def test_sync_removes_a_deleted_reading_from_the_forecast(plant):
    forecasts = plant.get_json("filters")
    plant.query_source(INSERT_READING, "F2", format_day_offset(379.9), 140)
    run_monitoring(plant)
    assert plant.get_json("filters") != forecasts
    delete_source_days(plant, 379.9, 379.9)
    run_monitoring(plant)
    assert plant.get_json("filters") == forecasts
    assert plant.query_store("SELECT unit, cells FROM deleted_readings") == [("F2", [140])]


def test_confirm_undo_restores_a_confirmed_deletion_once(plant):
    query = "SELECT unit, times, series FROM reading_days ORDER BY unit, day"
    original_days = plant.query_store(query)
    delete_source_days(plant, 311, 380)
    plant.run_cli("confirm", "air")
    assert count_stored_readings(plant) == {"F1": 311, "F2": 311}
    assert "140 readings restored" in plant.run_cli("confirm", "air", "--undo").stdout
    assert plant.query_store(query) == original_days
    assert "no deleted readings" in plant.run_cli("confirm", "air", "--undo", expected_exit_code=2).stderr


def test_confirm_undo_skips_a_reading_that_the_source_has_again(plant):
    plant.query_source("CREATE TABLE original AS TABLE readings")
    delete_source_days(plant, 350, 350)
    run_monitoring(plant)
    plant.query_source(RELOAD_SOURCE)
    run_monitoring(plant)
    plant.run_cli("confirm", "air", "--undo", expected_exit_code=2)
    assert count_stored_readings(plant) == {"F1": 381, "F2": 381}


def test_sync_replaces_shifted_timestamps_without_an_alert(plant):
    plant.query_source("UPDATE readings SET at = at - interval '5 hours'")
    run_monitoring(plant)
    start = format_day_offset(292)
    stored_times = plant.query_store("SELECT unit, unnest(times)::timestamp FROM reading_days WHERE day >= %s", start)
    source_times = plant.query_source("SELECT unit, at FROM readings WHERE at >= %s", start)
    assert sorted(stored_times) == sorted(source_times)
    assert list_alerts(plant) == []


def test_sync_defers_the_loss_of_one_historian_tag(plant_harness):
    historian_keys = {"tags": {"tag": "tag", "value": "value"}, "environment": "dust"}
    plant_harness.write_config(filters={"air": FILTERS_CONFIG["filters"]["air"] | historian_keys})
    plant_harness.query_source(
        """CREATE TABLE readings AS SELECT 'F1' AS unit, tag, %s::date + day_offset AS at, 100.0 + day_offset AS value
           FROM generate_series(300, 380) AS day_offset, unnest('{dp,dust}'::text[]) AS tag""",
        format_day_offset(0),
    )
    run_monitoring(plant_harness)
    plant_harness.query_source("DELETE FROM readings WHERE tag = 'dp' AND at > %s", format_day_offset(375))
    assert "5 missing from the source" in run_monitoring(plant_harness).stderr
    assert count_stored_readings(plant_harness) == {"F1": 162}


def test_migration_quarantines_stored_implausible_dates(plant):
    forecasts = plant.get_json("filters")
    plant.query_store(
        """CREATE TABLE public.saved_days AS
           SELECT "group", unit, day, checksum, reading_count, last_time, times, columns, series FROM reading_days"""
    )
    plant.query_store("DROP SCHEMA mfg_ops CASCADE; CREATE SCHEMA mfg_ops")
    initial_migration = runpy.run_path(MIGRATIONS_DIRECTORY / "versions/0001_tables.py")
    plant.query_store(initial_migration["TABLES"])
    plant.query_store(
        """CREATE TABLE alembic_version AS SELECT '0001' AS version_num;
           INSERT INTO reading_days TABLE public.saved_days;
           DROP TABLE public.saved_days;
           INSERT INTO reading_days
           VALUES ('air', 'F1', '1970-01-01', '1', 1, '1970-01-01', '{1970-01-01}', '{dp}', '{{480}}')"""
    )
    run_monitoring(plant)
    assert plant.get_json("filters") == forecasts
    assert plant.query_store("SELECT day::text FROM reading_days WHERE quarantined") == [("1970-01-01",)]
