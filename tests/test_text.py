import re

import pyarrow as pa
import pytest

from mfg_ops.text import (
    build_number_pattern,
    escape_formula,
    escape_formula_array,
    strip_control_characters,
)

FORMULAS = ["=A1", "+A1", "-2+3", "@SUM(A1)", "\t1", "\r1"]
NON_FORMULAS = ["", "a=b", "-1.5", "+1e-3", "-inf", "-"]


def test_strip_control_characters_keeps_only_printable_text():
    assert strip_control_characters("Süd\x1b[0m\n\t\u202e 1") == "Süd[0m 1"


@pytest.mark.parametrize(
    ("cell", "expected"), [(cell, f"'{cell}") for cell in FORMULAS] + [(cell, cell) for cell in NON_FORMULAS]
)
def test_escape_formula_prefixes_only_formulas(cell, expected):
    assert escape_formula(cell) == expected


def test_escape_formula_array_matches_escape_formula():
    cells = FORMULAS + NON_FORMULAS
    assert escape_formula_array(pa.array(cells)).to_pylist() == [escape_formula(cell) for cell in cells]


def test_build_number_pattern_uses_decimal_mark():
    pattern = re.compile(build_number_pattern(","))
    assert list(filter(pattern.fullmatch, ["-1,5e3", ",5", "2,", "1.5", ",", "1e"])) == ["-1,5e3", ",5", "2,"]


def test_build_number_pattern_limits_digits():
    pattern = re.compile(build_number_pattern(max_digits=99, max_exponent_digits=2))
    assert list(filter(pattern.fullmatch, ["1.5", "1e99", "1e100", "9" * 100, "1x"])) == ["1.5", "1e99"]
