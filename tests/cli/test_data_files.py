"""The `load` command."""

import pandas as pd
import pytest
from harness import FILTERS_CONFIG

from mfg_ops.config import load_config


def load_csv(harness, text, expected_exit_code=0):
    """Load the CSV `text` into the table "lab"."""
    path = harness.directory / "rows.csv"
    path.write_text(text)
    return harness.run_cli("load", path, "--table", "lab", expected_exit_code=expected_exit_code)


def test_load_infers_types_and_keeps_leading_zeros(plant_harness):
    load_csv(plant_harness, "code,n,x,ok,at,level\n007,1,1.5,true,2025-01-02 03:04,NA\n010,,n/a,False,,high\n")
    assert plant_harness.query_source("TABLE lab") == [
        ("007", 1, 1.5, True, pd.Timestamp("2025-01-02 03:04"), "NA"),
        ("010", None, None, False, None, "high"),
    ]


def test_load_ignores_spaces_and_blank_lines(plant_harness):
    load_csv(plant_harness, "code; x\n007; 1.5\n   \n\n 010 ;2\n;\n")
    assert plant_harness.query_source("SELECT * FROM lab ORDER BY x") == [("007", 1.5), ("010", 2)]


def test_load_updates_the_row_of_an_existing_key(plant_harness):
    plant_harness.write_config(tables={"lab": {"key": "id"}})
    load_csv(plant_harness, "id,x\n1,1\n2,\n")
    result = load_csv(plant_harness, "id,x\n1,1\n2,2.5\n3,3\n")
    assert result.stdout == "lab: 1 rows added, 1 updated, 1 unchanged\n"
    assert plant_harness.query_source("SELECT * FROM lab ORDER BY id") == [(1, 1), (2, 2.5), (3, 3)]


def test_load_without_a_key_is_idempotent(plant_harness):
    for _ in range(2):
        load_csv(plant_harness, "a,b\n1,2\n1,2\n3,\n")
    assert plant_harness.query_source("SELECT count(*) FROM lab") == [(3,)]


def test_load_without_a_key_keeps_the_row_order(plant_harness):
    load_csv(plant_harness, "a,b\n3,x\n1,y\n2,x\n")
    assert plant_harness.query_source("SELECT a FROM lab") == [(3,), (1,), (2,)]


def test_load_updates_the_reading_of_the_same_unit_and_time(plant_harness):
    plant_harness.write_config(**FILTERS_CONFIG)
    for pressure_drop in (100, 101):
        plant_harness.load_frame(
            "readings", pd.DataFrame({"unit": ["F1"], "at": ["2025-01-01"], "dp": [pressure_drop]})
        )
    assert plant_harness.query_source("SELECT dp FROM readings") == [(101,)]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("id,x\n2,2\n2,3\n", "more than one row with 2 as its id"),
        ("id,x\n2,2\n,3\n", "a row with no id"),
        ("id,x\n2,high\n", 'Line 2: "high" in column "x" is not a number'),
        ("ident,x\n2,2\n", 'no column "id"'),
        ("id,x,x\n2,2,2\n", "needs a unique name"),
    ],
)
def test_load_of_an_invalid_file_changes_nothing(plant_harness, text, expected_message):
    plant_harness.write_config(tables={"lab": {"key": "id"}})
    load_csv(plant_harness, "id,x\n1,1\n")
    assert expected_message in load_csv(plant_harness, text, expected_exit_code=1).stderr
    assert plant_harness.query_source("TABLE lab") == [(1, 1)]


def test_load_dry_run_prints_formats_and_changes_nothing(plant_harness):
    load_csv(plant_harness, "id;x\n1;1,5\n")
    path = plant_harness.directory / "rows.csv"
    path.write_text("id;x;y\n1;1,5;7 bar\n2;2,5;8 bar\n")
    result = plant_harness.run_cli("load", path, "--table", "lab", "--key", "id", "--dry-run")
    assert 'Read as double precision, decimal comma: "x"\nRead as bigint, in bar: "y"' in result.stdout
    assert "1 rows added, 1 updated" in result.stdout
    assert plant_harness.query_source("TABLE lab") == [(1, 1.5)]


def test_load_explains_a_row_that_exceeds_the_postgres_page_size(plant_harness):
    header = ",".join(f"column_{index}" for index in range(800))
    row = ",".join(f"category {index} text" for index in range(800))
    assert "Split the columns" in load_csv(plant_harness, f"{header}\n{row}\n", expected_exit_code=1).stderr


def test_load_refuses_an_external_source(plant_harness):
    plant_harness.write_config(source=plant_harness.services.get_url("source"))
    assert "read-only" in load_csv(plant_harness, "a,b\n1,2\n", expected_exit_code=2).stderr


class TestPublicFiles:
    """A CSV file with decimal commas and a sentinel, and an HMI export with ambiguous dates and a footer."""

    @pytest.fixture(scope="class")
    @classmethod
    def historian_path(cls, shared_directory):
        return shared_directory / "data/messy/MainArchive0.csv"

    @pytest.fixture(scope="class")
    @classmethod
    def results(cls, class_plant_harness, shared_directory, historian_path):
        """The results of loading both files, by table name. `init` has then drafted the config."""
        run_cli = class_plant_harness.run_cli
        results = {
            "air": run_cli("load", shared_directory / "data/messy/AirQualityUCI.csv", "--table", "air"),
            "hmi": run_cli("load", historian_path, "--table", "hmi", "--dates", "month-first"),
        }
        run_cli("init")
        return results

    def test_load_reads_decimal_commas_and_day_first_dates(self, class_plant_harness, results):
        assert "9,357 rows added" in results["air"].stdout
        first_rows = class_plant_harness.query_source('SELECT "Date"::text, "CO(GT)", "AH" FROM air LIMIT 1')
        assert first_rows == [("2004-03-10", 2.6, 0.7578)]

    def test_load_requires_an_option_for_ambiguous_dates(self, class_plant_harness, historian_path):
        result = class_plant_harness.run_cli("load", historian_path, "--table", "ambiguous", expected_exit_code=1)
        assert "--dates" in result.stderr

    @pytest.mark.usefixtures("results")
    def test_load_applies_the_date_order(self, class_plant_harness):
        assert class_plant_harness.query_source('SELECT min("TimeString")::text FROM hmi') == [("2023-02-10 17:45:20",)]

    def test_load_reports_a_skipped_footer(self, results):
        assert "is a footer" in results["hmi"].stderr

    @pytest.mark.usefixtures("results")
    def test_init_detects_the_sentinel(self, class_plant_harness):
        assert load_config(class_plant_harness.config_path).tables["air"].missing == ("-200",)

    @pytest.mark.usefixtures("results")
    def test_init_detects_the_historian(self, class_plant_harness):
        assert "a historian" in class_plant_harness.config_path.read_text()
