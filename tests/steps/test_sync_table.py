"""The guards of the table sync against schema changes, lost rows and oversized tables."""

import pytest
from factories import make_parts_frame


@pytest.fixture
def synced_plant(plant_harness):
    """A plant whose table `parts` has been synced with 40 rows."""
    plant_harness.write_config(tables={"parts": {"key": "id"}})
    plant_harness.load_frame("parts", make_parts_frame(40))
    plant_harness.run_cli("run")
    return plant_harness


@pytest.mark.parametrize(
    ("statement", "expected_error", "confirmed_shape"),
    [
        ("ALTER TABLE parts DROP heat", 'column "heat" of table parts no longer exists', (40, 6)),
        ("ALTER TABLE parts ALTER heat TYPE text USING 'hot'", "from double precision to text", (40, 7)),
        ("ALTER TABLE parts ALTER heat TYPE boolean USING true", "from double precision to boolean", (40, 7)),
        ("DELETE FROM parts WHERE id > 5", "had 40 rows, and now has 6", (6, 7)),
    ],
)
def test_sync_table_applies_a_loss_only_after_confirmation(synced_plant, statement, expected_error, confirmed_shape):
    original_export = synced_plant.run_cli("export", "parts").stdout
    synced_plant.query_source(statement)
    stderr = synced_plant.run_cli("run", expected_exit_code=1).stderr
    assert expected_error in stderr
    assert "`mfg-ops confirm parts`" in stderr
    assert synced_plant.run_cli("export", "parts").stdout == original_export

    synced_plant.run_cli("confirm", "parts")
    synced_plant.run_cli("run")
    assert synced_plant.run_cli("export", "parts").csv.shape == confirmed_shape


def test_sync_table_accepts_a_numeric_column_with_one_text_value(synced_plant):
    new_rows = make_parts_frame(5, seed=10).assign(heat=["cold", 1, 2, 3, 4])
    assert "treated as missing" in synced_plant.load_frame("parts", new_rows, "--keep-rows", "cold").stderr
    synced_plant.run_cli("run")
    metrics = synced_plant.get_json("status")["tables"]["parts"]
    assert metrics["set_aside"] == [{"column": "heat", "n": 1, "example": "cold"}]


def test_sync_table_accepts_any_type_for_a_column_that_had_no_value(plant_harness):
    plant_harness.write_config(tables={"lab": {"key": "id", "query": "SELECT 1 AS id, 'n/a' AS flow"}})
    plant_harness.run_cli("run")
    plant_harness.write_config(tables={"lab": {"key": "id", "query": "SELECT 1 AS id, 1.5 AS flow"}})
    assert "1 changed" in plant_harness.run_cli("run").stderr


def test_sync_table_keeps_text_if_only_the_first_rows_are_numbers(plant_harness):
    plant_harness.write_config(tables={"notes": {"key": "id"}})
    plant_harness.query_source(
        """CREATE TABLE notes AS SELECT id, CASE WHEN id < 4000 THEN id::text ELSE 'x' END AS note
           FROM generate_series(1, 9000) AS id"""
    )
    plant_harness.run_cli("run")
    plant_harness.run_cli("run")
    assert plant_harness.run_cli("export", "notes").stdout.endswith("9000,x,\n")


def test_sync_table_refuses_a_table_over_the_row_limit(plant_harness, monkeypatch):
    monkeypatch.setattr("mfg_ops.steps.sync_table.MAX_ROWS", 1000)
    plant_harness.write_config(tables={"large": {"key": "id", "query": "SELECT generate_series(1, 2000000000) AS id"}})
    assert "exceeds the limits" in plant_harness.run_cli("run", expected_exit_code=1).stderr
