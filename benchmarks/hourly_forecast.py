"""The cost of the monitoring run's forecast as the history grows, and its agreement with whole-history forecasts.

All plants are simulated. Each champion is fitted to its plant's history and saved in the store, without MLflow.

Usage: python benchmarks/hourly_forecast.py [cost] [agreement] [--seed N]
"""

import argparse
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from statistics import median

import numpy as np
import pandas as pd
from common import execute_sql, open_temporary_plant, print_table, run_command, time_call
from event_scenarios import SCENARIOS, EventPlant
from fleets import ENVIRONMENT_COLUMNS, HOURS_PER_DAY, LIMIT_PA, RATED_AIRFLOW
from plants import DEVELOPMENT_LAWS, ReplacementPolicy, draw_scenario
from psycopg2.sql import Identifier

from mfg_ops import serialization
from mfg_ops.context import PlantContext
from mfg_ops.demo.filters import PRESSURE_DROP_LIMIT_PA, simulate_filter_readings
from mfg_ops.enums import DagName
from mfg_ops.kinds.remaining_life.dataset import FilterGroupData
from mfg_ops.kinds.remaining_life.history_cutoffs import CutoffForecaster
from mfg_ops.kinds.remaining_life.sync import sync_readings
from mfg_ops.kinds.remaining_life.unit_results import forecast_stored_units
from mfg_ops.pipeline import StepContext
from mfg_ops.rul import FilterLifeModel
from mfg_ops.steps.plan import build_plan
from mfg_ops.steps.runner import execute_step, finish_run, start_run
from mfg_ops.store.database import connect
from mfg_ops.store.repositories.history_cutoffs import load_cutoffs
from mfg_ops.store.repositories.versions import ChampionCopy, save_champion

NIGHT_TIME = datetime(2026, 6, 1, 2, tzinfo=UTC)
HISTORY_YEARS = (1, 2, 10, 20)
FLEET_COUNT = 2  # Each has 12 units, with a reading every two hours.
RUN_COUNT = 5
COST_GROUP = {
    "table": "readings",
    "unit": "filter_id",
    "time": "measured_at",
    "signal": "pressure_drop_pa",
    "limit": PRESSURE_DROP_LIMIT_PA,
    "environment": ["dust_ug_m3", "temperature_c", "humidity_pct"],
}

EVENT_DAY_COUNT = 1095
FIRST_REPLAY_DAY = 850
EVENT_UNIT_COUNT = 4
RANDOM_NIGHT_COUNT = 3
REPLAY_HOURS = (11, 23)
SQL_TYPES = {"M": "timestamp", "f": "float8"}


def load_table(plant: PlantContext, table_name: str, frame: pd.DataFrame) -> None:
    """Create a source table from `frame`."""
    columns = ", ".join(f"{name} {SQL_TYPES.get(dtype.kind, 'text')}" for name, dtype in frame.dtypes.items())
    with connect(plant.services.get_url("source"), "source") as source:
        source.execute(f"CREATE UNLOGGED TABLE {table_name} ({columns})")
        source.copy_frame(Identifier(table_name), frame)


def fit_champion(data: FilterGroupData) -> FilterLifeModel:
    """Fit a model to `data`, and save it as the champion."""
    model = data.create_model().fit_fleet(data.training_fleet, has_datetime_axis=True)
    save_champion(data.store, data.name, ChampionCopy(1, "benchmark", serialization.dumps(model)))
    return model


def time_steps(plant: PlantContext, dag_name: DagName, as_of: datetime) -> dict[str, float]:
    """Run the sync and the forecast step of `dag_name` in this process, and return the seconds of each."""
    steps = [step for step in build_plan(plant.config, dag_name) if step.action in ("pull", "forecast")]
    run = start_run(plant, dag_name, str(as_of), as_of.isoformat(), steps)
    seconds = {step.action: time_call(execute_step, plant, run, step)[1] for step in steps}
    finish_run(plant, run)
    return seconds


