import datetime
import zipfile

import pandas as pd
import pytest
import xlsxwriter

from mfg_ops.errors import DataError
from mfg_ops.files import ColumnType, ReadOptions, read_table
from mfg_ops.limits import MAX_FILE_BYTES

CLEAN_CSV = """\
code,at,heat,line
007,2025-01-13 06:30:00,1234.5,Süd
010,2025-01-14 18:00:00,-2.25,Nord
011,2025-02-01 00:00:00,,Süd
012,2025-02-02 09:00:00,8.0,Nord
"""
HEADER, _, BODY = CLEAN_CSV.partition("\n")
GERMAN_CSV = CLEAN_CSV.replace(",", ";").replace(".", ",")


def reformat_timestamps(time_format):
    """Return CLEAN_CSV with its timestamps in `time_format`."""
    text = CLEAN_CSV
    for line in BODY.splitlines():
        timestamp = line.split(",")[1]
        text = text.replace(timestamp, f'"{pd.Timestamp(timestamp):{time_format}}"')
    return text


CSV_VARIANTS = {
    "semicolons and decimal commas": GERMAN_CSV,
    "point as thousands separator": GERMAN_CSV.replace("1234", "1.234"),
    "comma as thousands separator": CLEAN_CSV.replace("1234.5", '"1,234.5"'),
    "no-break space as thousands separator": GERMAN_CSV.replace("1234", "1\u00a0234"),
    "negative in parentheses": CLEAN_CSV.replace("-2.25", "(2.25)"),
    "unicode minus": CLEAN_CSV.replace("-2.25", "\u22122.25"),
    "full-width digit": CLEAN_CSV.replace("8.0", "\uff18.0"),
    "tabs and CR line endings": CLEAN_CSV.replace(",", "\t").replace("\n", "\r"),
    "title": "Lab results, week 3\n\n" + CLEAN_CSV,
    "export metadata": "Exported,2025-02-03,,\nBy,lab,,\n,,,\n" + CLEAN_CSV,
    "sep directive": "sep=;\n" + GERMAN_CSV,
    "group names": "Sample,Sample,Oven,Oven\n" + CLEAN_CSV,
    "sparse unit row": f"{HEADER}\n,,°C,\n{BODY}",
    "full unit row": f"{HEADER}\n[-],[UTC],[°C],[-]\n{BODY}",
    "total footer": CLEAN_CSV + "Total,,1240.25,\n",
    "remark footer": CLEAN_CSV + "4 rows were exported\n",
    "empty rows and columns": CLEAN_CSV.replace("\n", ",,\n,,,,,\n  \n"),
    "uppercase header": f"{HEADER.upper()}\n{BODY}",
    "decomposed accents": CLEAN_CSV.replace("ü", "u\u0308"),
    "missing value marker": CLEAN_CSV.replace(",,", ",N/A,"),
    "day first": reformat_timestamps("%d/%m/%Y %H.%M.%S"),
    "month first": reformat_timestamps("%-m/%-d/%Y %-I:%M %p"),
    "dotted dates": reformat_timestamps("%d.%m.%Y %H:%M"),
    "month names": reformat_timestamps("%d %b %Y %H:%M"),
    "year first": reformat_timestamps("%Y/%m/%d %H:%M"),
}


@pytest.fixture
def read_csv(tmp_path):
    """A function that writes text or bytes to a CSV file and reads it with the given options."""

    def write_and_read(content, **options):
        path = tmp_path / "lab.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, ReadOptions(**options).add_columns(HEADER.split(",")))

    return write_and_read


@pytest.fixture
def two_sheet_workbook(tmp_path):
    """A workbook with a notes sheet, and with CLEAN_CSV below a title in the sheet "Lab"."""
    path = tmp_path / "lab.xlsx"
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy"}) as workbook:
        workbook.add_worksheet("Notes").write("A1", "See the next sheet")
        sheet = workbook.add_worksheet("Lab")
        sheet.write("B1", "Lab results")
        sheet.write_row("B3", HEADER.split(","))
        for row_index, line_text in enumerate(BODY.splitlines(), start=3):
            code, timestamp, heat, line = line_text.split(",")
            sheet.write_row(
                row_index, 1, [code, datetime.datetime.fromisoformat(timestamp), heat and float(heat), line]
            )
    return path


def read_workbook_row(directory, row):
    path = directory / "row.xlsx"
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row("A1", ["a", "b", "c"])
        sheet.write_row("A2", row)
    table = read_table(path, ReadOptions())
    return table.to_frame(table.types, table.types).iloc[0].tolist()


def format_as_csv(table):
    return table.to_frame(table.types, ()).to_csv(index=False)


@pytest.mark.parametrize("text", CSV_VARIANTS.values(), ids=CSV_VARIANTS)
def test_read_table_normalizes_csv_variant(read_csv, text):
    table = read_csv(text)
    assert table.types == {"code": "text", "at": "timestamp", "heat": "double precision", "line": "text"}
    assert format_as_csv(table) == CLEAN_CSV


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_read_table_detects_unicode_encoding(read_csv, encoding):
    assert format_as_csv(read_csv(CLEAN_CSV.encode(encoding))) == CLEAN_CSV


@pytest.mark.parametrize(("encoding", "word"), [("cp1252", "Süd"), ("cp949", "남쪽"), ("cp1251", "Южная")])
def test_read_table_requires_encoding_option_for_code_page(read_csv, encoding, word):
    content = CLEAN_CSV.replace("Süd", word).encode(encoding)
    with pytest.raises(DataError, match=f"--encoding.*{encoding}"):
        read_csv(content)
    assert read_csv(content, encoding=encoding).cells["line"].iloc[0] == word


