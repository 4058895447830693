"""Simulated plants with leaks, sensor faults, imperfect logs, cleanings, shutdowns and tags stored on change."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pandas as pd
from fleets import HOURS_PER_DAY, HOURS_PER_YEAR, LIMIT_PA
from plants import PlantScenario, ReplacementPolicy, SimulatedUnit, measure_plant, simulate_plant

FAULTS_PER_UNIT_YEAR = 1
FAULT_DAYS = (7, 30)
# A fault starts at least this long after the previous one has ended, and before the filter's replacement.
FAULT_MARGIN_DAYS = 5
LEAK_PRESSURE_FRACTIONS = (0.3, 0.7)
# A leaking filter keeps up to this fraction of its later pressure rise.
MAX_LEAK_LOADING_FRACTION = 0.3
OFFSET_FRACTIONS = (0.25, 0.6)
FROZEN_NOISE_PA = 0.5
UNIT_FACTORS = (1 / 249.1, 1 / 1000, 1 / 100, 1 / 9.807, 10)
LOG_ERROR_DAYS = 10
MISSING_ENTRY_PROBABILITY = 0.1


@dataclass(frozen=True)
class Fault:
    """A leak or a sensor fault of one unit, from `start_hour` to just before `end_hour`."""

    unit: str
    kind: str
    start_hour: int
    end_hour: int


@dataclass
class EventPlant:
    """The inputs that a model gets, and the truth.

    `log` and `cleanings` have the columns `unit` and `time`. The log also has `entered_at`, when an entry appears.
    """

    scenario: PlantScenario
    units: list[SimulatedUnit]
    readings: pd.DataFrame
    has_airflow: bool = True
    log: pd.DataFrame | None = None
    cleanings: pd.DataFrame | None = None
    unit_limits: dict[str, float] | None = None
    faults: list[Fault] = field(default_factory=list)


type PlantBuilder = Callable[[PlantScenario, np.random.Generator], EventPlant]


def build_plain_plant(scenario, rng, policy=ReplacementPolicy.RUN_TO_LIMIT, modify_airflow=None) -> EventPlant:
    scenario = replace(scenario, policy=policy)
    units = simulate_plant(scenario, rng, modify_airflow)
    return EventPlant(scenario, units, measure_plant(units, scenario, rng))


def build_leak_plant(scenario, rng, has_log: bool) -> EventPlant:
    """Tear filters at random ages. A torn filter stays until the date on which it would have been replaced."""
    units = simulate_plant(scenario, rng)
    faults = []
    for unit in units:
        for fault in _draw_faults(unit, scenario, ["leak"], rng, lasts_to_replacement=True):
            pressure = unit.pressure_drop[fault.start_hour : fault.end_hour]
            loading = rng.uniform(0, MAX_LEAK_LOADING_FRACTION) * (pressure - pressure[0])
            pressure[:] = rng.uniform(*LEAK_PRESSURE_FRACTIONS) * pressure[0] + loading
            faults.append(fault)
    log = _build_log(units, rng, max_error_days=0) if has_log else None
    return EventPlant(scenario, units, measure_plant(units, scenario, rng), log=log, faults=faults)


def build_sensor_fault_plant(scenario, rng, kinds: list[str]) -> EventPlant:
    """Corrupt the readings for one to four weeks at a time. A fault can span a replacement."""
    plant = build_plain_plant(scenario, rng)
    readings = plant.readings
    hours = _get_hours(readings, plant.units[0])
    signal = readings["dp"].to_numpy(copy=True)
    for unit in plant.units:
        for fault in _draw_faults(unit, scenario, kinds, rng):
            rows = np.flatnonzero(
                (readings["unit"] == unit.name) & (hours >= fault.start_hour) & (hours < fault.end_hour)
            )
            offset = rng.choice([-1, 1]) * rng.uniform(*OFFSET_FRACTIONS) * unit.pressure_drop[fault.start_hour]
            noise = rng.normal(0, FROZEN_NOISE_PA, len(rows))
            signal[rows] = {
                "zero": rng.choice([0, 1]) * noise,
                "frozen": signal[rows[0] - 1],
                "frozen with noise": signal[rows[0] - 1] + noise,
                "offset": signal[rows] + offset,
                "unit change": signal[rows] * rng.choice(UNIT_FACTORS),
            }[fault.kind]
            plant.faults.append(fault)
    readings["dp"] = signal
    return plant


def build_imperfect_log_plant(scenario, rng) -> EventPlant:
    """Date each log entry up to `LOG_ERROR_DAYS` early or late, and omit some entries."""
    plant = build_plain_plant(scenario, rng)
    log = _build_log(plant.units, rng, LOG_ERROR_DAYS)
    plant.log = log[rng.random(len(log)) > MISSING_ENTRY_PROBABILITY]
    return plant


def build_shutdown_plant(scenario, rng) -> EventPlant:
    """Stop all fans for one to three weeks, once a year."""
    year_starts = np.arange(0, scenario.day_count * HOURS_PER_DAY, HOURS_PER_YEAR)
    start_hours = year_starts + rng.integers(HOURS_PER_YEAR, size=len(year_starts))
    end_hours = start_hours + HOURS_PER_DAY * rng.integers(7, 22, len(year_starts))

    def stop_fan(unit_index, airflow):
        airflow = airflow.copy()
        for start_hour, end_hour in zip(start_hours, end_hours, strict=True):
            airflow[start_hour:end_hour] = 0
        return airflow

    return build_plain_plant(scenario, rng, modify_airflow=stop_fan)


def build_slowdown_plant(scenario, rng) -> EventPlant:
    """Omit the airflow column, and slow or stop each fan for 12 to 48 hours about once a month.

    Fans with a schedule also have night and weekend setbacks. Their setpoint is constant, because without an airflow
    column a lasting change of setpoint also changes the limit.
    """
    has_schedule = scenario.has_fan_schedule
    start_time = pd.Timestamp(0)

    def slow_fan(unit_index, airflow):
        times = pd.date_range(start_time, periods=len(airflow), freq="h")
        if has_schedule:
            airflow = airflow * np.where((times.hour < 6) | (times.hour >= 20), rng.choice([1, 0.7, 0.55]), 1)
            airflow *= np.where(times.dayofweek >= 5, rng.choice([1, 0.6, 0]), 1)
        airflow = airflow.copy()
        for start_hour in rng.integers(len(airflow), size=len(airflow) // (30 * HOURS_PER_DAY)):
            airflow[start_hour : start_hour + rng.integers(12, 49)] *= rng.choice([0, 0.5, 0.6, 0.75])
        return airflow

    plant = build_plain_plant(replace(scenario, has_fan_schedule=False), rng, modify_airflow=slow_fan)
    plant.has_airflow = False
    return plant


def build_cleaning_plant(scenario, rng, has_table: bool, is_on_demand: bool) -> EventPlant:
    """Add a dust cake that a timer or a pressure trigger removes. The life ends when the peaks reach the limit.

    The cake grows with the air volume. The residual pressure drop follows the plant's law.
    """
    interval_hours = int(rng.choice([hours for hours in (24, 72, 168) if hours >= 6 * min(scenario.sampling_hours, 6)]))
    scenario = replace(scenario, sampling_hours=min(scenario.sampling_hours, 6))
    units = simulate_plant(scenario, rng)
    # On demand, the shortest possible interval is a third of the timer's.
    min_interval_hours = interval_hours // 3 if is_on_demand else interval_hours
    cake_rate = rng.uniform(0.25, 0.45) * (LIMIT_PA - scenario.baseline_pa) / min(interval_hours, 120)
    trigger = 0.8 * LIMIT_PA if is_on_demand else 0
    entries = []
    for unit in units:
        hour_count = scenario.day_count * HOURS_PER_DAY
        air_volume = np.cumulative_sum(unit.relative_airflow, include_initial=True)
        final_cake = cake_rate * np.quantile(air_volume[min_interval_hours:] - air_volume[:-min_interval_hours], 0.75)
        scale = 1 - final_cake / (LIMIT_PA - scenario.baseline_pa)
        pressure = scenario.baseline_pa + scale * (unit.pressure_drop - scenario.baseline_pa)
        replacement_hours = set(unit.replacement_hours.tolist())
        cleaned_hour = 0
        for hour in range(hour_count):
            cake = cake_rate * (air_volume[hour] - air_volume[cleaned_hour])
            is_due = hour - cleaned_hour >= min_interval_hours and pressure[hour] + cake >= trigger
            if is_due or hour in replacement_hours:
                cleaned_hour = hour
                cake = 0
            if is_due and hour not in replacement_hours:
                entries.append((unit.name, unit.air.index[hour]))
            pressure[hour] += cake
        unit.pressure_drop = pressure
    cleanings = pd.DataFrame(entries, columns=["unit", "time"]) if has_table else None
    return EventPlant(scenario, units, measure_plant(units, scenario, rng), cleanings=cleanings)


def build_deadband_plant(scenario, rng) -> EventPlant:
    """Store a row only when the hourly signal has changed by the deadband."""
    plant = build_plain_plant(replace(scenario, sampling_hours=1, noise_std=min(scenario.noise_std, 0.015)), rng)
    deadband = rng.choice([5, 10, 20])
    is_stored = []
    for _, signal in plant.readings.groupby("unit", sort=False)["dp"]:
        stored_value = np.inf
        for value in signal:
            is_stored.append(abs(value - stored_value) >= deadband)
            stored_value = value if is_stored[-1] else stored_value
    plant.readings = plant.readings[is_stored]
    return plant


def build_unit_limit_plant(scenario, rng) -> EventPlant:
    """Give half of the units a lower limit, which changes their true RUL but not when they are replaced."""
    plant = build_plain_plant(scenario, rng)
    plant.unit_limits = {unit.name: rng.uniform(0.7, 0.9) * LIMIT_PA for unit in plant.units[::2]}
    for unit in plant.units[::2]:
        for hours in np.split(np.arange(len(unit.true_rul)), unit.replacement_hours):
            crossing_hours = hours[unit.pressure_drop[hours] >= plant.unit_limits[unit.name]]
            unit.true_rul[hours] = (
                (crossing_hours[0] - hours).clip(0) / HOURS_PER_DAY if len(crossing_hours) else np.nan
            )
    return plant


def _get_hours(readings: pd.DataFrame, unit: SimulatedUnit) -> np.ndarray:
    return ((readings["time"] - unit.air.index[0]) // pd.Timedelta(hours=1)).to_numpy()


def _draw_faults(unit, scenario, kinds, rng, lasts_to_replacement=False) -> list[Fault]:
    """Draw faults that do not overlap, and that start while the fan runs and is about to be sampled."""
    hour_count = scenario.day_count * HOURS_PER_DAY
    margin = FAULT_MARGIN_DAYS * HOURS_PER_DAY
    running_hours = np.flatnonzero(unit.relative_airflow[: hour_count - margin] > 0)
    start_hours = rng.choice(running_hours[running_hours > margin], FAULTS_PER_UNIT_YEAR * hour_count // HOURS_PER_YEAR)
    faults = []
    for start_hour in np.sort(start_hours).tolist():
        replacement_hour = int(min(unit.replacement_hours[unit.replacement_hours > start_hour], default=hour_count))
        if replacement_hour - start_hour < margin or (faults and start_hour < faults[-1].end_hour + margin):
            continue
        end_hour = (
            replacement_hour if lasts_to_replacement else start_hour + int(HOURS_PER_DAY * rng.uniform(*FAULT_DAYS))
        )
        faults.append(Fault(unit.name, str(rng.choice(kinds)), start_hour, end_hour))
    return faults


def _build_log(units, rng, max_error_days: float) -> pd.DataFrame:
    """Return a log of dates without a time of day. An entry appears on its date, but not before that day's work."""
    log = pd.DataFrame(
        [(unit.name, time) for unit in units for time in unit.air.index[unit.replacement_hours]],
        columns=["unit", "replaced_at"],
    )
    dates = (log["replaced_at"] + pd.to_timedelta(rng.uniform(-1, 1, len(log)) * max_error_days, "D")).dt.floor("D")
    return log.assign(time=dates, entered_at=dates.mask(dates == log["replaced_at"].dt.floor("D"), log["replaced_at"]))


SCENARIOS: dict[str, PlantBuilder] = {
    "no event": build_plain_plant,
    "calendar": partial(build_plain_plant, policy=ReplacementPolicy.CALENDAR),
    "new plant": partial(build_plain_plant, policy=ReplacementPolicy.NEW_PLANT),
    "leak, with log": partial(build_leak_plant, has_log=True),
    "leak, no log": partial(build_leak_plant, has_log=False),
    "zero or unit change": partial(build_sensor_fault_plant, kinds=["zero", "unit change"]),
    "frozen": partial(build_sensor_fault_plant, kinds=["frozen", "frozen with noise"]),
    "offset": partial(build_sensor_fault_plant, kinds=["offset"]),
    "imperfect log": build_imperfect_log_plant,
    "shutdown": build_shutdown_plant,
    "slowdown, no airflow": build_slowdown_plant,
    "timer cleaning": partial(build_cleaning_plant, has_table=False, is_on_demand=False),
    "timer cleaning, table": partial(build_cleaning_plant, has_table=True, is_on_demand=False),
    "cleaning on demand": partial(build_cleaning_plant, has_table=False, is_on_demand=True),
    "deadband": build_deadband_plant,
    "unit limits": build_unit_limit_plant,
}
