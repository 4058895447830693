"""Event classification and warnings in simulated plants, and replacement detection on a real turbine filter.

    python benchmarks/filter_events.py [plants] [turbine] [--seed 701] [--develop] [--repeats 1] [--scenarios NAME ...]

Without --develop, the plants use the degradation laws that no method or constant was chosen on.
"""

import argparse
from dataclasses import replace
from functools import partial
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import pandas as pd
from common import map_single_threaded, print_table, read_shared_csv
from event_scenarios import SCENARIOS, EventPlant
from fleets import ENVIRONMENT_COLUMNS, HOURS_PER_DAY, LIMIT_PA, RATED_AIRFLOW
from plants import DEVELOPMENT_LAWS, HELD_OUT_LAWS, ReplacementPolicy, draw_scenario

from mfg_ops.enums import FilterCondition
from mfg_ops.rul import FilterLifeModel
from mfg_ops.rul.forecasting import UnitForecast, is_at_limit
from mfg_ops.rul.readings import to_epoch_days

DAY_COUNT = 730
# The model is refitted on these days, and forecasts until the next one. A new plant is scored from its second week.
FIT_DAYS = (365, 550)
NEW_PLANT_FIT_DAYS = (7, 21, 45, 75, 105, 140, 200)
NEW_PLANT_END_DAY = 300
# The interval is no multiple of a day, so that forecasts fall on every weekday and time of day.
FORECAST_INTERVAL_HOURS = 101
FLAG_DEADLINE_HOURS = 72
# A false flag can be brief, so the condition of the first unit of each plant is also checked more often.
CONDITION_INTERVAL_HOURS = 13
CONDITION_UNIT_COUNT = 1
MIN_OBSERVED_READINGS = 4
WARN_DAYS = 30
DUE_DAYS = 7
HEALTHY_DAYS = 60
FAULT_CONDITIONS = (FilterCondition.SUSPECTED_LEAK, FilterCondition.SENSOR_FAULT)
REPLAY_COLUMNS = [
    "unit", "hour", "has_fault", "is_regular", "deadline_of", "running_readings", "is_flagged", "event",
    "true_rul", "rul", "lower", "upper", "warns",
]  # fmt: skip

TURBINE_REPLACEMENT_HOURS = np.array([2158, 10051, 14074, 20666, 28444, 35110])
TURBINE_TOLERANCE_HOURS = 48
TURBINE_LIMIT = 5.5
TURBINE_FORECAST_INTERVAL_DAYS = 5
MIN_TREND_DAYS = 14
TURBINE_FORECASTS_PER_FIT = 6
# Both forecasts are capped, because a flat trend never reaches the limit.
MAX_TURBINE_RUL_DAYS = 365


def create_model(plant: EventPlant) -> FilterLifeModel:
    airflow = {"airflow": "airflow", "rated_airflow": RATED_AIRFLOW} if plant.has_airflow else {}
    return FilterLifeModel(
        LIMIT_PA, "unit", "time", "dp", ENVIRONMENT_COLUMNS, unit_limits=plant.unit_limits, **airflow
    )


