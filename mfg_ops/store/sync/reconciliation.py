"""Selection of the time ranges that a sync of readings compares with the source.

A short history is compared in full. For a long history, every run compares the recent days, and each nightly run also
compares one of RECONCILIATION_CYCLE_LENGTH interleaved parts of the older days. The cost of an hourly run therefore
does not grow with the history, and a correction to an old reading is found within one cycle.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from mfg_ops.enums import DagName
from mfg_ops.store.source.readings import ALL_TIME, TimeRange
from mfg_ops.store.source.table import UNIX_EPOCH
from mfg_ops.store.sync.readings import SyncState

MAX_FULL_COMPARISON_READINGS = {DagName.MONITORING: 200_000, DagName.NIGHTLY: 1_000_000}
RECENT_PERIOD = timedelta(days=3)
RECONCILIATION_WINDOW = timedelta(days=14)
RECONCILIATION_CYCLE_LENGTH = 7  # Each nightly run compares every seventh window.
ONE_DAY = timedelta(days=1)


@dataclass(frozen=True)
class ComparisonScope:
    """The time ranges to compare, and their description for the step's message."""

    time_ranges: list[TimeRange]
    description: str

    @property
    def is_full(self) -> bool:
        """Whether the scope is the entire history."""
        return self.time_ranges == [ALL_TIME]


FULL_SCOPE = ComparisonScope([ALL_TIME], "all")


def select_comparison_scope(
    state: SyncState | None, source_config_hash: str, as_of: datetime, dag_name: DagName
) -> ComparisonScope:
    """Return the scope for a run of `dag_name`. The first sync, and the first after a config change, is full."""
    if state is None or state.source_config_hash != source_config_hash:
        return FULL_SCOPE
    if state.reading_count <= MAX_FULL_COMPARISON_READINGS[dag_name]:
        return FULL_SCOPE

    recent_start = _floor_time(min(state.as_of, as_of) - RECENT_PERIOD, ONE_DAY)
    recent_range = TimeRange(recent_start, _floor_time(as_of, ONE_DAY) + ONE_DAY)
    description = f"since {recent_start:%Y-%m-%d}"
    if dag_name != DagName.NIGHTLY:
        return ComparisonScope([recent_range], description)

    history_start = min(_floor_time(state.first_time or recent_start, RECONCILIATION_WINDOW), recent_start)
    backfill_range = TimeRange(ALL_TIME.start, history_start)
    part_index = state.reconciliation_count % RECONCILIATION_CYCLE_LENGTH
    windows = _list_windows(history_start, recent_start, part_index)
    description += f", and part {part_index + 1} of {RECONCILIATION_CYCLE_LENGTH} of the older readings"
    return ComparisonScope([backfill_range, *windows, recent_range], description)


def _list_windows(start: datetime, end: datetime, part_index: int) -> list[TimeRange]:
    """Return the windows from `start` to `end` that belong to the part `part_index`.

    Windows are numbered from UNIX_EPOCH, so a window stays in its part when `start` changes.
    """
    windows = []
    window_start = start
    while window_start <= end:
        window_number = (window_start - UNIX_EPOCH) // RECONCILIATION_WINDOW
        if window_number % RECONCILIATION_CYCLE_LENGTH == part_index:
            windows.append(TimeRange(window_start, min(window_start + RECONCILIATION_WINDOW, end)))
        window_start += RECONCILIATION_WINDOW
    return windows


def _floor_time(time: datetime, interval: timedelta) -> datetime:
    return UNIX_EPOCH + (time - UNIX_EPOCH) // interval * interval
