"""Formula escaping in exported CSV files."""

import io

import pytest

from mfg_ops.store.csv_export import export_csv
from mfg_ops.store.database import compose, connect


@pytest.mark.parametrize("text", ["=1+1", "@SUM(A1)", "-2+3", "+cmd"])
def test_export_csv_escapes_formulas_in_headers_and_cells(embedded_services, text):
    file = io.BytesIO()
    query = compose("SELECT {text}::text, -2.5", text=text)
    with connect(embedded_services.get_url("store"), "store") as store:
        export_csv(store, query, [(text, "text"), ("reading", "numeric")], file)
    assert file.getvalue().decode() == f"'{text},reading\n'{text},-2.5\n"


def test_export_command_escapes_a_formula(plant_harness):
    plant_harness.write_config(tables={"notes": {"key": "id"}})
    plant_harness.query_source("CREATE TABLE notes AS SELECT 1 AS id, '=1+1' AS note, -2.5 AS reading")
    plant_harness.run_cli("run")
    assert plant_harness.run_cli("export", "notes").csv.loc[0, ["note", "reading"]].tolist() == ["'=1+1", -2.5]
