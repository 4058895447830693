"""A simulated air compressor with two faults. The values are plausible, but describe no real machine."""

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.signal import lfilter

SAMPLING_INTERVAL = pd.Timedelta(minutes=15)
ROWS_PER_DAY = 96
LOAD_AUTOCORRELATION = 0.8

FROZEN_ROWS = slice(-9 * ROWS_PER_DAY, -8 * ROWS_PER_DAY)
BEARING_FAULT_ROW_COUNT = 2 * ROWS_PER_DAY
FINAL_BEARING_RISE_C = 6
FINAL_VIBRATION_RISE_MM_S = 0.8


def simulate_compressor_samples(rng: Generator, end_time: pd.Timestamp, day_count: int = 30) -> pd.DataFrame:
    """Simulate six sensors that follow the load and the room temperature.

    The flow meter was frozen for a day, nine days before `end_time`. A bearing has been heating up and vibrating for
    the last two days, but its readings are still about those of a healthy bearing at high load.
    """
    row_count = day_count * ROWS_PER_DAY
    times = pd.date_range(end=end_time, periods=row_count, freq=SAMPLING_INTERVAL)
    daily_cycle = np.sin(2 * np.pi * np.arange(row_count) / ROWS_PER_DAY)
    load_noise = lfilter([1], [1, -LOAD_AUTOCORRELATION], rng.normal(0, 0.04, row_count))
    load = 0.7 + 0.1 * daily_cycle + load_noise
    room_temperature = 21 + 2 * daily_cycle + rng.normal(0, 0.3, row_count)
    damage = np.zeros(row_count)
    damage[-BEARING_FAULT_ROW_COUNT:] = np.linspace(0, 1, BEARING_FAULT_ROW_COUNT)
    flow = 900 * load + rng.normal(0, 12, row_count)
    flow[FROZEN_ROWS] = flow[FROZEN_ROWS.start]
    bearing_temperature = 30 + room_temperature + 25 * load + FINAL_BEARING_RISE_C * damage
    sensors = pd.DataFrame(
        {
            "flow_m3_h": flow,
            "power_kw": 15 + 95 * load + rng.normal(0, 1.2, row_count),
            "outlet_pressure_bar": 7.6 - 0.5 * load + rng.normal(0, 0.03, row_count),
            "room_temperature_c": room_temperature,
            "bearing_temperature_c": bearing_temperature + rng.normal(0, 0.6, row_count),
            "vibration_mm_s": 1.4 + 1.5 * load + FINAL_VIBRATION_RISE_MM_S * damage + rng.normal(0, 0.1, row_count),
        }
    )
    identifiers = pd.DataFrame({"sample_id": range(1, row_count + 1), "measured_at": times})
    return identifiers.join(sensors.round(2))
