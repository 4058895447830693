import math

import pytest

from mfg_ops.cells.syntax import DURATION_UNIT, CellKind, parse_cell, split_cell


@pytest.mark.parametrize(
    ("text", "kind", "model_value", "unit"),
    [
        (" -1.5e2 ", CellKind.NUMBER, -150, ""),
        ("\u22123", CellKind.NUMBER, -3, ""),
        ("47.30%", CellKind.NUMBER, 47.3, "%"),
        ("12 N/mm²", CellKind.NUMBER, 12, "N/mm²"),
        ("21.5\u00a0°C", CellKind.NUMBER, 21.5, "°C"),
        ("5 m", CellKind.NUMBER, 5, "m"),
        ("00:01:41.5", CellKind.NUMBER, 101.5, DURATION_UNIT),
        ("1 day 02:00:00", CellKind.NUMBER, 93_600, DURATION_UNIT),
        ("1h30m", CellKind.NUMBER, 5_400, DURATION_UNIT),
        ("PT1M2.5S", CellKind.NUMBER, 62.5, DURATION_UNIT),
        ("<0.05", CellKind.BELOW, 0.025, ""),
        ("≤ 4 ppm", CellKind.BELOW, 2, "ppm"),
        ("<-40", CellKind.BELOW, -40, ""),
        (">=100", CellKind.ABOVE, 100, ""),
        ("n.d.", CellKind.NOT_DETECTED, 0, ""),
        ("<LOQ", CellKind.NOT_DETECTED, 0, ""),
    ],
)
def test_parse_cell_reads_measurement(text, kind, model_value, unit):
    cell = parse_cell(text)
    assert (cell.kind, cell.model_value, cell.unit) == (kind, model_value, unit)


@pytest.mark.parametrize(
    "text", ["10³", "12.5¹", "10^3", "2x10^3", "1e999", "5-10", "1,5", "12:30", "1.2.3", "A7", "½"]
)
def test_parse_cell_reads_no_number_from_text(text):
    cell = parse_cell(text)
    assert cell.kind == CellKind.TEXT
    assert math.isnan(cell.model_value)


@pytest.mark.parametrize("text", ["", " Bad Input ", "I/O Timeout", "#DIV/0!", "NaN"])
def test_parse_cell_reads_status_word_as_missing(text):
    assert parse_cell(text).kind == CellKind.MISSING


def test_parse_cell_accepts_only_unit_of_column():
    assert [parse_cell(text, "Pa").kind.name for text in ("1 Pa", "1", "1 kPa", "0:00:01")] == [
        "NUMBER",
        "NUMBER",
        "TEXT",
        "TEXT",
    ]
    assert parse_cell("5 m", DURATION_UNIT).number == 300


@pytest.mark.parametrize(
    ("text", "expected"),
    [("<0,05", ("<", "0,05", "")), ("1 234,5 kg", ("", "1 234,5", " kg")), ("10³", None), ("00:00:41,5", None)],
)
def test_split_cell_isolates_localized_number(text, expected):
    assert split_cell(text) == expected
