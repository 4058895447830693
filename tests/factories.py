"""Factories for the simulated data that tests use."""

import numpy as np
import pandas as pd

START_TIME = pd.Timestamp("2025-01-01")


def format_day_offset(day_count):
    """Return the ISO timestamp `day_count` days after `START_TIME`."""
    return (START_TIME + pd.Timedelta(days=day_count)).isoformat()


def make_parts_frame(row_count=240, seed=0, missing_fraction=0.0):
    """Simulate inspected parts. About 20% are labeled "bad": those with both high heat and high speed."""
    rng = np.random.default_rng(seed)
    heat, speed = rng.normal(size=(2, row_count))
    features = pd.DataFrame(
        {
            "heat": (200 + 10 * heat).round(2),
            "speed": (50 + 5 * speed).round(2),
            "power": (900 + 40 * heat + 30 * speed + rng.normal(0, 5, row_count)).round(),
            "line": rng.choice(["north", "south"], row_count),
        }
    )
    features = features.mask(rng.random(features.shape) < missing_fraction)
    is_defective = heat + speed + rng.normal(0, 0.2, row_count) > 1.2
    return features.assign(id=np.arange(row_count) + row_count * seed, result=np.where(is_defective, "bad", "good"))


def make_sample_frame(row_count, end_day, seed):
    """Simulate lab samples at intervals of six hours. `strength` depends on two sensors, and drifts."""
    rng = np.random.default_rng(seed)
    heat, speed, noise = rng.normal(size=(3, row_count))
    times = pd.date_range(end=format_day_offset(end_day), periods=row_count, freq="6h")
    strength = 40 + 2 * heat - speed + np.linspace(0, 1, row_count) + 0.3 * noise
    frame = pd.DataFrame({"heat": 200 + 10 * heat, "speed": 50 + 5 * speed, "strength": strength}).round(2)
    return frame.assign(id=np.arange(row_count), time=times)


def make_filter_readings(final_ages, days=400, lifetime_days=100, seed=0):
    """Simulate daily readings of filters whose pressure drop rises from 100 to 500 Pa in `lifetime_days`.

    `final_ages` maps each unit to the age of its filter, in days, at the last reading.
    """
    rng = np.random.default_rng(seed)
    day_offsets = np.arange(days + 1)
    times = START_TIME + pd.to_timedelta(day_offsets, "D")
    frames = []
    for unit, final_age in final_ages.items():
        consumed_fraction = (day_offsets - days + final_age) % lifetime_days / (lifetime_days - 1)
        pressure_drop = 100 + 400 * (0.3 * consumed_fraction + 0.7 * consumed_fraction**3)
        pressure_drop += rng.normal(0, 1, len(day_offsets))
        frames.append(pd.DataFrame({"unit": unit, "at": times, "dp": pressure_drop.round(1)}))
    return pd.concat(frames, ignore_index=True)
