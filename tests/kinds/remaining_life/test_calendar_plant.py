"""The nightly run and the `backtest` command in a plant that replaces every filter before the limit."""

import pytest
from harness import FILTERS_CONFIG
from model_scenarios import run_nightly
from rul.filter_cases import CALENDAR_DAYS, make_calendar_readings


@pytest.fixture(scope="module")
def plant(module_plant_harness):
    module_plant_harness.write_config(**FILTERS_CONFIG)
    module_plant_harness.load_frame("readings", make_calendar_readings("exponential"))
    run_nightly(module_plant_harness, CALENDAR_DAYS)
    return module_plant_harness


def test_nightly_run_promotes_a_model_without_a_complete_cycle(plant):
    forecasts = plant.get_json("filters")
    assert {(forecast["model_version"], forecast["state"]) for forecast in forecasts} == {(1, "ok")}


def test_backtest_prints_the_possible_interval(plant):
    output = plant.run_cli("backtest", "air").stdout
    assert "Possible replacement interval" in output
    assert "Filter life gained" not in output
