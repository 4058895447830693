"""Synchronization of a filter group's readings, by comparing a checksum for each unit and day with the source's.

Readings that the source has aged out are kept, because the RUL model is fitted on them. So are readings after the
run's `as_of`, which a later run has synced. No reading is destroyed: deleted and superseded readings are moved to
`deleted_readings`.

A sync uses these temporary tables, and the two that `reading_deletions` creates:

- `source_days`, `stored_days`: the checksum and reading count of each compared unit and day, in each database.
- `changed_days`: the days that differ. `reading_deletions` sets their `action`.
- `incoming_readings`: the source's readings of those days. The stored readings that must be kept are added to it, and
  it then replaces the days.
- `stored_readings`: the store's readings of those days.
- `missing_readings`: the rows of `stored_readings` that the source lacks.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from psycopg2.sql import SQL, Composable

from mfg_ops.store.database import Database, compose
from mfg_ops.store.repositories.readings import (
    HISTORY_REVISION_AGE,
    compose_day_readings,
    quarantine_isolated_days,
)
from mfg_ops.store.source.readings import ALL_TIME, ReadingSource, TimeRange
from mfg_ops.store.sync.reading_days import replace_changed_days
from mfg_ops.store.sync.reading_deletions import classify_missing_readings, defer_suspect_deletions

logger = logging.getLogger(__name__)

# With more changed days, all readings in their time range are transferred and the store filters them.
MAX_DAY_FILTER_SIZE = 50_000


@dataclass(frozen=True)
class SyncState:
    """What the store records about a filter group's past syncs."""

    source_config_hash: str  # A digest of the config keys that determine which readings the source query returns.
    as_of: datetime
    first_time: datetime | None
    reading_count: int
    reconciliation_count: int  # The number of nightly syncs so far.


@dataclass(frozen=True)
class ReadingChanges:
    """The counts of one sync. All but `changed_day_count` and `new_unit_count` are numbers of readings."""

    compared_count: int
    unparseable_count: int
    changed_day_count: int  # Pairs of a unit and a day.
    copied_count: int
    new_unit_count: int
    deleted_count: int
    deferred_counts: dict[str, int]  # By unit, the missing readings that are kept until the user confirms their loss.


def find_sync_state(store: Database, group_name: str) -> SyncState | None:
    """Return the group's sync state, or None if it has never been synced."""
    row = store.fetch_one(
        """SELECT source_config_hash, as_of, first_time, reading_count, reconciliation_count
           FROM reading_sync_states WHERE "group" = {group_name}""",
        group_name=group_name,
    )
    return SyncState(**row._asdict()) if row else None


