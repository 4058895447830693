"""The storage of class labels, numeric predictions and abstentions."""

import numpy as np
import pandas as pd
import psycopg2
import pytest
from factories import START_TIME

from mfg_ops.enums import PredictionStatus
from mfg_ops.store.migrate import open_store
from mfg_ops.store.repositories import predictions, records, versions

VERSION = 1


@pytest.fixture(scope="module")
def store(module_plant_harness):
    with open_store(module_plant_harness.services.get_url("store")) as store:
        yield store


@pytest.fixture
def model(request):
    """A model name that no other test uses."""
    return request.node.name


def add_champion_predictions(store, model, **columns):
    """Store predictions of the champion for a new snapshot."""
    rows = pd.DataFrame(columns).set_index("key")
    snapshot = records.create_snapshot(
        store, "lab", START_TIME, columns={}, key=["id"], row_count=len(rows), layout_id=None, columns_per_group=0
    )
    versions.save_champion(store, model, versions.ChampionCopy(VERSION, "", b""))
    predictions.add_predictions(store, model, snapshot, VERSION, rows)


def query_latest_predictions(store, model):
    return store.fetch_all(
        """SELECT key, prediction, probability, value, lower, upper, status, reasons FROM latest_predictions
           WHERE model = {model} ORDER BY key""",
        model=model,
    )


def test_add_predictions_stores_a_numeric_class_label_as_text(store, model):
    add_champion_predictions(store, model, key=["a"], prediction=["01"], probability=[0.9], probability_01=[0.9])
    assert query_latest_predictions(store, model) == [("a", "01", 0.9, None, None, None, "ok", [])]


def test_add_predictions_stores_a_number_with_its_interval(store, model):
    add_champion_predictions(store, model, key=["a"], prediction=[0.1 + 0.2], lower=[-1.5], upper=[2.5])
    assert query_latest_predictions(store, model) == [("a", None, None, 0.1 + 0.2, -1.5, 2.5, "ok", [])]


def test_add_predictions_stores_an_abstention_with_its_reasons(store, model):
    reasons = ['"heat" is 1,200 °C,\nabove {max}', "a\\b"]
    add_champion_predictions(
        store, model, key=["a"], prediction=[np.nan], status=[PredictionStatus.OUT_OF_RANGE], reasons=[reasons]
    )
    assert query_latest_predictions(store, model) == [("a", None, None, None, None, None, "out_of_range", reasons)]


def test_add_predictions_rejects_a_missing_prediction_without_abstention(store, model):
    with pytest.raises(psycopg2.errors.CheckViolation):
        add_champion_predictions(store, model, key=["a"], prediction=[np.nan])


@pytest.mark.parametrize("values", [["01", "bad"], [0.5, 2.0]], ids=["labels", "numbers"])
def test_load_current_predictions_returns_the_stored_type(store, model, values):
    add_champion_predictions(store, model, key=["9", "10"], prediction=values)
    assert predictions.load_current_predictions(store, model)["prediction"].tolist() == values


@pytest.mark.parametrize(
    ("options", "expected_keys"),
    [
        ({}, ["c", "b", "a"]),
        ({"limit": 2}, ["b", "a"]),
        ({"flagged_only": True}, ["c", "a"]),
        ({"start": pd.Timestamp("2025-01-01 13:00Z"), "end": pd.Timestamp("2025-01-01 13:30Z")}, ["b"]),
    ],
)
def test_load_current_predictions_selects_rows_in_time_order(store, model, options, expected_keys):
    times = pd.date_range("2025-01-01 06:00", periods=3, freq="h", tz="America/Chicago")[::-1]
    add_champion_predictions(store, model, key=list("abc"), prediction=1.0, time=times, flagged=[True, None, True])
    assert predictions.load_current_predictions(store, model, **options).index.tolist() == expected_keys
