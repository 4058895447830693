"""Simulated air filters, whose pressure drop rises with a weather-dependent dust load."""

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.signal import lfilter

from mfg_ops.preprocessing import FloatArray

CLEAN_PRESSURE_DROP_PA = 80
PRESSURE_DROP_LIMIT_PA = 450
READINGS_PER_DAY = 12
TYPICAL_DUST_UG_M3 = 38
TYPICAL_LIFETIME_DAYS = 130
MEDIAN_CAPACITY = TYPICAL_DUST_UG_M3 * READINGS_PER_DAY * TYPICAL_LIFETIME_DAYS
CAPACITY_LOG_STD = 0.08
REFERENCE_HUMIDITY_PCT = 60
COLDEST_DAY_OF_YEAR = 15
WARMEST_HOUR = 15
# The fraction of its capacity that each unit's filter has consumed at the last reading. The first few are nearly due.
FINAL_CONSUMED_FRACTIONS = (0.98, 0.93, 0.87, 0.62, 0.55, 0.50, 0.44, 0.36, 0.30, 0.22, 0.15, 0.06)


def simulate_filter_readings(rng: Generator, end_time: pd.Timestamp, day_count: int = 730) -> pd.DataFrame:
    """Simulate `day_count` days of readings for air handling units that share the same weather."""
    reading_count = day_count * READINGS_PER_DAY
    times = pd.date_range(end=end_time, periods=reading_count, freq=pd.Timedelta(days=1) / READINGS_PER_DAY)

    def sample_noise(correlation_days: float) -> FloatArray:
        return _sample_autocorrelated_noise(rng, reading_count, correlation_days)

    annual_cycle = np.cos(2 * np.pi * (times.day_of_year.to_numpy() - COLDEST_DAY_OF_YEAR) / 365)
    daily_cycle = np.cos(2 * np.pi * (times.hour.to_numpy() - WARMEST_HOUR) / 24)
    temperature = 12 - 10 * annual_cycle + 4 * daily_cycle + 3 * sample_noise(correlation_days=4)
    humidity = (62 + 8 * annual_cycle - 10 * daily_cycle + 12 * sample_noise(correlation_days=2)).clip(10, 100)
    excess_humidity = humidity - REFERENCE_HUMIDITY_PCT
    outdoor_dust = 35 * np.exp(0.15 * annual_cycle + 0.4 * sample_noise(correlation_days=3))

    unit_frames = []
    for unit_number, final_consumed_fraction in enumerate(FINAL_CONSUMED_FRACTIONS, start=1):
        dust = outdoor_dust * rng.uniform(0.75, 1.35) * np.exp(0.15 * sample_noise(correlation_days=1))
        cumulative_load = np.cumsum(dust * (1 + excess_humidity / 200))
        consumed_fraction = _simulate_consumed_fraction(rng, cumulative_load, final_consumed_fraction)
        wear = 0.35 * consumed_fraction + 0.65 * consumed_fraction**3
        pressure_drop = CLEAN_PRESSURE_DROP_PA + (PRESSURE_DROP_LIMIT_PA - CLEAN_PRESSURE_DROP_PA) * wear
        pressure_drop *= 1 + 0.0004 * excess_humidity + rng.normal(0, 0.008, reading_count)
        columns = {
            "filter_id": f"AHU-{unit_number:02}",
            "measured_at": times,
            "pressure_drop_pa": pressure_drop.round(1),
            "dust_ug_m3": dust.round(1),
            "temperature_c": temperature.round(1),
            "humidity_pct": humidity.round(1),
        }
        unit_frames.append(pd.DataFrame(columns))
    return pd.concat(unit_frames, ignore_index=True)


def _simulate_consumed_fraction(rng: Generator, cumulative_load: FloatArray, final_fraction: float) -> FloatArray:
    """Return the consumed fraction of the installed filter's capacity at each reading.

    Each filter has a random capacity and is replaced when it is full. The filters are indexed backward in time from
    the current one, so that the last value is `final_fraction`.
    """
    total_load = cumulative_load[-1]
    filter_count = 2 * int(total_load / MEDIAN_CAPACITY) + 2  # Twice the expected count covers the whole history.
    capacities = MEDIAN_CAPACITY * np.exp(rng.normal(0, CAPACITY_LOG_STD, filter_count))
    loads_at_installation = total_load + (1 - final_fraction) * capacities[0] - np.cumsum(capacities)
    filter_indices = np.searchsorted(-loads_at_installation, -cumulative_load)
    return (cumulative_load - loads_at_installation[filter_indices]) / capacities[filter_indices]


def _sample_autocorrelated_noise(rng: Generator, sample_count: int, correlation_days: float) -> FloatArray:
    """Sample an AR(1) process with unit variance and a correlation time of `correlation_days`."""
    coefficient = np.exp(-1 / (correlation_days * READINGS_PER_DAY))
    return lfilter([np.sqrt(1 - coefficient**2)], [1, -coefficient], rng.normal(size=sample_count))
