"""Filter groups from the names of a historian's tags."""

import pytest

from mfg_ops.services.config_draft.tag_groups import TagGroup, infer_tag_groups


@pytest.mark.parametrize(
    ("pattern", "signal", "airflow"),
    [
        ("plant/b1/{unit}/{name}", "dp", "fan"),
        ("{unit}/{name}", "filterPressureDrop", "fanSpeed"),
        ("hvac/{unit}_{name}", "dp", "airflow"),
        ("sensor.{unit}_{name}", "differential_pressure", "fan_speed"),
        ("sensor.{unit}_{name}", "pressure_drop", "flow"),
    ],
)
@pytest.mark.parametrize("units", [["ahu_1", "ahu_2"], ["north", "south", "west"]])
def test_infer_tag_groups_recovers_the_pattern(pattern, signal, airflow, units):
    tags = [pattern.format(unit=unit, name=name) for unit in units for name in (signal, airflow, "temperature")]
    assert infer_tag_groups([*tags, "boiler/flow"]) == [TagGroup(pattern, units, signal, airflow)]


def test_infer_tag_groups_finds_none_without_a_pressure_drop():
    assert infer_tag_groups(["kiln/temperature", "kiln/dpi"]) == []
