"""Rewriting of a filter group's stored days, for a sync or to restore the readings that a sync has deleted.

Both fill the temporary tables `changed_days` and `incoming_readings`, which `mfg_ops.store.sync.readings` describes.
"""

from datetime import date

from psycopg2.sql import SQL

from mfg_ops.config import FilterGroupConfig
from mfg_ops.store.database import Database, compose, join_sql
from mfg_ops.store.repositories.readings import compose_day_readings, increment_history_revision


def replace_changed_days(store: Database, group_name: str, group: FilterGroupConfig, history_end: date) -> int:
    """Replace the days in `changed_days` with `incoming_readings`. Return the net change in the number of readings.

    The history revision is incremented if the content of a day before `history_end` changes. A day that the source is
    aging out is rewritten with the same content.
    """
    returned_columns = compose(
        """reading_count, CASE WHEN day < {history_end}
               THEN hash_array_extended(series, hash_array_extended(times, hashtext(unit))) END AS history_hash""",
        history_end=history_end,
    )
    totals = SQL("coalesce(sum(reading_count), 0) AS reading_count, sum(history_hash) AS history_checksum")
    removed = store.fetch_one(
        """WITH removed AS (
               DELETE FROM reading_days
               WHERE "group" = {group_name} AND (unit, day) IN (SELECT unit, day FROM changed_days)
               RETURNING {returned_columns}
           ) SELECT {totals} FROM removed""",
        group_name=group_name,
        returned_columns=returned_columns,
        totals=totals,
    )
    indices = range(1, len(group.measured_columns) + 1)
    series_arrays = [compose("array_agg(coalesce(cells[{index}], 'NaN'))", index=index) for index in indices]
    inserted = store.fetch_one(
        """WITH inserted AS (
               INSERT INTO reading_days
                   ("group", unit, day, checksum, reading_count, last_time, times, columns, series, aged_out)
               SELECT {group_name}, unit, day, checksum, reading_count, last_time, times, {columns}, series,
                      action = 'age_out'
               FROM (
                   SELECT unit, day, count(*) AS reading_count, max(time) AS last_time, array_agg(time) AS times,
                          ARRAY[{series_arrays}] AS series
                   FROM (SELECT *, time::date AS day FROM incoming_readings ORDER BY unit, time::date, time) AS sorted
                   GROUP BY unit, day
               ) AS days JOIN changed_days USING (unit, day)
               RETURNING {returned_columns}
           ) SELECT {totals} FROM inserted""",
        returned_columns=returned_columns,
        totals=totals,
        group_name=group_name,
        columns=list(group.measured_columns),
        series_arrays=join_sql(series_arrays),
    )
    if inserted.history_checksum != removed.history_checksum:
        increment_history_revision(store, group_name)
    return inserted.reading_count - removed.reading_count


def restore_deleted_readings(store: Database, group_name: str, group: FilterGroupConfig) -> int:
    """Restore the readings of the latest sync that deleted any, and return their count."""
    cells = [compose("cells[array_position(columns, {column})]", column=column) for column in group.measured_columns]
    with store.open_transaction():
        store.execute('CREATE TEMP TABLE incoming_readings (unit text COLLATE "C", time timestamptz, cells float8[])')
        restored_count = store.execute(
            """WITH restored AS (
                   DELETE FROM deleted_readings WHERE "group" = {group_name} AND NOT superseded AND deleted_at = (
                       SELECT max(deleted_at) FROM deleted_readings WHERE "group" = {group_name} AND NOT superseded
                   ) RETURNING *
               ) INSERT INTO incoming_readings SELECT unit, time, ARRAY[{cells}] FROM restored""",
            group_name=group_name,
            cells=join_sql(cells),
        )
        # The NULL checksum makes the next sync compare these days again.
        store.execute(
            """CREATE TEMP TABLE changed_days AS
               SELECT DISTINCT unit, time::date AS day, NULL AS checksum, 'keep' AS action FROM incoming_readings;
               INSERT INTO incoming_readings SELECT unit, time, cells FROM ({day_readings}) AS day_readings""",
            day_readings=compose_day_readings(group_name, group, "changed_days"),
        )
        replace_changed_days(store, group_name, group, history_end=date.max)
        store.execute(
            """UPDATE reading_sync_states SET reading_count = reading_count + {count} WHERE "group" = {group_name};
               DROP TABLE incoming_readings, changed_days""",
            group_name=group_name,
            count=restored_count,
        )
    return restored_count
