"""Loading several files into one table. Each test uses its own table, so the tests share one plant."""

import os
from itertools import count, pairwise

import pytest
from harness import FILTERS_CONFIG
from random_tables import make_example, write_columns

from mfg_ops.config import PlantConfig
from mfg_ops.context import PlantContext
from mfg_ops.enums import DateOrder, DecimalMark
from mfg_ops.errors import DataError
from mfg_ops.files import ReadOptions
from mfg_ops.services.loading import load_file

SEEDS = range(int(os.environ.get("MFG_OPS_EXAMPLES", 5)))
TABLE_NUMBERS = count()
SHIFT_LOG = "line,heat,result\nA,1.5,OK\nB,2.5,OK\nA,3.5,NG\nB,4.5,OK\n"
AUTUMN_READINGS = "unit,at,dp\nF1,2026-10-25 01:00,4100\nF1,2026-10-25 02:00,111\nF1,2026-10-25 02:00,112\n"


class Table:
    """A source table with a unique name."""

    def __init__(self, harness):
        self.harness = harness
        self.name = f"table_{next(TABLE_NUMBERS)}"
        self.path = harness.directory / "rows.csv"
        self.config = PlantConfig()

    def load_text(self, text=None, options=None, **arguments):
        """Load `text`, or the file at `path`. Return the numbers of added, updated and unchanged rows."""
        if text is not None:
            self.path.write_text(text)
        result = load_file(PlantContext(self.config, self.harness.services), self.path, self.name, options, **arguments)
        return result.added_count, result.updated_count, result.unchanged_count

    def fetch_rows(self, columns="*", order="1"):
        return self.harness.query_source(f"SELECT {columns} FROM {self.name} ORDER BY {order}")

    def create_without_options(self, columns, values):
        """Create the table as release 0.1.0 did."""
        self.harness.query_source(f"CREATE TABLE {self.name} ({columns}); INSERT INTO {self.name} VALUES {values}")


@pytest.fixture
def table(module_plant_harness):
    return Table(module_plant_harness)


@pytest.fixture
def readings(table):
    table.config = PlantConfig(filters={"air": FILTERS_CONFIG["filters"]["air"] | {"table": table.name}})
    return table


@pytest.mark.parametrize(
    ("first_text", "second_text", "expected_rows"),
    [
        pytest.param("1,None\n2,Dent", "1,None\n3,None", [(1, "None"), (2, "Dent"), (3, "None")], id="label"),
        pytest.param("1,None", "2,Dent", [(1, "None"), (2, "Dent")], id="label after placeholders"),
        pytest.param("1,Bad Input", "2,1.5", [(1, None), (2, 1.5)], id="number after placeholders"),
        pytest.param("1.0,1\n1.1,2", "1.0,3\n2.0,4", [("1.0", 3), ("1.1", 2), ("2.0", 4)], id="text key"),
        pytest.param("1.0,1", "1.0,3\n1.1,4", [("1.0", 3), ("1.1", 4)], id="text key like an integer"),
        pytest.param("1,7.0\n2,0.5", "1,7.0\n3,<0.1", [(1, "7"), (2, "0.5"), (3, "<0.1")], id="censored value"),
        pytest.param("1,true", "2,0", [(1, True), (2, False)], id="integer in a boolean column"),
        pytest.param("1,80.5", "2,80.5\n3,Bad\n4,Bad", [(1, 80.5), (2, 80.5), (3, None), (4, None)], id="statuses"),
    ],
)
def test_load_reads_second_file_under_stored_key_and_types(table, first_text, second_text, expected_rows):
    table.load_text(f"id,x\n{first_text}\n", key=["id"])
    table.load_text(f"id,x\n{second_text}\n")
    assert table.fetch_rows() == expected_rows


def test_load_stores_each_type_exactly(table):
    table.load_text(
        "n,x,big,ok,day,at,utc,note\n"
        '+5,+.5,-123456789012345678901,TRUE,1999-12-31,2026-09-14T01:02:03.000004,2026-09-14 09:00+09:00,"a,""ü"\n'
        "-7,5.,0,false,2026-09-14,1969-01-01,,\\.\n8,,,,,,,\n"
    )
    table.load_text("n,x,big\n9,-1e-7,0.00125\n10,1.5,12E5\n")
    assert [
        row for (row,) in table.fetch_rows("concat_ws('|', n, x, big, ok, day, at, utc AT TIME ZONE 'UTC', note)", "n")
    ] == [
        "-7|5|0|f|2026-09-14|1969-01-01 00:00:00|\\.",
        '5|0.5|-123456789012345678901|t|1999-12-31|2026-09-14 01:02:03.000004|2026-09-14 00:00:00|a,"ü',
        "8",
        "9|-1e-07|0.00125",
        "10|1.5|1200000",
    ]


