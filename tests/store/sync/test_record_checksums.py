"""The checksums of a record sync: they find every change, and select few unchanged rows."""

import random
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest

from mfg_ops.config import RelationConfig
from mfg_ops.errors import DataError
from mfg_ops.store.database import connect
from mfg_ops.store.migrate import open_store
from mfg_ops.store.repositories.records import RecordChanges, require_latest_snapshot
from mfg_ops.store.source import SourceTable, open_source
from mfg_ops.store.source.column_types import STORED_TYPES_BY_OID
from mfg_ops.store.sync.record_checksums import HASH_TEMPLATES, locate_differences
from mfg_ops.store.sync.records import RecordSynchronizer

AS_OF = datetime(2026, 1, 1, tzinfo=UTC)
ROW_COUNT = 300
# Within a column, Postgres's own hash function maps several of the values to one hash, or the type has none.
# The two halves of the 64 bits have the same XOR in 1 and 2**32, and in the first two timestamps.
TIMES = ["2000-01-01 00:00:00.000001", "2000-01-01 01:11:34.967296", "9999-12-31 23:59:59.999998"]
TIMES += ["9999-12-31 23:59:59.999999", "infinity"]
VALUES_BY_TYPE = {
    "bigint": ["0", "-1", "1", str(2**32), str(2**32 + 1), str(-(2**63))],
    "float8": ["0", "-0", "NaN", "Infinity", "1.5", "-1.5"],
    "real": ["0", "-0", "0.1"],
    "numeric": ["0", "0.0", "1.5", "1.50", "-1.5", "NaN", "Infinity"],
    "boolean": ["true", "false"],
    "date": ["2000-01-01", "2000-01-02", "infinity"],
    "timestamp": TIMES,
    "timestamptz": TIMES,
    "text COLLATE case_insensitive": ["", "a", "A", "a ", "é"],
    "json": ['{"a":1}', '{"a": 1}', "null"],
    "point": ["(0,1)", "(1,0)"],
    "interval": ["1 day", "24 hours"],
}
# Each type has two columns, between which values can be swapped.
COLUMN_PAIRS = {sql_type: (f"left_{index}", f"right_{index}") for index, sql_type in enumerate(VALUES_BY_TYPE)}
KEYS = [["id"], ["serial"], ["lot", "piece"], ["at", "serial"]]


class LabTable:
    """The source table `lab`, and its syncs. Each of `KEYS` is a function of `id`."""

    def __init__(self, source_url, writer, store):
        self.source_url = source_url
        self.writer = writer
        self.store = store
        self.key = KEYS[0]
        columns = ", ".join(f"{name} {sql_type}" for sql_type, names in COLUMN_PAIRS.items() for name in names)
        writer.execute(
            f"""CREATE COLLATION case_insensitive
                    (provider = icu, locale = '@colStrength=primary', deterministic = false);
                CREATE TABLE cells (id bigint, lead text DEFAULT '0.5', {columns});
                INSERT INTO cells SELECT generate_series(1, {ROW_COUNT});
                CREATE VIEW lab AS SELECT *, 'S' || id AS serial, 'lot ' || id / 7 AS lot, id % 7 AS piece,
                                          timestamptz '2025-01-01' + id * interval '1 hour' AS at FROM cells"""
        )

    @contextmanager
    def open_synchronizer(self):
        with open_source(self.source_url) as source:
            table = SourceTable.from_relation(source, RelationConfig(name="lab"), "tables.lab", "UTC")
            yield RecordSynchronizer("lab", table.parse_numeric_text(["lead"]), self.key, "at", AS_OF)

    def sync_changes(self):
        with self.open_synchronizer() as synchronizer:
            return synchronizer.sync_changes(self.store, lambda changes: None)

    def count_selected_rows(self):
        """Return the number of stored rows in the buckets that differ from the source."""
        snapshot = require_latest_snapshot(self.store, "lab")
        with self.open_synchronizer() as synchronizer, self.store.open_transaction():
            condition = locate_differences(self.store, synchronizer, snapshot).stored
        template = "SELECT count(*) {rows} AND {condition}"
        return self.store.fetch_value(template, rows=snapshot.from_clause, condition=condition)

    def read_source_rows(self):
        """Return the text of each source row by `id`."""
        return dict(self.writer.fetch_all("SELECT id, lab::text AS row_text FROM lab"))

    def read_stored_rows(self):
        """Return the text of each stored row by `id`."""
        snapshot = require_latest_snapshot(self.store, "lab")
        columns = ", ".join(f"c{index}" for index in range(len(snapshot.columns)))
        query = f"SELECT c0, ROW({columns})::text AS row_text {{rows}}"
        return dict(self.store.fetch_all(query, rows=snapshot.from_clause))

    def set_cell(self, row_id, column, value):
        self.writer.execute(f"UPDATE cells SET {column} = {{value}} WHERE id = {row_id}", value=value)

    def apply_random_edit(self, generator):
        """Update, delete, insert or renumber a row, or swap two values between rows or columns."""
        row_ids = sorted(self.read_source_rows())
        # Adjacent keys usually share a bucket, in which two changes could cancel each other.
        index = generator.randrange(len(row_ids) - 1)
        row_id, next_id = row_ids[index : index + 2]
        new_id = row_ids[-1] + 1
        sql_type = generator.choice(list(VALUES_BY_TYPE))
        left, right = COLUMN_PAIRS[sql_type]
        statements = [
            f"UPDATE cells SET {left} = {{value}} WHERE id = {row_id}",
            f"UPDATE cells SET {left} = {{value}}, {right} = {{value}} WHERE id IN ({row_id}, {next_id})",
            f"UPDATE cells SET {left} = {right}, {right} = {left} WHERE id = {row_id}",
            f"""UPDATE cells SET {left} = other.{left} FROM cells AS other
                WHERE (cells.id, other.id) IN (({row_id}, {next_id}), ({next_id}, {row_id}))""",
            f"UPDATE cells SET id = {row_id + next_id} - id WHERE id IN ({row_id}, {next_id})",
            f"UPDATE cells SET id = {new_id} WHERE id = {row_id}",
            f"DELETE FROM cells WHERE id = {row_id}",
            f"INSERT INTO cells (id, {left}) VALUES ({new_id}, {{value}})",
        ]
        self.writer.execute(generator.choice(statements), value=generator.choice([None, *VALUES_BY_TYPE[sql_type]]))

    def fill_cells(self):
        """Give each cell a value of `VALUES_BY_TYPE` or NULL, which differs from those of the adjacent cells."""
        for sql_type, names in COLUMN_PAIRS.items():
            values = [None, *VALUES_BY_TYPE[sql_type]]
            for offset, name in enumerate(names):
                value = f"({{values}})[1 + (id + {offset}) % {len(values)}]::{sql_type}"
                self.writer.execute(f"UPDATE cells SET {name} = {value}", values=values)


