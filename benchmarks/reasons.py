"""The accuracy and the cost of reasons, on simulated tables in which one known column causes the defects.

python benchmarks/reasons.py [--models NAME ...] [--shapes NAME ...] [--columns COUNT ...] [--seeds SEED ...]

The model "search" is the default search over all learners. The seeds below 100 were used in development.
"""

import argparse
import time
from dataclasses import asdict, dataclass, fields
from itertools import product, starmap
from statistics import median

import numpy as np
import pandas as pd
from common import print_table

from mfg_ops import serialization
from mfg_ops.classify import DefectClassifier
from mfg_ops.classify.defect_classifier import ALL_METHODS
from mfg_ops.kinds.classification.predictor import ClassifierPredictor
from mfg_ops.kinds.regression.config import Specification
from mfg_ops.kinds.regression.predictor import RegressionPredictor
from mfg_ops.lifecycle.table_inputs import add_reasons
from mfg_ops.lifecycle.table_rows import TableRows
from mfg_ops.regress import QualityRegressor

SHAPES = ("threshold", "two-sided", "category", "correlated", "missing")
REGRESSION_MODELS = ("regression", "regression in time")
MODELS = ("search", *ALL_METHODS, *REGRESSION_MODELS)
COLUMN_COUNTS = (10, 200)
TRAINING_ROW_COUNT = 3_000
TEST_ROW_COUNT = 10_000
TIMED_ROW_COUNTS = (1_000, TEST_ROW_COUNT)
TIMING_REPEAT_COUNT = 3
DEFECT_RATE = 0.05
NOISE_STD = 0.2
NEIGHBOR_COUNT = 3
NEIGHBOR_CORRELATION = 0.9
MISSING_FRACTION = 0.1
BUDGET_SECONDS = 3
REPORTED_SEED = 100


@dataclass(frozen=True)
class Case:
    model: str
    shape: str
    column_count: int
    seed: int


def simulate_table(case: Case, row_count: int) -> tuple[pd.DataFrame, pd.Series, str]:
    """Return the features, a quality value whose highest `DEFECT_RATE` are defects, and the column that causes it."""
    rng = np.random.default_rng(case.seed)
    values = rng.normal(size=(row_count, case.column_count))
    cause_index, *neighbor_indices = rng.choice(case.column_count, 1 + NEIGHBOR_COUNT, replace=False)
    cause = values[:, cause_index].copy()
    if case.shape in ("correlated", "missing"):
        values[:, neighbor_indices] *= np.sqrt(1 - NEIGHBOR_CORRELATION**2)
        values[:, neighbor_indices] += NEIGHBOR_CORRELATION * cause[:, None]
    values = values * rng.lognormal(0, 2, case.column_count) + rng.normal(0, 100, case.column_count)
    features = pd.DataFrame(values).add_prefix("sensor_")
    features["tool"] = rng.choice([f"T{number}" for number in range(round(1 / DEFECT_RATE))], row_count)
    cause_name = f"sensor_{cause_index}"
    if case.shape == "two-sided":
        cause = np.abs(cause)
    elif case.shape == "category":
        cause_name = "tool"
        cause = 2.0 * (features["tool"] == features["tool"][0]).to_numpy()
    elif case.shape == "missing":
        features = features.mask(rng.random(features.shape) < MISSING_FRACTION)
    return features, pd.Series(cause + rng.normal(0, NOISE_STD, row_count), name="quality"), cause_name


def train_predictor(case: Case, test_row_count: int):
    """Return a stored and loaded model's predictor, later rows, the name of the cause, and the limit."""
    features, quality, cause_name = simulate_table(case, TRAINING_ROW_COUNT + test_row_count)
    times = pd.Series(pd.date_range("2026-01-01", periods=len(features), freq="h", tz="UTC"))
    limit = 1 if case.shape == "category" else quality.quantile(1 - DEFECT_RATE)
    X = features[:TRAINING_ROW_COUNT]
    y = quality[:TRAINING_ROW_COUNT]
    if case.model in REGRESSION_MODELS:
        time_column = None if case.model == "regression" else "time"
        estimator = QualityRegressor(BUDGET_SECONDS, time_column, random_state=case.seed)
        estimator.fit(X.assign(time=times) if time_column else X, y)
        predictor = RegressionPredictor(serialization.loads(serialization.dumps(estimator)), Specification(max=limit))
    else:
        methods = ALL_METHODS if case.model == "search" else [case.model]
        estimator = DefectClassifier(BUDGET_SECONDS, methods, random_state=case.seed)
        estimator.fit(X, np.where(y > limit, "defect", "good"))
        predictor = ClassifierPredictor(serialization.loads(serialization.dumps(estimator)))
    rows = TableRows(features, quality, times, np.arange(len(features)))[TRAINING_ROW_COUNT:]
    return predictor, rows, cause_name, limit


def measure_accuracy(predictor, rows, cause_name, limit) -> dict[str, float]:
    """Return the number of flagged rows, and the fractions that are defects and that have the cause first."""
    predictions = add_reasons(predictor, rows, predictor.predict_rows(rows), rows.keys)
    flagged = predictions[predictions["flagged"]]
    is_correct = pd.Series([bool(reasons) and reasons[0]["feature"] == cause_name for reasons in flagged["reasons"]])
    precision = (rows.labels[flagged.index] > limit).mean()
    return {"flagged": len(flagged), "precision": precision, "cause first": is_correct.mean()}


def measure_time_ratio(predictor, rows) -> float:
    """Return the CPU time of predicting with reasons for the riskiest `DEFECT_RATE` of the rows, over that without."""
    ratios = []
    for _ in range(TIMING_REPEAT_COUNT):
        start_time = time.process_time()
        predictions = predictor.predict_rows(rows)
        prediction_seconds = time.process_time() - start_time
        ranks = predictions["defect_probability"].rank(method="first", ascending=False)
        predictions = predictions.assign(flagged=ranks <= DEFECT_RATE * len(rows))
        start_time = time.process_time()
        add_reasons(predictor, rows, predictions, rows.keys)
        ratios.append(1 + (time.process_time() - start_time) / prediction_seconds)
    return median(ratios)


def run_case(case: Case) -> dict[str, object]:
    predictor, rows, cause_name, limit = train_predictor(case, TEST_ROW_COUNT)
    ratios = {f"time ratio, {count:,} rows": measure_time_ratio(predictor, rows[:count]) for count in TIMED_ROW_COUNTS}
    return asdict(case) | measure_accuracy(predictor, rows, cause_name, limit) | ratios


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--columns", nargs="+", type=int, default=COLUMN_COUNTS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[REPORTED_SEED])
    arguments = parser.parse_args()
    cases = starmap(Case, product(arguments.models, arguments.shapes, arguments.columns, arguments.seeds))
    results = pd.DataFrame(map(run_case, cases)).set_index([field.name for field in fields(Case)])
    print_table("Reasons for flagged rows", results, digits=3)


if __name__ == "__main__":
    main()
