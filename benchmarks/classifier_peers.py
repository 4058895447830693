"""DefectClassifier against AutoGluon and a threshold-tuned SMOTE forest, on public imbalanced tables.

    python benchmarks/classifier_peers.py [--development | --tables NAME ...] [--seed 101]

By default it scores the held-out tables of `imbalanced_tables.py`. `autogluon_runner.py` describes AUTOGLUON_PYTHON.
All methods get the same folds and one thread. F1 is computed from the pooled predictions of the folds. Average
precision is the mean of the folds, because the probabilities of different models need not be comparable.
"""

import argparse
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from autogluon_runner import AUTOGLUON_PYTHON, run_autogluon
from common import map_single_threaded, print_table
from imbalanced_tables import load_table, read_catalog, select_tables
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import average_precision_score, f1_score
from sklearn.model_selection import StratifiedKFold, TunedThresholdClassifierCV
from sklearn.preprocessing import StandardScaler

from mfg_ops.classify import DefectClassifier

OUTER_FOLD_COUNT = 3
THRESHOLD_FOLD_COUNT = 5
FOREST_TREE_COUNT = 300
MAX_SMOTE_NEIGHBORS = 5
MFG_OPS_METHOD_NAME = "mfg-ops"
FIT_TIME_METRIC = "CPU seconds per fit"


def fit_defect_classifier(X: pd.DataFrame, y: pd.Series, seed: int):
    return DefectClassifier(random_state=seed).fit(X, y)


def fit_tuned_forest(X: pd.DataFrame, y: pd.Series, seed: int):
    """Fit SMOTE and a random forest, with the threshold that maximizes the cross-validated F1."""
    min_training_defect_count = y.sum() * (THRESHOLD_FOLD_COUNT - 1) // THRESHOLD_FOLD_COUNT
    sampler = SMOTE(k_neighbors=min(min_training_defect_count - 1, MAX_SMOTE_NEIGHBORS), random_state=seed)
    pipeline = make_pipeline(StandardScaler(), sampler, RandomForestClassifier(FOREST_TREE_COUNT, random_state=seed))
    folds = StratifiedKFold(THRESHOLD_FOLD_COUNT, shuffle=True, random_state=seed)
    return TunedThresholdClassifierCV(pipeline, scoring="f1", cv=folds).fit(X, y)


def predict_folds(fit_model, X: pd.DataFrame, y: pd.Series, folds: np.ndarray, seed: int) -> pd.DataFrame:
    """Return each row's out-of-fold prediction and probability, and the CPU seconds of its fold's fit."""
    results = []
    for fold_index in range(OUTER_FOLD_COUNT):
        is_test = folds == fold_index
        start_time = time.process_time()
        model = fit_model(X[~is_test], y[~is_test], seed)
        seconds = time.process_time() - start_time
        columns = {"prediction": model.predict(X[is_test]), "probability": model.predict_proba(X[is_test])[:, 1]}
        results.append(pd.DataFrame(columns | {"seconds": seconds}, X.index[is_test]))
    return pd.concat(results).sort_index()


def score_predictions(results: pd.DataFrame, y: pd.Series, folds: np.ndarray) -> dict[str, float]:
    fold_results = results.assign(label=y).groupby(folds)
    precisions = [average_precision_score(fold["label"], fold["probability"]) for _, fold in fold_results]
    return {
        "F1": f1_score(y, results["prediction"]),
        "average precision": np.mean(precisions),
        FIT_TIME_METRIC: fold_results["seconds"].first().mean(),
    }


def evaluate_table(seed: int, table_name: str) -> pd.Series:
    """Return the scores on one table, indexed by metric and method."""
    import lightgbm  # noqa: F401  (excludes import time from the measurements)

    warnings.simplefilter("ignore")
    X, y = load_table(table_name)
    folds = np.empty(len(y), dtype=int)
    splits = StratifiedKFold(OUTER_FOLD_COUNT, shuffle=True, random_state=seed).split(X, y)
    for fold_index, (_, test_indices) in enumerate(splits):
        folds[test_indices] = fold_index
    results = {
        MFG_OPS_METHOD_NAME: predict_folds(fit_defect_classifier, X, y, folds, seed),
        "tuned forest": predict_folds(fit_tuned_forest, X, y, folds, seed),
    }
    if AUTOGLUON_PYTHON:
        results["AutoGluon"] = run_autogluon("classify", X.assign(label=y, fold=folds))
    scores = pd.DataFrame({name: score_predictions(result, y, folds) for name, result in results.items()})
    return scores.stack().rename(table_name)


def compare_with_peers(scores: pd.DataFrame) -> pd.DataFrame:
    """Return the mean lead over each peer with its standard error across tables, and the ratio of total fit times."""
    comparison = {}
    for metric in ("F1", "average precision"):
        leads = scores[metric].rsub(scores[metric, MFG_OPS_METHOD_NAME], axis=0)
        comparison[f"{metric}: mean lead"] = leads.mean()
        comparison[f"{metric}: standard error"] = leads.sem()
        comparison[f"{metric}: tables won"] = (leads > 0).sum()
        comparison[f"{metric}: tables lost"] = (leads < 0).sum()
    total_seconds = scores[FIT_TIME_METRIC].sum()
    comparison["times as fast"] = total_seconds / total_seconds[MFG_OPS_METHOD_NAME]
    return pd.DataFrame(comparison).drop(MFG_OPS_METHOD_NAME).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--development", action="store_true")
    parser.add_argument("--tables", dest="table_names", nargs="+")
    parser.add_argument("--seed", type=int, default=101)
    arguments = parser.parse_args()
    tables = select_tables(is_held_out=not arguments.development)
    if arguments.table_names:
        tables = read_catalog().loc[arguments.table_names]
    tables = tables.sort_values("rows", ascending=False)  # The slowest start first, which balances the workers.
    print_table("Tables", tables)

    scores = pd.DataFrame(map_single_threaded(partial(evaluate_table, arguments.seed), tables.index))
    for metric in scores.columns.unique(level=0):
        summary = pd.concat([scores[metric], scores[metric].agg(["mean"])])
        print_table(f"{metric}, {OUTER_FOLD_COUNT} folds, one core each", summary, 3)
    print_table(f"{MFG_OPS_METHOD_NAME} against each peer", compare_with_peers(scores), 3)


if __name__ == "__main__":
    main()
