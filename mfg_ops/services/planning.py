"""The replacement plan: when to order and when to replace each filter. It only reads stored forecasts."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, fields
from datetime import date, datetime

from mfg_ops.config import PlantConfig
from mfg_ops.config.planning import FilterCostsConfig
from mfg_ops.context import PlantContext
from mfg_ops.errors import require_known_name
from mfg_ops.kinds.remaining_life.planning import PlanLine, PlanStatus, build_plan_line
from mfg_ops.steps.runner import get_effective_time
from mfg_ops.store.repositories.forecasts import list_latest_forecasts
from mfg_ops.store.repositories.planned_stops import list_upcoming_stops

PLAN_COLUMNS = [field.name for field in fields(PlanLine)]
SECTION_TITLES = {
    PlanStatus.REPLACE_NOW: "Replace now",
    PlanStatus.INSPECT: "Inspect now",
    PlanStatus.NO_STOP_IN_TIME: "No stop comes in time",
    PlanStatus.SCHEDULED: "Replacements by date",
    PlanStatus.NO_FORECAST: "No forecast",
}
URGENT_STATUSES = (PlanStatus.REPLACE_NOW, PlanStatus.INSPECT, PlanStatus.NO_STOP_IN_TIME)
SAVING_ASSUMPTIONS = (
    "The saving compares replacement at the age with the lowest cost per day against the present practice: the usual "
    "pressure drop or interval of the unit's last replacements, or the limit if it has none. It assumes that later "
    "filters load like the installed one, that the fan holds its airflow constant, and that no stop is needed. "
    "The economic date is advice. It is never after the replacement date, and it changes no alert, order date or stop."
)


@dataclass(frozen=True)
class PlanSection:
    """The lines of one planned stop, or of one status. `key` is the stop's ISO date or the status."""

    key: str
    title: str
    lines: list[PlanLine]

    @property
    def is_urgent(self) -> bool:
        """Whether the lines need an action outside the planned stops."""
        return self.key in URGENT_STATUSES


@dataclass(frozen=True)
class ReplacementPlan:
    """The plan on the local date `today`. `lines` are in the order of their work dates, and those without one last."""

    today: date
    as_of: datetime | None  # The time of the oldest forecast, or None if there are no lines.
    lines: list[PlanLine]

    def list_sections(self) -> list[PlanSection]:
        """Group the lines: the urgent ones, then each stop, then the others. An urgent line is also under its stop."""
        lines_by_status = defaultdict(list)
        lines_by_stop = defaultdict(list)
        for line in self.lines:
            if line.planned_stop:
                lines_by_stop[line.planned_stop].append(line)
            if line.status != PlanStatus.SCHEDULED or not line.planned_stop:
                lines_by_status[line.status].append(line)
        status_sections = [
            PlanSection(status, title, lines_by_status[status])
            for status, title in SECTION_TITLES.items()
            if status in lines_by_status
        ]
        stop_sections = [
            PlanSection(stop_date.isoformat(), f"Stop on {stop_date:%A} {stop_date}", lines)
            for stop_date, lines in sorted(lines_by_stop.items())
        ]
        urgent_count = sum(section.is_urgent for section in status_sections)
        return [*status_sections[:urgent_count], *stop_sections, *status_sections[urgent_count:]]


def build_plan(plant: PlantContext, group: str | None = None, area: str | None = None) -> ReplacementPlan:
    """Return the plan of all units, or of those in `group` and `area`. Raise UsageError for an unknown name."""
    config = plant.config
    group_names = [require_known_name(group, config.filters, "filter group")] if group else list(config.filters)
    if area:
        require_known_name(area, list_areas(config), "area")
    zone = config.zone
    with plant.open_store() as store:
        today = get_effective_time(store).astimezone(zone).date()
        forecasts = list_latest_forecasts(store, group_names)
        stops_by_group = {name: list_upcoming_stops(store, name, config.filters[name], today) for name in group_names}

    lines = []
    forecast_times = set()
    retired_units = {(name, unit) for name in group_names for unit in config.filters[name].retired}
    for forecast in forecasts:
        group_config = config.filters[forecast.group]
        is_selected = not area or group_config.get_unit(forecast.unit).area == area
        if is_selected and (forecast.group, forecast.unit) not in retired_units:
            lines.append(build_plan_line(forecast, group_config, stops_by_group[forecast.group], today, zone))
            forecast_times.add(forecast.as_of)
    lines.sort(key=lambda line: (line.work_date or date.max, line.replace_by or date.max, line.group, line.unit))
    return ReplacementPlan(today, min(forecast_times, default=None), lines)


def list_areas(config: PlantConfig) -> list[str]:
    """Return the sorted areas of the configured units."""
    return sorted({unit.area for group in config.filters.values() for unit in group.units.values() if unit.area})


def describe_savings(config: PlantConfig, lines: Iterable[PlanLine]) -> list[str]:
    """Return one paragraph for each group with an economic date: its total annual saving and its configured costs."""
    savings_by_group = defaultdict(list)
    for line in lines:
        if line.annual_saving is not None:
            savings_by_group[line.group].append(line.annual_saving)
    return [
        f"{name}: the estimated annual saving is {sum(savings_by_group[name]):,.0f} "
        f"(units with an economic date: {len(savings_by_group[name]):,}). {_describe_costs(group.costs)}"
        for name, group in config.filters.items()
        if group.costs and name in savings_by_group
    ]


def _describe_costs(costs: FilterCostsConfig) -> str:
    return (
        f"A replacement costs {costs.total_replacement_cost:,g} including labor, and a kWh costs "
        f"{costs.energy_per_kwh:g}. Each fan moves {costs.airflow_m3_per_s:g} m³/s for {costs.hours_per_year:,g} hours "
        f"a year at an efficiency of {costs.fan_efficiency:.0%}. The pressure drop is in {costs.pressure_unit}."
    )
