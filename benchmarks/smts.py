"""S-MTS on the steel plates, against the paper's results, a plain NumPy implementation and scikit-learn's QDA.

python benchmarks/smts.py [paper] [accuracy] [speed] [novelty] [--seed 101]
"""

import argparse
import tracemalloc
from collections.abc import Callable
from functools import partial
from itertools import chain, product
from timeit import repeat

import numpy as np
import pandas as pd
from common import map_single_threaded, print_table, read_shared_csv, time_call
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.model_selection import RepeatedStratifiedKFold, StratifiedShuffleSplit

from mfg_ops.classify import SMTSClassifier
from mfg_ops.classify.smts.taguchi import build_orthogonal_array
from mfg_ops.impute import MedianImputer

PAPER_FEATURES = [
    "TypeOfSteel_A400",
    "X_Minimum",
    "X_Maximum",
    "Steel_Plate_Thickness",
    "Outside_X_Index",
    "Empty_Index",
    "Length_of_Conveyer",
    "Edges_Index",
    "Log_X_Index",
    "Maximum_of_Luminosity",
    "Orientation_Index",
    "Edges_Y_Index",
    "Minimum_of_Luminosity",
]
PAPER_TEST_SIZE = 380
FAULT_START_SAMPLE = 160
UNDETECTABLE_FAULTS = ("fault_03", "fault_09", "fault_15")
PAPER_CONFIGURATIONS = {
    "all 26": {"variant": "paper", "select": False},
    "the paper's 13": {"variant": "paper", "select": PAPER_FEATURES},
    "dynamic": {"variant": "paper"},
    "larger": {"variant": "paper", "ratio": "larger"},
}
MIXTURE_CONFIGURATIONS = {"default": {}, "fewest": {"select": "fewest"}, "no selection": {"select": False}}


def load_steel_plates() -> tuple[pd.DataFrame, pd.Series]:
    """Return the paper's data set (Steel-6): 26 features and six fault classes."""
    plates = read_shared_csv("plant/plate_inspections.csv").query("fault != 'Other_Faults'")
    return plates.drop(columns=["plate_id", "fault", "TypeOfSteel_A300"]), plates["fault"]


def reproduce_paper_tables(seed: int) -> None:
    """Compute the paper's tables 5 to 8 over 100 random splits of the paper's sizes."""
    X, y = load_steel_plates()
    accuracy_records = []
    distance_summaries = []
    split_gains = []
    splits = StratifiedShuffleSplit(100, test_size=PAPER_TEST_SIZE, random_state=seed).split(X, y)
    for train_indices, test_indices in splits:
        X_train = X.iloc[train_indices]
        y_train = y.iloc[train_indices]
        y_test = y.iloc[test_indices]
        for name, parameters in PAPER_CONFIGURATIONS.items():
            model = SMTSClassifier(**parameters).fit(X_train, y_train)
            is_correct = y_test == model.predict(X.iloc[test_indices])
            class_accuracy = 100 * is_correct.groupby(y_test).mean()
            accuracy_records.append(
                {"variant": name, **class_accuracy, "all": 100 * is_correct.mean(), "features": len(model.selected_)}
            )
            if name == "all 26":
                distances = model.distances(X_train)
                distance_summaries += [
                    distances.loc[y_train == label, label].agg(["min", "max", "mean"]) for label in model.classes_
                ]
            if name == "dynamic":
                split_gains.append(model.gains_["overall"])
    distance_table = pd.DataFrame(distance_summaries).groupby(level=0).agg(["mean", "std"])
    print_table("Table 5: MDs of the training samples", distance_table, 3)
    print_table("Tables 6 and 8: accuracy", pd.DataFrame(accuracy_records).groupby("variant").agg(["mean", "std"]).T, 2)
    gains = pd.DataFrame(split_gains)
    ranking = pd.DataFrame(
        {"gain": gains.mean(), "selected": (gains > 0).mean(), "paper": gains.columns.isin(PAPER_FEATURES)}
    )
    print_table("Table 7: gains", ranking.sort_values("gain", ascending=False), 2)


def evaluate_fold(seed: int, split: tuple[np.ndarray, np.ndarray]) -> list[dict]:
    """Return the scores of each of `MIXTURE_CONFIGURATIONS` on one split into training and test indices."""
    X, y = load_steel_plates()
    train_indices, test_indices = split
    records = []
    for name, parameters in MIXTURE_CONFIGURATIONS.items():
        model = SMTSClassifier(**parameters, random_state=seed)
        _, seconds = time_call(model.fit, X.iloc[train_indices], y.iloc[train_indices])
        records.append(
            {
                "model": name,
                "accuracy": 100 * model.score(X.iloc[test_indices], y.iloc[test_indices]),
                "confidence": 100 * model.predict_proba(X.iloc[test_indices]).max(axis=1).mean(),
                "features": len(model.selected_),
                "seconds": seconds,
            }
        )
    return records


def benchmark_accuracy(seed: int) -> None:
    splits = RepeatedStratifiedKFold(n_splits=5, n_repeats=3, random_state=seed).split(*load_steel_plates())
    results = pd.DataFrame(chain.from_iterable(map_single_threaded(partial(evaluate_fold, seed), splits)))
    print_table("5-fold cross-validation, three repeats, one core each", results.groupby("model").mean(), 2)


