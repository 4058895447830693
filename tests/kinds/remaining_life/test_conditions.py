"""Conditions, their alerts and the settings of units, from the source tables to the output of the commands."""

from types import SimpleNamespace

import pandas as pd
import pytest
from factories import format_day_offset, make_filter_readings
from harness import FILTERS_CONFIG
from model_scenarios import run_nightly

EVENT_DAY = 390  # Each filter is 60 days old.
UNITS = ("torn", "zero", "low_limit", "healthy")


def get_outputs(plant, day):
    plant.run_cli("watch", "--as-of", format_day_offset(day))
    return SimpleNamespace(
        forecasts={forecast["unit"]: forecast for forecast in plant.get_json("filters")},
        alerts={(alert["unit"], alert["kind"]): alert for alert in plant.get_json("alerts")},
    )


@pytest.fixture(scope="module")
def outputs(module_plant_harness):
    """The output by day. Every filter is replaced on day 430, and the faults last from `EVENT_DAY` until then."""
    plant = module_plant_harness
    readings = make_filter_readings(dict.fromkeys(UNITS, 20), days=450)
    is_faulty = readings["at"].between(format_day_offset(EVENT_DAY), format_day_offset(429))
    readings.loc[is_faulty & (readings["unit"] == "torn"), "dp"] = 160 + readings["dp"] % 3
    readings.loc[is_faulty & (readings["unit"] == "zero"), "dp"] = 0
    plant.load_frame("readings", readings)
    plant.load_frame("washes", pd.DataFrame({"unit": ["retired"], "at": [pd.Timestamp(format_day_offset(5))]}))
    settings = {"units": {"low_limit": {"limit": 240, "area": "paint", "asset_id": "4711"}}, "cleanings": "washes"}
    plant.write_config(filters={"air": FILTERS_CONFIG["filters"]["air"] | settings})
    run_nightly(plant, EVENT_DAY - 2)
    return {day: get_outputs(plant, day) for day in (EVENT_DAY + 3, 410, 420, 434)}


@pytest.mark.parametrize(("unit", "condition"), [("torn", "suspected_leak"), ("zero", "sensor_fault")])
def test_fault_raises_alert_and_is_not_ok(outputs, unit, condition):
    output = outputs[EVENT_DAY + 3]
    assert (output.forecasts[unit]["condition"], output.forecasts[unit]["state"]) == (condition, "unknown")
    assert (unit, condition) in output.alerts


@pytest.mark.parametrize("unit", ["torn", "zero"])
def test_fault_counts_down_to_life_alert(outputs, unit):
    assert "count down from the last valid reading" in outputs[420].alerts[unit, "filter_life"]["text"]


def test_replacement_resolves_all_alerts_and_is_marked_as_inferred(outputs):
    assert outputs[434].alerts == {}
    assert all(forecast["inferred"] for forecast in outputs[434].forecasts.values())


def test_filters_lists_settings_of_unit(outputs):
    forecasts = outputs[410].forecasts
    assert [forecasts["low_limit"][key] for key in ("limit", "area", "asset_id")] == [240, "paint", "4711"]
    assert [forecasts["healthy"][key] for key in ("limit", "area", "at_limit")] == [500, None, False]
    assert "limit 240" in outputs[410].alerts["low_limit", "filter_life"]["text"]


def test_overdue_replacement_date_is_kept(outputs):
    replace_by = outputs[410].forecasts["low_limit"]["replace_by"]
    assert replace_by == outputs[420].forecasts["low_limit"]["replace_by"] < format_day_offset(400)


@pytest.mark.usefixtures("outputs")
def test_sync_copies_cleaning_log(module_plant_harness):
    assert module_plant_harness.query_store('SELECT "group", unit FROM cleanings') == [("air", "retired")]