def measure_costs(year_count: int, seed: int) -> dict[str, float]:
    """Return the median seconds of the monitoring run and its steps, for `year_count` years of readings."""
    rng = np.random.default_rng(seed)
    end_time = pd.Timestamp(NIGHT_TIME.replace(tzinfo=None)) + pd.Timedelta(days=1)
    fleets = [simulate_filter_readings(rng, end_time, 365 * year_count + 1) for _ in range(FLEET_COUNT)]
    readings = pd.concat(fleet.assign(filter_id=fleet["filter_id"] + f"-{index}") for index, fleet in enumerate(fleets))
    with open_temporary_plant(filters={"air": COST_GROUP}) as plant, plant.open_store() as store:
        load_table(plant, "readings", readings)
        execute_sql(plant.services.get_url("source"), "CREATE INDEX ON readings (measured_at)", "VACUUM ANALYZE")
        context = StepContext(plant, store, "air", NIGHT_TIME)
        sync_readings(context)
        store.execute("VACUUM ANALYZE reading_days")
        data = FilterGroupData.from_context(context)
        model = fit_champion(data)
        nightly_seconds = time_steps(plant, DagName.NIGHTLY, NIGHT_TIME)["forecast"]
        _, whole_seconds = time_call(forecast_stored_units, data, model, dict.fromkeys(data.reading_counts))

        times = [NIGHT_TIME + timedelta(hours=2 * run_number) for run_number in range(1, 2 * RUN_COUNT + 1)]
        step_seconds = pd.DataFrame([time_steps(plant, DagName.MONITORING, as_of) for as_of in times[:RUN_COUNT]])
        command_seconds = [time_call(run_command, "watch", "--as-of", as_of)[1] for as_of in times[RUN_COUNT:]]
    return {
        "readings": len(readings),
        "forecast step, median": step_seconds["forecast"].median(),
        "forecast step, mean": step_seconds["forecast"].mean(),
        "sync step": step_seconds["pull"].median(),
        "watch command": median(command_seconds),
        "forecast from the whole history": whole_seconds,
        "nightly forecast step": nightly_seconds,
    }


def run_cost_benchmark(seed: int) -> None:
    """Print the seconds for each length of history, and the ratios between lengths that differ by a factor of 10."""
    table = pd.DataFrame({year_count: measure_costs(year_count, seed) for year_count in HISTORY_YEARS})
    for year_count in HISTORY_YEARS:
        if 10 * year_count in HISTORY_YEARS:
            table[f"{10 * year_count} / {year_count}"] = table[10 * year_count] / table[year_count]
    print_table("Seconds, by years of history", table, digits=2)


def build_group_config(event_plant: EventPlant, table_name: str) -> dict[str, object]:
    """Return the config of a filter group for `event_plant`, whose tables have names that start with `table_name`."""
    group = {"table": table_name, "unit": "unit", "time": "time", "signal": "dp", "limit": LIMIT_PA}
    group["environment"] = ENVIRONMENT_COLUMNS
    group["units"] = {unit: {"limit": float(limit)} for unit, limit in (event_plant.unit_limits or {}).items()}
    if event_plant.has_airflow:
        group |= {"airflow": "airflow", "rated_airflow": RATED_AIRFLOW}
    return group | {key: f"{table_name}_{key}" for key in get_logs(event_plant)}


def get_logs(event_plant: EventPlant) -> dict[str, pd.DataFrame]:
    logs = {"replacements": event_plant.log, "cleanings": event_plant.cleanings}
    return {key: log[["unit", "time"]] for key, log in logs.items() if log is not None}


