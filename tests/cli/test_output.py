"""The table and JSON output of listings."""

import json

import pytest
from harness import run_cli

from mfg_ops.cli import output

LISTING_COMMANDS = [
    ["filters"],
    ["alerts"],
    ["models"],
    ["decisions", "scrap"],
    ["backtest", "air"],
    ["compare-imputers", "parts"],
    ["compare-samplers", "scrap"],
]


def test_print_table_has_the_same_layout_above_the_row_limit(capsys, monkeypatch):
    header = ["unit", "days left"]
    rows = [["AHU-01", 12], ["空調機-02", None], ["[red]\x1b", "a longer cell"]]
    output.print_table(header, rows)
    expected = capsys.readouterr().out
    monkeypatch.setattr(output, "MAX_WRAPPED_ROW_COUNT", 2)
    output.print_table(header, rows)
    assert capsys.readouterr().out == expected


def test_print_json_prints_non_finite_numbers_as_null(capsys):
    output.print_json({"scores": [float("nan"), float("inf"), 1.5], "name": "NaN"})
    assert json.loads(capsys.readouterr().out) == {"scores": [None, None, 1.5], "name": "NaN"}


@pytest.mark.parametrize("arguments", LISTING_COMMANDS, ids=" ".join)
def test_listing_rejects_json_with_csv(tmp_path, arguments):
    result = run_cli(tmp_path / "plant.yaml", *arguments, "--json", "--csv", expected_exit_code=2)
    assert "--json and --csv cannot be combined" in result.stderr
