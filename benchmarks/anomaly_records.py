"""Anomaly detection on real process records that had no part in the detector's development, with simulated faults.

Each record is cut into consecutive blocks. A detector is fitted on the start of a block and scores the rest, once as
it is and once for each fault. The records have no labels, so a flag on unmodified rows may be a real process change.

Usage: python benchmarks/anomaly_records.py
"""

import warnings
from itertools import product

import numpy as np
import pandas as pd
from anomaly import BASELINE_ROW_COUNT, DETECTORS, create_detector
from common import print_table, read_shared_csv
from sensor_simulator import FAULTS, add_fault

from mfg_ops.anomaly import AnomalyDetector

# The columns that are not process sensors, by file.
RECORDS = {"gas_turbine": ["year", "CO", "NOX"], "debutanizer": ["butane"]}
TEST_ROW_COUNT = 190
FAULT_START = 90
PERSISTENT_FAULTS = [fault for fault in FAULTS if fault != "spike"]


def score_block(block: pd.DataFrame, detector_name: str, block_index: int) -> dict[str, float]:
    """Return the flagged share of the unmodified test rows, and of the faulty rows for each fault of one sensor."""
    sensors = block.columns.drop("step")
    baseline = block[sensors][:BASELINE_ROW_COUNT]
    block = block.assign(**(block[sensors] - baseline.mean()) / baseline.std())  # A fault's size is in deviations.
    detector = create_detector(detector_name, "step").fit(block[:BASELINE_ROW_COUNT])
    test_rows = block[BASELINE_ROW_COUNT:].reset_index(drop=True)
    result = {"unmodified": np.mean(detector.predict(test_rows) == -1)}
    sensor = sensors[block_index % len(sensors)]
    first_sensors = []
    for fault in PERSISTENT_FAULTS:
        rows = add_fault(test_rows, fault, sensor, FAULT_START, TEST_ROW_COUNT, block_index)
        result[fault] = np.mean(detector.predict(rows)[FAULT_START:] == -1)
        if isinstance(detector, AnomalyDetector):
            events = [event for event in detector.find_events(rows) if event.first_row >= FAULT_START]
            first_sensors += [event.sensors[0].feature for event in events]
    return result | {"events": len(first_sensors), "sensor first": first_sensors.count(sensor)}


def main() -> None:
    warnings.filterwarnings("ignore", module="sklearn.covariance")  # EllipticEnvelope warns about collinear sensors.
    block_length = BASELINE_ROW_COUNT + TEST_ROW_COUNT
    results = []
    for (record_name, other_columns), detector_name in product(RECORDS.items(), DETECTORS):
        rows = read_shared_csv(f"data/{record_name}.csv.gz").drop(columns=other_columns)
        for index in range(len(rows) // block_length):
            block = rows[index * block_length : (index + 1) * block_length]
            results.append(
                {"record": record_name, "detector": detector_name} | score_block(block, detector_name, index)
            )
    groups = pd.DataFrame(results).groupby(["record", "detector"])
    shares = 100 * groups[["unmodified", *PERSISTENT_FAULTS]].mean()
    shares.insert(1, "unmodified, median block", 100 * groups["unmodified"].median())
    print_table("Flagged rows in percent", shares.join(groups[["events", "sensor first"]].sum()), 1)


if __name__ == "__main__":
    main()
