"""Forecasts in simulated plants that lack complete lives, and the gain from environment columns.

    python benchmarks/censored_lives.py [calendar] [new] [environment] [--seed 101] [--plants 8] [--develop]

The plants follow the held-out degradation laws. With --develop, they follow the development laws.
"""

import argparse
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from common import map_single_threaded, print_table
from fleets import ENVIRONMENT_COLUMNS, HOURS_PER_DAY, LIMIT_PA, RATED_AIRFLOW
from plants import (
    DEVELOPMENT_LAWS,
    HELD_OUT_LAWS,
    LAWS,
    PlantScenario,
    ReplacementPolicy,
    draw_scenario,
    measure_plant,
    simulate_plant,
)

from mfg_ops.errors import DataError
from mfg_ops.rul import FilterLifeModel
from mfg_ops.rul.backtest import run_backtest
from mfg_ops.rul.readings import to_epoch_days

WARN_DAYS = 30
HEALTHY_RUL_DAYS = 60
UNIT_COUNT = 5
NEW_PLANT_DAYS = 180
NEW_PLANT_FIT_INTERVAL_DAYS = 36
CALENDAR_HISTORY_DAYS = (200, 550)
CALENDAR_FORECAST_OFFSETS = np.arange(0, 170, 17)
# The interval estimate does not depend on the size of the backtest.
SMALL_BACKTEST_OPTIONS = {"fit_count": 1, "max_cycles": 4, "max_forecasts_per_cycle": 2}

type Case = tuple[str, int]


class SimulatedPlant:
    """The readings and the truth of one plant. Days count from its first reading."""

    def __init__(self, scenario: PlantScenario, rng: np.random.Generator, uses_environment: bool) -> None:
        self.units = simulate_plant(scenario, rng)
        self.readings = measure_plant(self.units, scenario, rng)
        self.start_time = to_epoch_days(self.units[0].air.index[:1])[0]
        self.labels = {"law": scenario.law_name, "air": scenario.city}
        self.configure_model(uses_environment)

    def configure_model(self, uses_environment: bool) -> None:
        environment = ENVIRONMENT_COLUMNS if uses_environment else []
        self.model = FilterLifeModel(LIMIT_PA, "unit", "time", "dp", environment, "airflow", RATED_AIRFLOW)
        self.fleet = list(self.model.reading_columns.iter_units(self.readings))

    def truncate_fleet(self, day: float) -> list:
        return [readings.truncate(self.start_time + day) for readings in self.fleet]

    def collect_forecasts(self, fit_day: int, forecast_days: Iterable[int]) -> pd.DataFrame:
        """Fit the model at `fit_day`, and forecast each unit that is below the limit on each of `forecast_days`."""
        self.model.fit_fleet(self.truncate_fleet(fit_day), has_datetime_axis=True)
        rows = []
        for day, (unit, readings) in product(forecast_days, list(zip(self.units, self.fleet, strict=True))):
            true_rul = unit.true_rul[day * HOURS_PER_DAY]
            if true_rul > 0:
                distribution = self.model.forecast_unit(readings, self.start_time + day).distribution
                rows.append(
                    {
                        "true_rul": true_rul,
                        "rul": distribution.rul if distribution.has_point_estimate else np.nan,
                        "warns": distribution.has_point_estimate and distribution.lower < WARN_DAYS,
                        "is_covered": distribution.lower <= true_rul <= distribution.upper,
                    }
                )
        return pd.DataFrame(rows).assign(**self.labels)


def draw_plant(seed: int, case: Case, policy: ReplacementPolicy, day_count: int) -> tuple[SimulatedPlant, int]:
    """Return a plant, of which every second one has environment columns, and a random integer for its schedule."""
    law_name, plant_index = case
    rng = np.random.default_rng([seed, list(LAWS).index(law_name), plant_index, day_count])
    scenario = replace(draw_scenario(law_name, policy, rng, day_count), unit_count=UNIT_COUNT)
    return SimulatedPlant(scenario, rng, uses_environment=plant_index % 2 == 0), int(rng.integers(2**30))


