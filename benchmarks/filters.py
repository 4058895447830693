"""Remaining useful life (RUL) benchmarks: the Esslingen test bench, simulated fleets, the public plant and scaling.

    python benchmarks/filters.py [bench] [fleets] [years] [plant] [large] [--seed 101] [--stride 1] [--develop]

With --develop, the Esslingen benchmark is scored on the validation cycles and does not use the test cycles.
With --stride N, bench, fleets and years score every N-th forecast time.
"""

import argparse
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from common import map_single_threaded, print_table, read_shared_csv, run_in_subprocess, time_call
from fleets import (
    BLOCK_HOURS,
    DEGRADATION_LAWS,
    ENVIRONMENT_COLUMNS,
    HOURS_PER_DAY,
    HOURS_PER_WEEK,
    HOURS_PER_YEAR,
    LIMIT_PA,
    RATED_AIRFLOW,
    SimulatedFleet,
    build_hourly_air_series,
    change_air_years,
    simulate_fleet,
)

from mfg_ops.names import RULMethodName
from mfg_ops.rul import FilterLifeModel
from mfg_ops.rul.backtest import MIN_LEAD_DAYS, run_backtest
from mfg_ops.rul.cycles import ServiceCycle
from mfg_ops.rul.health_indicator import HealthIndicator
from mfg_ops.rul.readings import to_epoch_days

# AutoRUL's protocol scores every reading from the 126th in each of ten splits.
ESSLINGEN_SPLIT_COUNT = 10
FIRST_SCORED_READING = 126

FIT_YEARS = (2, 3)
FORECAST_INTERVAL_HOURS = 5 * HOURS_PER_DAY
WARN_DAYS = 30
# A replacement within this many readings of the end of the data cannot be detected yet.
DETECTION_MARGIN_READINGS = 10

MIN_EXPONENTIAL_READINGS = 10
NOMINAL_LIFETIME_DAYS = 120
MAX_EXPONENTIAL_RUL_DAYS = 365
ORACLE_PATH_COUNT = 100
ORACLE_BLOCK_COUNT = 60
WEEKS_PER_YEAR = 52

SIMULATED_UNIT_COUNT = 50
COPY_COUNT = 20


def compute_coverage(forecasts: pd.DataFrame) -> dict:
    """Return the coverage of the 90% interval, overall and in each third of the lifetime."""
    is_covered = forecasts["true_rul"].between(forecasts["lower"], forecasts["upper"])
    stage_coverage = is_covered.groupby(np.digitize(forecasts["life_fraction"], [1 / 3, 2 / 3])).mean()
    return {"coverage": is_covered.mean()} | dict(zip(["early", "middle", "late"], stage_coverage, strict=True))


