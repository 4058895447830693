"""Whether a classifier's reported score holds on later rows, and the power of the comparison of two classifiers.

python benchmarks/validation.py [no_signal] [signal] [floors] [power] [public] [--seeds 1000 1100] [--budget 0.1]

The seeds below 1,000 were used for development.
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd
from common import print_table, read_shared_csv
from production_lines import simulate_line_with_signal, simulate_line_without_signal
from sklearn.metrics import f1_score, recall_score
from trials import simulate_rare_defect_verdicts

from mfg_ops.classify import DefectClassifier

RECALL_FLOOR = 0.9
TRIALS_PER_SEED = 5
PUBLIC_BUDGET = 20
PUBLIC_TRAINING_FRACTION = 0.7
NO_SIGNAL_CASE_ROWS = 2_000


def evaluate_first_version(features, labels, training_count, times=None, validation="auto", **parameters):
    """Fit on the first rows, decide as the training step does, and score the remaining rows."""
    training_times = None if times is None else times[:training_count]
    model = DefectClassifier(positive=True, random_state=0, validation=validation, **parameters)
    model.fit(features[:training_count], labels[:training_count], times=training_times)
    later = model.predict_frame(features[training_count:])
    is_flagged = later["prediction"].eq(True)
    later_labels = labels[training_count:]
    result = {
        "scheme": model.validation_scheme_,
        "later F1": f1_score(later_labels, is_flagged, zero_division=0),
        "later recall": recall_score(later_labels, is_flagged, zero_division=np.nan),
        "abstained": later["status"].ne("ok").mean(),
        "promoted": False,
    }
    backtest = model.get_backtest()
    if backtest.empty:
        return result
    report = model.evaluate_backtest(backtest, labels[backtest.index])
    return result | {
        "promoted": report.beats_baseline and not model.leaks_,
        "reported F1": report.f1,
        "lower": report.ci_lower,
        "upper": report.ci_upper,
        "baseline": report.baseline_f1,
        "reported recall": report.confusion_matrix.compute_score("recall"),
        "covered": float(report.ci_lower <= result["later F1"] <= report.ci_upper),
    }


def evaluate_lines(simulate_line, seeds, has_times, **parameters):
    """Return the result of a first version on each seed's line."""
    results = []
    for seed in seeds:
        line = simulate_line(seed)
        row_count = len(line.labels)
        times = np.arange(row_count) if has_times else None
        result = evaluate_first_version(line.features, line.labels, row_count // 2, times, **parameters)
        results.append(result | {"autocorrelation": line.autocorrelation, "defect rate": line.defect_rate})
    return pd.DataFrame(results)


def print_summary(title, results, columns, statistic="mean"):
    """Print `statistic` of `columns` over all lines, and for each autocorrelation and defect rate."""
    parts = [results[columns].agg(statistic).to_frame("all").T]
    for key in ("autocorrelation", "defect rate"):
        parts.append(results.groupby(key)[columns].agg(statistic).rename(index=f"{key} {{}}".format))
    schemes = ", ".join(f"{count} {scheme}" for scheme, count in results["scheme"].value_counts().items())
    print_table(f"{title}: {statistic} of {len(results)} lines; schemes: {schemes}", pd.concat(parts), digits=5)


def measure_no_signal(seeds, budget):
    settings = {"with time": (True, "auto"), "without time": (False, "auto"), "validation: random": (False, "random")}
    for name, (has_times, validation) in settings.items():
        results = evaluate_lines(simulate_line_without_signal, seeds, has_times, budget=budget, validation=validation)
        print_summary(f"No signal, {name}", results, ["promoted", "reported F1", "later F1", "abstained"])


def measure_signal(seeds, budget):
    for name, has_times in (("with time", True), ("without time", False)):
        results = evaluate_lines(simulate_line_with_signal, seeds, has_times, budget=budget)
        columns = ["promoted", "covered", "reported F1", "later F1", "lower", "upper", "baseline", "abstained"]
        print_summary(f"Stationary signal, {name}", results, columns)


def measure_floors(seeds, budget):
    results = evaluate_lines(simulate_line_with_signal, seeds, True, budget=budget, floors={"recall": RECALL_FLOOR})
    print_summary(f"Recall floor {RECALL_FLOOR}", results, ["later recall", "reported recall", "later F1"], "median")
    reaches_floor = results[["reported recall", "later recall"]].ge(RECALL_FLOOR).mean()
    print_table("Fraction of lines that reach the floor", reaches_floor.to_frame("fraction"))


def measure_power(seeds, budget):
    """Print how often a challenger is called better, by F1 alone and with average precision."""
    trial_seeds = range(TRIALS_PER_SEED * seeds.start, TRIALS_PER_SEED * seeds.stop)
    rates = {
        (champion_f1, correlation, gain): simulate_rare_defect_verdicts(trial_seeds, champion_f1, gain, correlation)
        for champion_f1, correlation in ((0.6, 0.8), (0.6, 0.95), (0.8, 0.95), (0.6, 0.98))
        for gain in (0, 0.05)
    }
    table = pd.DataFrame(rates).T.rename_axis(["champion F1", "score correlation", "gain"])
    print_table(f"Fraction of {len(trial_seeds)} challengers called better, on 30 defects in 1,000 rows", table)


def measure_public(seeds, budget):
    """Train on the first rows of SECOM in time order, and of the simulated case `no_signal`."""
    evaluate = partial(evaluate_first_version, budget=PUBLIC_BUDGET)
    secom = read_shared_csv("data/secom.csv.gz").sort_values("tested_at", kind="stable", ignore_index=True)
    case = read_shared_csv("cases/models/no_signal.csv.gz")
    tables = {
        "SECOM": (
            secom.drop(columns=["wafer_id", "tested_at", "failed"]),
            secom["failed"],
            secom["tested_at"],
            PUBLIC_TRAINING_FRACTION * len(secom),
        ),
        "no_signal": (case.drop(columns=["id", "at", "ng"]), case["ng"], case["at"], NO_SIGNAL_CASE_ROWS),
    }
    results = {}
    for name, (features, target, times, training_count) in tables.items():
        arguments = (features, target.eq(1).to_numpy(), int(training_count))
        results[name, "with time"] = evaluate(*arguments, pd.to_datetime(times))
        results[name, "without time"] = evaluate(*arguments)
        results[name, "validation: random"] = evaluate(*arguments, validation="random")
    print_table("First versions", pd.DataFrame.from_dict(results, orient="index"), digits=3)


if __name__ == "__main__":
    benchmarks = {
        "no_signal": measure_no_signal,
        "signal": measure_signal,
        "floors": measure_floors,
        "power": measure_power,
        "public": measure_public,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=list(benchmarks))
    parser.add_argument("--seeds", nargs=2, type=int, default=(1_000, 1_100), metavar=("START", "STOP"))
    parser.add_argument(
        "--budget", type=float, default=0.1, help="the seconds of each model search on a simulated line"
    )
    options = parser.parse_args()
    for benchmark_name in options.names or benchmarks:
        benchmarks[benchmark_name](range(*options.seeds), options.budget)
