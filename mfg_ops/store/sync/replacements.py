"""Synchronization of a filter group's replacement log and cleaning log."""

from mfg_ops.store.database import Database, compose
from mfg_ops.store.source.readings import ReplacementLog
from mfg_ops.store.source.table import compose_raw_column


def sync_replacements(store: Database, group_name: str, log: ReplacementLog | None) -> None:
    """Replace the group's previously synced replacements with those in `log`, or delete them if `log` is None.

    Replacements that an operator reported are not affected.
    """
    with store.open_transaction():
        store.execute('DELETE FROM replacements WHERE "group" = {group_name} AND is_from_source', group_name=group_name)
        if log is None:
            return
        _copy_log(store, log, "source_replacements")
        store.execute(
            """INSERT INTO replacements ("group", unit, replaced_at, is_from_source)
               SELECT {group_name}, unit, time, true FROM source_replacements
               WHERE unit IS NOT NULL AND time IS NOT NULL""",
            group_name=group_name,
        )


def sync_cleanings(store: Database, group_name: str, log: ReplacementLog | None) -> None:
    """Make the group's cleanings equal to those in `log`, or delete them if `log` is None.

    A log can have thousands of entries for each unit, so only the differences are written.
    """
    with store.open_transaction():
        if log is None:
            store.execute('DELETE FROM cleanings WHERE "group" = {group_name}', group_name=group_name)
            return
        _copy_log(store, log, "source_cleanings")
        store.execute(
            """DELETE FROM cleanings WHERE "group" = {group_name} AND NOT EXISTS (
                   SELECT FROM source_cleanings AS entry WHERE entry.unit = cleanings.unit AND entry.time = cleaned_at
               );
               INSERT INTO cleanings ("group", unit, cleaned_at)
               SELECT {group_name}, unit, time FROM source_cleanings WHERE unit IS NOT NULL AND time IS NOT NULL
               ON CONFLICT DO NOTHING""",
            group_name=group_name,
        )


def _copy_log(store: Database, log: ReplacementLog, table_name: str) -> None:
    """Copy the distinct entries of `log` to the temporary table `table_name`, with the columns unit and time."""
    query = compose(
        "SELECT DISTINCT {unit}::text, {time} FROM ({query}) AS source_row",
        unit=compose_raw_column(log.unit_column),
        time=log.table.compose_timestamp(log.time_column),
        query=log.table.query,
    )
    store.copy_to_temp_table(table_name, "unit text, time timestamptz", log.table.database, query)