def replay_plant(plant: PlantContext, group_name: str, event_plant: EventPlant, rng: np.random.Generator) -> list[dict]:
    """Compare the forecasts after a nightly run with whole-history forecasts.

    The days are random ones, and those on which a fault starts or ends or a filter is replaced, and the day after each.
    """
    columns = ["unit", "time", "dp", "airflow", *ENVIRONMENT_COLUMNS]
    load_table(plant, group_name, event_plant.readings[columns])
    for key, log in get_logs(event_plant).items():
        load_table(plant, f"{group_name}_{key}", log)
    start_time = event_plant.units[0].air.index[0].to_pydatetime().replace(tzinfo=UTC)
    comparisons = []
    with plant.open_store() as store:
        sync_readings(StepContext(plant, store, group_name, start_time + timedelta(days=EVENT_DAY_COUNT)))

        def load_data(day: int, hour: int = 0) -> FilterGroupData:
            as_of = start_time + timedelta(days=day, hours=hour)
            return FilterGroupData(store, group_name, plant.config.filters[group_name], as_of)

        model = fit_champion(load_data(FIRST_REPLAY_DAY))
        for unit in event_plant.units:
            faults = [fault for fault in event_plant.faults if fault.unit == unit.name]
            event_hours = [
                *unit.replacement_hours,
                *(hour for fault in faults for hour in (fault.start_hour, fault.end_hour)),
            ]
            days = {int(hour) // HOURS_PER_DAY + offset for hour in event_hours for offset in (0, 1)}
            days.update(rng.integers(FIRST_REPLAY_DAY, EVENT_DAY_COUNT, RANDOM_NIGHT_COUNT).tolist())
            for day in sorted(days.intersection(range(FIRST_REPLAY_DAY, EVENT_DAY_COUNT))):
                CutoffForecaster(load_data(day), model, 1).forecast_units([unit.name], reads_whole_history=True)
                comparisons += [compare_forecasts(load_data(day, hour), model, unit.name) for hour in REPLAY_HOURS]
    return comparisons


def compare_forecasts(data: FilterGroupData, model: FilterLifeModel, unit: str) -> dict[str, float]:
    """Compare the monitoring run's forecast of `unit` with that from its whole history."""
    result = CutoffForecaster(data, model, 1).forecast_units([unit], reads_whole_history=False)[unit]
    whole_result = forecast_stored_units(data, model, {unit: None})[unit]
    cutoff = load_cutoffs(data.store, data.name)[unit]
    row, whole_row = result.row, whole_result.row
    return {
        "forecasts": 1,
        "from a cutoff": cutoff.start_day is not None and cutoff.verified_at < data.as_of,
        "any difference": not result.has_same_forecast(whole_result),
        "other condition, age or count": any(
            row[name] != whole_row[name] for name in ("condition", "age", "replacements")
        ),
        "largest difference in days": np.nan_to_num(abs(row["rul"] - whole_row["rul"])),
    }


def run_agreement_benchmark(seed: int) -> None:
    """Print for each event scenario how often a cutoff was used, and how often the forecast differed."""
    results = {}
    for index, (scenario_name, build_plant) in enumerate(SCENARIOS.items()):
        rng = np.random.default_rng([seed, index])
        law_name = str(rng.choice(list(DEVELOPMENT_LAWS)))
        scenario = draw_scenario(law_name, ReplacementPolicy.RUN_TO_LIMIT, rng, EVENT_DAY_COUNT)
        event_plant = build_plant(replace(scenario, unit_count=EVENT_UNIT_COUNT), rng)
        results[scenario_name] = event_plant, rng
    groups = {
        f"group_{index}": build_group_config(item[0], f"group_{index}") for index, item in enumerate(results.values())
    }
    with open_temporary_plant(filters=groups) as plant:
        comparisons = pd.concat(
            pd.DataFrame(replay_plant(plant, group_name, event_plant, rng)).assign(scenario=scenario_name)
            for group_name, (scenario_name, (event_plant, rng)) in zip(groups, results.items(), strict=True)
        )
    aggregates = dict.fromkeys(comparisons.columns.drop("scenario"), "sum") | {"largest difference in days": "max"}
    table = comparisons.groupby("scenario", sort=False).agg(aggregates)
    table.loc["all"] = table.agg(aggregates)
    print_table("Forecasts of the monitoring run, against those from the whole history", table, digits=2)


def main() -> None:
    benchmarks = {"cost": run_cost_benchmark, "agreement": run_agreement_benchmark}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=benchmarks)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for part in arguments.parts or benchmarks:
        benchmarks[part](arguments.seed)


if __name__ == "__main__":
    main()