def evaluate_esslingen_split(is_development: bool, stride: int, split_index: int) -> dict:
    """Fit and score one of AutoRUL's splits."""
    readings = read_shared_csv("data/filter_lives.csv.gz")
    assignments = read_shared_csv("data/filter_life_splits.csv").query("split == @split_index")
    subsets = readings["life"].map(assignments.set_index("life")["part"])
    training_subsets = ["train"] if is_development else ["train", "val"]
    scored_subset = "val" if is_development else "test"
    model = FilterLifeModel(600, "life", "seconds", "dp_pa", ["dust_feed"])
    _, fit_seconds = time_call(model.fit, readings[subsets.isin(training_subsets)].drop(columns="rul_seconds"))

    frames = []
    for cycle_id, cycle_readings in readings[subsets == scored_subset].groupby("life"):
        # Each prefix of the cycle is passed as a separate unit, so that no forecast can use later readings.
        lengths = np.arange(FIRST_SCORED_READING + stride // 2, len(cycle_readings) + 1, stride)
        rows = np.concatenate([np.arange(length) for length in lengths])
        prefixes = cycle_readings.iloc[rows].assign(life=np.repeat(lengths, lengths)).drop(columns="rul_seconds")
        true_rul = cycle_readings["rul_seconds"].to_numpy()[lengths - 1]
        life_fraction = lengths / len(cycle_readings)
        frames.append(model.predict(prefixes).assign(cycle=cycle_id, true_rul=true_rul, life_fraction=life_fraction))
    forecasts = pd.concat(frames, ignore_index=True)
    squared_errors = (forecasts["rul"] - forecasts["true_rul"]) ** 2
    rmse = squared_errors.groupby(forecasts["cycle"]).mean().pow(0.5).mean()
    return {"rmse": rmse, "fit seconds": fit_seconds} | compute_coverage(forecasts)


def run_esslingen_benchmark(arguments: argparse.Namespace) -> None:
    evaluate_split = partial(evaluate_esslingen_split, arguments.develop, arguments.stride)
    results = pd.DataFrame(map_single_threaded(evaluate_split, range(ESSLINGEN_SPLIT_COUNT)))
    print_table("Esslingen test bench, AutoRUL's ten splits, one core each", results.agg(["mean", "std"]), 3)


def create_fleet_model(method: RULMethodName = RULMethodName.WEAR) -> FilterLifeModel:
    return FilterLifeModel(LIMIT_PA, "unit", "time", "dp", ENVIRONMENT_COLUMNS, "airflow", RATED_AIRFLOW, method)


def predict_exponential_rul(cycle: ServiceCycle, indicator: HealthIndicator) -> float:
    """Extrapolate a line fitted to the log of the second half of the normalized signal."""
    indices, wear = cycle.valid_samples
    if len(wear) < MIN_EXPONENTIAL_READINGS:
        return NOMINAL_LIFETIME_DAYS
    second_half = slice(len(wear) // 2, None)
    log_signal = np.log(indicator.convert_to_signal(wear[second_half]).clip(1))
    slope, current_log_signal = np.polyfit(cycle.time[indices][second_half] - cycle.time[-1], log_signal, 1)
    return max(np.log(indicator.limit) - current_log_signal, 0) / max(slope, 1e-9)


def predict_oracle_rul(load_rates: np.ndarray, hour: int, failure_hour: int, rng: np.random.Generator) -> float:
    """Return the median RUL given the true remaining load, with load rates from the same season of past years."""
    shape = (ORACLE_PATH_COUNT, ORACLE_BLOCK_COUNT)
    year_offsets = rng.integers(1, hour // HOURS_PER_YEAR + 1, shape)
    week_offsets = WEEKS_PER_YEAR * year_offsets + rng.integers(-4, 5, shape)
    block_starts = hour + BLOCK_HOURS * np.arange(ORACLE_BLOCK_COUNT) - HOURS_PER_WEEK * week_offsets
    while (is_future := block_starts > hour - BLOCK_HOURS).any():
        block_starts[is_future] -= HOURS_PER_WEEK * WEEKS_PER_YEAR

    cumulative_load = np.cumulative_sum(load_rates, include_initial=True)
    day_edges = block_starts.clip(0)[..., None] + np.arange(0, BLOCK_HOURS + 1, HOURS_PER_DAY)
    daily_loads = np.diff(cumulative_load[day_edges]).reshape(ORACLE_PATH_COUNT, -1)
    paths = np.cumulative_sum(daily_loads, axis=1, include_initial=True)
    remaining_load = cumulative_load[failure_hour] - cumulative_load[hour]
    return np.median([np.interp(remaining_load, path, np.arange(len(path))) for path in paths])


def count_detected_replacements(model: FilterLifeModel, fleet: SimulatedFleet) -> dict:
    """Count the true, the detected and the falsely detected replacements.

    A detection is correct if it is within a day of the first reading with a running fan after the replacement.
    """
    counts = {"replacements": 0, "detected": 0, "false": 0}
    replacement_hours = fleet.cycles.query("start_hour > 0").groupby("unit")["start_hour"]
    for readings in model.reading_columns.iter_units(fleet.readings):
        true_times = to_epoch_days(fleet.times[replacement_hours.get_group(readings.unit)])
        detected_times = np.array([cycle.start_time for cycle in model.health_indicator_.split_cycles(readings)[1:]])
        running_times = readings.time[readings.airflow > 0]
        end_time = running_times[-DETECTION_MARGIN_READINGS]
        expected_times = running_times[np.searchsorted(running_times, true_times[true_times < end_time])]
        is_match = np.abs(np.subtract.outer(expected_times, detected_times)) <= 1
        counts["replacements"] += len(expected_times)
        counts["detected"] += is_match.any(axis=1).sum()
        counts["false"] += (~is_match.any(axis=0) & (detected_times < end_time)).sum()
    return counts


def evaluate_fleet(seed: int, stride: int, changes_years: bool, case: tuple[str, str]) -> dict:
    """Fit on two simulated years and forecast the next two, with a refit after the third year.

    With `changes_years`, the air is that of `change_air_years`, and the reference methods are omitted.
    """
    city, law_name = case
    rng = np.random.default_rng([seed, len(city), len(law_name), ord(law_name[1])])
    air = build_hourly_air_series(read_shared_csv(f"data/air_{city}.csv.gz"), year_count=4, rng=rng)
    if changes_years:
        reference_air = build_hourly_air_series(read_shared_csv("data/air_beijing.csv.gz"), year_count=4, rng=rng)
        air = change_air_years(air, reference_air, is_resampled=city == "krakow")
    fleet = simulate_fleet(air, law_name, unit_count=16, rng=rng)
    epoch_days = to_epoch_days(fleet.times)
    wear_models = {}
    paper_models = {}
    for year in FIT_YEARS:
        history = fleet.readings[fleet.readings["time"] < fleet.times[year * HOURS_PER_YEAR]]
        wear_models[year] = create_fleet_model(RULMethodName.WEAR).fit(history)
        if not changes_years:
            paper_models[year] = create_fleet_model(RULMethodName.PAPER).fit(history)
    first_model = wear_models[FIT_YEARS[0]]
    units = {readings.unit: readings for readings in first_model.reading_columns.iter_units(fleet.readings)}

    rows = []
    is_test_cycle = (fleet.cycles["failure_hour"] > 0) & (fleet.cycles["start_hour"] >= FIT_YEARS[0] * HOURS_PER_YEAR)
    for cycle in fleet.cycles[is_test_cycle].itertuples():
        # The forecast times are aligned so that one is exactly MIN_LEAD_DAYS before the failure.
        last_hour = cycle.failure_hour - MIN_LEAD_DAYS * HOURS_PER_DAY + FORECAST_INTERVAL_HOURS
        hours = range(last_hour, cycle.start_hour + HOURS_PER_DAY, -FORECAST_INTERVAL_HOURS)
        for hour in hours[cycle.Index % stride :: stride]:
            year = hour // HOURS_PER_YEAR
            forecast = wear_models[year].forecast_unit(units[cycle.unit], epoch_days[hour])
            row = {
                "true_rul": (cycle.failure_hour - hour) / HOURS_PER_DAY,
                "life_fraction": (hour - cycle.start_hour) / (cycle.failure_hour - cycle.start_hour),
                "lower": forecast.distribution.lower,
                "upper": forecast.distribution.upper,
                "wear": forecast.distribution.rul,
                "oracle": predict_oracle_rul(fleet.load_rates[cycle.unit], hour, cycle.failure_hour, rng),
            }
            if not changes_years:
                current_cycle = forecast.cycles[-1]
                elapsed_days = epoch_days[hour] - current_cycle.time[-1]
                exponential_rul = predict_exponential_rul(current_cycle, wear_models[year].health_indicator_)
                row["paper"] = paper_models[year].predict_distribution(current_cycle).advance_time(elapsed_days).rul
                row["exponential"] = np.clip(exponential_rul - elapsed_days, 0, MAX_EXPONENTIAL_RUL_DAYS)
            rows.append(row)
    forecasts = pd.DataFrame(rows)
    errors = forecasts.loc[:, "wear":].sub(forecasts["true_rul"], axis=0).abs().mean()
    has_warning = forecasts.loc[forecasts["true_rul"] == MIN_LEAD_DAYS, "lower"] < WARN_DAYS
    return {
        "air": city,
        "law": law_name,
        **errors,
        **compute_coverage(forecasts),
        "cycles": len(has_warning),
        "late warnings": (~has_warning).sum(),
        **count_detected_replacements(first_model, fleet),
    }


def run_fleet_benchmark(arguments: argparse.Namespace, changes_years: bool = False) -> None:
    cases = product(["beijing", "krakow"], DEGRADATION_LAWS)
    evaluate = partial(evaluate_fleet, arguments.seed, arguments.stride, changes_years)
    results = pd.DataFrame(map_single_threaded(evaluate, cases)).set_index(["air", "law"])
    results.loc[("all", ""), :] = pd.concat([results.loc[:, :"late"].mean(), results.loc[:, "cycles":].sum()])
    results.insert(2, "ratio", results["wear"] / results["oracle"])
    title = "Simulated fleets with other years" if changes_years else "Simulated fleets"
    print_table(f"{title}: mean absolute error in days, coverage, warnings and replacements", results, 3)


def run_plant_benchmark(arguments: argparse.Namespace) -> None:
    readings = read_shared_csv("plant/filter_readings.csv").astype({"measured_at": "datetime64[us]"})
    ground_truth = read_shared_csv("data/plant_filter_truth.csv").set_index("filter_id")
    model = FilterLifeModel(600, "filter_id", "measured_at", "dp_pa", ["dust_feed"])
    forecasts = model.fit(readings).forecast(readings)
    results = {
        "mae at last reading": (forecasts["rul"] - ground_truth["true_rul_days"]).abs().mean(),
        "replacements": ground_truth["replacements"].sum(),
        "units with wrong replacement count": (forecasts["replacements"] != ground_truth["replacements"]).sum(),
        "max age error": (forecasts["age"] - ground_truth["age_days"]).abs().max(),
    }
    backtest, seconds = time_call(run_backtest, model, list(model.reading_columns.iter_units(readings)))
    results |= backtest.compute_metrics() | {"seconds": seconds}
    print_table("Public plant and its backtest", pd.Series(results).to_frame(), 3)


def measure_large_fleet(seed: int) -> dict:
    """Time `fit` and `predict` on `COPY_COUNT` copies of a simulated fleet."""
    rng = np.random.default_rng(seed)
    air = build_hourly_air_series(read_shared_csv("data/air_beijing.csv.gz"), year_count=2, rng=rng)
    original = simulate_fleet(air, "power", SIMULATED_UNIT_COUNT, rng).readings
    original_codes = pd.factorize(original["unit"])[0].astype(np.int16)
    codes = np.concatenate([original_codes + SIMULATED_UNIT_COUNT * index for index in range(COPY_COUNT)])
    columns = {name: np.tile(original[name].to_numpy(), COPY_COUNT) for name in original.columns.drop("unit")}
    columns["unit"] = pd.Categorical.from_codes(codes, range(SIMULATED_UNIT_COUNT * COPY_COUNT))
    readings = pd.DataFrame(columns, copy=False)
    model, fit_seconds = time_call(create_fleet_model().fit, readings)
    predictions, forecast_seconds = time_call(model.predict, readings)
    return {
        "units": len(predictions.dropna()),
        "readings": len(readings),
        "fit seconds": fit_seconds,
        "forecast seconds": forecast_seconds,
    }


def run_large_fleet_benchmark(arguments: argparse.Namespace) -> None:
    result, peak_memory_gb = run_in_subprocess(measure_large_fleet, arguments.seed)
    title = f"{COPY_COUNT} copies of {SIMULATED_UNIT_COUNT} simulated units; memory includes the readings"
    print_table(title, pd.DataFrame([result | {"GB": peak_memory_gb}]), 1)


def main() -> None:
    benchmarks = {
        "bench": run_esslingen_benchmark,
        "fleets": run_fleet_benchmark,
        "years": partial(run_fleet_benchmark, changes_years=True),
        "plant": run_plant_benchmark,
        "large": run_large_fleet_benchmark,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(benchmarks))
    parser.add_argument("--seed", type=int, default=101)
    parser.add_argument("--stride", type=int, default=1)
    parser.add_argument("--develop", action="store_true")
    arguments = parser.parse_args()
    for name in arguments.parts:
        benchmarks[name](arguments)


if __name__ == "__main__":
    main()
