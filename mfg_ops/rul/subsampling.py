"""The selection of training units from a large fleet."""

from collections.abc import Iterable

from mfg_ops.rul.readings import UnitReadings

# A larger fleet is subsampled by unit for training. The reading limit applies only above MIN_TRAINING_UNITS units.
MAX_TRAINING_READINGS = 1_000_000
MAX_TRAINING_UNITS = 300
MIN_TRAINING_UNITS = 8


def subsample_units(fleet: Iterable[UnitReadings]) -> list[UnitReadings]:
    """Return every n-th non-empty unit, doubling n whenever the selection exceeds the training limits.

    `fleet` is consumed in one pass, so the units that are not selected are never in memory together.
    """
    selected_units: list[UnitReadings] = []
    stride = 1
    for index, readings in enumerate(readings for readings in fleet if len(readings.time)):
        if index % stride == 0:
            selected_units.append(readings)
        reading_count = sum(len(selected.time) for selected in selected_units)
        has_too_many_readings = len(selected_units) > MIN_TRAINING_UNITS and reading_count > MAX_TRAINING_READINGS
        if has_too_many_readings or len(selected_units) > MAX_TRAINING_UNITS:
            selected_units = selected_units[::2]
            stride *= 2
    return selected_units
