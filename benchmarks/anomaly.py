"""Anomaly detection: simulated false alarms and faults, three public protocols, and speed beside other detectors.

Usage: python benchmarks/anomaly.py [false_alarms] [faults] [retraining] [tennessee] [skab] [etch] [speed]
"""

import argparse
import time
import warnings
from collections.abc import Callable
from itertools import product

import numpy as np
import pandas as pd
from common import print_table, read_shared_csv
from sensor_simulator import FAULTS, add_fault, simulate_sensors
from sklearn.base import BaseEstimator, clone
from sklearn.compose import make_column_transformer
from sklearn.covariance import EllipticEnvelope
from sklearn.ensemble import IsolationForest
from sklearn.metrics import f1_score
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from mfg_ops.anomaly import AnomalyDetector
from mfg_ops.config.sensors import SensorConfig
from mfg_ops.kinds.anomaly.evaluation import (
    compare_flags,
    describe_false_alarms,
    describe_missed_anomalies,
    describe_widened_ranges,
)
from mfg_ops.kinds.anomaly.ranges import inherit_ranges
from mfg_ops.kinds.anomaly.selection import GROWTH_FACTOR, find_normal_rows
from mfg_ops.lifecycle.table_rows import TableRows
from mfg_ops.sensors.frames import compute_sensor_features

FALSE_ALARM_RATE = 0.01
REPORTED_FIRST_SEED = 1000  # The detector was developed on seeds below this.
SEED_COUNT = 20
BASELINE_ROW_COUNT = 1000
TEST_ROW_COUNT = 3000

TENNESSEE_FAULT_START = 160
TENNESSEE_UNDETECTABLE_FAULTS = (3, 9, 15)
SKAB_TRAINING_ROW_COUNT = 400
ETCH_FALSE_ALARM_RATE = 0.05

DETECTORS: dict[str, Callable[[str], BaseEstimator]] = {
    "AnomalyDetector": lambda column: AnomalyDetector(FALSE_ALARM_RATE, time=column, random_state=0),
    "EllipticEnvelope": lambda _: EllipticEnvelope(contamination=FALSE_ALARM_RATE, random_state=0),
    "IsolationForest": lambda _: IsolationForest(contamination=FALSE_ALARM_RATE, random_state=0),
    "LocalOutlierFactor": lambda _: LocalOutlierFactor(contamination=FALSE_ALARM_RATE, novelty=True),
}


def create_detector(name: str, time_column: str) -> BaseEstimator:
    """Return one of DETECTORS. scikit-learn's get standardized sensors without the time column."""
    detector = DETECTORS[name](time_column)
    if isinstance(detector, AnomalyDetector):
        return detector
    return make_pipeline(make_column_transformer(("drop", [time_column]), remainder=StandardScaler()), detector)


