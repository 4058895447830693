"""The error rates of the promotion verdict and of the drift alert, and the scoring speed of a champion.

python benchmarks/review.py [verdicts] [rare-defects] [drift] [ordered-drift] [scoring]

`scoring` also times AutoGluon if AUTOGLUON_PYTHON is set, which `autogluon_runner.py` describes.
"""

import io
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from itertools import product
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import requests
from autogluon_runner import AUTOGLUON_PYTHON, run_autogluon
from common import SHARED_DIRECTORY, open_temporary_plant, print_table, read_shared_csv, run_command, time_call
from trials import (
    BASE_ACCURACY,
    CHALLENGER_COUNT,
    DAY_COUNT,
    ERROR_CORRELATION,
    count_false_promotions,
    simulate_better_rate,
    simulate_degradation_rate,
    simulate_rare_defect_verdicts,
)

from mfg_ops.evaluation.drift import detect_drift
from mfg_ops.files import ReadOptions, write_csv
from mfg_ops.services.prediction import load_champion_predictor, predict_file

SEED_COUNT = 20
RARE_DEFECT_SEEDS = range(101, 101 + CHALLENGER_COUNT)
DEFECT_COUNTS = (10, 30, 100)
ROW_ORDERS = {"independent": None, "autocorrelation 0.9": 0.9}
# The time column of each record, or None if the file is in time order, and its other columns that are not features.
ORDERED_RECORDS = {
    "plant/machine_cycles.csv": (None, ["cycle_id", "failed"]),
    "plant/press_runs.csv": ("date", ["run_id", "job", "outcome"]),
    "data/secom.csv.gz": ("tested_at", ["wafer_id", "failed"]),
    "data/gas_turbine.csv.gz": (None, ["step", "year", "CO", "NOX"]),
    "data/debutanizer.csv.gz": (None, ["step", "butane"]),
}
MAX_ORDERED_BATCHES = 20
DRIFT_TABLES = ("plate_inspections", "machine_cycles", "press_runs", "concrete_lab")
DRIFT_BATCH_SIZE = 30
MIN_CONTINUOUS_VALUES = 21  # A numeric column with fewer distinct values is treated as a code, and is not rescaled.
UNIT_CHANGES = {"x 25.4": 25.4, "/ 10": 0.1}
SCORING_TABLES = {"plate_inspections": ("plate_id", "fault"), "machine_cycles": ("cycle_id", "failed")}
LARGE_ROW_COUNT = 1_000_000
SMALL_ROW_COUNT = 100_000
MISSING_FRACTION = 0.05
REQUEST_COUNT = 200


def measure_verdicts():
    """Print how often simulated challengers get the verdict `better`, and how often an equal one is promoted."""
    scenarios = {
        "first challenger, correlated errors": {},
        "first challenger, independent errors": {"correlation": 0},
        "tenth challenger, correlated errors": {"attempt": 10},
    }
    rates = {
        (scenario, f"{class_count} classes"): {
            f"gain {gain}": simulate_better_rate(gain, class_count, **options) for gain in (0, 0.05)
        }
        for scenario, options in scenarios.items()
        for class_count in (2, 6)
    }
    title = f"Fraction of {CHALLENGER_COUNT} challengers called better (error correlation {ERROR_CORRELATION})"
    print_table(title, pd.DataFrame(rates).T)

    promotion_counts = {
        label: [count_false_promotions(seed, replace_rows) for seed in range(SEED_COUNT)]
        for label, replace_rows in (("accumulating rows", False), ("new rows", True))
    }
    title = f"Promotions of equal versions in {DAY_COUNT} nightly runs, {SEED_COUNT} seeds"
    print_table(title, pd.DataFrame(promotion_counts).agg(["mean", "max"]))


