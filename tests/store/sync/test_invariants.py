"""Stateful property tests: after a sync, the store equals the source plus the readings that the source has aged out."""

from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta

import psycopg2
import pytest
from harness import FILTERS_CONFIG
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from sync_helpers import limit_full_comparisons, list_source_readings, list_stored_readings

from mfg_ops.embedded import open_plant
from mfg_ops.errors import ServiceError
from mfg_ops.kinds.remaining_life.sync import sync_readings
from mfg_ops.pipeline import StepContext
from mfg_ops.steps.sync_table import sync_table
from mfg_ops.store.database import Database
from mfg_ops.store.repositories.records import require_latest_snapshot
from mfg_ops.store.sync.readings import find_sync_state

AS_OF = datetime(2025, 6, 1, tzinfo=UTC)
ROW_IDS = st.integers(0, 11)
UNITS = st.sampled_from(["a", "b"])
TIMES = st.none() | st.sampled_from([AS_OF - timedelta(hours=hours) for hours in (0, 1, 30, 200, 900)])
VALUES = st.none() | st.sampled_from([1.5, 2.5, -1.0, 1e300])
SYNC_FUNCTIONS = {"lab": sync_table, "air": sync_readings}


class TerminatingDatabase(Database):
    """A connection that the server terminates immediately before call number `statement_number` of `execute`."""

    def __init__(self, connection, statement_number):
        super().__init__(connection)
        self.remaining_count = statement_number

    def execute(self, template, /, **parameters):
        self.remaining_count -= 1
        if self.remaining_count == 0:
            super().execute("SELECT pg_terminate_backend(pg_backend_pid())")
        return super().execute(template, **parameters)


class ConcurrentEditMachine(RuleBasedStateMachine):
    """Interleaves edits, long-running source transactions, and complete and interrupted syncs."""

    def __init__(self, harness, plant, writer):
        super().__init__()
        self.harness = harness
        self.plant = plant
        self.writer = writer
        self.has_open_transaction = False

    @rule(row_id=ROW_IDS, unit=UNITS, time=TIMES, value=VALUES)
    def upsert_row(self, row_id, unit, time, value):
        statement = "DELETE FROM readings WHERE id = %s; INSERT INTO readings VALUES (%s, %s, %s, %s)"
        self.harness.query_source(statement, row_id, row_id, unit, time, value)

    @rule(row_id=ROW_IDS)
    def delete_rows(self, row_id):
        self.harness.query_source("DELETE FROM readings WHERE id >= 0 AND id %% 12 = %s", row_id)

    @rule(unit=UNITS, time=TIMES, value=VALUES)
    def begin_or_commit_insert(self, unit, time, value):
        if self.has_open_transaction:
            self.writer.commit()
        else:
            statement = "INSERT INTO readings VALUES (100 + txid_current(), %s, %s, %s)"
            self.writer.cursor().execute(statement, (unit, time, value))
        self.has_open_transaction = not self.has_open_transaction

    @rule(statement_number=st.integers(1, 20), name=st.sampled_from(list(SYNC_FUNCTIONS)))
    def interrupt_sync(self, statement_number, name):
        with suppress(ServiceError), self.plant.open_store() as store:
            terminating_store = TerminatingDatabase(store.connection, statement_number)
            SYNC_FUNCTIONS[name](StepContext(self.plant, terminating_store, name, AS_OF), confirmed=True)

    @rule()
    def complete_sync(self):
        with self.plant.open_store() as store:
            for name, sync in SYNC_FUNCTIONS.items():
                sync(StepContext(self.plant, store, name, AS_OF), confirmed=True)

            snapshot = require_latest_snapshot(store, "lab")
            records = store.fetch_all("SELECT c0, c1, c2, c3 {rows} ORDER BY c0", rows=snapshot.from_clause)
            assert records == self.harness.query_source("SELECT * FROM readings ORDER BY id")
            assert snapshot.row_count == len(records)

            expected_readings = list_source_readings(self.harness)
            assert list_stored_readings(self.harness, store, AS_OF) == expected_readings
            assert find_sync_state(store, "air").reading_count == len(expected_readings)

    def teardown(self):
        self.writer.commit()
        self.complete_sync()


