"""The replacement plan on simulated filters: the economic date, a year of monthly stops, and response times.

    python benchmarks/planning.py [economics] [stops] [speed] [--seed 101] [--units 20] [--supplies stock]

The dates come from the functions that the forecast step and `mfg-ops plan` call. They see only noisy readings.
"""

import argparse
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, timedelta
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import requests
import yaml
from common import (
    execute_sql,
    map_single_threaded,
    open_temporary_plant,
    print_table,
    read_shared_csv,
    run_command,
    time_call,
)
from fleets import (
    BASELINE_PA,
    DEGRADATION_LAWS,
    DUST_COLUMNS,
    ENVIRONMENT_COLUMNS,
    HOURS_PER_DAY,
    LIMIT_PA,
    MEAN_DUTY,
    RATED_AIRFLOW,
    add_noise,
    build_hourly_air_series,
    simulate_airflow,
    simulate_dust_factor,
)

from mfg_ops.config import PlantConfig, get_config_path
from mfg_ops.context import PlantContext
from mfg_ops.embedded.airflow import ADMIN_USERNAME
from mfg_ops.kinds.remaining_life.forecast import compute_forecasts
from mfg_ops.kinds.remaining_life.planning import build_plan_line
from mfg_ops.pipeline import StepContext
from mfg_ops.rul import FilterLifeModel

CASES = list(product(["beijing", "krakow"], DEGRADATION_LAWS))
NOMINAL_LIFETIME_DAYS = 120
CAPACITY_LOG_STD = 0.12
READING_INTERVAL_HOURS = 6
# The model is fitted on the days before FIT_DAY. The plan starts then, and is scored from FIRST_SCORED_DAY on.
FIT_DAY = 670
FIRST_SCORED_DAY = 730
END_DAY = FIRST_SCORED_DAY + 365
# The product forecasts every hour. To limit the run time, the simulation forecasts every fifth day, and daily once the
# lower bound is under DAILY_FORECAST_DAYS.
FORECAST_INTERVAL_DAYS = 5
DAILY_FORECAST_DAYS = 15
STOP_INTERVAL_DAYS = 30
LEAD_TIME_DAYS = 14
# The configured `lead_time_days` and the true delivery time: filters in stock, no spares, and no spares with a margin.
SUPPLY_CASES = {"stock": (0, 0), "order": (LEAD_TIME_DAYS,) * 2, "margin": (2 * LEAD_TIME_DAYS, LEAD_TIME_DAYS)}
MAX_OVERRUN_RATE = 0.02
MAX_EXCESS_COST = 0.02
REPLACEMENT_COSTS = (50, 160)
FAN = {"energy_per_kwh": 0.2, "airflow_m3_per_s": 0.94, "fan_efficiency": 0.5}
GROUP = {"table": "readings", "unit": "unit", "time": "time", "signal": "dp", "limit": LIMIT_PA}

LARGE_UNIT_COUNT = 10_000
REPETITION_COUNT = 5
# The deadlines are spread over 150 days, and every 50th unit has no forecast.
SEED_HISTORY_SQL = f"""
SET search_path = mfg_ops;
INSERT INTO forecasts ("group", as_of, unit, state, rul_days, lower_days, upper_days, at_least, replace_by, chance_due,
    unseen, age_days, replacements, reading, read_at, at_limit, stuck_days, note, model_version, normalized_reading,
    valid_at, economic_date, annual_saving, economic_age_days, economic_reading, present_age_days)
SELECT 'air', as_of, 'U' || unit_index, 'ok', days + 9.5, days, days + 30.5, false, as_of::date + days, 0.1, 0,
    160.5 - days, 3, 211.5, as_of, false, 0, '', 1, 215.3, as_of, as_of::date + days - 5, 41.5, 105.5, 345.2, 121.5
FROM generate_series(now() - interval '364 days', now(), '1 day') AS as_of,
     generate_series(1, {LARGE_UNIT_COUNT}) AS unit_index,
     LATERAL (SELECT CASE WHEN unit_index % 50 > 0 THEN unit_index % 151 END AS days) AS deadline
ORDER BY as_of;
INSERT INTO latest_forecast_keys ("group", unit, as_of, last_replace_by)
SELECT "group", unit, as_of, replace_by FROM forecasts WHERE "group" = 'air' AND as_of = now();
ANALYZE
"""


