"""The alignment of a replacement log with the falls in the signal."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mfg_ops.preprocessing import FloatArray
from mfg_ops.rul.events.series import MIN_WINDOW_SIZE, WearSeries
from mfg_ops.rul.events.steps import Step

# An entry and a fall are the same replacement if they are within this period, or within MIN_WINDOW_SIZE readings.
MAX_ALIGNMENT_DAYS = 14
# Within this period, two entries are duplicates, and an entry's time takes precedence over that of its fall.
LOG_PRECISION_DAYS = 3


class LogAlignment(NamedTuple):
    """The logged time of each fall that has an entry, by the fall's index, and the times of the other entries."""

    times_by_index: dict[int, float]
    unmatched_times: list[float]


def align_log(
    logged_times: FloatArray, falls: list[Step], series: WearSeries, is_clean: Callable[[Step], bool]
) -> LogAlignment:
    """Match each entry with at most one fall, and each fall with at most one entry.

    Falls to the level of a new filter are matched first, and among them the nearest pairs. An entry that remains is a
    duplicate if it is within `LOG_PRECISION_DAYS` of an earlier entry or of a matched fall.
    """
    precision = LOG_PRECISION_DAYS * series.day_length
    entry_times: list[float] = []
    for time in logged_times.tolist():
        if not entry_times or time - entry_times[-1] > precision:
            entry_times.append(time)

    pairs = []
    for time, entry_index in zip(entry_times, np.searchsorted(series.time, entry_times).tolist(), strict=True):
        for fall in falls:
            distance = abs(series.get_time(fall.index) - time)
            is_adjacent = abs(fall.index - entry_index) <= MIN_WINDOW_SIZE and entry_index < len(series.time)
            if distance <= MAX_ALIGNMENT_DAYS * series.day_length or is_adjacent:
                pairs.append((not is_clean(fall), distance, fall.index, time))

    times_by_index: dict[int, float] = {}
    for _, _, index, time in sorted(pairs):
        if index not in times_by_index and time not in times_by_index.values():
            times_by_index[index] = time
    fall_times = series.time[list(times_by_index)]
    unmatched_times = [
        time
        for time in entry_times
        if time not in times_by_index.values() and not (np.abs(fall_times - time) <= precision).any()
    ]
    return LogAlignment(times_by_index, unmatched_times)