@dataclass(frozen=True)
class ReadingSynchronizer:
    """Copies the changes in `source` into the stored readings of the filter group `group_name`."""

    store: Database
    group_name: str
    source: ReadingSource
    source_config_hash: str
    confirmed: bool = False  # Whether the user has accepted a loss that `defer_suspect_deletions` would defer.

    def sync_changes(
        self, time_ranges: Sequence[TimeRange], validate_counts: Callable[[int, int], None], *, is_reconciliation: bool
    ) -> ReadingChanges:
        """Synchronize the days in `time_ranges`, in one transaction.

        `validate_counts` receives the numbers of compared and of unparseable readings, and can roll the transaction
        back by raising. `is_reconciliation` increments `SyncState.reconciliation_count`.
        """
        store = self.store
        previous_state = find_sync_state(store, self.group_name)
        has_config_changed = previous_state is not None and previous_state.source_config_hash != self.source_config_hash
        with store.open_transaction():
            source_start = self.source.table.fetch_earliest_time(self.source.group.time)
            self._compare_checksums(time_ranges, source_start)
            counts = self._count_changes()
            validate_counts(counts["compared_count"], counts["unparseable_count"])
            deferred_counts: dict[str, int] = {}
            deleted_count = 0
            net_added_count = 0
            if counts["changed_day_count"]:
                logger.info("Copying %d readings of %s", counts["copied_count"], self.group_name)
                self._copy_changed_days(time_ranges)
                self._expand_stored_days()
                self._archive_superseded_readings()
                self._find_missing_readings()
                is_full_comparison = list(time_ranges) == [ALL_TIME]
                classify_missing_readings(store, self.group_name, self.source, source_start, is_full_comparison)
                if not self.confirmed:
                    deferred_counts = defer_suspect_deletions(store, self.source, has_config_changed)
                deleted_count = self._apply_actions()
                history_end = date.min  # The first sync has no revision to increment.
                if previous_state:
                    history_end = (max(previous_state.as_of, self.source.as_of) - HISTORY_REVISION_AGE).date()
                net_added_count = replace_changed_days(store, self.group_name, self.source.group, history_end)
            units = [row.unit for row in store.fetch_all("SELECT DISTINCT unit FROM source_days")]
            quarantine_isolated_days(store, self.group_name, units)
            self._save_state(net_added_count, is_reconciliation)
            # An enclosing transaction may sync again before it commits.
            store.execute(
                """DROP TABLE IF EXISTS source_days, stored_days, changed_days, incoming_readings, stored_readings,
                                        missing_readings, source_day_counts, day_coverage"""
            )
        return ReadingChanges(**counts, deleted_count=deleted_count, deferred_counts=deferred_counts)

    def _compare_checksums(self, time_ranges: Sequence[TimeRange], source_start: datetime | None) -> None:
        """Create `source_days`, `stored_days` and `changed_days`. `source_start` is the source's earliest time."""
        logger.info("Comparing the daily checksums of %s in %d time range(s)", self.group_name, len(time_ranges))
        checksum_query = compose(
            """SELECT unit, time::date, count(*), min(time), count(*) FILTER (WHERE is_unparseable),
                      sum(hash_array_extended(cells, (date_part('epoch', time) * 1e6)::bigint))::text
               FROM ({readings}) AS readings GROUP BY 1, 2""",
            readings=self.source.compose_query(time_ranges),
        )
        columns = """unit text COLLATE "C", day date, source_count bigint, first_time timestamptz,
                     unparseable_count bigint, checksum text"""
        self.store.copy_to_temp_table("source_days", columns, self.source.table.database, checksum_query)
        range_conditions = [
            compose("day >= {start} AND day < {end}", start=start.date(), end=end.date()) for start, end in time_ranges
        ]
        # With equal checksums a day still differs if it has a loss to classify, or is aged out but complete again.
        self.store.execute(
            """UPDATE reading_days SET aged_out = true
               WHERE "group" = {group_name} AND ({is_in_range}) AND last_time < {source_start} AND NOT aged_out;

               CREATE TEMP TABLE stored_days ON COMMIT DROP AS
               SELECT unit, day, checksum, columns, reading_count AS stored_count, aged_out FROM reading_days
               WHERE "group" = {group_name} AND day <= {as_of}::date AND ({is_in_range});
               ANALYZE stored_days;

               CREATE TEMP TABLE changed_days ON COMMIT DROP AS
               SELECT unit, day, source_days.checksum, coalesce(source_count, 0) AS source_count,
                      coalesce(stored_count, 0) AS stored_count, aged_out, false AS is_first_missing,
                      'replace' AS action
               FROM source_days FULL JOIN stored_days USING (unit, day)
               WHERE CASE WHEN source_count IS NULL THEN NOT aged_out
                          ELSE source_days.checksum IS DISTINCT FROM stored_days.checksum
                               OR stored_days.columns <> {columns}
                               OR (source_count < stored_count) <> aged_out END;
               ANALYZE changed_days""",
            group_name=self.group_name,
            is_in_range=SQL(" OR ").join(range_conditions),
            source_start=source_start,
            as_of=self.source.as_of,
            columns=self._series_names,
        )

    def _count_changes(self) -> dict[str, int]:
        """Return the fields of `ReadingChanges` that are known after the checksums have been compared."""
        counts = self.store.fetch_one(
            """SELECT coalesce(sum(source_count), 0)::bigint AS compared_count,
                      coalesce(sum(unparseable_count), 0)::bigint AS unparseable_count,
                      (SELECT count(*) FROM changed_days) AS changed_day_count,
                      (SELECT coalesce(sum(source_count), 0)::bigint FROM changed_days) AS copied_count,
                      (SELECT count(*) FROM (SELECT DISTINCT unit FROM source_days) AS units WHERE NOT EXISTS (
                           SELECT FROM reading_days WHERE "group" = {group_name} AND unit = units.unit
                       )) AS new_unit_count
               FROM source_days""",
            group_name=self.group_name,
        )
        return counts._asdict()

    def _copy_changed_days(self, time_ranges: Sequence[TimeRange]) -> None:
        """Create `incoming_readings`, with the source's readings of the days in `changed_days`."""
        store = self.store
        extent = store.fetch_one(
            """SELECT count(*) AS day_count, min(day)::timestamptz AS first_day, max(day)::timestamptz AS last_day,
                      count(checksum) < (SELECT count(*) FROM source_days) AS has_unchanged_days
               FROM changed_days"""
        )
        extent_end = extent.last_day + timedelta(days=1)
        clipped_ranges = [TimeRange(max(start, extent.first_day), min(end, extent_end)) for start, end in time_ranges]
        query = compose(
            "SELECT unit, time, cells, {series_index} FROM ({readings}) AS readings",
            series_index=self._series_index_expression,
            readings=self.source.compose_query(clipped_ranges),
        )
        is_filtered_in_source = extent.day_count <= MAX_DAY_FILTER_SIZE
        if extent.has_unchanged_days and is_filtered_in_source:
            # Postgres hashes a constant list. A join on a table without statistics could be planned as a nested loop.
            day_keys = store.fetch_value("SELECT array_agg(day::text || unit)::text FROM changed_days")
            query = compose("{query} WHERE time::date::text || unit = ANY({keys}::text[])", query=query, keys=day_keys)
        columns = 'unit text COLLATE "C", time timestamptz, cells float8[], series_index integer'
        store.copy_to_temp_table("incoming_readings", columns, self.source.table.database, query)
        if extent.has_unchanged_days and not is_filtered_in_source:
            store.execute(
                """DELETE FROM incoming_readings WHERE NOT EXISTS (
                       SELECT FROM changed_days WHERE unit = incoming_readings.unit AND day = time::date
                   )"""
            )

    def _expand_stored_days(self) -> None:
        """Create `stored_readings`, with the stored readings of the days in `changed_days`.

        Postgres cannot estimate the rows of `unnest`, so without this table it plans the joins as nested loops.
        """
        # A NULL cell belongs to a newly configured column.
        self.store.execute(
            """CREATE TEMP TABLE stored_readings ON COMMIT DROP AS
               SELECT *, {series_index} AS series_index, array_position(cells, NULL) IS NULL AS has_all_columns
               FROM ({day_readings}) AS day_readings;
               ANALYZE stored_readings""",
            series_index=self._series_index_expression,
            day_readings=compose_day_readings(self.group_name, self.source.group, "changed_days"),
        )

    def _archive_superseded_readings(self) -> None:
        """Save the stored values that `incoming_readings` replaces in `deleted_readings`.

        They may be the only copy, because a misdated source row can have the time of an aged-out reading.
        """
        self.store.execute(
            """INSERT INTO deleted_readings ("group", unit, time, columns, cells, superseded)
               SELECT {group_name}, unit, time, {columns}, cells, true FROM (
                   SELECT unit, time, cells FROM stored_readings
                   WHERE has_all_columns
                     AND (unit, time, series_index) IN (SELECT unit, time, series_index FROM incoming_readings)
                   EXCEPT SELECT unit, time, cells FROM incoming_readings
               ) AS superseded_readings""",
            group_name=self.group_name,
            columns=self._series_names,
        )

    def _find_missing_readings(self) -> None:
        """Create `missing_readings`. Stored readings after `as_of` are not missing, and go to `incoming_readings`."""
        self.store.execute(
            """CREATE TEMP TABLE missing_readings ON COMMIT DROP AS
               SELECT * FROM stored_readings AS stored WHERE series_index IS NOT NULL AND NOT EXISTS (
                   SELECT FROM incoming_readings
                   WHERE (unit, time, series_index) = (stored.unit, stored.time, stored.series_index)
               );
               WITH later_readings AS (DELETE FROM missing_readings WHERE time > {as_of} RETURNING *)
               INSERT INTO incoming_readings SELECT unit, time, cells, series_index FROM later_readings;
               ANALYZE missing_readings""",
            as_of=self.source.as_of,
        )

    def _apply_actions(self) -> int:
        """Move each missing reading to `incoming_readings` or to `deleted_readings`. Return the number deleted.

        A previously deleted reading that the source has again is removed from `deleted_readings`. A day that is kept
        and has no source readings is removed from `changed_days`, because it needs no rewrite.
        """
        self.store.execute(
            """DELETE FROM deleted_readings WHERE "group" = {group_name} AND columns = {columns} AND NOT superseded
               AND (unit, time, {series_index}) IN (SELECT unit, time, series_index FROM incoming_readings);

               UPDATE reading_days SET aged_out = true WHERE "group" = {group_name}
               AND (unit, day) IN (SELECT unit, day FROM changed_days WHERE source_count = 0 AND action = 'age_out');
               DELETE FROM changed_days WHERE source_count = 0 AND action <> 'replace';

               INSERT INTO incoming_readings SELECT unit, time, cells, series_index
               FROM missing_readings JOIN changed_days USING (unit, day) WHERE action <> 'replace'""",
            group_name=self.group_name,
            columns=self._series_names,
            series_index=self._series_index_expression,
        )
        return self.store.execute(
            """INSERT INTO deleted_readings ("group", unit, time, columns, cells)
               SELECT {group_name}, unit, time, {columns}, cells
               FROM missing_readings JOIN changed_days USING (unit, day) WHERE action = 'replace'""",
            group_name=self.group_name,
            columns=self._series_names,
        )

    def _save_state(self, net_added_count: int, is_reconciliation: bool) -> None:
        """Insert or update the group's `SyncState`. Quarantined days do not count toward `first_time`."""
        self.store.execute(
            """INSERT INTO reading_sync_states AS previous
                   ("group", source_config_hash, as_of, first_time, reading_count, reconciliation_count)
               SELECT {group_name}, {config_hash}, {as_of}, min(first_time), {net_added_count}, {is_reconciliation}::int
               FROM source_days WHERE (unit, day) NOT IN (
                   SELECT unit, day FROM reading_days WHERE "group" = {group_name} AND quarantined
               )
               ON CONFLICT ("group") DO UPDATE
               SET source_config_hash = excluded.source_config_hash,
                   as_of = greatest(previous.as_of, excluded.as_of),
                   first_time = least(previous.first_time, excluded.first_time),
                   reading_count = previous.reading_count + excluded.reading_count,
                   reconciliation_count = previous.reconciliation_count + excluded.reconciliation_count""",
            group_name=self.group_name,
            config_hash=self.source_config_hash,
            as_of=self.source.as_of,
            net_added_count=net_added_count,
            is_reconciliation=is_reconciliation,
        )

    @property
    def _series_names(self) -> list[str]:
        return list(self.source.group.measured_columns)

    @property
    def _series_index_expression(self) -> Composable:
        """An expression over `cells` that distinguishes a historian's rows with the same unit and time.

        It is the 1-based index of the series that has a value, or NULL if none has. Without tags it is always 1.
        """
        group = self.source.group
        if not group.tags:
            return SQL("1")
        indices = range(1, len(group.measured_columns) + 1)
        cases = [compose("WHEN cells[{index}] <> 'NaN' THEN {index}", index=index) for index in indices]
        return compose("(CASE {cases} END)", cases=SQL(" ").join(cases))
