"""Queries on the remaining useful life (RUL) forecasts of filters."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from mfg_ops.config import PlantConfig
from mfg_ops.context import PlantContext
from mfg_ops.enums import FilterState
from mfg_ops.store.repositories import forecasts as forecast_repository
from mfg_ops.store.repositories.forecasts import Forecast

if TYPE_CHECKING:
    from mfg_ops.rul import FilterLifeModel
    from mfg_ops.rul.readings import UnitReadings

DUE_STATES = (FilterState.WARNING, FilterState.CRITICAL)


@dataclass(frozen=True)
class UnitHistory:
    """A unit's readings up to its latest forecast, and the model that currently forecasts it."""

    model: FilterLifeModel
    readings: UnitReadings


def list_forecasts(plant: PlantContext) -> list[Forecast]:
    """Return the latest forecast of each unit, most urgent first."""
    with plant.open_store() as store:
        return forecast_repository.list_latest_forecasts(store, plant.config.filters)


def select_due_forecasts(forecasts: Iterable[Forecast]) -> list[Forecast]:
    """Return the forecasts of the filters that are due for replacement."""
    return [forecast for forecast in forecasts if forecast.state in DUE_STATES]


def search_forecasts(config: PlantConfig, forecasts: Iterable[Forecast], text: str) -> list[Forecast]:
    """Return the forecasts whose group, unit, area or asset id contains `text`, ignoring case."""

    def get_searched_text(forecast: Forecast) -> str:
        unit = config.filters[forecast.group].get_unit(forecast.unit)
        return " ".join(filter(None, [forecast.group, forecast.unit, unit.area, unit.asset_id])).casefold()

    return [forecast for forecast in forecasts if text.casefold() in get_searched_text(forecast)]


def build_forecast_record(config: PlantConfig, forecast: Forecast) -> dict[str, Any]:
    """Return the fields of `forecast`, followed by the unit's limit, area and asset id."""
    group = config.filters[forecast.group]
    # `asdict` would copy each value, which takes most of the time of a large listing.
    return vars(forecast) | vars(group.get_unit(forecast.unit)) | {"limit": group.get_limit(forecast.unit)}


def find_unit_forecasts(plant: PlantContext, group: str, unit: str) -> list[Forecast] | None:
    """Return the recent forecasts of a unit, oldest first, or None if it has none."""
    if group not in plant.config.filters:
        return None
    unit = unit.replace("\0", "")  # Postgres rejects text that contains NUL.
    with plant.open_store() as store:
        return forecast_repository.list_unit_forecasts(store, group, unit) or None


def find_unit_history(plant: PlantContext, group: str, unit: str) -> UnitHistory | None:
    """Return a unit's readings and its active model, or None if it has no forecast or no readings."""
    from mfg_ops.kinds.remaining_life.dataset import FilterGroupData  # This imports pandas and scikit-learn.

    unit_forecasts = find_unit_forecasts(plant, group, unit)
    if unit_forecasts is None:
        return None
    latest_forecast = unit_forecasts[-1]
    with plant.open_store() as store:
        group_data = FilterGroupData(store, group, plant.config.filters[group], latest_forecast.as_of)
        fleet = group_data.load_fleet([latest_forecast.unit])
        if not fleet:
            return None
        model, _ = group_data.load_active_model(fleet)
    return UnitHistory(model, fleet[0])
