"""Helpers for the tests that compare the readings of the group in `FILTERS_CONFIG` between source and store."""

from mfg_ops.config import load_config
from mfg_ops.enums import DagName
from mfg_ops.store.repositories.readings import count_readings_by_unit, read_readings


def list_stored_readings(harness, store, as_of):
    """Return the stored readings as sorted (unit, time, value) tuples. Values are strings, so that NaN equals NaN."""
    group = load_config(harness.config_path).filters["air"]
    units = list(count_readings_by_unit(store, "air", as_of))
    frame = read_readings(store, "air", group, as_of, units)
    return sorted((unit, time.to_pydatetime(), str(value)) for unit, time, value in frame.itertuples(index=False))


def list_source_readings(harness):
    """Return the source's readings in the form of `list_stored_readings`."""
    rows = harness.query_source("SELECT unit, at, coalesce(dp, 'NaN') FROM readings WHERE at IS NOT NULL")
    return sorted((unit, time, str(value)) for unit, time, value in rows)


def limit_full_comparisons(monkeypatch, max_reading_count):
    """Make both DAGs compare only a part of a history that has more than `max_reading_count` readings."""
    limits = dict.fromkeys(DagName, max_reading_count)
    monkeypatch.setattr("mfg_ops.store.sync.reconciliation.MAX_FULL_COMPARISON_READINGS", limits)
