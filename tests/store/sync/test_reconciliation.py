"""Syncs of a long history, which compare only the recent days and a part of the older days."""

from datetime import UTC, datetime, timedelta

import pytest
from factories import format_day_offset
from harness import FILTERS_CONFIG
from sync_helpers import limit_full_comparisons, list_source_readings, list_stored_readings

from mfg_ops.embedded import open_plant
from mfg_ops.enums import DagName, RunState
from mfg_ops.kinds.remaining_life.sync import sync_readings
from mfg_ops.pipeline import StepContext
from mfg_ops.store.repositories.runs import Run
from mfg_ops.store.sync.reconciliation import RECONCILIATION_CYCLE_LENGTH

AS_OF = datetime(2025, 6, 1, tzinfo=UTC)


class LongHistory:
    """A plant whose readings have been synced once, with `initial_count` readings compared."""

    def __init__(self, harness, plant, store):
        self.harness = harness
        self.plant = plant
        self.store = store
        self.initial_count = self.run_sync(DagName.NIGHTLY)

    def run_sync(self, dag_name):
        """Sync as a step of `dag_name`, and return the number of compared readings."""
        run = Run(1, dag_name, "", AS_OF, RunState.RUNNING, AS_OF, None, is_full_run=True)
        return sync_readings(StepContext(self.plant, self.store, "air", AS_OF, run)).metrics["compared"]

    def run_reconciliation_cycle(self):
        return [self.run_sync(DagName.NIGHTLY) for _ in range(RECONCILIATION_CYCLE_LENGTH)]

    def list_stored_readings(self):
        return list_stored_readings(self.harness, self.store, AS_OF)


@pytest.fixture
def history(plant_harness, monkeypatch):
    limit_full_comparisons(monkeypatch, 0)
    plant_harness.write_config(**FILTERS_CONFIG, timezone="Asia/Seoul")
    plant_harness.query_source(
        """CREATE TABLE readings AS SELECT unit, at, 1.0::float8 AS dp
           FROM unnest('{a,b}'::text[]) AS unit, generate_series(timestamptz '2024-01-01', %s, '12 hours') AS at""",
        AS_OF,
    )
    with open_plant(plant_harness.config_path) as plant, plant.open_store() as store:
        yield LongHistory(plant_harness, plant, store)


def test_monitoring_sync_applies_recent_changes_from_a_small_comparison(plant_harness, history):
    plant_harness.query_source("UPDATE readings SET dp = 2 WHERE at > %s", AS_OF - timedelta(days=2))
    plant_harness.query_source("DELETE FROM readings WHERE unit = 'b' AND at = %s", AS_OF - timedelta(days=3))
    assert history.run_sync(DagName.MONITORING) < history.initial_count / 50
    assert history.list_stored_readings() == list_source_readings(plant_harness)


def test_nightly_sync_applies_old_changes_within_one_cycle(plant_harness, history):
    plant_harness.query_source(
        """SELECT setseed(0);
           UPDATE readings SET dp = 3 WHERE random() < 0.1;
           INSERT INTO readings VALUES ('a', '2023-05-05', 4);
           DELETE FROM readings WHERE at::date IN ('2024-03-03', '2024-08-08')"""
    )
    assert max(history.run_reconciliation_cycle()) < history.initial_count / 5
    assert history.list_stored_readings() == list_source_readings(plant_harness)


def test_nightly_sync_keeps_aged_out_readings(plant_harness, history):
    expected_readings = list_source_readings(plant_harness)
    plant_harness.query_source(
        "DELETE FROM readings WHERE at < %s OR (unit = 'b' AND at < %s)",
        format_day_offset(0.3),
        format_day_offset(50.3),
    )
    assert sum(history.run_reconciliation_cycle()) > 0
    assert history.list_stored_readings() == expected_readings


def test_monitoring_sync_copies_the_whole_history_of_a_new_unit(plant_harness, history):
    plant_harness.query_source("INSERT INTO readings SELECT 'c', at, dp FROM readings WHERE unit = 'a'")
    history.run_sync(DagName.MONITORING)
    assert history.list_stored_readings() == list_source_readings(plant_harness)