def measure_rare_defects():
    """Print the rates of the verdict `better` and of a degraded F1, by defect count and serial dependence."""
    rates = {}
    for defect_count, (order_name, autocorrelation) in product(DEFECT_COUNTS, ROW_ORDERS.items()):
        case = {"defect_count": defect_count, "autocorrelation": autocorrelation}
        rates[defect_count, order_name] = {
            f"better, gain {gain}": simulate_rare_defect_verdicts(
                RARE_DEFECT_SEEDS, BASE_ACCURACY, gain, ERROR_CORRELATION, **case
            )["with average precision"]
            for gain in (0, 0.05, 0.15)
        } | {
            f"degraded, drop {drop}": simulate_degradation_rate(
                RARE_DEFECT_SEEDS, BASE_ACCURACY, BASE_ACCURACY - drop, **case
            )
            for drop in (0, 0.3)
        }
    title = (
        f"Fraction of {CHALLENGER_COUNT} cases, by defects in 1,000 rows, for a champion with an F1 of {BASE_ACCURACY}"
    )
    print_table(title, pd.DataFrame(rates).T)


def measure_ordered_drift():
    """Test evenly spaced batches of the second half of each record, in time order.

    The reference is the first half or, as after a promotion in every run, all rows before the batch.
    """
    results = {}
    for path, (time_column, other_columns) in ORDERED_RECORDS.items():
        rows = read_shared_csv(path).drop(columns=other_columns)
        if time_column:
            rows = rows.sort_values(time_column, kind="stable").drop(columns=time_column)
        midpoint = len(rows) // 2
        batch_count = min(midpoint // DRIFT_BATCH_SIZE, MAX_ORDERED_BATCHES)
        starts = np.linspace(midpoint, len(rows) - DRIFT_BATCH_SIZE, batch_count).astype(int)
        batches = {start: rows[start : start + DRIFT_BATCH_SIZE] for start in starts}
        results[path] = {
            "runs": batch_count,
            "alerts, first half": sum(has_drift(rows[:midpoint], batch) for batch in batches.values()),
            "alerts, all earlier rows": sum(has_drift(rows[:start], batch) for start, batch in batches.items()),
        } | count_detected_unit_changes(rows[:midpoint], batches[midpoint])
    print_table("Drift in time order", pd.DataFrame(results).T)


def count_detected_unit_changes(reference, batch):
    """Rescale each continuous column of `batch` alone, and count the detected ones for each of `UNIT_CHANGES`."""
    columns = [name for name in reference.select_dtypes("number") if reference[name].nunique() >= MIN_CONTINUOUS_VALUES]
    counts = {}
    for label, factor in UNIT_CHANGES.items():
        detected_count = sum(has_drift(reference[[name]], batch[[name]] * factor) for name in columns)
        counts[f"columns detected, {label}"] = f"{detected_count} of {len(columns)}"
    return counts


def measure_drift():
    """Use half of each table as the reference, and test the rest in batches, unchanged and with changed units."""
    results = {}
    for table_name in DRIFT_TABLES:
        rows = read_feature_columns(table_name).sample(frac=1, random_state=0)
        reference = rows[: len(rows) // 2]
        remaining = rows[len(rows) // 2 :]
        batch_starts = range(0, len(remaining) - DRIFT_BATCH_SIZE, DRIFT_BATCH_SIZE)
        batches = [remaining[start : start + DRIFT_BATCH_SIZE] for start in batch_starts]
        false_alert_count = sum(has_drift(reference, batch) for batch in batches)
        results[table_name] = {"runs": len(batches), "false alerts": false_alert_count}
        results[table_name] |= count_detected_unit_changes(reference, batches[0])
    print_table("Drift", pd.DataFrame(results).T)


def measure_scoring():
    """Train a champion for each public table, and time every way to get its predictions."""
    tables = {name: {"key": key} for name, (key, _) in SCORING_TABLES.items()}
    models = {name: {"table": name, "target": target} for name, (_, target) in SCORING_TABLES.items()}
    with open_temporary_plant(tables=tables, models=models) as plant:
        os.environ["MLFLOW_TRACKING_URI"] = plant.services.get_url("mlflow")
        for name in SCORING_TABLES:
            run_command("load", SHARED_DIRECTORY / f"plant/{name}.csv", "--table", name)
        run_command("run")
        results = {name: time_champion(plant, name) for name in SCORING_TABLES}
    print_table("Scoring", pd.DataFrame(results))


def time_champion(plant, model_name):
    rows = read_feature_columns(model_name).sample(LARGE_ROW_COUNT, replace=True, random_state=0)
    rows = rows.mask(np.random.default_rng(0).random(rows.shape) < MISSING_FRACTION)
    predictor = load_champion_predictor(plant, model_name)
    csv_path = Path(os.environ["MFG_OPS_CONFIG"]).with_name("rows.csv")
    result = {"method": predictor.estimator.method_}
    for row_count in (LARGE_ROW_COUNT, SMALL_ROW_COUNT):
        rows[:row_count].to_csv(csv_path, index=False)
        _, seconds = time_call(predict_to_csv, predictor, csv_path)
        result[f"rows/s of {row_count:,}"] = round(row_count / seconds)
    if AUTOGLUON_PYTHON:
        result |= measure_autogluon_rates(model_name, csv_path)

    _, command_seconds = time_call(run_command, "predict", model_name, csv_path)
    pyfunc_model = mlflow.pyfunc.load_model(f"models:/{model_name}@champion")
    _, pyfunc_seconds = time_call(pyfunc_model.predict, rows[:SMALL_ROW_COUNT])
    latency_seconds = measure_serving_latency(model_name, rows, plant.services.home.ensure_free_port("served"))
    return result | {
        "whole command, s": round(command_seconds, 1),
        "pyfunc rows/s": round(SMALL_ROW_COUNT / pyfunc_seconds),
        "served row, ms": round(1000 * latency_seconds, 1),
    }


def measure_autogluon_rates(table_name, csv_path):
    """Train AutoGluon on the table, and return its rows per second for the `SMALL_ROW_COUNT` rows at `csv_path`."""
    key, target = SCORING_TABLES[table_name]
    training_rows = read_shared_csv(f"plant/{table_name}.csv").drop(columns=key).rename(columns={target: "label"})
    seconds = run_autogluon("score", training_rows, csv_path)["seconds"]
    return {f"AutoGluon rows/s, {variant}": round(SMALL_ROW_COUNT / value) for variant, value in seconds.items()}


def measure_serving_latency(model_name, rows, port):
    """Return the median seconds of a request with one row to `mlflow models serve`."""
    options = ["-m", f"models:/{model_name}@champion", "--env-manager", "local", "-p", str(port)]
    server = subprocess.Popen(
        [sys.executable, "-m", "mlflow", "models", "serve", *options],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    url = f"http://127.0.0.1:{port}/invocations"
    latencies = []
    try:
        while len(latencies) < REQUEST_COUNT and server.poll() is None:
            body = f'{{"dataframe_records": {rows.iloc[[len(latencies)]].to_json(orient="records")}}}'
            with suppress(requests.ConnectionError):  # The server is still starting.
                start_time = time.perf_counter()
                requests.post(url, body, headers={"Content-Type": "application/json"}).raise_for_status()
                latencies.append(time.perf_counter() - start_time)
    finally:
        os.killpg(server.pid, signal.SIGKILL)
    return np.median(latencies)


def read_feature_columns(table_name):
    """Read a public table without its first column, the key, and its last column, the target."""
    return read_shared_csv(f"plant/{table_name}.csv").iloc[:, 1:-1]


def has_drift(reference, current):
    return any(drift.is_drifted for drift in detect_drift(reference, current))


def predict_to_csv(predictor, input_path):
    write_csv(predict_file(predictor, input_path, ReadOptions()).predictions, io.BytesIO())


if __name__ == "__main__":
    benchmarks = {
        "verdicts": measure_verdicts,
        "rare-defects": measure_rare_defects,
        "drift": measure_drift,
        "ordered-drift": measure_ordered_drift,
        "scoring": measure_scoring,
    }
    for benchmark_name in sys.argv[1:] or benchmarks:
        benchmarks[benchmark_name]()
