"""Measures `QualityRegressor` on public process data, on simulated processes, and against AutoGluon.

    python benchmarks/regression.py [public] [simulated] [concrete]

AutoGluon does not support Python 3.14. Set AUTOGLUON_PYTHON to an interpreter that has
`autogluon.tabular[lightgbm,catboost,xgboost,fastai]`; without it, `concrete` measures only this project.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from autogluon_runner import AUTOGLUON_PYTHON, run_autogluon
from common import compute_geometric_mean, print_table, read_shared_csv, time_call
from lightgbm import LGBMRegressor
from processes import PROCESSES
from sklearn.impute import SimpleImputer
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mfg_ops.regress import QualityRegressor

SIMULATION_SEEDS = (101, 102)
SIMULATION_TRAINING_FRACTION = 0.65
CONCRETE_FOLD_COUNT = 5
BASELINES = ["ridge", "LightGBM", "last label"]


@dataclass(frozen=True)
class Task:
    """Rows in time order with the time column `step`. The first `training_count` are fitted, and the rest replayed."""

    name: str
    X: pd.DataFrame
    y: pd.Series
    training_count: int
    label_delay: int


def iter_public_tasks() -> Iterator[Task]:
    turbine = read_shared_csv("data/gas_turbine.csv.gz")
    for target in ("NOX", "CO"):
        X = turbine.drop(columns=["year", "NOX", "CO"])
        yield Task(f"turbine {target}", X, turbine[target], (turbine["year"] < 2014).sum(), label_delay=24)
    debutanizer = read_shared_csv("data/debutanizer.csv.gz")
    yield Task("debutanizer", debutanizer.drop(columns="butane"), debutanizer["butane"], len(debutanizer) - 790, 4)
    tower = read_shared_csv("data/distillation_tower.csv")
    X = tower.drop(columns=["Date", "VapourPressure"]).assign(step=range(len(tower)))
    yield Task("tower", X, tower["VapourPressure"], len(tower) - 76, label_delay=1)


def iter_simulated_tasks() -> Iterator[Task]:
    for name, process in PROCESSES.items():
        for seed in SIMULATION_SEEDS:
            X, y = process.simulate(seed)
            yield Task(name, X, y, int(SIMULATION_TRAINING_FRACTION * len(y)), process.label_delay)


def predict_baselines(task: Task) -> pd.DataFrame:
    """Return the predictions of ridge regression, LightGBM and the last known label for the test rows."""
    features = pd.get_dummies(task.X.drop(columns="step"), dtype=float)
    labels = task.y[: task.training_count].dropna()
    ridge = make_pipeline(SimpleImputer(), StandardScaler(), RidgeCV(np.logspace(-3, 3, 13)))
    predictions = {
        name: model.fit(features.loc[labels.index], labels).predict(features)
        for name, model in (("ridge", ridge), ("LightGBM", LGBMRegressor(verbosity=-1, n_jobs=1)))
    }
    known_labels = task.y.set_axis(task.X["step"] + task.label_delay).dropna()
    predictions["last label"] = known_labels.reindex(task.X["step"], method="ffill").to_numpy()
    return pd.DataFrame(predictions)[task.training_count :]


def measure_task(task: Task) -> dict[str, object]:
    split = task.training_count
    model = QualityRegressor(time="step", label_delay=task.label_delay, random_state=0)
    _, fit_seconds = time_call(model.fit, task.X[:split], task.y[:split])
    backtest, replay_seconds = time_call(model.run_backtest, task.X[split:], task.y[split:])
    labels = task.y[split:].dropna()
    backtest = backtest.loc[labels.index]
    errors = predict_baselines(task).assign(MAE=backtest["prediction"]).sub(labels, axis=0).abs().mean()
    return {
        "task": task.name,
        "test labels": len(labels),
        **errors,
        "ratio": errors["MAE"] / errors[BASELINES].min(),
        "coverage": labels.between(backtest["lower"], backtest["upper"]).mean(),
        "fit seconds": fit_seconds,
        "replay seconds": replay_seconds,
    }


def measure_public_tasks() -> None:
    table = pd.DataFrame(map(measure_task, iter_public_tasks())).set_index("task")
    print_table("Public processes: mean absolute errors", table)
    print(f"Geometric mean of the ratios to the best baseline: {compute_geometric_mean(table['ratio']):.3f}")


def measure_simulated_tasks() -> None:
    results = pd.DataFrame(map(measure_task, iter_simulated_tasks())).groupby("task", sort=False)
    print_table("Simulated processes: means over seeds", results.mean().assign(max_ratio=results["ratio"].max()), 3)


def measure_concrete() -> None:
    concrete = read_shared_csv("data/concrete.csv")
    X = concrete.drop(columns=["sample_id", "strength_mpa"])
    y = concrete["strength_mpa"]
    groups = X.groupby(list(X.columns)).ngroup()
    folds = pd.Series(0, X.index)
    for index, (_, test) in enumerate(
        GroupKFold(CONCRETE_FOLD_COUNT, shuffle=True, random_state=0).split(X, y, groups)
    ):
        folds[test] = index

    def predict_fold(fold: int) -> pd.DataFrame:
        model = QualityRegressor(random_state=0).fit(X[folds != fold], y[folds != fold])
        return model.run_backtest(X[folds == fold])

    predictions, seconds = time_call(lambda: pd.concat(map(predict_fold, range(CONCRETE_FOLD_COUNT))).sort_index())
    results = {"mfg-ops": (predictions["prediction"], seconds)}
    if AUTOGLUON_PYTHON:
        peer_results = run_autogluon("regress", X.assign(label=y, group=groups, fold=folds))
        results["AutoGluon"] = (peer_results["prediction"], peer_results.groupby(folds)["seconds"].first().sum())
    table = {
        name: {"RMSE": np.sqrt(((values - y) ** 2).mean()), "seconds per fold": total_seconds / CONCRETE_FOLD_COUNT}
        for name, (values, total_seconds) in results.items()
    }
    print_table("Concrete strength: grouped cross-validation", pd.DataFrame(table).T, 3)
    print(f"Coverage of the 90% intervals: {y.between(predictions['lower'], predictions['upper']).mean():.3f}")


if __name__ == "__main__":
    measurements = {"public": measure_public_tasks, "simulated": measure_simulated_tasks, "concrete": measure_concrete}
    for measurement_name in sys.argv[1:] or measurements:
        measurements[measurement_name]()
