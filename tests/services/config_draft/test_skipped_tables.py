"""The tables for which `init` drafts no entry."""

import yaml

CREATE_TABLES = """
CREATE TABLE defect_codes (id int PRIMARY KEY, description text, defect_class text);
INSERT INTO defect_codes SELECT id, 'defect ' || id, 'class ' || id % 2 FROM generate_series(1, 8) AS id;
CREATE TABLE products (id int PRIMARY KEY, name text, weight float8, family text);
INSERT INTO products SELECT id, 'product ' || id, id / 3.0, 'family ' || id % 2 FROM generate_series(1, 8) AS id;
CREATE TABLE shots (id int PRIMARY KEY, product int REFERENCES products, pressure float8, result text);
INSERT INTO shots SELECT id, 1 + id % 8, id / 7.0, 'class ' || id % 2 FROM generate_series(1, 60) AS id;
CREATE TABLE chunk_1 () INHERITS (shots);
CREATE TABLE chunk_2 () INHERITS (shots);
"""


def test_init_skips_lookup_tables_and_chunks(plant_harness, monkeypatch):
    monkeypatch.setattr("mfg_ops.store.source.sampling.MAX_SAMPLED_TABLES", 3)
    plant_harness.query_source(CREATE_TABLES)
    result = plant_harness.run_cli("init", plant_harness.services.get_url("source"))
    assert list(yaml.safe_load(plant_harness.config_path.read_text())["tables"]) == ["shots"]
    assert "products: skipped: a lookup table" in result.stdout + result.stderr
