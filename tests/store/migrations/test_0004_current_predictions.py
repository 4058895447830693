"""The upgrade of predictions that store revision 0001 wrote."""

from importlib import import_module

import pytest

from mfg_ops.store.migrate import open_store

REVISION_0001_ROWS = """
CREATE TABLE alembic_version AS SELECT '0001'::varchar(32) AS version_num;
INSERT INTO snapshots (table_name, as_of, columns, key, rows, layout)
SELECT 'parts', now(), '{}', '{id}', 4, 1 FROM generate_series(1, 3);
CREATE TABLE mfg_ops_rows.layout_1 (key text COLLATE "C", added_in bigint, removed_in bigint);
INSERT INTO mfg_ops_rows.layout_1 VALUES
    ('withdrawn', 1, NULL), ('deleted', 2, 3), ('unchanged', 2, NULL), ('changed', 2, 3), ('changed', 3, NULL);
INSERT INTO champions VALUES ('scrap', 2, '', '');
INSERT INTO checkups VALUES ('scrap', 1, 1, now(), 0, NULL, '[]'), ('scrap', 3, 2, now(), 0, NULL, '[]');
INSERT INTO predictions VALUES
    ('scrap', 'withdrawn', 1, 1, 'good', 1, true), ('scrap', 'deleted', 2, 2, 'good', 1, true),
    ('scrap', 'unchanged', 2, 2, 'good', 1, true), ('scrap', 'changed', 2, 2, 'good', 1, true),
    ('scrap', 'changed', 3, 2, 'bad', 1, true);
CREATE VIEW user_report AS SELECT model, key, prediction, probability, version, as_of FROM latest_predictions;
"""


@pytest.fixture(scope="module")
def upgraded_store(module_plant_harness):
    initial_migration = import_module("mfg_ops.store.migrations.versions.0001_tables")
    module_plant_harness.query_store("CREATE SCHEMA mfg_ops; CREATE SCHEMA mfg_ops_rows")
    module_plant_harness.query_store(initial_migration.TABLES + REVISION_0001_ROWS)
    with open_store(module_plant_harness.services.get_url("store")) as store:
        yield store


def test_migration_keeps_all_predictions(upgraded_store):
    assert upgraded_store.fetch_value("SELECT count(*) FROM predictions") == 5


def test_migration_lists_only_current_predictions_in_a_user_view(upgraded_store):
    rows = upgraded_store.fetch_all("SELECT key, prediction FROM user_report ORDER BY key")
    assert rows == [("changed", "bad"), ("unchanged", "good")]