@pytest.mark.parametrize(
    ("text", "flag", "options", "expected_value"),
    [
        ("id,x\n1,01/02/2025\n2,03/02/2025\n", "--dates", {"date_order": "month-first"}, "2025-01-02"),
        ("id,x\n1,25/01/13\n2,25/01/14\n", "--dates", {"date_order": "year-first"}, "2025-01-13"),
        ("id;x\n1;1,234\n2;5,678\n", "--decimal", {"decimal_mark": "comma"}, "1.234"),
        ("id;x\n1;1.234\n2;5.678\n", "--decimal", {"decimal_mark": "comma"}, "1234"),
        ("number,temperature\nidentifier,measured\n1,5\n2,6\n3,7\n", "--header-line", {"header_line": 2}, "5"),
        ("id,x\n1,5\n2,6\n3\n", "--footer-lines", {"footer_lines": 1}, "5"),
    ],
)
def test_read_table_names_option_that_resolves_ambiguity(read_csv, text, flag, options, expected_value):
    with pytest.raises(DataError, match=flag):
        read_csv(text)
    assert read_csv(text, **options).cells.iloc[0, 1] == expected_value


INVALID_FILES = {
    "empty": ("", "empty"),
    "unclosed quote": ('a,b\n1,x\n2,"y\n3,z\n4,w\n', "Line 3 opens a quote"),
    "no header": ("1,2\n3,4\n5,6\n", "No header line"),
    "duplicate name": ("a,a\n1,2\n", "column 2 needs a unique name"),
    "extra field": ("a,b\n1,2\n\n3,4,5\n6,7\n", "Line 4 has 3 fields"),
    "mixed date orders": ("a,b\n13/01/2025,1\n01/13/2025,2\n", 'Line 3: "01/13/2025"'),
    "mixed utc offsets": ("a,b\n2025-01-01 00:00Z,1\n2025-01-01 00:00,2\n", "Line 3"),
    "mixed decimal marks": ("a;b\n1;2,5\n2;1.5\n3;3,5\n", 'Line 3: "1.5" in column "b" .* decimal comma'),
    "too many columns": (",".join(f"c{index}" for index in range(901)) + "\n", "the limit is 900"),
}


@pytest.mark.parametrize(("text", "expected_message"), INVALID_FILES.values(), ids=INVALID_FILES)
def test_read_table_reports_invalid_file(read_csv, text, expected_message):
    with pytest.raises(DataError, match=f"lab.csv: .*{expected_message}"):
        read_csv(text)


def test_read_table_keeps_and_reports_non_numeric_value(read_csv):
    table = read_csv("id;lead\n1;<0,01\n2;0,5\n3;0,7\n4;0,8\n5;about 0,6\n")
    assert table.types["lead"] == ColumnType.MOSTLY_NUMERIC
    assert table.cells["lead"].tolist() == ["<0.01", "0.5", "0.7", "0.8", "about 0,6"]
    assert 'such as "about 0,6" on line 6' in table.notes[0]


def test_read_table_requires_sheet_option_for_several_sheets(two_sheet_workbook):
    with pytest.raises(DataError, match=r"Notes, Lab all contain rows.*--sheet"):
        read_table(two_sheet_workbook, ReadOptions())


def test_read_table_reads_selected_sheet(two_sheet_workbook):
    table = read_table(two_sheet_workbook, ReadOptions(sheet="Lab"))
    assert table.types["at"] == ColumnType.TIMESTAMP
    assert format_as_csv(table) == CLEAN_CSV.replace(" 00:00:00", "")


def test_read_table_selects_the_only_sheet_with_known_columns(two_sheet_workbook):
    assert list(read_table(two_sheet_workbook, ReadOptions().add_columns(["heat"])).types) == HEADER.split(",")


def test_read_table_applies_decimal_comma_only_to_workbook_text_cells(tmp_path):
    assert read_workbook_row(tmp_path, [1.234, "1,100", "2,5"]) == [1.234, 1.1, 2.5]


def test_read_table_infers_no_decimal_mark_from_workbook_number_cells(tmp_path):
    with pytest.raises(DataError, match="--decimal"):
        read_workbook_row(tmp_path, [1.234, "1.100", 2.5])


def test_read_table_rejects_oversized_file(tmp_path):
    path = tmp_path / "large.csv"
    with path.open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(DataError, match="1,000 MB"):
        read_table(path, ReadOptions())


def test_read_table_rejects_oversized_sheet_dimension(tmp_path):
    path = tmp_path / "large.xlsx"
    with zipfile.ZipFile(path, "w") as zip_file:
        zip_file.writestr("xl/worksheets/sheet1.xml", '<dimension ref="A1:XFD1048576"/>')
    with pytest.raises(DataError, match="20,000,000 cells"):
        read_table(path, ReadOptions())


def test_to_frame_suggests_name_for_absent_column(read_csv):
    with pytest.raises(DataError, match=r'no column "heats"\. Did you mean "heat"'):
        read_csv(CLEAN_CSV).to_frame(["heats"], [])


def test_to_frame_rejects_text_in_numeric_column(read_csv):
    with pytest.raises(DataError, match='Line 2: column "line" must be numeric; got "Süd"'):
        read_csv(CLEAN_CSV).to_frame(["line"], ["line"])