@pytest.fixture
def lab(plant_harness):
    source_url = plant_harness.services.get_url("source")
    with connect(source_url, "source") as writer, open_store(plant_harness.services.get_url("store")) as store:
        yield LabTable(source_url, writer, store)


def test_hash_templates_cover_every_stored_type():
    assert set(HASH_TEMPLATES) == {*STORED_TYPES_BY_OID.values(), "text"}


@pytest.mark.parametrize("key", KEYS, ids=", ".join)
def test_sync_equals_the_source_after_random_edits(lab, key):
    generator = random.Random(KEYS.index(key))
    lab.key = key
    lab.fill_cells()
    lab.sync_changes()
    previous_rows = lab.read_source_rows()
    for _ in range(20):
        for _ in range(generator.choice([1, 1, 3])):
            lab.apply_random_edit(generator)
        rows = lab.read_source_rows()
        assert lab.sync_changes() == RecordChanges(
            len(rows),
            new_count=len(rows.keys() - previous_rows.keys()),
            changed_count=sum(previous_rows.get(row_id, row) != row for row_id, row in rows.items()),
            deleted_count=len(previous_rows.keys() - rows.keys()),
        )
        assert lab.read_stored_rows() == rows
        previous_rows = rows
    assert lab.count_selected_rows() == 0


def test_locate_differences_distinguishes_values_with_equal_builtin_hashes(lab):
    lab.writer.execute("DELETE FROM cells WHERE id > 1")
    values_by_column = {COLUMN_PAIRS[sql_type][0]: values for sql_type, values in VALUES_BY_TYPE.items()}
    # The last two cells are both read as 0.5, and differ only in their censoring.
    values_by_column["lead"] = ["0.50", "0.5", ">0.5"]
    lab.sync_changes()
    for column, values in values_by_column.items():
        for value in values:
            lab.set_cell(1, column, value)
            assert lab.sync_changes().changed_count == 1, (column, value)


def test_locate_differences_selects_only_the_bucket_of_a_changed_row(lab):
    lab.writer.execute(f"INSERT INTO cells SELECT generate_series({ROW_COUNT + 1}, 5000)")
    lab.sync_changes()
    lab.set_cell(77, "lead", "0.7")
    assert 0 < lab.count_selected_rows() < 250


@pytest.mark.parametrize(("row_ids", "message"), [("(5), (5)", "3 row.* the same id, 5"), ("(NULL)", "have no id")])
def test_sync_rejects_an_invalid_key_among_unchanged_rows(lab, row_ids, message):
    lab.sync_changes()
    lab.writer.execute(f"INSERT INTO cells (id) VALUES {row_ids}")
    with pytest.raises(DataError, match=message):
        lab.sync_changes()