class RetentionMachine(RuleBasedStateMachine):
    """Interleaves new readings, retention, misdated rows and partial reloads.

    `source_readings` is the source's content when no reload is in progress. `expected_readings` must stay in the store.
    """

    START_TIME = AS_OF - timedelta(days=400)

    def __init__(self, harness, plant, store):
        super().__init__()
        self.harness = harness
        self.plant = plant
        self.store = store

    @initialize(interval_hours=st.sampled_from([6, 24]))
    def create_history(self, interval_hours):
        self.store.execute("TRUNCATE reading_days, reading_sync_states, deleted_readings")
        self.interval = timedelta(hours=interval_hours)
        self.now = self.START_TIME
        self.retention_start = self.START_TIME
        self.source_readings = set()
        self.expected_readings = set()
        self.append_readings(day_count=120)

    @rule(day_count=st.integers(1, 3))
    def append_readings(self, day_count):
        for _ in range(timedelta(days=day_count) // self.interval):
            self.now += self.interval
            self.source_readings |= {("a", self.now), ("b", self.now)}
        self.sync_from(self.source_readings)
        newest_readings = {(unit, time) for unit, time in self.source_readings if time > self.now - timedelta(days=1)}
        assert newest_readings <= self.expected_readings

    @rule(hours=st.integers(1, 24 * 60), units=st.sampled_from(["a", "ab"]), misdated_ages=st.lists(st.integers(3, 90)))
    def apply_retention(self, hours, units, misdated_ages):
        self.retention_start = min(self.retention_start + timedelta(hours=hours), self.now - timedelta(days=20))
        self.source_readings = {
            (unit, time) for unit, time in self.source_readings if unit not in units or time >= self.retention_start
        }
        for age_days in misdated_ages[:2]:
            self.source_readings.add(("a", self.retention_start - timedelta(days=age_days, minutes=7)))
        self.sync_from(self.source_readings)

    @rule(unit=UNITS, age_days=st.sampled_from([130, 200, 9000, 20000]), confirmed=st.booleans())
    def insert_misdated_reading(self, unit, age_days, confirmed):
        self.source_readings.add((unit, self.now - timedelta(days=age_days, minutes=7)))
        self.sync_from(self.source_readings, confirmed)

    @rule()
    def truncate_source(self):
        self.sync_from(set())

    @rule(fraction=st.sampled_from([0.05, 0.3, 0.61, 0.95]), order=st.sampled_from(["oldest", "newest", "unit"]))
    def reload_partially(self, fraction, order):
        readings = sorted(self.source_readings)
        if order != "unit":
            readings.sort(key=lambda reading: (reading[1], reading[0]), reverse=order == "newest")
        self.sync_from(readings[: int(fraction * len(readings))])

    @rule(unit=UNITS)
    def delete_reading(self, unit):
        self.sync_from(self.source_readings, confirmed=True)  # This completes any partial reload.
        deleted_reading = (unit, self.now - timedelta(days=2))
        self.source_readings.discard(deleted_reading)
        self.expected_readings.discard(deleted_reading)
        assert deleted_reading not in self.sync_from(self.source_readings)

    def sync_from(self, readings, confirmed=False):
        """Replace the source's content with `readings`, sync, check the invariants, and return the stored readings."""
        self.harness.query_source(
            "TRUNCATE readings; INSERT INTO readings SELECT *, 1 FROM unnest(%s::text[], %s::timestamptz[])",
            [unit for unit, _ in readings],
            [time for _, time in readings],
        )
        sync_readings(StepContext(self.plant, self.store, "air", self.now), confirmed)
        stored = [tuple(row) for row in self.store.fetch_all("SELECT unit, unnest(times) FROM reading_days")]
        assert self.expected_readings <= set(stored)
        assert find_sync_state(self.store, "air").reading_count == len(stored) == len(set(stored))
        # Misdated readings, which are off the sampling grid, may be deleted later.
        self.expected_readings = {
            (unit, time) for unit, time in stored if (time - self.START_TIME) % self.interval == timedelta()
        }
        return stored


@pytest.mark.parametrize("max_filter_size", [0, 1000], ids=["filtered in the store", "filtered in the source"])
def test_sync_makes_the_store_equal_to_the_source(plant_harness, monkeypatch, max_filter_size):
    monkeypatch.setattr("mfg_ops.store.sync.records.MAX_KEY_FILTER_SIZE", max_filter_size)
    monkeypatch.setattr("mfg_ops.store.sync.readings.MAX_DAY_FILTER_SIZE", max_filter_size)
    plant_harness.write_config(tables={"lab": {"key": "id", "from": "readings", "time": "at"}}, **FILTERS_CONFIG)
    plant_harness.query_source("CREATE TABLE readings (id int, unit text, at timestamptz, dp float8)")
    # No rule changes each unit's first three days, so all later days are in its dense range.
    plant_harness.query_source(
        """INSERT INTO readings
           SELECT -row_number() OVER (), unit, timestamptz '2025-04-20' + day_offset * interval '1 day', 1
           FROM unnest('{a,b}'::text[]) AS unit, generate_series(0, 2) AS day_offset"""
    )
    source_url = plant_harness.services.get_url("source")
    with open_plant(plant_harness.config_path) as plant, closing(psycopg2.connect(source_url)) as writer:
        run_state_machine_as_test(
            lambda: ConcurrentEditMachine(plant_harness, plant, writer),
            settings=settings(max_examples=6, stateful_step_count=25),
        )


@pytest.mark.parametrize("max_reading_count", [0, 10**6], ids=["partial comparison", "full comparison"])
def test_sync_never_loses_a_reading_that_only_the_store_has(plant_harness, monkeypatch, max_reading_count):
    limit_full_comparisons(monkeypatch, max_reading_count)
    plant_harness.write_config(**FILTERS_CONFIG)
    plant_harness.query_source("CREATE TABLE readings (unit text, at timestamptz, dp float8)")
    with open_plant(plant_harness.config_path) as plant, plant.open_store() as store:
        run_state_machine_as_test(
            lambda: RetentionMachine(plant_harness, plant, store),
            settings=settings(max_examples=8, stateful_step_count=12),
        )
