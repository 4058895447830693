"""Validation of the routes in `alerts.to`, for `mfg-ops check`."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.alerts.routing import Route
from mfg_ops.config import PlantConfig
from mfg_ops.context import PlantContext
from mfg_ops.enums import AlertKind, DagName, Severity
from mfg_ops.errors import format_suggestion, raise_if_problems
from mfg_ops.store.repositories import forecasts, retired_units
from mfg_ops.store.source.units import list_source_units
from mfg_ops.text import strip_control_characters

ROUTES_KEY = "alerts.to"
CRITICAL_SYSTEM_KINDS = (AlertKind.FAILED_STEP, AlertKind.MISSING_NIGHTLY_RUN, AlertKind.FAILED_CHAMPION)


def check_routes(plant: PlantContext, readable_groups: Collection[str]) -> list[str]:
    """Raise `DataError` for unknown groups and areas, and for units whose critical alerts would reach no channel.

    `readable_groups` are the filter groups whose source tables are valid, if the store is available. The result lists
    the findings that are not errors.
    """
    config = plant.config
    if not config.alerts.to:
        return ["no channel is configured, so no unit's critical alerts are sent."]
    route = Route(config.alerts.to, config)
    problems = list(_find_unknown_names(config))
    for group_name in config.filters:
        problems += _describe_unrouted_units(plant, route, group_name, group_name in readable_groups)
    raise_if_problems(problems)

    # A model kind can define further alert kinds, so an unknown one is not an error.
    notes = [
        f'"{kind}" is not a built-in alert kind. {format_suggestion(kind, AlertKind)}'.strip()
        for kind in dict.fromkeys(kind for entry in config.alerts.to for kind in entry.kinds)
        if kind not in AlertKind
    ]
    system_subject = AlertSubject.for_system(DagName.NIGHTLY)
    unrouted_kinds = [
        kind for kind in CRITICAL_SYSTEM_KINDS if not route.matches_alert(system_subject, kind, Severity.CRITICAL)
    ]
    if unrouted_kinds:
        notes.append(f"no channel receives {', '.join(unrouted_kinds)}. These alerts have no group and no area.")
    return notes


def _find_unknown_names(config: PlantConfig) -> Iterator[str]:
    known_areas = {unit.area for group in config.filters.values() for unit in group.units.values() if unit.area}
    for index, entry in enumerate(config.alerts.to):
        for name in entry.groups:
            if name not in config.filters:
                hint = format_suggestion(name, config.filters, "Name an entry under `filters`.")
                yield f'{ROUTES_KEY}.{index}.groups: there is no filter group "{name}". {hint}'
        for name in entry.areas:
            if name not in known_areas:
                hint = format_suggestion(name, known_areas, "Set `area` under a filter group's `units`.")
                yield f'{ROUTES_KEY}.{index}.areas: no unit has the area "{name}". {hint}'


def _describe_unrouted_units(plant: PlantContext, route: Route, group_name: str, is_readable: bool) -> list[str]:
    """Return one problem for each area of the group that has units in service with no channel."""
    group = plant.config.filters[group_name]

    def is_routed(unit: str) -> bool:
        return route.matches_alert(AlertSubject.for_unit(group_name, unit), AlertKind.FILTER_LIFE, Severity.CRITICAL)

    if is_routed(""):  # A route that matches a unit without an area matches all units of the group.
        return []
    units = set(group.units)
    if is_readable:
        with plant.open_source() as source, plant.open_store() as store:
            units.update(list_source_units(source, plant.config, group_name))
            units.update(forecast.unit for forecast in forecasts.list_latest_forecasts(store, [group_name]))
            units.difference_update(entry.unit for entry in retired_units.list_retired_units(store, [group_name]))

    units_by_area = defaultdict(list)
    for unit in sorted(units.difference(group.retired)):
        if not is_routed(unit):
            units_by_area[group.get_unit(unit).area].append(strip_control_characters(unit))
    return [
        f"{ROUTES_KEY}: the critical alerts of {', '.join(names)} (group {group_name}, "
        f"{f'area {area}' if area else 'no area'}) would reach no channel. Add a channel that matches them."
        for area, names in units_by_area.items()
    ]
