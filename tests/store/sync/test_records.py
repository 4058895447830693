"""Syncs of record tables: change counts, row versions and wide tables."""

from types import SimpleNamespace

import pytest
from factories import make_parts_frame
from harness import PARTS_CONFIG

from mfg_ops.store.migrate import open_store
from mfg_ops.store.repositories.records import read_records, require_latest_snapshot


def run_and_get_counts(harness):
    """Run the pipeline, and return the numbers of all, new, changed and deleted rows."""
    harness.run_cli("run")
    metrics = harness.get_json("status")["tables"]["parts"]
    return [metrics[name] for name in ("rows", "new", "changed", "deleted")]


class TestIncrementalSync:
    @pytest.fixture(scope="class")
    @classmethod
    def history(cls, class_plant_harness):
        """The results of an initial sync, a sync after edits, and a sync without changes."""
        harness = class_plant_harness
        harness.write_config(tables={"parts": {"key": "id"}})
        harness.load_frame("parts", make_parts_frame(50))
        counts = [run_and_get_counts(harness)]
        with open_store(harness.services.get_url("store")) as store:
            first_snapshot = require_latest_snapshot(store, "parts")
        harness.query_source("UPDATE parts SET heat = 0 WHERE id < 3; DELETE FROM parts WHERE id > 47")
        harness.query_source("INSERT INTO parts (id) VALUES (99)")
        counts += [run_and_get_counts(harness), run_and_get_counts(harness)]
        return SimpleNamespace(harness=harness, counts=counts, first_snapshot=first_snapshot)

    def test_sync_counts_new_changed_and_deleted_rows(self, history):
        assert history.counts == [[50, 50, 0, 0], [49, 1, 3, 2], [49, 0, 0, 0]]

    def test_sync_stores_versions_only_for_new_and_changed_rows(self, history):
        assert history.harness.query_store("SELECT count(*) FROM mfg_ops_rows.layout_1") == [(54,)]

    def test_sync_leaves_an_earlier_snapshot_unchanged(self, history):
        with open_store(history.harness.services.get_url("store")) as store:
            frame = read_records(store, history.first_snapshot, ["heat"])
        assert frame["heat"].tolist() == make_parts_frame(50)["heat"].tolist()


def test_sync_replaces_an_imputed_value_with_a_late_measurement(plant_harness):
    plant_harness.write_config(tables={"parts": {"key": "id"}})
    plant_harness.load_frame("parts", make_parts_frame(60))
    plant_harness.query_source("UPDATE parts SET heat = NULL, line = NULL WHERE id = 0")
    plant_harness.run_cli("run")
    assert plant_harness.run_cli("export", "parts").csv.loc[0, "filled_columns"] == "heat;line"

    plant_harness.query_source("UPDATE parts SET heat = 123.25 WHERE id = 0")
    plant_harness.run_cli("run")
    exported = plant_harness.run_cli("export", "parts").csv
    assert exported.loc[0, ["heat", "filled_columns"]].tolist() == [123.25, "line"]


@pytest.mark.parametrize("expression", ["(123456.789012345 + id * {index})", "('category number ' || id % 2)"])
def test_sync_stores_a_table_at_the_column_limit(plant_harness, expression):
    columns = ", ".join(f"{expression.format(index=index)} AS value_{index}" for index in range(899))
    plant_harness.query_source("CREATE TABLE ids AS SELECT generate_series(1, 12) AS id")
    plant_harness.query_source(f"CREATE VIEW wide AS SELECT id, {columns} FROM ids")
    plant_harness.write_config(tables={"wide": {"key": "id", "impute": "median"}})
    plant_harness.run_cli("run")
    plant_harness.query_source("UPDATE ids SET id = 13 WHERE id = 1")
    plant_harness.run_cli("run")
    stored_rows = plant_harness.query_store("SELECT * FROM mfg_ops_filled.wide ORDER BY id")
    assert [row[:-1] for row in stored_rows] == plant_harness.query_source("SELECT * FROM wide ORDER BY id")


def test_training_rows_reads_grouped_columns(plant_harness, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # The steps then run in this process, where the patches apply.
    monkeypatch.setattr("mfg_ops.store.sync.record_layouts.MAX_INLINE_ROW_BYTES", 0)
    monkeypatch.setattr("mfg_ops.store.sync.record_layouts.COLUMNS_PER_GROUP", 4)
    plant_harness.write_config(**PARTS_CONFIG)
    plant_harness.load_frame("parts", make_parts_frame())
    plant_harness.run_cli("run")
    assert plant_harness.query_store("SELECT columns_per_group FROM snapshots") == [(4,)]
    rows = plant_harness.query_store(
        """SELECT cells FROM training_rows('scrap', (SELECT fingerprint FROM training_sets)) WHERE origin = 'real'"""
    )
    expected_rows = make_parts_frame().to_dict("records")
    assert len(rows) > 100
    assert all(cells == expected_rows[cells["id"]] for (cells,) in rows)
