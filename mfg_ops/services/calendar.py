"""The replacement plan as an iCalendar file (RFC 5545).

A unit has one replacement event and one order event, whose UIDs never change. When a calendar application imports the
file again, it therefore moves them, also after a replacement and after its undo.
"""

from datetime import UTC, date, datetime, timedelta
from enum import StrEnum

from icalendar import Calendar, Event

from mfg_ops.alerts.formatting import sanitize_text
from mfg_ops.config import FilterGroupConfig
from mfg_ops.context import PlantContext
from mfg_ops.kinds.remaining_life.planning import PlanLine
from mfg_ops.pipeline import compute_digest
from mfg_ops.services.planning import build_plan
from mfg_ops.store.repositories.forecasts import index_last_replacement_dates
from mfg_ops.store.repositories.retired_units import list_inactive_units

# SEQUENCE is a 32-bit integer. As the seconds since this time, it is valid until 2088.
SEQUENCE_EPOCH = datetime(2020, 1, 1, tzinfo=UTC)


class EventType(StrEnum):
    """The types of a unit's events. The name is part of the UID, and the value starts the summary."""

    REPLACEMENT = "Replace the filter of"
    ORDER = "Order a filter for"


def build_replacement_calendar(plant: PlantContext, group: str | None = None, area: str | None = None) -> bytes:
    """Return all-day events for the plan of `group` and `area`.

    The events of a unit that has lost its date, or has been retired or merged, are canceled.
    """
    config = plant.config
    plan = build_plan(plant, group, area)
    with plant.open_store() as store:
        last_dates = index_last_replacement_dates(store)
        inactive_units = [
            (name, unit)
            for name in ([group] if group else config.filters)
            for unit in sorted(list_inactive_units(store, config, name))
            if not area or config.filters[name].get_unit(unit).area == area
        ]
    # A date also changes with the config and with the day, so the revision is the export's time and not the forecast's.
    export_time = datetime.now(UTC)
    calendar = Calendar(version="2.0", prodid="-//mfg-ops//filters//EN")
    for line in plan.lines:
        for event_type in _list_event_types(config.filters[line.group]):
            event_date = line.order_by if event_type == EventType.ORDER else line.work_date
            start_date = event_date or last_dates.get((line.group, line.unit))
            if start_date is not None:
                event = _build_event(line.group, line.unit, event_type, start_date, export_time)
                event.add("status", "CONFIRMED" if event_date else "CANCELLED")
                event.add("description", _describe_line(line))
                if line.area:
                    event.add("location", sanitize_text(line.area))
                calendar.add_component(event)
    for name, unit in inactive_units:
        for event_type in _list_event_types(config.filters[name]):
            event = _build_event(name, unit, event_type, plan.today, export_time)
            event.add("status", "CANCELLED")
            calendar.add_component(event)
    return calendar.to_ical()


def _list_event_types(group: FilterGroupConfig) -> list[EventType]:
    return [EventType.REPLACEMENT] if group.lead_time_days is None else list(EventType)


def _build_event(group: str, unit: str, event_type: EventType, start_date: date, export_time: datetime) -> Event:
    event = Event(uid=f"{compute_digest(group, unit, event_type.name)}@mfg-ops")
    event.add("summary", f"{event_type} {sanitize_text(unit)} ({group})")
    event.add("sequence", int((export_time - SEQUENCE_EPOCH).total_seconds()))
    event.add("dtstamp", export_time)
    event.add("dtstart", start_date)
    event.add("dtend", start_date + timedelta(days=1))
    return event


def _describe_line(line: PlanLine) -> str:
    values_by_label = {
        "Replace by": line.replace_by,
        "Planned stop": line.planned_stop,
        "Order by": line.order_by,
        "Economic date": line.economic_date,
        "Asset": line.asset_id,
    }
    sentences = [f"{label}: {value}." for label, value in values_by_label.items() if value]
    return sanitize_text(" ".join([line.note, *sentences]))