def replay_plant(plant: EventPlant) -> pd.DataFrame:
    """Return forecasts at regular times and at the deadline of each fault, each from the data available then."""
    is_new = plant.scenario.policy == ReplacementPolicy.NEW_PLANT
    fit_hours = HOURS_PER_DAY * np.array(NEW_PLANT_FIT_DAYS if is_new else FIT_DAYS)
    end_hour = HOURS_PER_DAY * (NEW_PLANT_END_DAY if is_new else DAY_COUNT)
    times = plant.units[0].air.index
    epoch_days = to_epoch_days(times)
    fleet = list(create_model(plant).reading_columns.iter_units(plant.readings, plant.log, plant.cleanings))
    models = [
        create_model(plant).fit_fleet([readings.truncate(epoch_days[hour]) for readings in fleet], True)
        for hour in fit_hours
    ]

    rows = []
    for unit_index, (unit, readings) in enumerate(zip(plant.units, fleet, strict=True)):
        faults = [fault for fault in plant.faults if fault.unit == unit.name]
        deadlines = {
            fault.start_hour + FLAG_DEADLINE_HOURS: fault for fault in faults if fault.start_hour >= fit_hours[0]
        }
        regular_hours = range(fit_hours[0], end_hour, FORECAST_INTERVAL_HOURS)
        condition_hours = range(
            fit_hours[0], end_hour if unit_index < CONDITION_UNIT_COUNT else 0, CONDITION_INTERVAL_HOURS
        )
        log = None if plant.log is None else plant.log[plant.log["unit"] == unit.name]
        for hour in sorted({*regular_hours, *condition_hours, *deadlines}):
            # An entry that is dated today appears only after the work.
            is_hidden = log is not None and ((log["time"] <= times[hour]) & (log["entered_at"] > times[hour])).any()
            known_readings = readings.truncate(epoch_days[hour])
            if is_hidden:
                known_readings = replace(
                    known_readings, logged_replacement_times=known_readings.logged_replacement_times[:-1]
                )
            model = models[np.searchsorted(fit_hours, hour, side="right") - 1]
            # A fault is still expected until the readings after its end have had the same deadline to clear it.
            has_fault = any(fault.start_hour <= hour < fault.end_hour + FLAG_DEADLINE_HOURS for fault in faults)
            row = {"unit": unit.name, "hour": hour, "has_fault": has_fault, "is_regular": hour in regular_hours}
            if hour in deadlines:
                is_recent = known_readings.time >= epoch_days[deadlines[hour].start_hour]
                running_count = np.count_nonzero(known_readings.airflow[is_recent])
                row |= {"deadline_of": deadlines[hour].kind, "running_readings": running_count}
            if hour in regular_hours:
                forecast = model.forecast_unit(known_readings, epoch_days[hour])
                events = forecast.events
                row |= describe_forecast(forecast) | {"true_rul": unit.true_rul[hour]}
            else:
                events = model.health_indicator_.segment_readings(known_readings, epoch_days[hour]).events
            event_name = events.active_event and events.active_event.kind.name
            rows.append(row | {"is_flagged": events.condition in FAULT_CONDITIONS, "event": event_name})
    return pd.DataFrame(rows, columns=REPLAY_COLUMNS)


def describe_forecast(forecast: UnitForecast) -> dict:
    """Return the RUL with its interval, and whether it raises a `filter_life` alert."""
    distribution = forecast.distribution
    is_due = distribution.has_point_estimate and distribution.lower < WARN_DAYS
    warns = is_due or is_at_limit(forecast.events, forecast.cycles[-1].start_time)
    return {"rul": distribution.rul, "lower": distribution.lower, "upper": distribution.upper, "warns": float(warns)}


def evaluate_plant(seed: int, case: tuple[str, str, int]) -> pd.DataFrame:
    scenario_name, law_name, repeat = case
    rng = np.random.default_rng([seed, repeat, *scenario_name.encode(), *law_name.encode()])
    scenario = draw_scenario(law_name, ReplacementPolicy.RUN_TO_LIMIT, rng, DAY_COUNT)
    plant = SCENARIOS[scenario_name](scenario, rng)
    forecasts = replay_plant(plant)
    # A false flag is counted once, at its first forecast.
    is_false = forecasts["is_flagged"] & ~forecasts["has_fault"]
    forecasts["starts_false_flag"] = is_false & ~is_false.groupby(forecasts["unit"]).shift(fill_value=False)
    return forecasts.assign(
        is_dense=forecasts["unit"].isin([unit.name for unit in plant.units[:CONDITION_UNIT_COUNT]]),
        scenario=scenario_name,
        law=law_name,
        repeat=repeat,
        sampling_hours=plant.scenario.sampling_hours,
        noise_std=plant.scenario.noise_std,
    )