def test_load_remembers_inferred_decimal_mark(table):
    table.load_text("id\trpm\tt\n1\t1.551\t20,5\n2\t987\t21,5\n")
    table.load_text("id\trpm\tt\n3\t1.408\t20\n")
    assert table.fetch_rows("id, rpm") == [(1, 1551), (2, 987), (3, 1408)]


def test_load_remembers_options_until_replace(table):
    options = ReadOptions(
        decimal_mark=DecimalMark.COMMA,
        date_order=DateOrder.DAY_FIRST,
        missing_words=frozenset(["kaputt"]),
        skipped_labels=frozenset(["Soll"]),
    )
    table.load_text("day;x\n01/02/2026;1\n", options)
    text = "day;x\nSoll;5\n03/04/2026;1.234\n04/04/2026;Kaputt\n"
    table.load_text(text)
    assert table.fetch_rows("day::text, x") == [("2026-02-01", 1), ("2026-04-03", 1234), ("2026-04-04", None)]
    with pytest.raises(DataError, match="--skip-rows"):
        table.load_text(text, replace=True)


def test_load_derives_formats_of_table_without_options(table):
    table.create_without_options(
        "id text, defect text, lead text, dp text, spare double precision",
        "('1.0', 'Dent', '<0,01', '5 Pa', NULL), ('1.1', 'None', '0.50', '6 Pa', NULL), "
        "('1.2', 'None', '7', '6 Pa', NULL)",
    )
    text = "id;defect;lead;dp;spare\n1.0;Dent;<0,01;5 Pa;\n1.1;None;0,50;6 Pa;\n2.0;None;0,25;7 Pa;new\n"
    assert table.load_text(text) == (1, 0, 2)
    assert table.fetch_rows()[-1] == ("2.0", "None", "0.25", "7 Pa", "new")


def test_load_derives_thousands_from_integers_of_table_without_options(table):
    table.create_without_options("id bigint, rpm bigint, n bigint", "(1, 1551, 20), (2, 987, 21)")
    with pytest.raises(DataError, match=r'"n" .* --decimal'):
        table.load_text("id\trpm\tn\n3\t1.408\t1.300\n")
    table.load_text("id\trpm\tn\n3\t1.408\t22\n")
    assert table.fetch_rows()[-1] == (3, 1408, 22)


@pytest.mark.parametrize(
    ("old", "new", "expected_counts"),
    [
        pytest.param("2.5", "9.5", (0, 1, 3), id="middle row"),
        pytest.param("A,1.5", "C,1.5", (0, 1, 3), id="first row"),
        pytest.param("4.5,OK\n", "4.5,NG\nA,5.5,OK\n", (1, 1, 3), id="last row and a new row"),
        pytest.param("B,2.5,OK", "C,7.5,NG\nB,2.5,NG", (1, 1, 3), id="inserted row before an edit"),
    ],
)
def test_load_without_key_updates_edited_row(table, old, new, expected_counts):
    table.load_text(SHIFT_LOG)
    text = SHIFT_LOG.replace(old, new)
    assert table.load_text(text) == expected_counts
    rows = table.fetch_rows("concat_ws(',', line, heat, result)", order="_row_id")
    assert sorted(row for (row,) in rows) == sorted(text.splitlines()[1:])
    assert rows[2] == ("A,3.5,NG",)
    assert table.load_text(text) == (0, 0, len(rows))


def test_load_without_key_adds_column_to_stored_rows(table):
    table.load_text("line,heat\nA,1.5\nA,1.5\n")
    assert table.load_text("line,heat,gap\nA,1.5,7\nA,1.5,8\nB,2.5,9\n") == (1, 2, 0)
    assert table.fetch_rows("_row_id, gap") == [(1, 7), (2, 8), (3, 9)]


def test_load_without_key_updates_corrected_measurement(table):
    table.load_text("at,unit,dp\n2026-01-01 00:00,F1,4100.5\n2026-01-01 01:00,F1,111.5\n")
    assert table.load_text("at,unit,dp\n2026-01-01 00:00,F1,110.5\n") == (0, 1, 0)
    assert table.load_text("at,unit,dp\n2026-01-01 00:00,F2,110.5\n") == (1, 0, 0)


def test_load_without_key_rejects_repeated_identifiers_until_append(table):
    table.load_text("n,line,heat\n1,A,1.5\n2,A,2.5\n")
    text = "n,line,heat\n1,A,7.5\n2,A,8.5\n"
    with pytest.raises(DataError, match=r"Line 2 .* --key .* --append"):
        table.load_text(text)
    assert table.load_text(text, append=True) == (2, 0, 0)
    assert table.fetch_rows("_row_id, heat") == [(1, 1.5), (2, 2.5), (3, 7.5), (4, 8.5)]


