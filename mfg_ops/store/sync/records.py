"""Synchronization of a record table: the changes that `record_comparison` finds become a new snapshot.

Window features are columns of the stored rows, but are not part of the row hash. Each sensor reports the keys whose
features changed.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from psycopg2.sql import SQL, Composable

from mfg_ops.store.database import Database, compose, join_sql
from mfg_ops.store.repositories import records
from mfg_ops.store.repositories.records import RecordChanges, Snapshot
from mfg_ops.store.sync import record_layouts
from mfg_ops.store.sync.record_comparison import compare_all_rows, compare_hashes
from mfg_ops.store.sync.record_layouts import SensorColumns
from mfg_ops.store.sync.source_records import SourceRecords

logger = logging.getLogger(__name__)

MAX_KEY_FILTER_SIZE = 100_000  # With more changed keys, all rows are transferred and the store filters them.

# It updates the window features of a table. Its argument is the previous snapshot if `changed_keys` has the source's
# changes since then. If it is None, the result must cover all rows.
type SensorUpdater = Callable[[Snapshot | None], Sequence[SensorColumns]]


@dataclass(frozen=True)
class RecordSynchronizer(SourceRecords):
    """Copies the changes in `source`, up to `as_of`, into a new snapshot of the table `table_name`."""

    sensors: Sequence[SensorColumns] = ()
    is_partial: ClassVar[bool] = False

    def sync_changes(
        self,
        store: Database,
        validate_changes: Callable[[RecordChanges], None],
        update_sensors: SensorUpdater = lambda previous: (),
    ) -> RecordChanges:
        """Apply the source's changes in one transaction, which `validate_changes` can roll back by raising."""
        previous = records.find_latest_snapshot(store, self.table_name)
        if previous and previous.as_of > self.as_of:
            return RecordChanges(previous.row_count)  # The retry of an old run must not undo a newer run.
        with store.open_transaction():
            if previous and self._has_same_source_columns(previous):
                logger.info("Comparing %s with snapshot %d", self.table_name, previous.id)
                changes = compare_all_rows(store, self, previous)
                validate_changes(changes)
                synchronizer = replace(self, sensors=update_sensors(previous))
                if synchronizer._has_same_features(previous):
                    changes = synchronizer._update_layout(store, previous, changes)
                    records.mark_reconciled(store, self.table_name)
                    return changes
                store.execute("DROP TABLE changed_keys")
            return replace(self, sensors=update_sensors(None))._create_layout(store, previous, validate_changes)

    def _has_same_source_columns(self, snapshot: Snapshot) -> bool:
        columns = [item for item in snapshot.columns.items() if item[0] not in snapshot.sensor_columns]
        return columns == list(self.source.columns.items()) and snapshot.key == list(self.key)

    def _has_same_features(self, snapshot: Snapshot) -> bool:
        return snapshot.sensor_columns == self._feature_names and snapshot.columns_per_group == self._columns_per_group

    def _update_layout(self, store: Database, previous: Snapshot, changes: RecordChanges) -> RecordChanges:
        """Apply `changes`, and those of the window features, to the layout of `previous`. Return their sum."""
        for sensor in self.sensors:
            feature_keys = sensor.changed_keys
            if previous.is_partial and not self.is_partial:
                feature_keys = _compose_stale_feature_keys(previous, sensor)
            feature_change_count = store.execute(
                """SET LOCAL jit = off;
                   INSERT INTO changed_keys SELECT key, true, ctid {from_clause}
                   AND key IN ({feature_keys} EXCEPT SELECT key FROM changed_keys)""",
                from_clause=previous.from_clause,
                feature_keys=feature_keys,
            )
            changes = replace(changes, changed_count=changes.changed_count + feature_change_count)
        if changes != RecordChanges(previous.row_count) or previous.units != self.source.units:
            self._apply_changes(store, self._create_snapshot(store, changes.row_count, previous.layout_id), changes)
        return changes

    def _create_layout(
        self, store: Database, previous: Snapshot | None, validate_changes: Callable[[RecordChanges], None]
    ) -> RecordChanges:
        """Create the table for a new layout, and copy all source rows into it."""
        logger.info("Copying all rows of %s into a new layout", self.table_name)
        snapshot = self._create_snapshot(store, row_count=0, layout_id=None)
        record_layouts.create_layout_table(store, snapshot)
        if self.sensors:
            hash_table = record_layouts.INCOMING_ROWS
            record_layouts.copy_incoming_rows(store, self, snapshot, self.from_clause)
            self.require_unique_keys(store, hash_table)
            record_layouts.insert_incoming_rows(store, snapshot, self.sensors, SQL("true"))
            store.execute("ANALYZE {table} (added_in, removed_in, key)", table=snapshot.table)
        else:
            hash_table = snapshot.table
            row_query = record_layouts.compose_row_query(self, snapshot, self.from_clause)
            store.stream_copy(snapshot.table, self.source.database, row_query, freeze=True)
            store.execute("ANALYZE {table} (added_in, removed_in, key)", table=snapshot.table)
            self.require_unique_keys(store, hash_table)
        if previous:
            changes = compare_hashes(store, hash_table, previous)
        else:
            row_count = store.fetch_value("SELECT count(*) FROM {table}", table=hash_table)
            changes = RecordChanges(row_count, new_count=row_count)
        validate_changes(changes)
        store.execute(
            "UPDATE snapshots SET row_count = {count} WHERE id = {id}", count=changes.row_count, id=snapshot.id
        )
        return changes

    def _apply_changes(self, store: Database, snapshot: Snapshot, changes: RecordChanges) -> None:
        """Mark the stored versions of `changed_keys` as removed in `snapshot`, and insert the source's versions."""
        incoming_count = changes.new_count + changes.changed_count
        logger.info("Copying %d new and changed rows of %s", incoming_count, self.table_name)
        from_clause = self.from_clause
        if incoming_count <= MAX_KEY_FILTER_SIZE:
            keys = store.fetch_value(
                "SELECT coalesce(array_agg(key), '{{}}')::text FROM changed_keys WHERE is_in_source"
            )
            from_clause = compose(
                "{from_clause} AND {key} = ANY({keys}::text[])",
                from_clause=from_clause,
                key=self.key_expression,
                keys=keys,
            )
        record_layouts.copy_incoming_rows(store, self, snapshot, from_clause)
        store.execute(
            "UPDATE {table} SET removed_in = {id} WHERE ctid IN (SELECT stored_ctid FROM changed_keys)",
            table=snapshot.table,
            id=snapshot.id,
        )
        is_changed = SQL("snapshot_row.key IN (SELECT key FROM changed_keys)")
        record_layouts.insert_incoming_rows(store, snapshot, self.sensors, is_changed)

    def _create_snapshot(self, store: Database, row_count: int, layout_id: int | None) -> Snapshot:
        return records.create_snapshot(
            store,
            self.table_name,
            self.as_of,
            columns=self._columns,
            key=self.key,
            row_count=row_count,
            layout_id=layout_id,
            columns_per_group=self._columns_per_group,
            units=self.source.units,
            sensor_columns=self._feature_names,
            is_partial=self.is_partial,
        )

    @property
    def _feature_names(self) -> list[str]:
        return [name for sensor in self.sensors for name in sensor.values]

    @property
    def _columns(self) -> dict[str, str]:
        """The SQL type of each stored column."""
        return self.source.columns | dict.fromkeys(self._feature_names, "double precision")

    @property
    def _columns_per_group(self) -> int:
        return record_layouts.choose_group_size(self._columns.values())


def _compose_stale_feature_keys(previous: Snapshot, sensor: SensorColumns) -> Composable:
    """Return a query for the keys among `sensor.checked_keys` whose stored features differ from their summaries.

    A partial sync can update a summary without rewriting the older rows that have the same window.
    """
    return compose(
        """SELECT snapshot_row.key FROM (SELECT * {from_clause} AND key IN ({checked_keys})) AS snapshot_row {join}
           WHERE ARRAY[{stored_values}]::float8[] IS DISTINCT FROM ARRAY[{values}]::float8[]""",
        from_clause=previous.from_clause,
        checked_keys=sensor.checked_keys,
        join=sensor.join,
        stored_values=join_sql(map(previous.compose_column, sensor.values)),
        values=join_sql(sensor.values.values()),
    )
