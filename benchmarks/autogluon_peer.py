"""The AutoGluon side of the benchmarks. `autogluon_runner.py` runs it in AutoGluon's own environment.

    python autogluon_peer.py regress | classify | score INPUT_PATH

Each task reads rows.csv in the working directory, with the features and the column `label`, and writes results.csv.
"""

import io
import os
import sys
import time
from collections.abc import Callable
from functools import partial

import pandas as pd
import pyarrow.csv
from autogluon.tabular import TabularPredictor
from autogluon.tabular.configs.hyperparameter_configs import get_hyperparameter_config

REGRESSION_PRESET = "best_quality"
REGRESSION_TIME_LIMIT_SECONDS = 30
REGRESSION_BAG_FOLD_COUNT = 8
CLASSIFICATION_BAG_FOLD_COUNT = 5
TREE_MODEL_TYPES = ("GBM", "CAT", "XGB", "RF", "XT")
CPU_COUNT = int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count())


def split_fold(rows: pd.DataFrame, fold: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the labeled training rows and the unlabeled test rows, by the column `fold`."""
    is_test = rows["fold"] == fold
    return rows[~is_test].drop(columns="fold"), rows[is_test].drop(columns=["label", "fold"])


def regress_fold(rows: pd.DataFrame, fold: int) -> pd.DataFrame:
    """Return the fold's predictions, and the seconds of fitting and predicting. `rows` has the column `group`."""
    training, test = split_fold(rows, fold)
    # AutoGluon makes one bagging fold of each value of `groups`.
    training["group"] = pd.factorize(training["group"])[0] % REGRESSION_BAG_FOLD_COUNT
    start_time = time.perf_counter()
    predictor = TabularPredictor("label", "regression", "rmse", path=f"fold-{fold}", verbosity=0, groups="group")
    # Dynamic stacking would spend a quarter of the short time limit on a trial run.
    predictor.fit(
        training,
        presets=REGRESSION_PRESET,
        time_limit=REGRESSION_TIME_LIMIT_SECONDS,
        dynamic_stacking=False,
        num_stack_levels=0,
    )
    predictions = predictor.predict(test)
    return pd.DataFrame({"prediction": predictions, "seconds": time.perf_counter() - start_time})


def fit_classifier(training: pd.DataFrame, output_directory: str) -> TabularPredictor:
    """Fit AutoGluon's default tree models and their ensemble for F1, with no time limit."""
    defaults = get_hyperparameter_config("default")
    is_binary = training["label"].nunique() == 2
    metric = "f1" if is_binary else "f1_macro"
    return TabularPredictor("label", eval_metric=metric, path=output_directory, verbosity=0).fit(
        training,
        hyperparameters={name: defaults[name] for name in TREE_MODEL_TYPES},
        num_bag_folds=CLASSIFICATION_BAG_FOLD_COUNT,
        num_stack_levels=0,
        calibrate_decision_threshold=is_binary,
        num_cpus=CPU_COUNT,
        # By default, boosting stops on the F1, which AutoGluon computes in Python. That takes about twice as long.
        ag_args_fit={"stopping_metric": "log_loss"},
        ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},
    )


def classify_fold(rows: pd.DataFrame, fold: int) -> pd.DataFrame:
    """Return the fold's predictions, their probabilities of the label 1, and the CPU seconds of fitting."""
    import catboost, lightgbm, xgboost  # noqa: E401, F401, I001  (excludes import time from the measurements)

    training, test = split_fold(rows, fold)
    start_time = time.process_time()
    predictor = fit_classifier(training, f"fold-{fold}")
    seconds = time.process_time() - start_time
    probabilities = predictor.predict_proba(test)
    predictions = predictor.predict_from_proba(probabilities)
    return pd.DataFrame({"prediction": predictions, "probability": probabilities[1], "seconds": seconds})


def predict_folds(predict_fold: Callable[[pd.DataFrame, int], pd.DataFrame], rows: pd.DataFrame) -> pd.DataFrame:
    return pd.concat(predict_fold(rows, fold) for fold in rows["fold"].unique()).sort_index()


def measure_scoring(rows: pd.DataFrame, input_path: str) -> pd.DataFrame:
    """Time the conversion of the CSV file `input_path` to a CSV with predictions, with the models in memory.

    The models are timed as bagged, and after `refit_full`, which replaces each bag with one model for faster inference.
    """
    predictor = fit_classifier(rows, "model")

    def time_prediction() -> float:
        predictor.persist()
        predictor.predict(rows)  # Excludes the initialization of the models from the measurement.
        start_time = time.perf_counter()
        new_rows = pd.read_csv(input_path, engine="pyarrow")
        probabilities = predictor.predict_proba(new_rows)
        output = new_rows.join(probabilities.round(4).add_prefix("probability_"))
        output["prediction"] = predictor.predict_from_proba(probabilities)
        pyarrow.csv.write_csv(pyarrow.Table.from_pandas(output), io.BytesIO())
        return time.perf_counter() - start_time

    seconds = {"bagged": time_prediction()}
    predictor.unpersist()
    predictor.refit_full("best")
    return pd.Series(seconds | {"refitted": time_prediction()}).to_frame("seconds")


TASKS = {
    "regress": partial(predict_folds, regress_fold),
    "classify": partial(predict_folds, classify_fold),
    "score": measure_scoring,
}

if __name__ == "__main__":
    task_name, *task_arguments = sys.argv[1:]
    TASKS[task_name](pd.read_csv("rows.csv"), *task_arguments).to_csv("results.csv")