def test_load_without_key_keeps_coincidentally_equal_row(table):
    table.load_text("line,n\nA,1\nA,1\nB,2\nB,3\nA,4\n")
    assert table.load_text("line,n\nC,7\nB,2\nC,8\nA,9\n") == (4, 0, 0)


def test_load_corrects_readings_around_repeated_hour(readings):
    readings.load_text(AUTUMN_READINGS)
    assert readings.load_text(AUTUMN_READINGS.replace("4100", "110").replace("112", "113")) == (0, 2, 1)
    assert readings.fetch_rows("dp") == [(110,), (111,), (113,)]
    with pytest.raises(DataError, match="Line 2 differs from both"):
        readings.load_text("unit,at,dp\nF1,2026-10-25 02:00,115\n")


def format_autumn_readings(positions):
    """Return the half-hourly readings at `positions`, of eight from 01:00 to 03:30 in the night that repeats 02:00."""
    clocks = ["01:00", "01:30", "02:00", "02:30", "02:00", "02:30", "03:00", "03:30"]
    return "unit,at,dp\n" + "".join(f"F1,2026-10-25 {clocks[index]},{index}.5\n" for index in positions)


@pytest.mark.parametrize("split", range(1, 8))
@pytest.mark.parametrize("is_reversed", [False, True])
def test_load_keeps_both_passes_of_repeated_hour_in_separate_files(readings, split, is_reversed):
    readings.config = readings.config.model_copy(update={"timezone": "Europe/Berlin"})
    pieces = [range(split), range(split, 8)]
    for positions in reversed(pieces) if is_reversed else pieces:
        readings.load_text(format_autumn_readings(positions))
    assert readings.fetch_rows("dp") == [(index + 0.5,) for index in range(8)]


def test_load_without_key_keeps_both_passes_of_repeated_hour(table):
    table.config = PlantConfig(timezone="Europe/Berlin")
    table.load_text(format_autumn_readings(range(4)))
    assert table.load_text(format_autumn_readings(range(4, 8))) == (4, 0, 0)


@pytest.mark.parametrize(
    ("key", "positions", "remedy"), [((), [4, 5], "--append"), (("unit", "at"), [4, 5, 6], "UTC offset")]
)
def test_load_rejects_row_that_is_correction_or_other_pass(table, key, positions, remedy):
    table.config = PlantConfig(timezone="Europe/Berlin")
    table.load_text(format_autumn_readings(range(4)), key=key)
    with pytest.raises(DataError, match=f"Line 2 .* Europe/Berlin repeats.*{remedy}"):
        table.load_text(format_autumn_readings(positions))


@pytest.mark.parametrize("key", [(), ("unit", "at")])
def test_load_corrects_repeated_hour_in_file_with_stored_row_outside_it(readings, key):
    readings.config = readings.config.model_copy(update={"timezone": "Europe/Berlin"})
    readings.load_text(format_autumn_readings(range(4)), key=key)
    assert readings.load_text(format_autumn_readings([1, 2]).replace("2.5", "9.5")) == (0, 1, 1)


def test_load_keeps_readings_that_share_a_date(readings):
    readings.load_text("unit,at,dp\nF1,2026-10-25,101.5\nF1,2026-10-25,102.5\n")
    assert readings.load_text("unit,at,dp\nF1,2026-10-25,103.5\nF1,2026-10-25,104.5\n") == (2, 0, 0)


def test_load_corrects_reading_despite_repeats_at_another_time(readings):
    readings.load_text(AUTUMN_READINGS + "F1,2026-10-25 02:00,113\n")
    assert readings.load_text("unit,at,dp\nF1,2026-10-25 01:00,110\n") == (0, 1, 0)


def test_loading_in_pieces_equals_loading_whole(module_plant_harness):
    for seed in SEEDS:
        rng, columns, dialect = make_example(seed)
        row_count = len(columns["code"])
        columns["fine"][rng.randrange(row_count)] = rng.choice(["ND", "<5", None])
        # Only the first load has options. They resolve what a short first piece cannot show.
        first_options = ReadOptions(
            decimal_mark=DecimalMark.POINT if dialect.decimal_mark == "." else DecimalMark.COMMA,
            date_order=DateOrder.MONTH_FIRST if dialect.time_format.startswith("%m") else DateOrder.DAY_FIRST,
        )
        key = rng.choice([["code"], []])
        boundaries = sorted({0, rng.randrange(row_count), rng.randrange(row_count), row_count})
        tables = []
        for pieces in ([(0, row_count)], pairwise(boundaries)):
            table = Table(module_plant_harness)
            for start, stop in pieces:
                write_columns(table.path, columns, dialect, slice(start, stop))
                table.load_text(options=None if start else first_options, key=[] if start else key)
            tables.append(table.fetch_rows(", ".join(columns), order="code"))
        assert tables[0] == tables[1], seed
