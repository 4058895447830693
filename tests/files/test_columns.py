"""Column types, decimal marks and lab values."""

import pytest

from mfg_ops.enums import DecimalMark
from mfg_ops.errors import DataError
from mfg_ops.files import ColumnFormat, ColumnType, TableFormat


def format_column(cells, delimiter=";"):
    """Return a file whose column x has the `cells`, which are separated by vertical bars."""
    rows = [f'{index}{delimiter}"{cell}"\n' for index, cell in enumerate(cells.split("|"), start=1)]
    return f"id{delimiter}x\n{''.join(rows)}"


@pytest.mark.parametrize(
    ("cells", "expected_type", "expected_values"),
    [
        ("<0,05|0,20|ND|> 100", "mostly numeric", "<0.05|0.2|ND|>100"),
        ("ND|ND|ND|0,5", "mostly numeric", "ND|ND|ND|0.5"),
        ("80.5|Bad Input|Bad Input|#DIV/0!", "double precision", "80.5|||"),
        ("47,30 %|5 %", "double precision", "47.3|5"),
        ("150 Pa|1.200,5 Pa|<5 Pa", "mostly numeric", "150|1200.5|<5"),
        ("00:00:41,5|01:00:00", "double precision", "41.5|3600"),
        ("1.5 Pa|2.5 kPa", "text", "1.5 Pa|2.5 kPa"),
        ("12A|14A", "text", "12A|14A"),
        ("10³|10⁴|250", "text", "10³|10⁴|250"),
        ("12.5¹|13.1|12.9", "mostly numeric", "12.5¹|13.1|12.9"),
        ("012.5|013", "double precision", "012.5|013"),
        ("None|None", "placeholders", "None|None"),
        ("Bad|Good|Bad", "text", "Bad|Good|Bad"),
        ("12345678901234567890|1", "numeric", "12345678901234567890|1"),
    ],
)
def test_read_table_converts_column(read_text, cells, expected_type, expected_values):
    table = read_text(format_column(cells))
    assert table.types["x"] == expected_type
    assert table.cells["x"].fillna("").tolist() == expected_values.split("|")


@pytest.mark.parametrize(
    ("text", "expected_values"),
    [
        pytest.param('a,x\n"1,2",12.345\n3,11.198\n', ["12.345", "11.198"], id="list in another column"),
        pytest.param('a,x\n1,12.345\n2,11.198\n3,"1,2"\n', ["12.345", "11.198", "1,2"], id="list in the column"),
        pytest.param('a,x\n1.5,"1,551"\n2,"1,408"\n', ["1551", "1408"], id="confirmed thousands commas"),
        pytest.param("a\tx\n20,5\t1.551\n21\t987\n", ["1551", "987"], id="confirmed thousands points"),
        pytest.param("a;x\n20,5;1,551\n21;1,408\n", ["1.551", "1.408"], id="confirmed decimal commas"),
        pytest.param("a\tx\n20\t1.551\n21\t1.408\n", ["1.551", "1.408"], id="conventional decimal points"),
    ],
)
def test_read_table_resolves_three_digit_fractions(read_text, text, expected_values):
    assert read_text(text).cells["x"].tolist() == expected_values


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("a;x\n1,2;12.345\n3;11.198\n", id="contradicted by another column"),
        pytest.param("a;x\n1;12.345\n2;11.198\n3;1,2\n", id="contradicted by one value"),
        pytest.param("a\tx\n20\t1.551\n21\t987\n", id="unconfirmed thousands"),
        pytest.param('a,x\n"20,5","2,5"\n"21,5",3\n"22,5",4\n', id="list or fraction"),
    ],
)
def test_read_table_rejects_ambiguous_decimal_mark(read_text, text):
    with pytest.raises(DataError, match=r'column "x" .* --decimal'):
        read_text(text)


@pytest.mark.parametrize(
    ("stored", "cells", "expected_values"),
    [
        (ColumnFormat(ColumnType.TEXT), "1.0|None", "1.0|None"),
        (ColumnFormat(ColumnType.BIGINT, decimal_marks=frozenset([DecimalMark.COMMA])), "1.408|1.300", "1408|1300"),
        (ColumnFormat(ColumnType.BIGINT, decimal_marks=frozenset([DecimalMark.COMMA])), "1.408|1.5", "1.408|1.5"),
        (ColumnFormat(ColumnType.DOUBLE_PRECISION, "h:m:s"), "45m|1h", "2700|3600"),
        (ColumnFormat(ColumnType.DOUBLE_PRECISION), "None|Bad", "|"),
    ],
)
def test_read_table_applies_stored_format(read_text, stored, cells, expected_values):
    table = read_text(format_column(cells), table_format=TableFormat({"x": stored}, delimiter=";"))
    assert table.cells["x"].fillna("").tolist() == expected_values.split("|")


@pytest.mark.parametrize(
    ("stored", "cells", "expected_message"),
    [
        (ColumnFormat(ColumnType.DOUBLE_PRECISION, "Pa"), "1.5 kPa|2 kPa", "not a number in Pa"),
        (ColumnFormat(ColumnType.DOUBLE_PRECISION), "47%|48%", "scales may differ"),
        (ColumnFormat(ColumnType.DOUBLE_PRECISION), "80.5|Kaputt|Kaputt", 'Line 3: "Kaputt" .* --missing'),
    ],
)
def test_read_table_rejects_values_outside_stored_format(read_text, stored, cells, expected_message):
    with pytest.raises(DataError, match=expected_message):
        read_text(format_column(cells), table_format=TableFormat({"x": stored}, delimiter=";"))


def test_read_table_keeps_none_among_integer_labels(read_text):
    table = read_text(format_column("1|None|2"), categorical_columns=frozenset("x"))
    assert table.cells["x"].tolist() == ["1", "None", "2"]


def test_to_frame_gives_model_values_of_censored_cells(read_text):
    table = read_text(format_column("<0,5|ND|>9"), numeric_columns=frozenset("x"))
    assert table.to_frame(["x"], ["x"])["x"].tolist() == [0.25, 0, 9]
