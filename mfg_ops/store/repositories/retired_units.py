"""The units that an operator has retired, or has merged into the unit with their new name."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from datetime import datetime

from mfg_ops.config import PlantConfig
from mfg_ops.store.database import Database, join_identifiers


@dataclass(frozen=True)
class RetiredUnit:
    """A unit that gets no forecast and no alert. `merged_into` is its new name, or None if it is out of service."""

    group: str
    unit: str
    merged_into: str | None
    retired_at: datetime
    actor: str
    reason: str
    open_alert_ids: list[int]  # The alerts that the retirement resolved, and that undoing it reopens.


RETIRED_UNIT_COLUMNS = join_identifiers(field.name for field in fields(RetiredUnit))


def save_retired_unit(store: Database, retired_unit: RetiredUnit) -> None:
    """Retire a unit. It keeps its forecast history, but no longer has a latest forecast."""
    store.execute(
        """INSERT INTO retired_units ({columns})
           VALUES ({group}, {unit}, {merged_into}, {retired_at}, {actor}, {reason}, {open_alert_ids});
           DELETE FROM latest_forecast_keys WHERE "group" = {group} AND unit = {unit}""",
        columns=RETIRED_UNIT_COLUMNS,
        **vars(retired_unit) | {"reason": retired_unit.reason.replace("\0", "")},  # Postgres text cannot contain NUL.
    )


def delete_retired_unit(store: Database, group: str, unit: str) -> None:
    """Return a retired or merged unit to service."""
    store.execute('DELETE FROM retired_units WHERE "group" = {group} AND unit = {unit}', group=group, unit=unit)


def list_retired_units(store: Database, groups: Iterable[str]) -> list[RetiredUnit]:
    """Return the retired and the merged units of `groups`. The config key `retired` can name further units."""
    rows = store.fetch_all(
        'SELECT {columns} FROM retired_units WHERE "group" = ANY({groups}::text[]) ORDER BY "group", unit',
        columns=RETIRED_UNIT_COLUMNS,
        groups=list(groups),
    )
    return [RetiredUnit(**row._asdict()) for row in rows]


def list_inactive_units(store: Database, config: PlantConfig, group: str) -> set[str]:
    """Return the units of `group` that are retired in the config, or were retired or merged by command."""
    return {*config.filters[group].retired, *(entry.unit for entry in list_retired_units(store, [group]))}


def find_current_name(store: Database, group: str, unit: str) -> str | None:
    """Return the unit whose history includes that of `unit` after one or more merges, or None if it is not merged."""
    return store.fetch_value(
        'SELECT new_unit FROM merged_units WHERE "group" = {group} AND old_unit = {unit}', group=group, unit=unit
    )
