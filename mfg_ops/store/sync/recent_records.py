"""The partial sync of a scoring run, which compares only a table's recent rows with the source and deletes none.

Every query on the stored rows uses an index, so its cost does not depend on the size of the table.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

from psycopg2.sql import SQL, Composable

from mfg_ops.store.database import Database, compose, join_sql
from mfg_ops.store.repositories import record_indexes
from mfg_ops.store.repositories.records import RecordChanges, Snapshot
from mfg_ops.store.source import SourceTable
from mfg_ops.store.source.table import MIN_DATE, compose_raw_column
from mfg_ops.store.sync.record_comparison import compare_selected_rows
from mfg_ops.store.sync.record_layouts import SensorColumns
from mfg_ops.store.sync.records import RecordSynchronizer

MAX_FULL_COMPARISON_ROWS = 10_000
RECENT_PERIOD = timedelta(hours=6)


@dataclass(frozen=True)
class RecentRows:
    """The rows of a source table that a partial sync compares. `advice` says how to avoid a scan of a large table."""

    table: SourceTable
    advice: str | None = None


def select_recent_rows(
    store: Database,
    source: SourceTable,
    previous: Snapshot,
    time_column: str | None,
    label_delays: Collection[timedelta],
    as_of: datetime,
) -> RecentRows:
    """Restrict `source` to the rows that can be expected to be new or changed since the snapshot `previous`.

    These are the rows with a recent time, those whose label is due after one of `label_delays`, and those with the
    largest keys if the key is increasing. If the source has an index for only the time or only the key, the other
    criterion is omitted, because it would need a scan. A small table, and one with neither, is not restricted.
    """
    if previous.row_count <= MAX_FULL_COMPARISON_ROWS:
        return RecentRows(source)
    conditions: dict[tuple[str, ...], Composable] = {}
    if key_bound := record_indexes.find_recent_key_bound(store, previous, time_column):
        key = join_sql(map(compose_raw_column, previous.key))
        conditions[tuple(previous.key)] = compose("({key}) >= ({bound})", key=key, bound=join_sql(key_bound))
    if time_column:
        time_ranges = _list_time_ranges(store, source, previous, time_column, label_delays, as_of)
        conditions[(time_column,)] = SQL(" OR ").join(
            _compose_time_condition(source, time_column, start, end) for start, end in time_ranges
        )
    if not conditions:
        return RecentRows(source, 'all rows were compared, because the key is not increasing: set the table\'s "time"')

    indexed_conditions = [condition for columns, condition in conditions.items() if source.has_index_on(columns)]
    table = source.filter_rows(SQL(" OR ").join(indexed_conditions or conditions.values()))
    if indexed_conditions:
        return RecentRows(table)
    column_names = ", ".join(list(conditions)[-1])
    return RecentRows(table, f"the source was scanned, which an index on ({column_names}) would avoid")


def _list_time_ranges(
    store: Database,
    source: SourceTable,
    previous: Snapshot,
    time_column: str,
    label_delays: Collection[timedelta],
    as_of: datetime,
) -> list[tuple[datetime, datetime]]:
    """Return the range of the new and recent rows, and for each label delay that of the rows whose labels are due."""
    # The range starts before the newest stored row, and not before `as_of`, because a source can lag by any duration.
    newest_time = record_indexes.find_newest_time(store, previous, time_column) or MIN_DATE
    if not isinstance(newest_time, datetime):
        newest_time = datetime.combine(newest_time, time.min)
    if newest_time.tzinfo is None:
        newest_time = newest_time.replace(tzinfo=ZoneInfo(source.timezone))
    margin = RECENT_PERIOD
    if source.get_type(time_column) == "date":
        margin += timedelta(days=1)
    label_ranges = [(previous.as_of - delay - margin, as_of - delay + margin) for delay in label_delays if delay]
    return [(newest_time - margin, as_of), *label_ranges]


def _compose_time_condition(source: SourceTable, time_column: str, start: datetime, end: datetime) -> Composable:
    return compose(
        "({index_condition} AND {time} BETWEEN {start} AND {end})",
        index_condition=source.compose_index_condition(time_column, start, end),
        time=source.compose_timestamp(time_column),
        start=start,
        end=end,
    )


@dataclass(frozen=True)
class RecentRecordSynchronizer(RecordSynchronizer):
    """Copies the new and changed rows of `source`, which may be restricted to any rows, into a partial snapshot."""

    is_partial = True

    def sync_recent_changes(
        self,
        store: Database,
        previous: Snapshot,
        validate_changes: Callable[[RecordChanges], None],
        update_sensors: Callable[[], list[SensorColumns]],
    ) -> tuple[RecordChanges, int]:
        """Apply the changes since `previous` in one transaction. Return them, and the number of compared rows.

        `source` must have the columns of `previous`, and `update_sensors` must return its window features.
        """
        with store.open_transaction():
            changes, compared_count = compare_selected_rows(store, self, previous)
            validate_changes(changes)
            changes = replace(self, sensors=update_sensors())._update_layout(store, previous, changes)
        return changes, compared_count