class SimulatedPlant:
    """Filters under measured air quality, whose replacements the caller decides day by day.

    Each filter has a random capacity, baseline and shape. `lives` lists the replaced filters.
    """

    def __init__(self, city: str, law_name: str, unit_count: int, seed: int) -> None:
        self.rng = rng = np.random.default_rng([seed, CASES.index((city, law_name))])
        self.law = DEGRADATION_LAWS[law_name]
        air = build_hourly_air_series(read_shared_csv(f"data/air_{city}.csv.gz"), year_count=4, rng=rng)
        self.start_time = air.index[0].ceil("D")
        air = air[self.start_time :]
        true_air = air.interpolate(limit_direction="both")
        true_air["humidity"] = true_air["humidity"].clip(0, 100)
        self.capacity = MEAN_DUTY * self.law.compute_load_rate(true_air).mean() * HOURS_PER_DAY * NOMINAL_LIFETIME_DAYS
        airflow_exponent = rng.uniform(1.2, 1.9)
        self.loads = {}
        frames = []
        for unit in (f"U{index:03}" for index in range(unit_count)):
            dust_factor = simulate_dust_factor(len(air), rng)
            airflow = simulate_airflow(air.index, rng)
            unit_air = true_air.assign(**{name: true_air[name] * dust_factor for name in DUST_COLUMNS})
            self.loads[unit] = np.cumsum(airflow * self.law.compute_load_rate(unit_air).to_numpy())
            frame = air.assign(
                unit=unit,
                hour=np.arange(len(air)),
                airflow=add_noise(RATED_AIRFLOW * airflow, 0.01, rng),
                gain=add_noise(airflow**airflow_exponent, 0.015, rng),
                **{name: add_noise(air[name] * dust_factor, 0.1, rng) for name in DUST_COLUMNS},
            )
            frames.append(frame[READING_INTERVAL_HOURS // 2 :: READING_INTERVAL_HOURS].rename_axis("time"))
        self.readings = pd.concat(frames).reset_index()
        self.pressures = {unit: np.zeros(len(air)) for unit in self.loads}
        self.filters = {}
        self.lives = []
        for unit in self.loads:
            self._install_filter(unit, 0, initial_fraction=rng.uniform(0, 0.7))
        self.run_to_limit(0, FIT_DAY)

    def replace_filter(self, unit: str, day: int) -> None:
        life = self.filters[unit]
        used_fraction = life["fractions"][(day - life["start_day"]) * HOURS_PER_DAY]
        self.lives.append(life | {"end_day": day, "used_fraction": used_fraction})
        self._install_filter(unit, day)

    def run_to_limit(self, first_day: int, end_day: int, on_day: Callable[[int], None] | None = None) -> None:
        """Replace each filter at the start of the day after it has reached its limit."""
        for day in range(first_day, end_day):
            for unit, life in list(self.filters.items()):
                if (day - life["start_day"]) * HOURS_PER_DAY > life["limit_hours"]:
                    self.replace_filter(unit, day)
            if on_day:
                on_day(day)

    def get_date(self, day: int) -> date:
        return self.start_time.date() + timedelta(days=day)

    def get_history(self, day: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the readings and the replacement log up to the start of `day`."""
        readings = self.readings[self.readings["hour"] < day * HOURS_PER_DAY]
        pressures = np.array(list(self.pressures.values()))[pd.factorize(readings["unit"])[0], readings["hour"]]
        log = [(life["unit"], self.start_time + timedelta(days=life["end_day"])) for life in self.lives]
        return readings.assign(dp=pressures * readings["gain"]), pd.DataFrame(log, columns=["unit", "time"])

    def fit_model(self) -> FilterLifeModel:
        model = FilterLifeModel(LIMIT_PA, "unit", "time", "dp", ENVIRONMENT_COLUMNS, "airflow", RATED_AIRFLOW)
        return model.fit(*self.get_history(FIT_DAY))

    def forecast_units(self, model: FilterLifeModel, config: PlantConfig, day: int, units: Iterable[str]) -> list:
        """Return the forecasts of `units` that the forecast step would store at the start of `day`."""
        as_of = (self.start_time + timedelta(days=day)).to_pydatetime().replace(tzinfo=UTC)
        context = StepContext(PlantContext(config, None), None, "air", as_of)
        readings, replacements = self.get_history(day)
        return compute_forecasts(context, model, 1, readings[readings["unit"].isin(units)], {}, replacements)

    def _install_filter(self, unit: str, day: int, initial_fraction: float = 0) -> None:
        loads = self.loads[unit][day * HOURS_PER_DAY :]
        capacity = self.capacity * self.rng.lognormal(0, CAPACITY_LOG_STD)
        fractions = initial_fraction + (loads - loads[0]) / capacity
        baseline = BASELINE_PA * self.rng.lognormal(0, 0.04)
        wear = self.law.compute_wear(fractions.clip(max=1.2), self.rng.lognormal(0, 0.06))
        pressures = baseline + (LIMIT_PA - baseline) * wear
        self.pressures[unit][day * HOURS_PER_DAY :] = pressures
        limit_hours = int(np.searchsorted(fractions, 1))
        self.filters[unit] = {
            "unit": unit,
            "start_day": day,
            "fractions": fractions,
            "pressures": pressures,
            "limit_hours": limit_hours,
        }


def evaluate_economics(seed: int, unit_count: int, case: tuple[str, str]) -> pd.DataFrame:
    """Return each life's cost per day at its economic date, relative to the best hour on its true pressure curve.

    The filters run to their limits, so that the whole curve is known. `followed` is the first day whose own
    forecast says that the economic date has arrived, and `midlife` is the date that was given at half of the life.
    """
    plant = SimulatedPlant(*case, unit_count, seed)
    model = plant.fit_model()
    configs = {
        cost: PlantConfig(filters={"air": GROUP | {"costs": FAN | {"replacement": cost}}}) for cost in REPLACEMENT_COSTS
    }
    advised_days = {}
    pending_days = {}

    def record_advice(day: int) -> None:
        """Forecast all units periodically, and each unit on its economic date, which the new forecast can postpone."""
        for cost, config in configs.items():
            units = [unit for unit in plant.loads if pending_days.get((cost, unit)) == day]
            if day % (2 * FORECAST_INTERVAL_DAYS) == 0:
                units = list(plant.loads)
            for forecast in plant.forecast_units(model, config, day, units) if units else []:
                if forecast.economic_date:
                    advised_day = (forecast.economic_date - plant.get_date(0)).days
                    advised_days[cost, forecast.unit, day] = pending_days[cost, forecast.unit] = advised_day

    plant.run_to_limit(FIT_DAY, END_DAY, record_advice)
    rows = []
    for cost, life in product(REPLACEMENT_COSTS, [life for life in plant.lives if life["start_day"] >= FIT_DAY]):
        start_day = life["start_day"]
        # The brute-force reference applies the fan formula itself, in each hour.
        hourly_kwh = FAN["airflow_m3_per_s"] * life["pressures"] / (FAN["fan_efficiency"] * 1000)
        rates = (cost + FAN["energy_per_kwh"] * np.cumsum(hourly_kwh)) / np.arange(1, len(hourly_kwh) + 1)
        excess_costs = rates / rates[: life["limit_hours"]].min() - 1
        advice = {day: advised_days.get((cost, life["unit"], day)) for day in range(start_day, life["end_day"])}
        advice = {day: max(advised_day, day) for day, advised_day in advice.items() if advised_day is not None}
        middle_day = (start_day + life["end_day"]) / 2
        days_by_policy = {
            "followed": next((day for day, advised_day in advice.items() if advised_day == day), life["end_day"]),
            "midlife": advice[min(advice, key=lambda day: abs(day - middle_day))],
            "at limit": life["end_day"] - 1,
        }
        excess_by_policy = {
            policy: excess_costs[(day - start_day) * HOURS_PER_DAY] for policy, day in days_by_policy.items()
        }
        rows.append({"law": case[1], "replacement": cost} | excess_by_policy)
    return pd.DataFrame(rows)


def run_economics_benchmark(arguments: argparse.Namespace) -> None:
    lives = pd.concat(map_single_threaded(partial(evaluate_economics, arguments.seed, arguments.units), CASES))
    groups = lives.groupby(["law", "replacement"])
    results = (100 * groups.mean()).assign(
        followed_max=100 * groups["followed"].max(),
        within_2_percent=100 * groups["followed"].agg(lambda excess: (excess <= MAX_EXCESS_COST).mean()),
        lives=groups.size(),
    )
    print_table("Mean cost per day above the brute-force optimum, in percent", results, 2)


def evaluate_stops(seed: int, unit_count: int, supply: str, case: tuple[str, str]) -> pd.DataFrame:
    """Follow the plan: order on `order_by`, and replace on the work date or, if that is later, on delivery.

    The stops of each unit start on a random day. Otherwise the result would depend on whether one smog episode, which
    all units share, comes just before or just after a stop.
    """
    plant = SimulatedPlant(*case, unit_count, seed)
    model = plant.fit_model()
    lead_time_days, delivery_duration_days = SUPPLY_CASES[supply]
    config = PlantConfig(filters={"air": GROUP | {"lead_time_days": lead_time_days, "planned_stops": []}})
    stop_days = {
        unit: range(FIT_DAY + int(plant.rng.integers(STOP_INTERVAL_DAYS)), 2 * END_DAY, STOP_INTERVAL_DAYS)
        for unit in plant.loads
    }
    forecasts = {}
    delivery_days = {}
    for day in range(FIT_DAY, END_DAY):
        today = plant.get_date(day)
        units = [unit for unit, forecast in forecasts.items() if (forecast.lower_days or 0) < DAILY_FORECAST_DAYS]
        if day % FORECAST_INTERVAL_DAYS == 0:
            units = list(plant.loads)
        if units:
            forecasts |= {forecast.unit: forecast for forecast in plant.forecast_units(model, config, day, units)}
        for unit, forecast in list(forecasts.items()):
            upcoming_stops = [plant.get_date(stop_day) for stop_day in stop_days[unit] if stop_day >= day]
            line = build_plan_line(forecast, config.filters["air"], upcoming_stops, today, UTC)
            if line.is_order_due:
                delivery_days.setdefault(unit, day + delivery_duration_days)
            if line.work_date and line.work_date <= today and delivery_days[unit] <= day:
                plant.replace_filter(unit, day)
                del forecasts[unit], delivery_days[unit]
    # A filter that is beyond its limit at the end is an overrun, although it has not been replaced.
    for unit, life in list(plant.filters.items()):
        if (END_DAY - life["start_day"]) * HOURS_PER_DAY >= life["limit_hours"]:
            plant.replace_filter(unit, END_DAY)
    lives = pd.DataFrame([life for life in plant.lives if life["end_day"] >= FIRST_SCORED_DAY])
    overrun_rate = (lives["used_fraction"] >= 1).mean()
    interval, calendar_used_fraction = find_calendar_interval(plant, max(overrun_rate, MAX_OVERRUN_RATE))
    return pd.DataFrame(
        {
            "air": case[0],
            "law": case[1],
            "overrun %": 100 * (lives["used_fraction"] >= 1),
            "at a stop %": [100 * (life.end_day in stop_days[life.unit]) for life in lives.itertuples()],
            "life used %": 100 * lives["used_fraction"].clip(upper=1),
            "calendar life used %": 100 * calendar_used_fraction,
            "interval": lives["end_day"] - lives["start_day"],
            "calendar interval": interval,
        }
    )


def find_calendar_interval(plant: SimulatedPlant, max_overrun_rate: float) -> tuple[int, float]:
    """Return the longest fixed interval in days with at most `max_overrun_rate`, and the mean used fraction.

    The interval is chosen in hindsight from the true loads of the scored year, and is not restricted to the stops.
    """
    daily_loads = np.array(list(plant.loads.values()))[:, ::HOURS_PER_DAY]
    end_days = np.arange(FIRST_SCORED_DAY, END_DAY)
    capacities = plant.capacity * plant.rng.lognormal(0, CAPACITY_LOG_STD, (len(daily_loads), len(end_days)))
    for interval in range(365, 0, -1):
        used_fractions = (daily_loads[:, end_days] - daily_loads[:, end_days - interval]) / capacities
        if (used_fractions >= 1).mean() <= max_overrun_rate:
            break
    return interval, used_fractions.clip(max=1).mean()


def run_stops_benchmark(arguments: argparse.Namespace) -> None:
    for supply in arguments.supplies:
        evaluate = partial(evaluate_stops, arguments.seed, arguments.units, supply)
        lives = pd.concat(map_single_threaded(evaluate, CASES))
        groups = pd.concat([lives, lives.assign(law="all"), lives.assign(air="all", law="all")]).groupby(["air", "law"])
        title = f"A year of following the plan, with monthly stops; lead and delivery days {SUPPLY_CASES[supply]}"
        print_table(title, groups.mean().assign(lives=groups.size()), 1)


def build_large_group() -> dict:
    """Return the config of the group whose forecasts `SEED_HISTORY_SQL` inserts."""
    stops = [str(datetime.now(UTC).date() + timedelta(days=day)) for day in range(10, 365, STOP_INTERVAL_DAYS)]
    return GROUP | {"lead_time_days": LEAD_TIME_DAYS, "planned_stops": stops, "costs": FAN | {"replacement": 160}}


def measure_command_times() -> pd.DataFrame:
    """Return the seconds of each form of the command, including the interpreter's start."""
    calls = {f"plan {option}": partial(run_command, "plan", *option.split()) for option in ("", "--json", "--csv")}
    config_path = get_config_path().with_name("listed_units.yaml")
    units = {f"U{index + 1}": {"area": f"area {index % 20}", "asset_id": index} for index in range(LARGE_UNIT_COUNT)}
    config_path.write_text(yaml.safe_dump({"filters": {"air": build_large_group() | {"units": units}}}))
    calls["plan, with settings for each unit"] = partial(run_command, "--config", config_path, "plan")
    return measure_calls(calls)


def measure_page_times(plant: PlantContext) -> pd.DataFrame:
    """Return the seconds of the page, of one stop's section, and of the download."""
    airflow = plant.services.airflow
    plant.services.acquire(airflow)
    url = f"http://{airflow.address}"
    credentials = {"username": ADMIN_USERNAME, "password": airflow.get_password(ADMIN_USERNAME)}
    cookies = {"_token": requests.post(f"{url}/auth/token", json=credentials).json()["access_token"]}
    stop = plant.config.filters["air"].planned_stops.dates[1]
    calls = {}
    for path in ("plan", f"plan?section={stop}", "plan/plan.csv"):
        calls[f"/{path}"] = lambda path=path: requests.get(f"{url}/plant/{path}", cookies=cookies).raise_for_status()
    return measure_calls(calls)


def measure_calls(calls: dict[str, Callable[[], object]]) -> pd.DataFrame:
    seconds = pd.DataFrame(
        {name: [time_call(call)[1] for _ in range(REPETITION_COUNT)] for name, call in calls.items()}
    )
    return seconds.agg(["median", "max"]).T


def run_speed_benchmark(arguments: argparse.Namespace) -> None:
    with open_temporary_plant(filters={"air": build_large_group()}) as plant:
        with plant.open_store():  # This creates the tables.
            execute_sql(plant.services.get_url("store"), SEED_HISTORY_SQL)
        timings = pd.concat([measure_command_times(), measure_page_times(plant)])
    print_table(f"Seconds, with {LARGE_UNIT_COUNT:,} units and a year of daily forecasts", timings, 2)


def main() -> None:
    benchmarks = {"economics": run_economics_benchmark, "stops": run_stops_benchmark, "speed": run_speed_benchmark}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(benchmarks))
    parser.add_argument("--seed", type=int, default=101)
    parser.add_argument("--units", type=int, default=20)
    parser.add_argument("--supplies", nargs="+", choices=SUPPLY_CASES, default=list(SUPPLY_CASES))
    arguments = parser.parse_args()
    for name in arguments.parts:
        benchmarks[name](arguments)


if __name__ == "__main__":
    main()
