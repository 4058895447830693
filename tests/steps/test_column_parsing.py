"""Lab and historian values in the text and interval columns of a source table."""

import numpy as np
import pytest

from mfg_ops.store.migrate import open_store
from mfg_ops.store.repositories import records, versions
from mfg_ops.store.repositories.versions import ChampionCopy

CREATE_LAB_TABLE = """
CREATE TABLE lab AS SELECT id, x::float8 AS cao,
    CASE WHEN x < 0.2 THEN '<0.05' ELSE round(x / 4, 3)::text END AS pb,
    CASE WHEN x > 0.8 THEN '> 80 cP' ELSE round(100 * x, 1) || ' cP' END AS viscosity,
    CASE WHEN x < 0.6 THEN 'ND' ELSE x::text END AS cd,
    CASE WHEN id < 70 THEN 'Bad Input' ELSE round(40 + x, 2) || '%' END AS moisture,
    x * interval '100 seconds' AS cycle,
    CASE WHEN x > 0.9 THEN '>0.9' ELSE x::text END AS purity,
    (ARRAY['ND', 'SD', 'Bad'])[1 + id % 3] AS region, (id % 4)::text AS mold, md5(id::text) AS note, 1 AS plant,
    (ARRAY['1.5', '2.5'])[1 + id % 2] AS grade
FROM generate_series(1, 120) AS id, round((id * 37 % 120) / 120.0, 3) AS x
"""
LAB_CONFIG = {
    "tables": {"lab": {"key": "id", "impute": "median", "never_fill": "purity"}},
    "models": {"grade": {"table": "lab", "target": "grade"}},
}


def sync_lab(harness):
    return harness.run_cli("run", "--only", "lab").stderr


class TestLabValues:
    @pytest.fixture(scope="class")
    @classmethod
    def harness(cls, class_plant_harness):
        class_plant_harness.query_source(CREATE_LAB_TABLE)
        class_plant_harness.write_config(**LAB_CONFIG)
        sync_lab(class_plant_harness)
        return class_plant_harness

    @pytest.fixture(scope="class")
    @classmethod
    def exported(cls, harness):
        return harness.run_cli("export", "lab").csv

    def test_export_imputes_censored_cells_on_reported_side(self, exported):
        cao = exported["cao"]
        assert exported["pb"][cao < 0.2].between(0, 0.049).all()
        assert (exported["viscosity"][cao > 0.8] > 80).all()
        assert exported["cd"][cao < 0.6].between(0, 0.599).all()

    def test_export_marks_censored_cells_with_their_limits(self, exported):
        marks = exported.set_index("cao")[["filled_columns", "censored_cells"]]
        assert marks.loc[0].tolist() == ["pb;cd", "pb <0.05;cd ND"]
        assert marks.loc[0.992, "censored_cells"] == "viscosity >80;purity >0.9"
        assert exported["censored_cells"][exported["cao"].between(0.6, 0.8)].isna().all()

    def test_export_shows_limit_of_never_fill_column(self, exported):
        assert exported["purity"].max() == 0.9

    def test_export_converts_units_and_intervals(self, exported):
        np.testing.assert_allclose(exported["cycle"], 100 * exported["cao"])
        assert exported["moisture"].between(40, 41).all()

    def test_export_keeps_categories(self, exported):
        assert set(exported["region"]) == {"ND", "SD", "Bad"}

    def test_filled_cells_reports_censoring(self, harness):
        rows = harness.query_store('SELECT DISTINCT "column", censoring FROM filled_cells')
        assert set(rows) == {("pb", "<0.05"), ("viscosity", ">80"), ("cd", "ND"), ("moisture", None)}

    def test_check_lists_unused_columns(self, harness):
        notes = [
            line.removeprefix("tables.lab: ")
            for line in harness.run_cli("check").stdout.splitlines()
            if "does not use" in line
        ]
        assert [note.partition(", such as")[0] for note in notes] == [
            'model grade does not use "id": it is the key',
            'model grade does not use "note": it has over 100 distinct values',
            'model grade does not use "plant": it is constant',
        ]


def test_sync_table_keeps_column_types_and_units_until_confirmed(plant_harness):
    plant_harness.query_source(CREATE_LAB_TABLE)
    plant_harness.write_config(**LAB_CONFIG)
    sync_lab(plant_harness)
    with open_store(plant_harness.services.get_url("store")) as store:
        versions.save_champion(store, "grade", ChampionCopy(1, "fingerprint", b""))
        first_snapshot = records.require_latest_snapshot(store, "lab")
        plant_harness.query_source(
            """ALTER TABLE lab ALTER cao TYPE text;
               UPDATE lab SET mold = '2.5', cao = '<0.01' WHERE id = 1;
               UPDATE lab SET viscosity = '0.05 Pa.s' WHERE id > 30"""
        )
        message = sync_lab(plant_harness)
        assert '"mold" looks numeric' in message
        assert '90 unparseable in "viscosity"' in message
        assert records.require_latest_snapshot(store, "lab").layout_id == first_snapshot.layout_id

        plant_harness.run_cli("confirm", "lab")
        snapshot = records.require_latest_snapshot(store, "lab")
        assert (snapshot.columns["mold"], snapshot.units["viscosity"]) == ("numeric", "Pa.s")
