"""Retiring a unit that is out of service, merging a renamed unit into its new name, and undoing either.

No reading is changed: a merge takes effect when the readings and the logs are read.
"""

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.alerts.rules import CheckResult
from mfg_ops.alerts.state import update_alerts
from mfg_ops.context import PlantContext
from mfg_ops.enums import OperatorAction
from mfg_ops.errors import UsageError
from mfg_ops.services.subjects import resolve_retired_unit, resolve_unit_group
from mfg_ops.services.unit_refresh import list_subject_alerts, open_unit_change, refresh_unit
from mfg_ops.steps.runner import get_effective_time
from mfg_ops.store.database import Database
from mfg_ops.store.repositories import alerts, readings, retired_units
from mfg_ops.store.repositories.retired_units import RetiredUnit


def retire_unit(plant: PlantContext, unit: str, group: str | None, actor: str, reason: str) -> RetiredUnit:
    """Stop the forecasts of `unit` and resolve its alerts. Its readings are still synced and used for training."""
    with open_unit_change(plant) as store:
        group = resolve_unit_group(plant.config, store, unit, group)
        return _take_out_of_service(store, group, unit, None, actor, reason)


def merge_unit(
    plant: PlantContext, old_unit: str, new_unit: str, group: str | None, actor: str, reason: str
) -> RetiredUnit:
    """Retire `old_unit`, add its readings and log entries to the history of `new_unit`, and forecast `new_unit`."""
    if old_unit == new_unit:
        raise UsageError(f"{old_unit} cannot be merged into itself. Give the old name and then the new name.")
    with open_unit_change(plant) as store:
        group = resolve_unit_group(plant.config, store, old_unit, group)
        resolve_unit_group(plant.config, store, new_unit, group)
        old_time = readings.find_last_time(store, group, old_unit)
        new_time = readings.find_last_time(store, group, new_unit)
        if old_time and new_time and old_time > new_time:
            raise UsageError(
                f"{old_unit} has later readings than {new_unit}, so it cannot be the old name. "
                "Give the old name and then the new name."
            )
        retired_unit = _take_out_of_service(store, group, old_unit, new_unit, actor, reason)
        _log_action(store, group, new_unit, OperatorAction.MERGE_UNIT, actor, f"{old_unit} was merged into this unit.")
        refresh_unit(plant, store, group, new_unit)
        return retired_unit


def reinstate_unit(plant: PlantContext, unit: str, group: str | None, actor: str, reason: str) -> RetiredUnit:
    """Undo the retirement or the merge of `unit`, and reopen its alerts that still apply. Return the removed entry."""
    with open_unit_change(plant) as store:
        entry = resolve_retired_unit(plant.config, store, unit, group)
        current_unit = retired_units.find_current_name(store, entry.group, unit)
        retired_units.delete_retired_unit(store, entry.group, unit)
        _log_action(store, entry.group, unit, OperatorAction.REINSTATE_UNIT, actor, reason)
        inactive_units = retired_units.list_inactive_units(store, plant.config, entry.group)
        if unit not in inactive_units:
            refresh_unit(plant, store, entry.group, unit, reopenable_alert_ids=entry.open_alert_ids)
        if current_unit and current_unit not in inactive_units:
            refresh_unit(plant, store, entry.group, current_unit)
        return entry


def list_retired_units(plant: PlantContext) -> list[RetiredUnit]:
    """Return the units of the config's groups that were retired or merged by command."""
    with plant.open_store() as store:
        return retired_units.list_retired_units(store, plant.config.filters)


def _take_out_of_service(
    store: Database, group: str, unit: str, merged_into: str | None, actor: str, reason: str
) -> RetiredUnit:
    """Store the retirement or the merge, log it, and resolve the unit's alerts."""
    alerts.lock_alerts(store)
    open_alerts = list_subject_alerts(store, AlertSubject.for_unit(group, unit))
    now = get_effective_time(store)
    entry = RetiredUnit(group, unit, merged_into, now, actor, reason, [alert.id for alert in open_alerts])
    retired_units.save_retired_unit(store, entry)
    if merged_into is None:
        text = "The unit was retired."
        _log_action(store, group, unit, OperatorAction.RETIRE_UNIT, actor, reason)
    else:
        text = f"The unit was merged into {merged_into}, which now has its alerts."
        _log_action(store, group, unit, OperatorAction.MERGE_UNIT, actor, f"Merged into {merged_into}. {reason}")
    update_alerts(store, [CheckResult(alert.subject, alert.kind, None, text) for alert in open_alerts], now)
    return entry


def _log_action(store: Database, group: str, unit: str, action: OperatorAction, actor: str, text: str) -> None:
    subject = AlertSubject.for_unit(group, unit)
    alerts.record_operator_action(store, subject, get_effective_time(store), action, actor, text.strip())
