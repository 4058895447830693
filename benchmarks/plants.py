"""Simulated plants with known remaining useful life (RUL), under varied laws, sensors and replacement policies.

Simulation has two stages. `simulate_plant` computes the true hourly state of each unit, and `measure_plant` converts
that state to sensor readings. A fault is simulated by changing the state or the readings.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pandas as pd
from common import read_shared_csv
from fleets import (
    DEGRADATION_LAWS,
    DUST_COLUMNS,
    HOURS_PER_DAY,
    LIMIT_PA,
    RATED_AIRFLOW,
    SPIKE_PROBABILITY,
    DegradationLaw,
    add_noise,
    build_hourly_air_series,
    simulate_airflow,
    simulate_dust_factor,
)

AIR_YEAR_COUNT = 4
# The air continues for at least this long after the last reading, so that the true RUL is known.
TRUTH_MARGIN_DAYS = 365
CAPACITY_LOG_STD = 0.12
SHAPE_LOG_STD = 0.06
BASELINE_LOG_STD = 0.04
# Every law is evaluated up to this consumed fraction, and is constant after it.
MAX_CONSUMED_FRACTION = 1.2
REPLACEMENT_DELAY_HOURS = (6, 96)
CALENDAR_JITTER_HOURS = 2 * HOURS_PER_DAY


def _compute_linear_wear(load, shape):
    """An incompressible dust cake."""
    return load**shape


def _compute_exponential_wear(load, shape):
    """Intermediate pore blocking."""
    return np.expm1(2.5 * shape * load) / np.expm1(2.5 * shape)


def _compute_kozeny_wear(load, shape):
    """The Kozeny-Carman equation, with a porosity that falls linearly with the load."""
    final_porosity = 0.45 / shape
    porosities = (0.8 - (0.8 - final_porosity) * value for value in (load, 0, 1))
    current, initial, final = ((1 - porosity) ** 2 / porosity**3 for porosity in porosities)
    return (current - initial) / (final - initial)


def _compute_blinding_wear(load, shape):
    """A fast initial rise while the surface pores close, a plateau, and a late rise."""
    return 0.2 * np.expm1(-load / 0.15) / np.expm1(-1 / 0.15) + 0.8 * load ** (3 * shape)


def _compute_compressible_wear(load, shape):
    """A dust cake whose resistance grows with the pressure that compresses it."""
    return load ** (1.6 * shape)


def _compute_pleat_wear(load, shape):
    """A linear rise while the pleats fill, and a steeper one after they are full."""
    knee = 0.7 * shape
    return 0.5 * load + 0.5 * np.maximum(load - knee, 0) / (1 - knee)


def _compute_coarse_dust(air):
    return (air["pm10"] - air["pm25"]).clip(0)


DEVELOPMENT_LAWS = DEGRADATION_LAWS | {
    "linear": DegradationLaw(_compute_linear_wear, lambda air: 20 + air["pm10"]),
    "exponential": DegradationLaw(
        _compute_exponential_wear, lambda air: (10 + air["pm25"]) * (0.5 + air["humidity"] / 100)
    ),
}
# These laws are used only to report results, never to choose a method or a constant.
HELD_OUT_LAWS = {
    "kozeny": DegradationLaw(
        _compute_kozeny_wear,
        lambda air: (air["pm25"] + 0.25 * _compute_coarse_dust(air)) * (1 + 1.5 * (air["humidity"] / 100) ** 3),
    ),
    "blinding": DegradationLaw(_compute_blinding_wear, lambda air: 15 + 0.4 * air["pm25"] + _compute_coarse_dust(air)),
    "compressible": DegradationLaw(
        _compute_compressible_wear, lambda air: (2 + air["pm25"]) ** 1.15 * np.exp(-0.01 * air["temperature"])
    ),
    "pleats": DegradationLaw(
        _compute_pleat_wear, lambda air: 30 + air["pm10"] * np.where(air["humidity"] > 75, 1.6, 1)
    ),
}
LAWS = DEVELOPMENT_LAWS | HELD_OUT_LAWS


class ReplacementPolicy(StrEnum):
    """When a plant replaces its filters. A filter that reaches the limit is replaced within days under each policy."""

    RUN_TO_LIMIT = "run_to_limit"
    CALENDAR = "calendar"
    # As RUN_TO_LIMIT, but all filters are new at the first reading.
    NEW_PLANT = "new_plant"


@dataclass(frozen=True)
class PlantScenario:
    """The parameters of a simulated plant.

    `lifetime_days` is the nominal lifetime, and `calendar_fraction` is the ratio of the calendar interval to it.
    `noise_std` is the relative noise of the pressure drop. `start_day` is an offset into the air data.
    """

    law_name: str
    policy: ReplacementPolicy = ReplacementPolicy.RUN_TO_LIMIT
    city: str = "beijing"
    start_day: int = 0
    day_count: int = 730
    unit_count: int = 8
    lifetime_days: float = 150
    calendar_fraction: float = 0.6
    baseline_pa: float = 80
    airflow_exponent: float = 1.5
    has_fan_schedule: bool = True
    sampling_hours: int = 1
    noise_std: float = 0.015


@dataclass
class SimulatedUnit:
    """The true state of a unit. Each array has one value per hour of `air`, and an hour is an index into them.

    Attributes
    ----------
    air : DataFrame
        The dust and weather at the unit, indexed by time.
    pressure_drop : ndarray
        The pressure drop at the rated airflow.
    relative_airflow : ndarray
        The airflow as a fraction of `RATED_AIRFLOW`.
    true_rul : ndarray
        The days until the installed filter would reach the limit if it were not replaced. It is 0 after the limit,
        and NaN if the air data ends first.
    replacement_hours : ndarray
        The first hour of each filter except the first filter.
    """

    name: str
    air: pd.DataFrame
    pressure_drop: np.ndarray
    relative_airflow: np.ndarray
    true_rul: np.ndarray
    replacement_hours: np.ndarray


def draw_scenario(law_name: str, policy: ReplacementPolicy, rng: np.random.Generator, day_count: int = 730):
    """Draw the air, the filter type, the fans and the sensors of a plant."""
    return PlantScenario(
        law_name=law_name,
        policy=policy,
        city=str(rng.choice(["beijing", "krakow"])),
        start_day=int(rng.integers(AIR_YEAR_COUNT * 365 - TRUTH_MARGIN_DAYS - day_count + 1)),
        day_count=day_count,
        lifetime_days=rng.uniform(100, 220),
        calendar_fraction=rng.uniform(0.4, 0.7),
        baseline_pa=rng.uniform(60, 140),
        airflow_exponent=rng.uniform(1.2, 1.9),
        has_fan_schedule=bool(rng.random() < 0.7),
        sampling_hours=int(rng.choice([1, 3, 6, 24])),
        noise_std=float(rng.choice([0.005, 0.015, 0.04])),
    )


def simulate_plant(
    scenario: PlantScenario,
    rng: np.random.Generator,
    modify_airflow: Callable[[int, np.ndarray], np.ndarray] | None = None,
) -> list[SimulatedUnit]:
    """Return the true state of each unit.

    `modify_airflow` maps a unit's index and its hourly relative airflow to the airflow that is used instead. It is
    applied before the load is computed, so a shutdown extends the true RUL.
    """
    air = build_hourly_air_series(read_shared_csv(f"data/air_{scenario.city}.csv.gz"), AIR_YEAR_COUNT, rng)
    air = air.interpolate(limit_direction="both").iloc[scenario.start_day * HOURS_PER_DAY :]
    air = air.assign(humidity=air["humidity"].clip(0, 100))
    law = LAWS[scenario.law_name]
    airflows = [
        simulate_airflow(air.index, rng) if scenario.has_fan_schedule else np.ones(len(air))
        for _ in range(scenario.unit_count)
    ]
    capacity = np.mean(airflows) * law.compute_load_rate(air).mean() * HOURS_PER_DAY * scenario.lifetime_days

    units = []
    for unit_index, relative_airflow in enumerate(airflows):
        if modify_airflow is not None:
            relative_airflow = modify_airflow(unit_index, relative_airflow)
        dust_factor = simulate_dust_factor(len(air), rng)
        unit_air = air.assign(**{name: air[name] * dust_factor for name in DUST_COLUMNS})
        cumulative_load = np.cumsum(relative_airflow * law.compute_load_rate(unit_air).to_numpy()) / capacity
        pressure_drop, true_rul, replacement_hours = _simulate_filters(cumulative_load, scenario, rng)
        name = f"U{unit_index:02}"
        units.append(SimulatedUnit(name, unit_air, pressure_drop, relative_airflow, true_rul, replacement_hours))
    return units


def measure_plant(units: list[SimulatedUnit], scenario: PlantScenario, rng: np.random.Generator) -> pd.DataFrame:
    """Return the readings of the first `day_count` days: `unit`, `time`, `dp`, `airflow` and the environment.

    A reading is an instantaneous value, not a mean over the sampling interval. Daily readings are taken at noon.
    """
    frames = []
    for unit in units:
        first_hour = (12 - unit.air.index[0].hour) % scenario.sampling_hours
        hours = np.arange(first_hour, scenario.day_count * HOURS_PER_DAY, scenario.sampling_hours)
        air = unit.air.iloc[hours]
        relative_airflow = unit.relative_airflow[hours]
        fog_factor = 1 + 0.012 * (air["humidity"].to_numpy() - 85).clip(0)
        signal = unit.pressure_drop[hours] * relative_airflow**scenario.airflow_exponent * fog_factor
        signal = add_noise(signal, scenario.noise_std, rng) + rng.normal(0, 0.7, len(hours))
        signal *= np.where(rng.random(len(hours)) < SPIKE_PROBABILITY, rng.uniform(0, 3, len(hours)), 1)
        dust = {name: add_noise(air[name], 0.1, rng) for name in DUST_COLUMNS}
        airflow = add_noise(RATED_AIRFLOW * relative_airflow, 0.01, rng)
        frames.append(air.assign(unit=unit.name, dp=signal, airflow=airflow, **dust).rename_axis("time").reset_index())
    return pd.concat(frames, ignore_index=True)


def _simulate_filters(
    cumulative_load: np.ndarray, scenario: PlantScenario, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a unit's pressure drop, true RUL and replacement hours. `cumulative_load` is in nominal capacities."""
    hour_count = len(cumulative_load)
    pressure_drop = np.empty(hour_count)
    true_rul = np.empty(hour_count)
    is_calendar = scenario.policy == ReplacementPolicy.CALENDAR
    max_fraction = scenario.calendar_fraction if is_calendar else 1
    initial_fraction = 0 if scenario.policy == ReplacementPolicy.NEW_PLANT else rng.uniform(0, 0.8 * max_fraction)
    start_hours = [0]
    while (start_hour := start_hours[-1]) < hour_count:
        capacity = np.exp(rng.normal(0, CAPACITY_LOG_STD))
        consumed_fraction = initial_fraction + (cumulative_load[start_hour:] - cumulative_load[start_hour]) / capacity
        lifetime = int(np.searchsorted(consumed_fraction, 1))
        duration = lifetime + int(rng.integers(*REPLACEMENT_DELAY_HOURS))
        if is_calendar:
            interval = (scenario.calendar_fraction - initial_fraction) * scenario.lifetime_days * HOURS_PER_DAY
            duration = min(duration, int(interval + rng.integers(-CALENDAR_JITTER_HOURS, CALENDAR_JITTER_HOURS)))
        duration = min(duration, hour_count - start_hour)

        baseline = scenario.baseline_pa * np.exp(rng.normal(0, BASELINE_LOG_STD))
        shape = np.exp(rng.normal(0, SHAPE_LOG_STD))
        wear = LAWS[scenario.law_name].compute_wear(consumed_fraction[:duration].clip(max=MAX_CONSUMED_FRACTION), shape)
        hours = slice(start_hour, start_hour + duration)
        pressure_drop[hours] = baseline + (LIMIT_PA - baseline) * wear
        is_truth_known = lifetime < len(consumed_fraction)
        true_rul[hours] = (lifetime - np.arange(duration)).clip(0) / HOURS_PER_DAY if is_truth_known else np.nan
        start_hours.append(start_hour + duration)
        initial_fraction = 0
    return pressure_drop, true_rul, np.array(start_hours[1:-1], dtype=int)
