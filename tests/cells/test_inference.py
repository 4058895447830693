import pytest

from mfg_ops.cells.inference import infer_unit
from mfg_ops.cells.syntax import DURATION_UNIT


@pytest.mark.parametrize(
    ("values", "expected_unit"),
    [
        (["0.6", *["ND"] * 9], ""),
        (["80.5", *["Bad Input"] * 9], ""),
        (["<10", "10", "20"], ""),
        (["<0.05"] * 3, ""),
        (["47%", "48%"], "%"),
        (["150.2 Pa", ">500 Pa", "151"], "Pa"),
        (["1.5 Pa"] * 30 + ["2 kPa"], "Pa"),
        (["00:00:41.5", "00:00:40"], DURATION_UNIT),
        (["1h 30.5m", "45m", "50m"], DURATION_UNIT),
    ],
)
def test_infer_unit_accepts_measurements(values, expected_unit):
    assert infer_unit(values) == expected_unit


@pytest.mark.parametrize(
    "values",
    [
        [],
        ["Good", "Bad", "None"],
        ["ND", "SD", "ND"],
        ["1", "2", "3", "n/a"],
        ["007", "1.5"],
        ["<5", ">5"],
        ["<5", "5-10", ">10"],
        ["1A", "2A", "3A"],
        ["0.5 l", "1.5 l", "330 ml"],
        ["06:00:00", "14:00:00", "22:00:00"],
        ["10³", "10⁴", "250"],
    ],
)
def test_infer_unit_rejects_categories(values):
    assert infer_unit(values) is None