def load_or_evaluate_plant(seed: int, cache_directory: Path | None, case: tuple[str, str, int]) -> pd.DataFrame:
    """Evaluate a plant, unless an earlier run has saved its forecasts in `cache_directory`."""
    if cache_directory is None:
        return evaluate_plant(seed, case)
    path = cache_directory / f"{'-'.join(map(str, (seed, *case)))}.csv"
    if not path.exists():
        evaluate_plant(seed, case).to_csv(path, index=False)
    return pd.read_csv(path)


def summarize_forecasts(forecasts: pd.DataFrame) -> pd.Series:
    """Return the rates that the requirements limit. Forecasts past the limit count as due, but not for coverage."""
    regular = forecasts[forecasts["is_regular"]]
    due = regular[regular["true_rul"] <= DUE_DAYS]
    healthy = regular[regular["true_rul"] > HEALTHY_DAYS]
    scored = regular[regular["true_rul"] > 0]
    deadlines = forecasts.dropna(subset="deadline_of")
    dense = forecasts[forecasts["is_dense"]]
    years_per_forecast = FORECAST_INTERVAL_HOURS / HOURS_PER_DAY / 365
    return pd.Series(
        {
            "due": len(due),
            "missed %": 100 * ((due["warns"] == 0) & ~due["is_flagged"]).mean(),
            "faults": len(deadlines),
            "flagged %": 100 * deadlines["is_flagged"].mean(),
            "false flags per unit-year": forecasts["starts_false_flag"].sum() / (len(regular) * years_per_forecast),
            "at short intervals": dense["starts_false_flag"].sum() / (dense["is_regular"].sum() * years_per_forecast),
            "early warnings %": 100 * healthy["warns"].mean(),
            "coverage %": 100 * scored["true_rul"].between(scored["lower"], scored["upper"]).mean(),
            "mae": (scored["rul"] - scored["true_rul"]).abs().mean(),
        }
    )


def run_plant_benchmark(arguments: argparse.Namespace) -> None:
    laws = arguments.laws or (DEVELOPMENT_LAWS if arguments.develop else HELD_OUT_LAWS)
    cases = [(name, law, repeat) for repeat, law, name in product(range(arguments.repeats), laws, arguments.scenarios)]
    evaluate_case = partial(load_or_evaluate_plant, arguments.seed, arguments.cache_directory)
    forecasts = pd.concat(map_single_threaded(evaluate_case, cases), ignore_index=True)
    summary = forecasts.groupby("scenario", sort=False).apply(summarize_forecasts)
    summary.loc["all"] = summarize_forecasts(forecasts)
    print_table("Simulated plants: warnings, fault flags and coverage", summary, 2)
    deadlines = forecasts.dropna(subset="deadline_of")
    if len(deadlines):
        is_observed = deadlines["running_readings"] >= MIN_OBSERVED_READINGS
        rates = deadlines.groupby(is_observed.rename("enough running readings"))["is_flagged"].agg(["sum", "size"])
        print_table(f"Flagged faults, by whether the fan ran for {MIN_OBSERVED_READINGS} readings in time", rates, 0)
        flags = deadlines.groupby(["deadline_of", "sampling_hours"])["is_flagged"].agg(["sum", "size"])
        print_table(
            f"Faults that are flagged {FLAG_DEADLINE_HOURS} hours after they start", flags.unstack(fill_value=0), 0
        )


def read_turbine_readings() -> pd.DataFrame:
    """Return the turbine's rows as consecutive hours, with the compressor's corrected flow as the airflow."""
    rows = read_shared_csv("data/gas_turbine.csv.gz")
    time = pd.Timestamp(0) + pd.to_timedelta(rows["step"], "h")
    return rows.assign(unit="turbine", time=time, airflow=rows["CDP"] / np.sqrt(rows["TIT"] + 273.15))


