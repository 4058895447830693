"""Filter replacements and cleanings, which are synced from logs in the source or recorded with `mfg-ops replaced`."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from mfg_ops.store.database import Database, compose
from mfg_ops.store.source import MIN_DATE

# An operator's change to a unit holds this advisory lock until it commits.
UNIT_CHANGE_LOCK = "unit changes"
# Joins a log to the current name of each entry's unit, which is `coalesce(new_unit, unit)`.
MERGED_UNITS_JOIN = compose(
    'LEFT JOIN merged_units ON (merged_units."group", old_unit) = (entries."group", entries.unit COLLATE "C")'
)


@dataclass(frozen=True)
class ManualReplacement:
    """A replacement that an operator reported for `unit`, which had the alerts `open_alert_ids` at that moment."""

    unit: str
    replaced_at: datetime
    open_alert_ids: list[int]


def wait_for_unit_changes(store: Database) -> None:
    """Wait until an operator's change that is in progress has committed, so that a later forecast includes it."""
    with store.hold_lock(UNIT_CHANGE_LOCK):
        pass


def save_replacement(
    store: Database, group_name: str, unit: str, replaced_at: datetime, open_alert_ids: Sequence[int]
) -> None:
    """Record a replacement that an operator reported."""
    store.execute(
        """INSERT INTO replacements ("group", unit, replaced_at, is_from_source, open_alert_ids)
           VALUES ({group_name}, {unit}, {replaced_at}, false, {open_alert_ids})""",
        group_name=group_name,
        unit=unit,
        replaced_at=replaced_at,
        open_alert_ids=list(open_alert_ids),
    )


def list_manual_replacements(store: Database, group_name: str, unit: str) -> list[ManualReplacement]:
    """Return the reported replacements of `unit` and of the units that were merged into it, newest first."""
    rows = store.fetch_all(
        """SELECT unit, replaced_at, open_alert_ids FROM replacements AS entries {merged_units_join}
           WHERE entries."group" = {group_name} AND coalesce(new_unit, unit) = {unit} AND NOT is_from_source
           ORDER BY replaced_at DESC""",
        merged_units_join=MERGED_UNITS_JOIN,
        group_name=group_name,
        unit=unit,
    )
    return [ManualReplacement(*row) for row in rows]


def delete_manual_replacement(store: Database, group_name: str, replacement: ManualReplacement) -> None:
    """Delete a replacement that an operator reported."""
    store.execute(
        """DELETE FROM replacements
           WHERE ("group", unit, replaced_at) = ({group_name}, {unit}, {replaced_at}) AND NOT is_from_source""",
        group_name=group_name,
        unit=replacement.unit,
        replaced_at=replacement.replaced_at,
    )


def list_replacements(store: Database, group_name: str, as_of: datetime) -> list[Any]:
    """Return the replacements up to `as_of` as (unit, replaced_at) rows, under the current unit names.

    Dates before MIN_DATE, which an earlier release may have stored, are excluded.
    """
    return store.fetch_all(
        """SELECT DISTINCT coalesce(new_unit, unit) AS unit, replaced_at
           FROM replacements AS entries {merged_units_join}
           WHERE entries."group" = {group_name} AND replaced_at BETWEEN {min_date} AND {as_of} ORDER BY 1, 2""",
        merged_units_join=MERGED_UNITS_JOIN,
        group_name=group_name,
        min_date=MIN_DATE,
        as_of=as_of,
    )


def list_cleanings(store: Database, group_name: str, as_of: datetime) -> list[Any]:
    """Return the cleanings up to `as_of` as (unit, cleaned_at) rows, under the current unit names."""
    return store.fetch_all(
        """SELECT DISTINCT coalesce(new_unit, unit COLLATE "C") AS unit, cleaned_at
           FROM cleanings AS entries {merged_units_join}
           WHERE entries."group" = {group_name} AND cleaned_at BETWEEN {min_date} AND {as_of} ORDER BY 1, 2""",
        merged_units_join=MERGED_UNITS_JOIN,
        group_name=group_name,
        min_date=MIN_DATE,
        as_of=as_of,
    )
