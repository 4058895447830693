"""Resolution of a name that a user typed to a filter unit or another alert subject."""

from collections.abc import Collection

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.config import PlantConfig
from mfg_ops.errors import UsageError, format_suggestion
from mfg_ops.store.database import Database
from mfg_ops.store.repositories import alerts, forecasts, retired_units
from mfg_ops.store.repositories.retired_units import RetiredUnit


def resolve_unit_group(config: PlantConfig, store: Database, unit: str, group: str | None) -> str:
    """Return the filter group of `unit`, which must have a forecast. If `group` is None, search all groups."""
    active_units = _list_units(config, store)
    retired_entries = _index_retired_units(config, store)
    if not _has_match(active_units, unit, group) and _has_match(retired_entries, unit, group):
        merged_into = retired_entries[_select_subject(retired_entries, unit, group)].merged_into
        state = f"merged into {merged_into}" if merged_into else "retired"
        raise UsageError(f"{unit} is {state}. `mfg-ops reinstate` returns it to service.")
    return _select_subject(active_units, unit, group).to_columns()["group"]


def resolve_retired_unit(config: PlantConfig, store: Database, unit: str, group: str | None) -> RetiredUnit:
    """Return the entry of `unit`, which must have been retired or merged by command."""
    retired_entries = _index_retired_units(config, store)
    if not _has_match(retired_entries, unit, group):
        raise UsageError(
            f'"{unit}" was not retired or merged by command. `mfg-ops retired` lists those units, and the config key '
            "`retired` of a filter group lists any others."
        )
    return retired_entries[_select_subject(retired_entries, unit, group)]


def resolve_alert_subject(config: PlantConfig, store: Database, name: str, group: str | None) -> AlertSubject:
    """Return the filter unit, or the table, model or step with an open alert or a silence, that is called `name`.

    If `group` is None, search all subjects. An empty `group` selects a system resource, as in the JSON output.
    """
    alerted_subjects = {alert.subject for alert in alerts.list_open_alerts(store)}
    candidates = _list_units(config, store) | alerted_subjects
    if not _has_match(candidates, name, group):
        candidates |= alerts.list_silenced_subjects(store)
    return _select_subject(candidates, name, group)


def _list_units(config: PlantConfig, store: Database) -> set[AlertSubject]:
    latest_forecasts = forecasts.list_latest_forecasts(store, config.filters)
    return {AlertSubject.for_unit(forecast.group, forecast.unit) for forecast in latest_forecasts}


def _index_retired_units(config: PlantConfig, store: Database) -> dict[AlertSubject, RetiredUnit]:
    entries = retired_units.list_retired_units(store, config.filters)
    return {AlertSubject.for_unit(entry.group, entry.unit): entry for entry in entries}


def _has_match(candidates: Collection[AlertSubject], name: str, group: str | None) -> bool:
    return any(subject.name == name and group in (None, subject.group or "") for subject in candidates)


def _select_subject(candidates: Collection[AlertSubject], name: str, group: str | None) -> AlertSubject:
    """Return the only candidate that matches `name` and `group`, or raise UsageError."""
    if group is not None:
        candidates = [subject for subject in candidates if subject.to_columns()["group"] == group]
    matches = [subject for subject in candidates if subject.name == name]
    if not matches:
        candidate_names = [subject.name for subject in candidates]
        suggestion = format_suggestion(name, candidate_names, "`mfg-ops filters` lists the units.")
        raise UsageError(f'Unknown unit "{name}". {suggestion}')
    if len(matches) > 1:
        group_names = ", ".join(sorted(subject.group or '""' for subject in matches))
        raise UsageError(f'The unit "{name}" exists in the groups {group_names}. Select one with --group.')
    return matches[0]
