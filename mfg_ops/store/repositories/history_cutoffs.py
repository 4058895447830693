"""The day from which the monitoring run reads each unit's readings."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from datetime import date, datetime

from mfg_ops.store.database import Database, compose_json, join_identifiers


@dataclass(frozen=True)
class HistoryCutoff:
    """At `verified_at`, the readings of `unit` from `start_day` gave the same forecast as its whole history."""

    unit: str
    verified_at: datetime
    fingerprint: str  # A digest of the model, the config, the logs and the revision of the older readings.
    start_day: date | None = None  # None if the whole history is needed.
    event_digest: str = ""  # A digest of the replacements and the fault that the readings from `start_day` showed.
    skipped_replacement_count: int = 0
    skipped_reading_count: int = 0


FIELD_NAMES = [field.name for field in fields(HistoryCutoff)]
CUTOFF_COLUMNS = join_identifiers(FIELD_NAMES)


def load_cutoffs(store: Database, group_name: str) -> dict[str, HistoryCutoff]:
    """Return the cutoffs of a filter group by unit."""
    template = 'SELECT {columns} FROM history_cutoffs WHERE "group" = {group_name}'
    rows = store.fetch_all(template, columns=CUTOFF_COLUMNS, group_name=group_name)
    return {row.unit: HistoryCutoff(*row) for row in rows}


def save_cutoffs(store: Database, group_name: str, cutoffs: Iterable[HistoryCutoff]) -> None:
    """Insert or replace the cutoff of each unit in `cutoffs`."""
    store.execute(
        """INSERT INTO history_cutoffs ("group", {columns})
           SELECT {group_name}, {columns} FROM jsonb_populate_recordset(NULL::history_cutoffs, {rows}) ORDER BY unit
           ON CONFLICT ("group", unit) DO UPDATE SET ({columns}) = ({new_values})""",
        columns=CUTOFF_COLUMNS,
        new_values=join_identifiers(FIELD_NAMES, "excluded"),
        group_name=group_name,
        rows=compose_json([vars(cutoff) for cutoff in cutoffs]),
    )


def count_skipped_readings(store: Database, group_name: str) -> int:
    """Return the number of the group's readings that precede their unit's cutoff."""
    template = (
        'SELECT coalesce(sum(skipped_reading_count), 0)::bigint FROM history_cutoffs WHERE "group" = {group_name}'
    )
    return store.fetch_value(template, group_name=group_name)
