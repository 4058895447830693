"""Simulated filter readings and fitted models that the RUL tests share. Callers must not modify cached results."""

from functools import cache

import numpy as np
import pandas as pd
from factories import START_TIME, make_filter_readings
from scipy.signal import lfilter

from mfg_ops.rul import FilterLifeModel

FINAL_AGES = {"F1": 20, "F2": 50, "F3": 80}
LAST_HOUR = 24 * 400
END_TIME = START_TIME + pd.Timedelta(hours=LAST_HOUR)
COVARIATES = ["dust", "temperature", "humidity"]
DUSTY_LIFETIME_DAYS = 130
CALENDAR_DAYS = 250
CALENDAR_FINAL_AGES = {"F1": 8, "F2": 25, "F3": 45}
# Wear as a function of the consumed fraction of the life.
WEAR_LAWS = {
    "linear": lambda fraction: fraction,
    "exponential": lambda fraction: np.expm1(np.log(5) * fraction) / 4,
    "cubic": lambda fraction: 0.3 * fraction + 0.7 * fraction**3,
}


def create_model(**params):
    """Create a model for the columns of `make_filter_readings`."""
    return FilterLifeModel(**{"limit": 500, "unit": "unit", "time": "at", "signal": "dp"} | params)


def make_hourly_readings():
    """Simulate 400 days of hourly readings of filters that last 100 days. The column `hour` counts the readings."""
    final_ages = {unit: 24 * age for unit, age in FINAL_AGES.items()}
    readings = make_filter_readings(final_ages, days=LAST_HOUR, lifetime_days=24 * 100)
    hours = (readings["at"] - START_TIME).dt.days
    return readings.assign(at=START_TIME + pd.to_timedelta(hours, "h"), hour=hours)


def make_unit_frame(signal, unit="X"):
    """Return the hourly readings of one unit with the given signal."""
    return pd.DataFrame({"unit": unit, "at": pd.date_range(START_TIME, periods=len(signal), freq="h"), "dp": signal})


def make_calendar_readings(law_name, interval_days=60, days=CALENDAR_DAYS):
    """Simulate daily readings of filters that would last 100 days and are replaced every `interval_days`."""
    rng = np.random.default_rng(0)
    day_offsets = np.arange(days + 1)
    frames = []
    for unit, final_age in CALENDAR_FINAL_AGES.items():
        wear = WEAR_LAWS[law_name]((day_offsets - days + final_age) % interval_days / 100)
        signal = 100 + 400 * wear + rng.normal(0, 1, len(wear))
        frames.append(pd.DataFrame({"unit": unit, "at": START_TIME + pd.to_timedelta(day_offsets, "D"), "dp": signal}))
    return pd.concat(frames, ignore_index=True)


@cache
def fit_hourly_model():
    return create_model().fit(make_hourly_readings())


@cache
def make_dusty_readings(unit_count=12, days=730):
    """Simulate filters whose load is proportional to dust, rises with humidity and is independent of temperature."""
    rng = np.random.default_rng(0)
    times = pd.date_range(end=END_TIME, periods=4 * days, freq="6h")

    def draw_autocorrelated_noise():
        return lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], rng.normal(size=len(times)))

    season = np.cos(2 * np.pi * times.day_of_year.to_numpy() / 365)
    temperature = 12 - 10 * season + 3 * draw_autocorrelated_noise()
    humidity = 60 + 10 * draw_autocorrelated_noise()
    outdoor_dust = np.exp(0.15 * season + 0.4 * draw_autocorrelated_noise())
    frames = []
    for unit in range(unit_count):
        dust = outdoor_dust * rng.uniform(0.75, 1.35) * np.exp(0.15 * draw_autocorrelated_noise())
        load = np.cumsum(dust * (1 + (humidity - 60) / 200)) / (4 * DUSTY_LIFETIME_DAYS)
        consumed_fraction = (load - load[-1] + (unit + 1) / (unit_count + 1)) % 1.02
        signal = 100 + 400 * (0.35 * consumed_fraction + 0.65 * consumed_fraction**3)
        signal *= rng.normal(1, 0.008, len(times))
        covariates = {"dust": 35 * dust, "temperature": temperature, "humidity": humidity}
        frames.append(pd.DataFrame({"unit": unit, "at": times, "dp": signal} | covariates))
    return pd.concat(frames, ignore_index=True)


@cache
def fit_dusty_model(method):
    return create_model(environment=COVARIATES, method=method).fit(make_dusty_readings())


def assert_matches_simulation(forecast):
    """Assert that a forecast for the units of `FINAL_AGES` has the true replacement counts and RULs."""
    assert forecast["replacements"].tolist() == [4, 4, 4]
    np.testing.assert_allclose(forecast["rul"], [80, 50, 20], rtol=0.1)
    assert forecast["rul"].between(forecast["lower"], forecast["upper"]).all()
