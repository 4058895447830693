"""Column types, quoted names and time zones of source tables."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo, available_timezones

import pytest
from factories import make_parts_frame

from mfg_ops.config import RelationConfig
from mfg_ops.store.source import SourceTable, open_source

CREATE_TABLE_WITH_ALL_TYPES = """
CREATE SCHEMA lab;
CREATE TYPE lab.grade AS ENUM ('A', 'B');
CREATE TABLE lab."시험 Results" (
    lot text, "No." int, id uuid, grade lab.grade, ok boolean, mass numeric(8, 2), heat real, "on" date,
    at timestamptz, extra json, tags int[], lead varchar(9)
);
INSERT INTO lab."시험 Results"
SELECT lpad((n / 2)::text, 3, '0'), n % 2, md5(n::text)::uuid, 'A', n % 3 = 0, n + 0.1, n + 0.1, '2025-01-01',
       '2025-01-01 09:00+09', '{"a": 1}', '{1,2}', (n / 10.0)::numeric(4, 1) FROM generate_series(14, 53) AS n;
UPDATE lab."시험 Results" SET mass = 'NaN', heat = 'Infinity', "on" = 'infinity', lead = 'trace' WHERE mass = 15.1;
CREATE VIEW lab.results AS TABLE lab."시험 Results"
"""


@pytest.fixture
def source(embedded_services):
    with open_source(embedded_services.get_url("source")) as database:
        yield database


@pytest.mark.parametrize(
    "relation", [{"from": "lab.시험 Results"}, {"from": "lab.results"}, {"query": "TABLE lab.results;"}]
)
def test_source_table_reads_every_type_and_treats_invalid_numbers_as_missing(plant_harness, relation):
    plant_harness.query_source(CREATE_TABLE_WITH_ALL_TYPES)
    plant_harness.write_config(tables={"lab": {"key": ["lot", "No."], "time": "on", "impute": "median"} | relation})
    assert '1 unparseable in "lead", such as "trace"' in plant_harness.run_cli("run").stderr
    valid_row, invalid_row = plant_harness.run_cli("export", "lab").stdout.splitlines()[1:3]
    assert valid_row.startswith(
        "007,0,aab32389-22bc-c25a-6f60-6eb525ffdc56,A,false,14.10,14.1,2025-01-01,2025-01-01 00:00"
    )
    assert invalid_row.endswith("mass;heat;lead,")


def test_source_table_quotes_names_that_contain_sql(plant_harness):
    column = """온도"; DROP TABLE x; --%s {a} '"""
    plant_harness.write_config(tables={"lab": {"key": "id", "from": "Lab Results"}})
    plant_harness.load_frame("Lab Results", make_parts_frame(40, missing_fraction=0.1).rename(columns={"heat": column}))
    plant_harness.run_cli("run")
    assert plant_harness.run_cli("export", "lab").csv[column].notna().all()


def test_source_table_reads_a_zone_that_is_also_an_abbreviation_from_tzdata(source):
    abbreviations = {row.abbrev for row in source.fetch_all("SELECT abbrev FROM pg_timezone_abbrevs")}
    zones = [zone for zone in available_timezones() if zone.upper() in abbreviations]
    assert "CET" in zones
    relation = RelationConfig(query="SELECT timestamp '2025-07-01 12:00' AS at")
    actual = {
        zone: SourceTable.from_relation(source, relation, "test", zone).fetch_earliest_time("at") for zone in zones
    }
    assert actual == {zone: datetime(2025, 7, 1, 12, tzinfo=ZoneInfo(zone)).astimezone(UTC) for zone in zones}


def test_find_timezone_errors_names_a_zone_that_the_server_lacks(source):
    table = SourceTable.from_relation(source, RelationConfig(query="SELECT current_date AS at"), "test", "Mars/Olympus")
    (problem,) = table.find_timezone_errors("tables.lab.time", "at")
    assert problem.startswith('tables.lab.time: the source server has no time zone "Mars/Olympus"')
