"""The files of the simulated plant: its plant.yaml, and one CSV file for each table."""

from collections.abc import Callable
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd

from mfg_ops.demo.compressor import simulate_compressor_samples
from mfg_ops.demo.filters import simulate_filter_readings
from mfg_ops.demo.records import simulate_cement_lab, simulate_molding_cycles, simulate_plate_inspections

DEMO_CONFIG_PATH = Path(__file__).with_name("plant.yaml")
# A table's index in this mapping is part of its random seed.
TABLE_SIMULATORS: dict[str, Callable[[np.random.Generator, pd.Timestamp], pd.DataFrame]] = {
    "cement_lab": simulate_cement_lab,
    "plate_inspections": simulate_plate_inspections,
    "moulding_cycles": simulate_molding_cycles,
    "filter_readings": simulate_filter_readings,
    "compressor_samples": simulate_compressor_samples,
}


def write_tables(output_directory: Path, end_time: datetime, seed: int = 0) -> list[Path]:
    """Write each simulated table to `<table name>.csv`, and return the paths.

    The last row of each table is at `end_time`, rounded down to the hour. Times are written in UTC without an offset.
    """
    last_hour = pd.Timestamp(end_time).tz_convert("UTC").tz_localize(None).floor("h")
    csv_paths = []
    for table_index, (table_name, simulate_table) in enumerate(TABLE_SIMULATORS.items()):
        frame = simulate_table(np.random.default_rng((seed, table_index)), last_hour)
        csv_path = output_directory / f"{table_name}.csv"
        frame.to_csv(csv_path, index=False)
        csv_paths.append(csv_path)
    return csv_paths