def run_turbine_benchmark(arguments: argparse.Namespace) -> None:
    """Find the replacements in the whole record, and forecast each later life that reaches the limit from its past."""
    readings = read_turbine_readings()
    rated_airflow = readings["airflow"].quantile(0.9)
    create_turbine_model = partial(
        FilterLifeModel, unit="unit", time="time", signal="AFDP", environment=["AT", "AP", "AH"], airflow="airflow",
        rated_airflow=rated_airflow,
    )  # fmt: skip
    detections = {}
    for limit in (5, TURBINE_LIMIT, 6, 6.5):
        model = create_turbine_model(limit)
        (unit_readings,) = model.reading_columns.iter_units(readings)
        cycles = model.fit_health_indicator([unit_readings], has_datetime_axis=True)
        detected_hours = np.array([cycle.start_time * HOURS_PER_DAY for cycle in cycles[1:]])
        is_match = np.abs(np.subtract.outer(TURBINE_REPLACEMENT_HOURS, detected_hours)) <= TURBINE_TOLERANCE_HOURS
        detections[limit] = {"found of 6": is_match.any(axis=1).sum(), "false": (~is_match.any(axis=0)).sum()}
    print_table("Turbine filter: model-labelled replacements, by limit", pd.DataFrame(detections).T, 0)

    # The truth and the linear trend use the labels and a fixed airflow correction, and nothing that the model fits.
    corrected = readings["AFDP"] * (rated_airflow / readings["airflow"]) ** 1.75
    weekly_signal = corrected.rolling(7 * HOURS_PER_DAY, center=True).median().to_numpy()
    rows = []
    for start_hour, end_hour in pairwise(TURBINE_REPLACEMENT_HOURS):
        settled_hour = start_hour + 7 * HOURS_PER_DAY
        crossing_hours = settled_hour + np.flatnonzero(weekly_signal[settled_hour:end_hour] >= TURBINE_LIMIT)
        if not len(crossing_hours):
            continue
        first_hour = start_hour + MIN_TREND_DAYS * HOURS_PER_DAY
        for index, hour in enumerate(
            range(first_hour, crossing_hours[0], TURBINE_FORECAST_INTERVAL_DAYS * HOURS_PER_DAY)
        ):
            if index % TURBINE_FORECASTS_PER_FIT == 0:
                model = create_turbine_model(TURBINE_LIMIT).fit(readings[: hour + 1])
            forecast = model.forecast(readings[: hour + 1]).iloc[0]
            days = np.arange(start_hour - hour, 1) / HOURS_PER_DAY
            slope, level = np.polyfit(days, corrected[start_hour : hour + 1], 1)
            rows.append(
                {
                    "life": start_hour,
                    "true_rul": (crossing_hours[0] - hour) / HOURS_PER_DAY,
                    "model": forecast["rul"],
                    "linear trend": max(TURBINE_LIMIT - level, 0) / max(slope, 1e-9),
                    "is_flagged": forecast["condition"] in FAULT_CONDITIONS,
                    "lower": forecast["lower"],
                    "upper": forecast["upper"],
                }
            )
    forecasts = pd.DataFrame(rows)
    results = (
        forecasts[["model", "linear trend"]].clip(upper=MAX_TURBINE_RUL_DAYS).sub(forecasts["true_rul"], axis=0).abs()
    )
    results["coverage"] = forecasts["true_rul"].between(forecasts["lower"], forecasts["upper"])
    results["flagged"] = forecasts["is_flagged"]
    summary = results.groupby(forecasts["life"]).mean().assign(forecasts=forecasts.groupby("life").size())
    summary.loc["all"] = [*results.mean(), len(results)]
    print_table(f"Turbine filter: mean absolute error in days at the limit {TURBINE_LIMIT}", summary, 2)


def main() -> None:
    benchmarks = {"plants": run_plant_benchmark, "turbine": run_turbine_benchmark}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(benchmarks))
    parser.add_argument("--seed", type=int, default=701)
    parser.add_argument("--develop", action="store_true")
    parser.add_argument("--repeats", type=int, default=1, help="the number of plants for each scenario and law")
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--laws", nargs="+", choices=DEVELOPMENT_LAWS | HELD_OUT_LAWS)
    parser.add_argument("--cache-directory", type=Path, help="saves each plant's forecasts, so that a run can resume")
    arguments = parser.parse_args()
    for name in arguments.parts:
        benchmarks[name](arguments)


if __name__ == "__main__":
    main()
