"""The forecast of each unit on its own, from all its readings or from those after a given day."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

import numpy as np
import pandas as pd

from mfg_ops.config import FilterGroupConfig
from mfg_ops.kinds.remaining_life.dataset import FilterGroupData
from mfg_ops.kinds.remaining_life.economics import EconomicAdvice, compute_advice
from mfg_ops.parallel import limit_blas_threads
from mfg_ops.pipeline import compute_digest
from mfg_ops.rul import FilterLifeModel
from mfg_ops.rul.events import EventKind
from mfg_ops.rul.forecasting import LIMIT_READING_COUNT, UnitForecast
from mfg_ops.rul.readings import to_epoch_days

logger = logging.getLogger(__name__)

# Fans stop and slow down every day. The readings around such an event are enough to recognize it.
ROUTINE_EVENT_KINDS = (EventKind.STOP, EventKind.SLOWDOWN)
ROUNDING_TOLERANCE = 1e-12


@dataclass(frozen=True)
class UnitResult:
    """What the forecast step keeps of a unit's forecast. It has no reference to the readings.

    Attributes
    ----------
    row : dict
        The row of `FilterLifeModel.forecast_row`.
    advice : EconomicAdvice or None
        The economic replacement age, if the group has `costs`.
    cycle_start_times : list of float
        The start of each service cycle, in days since the Unix epoch.
    event_digest : str
        A digest that changes with each replacement, when a fault starts or ends, and at a reading above the limit.
    """

    row: dict[str, Any]
    advice: EconomicAdvice | None
    cycle_start_times: list[float]
    event_digest: str

    def has_same_forecast(self, other: UnitResult) -> bool:
        """Return whether the advice and all fields of the row, except the number of replacements, equal `other`'s."""
        values, other_values = (
            result.row | {"replacements": 0} | (vars(result.advice) if result.advice else {})
            for result in (self, other)
        )
        return values.keys() == other_values.keys() and all(
            _is_same_value(value, other_values[name]) for name, value in values.items()
        )


def forecast_stored_units(
    data: FilterGroupData, model: FilterLifeModel, start_days: Mapping[str, date | None]
) -> dict[str, UnitResult]:
    """Forecast each unit of `start_days` from that day's readings onward, or from all of them if the day is None."""
    results: dict[str, UnitResult] = {}
    for readings in data.iter_reading_batches(list(start_days), start_days):
        results |= forecast_readings(model, data.group, data.as_of, readings, data.replacements, data.cleanings)
    return results


@limit_blas_threads
def forecast_readings(
    model: FilterLifeModel,
    group: FilterGroupConfig,
    as_of: datetime,
    readings: pd.DataFrame,
    replacements: pd.DataFrame,
    cleanings: pd.DataFrame | None,
) -> dict[str, UnitResult]:
    """Forecast each unit in `readings` at `as_of`."""
    as_of_time = float(to_epoch_days([as_of])[0])
    results = {}
    for unit_readings in model.reading_columns.iter_units(readings, replacements, cleanings):
        unit = str(unit_readings.unit)
        row, forecast = model.forecast_row(unit_readings, as_of_time, group.warn_days)
        if forecast is None:
            results[unit] = UnitResult(row, None, [], "")
            continue
        advice = None
        try:
            advice = compute_advice(model, forecast, group.costs) if group.costs else None
        except Exception:  # The advice is optional, whereas the unit's alerts depend on its forecast.
            logger.exception("Cannot compute the economic date of unit %r", unit)
        start_times = [cycle.start_time for cycle in forecast.cycles]
        results[unit] = UnitResult(row, advice, start_times, _compute_event_digest(forecast))
    return results


def _compute_event_digest(forecast: UnitForecast) -> str:
    events = forecast.events
    event = events.active_event
    fault_name = None if event is None or event.kind in ROUTINE_EVENT_KINDS else event.kind.name
    latest_wear = events.measured_wear[~np.isnan(events.measured_wear)][-LIMIT_READING_COUNT:]
    inferred_flags = [replacement.is_inferred for replacement in events.replacements]
    return compute_digest(inferred_flags, fault_name, int((latest_wear >= events.measured_limit).sum()))


def _is_same_value(value: Any, other: Any) -> bool:
    if isinstance(value, float) and isinstance(other, float):
        is_close = math.isclose(value, other, rel_tol=ROUNDING_TOLERANCE, abs_tol=ROUNDING_TOLERANCE)
        return is_close or (math.isnan(value) and math.isnan(other))
    return bool(value == other)
