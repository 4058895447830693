"""The choice of a version's baseline rows, which keeps faults and slow degradation out of them.

The functions take the rows of one mode that the config allows, in time order, and do not use the store.
"""

from collections.abc import Callable
from math import floor, log

import numpy as np

from mfg_ops.anomaly import AnomalyDetector
from mfg_ops.anomaly.events import group_events
from mfg_ops.kinds.anomaly.predictor import score_rows
from mfg_ops.kinds.anomaly.ranges import find_widened_ranges
from mfg_ops.lifecycle.table_rows import TableRows
from mfg_ops.preprocessing import BoolArray, IntArray

MIN_MODE_ROWS = 30
GROWTH_FACTOR = 1.5  # A mode is retrained when its rows have grown by this factor.
TRUSTED_FRACTION = 2 / 3  # This oldest part of a new mode's rows is taken as normal, and is used to check the others.
MAX_LEAD_ROWS = 64  # A fault can begin this many rows, the longest window, before its first flag.

MAX_MODE_CELLS = 4_000_000  # A larger baseline is reduced to evenly spaced blocks of rows.
BLOCK_ROW_COUNT = 2_000
MIN_BLOCK_COUNT = 4


def count_baseline_rows(available_count: int, initial_count: int) -> int:
    """Return how many of a mode's oldest rows to choose from, if its first version had `initial_count`.

    The result grows in steps, so that a few new rows do not change the fingerprint.
    """
    step_count = floor(log(max(available_count / initial_count, 1), GROWTH_FACTOR))
    return floor(initial_count * GROWTH_FACTOR**step_count)


def limit_row_count(row_indices: IntArray, column_count: int) -> IntArray:
    """Return `row_indices`, or evenly spaced blocks of them if they have more than MAX_MODE_CELLS cells."""
    max_block_count = max(MAX_MODE_CELLS // (column_count * BLOCK_ROW_COUNT), MIN_BLOCK_COUNT)
    if len(row_indices) <= max_block_count * BLOCK_ROW_COUNT:
        return row_indices
    block_starts = np.linspace(0, len(row_indices) - BLOCK_ROW_COUNT, max_block_count).astype(int)
    return row_indices[(block_starts[:, None] + np.arange(BLOCK_ROW_COUNT)).ravel()]


def find_normal_rows(reference: AnomalyDetector, rows: TableRows) -> BoolArray:
    """Return the mask of the `rows` that are neither in an event of `reference` nor shortly before one.

    Flagged rows outside events count as normal: a baseline without its false alarms would give too low a limit.
    """
    predictions = score_rows(reference, rows.features, rows.times).reset_index(drop=True)
    is_normal = np.ones(len(rows), dtype=bool)
    for event in group_events(predictions):
        first_index, last_index = np.array([event.first_row, event.last_row])
        # A brief event was abrupt, so the lead is no longer than the event.
        lead_row_count = min(event.row_count - 1, MAX_LEAD_ROWS, reference.history_row_count_, first_index)
        is_normal[first_index - lead_row_count : last_index + 1] = False
    return is_normal


def select_initial_rows(rows: TableRows, fit_detector: Callable[[TableRows], AnomalyDetector]) -> BoolArray:
    """Return the mask of the baseline rows of a mode that no version has a baseline for.

    The newest rows may hold a fault already. They are therefore treated as rows that arrived after a version was
    fitted to the oldest: its events are removed, and all of them are if they would widen its ranges.
    """
    is_trusted = np.arange(len(rows)) < TRUSTED_FRACTION * len(rows)
    reference = fit_detector(rows[is_trusted])
    is_selected = is_trusted | find_normal_rows(reference, rows)
    ranges = fit_detector(rows[is_selected]).compute_detectable_shifts()
    return is_selected if find_widened_ranges(reference.compute_detectable_shifts(), ranges).empty else is_trusted
