"""Resolution of a unit name when two filter groups have a unit of that name."""

import pytest
from factories import format_day_offset, make_filter_readings
from harness import FILTERS_CONFIG


@pytest.fixture(scope="module")
def two_group_plant(module_plant_harness):
    group = FILTERS_CONFIG["filters"]["air"]
    module_plant_harness.write_config(filters={"north": group, "south": group})
    module_plant_harness.load_frame("readings", make_filter_readings({"AHU-01": 20}, days=20))
    module_plant_harness.run_cli("watch", "--as-of", format_day_offset(20))
    return module_plant_harness


def test_ambiguous_unit_error_lists_the_groups(two_group_plant):
    result = two_group_plant.run_cli("replaced", "AHU-01", expected_exit_code=2)
    assert "north, south. Select one with --group" in result.stderr


def test_group_option_selects_the_unit(two_group_plant):
    two_group_plant.run_cli("silence", "AHU-01", "--for", "1d", "--group", "south")
    events = two_group_plant.get_json("alerts", "--history")
    assert [(event["group"], event["unit"]) for event in events if event["event"] == "silence"] == [("south", "AHU-01")]


def test_unknown_unit_error_suggests_a_similar_name(two_group_plant):
    assert 'Did you mean "AHU-01"?' in two_group_plant.run_cli("ack", "ahu-1", expected_exit_code=2).stderr
