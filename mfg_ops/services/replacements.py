"""Manual recording of filter replacements. The unit's forecast and alerts are updated in the same transaction."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.config import PlantConfig
from mfg_ops.context import PlantContext
from mfg_ops.enums import OperatorAction
from mfg_ops.errors import UsageError
from mfg_ops.services.subjects import resolve_unit_group
from mfg_ops.services.unit_refresh import list_subject_alerts, open_unit_change, refresh_unit
from mfg_ops.steps.runner import get_effective_time, parse_as_of
from mfg_ops.store.database import Database
from mfg_ops.store.repositories import alerts, readings, replacements
from mfg_ops.store.repositories.forecasts import Forecast
from mfg_ops.store.source import MIN_DATE

TIME_LABEL = "Replacement time"  # Errors appear in the CLI and in the web UI, so they name no option.
DUPLICATE_TOLERANCE = timedelta(minutes=10)
# The installation of the first filter can precede the readings, but not by more than a filter's longest life.
MAX_YEARS_BEFORE_READINGS = 5


@dataclass(frozen=True)
class ReplacementResult:
    """A replacement that was recorded, or removed if `is_undone`, and the unit's new forecast.

    With `is_duplicate`, the replacement at `time` had already been recorded, and nothing was changed.
    """

    subject: AlertSubject
    time: datetime
    is_undone: bool = False
    is_duplicate: bool = False
    forecast: Forecast | None = None


def record_replacement(
    plant: PlantContext, unit: str, group: str | None, at: str | None, actor: str
) -> ReplacementResult:
    """Record that the filter of `unit` was replaced at the ISO 8601 time `at`, or now if `at` is empty.

    A manual replacement within `DUPLICATE_TOLERANCE` of that time is the same one, as after a double submit.
    """
    with open_unit_change(plant) as store:
        group = resolve_unit_group(plant.config, store, unit, group)
        subject = AlertSubject.for_unit(group, unit)
        time = _parse_replacement_time(plant.config, store, group, unit, at) if at else get_effective_time(store)
        for existing in replacements.list_manual_replacements(store, group, unit):
            if abs(existing.replaced_at - time) <= DUPLICATE_TOLERANCE:
                return ReplacementResult(subject, existing.replaced_at, is_duplicate=True)

        open_alert_ids = [alert.id for alert in list_subject_alerts(store, subject)]
        replacements.save_replacement(store, group, unit, time, open_alert_ids)
        _log_action(plant.config, store, subject, OperatorAction.RECORD_REPLACEMENT, time, actor)
        return ReplacementResult(subject, time, forecast=refresh_unit(plant, store, group, unit, min_as_of=time))


def undo_replacement(
    plant: PlantContext, unit: str, group: str | None, actor: str, at: str | None = None
) -> ReplacementResult:
    """Remove the manual replacement of `unit` at the time `at`, or its latest one if `at` is empty.

    The alerts that it resolved are reopened with their acknowledgments. Replacements from the source's log are kept.
    """
    with open_unit_change(plant) as store:
        group = resolve_unit_group(plant.config, store, unit, group)
        subject = AlertSubject.for_unit(group, unit)
        candidates = replacements.list_manual_replacements(store, group, unit)
        if at:
            time = parse_as_of(plant.config, at, TIME_LABEL)
            candidates = [entry for entry in candidates if abs(entry.replaced_at - time) <= DUPLICATE_TOLERANCE]
            candidates.sort(key=lambda entry: abs(entry.replaced_at - time))
        if not candidates:
            raise UsageError(f"{unit} has no manually recorded replacement to remove{' at that time' if at else ''}.")

        replacement = candidates[0]
        replacements.delete_manual_replacement(store, group, replacement)
        _log_action(plant.config, store, subject, OperatorAction.UNDO_REPLACEMENT, replacement.replaced_at, actor)
        forecast = refresh_unit(plant, store, group, unit, reopenable_alert_ids=replacement.open_alert_ids)
        return ReplacementResult(subject, replacement.replaced_at, is_undone=True, forecast=forecast)


def find_manual_replacement(plant: PlantContext, subject: AlertSubject) -> datetime | None:
    """Return the time of the replacement that `undo_replacement` removes by default, or None if there is none."""
    with plant.open_store() as store:
        entries = replacements.list_manual_replacements(store, subject.group or "", subject.name)
    return entries[0].replaced_at if entries else None


def _parse_replacement_time(config: PlantConfig, store: Database, group: str, unit: str, at: str) -> datetime:
    """Parse `at`, and raise `UsageError` if it is in the future or long before the unit's first reading."""
    time = parse_as_of(config, at, TIME_LABEL)
    remedy = "Check the year."
    if time.date() < MIN_DATE:
        raise UsageError(f"{TIME_LABEL}: {at} is before {MIN_DATE}. {remedy}")
    first_day = readings.find_first_day(store, group, unit)
    if first_day and first_day - time.date() > timedelta(days=365.25 * MAX_YEARS_BEFORE_READINGS):
        raise UsageError(
            f"{TIME_LABEL}: {at} is more than {MAX_YEARS_BEFORE_READINGS} years before the first reading of {unit}, "
            f"on {first_day}. {remedy}"
        )
    return time


def _log_action(
    config: PlantConfig, store: Database, subject: AlertSubject, action: OperatorAction, time: datetime, actor: str
) -> None:
    """Add the change to the unit's alert history."""
    description = f"The replacement of {subject.name} at {config.format_local_time(time)}."
    alerts.record_operator_action(store, subject, get_effective_time(store), action, actor, description)