def select_features_with_numpy_loop(X: pd.DataFrame, y: pd.Series) -> list[str]:
    """Run the paper's feature selection directly, rebuilding every space for every run."""
    values = X.to_numpy(dtype=float)
    labels = y.to_numpy(dtype=str)
    runs = build_orthogonal_array(X.shape[1])

    def compute_other_class_distances(feature_mask: np.ndarray, label: str) -> np.ndarray:
        class_samples = values[labels == label][:, feature_mask]
        mean = class_samples.mean(axis=0)
        std = np.where(np.ptp(class_samples, axis=0) > 0, class_samples.std(axis=0, ddof=1), np.inf)
        class_z_scores = (class_samples - mean) / std
        other_z_scores = (values[labels != label][:, feature_mask] - mean) / std
        precision = np.linalg.pinv(class_z_scores.T @ class_z_scores / (len(class_samples) - 1))
        return ((other_z_scores @ precision) * other_z_scores).sum(axis=1).clip(min=0) / feature_mask.sum()

    gains = np.zeros(X.shape[1])
    for label in np.unique(labels):
        all_feature_responses = pd.Series(np.sqrt(compute_other_class_distances(runs[0], label)))
        signal_levels = all_feature_responses.groupby(labels[labels != label]).transform("mean").to_numpy()
        signal_power = signal_levels @ signal_levels
        ratios = []
        for run in runs:
            responses = np.sqrt(compute_other_class_distances(run, label))
            explained_squares = (signal_levels @ responses) ** 2 / signal_power
            error_variance = (responses @ responses - explained_squares) / (len(responses) - 1)
            ratios.append(10 * np.log10((explained_squares - error_variance) / (signal_power * error_variance)))
        gains += [np.mean(ratios, where=is_used) - np.mean(ratios, where=~is_used) for is_used in runs.T]
    return list(X.columns[gains > 0])


def refit_for_each_run(X: pd.DataFrame, y: pd.Series) -> None:
    for run in build_orthogonal_array(X.shape[1]):
        SMTSClassifier("paper", list(X.columns[run])).fit(X, y).distances(X)


def measure_min_seconds(function: Callable, *arguments, repeat_count: int = 7) -> float:
    return min(repeat(partial(function, *arguments), number=1, repeat=repeat_count))


def benchmark_speed(seed: int) -> None:
    X, y = load_steel_plates()
    million_rows = X.sample(1_000_000, replace=True, random_state=seed).astype(float)
    smts = SMTSClassifier("paper", select=False).fit(X, y)
    qda = QuadraticDiscriminantAnalysis(reg_param=1e-3).fit(X, y)
    wafers = read_shared_csv("data/secom.csv.gz")
    secom = (MedianImputer().fit_transform(wafers.filter(regex=r"^s\d+$")), wafers["failed"])
    seconds = {
        "fit, paper": measure_min_seconds(SMTSClassifier("paper").fit, X, y),
        "selection only, plain NumPy loop": measure_min_seconds(select_features_with_numpy_loop, X, y),
        "selection only, refitting the estimator": measure_min_seconds(refit_for_each_run, X, y),
        "fit, default": measure_min_seconds(SMTSClassifier(random_state=seed).fit, X, y, repeat_count=2),
        "a million rows, paper, 26 features": measure_min_seconds(smts.predict, million_rows, repeat_count=3),
        "a million rows, QDA": measure_min_seconds(qda.predict, million_rows, repeat_count=3),
        "SECOM, paper": measure_min_seconds(SMTSClassifier("paper").fit, *secom, repeat_count=1),
        "SECOM, default": measure_min_seconds(SMTSClassifier(random_state=seed).fit, *secom, repeat_count=1),
    }
    print_table("Seconds, all cores", pd.Series(seconds).to_frame("seconds"))
    for name, model in {"paper": smts, "QDA": qda}.items():
        tracemalloc.start()
        model.predict(million_rows)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        print(f"Peak memory for a million rows, {name}: {peak_bytes / 2**20:.0f} MB")


def benchmark_novelty(seed: int) -> None:
    """Fit on one normal run of the Tennessee Eastman process, and flag the other normal rows and the faults."""
    samples = read_shared_csv("data/tennessee_eastman.csv.gz")
    X = samples.filter(regex="^xm")
    is_fault_run = samples["run"].str.startswith("fault")
    is_faulty = is_fault_run & (samples["sample"] >= FAULT_START_SAMPLE)
    is_detectable = is_faulty & ~samples["run"].isin(UNDETECTABLE_FAULTS)
    records = {}
    for run, variant, is_calibrated in product(("normal_test", "normal_train"), ("mixture", "paper"), (False, True)):
        is_training_row = samples["run"] == run
        model = SMTSClassifier(variant, select=False, random_state=seed)
        is_novel = model.fit(X[is_training_row], samples["run"][is_training_row], None, is_calibrated).novel(X)
        records[f"{is_training_row.sum()} rows", variant, "out of block" if is_calibrated else "normal limit"] = {
            "other normal run": is_novel[~is_fault_run & ~is_training_row].mean(),
            "all other normal rows": is_novel[~is_faulty & ~is_training_row].mean(),
            "faults": is_novel[is_detectable].mean(),
        }
    print_table("Fraction of rows flagged as novel", pd.DataFrame(records).T)


BENCHMARKS = {
    "paper": reproduce_paper_tables,
    "accuracy": benchmark_accuracy,
    "speed": benchmark_speed,
    "novelty": benchmark_novelty,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="*", default=list(BENCHMARKS))
    parser.add_argument("--seed", type=int, default=101)
    arguments = parser.parse_args()
    for name in arguments.benchmarks:
        BENCHMARKS[name](arguments.seed)


if __name__ == "__main__":
    main()