def simulate_normal_case(case: str, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a baseline and later normal rows with the property `case`."""
    rng = np.random.default_rng(seed)
    baseline_row_count = {"200 baseline rows": 200, "100 sensors, 60 rows": 60}.get(case, BASELINE_ROW_COUNT)
    rows = simulate_sensors(
        baseline_row_count + TEST_ROW_COUNT,
        sensor_count={"50 sensors": 50, "100 sensors, 60 rows": 100, "1 sensor": 1}.get(case, 8),
        autocorrelation=float(case.split()[-1]) if case.startswith("autocorrelation") else None,
        seed=seed,
        tail_degrees=3 if case == "heavy tails" else None,
    )
    sensors = rows.columns.drop("step")
    match case:
        case "linear drift":
            rows["s0"] += 2 * rows["step"] / baseline_row_count
        case "random walk":
            rows["s0"] += rng.normal(0, 0.2, len(rows)).cumsum()
        case "1/f noise":
            spectrum = np.fft.rfft(rng.normal(size=len(rows))) / np.sqrt(np.arange(len(rows) // 2 + 1) + 1)
            noise = np.fft.irfft(spectrum, len(rows))
            rows["s0"] = noise / noise.std()
        case "daily cycle":
            rows[["s0", "s1"]] += 2 * np.sin(rows[["step", "step"]].to_numpy() * 2 * np.pi / 144)
        case "10% missing":
            rows[sensors] = rows[sensors].mask(rng.random((len(rows), len(sensors))) < 0.1)
        case "sensor outages":
            rows.loc[: 0.7 * baseline_row_count, "s0"] = np.nan
            rows.loc[baseline_row_count + 500 :, "s1"] = np.nan
        case "constant and rounded":
            rows = rows.assign(s0=7.5, s1=rows["s1"].round(), s2=(rows["s2"] > 1).astype(float))
        case "downtime":
            rows = rows[rows["step"] % 300 < 200]
        case "stops at zero":
            rows[sensors] += 50
            rows.loc[rows["step"] % 300 >= 200, sensors] = 0
        case "irregular times":
            rows = rows[rng.random(len(rows)) < 0.5]
        case "3% anomalies":
            rows.loc[rng.choice(baseline_row_count, 30, replace=False), "s0"] += 20
    return rows[rows["step"] < baseline_row_count], rows[rows["step"] >= baseline_row_count]


NORMAL_CASES = (
    *(f"autocorrelation {coefficient}" for coefficient in (0, 0.5, 0.8, 0.9, 0.95)),
    *("1 sensor", "50 sensors", "200 baseline rows", "100 sensors, 60 rows", "heavy tails"),
    *("linear drift", "random walk", "1/f noise", "daily cycle", "10% missing", "sensor outages"),
    *("constant and rounded", "downtime", "stops at zero", "irregular times", "3% anomalies"),
)


def measure_false_alarms(seeds: range) -> None:
    results = []
    for case, seed in product(NORMAL_CASES, seeds):
        baseline, later = simulate_normal_case(case, seed)
        detector = create_detector("AnomalyDetector", "step").fit(baseline)
        percentage = 100 * np.mean(detector.predict(later) == -1)
        results.append((case, percentage, 10_000 * len(detector.find_events(later)) / len(later)))
    table = pd.DataFrame(results, columns=["case", "percentage", "events"]).groupby("case", sort=False)
    summary = table.agg(
        mean=("percentage", "mean"),
        worst_seed=("percentage", "max"),
        seeds_above_2=("percentage", lambda percentages: (percentages > 2).sum()),
        events_per_10000_rows=("events", "mean"),
    )
    print_table(f"False alarms in percent at a configured 1%, {len(seeds)} seeds", summary, 2)


def measure_faults(seeds: range) -> None:
    """Add each fault to one sensor for 200 rows, and find the event that overlaps it most."""
    start = 100
    stop = 300
    results = []
    for autocorrelation, seed in product((0, 0.5, 0.95, None), seeds):
        rows = simulate_sensors(BASELINE_ROW_COUNT + 400, 12, autocorrelation, seed)
        detector = create_detector("AnomalyDetector", "step").fit(rows[:BASELINE_ROW_COUNT])
        sensor = f"s{seed % 12}"
        for fault in FAULTS:
            later = add_fault(rows[BASELINE_ROW_COUNT:].reset_index(drop=True), fault, sensor, start, stop, seed)
            fault_stop = start + 1 if fault == "spike" else stop
            flags = detector.predict(later) == -1
            events = [e for e in detector.find_events(later) if e.first_row < fault_stop and e.last_row >= start]
            results.append(
                {
                    "fault": fault,
                    "autocorrelation": "mixed" if autocorrelation is None else autocorrelation,
                    "rows flagged": flags[start:fault_stop].mean(),
                    "has event": bool(events),
                    "events": len(events),
                    "sensor first": sum(event.sensors[0].feature == sensor for event in events),
                    "flags after end": flags[fault_stop : fault_stop + 100].sum(),
                }
            )
    table = pd.DataFrame(results)
    summary = table.groupby(["fault", "autocorrelation"], sort=False).mean().sort_index(level=0, sort_remaining=False)
    summary["sensor first"] /= summary["events"]
    print_table(f"Faults of one of 12 sensors, means over {len(seeds)} seeds", summary, 2)
    print(f"The sensor ranks first in {table['sensor first'].sum()} of {table['events'].sum()} events.")


def measure_retraining(seeds: range) -> None:
    """Grow a baseline as the nightly run does, while one sensor degrades by 3 standard deviations or not at all."""
    row_counts = [round(BASELINE_ROW_COUNT * GROWTH_FACTOR**step) for step in range(1, 5)]
    results = []
    for final_shift, seed in product((0, 3), seeds):
        frame = simulate_sensors(row_counts[-1] + 1000, autocorrelation=None, seed=seed)
        frame["s0"] += np.interp(frame["step"], [BASELINE_ROW_COUNT, len(frame)], [0, final_shift])
        rows = TableRows(frame, frame["step"] * np.nan, frame["step"], frame["step"].to_numpy())
        champion = create_detector("AnomalyDetector", "step").fit(frame[:BASELINE_ROW_COUNT])
        result = {"final shift": final_shift, "promoted of 4": 0}
        result["flagged, first version"] = np.mean(champion.predict(frame[-1000:]) == -1)
        accepted_ranges = champion.compute_detectable_shifts()
        for row_count in row_counts:
            seen_rows = rows[:row_count]
            challenger = clone(champion).fit(seen_rows[find_normal_rows(champion, seen_rows)].features)
            flags = compare_flags(champion, challenger, seen_rows)
            issues = describe_missed_anomalies(flags) + describe_false_alarms(flags, FALSE_ALARM_RATE)
            if not issues and not describe_widened_ranges(accepted_ranges, challenger):
                champion = challenger
                accepted_ranges = inherit_ranges(accepted_ranges, challenger.compute_detectable_shifts())
                result["promoted of 4"] += 1
        result["flagged, last champion"] = np.mean(champion.predict(frame[-1000:]) == -1)
        refitted = clone(champion).fit(frame[: row_counts[-1]])
        result["flagged, refit on all rows"] = np.mean(refitted.predict(frame[-1000:]) == -1)
        results.append(result)
    table = pd.DataFrame(results).groupby("final shift").mean()
    print_table(f"Retraining: the last 1,000 rows, means over {len(seeds)} seeds", table, 3)


def measure_tennessee(detector_names: list[str]) -> None:
    rows = read_shared_csv("data/tennessee_eastman.csv.gz").drop(columns="fault")
    runs = {name: run.drop(columns="run") for name, run in rows.groupby("run")}
    training = runs.pop("normal_train")
    results = {}
    for name in detector_names:
        detector = create_detector(name, "sample").fit(training)
        flags = {run_name: detector.predict(run) == -1 for run_name, run in runs.items()}
        normal_flags = [flags.pop("normal_test"), *(values[:TENNESSEE_FAULT_START] for values in flags.values())]
        rates = {
            int(run_name.rpartition("_")[2]): values[TENNESSEE_FAULT_START:].mean()
            for run_name, values in flags.items()
        }
        rates = pd.Series(rates).drop(list(TENNESSEE_UNDETECTABLE_FAULTS))
        results[name] = {
            "detection": rates.mean(),
            "false alarms": np.concatenate(normal_flags).mean(),
            "lowest detection": rates.min(),
        }
    print_table("Tennessee Eastman, 18 faults, in percent", 100 * pd.DataFrame(results).T, 2)


def measure_skab(detector_names: list[str]) -> None:
    rows = read_shared_csv("data/skab.csv.gz").dropna(subset="anomaly")
    rows["time"] = pd.to_datetime(rows["time"])
    results = {}
    for name in detector_names:
        flags = []
        labels = []
        for _, run in rows.groupby("run"):
            readings = run.drop(columns=["run", "anomaly", "changepoint"])
            detector = create_detector(name, "time").fit(readings[:SKAB_TRAINING_ROW_COUNT])
            flags.append(detector.predict(readings[SKAB_TRAINING_ROW_COUNT:]) == -1)
            labels.append(run["anomaly"][SKAB_TRAINING_ROW_COUNT:] == 1)
        is_flagged = np.concatenate(flags)
        is_anomaly = np.concatenate(labels)
        results[name] = {
            "F1": f1_score(is_anomaly, is_flagged),
            "false alarms": is_flagged[~is_anomaly].mean(),
            "detection": is_flagged[is_anomaly].mean(),
        }
    print_table("SKAB, 34 runs, pooled", pd.DataFrame(results).T)


def measure_etch() -> None:
    """Score each normal wafer with a detector that was fitted without it, and the faulty ones with all normal ones."""
    wafers = read_shared_csv("data/etch_wafers.csv")
    readings = read_shared_csv("data/etch_series.csv.gz")
    is_faulty = wafers["faulty"] == 1
    results = {}
    for name, statistics in {"mean and std": ["mean", "std"], "default statistics": []}.items():
        rows = compute_etch_features(wafers, readings, statistics).assign(experiment=wafers["experiment"])
        detector = AnomalyDetector(ETCH_FALSE_ALARM_RATE, mode="experiment", random_state=0)
        fault_scores = -detector.fit(rows[~is_faulty]).score_samples(rows[is_faulty])
        # Modes are fitted independently, so only the wafer's own experiment is refitted.
        normal_scores = np.array(
            [
                -detector.fit(experiment_rows.drop(index)).score_samples(rows.loc[[index]])[0]
                for _, experiment_rows in rows[~is_faulty].groupby("experiment")
                for index in experiment_rows.index
            ]
        )
        exact_limit = np.quantile(normal_scores, 1 - ETCH_FALSE_ALARM_RATE, method="higher")
        results[name] = {
            "features": rows.shape[1] - 1,
            "faults at own limit": (fault_scores > 1).sum(),
            "false alarms at own limit": (normal_scores > 1).mean(),
            "faults at 5% false alarms": (fault_scores > exact_limit).sum(),
        }
    print_table(f"Etch, {is_faulty.sum()} faulty and {(~is_faulty).sum()} normal wafers", pd.DataFrame(results).T, 3)


def compute_etch_features(wafers: pd.DataFrame, readings: pd.DataFrame, statistics: list[str]) -> pd.DataFrame:
    """Compute the window features of each wafer, as the sync of a table with this `sensors` entry does."""
    config = SensorConfig(table="etch_series", time="Time", join=["wafer"], phase="Step Number", statistics=statistics)
    return compute_sensor_features(wafers, readings, config, "etch")


@threadpool_limits.wrap(limits=1)
def measure_speed() -> None:
    results = {}
    for (row_count, sensor_count), name in product([(1000, 50), (20_000, 20)], DETECTORS):
        rows = simulate_sensors(row_count + 100_000, sensor_count, None)
        detector = create_detector(name, "step")
        start_time = time.process_time()
        detector.fit(rows[:row_count])
        fitted_time = time.process_time()
        detector.predict(rows[row_count:])
        results[f"{row_count:,} x {sensor_count}", name] = {
            "fit": fitted_time - start_time,
            "score 100,000 rows": time.process_time() - fitted_time,
        }
    print_table("CPU seconds on one thread", pd.DataFrame(results).T, 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--seed", type=int, default=REPORTED_FIRST_SEED, help="the first seed of the simulations")
    parser.add_argument("--no-peers", action="store_true", help="omit scikit-learn's detectors from the protocols")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", module="sklearn.covariance")  # EllipticEnvelope warns about collinear sensors.
    seeds = range(arguments.seed, arguments.seed + SEED_COUNT)
    detector_names = ["AnomalyDetector"] if arguments.no_peers else list(DETECTORS)
    parts = {
        "false_alarms": lambda: measure_false_alarms(seeds),
        "faults": lambda: measure_faults(seeds),
        "retraining": lambda: measure_retraining(seeds),
        "tennessee": lambda: measure_tennessee(detector_names),
        "skab": lambda: measure_skab(detector_names),
        "etch": measure_etch,
        "speed": measure_speed,
    }
    for name in arguments.parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()
