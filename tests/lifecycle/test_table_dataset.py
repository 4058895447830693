"""Reading a model's table: times, groups, the rows that follow a training, and the history of rows to score."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from mfg_ops.embedded import open_plant
from mfg_ops.evaluation.card import TrainingMetadata
from mfg_ops.lifecycle.protocols import Lookback, Predictor
from mfg_ops.lifecycle.table_dataset import find_later_rows, load_table_dataset, record_training_rows
from mfg_ops.lifecycle.table_inputs import predict_keys
from mfg_ops.pipeline import StepContext

NOW = datetime(2026, 1, 1, tzinfo=UTC)
FIRST_TIME = pd.Timestamp("2025-01-01")
TRAINED_ROW_COUNT = 20
NULL_TIME_KEY = 3
UNTIMED_TABLE = {"from": "samples", "key": "id", "impute": "median"}
TABLES = {"hourly": UNTIMED_TABLE | {"time": "at"}, "untimed": UNTIMED_TABLE}
MODELS = {name: {"table": name, "target": "result", "group": "batch"} for name in TABLES}
MODELS["by_mode"] = MODELS["hourly"] | {"group": "mode"}  # These groups recur.
# The rows that are added after the training: key, hours after FIRST_TIME, heat, batch.
LATE_ROW = (20, 5.5, 100, 100)
SAME_BATCH_ROW = (21, 21, 101, 9)
DUPLICATE_ROW = (22, 22, 0, 101)
NEW_ROW = (23, 30, 102, 102)


def make_samples(rows):
    frame = pd.DataFrame(rows, columns=["id", "at", "heat", "batch"])
    times = (FIRST_TIME + pd.to_timedelta(frame["at"], "h")).mask(frame["id"] == NULL_TIME_KEY)
    return frame.assign(at=times, mode=np.where(frame["heat"] % 5, "run", "idle"), result=frame["heat"] % 2)


@pytest.fixture(scope="module")
def trained_models(module_plant_harness):
    """The context and the training metadata of each model, after one recorded training and a sync of later rows."""
    harness = module_plant_harness

    def sync_rows(rows):
        harness.write_config(timezone="Asia/Seoul", tables=TABLES)
        harness.load_frame("samples", make_samples(rows))
        harness.run_cli("run")
        harness.write_config(timezone="Asia/Seoul", tables=TABLES, models=MODELS)

    sync_rows([(index, index, index, index // 2) for index in range(TRAINED_ROW_COUNT)])
    with open_plant(harness.config_path) as plant, plant.open_store() as store:
        models = {}
        for name in MODELS:
            context = StepContext(plant, store, name, NOW)
            dataset = load_table_dataset(context)
            record_training_rows(context, dataset, "fingerprint")
            metadata = TrainingMetadata(
                as_of=NOW, summary="", score=0, input_columns=["heat", "mode"], snapshot_id=dataset.snapshot.id
            )
            models[name] = context, metadata
        sync_rows([LATE_ROW, SAME_BATCH_ROW, DUPLICATE_ROW, NEW_ROW])
        yield models


def test_load_table_dataset_sorts_rows_by_local_time(trained_models):
    context, _ = trained_models["hourly"]
    rows = load_table_dataset(context).rows
    assert rows.keys[:8].tolist() == ["0", "1", "2", "3", "4", "5", "20", "6"]
    assert rows.times.iloc[0] == FIRST_TIME.tz_localize("Asia/Seoul")


def test_load_table_dataset_gives_a_row_without_time_that_of_its_predecessor(trained_models):
    context, _ = trained_models["hourly"]
    times = load_table_dataset(context).rows.times
    assert times[str(NULL_TIME_KEY)] == times[str(NULL_TIME_KEY - 1)]


@pytest.mark.parametrize(
    ("name", "gap_hours", "expected_rows"),
    [
        ("by_mode", 0, [SAME_BATCH_ROW, DUPLICATE_ROW, NEW_ROW]),
        ("hourly", 0, [DUPLICATE_ROW, NEW_ROW]),
        ("hourly", 5, [NEW_ROW]),
        ("untimed", 0, [LATE_ROW, NEW_ROW]),
    ],
)
def test_find_later_rows_excludes_rows_that_training_reveals(trained_models, name, gap_hours, expected_rows):
    context, metadata = trained_models[name]
    dataset = load_table_dataset(context)
    is_later = find_later_rows(context, dataset, metadata, timedelta(hours=gap_hours))
    assert dataset.labeled.keys[is_later].tolist() == [str(row[0]) for row in expected_rows]


@dataclass
class RecordingPredictor(Predictor):
    """Predicts the heat of the preceding row, and keeps the rows that it was given."""

    lookback: Lookback | None = None
    input_columns = ("heat", "mode")

    def predict_frame(self, rows):
        return pd.DataFrame({"prediction": rows["heat"].astype(float).shift(fill_value=-1)})

    def predict_rows(self, rows):
        self.rows = rows
        return super().predict_rows(rows)


def predict_with_lookback(trained_model, lookback, keys):
    context, metadata = trained_model
    predictor = RecordingPredictor(lookback)
    snapshot = load_table_dataset(context).snapshot
    return predict_keys(context, predictor, metadata, snapshot, pd.Index(map(str, keys))), predictor.rows


@pytest.mark.parametrize(
    ("name", "lookback", "expected_keys"),
    [
        ("hourly", None, [15, 17]),
        ("hourly", Lookback(timedelta(hours=2)), [13, 14, 15, 16, 17]),
        ("hourly", Lookback(timedelta(hours=1), 2), [12, 13, 14, 15, 16, 17]),
        ("hourly", Lookback(row_count=2, partition_columns=("mode",)), [20, 10, 13, 14, 15, 16, 17]),
        ("untimed", Lookback(timedelta(days=1), 1), [14, 15, 16, 17]),
    ],
)
def test_predict_keys_reads_only_the_lookback(trained_models, name, lookback, expected_keys):
    predictions, rows = predict_with_lookback(trained_models[name], lookback, [17, 15])
    assert rows.keys.astype(int).tolist() == expected_keys
    assert predictions.index.tolist() == ["15", "17"]


def test_predict_keys_passes_the_labels_of_the_history(trained_models):
    predictions, rows = predict_with_lookback(trained_models["hourly"], Lookback(row_count=2), [15])
    assert rows.labels.tolist() == [1, 0, 1]
    assert predictions["prediction"].tolist() == [14]


def test_predict_keys_abstains_on_a_row_without_time(trained_models):
    predictions, _ = predict_with_lookback(trained_models["hourly"], Lookback(row_count=1), [NULL_TIME_KEY, 15])
    assert predictions["status"].to_dict() == {"15": "ok", str(NULL_TIME_KEY): "insufficient_data"}
