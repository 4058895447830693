"""Simulated fleets of filters with known true wear, driven by real air quality data.

No public data set has dust, weather and a filter signal together, so environment effects can be evaluated only by
simulation.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

LIMIT_PA = 450.0
BASELINE_PA = 80.0
RATED_AIRFLOW = 3400.0
ENVIRONMENT_COLUMNS = ["pm25", "pm10", "temperature", "humidity"]
DUST_COLUMNS = ["pm25", "pm10"]

HOURS_PER_DAY = 24
HOURS_PER_WEEK = 7 * HOURS_PER_DAY
HOURS_PER_MONTH = 30 * HOURS_PER_DAY
HOURS_PER_YEAR = 365 * HOURS_PER_DAY
BLOCK_HOURS = 2 * HOURS_PER_WEEK

# The approximate mean relative airflow, which converts the nominal lifetime to a load capacity.
MEAN_DUTY = 0.75
EARLY_REPLACEMENT_PROBABILITY = 0.25
SPIKE_PROBABILITY = 0.002
# The failure hour of a cycle that was not observed from installation to the limit.
NO_FAILURE = -1


@dataclass(frozen=True)
class DegradationLaw:
    """Wear as a function of the consumed capacity and a shape parameter, and the hourly load as a function of air."""

    compute_wear: Callable[[np.ndarray, float], np.ndarray]
    compute_load_rate: Callable[[pd.DataFrame], pd.Series]


def _compute_cake_wear(load, shape):
    """Depth filtration with a slow rise, followed by a steep rise as a dust cake forms on the surface."""
    knee = 0.55 * shape
    cake, initial_cake, final_cake = (np.logaddexp(0, (value - knee) / 0.06) for value in (load, 0, 1))
    return 0.15 * load + 0.85 * (cake - initial_cake) / (final_cake - initial_cake)


def _compute_pore_wear(load, shape):
    """Pore constriction: the pressure drop is inversely proportional to the square of the open area."""
    closed_fraction = 0.6 * shape**0.5
    return ((1 - closed_fraction * np.minimum(load, 1.25)) ** -2 - 1) / ((1 - closed_fraction) ** -2 - 1)


def _compute_power_wear(load, shape):
    """The sum of a linear term and a power law."""
    return 0.25 * load + 0.75 * load ** (2.5 * shape)


DEGRADATION_LAWS = {
    "cake": DegradationLaw(_compute_cake_wear, lambda air: 8 + air["pm25"] + 0.3 * (air["pm10"] - air["pm25"]).clip(0)),
    "pores": DegradationLaw(
        _compute_pore_wear, lambda air: 5 + air["pm25"] * (1 + 0.8 * (air["humidity"] / 100) ** 4) + 0.1 * air["pm10"]
    ),
    "power": DegradationLaw(
        _compute_power_wear, lambda air: air["pm10"] ** 0.8 + np.where(air["temperature"] < 5, 0.4, 0) * air["pm25"] + 3
    ),
}


@dataclass
class SimulatedFleet:
    """Simulated hourly readings and their ground truth.

    `cycles` has the columns `unit`, `start_hour`, `failure_hour` and `end_hour`, where an hour is an index into
    `times`. `load_rates` maps each unit to its true load in each hour.
    """

    readings: pd.DataFrame
    cycles: pd.DataFrame
    load_rates: dict[str, np.ndarray]
    times: pd.DatetimeIndex


def build_hourly_air_series(air: pd.DataFrame, year_count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return `year_count` years of hourly air data.

    A shorter series is extended with two-week blocks drawn from within a month of the same date.
    """
    air = air.assign(time=pd.to_datetime(air["time"])).groupby("time")[ENVIRONMENT_COLUMNS].mean().asfreq("h")
    hours = np.arange(year_count * HOURS_PER_YEAR)
    if len(air) < len(hours):
        block_shifts = HOURS_PER_DAY * rng.integers(-30, 31, len(hours) // BLOCK_HOURS + 1)
        whole_day_hours = len(air) // HOURS_PER_DAY * HOURS_PER_DAY
        resampled_hours = (hours % HOURS_PER_YEAR + block_shifts[hours // BLOCK_HOURS]) % whole_day_hours
        hours = np.where(hours < len(air), hours, resampled_hours)
    return air.iloc[hours].set_axis(pd.date_range(air.index[0], periods=len(hours), freq="h"))


def change_air_years(air: pd.DataFrame, reference_air: pd.DataFrame, is_resampled: bool) -> pd.DataFrame:
    """Return a variant of four years of `air` in which no forecast year shares its weather with a training year.

    Four measured years are put in reverse order. The years of a resampled series are copies of one year, so their dust
    is multiplied by the ratio of the 30-day mean of `reference_air` to its mean over the years on the same date.
    """
    if not is_resampled:
        return air.iloc[np.arange(len(air)).reshape(-1, HOURS_PER_YEAR)[::-1].ravel()].set_axis(air.index)
    monthly_dust = reference_air["pm25"].rolling(HOURS_PER_MONTH, center=True, min_periods=1).mean()
    dust_by_year = monthly_dust.to_numpy().reshape(-1, HOURS_PER_YEAR)
    anomalies = (dust_by_year / dust_by_year.mean(axis=0)).ravel()
    return air.assign(**{name: air[name] * anomalies for name in DUST_COLUMNS})


def simulate_fleet(
    air: pd.DataFrame, law_name: str, unit_count: int, rng: np.random.Generator, lifetime_days: float = 120
) -> SimulatedFleet:
    """Simulate a fleet with fan schedules, shutdowns, early replacements, fog, sensor spikes and outages."""
    law = DEGRADATION_LAWS[law_name]
    hour_count = len(air)
    true_air = air.interpolate(limit_direction="both")
    true_air["humidity"] = true_air["humidity"].clip(0, 100)
    fog_factor = 1 + 0.012 * (true_air["humidity"].to_numpy() - 85).clip(0)
    airflow_exponent = rng.uniform(1.2, 1.9)
    capacity = MEAN_DUTY * law.compute_load_rate(true_air).mean() * HOURS_PER_DAY * lifetime_days

    frames = []
    cycles = []
    load_rates = {}
    for unit_index in range(unit_count):
        unit = f"U{unit_index:04}"
        dust_factor = simulate_dust_factor(hour_count, rng)
        relative_airflow = simulate_airflow(air.index, rng)
        unit_air = true_air.assign(**{name: true_air[name] * dust_factor for name in DUST_COLUMNS})
        load_rates[unit] = relative_airflow * law.compute_load_rate(unit_air).to_numpy()
        pressure_drop, unit_cycles = _simulate_cycles(np.cumsum(load_rates[unit]), capacity, law, rng)
        cycles += [(unit, *cycle) for cycle in unit_cycles]

        signal = add_noise(pressure_drop * relative_airflow**airflow_exponent * fog_factor, 0.015, rng)
        signal += rng.normal(0, 0.7, hour_count)
        signal *= np.where(rng.random(hour_count) < SPIKE_PROBABILITY, rng.uniform(0, 3, hour_count), 1)
        dust = {name: add_noise(air[name] * dust_factor, 0.1, rng) for name in DUST_COLUMNS}
        airflow = add_noise(RATED_AIRFLOW * relative_airflow, 0.01, rng)
        frame = air.assign(unit=unit, dp=signal, airflow=airflow, **dust)
        outage_mask = _draw_interruption_mask(hour_count, interval_hours=5000, duration_hours=60, rng=rng)
        frames.append(frame[~outage_mask].rename_axis("time").reset_index())
    return SimulatedFleet(
        readings=pd.concat(frames, ignore_index=True),
        cycles=pd.DataFrame(cycles, columns=["unit", "start_hour", "failure_hour", "end_hour"]),
        load_rates=load_rates,
        times=air.index,
    )


def add_noise(values, log_std: float, rng: np.random.Generator):
    """Multiply `values` by log-normal noise."""
    return values * np.exp(rng.normal(0, log_std, len(values)))


def simulate_dust_factor(hour_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the hourly ratio of a unit's dust to the outdoor dust: a constant level times a daily variation."""
    level = rng.uniform(0.7, 1.4)
    daily_factors = np.exp(rng.normal(0, 0.15, hour_count // HOURS_PER_DAY + 1))
    return level * np.repeat(daily_factors, HOURS_PER_DAY)[:hour_count]


def simulate_airflow(times: pd.DatetimeIndex, rng: np.random.Generator) -> np.ndarray:
    """Return the relative airflow of a fan with night and weekend setbacks, a monthly setpoint and shutdowns."""
    night_factor = np.where((times.hour < 6) | (times.hour >= 20), rng.choice([1, 0.7, 0.55]), 1)
    weekend_factor = np.where(times.dayofweek >= 5, rng.choice([1, 0.6, 0]), 1)
    setpoint = np.repeat(rng.uniform(0.85, 1, len(times) // HOURS_PER_MONTH + 1), HOURS_PER_MONTH)[: len(times)]
    shutdown_mask = _draw_interruption_mask(len(times), interval_hours=4000, duration_hours=100, rng=rng)
    return np.where(shutdown_mask, 0, night_factor * weekend_factor * setpoint)


def _simulate_cycles(
    cumulative_load: np.ndarray, capacity: float, law: DegradationLaw, rng: np.random.Generator
) -> tuple[np.ndarray, list[tuple[int, int, int]]]:
    """Return a unit's true pressure drop at rated airflow, and each cycle's start, failure and end hours.

    Each filter has its own capacity, baseline and shape. The first one is already partly used.
    """
    hour_count = len(cumulative_load)
    pressure_drop = np.empty(hour_count)
    cycles = []
    start_hour = 0
    while start_hour < hour_count:
        is_first_cycle = start_hour == 0
        filter_capacity = capacity * np.exp(rng.normal(0, 0.12))
        consumed_fraction = (cumulative_load[start_hour:] - cumulative_load[start_hour]) / filter_capacity
        # Drawn for every cycle, because the published results depend on this sequence of random numbers.
        initial_fraction = rng.uniform(0, 0.7)
        if is_first_cycle:
            consumed_fraction += initial_fraction
        lifetime = np.searchsorted(consumed_fraction, 1)
        if rng.random() < EARLY_REPLACEMENT_PROBABILITY and not is_first_cycle:
            duration = np.searchsorted(consumed_fraction, rng.uniform(0.55, 0.9))
        else:
            duration = lifetime + rng.integers(6, 96)
        duration = min(duration, hour_count - start_hour)

        baseline = BASELINE_PA * np.exp(rng.normal(0, 0.04))
        wear = law.compute_wear(consumed_fraction[:duration], np.exp(rng.normal(0, 0.06)))
        pressure_drop[start_hour : start_hour + duration] = baseline + (LIMIT_PA - baseline) * wear
        failure_hour = start_hour + lifetime if lifetime < duration and not is_first_cycle else NO_FAILURE
        cycles.append((start_hour, failure_hour, start_hour + duration))
        start_hour += duration
    return pressure_drop, cycles


def _draw_interruption_mask(
    hour_count: int, interval_hours: int, duration_hours: int, rng: np.random.Generator
) -> np.ndarray:
    """Return True during random interruptions of about `duration_hours`, one per `interval_hours` on average."""
    mask = np.zeros(hour_count, dtype=bool)
    for start_hour in rng.integers(hour_count, size=hour_count // interval_hours):
        mask[start_hour : start_hour + rng.integers(duration_hours // 5, 2 * duration_hours)] = True
    return mask
