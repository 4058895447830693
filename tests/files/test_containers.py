"""Workbooks, Parquet files and compressed files."""

import datetime
import gzip
import zipfile
from contextlib import contextmanager

import pandas as pd
import pytest
import xlsxwriter

from mfg_ops.errors import DataError
from mfg_ops.files import ColumnFormat, ColumnType, ReadOptions, TableFormat, read_table

ODS_CONTENT = """<office:document-content xmlns:office="urn:oasis:names:tc:opendocument:xmlns:office:1.0"
 xmlns:table="urn:oasis:names:tc:opendocument:xmlns:table:1.0"
 xmlns:text="urn:oasis:names:tc:opendocument:xmlns:text:1.0"
 ><office:body><office:spreadsheet><table:table table:name="Lab">{}</table:table>
 </office:spreadsheet></office:body></office:document-content>"""


@pytest.fixture
def workbook_path(tmp_path):
    return tmp_path / "lab.xlsx"


@contextmanager
def write_sheet(path, rows):
    """Write `rows` to a workbook, and yield the workbook and its sheet for further changes."""
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet("May")
        for index, row in enumerate(rows):
            sheet.write_row(index, 0, row)
        yield workbook, sheet


def read_columns(path, **options):
    return read_table(path, ReadOptions(**options)).cells.fillna("").to_dict("list")


def test_read_table_fills_merged_cells_and_joins_merged_headers(workbook_path):
    rows = [[], [], [None, "7 d", "28 d"], [None, 30.5, 45.5], [None, 31.5, None]]
    with write_sheet(workbook_path, rows) as (_, sheet):
        sheet.merge_range("A1:C1", "Weekly report")
        sheet.merge_range("A2:A3", "lot")
        sheet.merge_range("B2:C2", "Strength")
        sheet.merge_range("A4:A5", "L1")
    assert read_columns(workbook_path) == {
        "lot": ["L1", "L1"],
        "Strength 7 d": ["30.5", "31.5"],
        "Strength 28 d": ["45.5", ""],
    }


def test_read_table_fills_merged_cells_of_ods(tmp_path):
    def format_cell(text, attributes=""):
        return f'<table:table-cell office:value-type="string" {attributes}><text:p>{text}</text:p></table:table-cell>'

    rows = [
        format_cell("lot") + format_cell("x"),
        format_cell("L1", 'table:number-rows-spanned="2"') + format_cell(1),
        "<table:covered-table-cell/>" + format_cell(2),
    ]
    content = ODS_CONTENT.format("".join(f"<table:table-row>{row}</table:table-row>" for row in rows))
    with zipfile.ZipFile(tmp_path / "lab.ods", "w") as zip_file:
        zip_file.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        zip_file.writestr("META-INF/manifest.xml", "<manifest/>")
        zip_file.writestr("content.xml", content)
    assert read_columns(tmp_path / "lab.ods")["lot"] == ["L1", "L1"]


def test_read_table_converts_number_and_text_cells_of_one_column(workbook_path):
    with write_sheet(workbook_path, [["id", "x"], [1, "1,5"], [2, 3.125], [3, "4,5"]]):
        pass
    assert read_columns(workbook_path)["x"] == ["1.5", "3.125", "4.5"]


def test_read_table_applies_number_formats(workbook_path):
    with write_sheet(workbook_path, [["id", "cycle", "x"], [None, None, 1.5]]) as (workbook, sheet):
        sheet.write("A2", 7, workbook.add_format({"num_format": "000"}))
        sheet.write("B2", datetime.timedelta(hours=25, seconds=1.5), workbook.add_format({"num_format": "[h]:mm:ss"}))
    assert read_columns(workbook_path) == {"id": ["007"], "cycle": ["90001.5"], "x": ["1.5"]}
    table_format = TableFormat({"id": ColumnFormat(ColumnType.BIGINT)})
    assert read_columns(workbook_path, table_format=table_format)["id"] == ["7"]


def test_read_table_rejects_fractions_for_stored_percentages(workbook_path):
    with write_sheet(workbook_path, [["id", "x"], [1, 0.473]]):
        pass
    with pytest.raises(DataError, match="formatted as a percentage"):
        read_columns(workbook_path, table_format=TableFormat({"x": ColumnFormat(ColumnType.DOUBLE_PRECISION, "%")}))


def test_read_table_concatenates_visible_sheets(workbook_path):
    with write_sheet(workbook_path, [["id", "x"], [1, 1.125]]) as (workbook, _):
        sheet = workbook.add_worksheet("June")
        for index, row in enumerate([["Report"], ["X", "id", "y"], [2.125, 1, 3]]):
            sheet.write_row(index, 0, row)
        hidden_sheet = workbook.add_worksheet("Lookup")
        hidden_sheet.write("A1", "code")
        hidden_sheet.hide()
    assert read_columns(workbook_path, all_sheets=True) == {
        "sheet": ["May", "June"],
        "id": ["1", "1"],
        "x": ["1.125", "2.125"],
        "y": ["", "3"],
    }


def test_read_table_keeps_types_of_parquet(tmp_path):
    columns = {
        "code": pd.Categorical(["007", "010"]),
        "x": pd.array([1.125, None], "float32"),
        "at": pd.to_datetime(["2026-09-14 09:00", None]).tz_localize("Asia/Seoul"),
        "cycle": pd.to_timedelta([41.5, 60], unit="s"),
        "ok": [True, False],
        "tags": [[1, 2], []],
    }
    pd.DataFrame(columns, index=[5, 9]).to_parquet(tmp_path / "lab.parquet")
    assert read_columns(tmp_path / "lab.parquet") == {
        "code": ["007", "010"],
        "x": ["1.125", ""],
        "at": ["2026-09-14 00:00:00Z", ""],
        "cycle": ["41.5", "60"],
        "ok": ["true", "false"],
        "tags": ["[1, 2]", "[]"],
    }


def test_read_table_decompresses_gzip(tmp_path):
    (tmp_path / "lab.csv.GZ").write_bytes(gzip.compress(b"id;x\n1;2,5\n"))
    assert read_columns(tmp_path / "lab.csv.GZ") == {"id": ["1"], "x": ["2.5"]}


@pytest.mark.parametrize("name", ["lab.csv.gz", "lab.parquet", "lab.xlsx"])
def test_read_table_rejects_truncated_file(tmp_path, name):
    (tmp_path / name).write_bytes(gzip.compress(b"id,x\n" + b"1,2\n" * 1000)[:-12])
    with pytest.raises(DataError, match="again"):
        read_table(tmp_path / name, ReadOptions())