def evaluate_calendar_plant(seed: int, case: Case) -> pd.DataFrame:
    """Forecast for half a year after one fit, and apply the backtest's interval to the filters of the two years."""
    plant, random_integer = draw_plant(seed, case, ReplacementPolicy.CALENDAR, day_count=730)
    min_days, max_days = CALENDAR_HISTORY_DAYS
    fit_day = min_days + random_integer % (max_days - min_days)
    forecasts = plant.collect_forecasts(fit_day, fit_day + CALENDAR_FORECAST_OFFSETS)
    try:
        result = run_backtest(plant.model, plant.truncate_fleet(fit_day), WARN_DAYS, **SMALL_BACKTEST_OPTIONS)
    except DataError:
        return forecasts
    if estimate := result.calendar_estimate:
        start_hours = [unit.replacement_hours[unit.replacement_hours < 730 * HOURS_PER_DAY] for unit in plant.units]
        lifetimes = np.concatenate([unit.true_rul[hours] for unit, hours in zip(plant.units, start_hours, strict=True)])
        forecasts["overruns at the advised interval"] = np.mean(lifetimes < estimate.safe_interval)
        forecasts["advised / ideal interval"] = estimate.safe_interval / np.nanquantile(lifetimes, 0.02)
    return forecasts


def evaluate_new_plant(seed: int, case: Case) -> pd.DataFrame:
    """Refit at regular times in the first half year, and forecast on the day of each fit."""
    plant, random_integer = draw_plant(seed, case, ReplacementPolicy.NEW_PLANT, NEW_PLANT_DAYS)
    fit_days = range(2 + random_integer % NEW_PLANT_FIT_INTERVAL_DAYS, NEW_PLANT_DAYS, NEW_PLANT_FIT_INTERVAL_DAYS)
    return pd.concat([plant.collect_forecasts(day, [day]) for day in fit_days])


def evaluate_environment_gain(seed: int, law_name: str) -> pd.DataFrame:
    """Fit on two years of Beijing air with and without the environment columns, and forecast the third year."""
    rng = np.random.default_rng([seed, list(LAWS).index(law_name)])
    plant = SimulatedPlant(PlantScenario(law_name, day_count=3 * 365), rng, uses_environment=False)
    frames = []
    for uses_environment in (False, True):
        plant.configure_model(uses_environment)
        frames.append(plant.collect_forecasts(730, range(730, 3 * 365, 12)).assign(environment=uses_environment))
    return pd.concat(frames)


def summarize_forecasts(forecasts: pd.DataFrame) -> pd.Series:
    """Return the error of the point estimates, the share of early warnings, and the coverage of all forecasts."""
    summary = {
        "forecasts": len(forecasts),
        "no estimate": forecasts["rul"].isna().mean(),
        "mae": (forecasts["rul"] - forecasts["true_rul"]).abs().mean(),
        "early warnings": forecasts.loc[forecasts["true_rul"] > HEALTHY_RUL_DAYS, "warns"].mean(),
        "coverage": forecasts["is_covered"].mean(),
    }
    return pd.Series(summary | forecasts.filter(like="interval").mean().to_dict())


def report_plants(title: str, evaluate: Callable, cases: Iterable, groupings: list[list[str]]) -> None:
    forecasts = pd.concat(map_single_threaded(evaluate, cases), ignore_index=True).assign(plants="all")
    tables = [forecasts.groupby(columns).apply(summarize_forecasts) for columns in groupings]
    print_table(title, pd.concat(tables), 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["calendar", "new", "environment"])
    parser.add_argument("--seed", type=int, default=101)
    parser.add_argument(
        "--plants", type=int, default=8, help="calendar plants per law; there are twice as many new ones"
    )
    parser.add_argument("--develop", action="store_true")
    arguments = parser.parse_args()
    laws = DEVELOPMENT_LAWS if arguments.develop else HELD_OUT_LAWS
    groupings = [["law"], ["air"], ["plants"]]
    if "calendar" in arguments.parts:
        cases = product(laws, range(arguments.plants))
        report_plants("Calendar plants", partial(evaluate_calendar_plant, arguments.seed), cases, groupings)
    if "new" in arguments.parts:
        cases = product(laws, range(2 * arguments.plants))
        report_plants("New plants", partial(evaluate_new_plant, arguments.seed), cases, groupings)
    if "environment" in arguments.parts:
        groupings = [["law", "environment"], ["plants", "environment"]]
        report_plants("Environment columns", partial(evaluate_environment_gain, arguments.seed), laws, groupings)


if __name__ == "__main__":
    main()
