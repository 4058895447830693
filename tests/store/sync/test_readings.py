"""Syncs of readings through `mfg-ops watch`."""

from datetime import UTC, datetime

import pytest
from factories import format_day_offset, make_filter_readings
from harness import FILTERS_CONFIG
from sync_helpers import list_source_readings, list_stored_readings

from mfg_ops.store.migrate import open_store


@pytest.fixture
def plant(plant_harness):
    plant_harness.write_config(**FILTERS_CONFIG)
    plant_harness.load_frame("readings", make_filter_readings({"F1": 20, "F2": 30}, days=40))
    plant_harness.query_source("ALTER TABLE readings ALTER at TYPE timestamptz USING at::timestamp AT TIME ZONE 'UTC'")
    return plant_harness


def sync_and_list_readings(plant):
    plant.run_cli("watch", "--as-of", format_day_offset(41))
    with open_store(plant.services.get_url("store")) as store:
        return list_stored_readings(plant, store, datetime.now(UTC))


def test_sync_copies_only_the_corrected_days(plant):
    assert sync_and_list_readings(plant) == list_source_readings(plant)
    plant.query_source("UPDATE readings SET dp = 1 WHERE at = %s", f"{format_day_offset(39)}Z")
    plant.query_source("DELETE FROM readings WHERE at = %s", f"{format_day_offset(38)}Z")
    assert sync_and_list_readings(plant) == list_source_readings(plant)
    assert plant.get_steps("last_watch")["filters.air.pull"]["figures"]["moved"] == 2


def test_sync_keeps_readings_that_the_source_ages_out(plant):
    expected_readings = sync_and_list_readings(plant)
    plant.query_source("DELETE FROM readings WHERE at < %s OR unit = 'F2'", f"{format_day_offset(39)}Z")
    assert sync_and_list_readings(plant) == expected_readings
