import pandas as pd
import pytest

from mfg_ops.enums import DateOrder
from mfg_ops.errors import DataError
from mfg_ops.files import ColumnFormat, ColumnType, TableFormat

TIME_COLUMNS = frozenset(["at"])


@pytest.mark.parametrize(
    ("cell", "expected_time"),
    [
        ("2026-09-14 오전 12:00", "2026-09-14 00:00"),
        ("2026. 9. 14. 오후 1:15:30", "2026-09-14 13:15:30"),
        ("2026년 9월 14일 오후 12시 10분", "2026-09-14 12:10"),
        ("2026/9/14 下午3:05", "2026-09-14 15:05"),
        ("2020 10 30 00:00:04", "2020-10-30 00:00:04"),
        ("2026-12-31 24:00", "2027-01-01 00:00"),
        ("14-Sep-26 01:02:03.5", "2026-09-14 01:02:03.5"),
        ("Monday, September 14, 2026 6:00\u202fpm", "2026-09-14 18:00"),
        ("2026-09-14T18:00:00.1234567+09:00", "2026-09-14 09:00:00.123456Z"),
        ("2026-09-14 18:00 CEST", "2026-09-14 16:00Z"),
        ("2026-09-14 18:00 PST", "2026-09-15 02:00Z"),
        ("2026-09-14 18:00 GMT+2", "2026-09-14 16:00Z"),
        ("1789344000", "2026-09-14 00:00Z"),
        ("1789344000123", "2026-09-14 00:00:00.123Z"),
        ("20260914", "2026-09-14"),
        ("202609141830", "2026-09-14 18:30"),
    ],
)
def test_read_table_parses_time(read_text, cell, expected_time):
    table = read_text(f'at,x\n"{cell}",1\n', time_columns=TIME_COLUMNS)
    assert pd.Timestamp(table.cells["at"].iloc[0]) == pd.Timestamp(expected_time)


@pytest.mark.parametrize(
    "cell", ["2026-02-30 10:00", "2026-09-14 24:30", "2026-09-14 13:00 AM", "46279.75", "2026091418"]
)
def test_read_table_rejects_invalid_time(read_text, cell):
    with pytest.raises(DataError, match=r"Line 2: .* not a valid time"):
        read_text(f"at,x\n{cell},1\n", time_columns=TIME_COLUMNS)


@pytest.mark.parametrize(
    ("cell", "flag", "options", "expected_time"),
    [
        ("14092026 1830", "--time-format", {"time_format": "%d%m%Y %H%M"}, "2026-09-14 18:30"),
        ("46279.2708333333", "excel", {"time_format": "excel"}, "2026-09-14 06:30"),
        ("2026-01-14 18:00 CST", "--abbreviation-zone", {"abbreviation_zone": "Asia/Shanghai"}, "2026-01-14 10:00Z"),
        ("2026-01-14 18:00 CST", "--abbreviation-zone", {"default_zone": "America/Chicago"}, "2026-01-15 00:00Z"),
    ],
)
def test_read_table_names_option_for_time(read_text, cell, flag, options, expected_time):
    with pytest.raises(DataError, match=flag):
        read_text(f"at,x\n{cell},1\n", time_columns=TIME_COLUMNS)
    table = read_text(f"at,x\n{cell},1\n", time_columns=TIME_COLUMNS, **options)
    assert pd.Timestamp(table.cells["at"].iloc[0]) == pd.Timestamp(expected_time)


def test_read_table_distinguishes_repeated_hour_by_abbreviation(read_text):
    table = read_text("at,x\n2026-11-01 01:30 CDT,1\n2026-11-01 01:30 CST,2\n")
    assert table.cells["at"].tolist() == ["2026-11-01 06:30:00Z", "2026-11-01 07:30:00Z"]


def test_read_table_infers_epoch_only_for_time_name(read_text):
    table = read_text("logged_at,serial,cycle_time\n1789344000,1789344000,1789344000\n")
    assert list(table.types.values()) == ["timestamptz", "bigint", "bigint"]


@pytest.mark.parametrize(
    ("header", "time_columns", "expected_row"),
    [
        ("Date,Time", [], ["2026-09-14", "2026-09-15 00:00:00"]),
        ("Date,Time", ["Date"], ["2026-09-15 00:00:00", "2026-09-15 00:00:00"]),
        ("Start Date,Start Time", [], ["2026-09-14", "2026-09-15 00:00:00"]),
        ("Date,Cycle Time", [], ["2026-09-14", "86400"]),
    ],
)
def test_read_table_combines_date_and_time_columns(read_text, header, time_columns, expected_row):
    table = read_text(f"{header}\n14/09/2026,24:00:00\n", time_columns=frozenset(time_columns))
    assert table.cells.iloc[0].tolist() == expected_row


def test_read_table_keeps_elapsed_time_next_to_date(read_text):
    assert read_text("Date,Time\n14/09/2026,12.30\n").types["Time"] == "double precision"


def test_read_table_applies_stored_date_order(read_text):
    table_format = TableFormat({"at": ColumnFormat(ColumnType.DATE, date_order=DateOrder.MONTH_FIRST)})
    assert read_text("at,x\n03/04/2026,1\n", table_format=table_format).cells["at"].tolist() == ["2026-03-04"]
    with pytest.raises(DataError, match=r'Line 3: "13/04/2026" .* --dates day-first'):
        read_text("at,x\n03/04/2026,1\n13/04/2026,2\n", table_format=table_format)
    with pytest.raises(DataError, match="ambiguous"):
        read_text("at,x\n03.04.2026,1\n", table_format=table_format)
