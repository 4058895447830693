"""The upgrade of the holdout assignments that store revision 0001 wrote."""

from importlib import import_module

from mfg_ops.store.migrate import open_store
from mfg_ops.store.repositories import labeled_rows

REVISION_0001_ROWS = """
CREATE TABLE alembic_version AS SELECT '0001'::varchar(32) AS version_num;
INSERT INTO sides VALUES
    ('scrap', 'first split', 'training', false, 11, NULL, 1), ('scrap', 'first split', 'holdout', true, 12, NULL, 1),
    ('scrap', 'second split', 'training', true, 11, 'batch', 2), ('scrap', 'second split', 'later', false, 13, NULL, 2);
"""


def test_migration_marks_training_and_holdout_rows_as_seen_from_their_first_snapshot(plant_harness):
    initial_migration = import_module("mfg_ops.store.migrations.versions.0001_tables")
    plant_harness.query_store("CREATE SCHEMA mfg_ops; CREATE SCHEMA mfg_ops_rows")
    plant_harness.query_store(initial_migration.TABLES + REVISION_0001_ROWS)
    with open_store(plant_harness.services.get_url("store")) as store:
        assert labeled_rows.load_labeled_rows(store, "scrap", 1).to_dict() == {"training": 11, "holdout": 12}
