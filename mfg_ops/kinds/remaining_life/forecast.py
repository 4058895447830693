"""The forecast step. It reads only the store, so it also works while the source or MLflow is unavailable."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from datetime import date, timedelta, tzinfo
from typing import Any

import numpy as np
import pandas as pd

from mfg_ops import serialization
from mfg_ops.alert_subject import AlertSubject
from mfg_ops.alerts.rules import CheckResult
from mfg_ops.alerts.state import update_alerts
from mfg_ops.enums import AlertKind, DagName, FilterCondition, Severity
from mfg_ops.kinds.remaining_life.alert_checks import get_filter_state, withhold_ok_state
from mfg_ops.kinds.remaining_life.dataset import FilterGroupData
from mfg_ops.kinds.remaining_life.economics import EconomicAdvice
from mfg_ops.kinds.remaining_life.history_cutoffs import CutoffForecaster
from mfg_ops.kinds.remaining_life.unit_results import UnitResult, forecast_readings, forecast_stored_units
from mfg_ops.pipeline import StepContext, StepOutput
from mfg_ops.rul import FilterLifeModel
from mfg_ops.store.repositories.forecasts import (
    Forecast,
    downsample_history,
    list_latest_forecasts,
    list_unit_forecasts,
    list_units_forecast_in_run,
    save_forecasts,
)
from mfg_ops.store.repositories.readings import list_units
from mfg_ops.store.repositories.replacements import wait_for_unit_changes
from mfg_ops.store.repositories.retired_units import list_inactive_units
from mfg_ops.store.repositories.versions import load_champion

logger = logging.getLogger(__name__)

DECIMALS_BY_COLUMN = {"rul": 2, "lower": 2, "upper": 2, "chance": 2, "unseen": 3, "stuck": 2, "max_silence": 2}
MAX_REPLACE_BY_DAYS = 36_500  # This keeps `replace_by` within the range of `datetime.date`.
FULL_HISTORY_RETENTION = timedelta(days=2)  # Older forecasts are downsampled to one per unit and day.


def run_forecast_step(context: StepContext) -> StepOutput:
    """Forecast the units that no partition task has forecast in this run, and downsample older forecasts."""
    update_alerts(context.store, [_check_champion_compatibility(context)], context.as_of)
    forecast_units(context, slice(None))
    retired_units = list_inactive_units(context.store, context.config, context.name)
    downsample_history(context.store, context.name, context.as_of - FULL_HISTORY_RETENTION, retired_units)

    forecasts = list_latest_forecasts(context.store, [context.name])
    if not forecasts:
        return StepOutput("no readings yet")
    state_counts = Counter(forecast.state for forecast in forecasts)
    summary = ", ".join(f"{count} {state}" for state, count in sorted(state_counts.items()))
    version = forecasts[0].model_version
    if version is None:
        return StepOutput(f"{summary}, by the trend, with no champion")
    return StepOutput(f"{summary}, by version {version}")


def forecast_units(context: StepContext, unit_slice: slice) -> None:
    """Forecast and save `unit_slice` of the group's units, except retired ones and those that this run has saved."""
    assert context.run is not None
    store = context.store
    wait_for_unit_changes(store)
    skipped_units = list_inactive_units(store, context.config, context.name)
    skipped_units.update(list_units_forecast_in_run(store, context.name, context.run.id))
    units = [unit for unit in list_units(store, context.name, context.as_of)[unit_slice] if unit not in skipped_units]
    if not units:
        return

    logger.info("Forecasting %d units of filter group %s", len(units), context.name)
    data = FilterGroupData.from_context(context)
    model, version = data.load_active_model()
    if version is None:  # The trend model is fitted in each run, so no earlier run can verify a cutoff for it.
        results = forecast_stored_units(data, model, dict.fromkeys(units))
    else:
        is_nightly = context.run.dag == DagName.NIGHTLY
        results = CutoffForecaster(data, model, version).forecast_units(units, reads_whole_history=is_nightly)
    previous_forecasts = {forecast.unit: forecast for forecast in list_latest_forecasts(store, [context.name])}
    save_forecasts(store, context.run.id, _build_forecasts(context, model, version, results, previous_forecasts))


def refresh_unit_forecast(context: StepContext, unit: str) -> Forecast | None:
    """Forecast one unit at `context.as_of` and save the result. Return None if it is retired or has no readings."""
    if unit in list_inactive_units(context.store, context.config, context.name):
        return None
    data = FilterGroupData.from_context(context)
    readings = data.load_readings([unit])
    if readings.empty:
        return None
    model, version = data.load_active_model()
    last_forecasts = list_unit_forecasts(context.store, context.name, unit, limit=1)
    previous_forecasts = {forecast.unit: forecast for forecast in last_forecasts}
    forecasts = compute_forecasts(
        context, model, version, readings, previous_forecasts, data.replacements, data.cleanings
    )
    save_forecasts(context.store, None, forecasts)
    return forecasts[0]


def compute_forecasts(
    context: StepContext,
    model: FilterLifeModel,
    model_version: int | None,
    readings: pd.DataFrame,
    previous_forecasts: Mapping[str, Forecast],
    replacements: pd.DataFrame,
    cleanings: pd.DataFrame | None = None,
) -> list[Forecast]:
    """Return the forecast of each unit in `readings`, with its economic date if the group has `costs`."""
    group = context.config.filters[context.name]
    results = forecast_readings(model, group, context.as_of, readings, replacements, cleanings)
    return _build_forecasts(context, model, model_version, results, previous_forecasts)


def _build_forecasts(
    context: StepContext,
    model: FilterLifeModel,
    model_version: int | None,
    results: Mapping[str, UnitResult],
    previous_forecasts: Mapping[str, Forecast],
) -> list[Forecast]:
    """Convert `results` to stored forecasts. A fall that most of the units share is attributed to the fans."""
    frame = model.build_forecast_frame({unit: result.row for unit, result in results.items()})
    # The store represents both an unknown and an unbounded value as NULL.
    frame = frame.round(DECIMALS_BY_COLUMN).replace(np.inf, np.nan).astype(object)
    frame = frame.where(frame.notna(), None)
    forecasts = []
    for row in frame.itertuples():
        forecast = _build_forecast(context, row, model_version, previous_forecasts.get(row.Index))
        forecasts.append(_add_advice(forecast, results[row.Index].advice, context.config.zone))
    return forecasts


def _add_advice(forecast: Forecast, advice: EconomicAdvice | None, zone: tzinfo) -> Forecast:
    """Return `forecast` with the economic fields of `advice`. The economic date is never after `replace_by`."""
    if advice is None or forecast.replace_by is None or forecast.installed_at is None:
        return forecast
    economic_time = forecast.installed_at + timedelta(days=min(advice.economic_age, MAX_REPLACE_BY_DAYS))
    return replace(
        forecast,
        economic_date=min(economic_time.astimezone(zone).date(), forecast.replace_by),
        annual_saving=round(advice.annual_saving, 2),
        economic_age_days=round(advice.economic_age, 2),
        economic_reading=float(f"{advice.economic_signal:.4g}"),
        present_age_days=round(advice.present_age, 2),
    )


def _build_forecast(context: StepContext, row: Any, model_version: int | None, previous: Forecast | None) -> Forecast:
    """Convert a row of `FilterLifeModel.forecast`, with None for missing values, to a stored forecast."""
    group = context.config.filters[context.name]
    forecast = Forecast(
        group=context.name,
        as_of=context.as_of,
        unit=row.Index,
        state=get_filter_state(row.lower, row.at_least, row.at_limit, group),
        rul_days=row.rul,
        lower_days=row.lower,
        upper_days=row.upper,
        at_least=row.at_least,
        replace_by=_get_replacement_date(context, row, previous),
        chance_due=row.chance,
        unseen=row.unseen,
        age_days=row.age,
        replacements=row.replacements,
        reading=row.reading,
        read_at=None if row.read_at is None else row.read_at.to_pydatetime(),
        at_limit=row.at_limit,
        stuck_days=row.stuck,
        note=row.note,
        model_version=model_version,
        condition=FilterCondition(row.condition),
        normalized_reading=row.normalized_reading,
        valid_at=None if row.valid_at is None else row.valid_at.to_pydatetime(),
        inferred=row.inferred,
        cleanings=row.cleanings,
        age_limited=row.age_limited,
        max_silence_days=row.max_silence,
    )
    return withhold_ok_state(forecast, group)


def _get_replacement_date(context: StepContext, row: Any, previous: Forecast | None) -> date | None:
    """Return the date on which the lower bound reaches 0. An overdue filter keeps the date that was last given."""
    if row.lower is None or row.at_least:
        return None
    zone = context.config.zone
    if row.lower == 0 and not row.age_limited and previous and previous.replacements == row.replacements:
        previous_date = previous.replace_by
        if previous_date and previous_date <= context.as_of.astimezone(zone).date():
            return previous_date
    deadline = context.as_of + timedelta(days=min(row.lower, MAX_REPLACE_BY_DAYS) - row.overdue)
    return deadline.astimezone(zone).date()


def _check_champion_compatibility(context: StepContext) -> CheckResult:
    """Check whether forecasts fall back to the trend because the champion does not match the config."""
    subject = AlertSubject.for_system(context.name)
    champion = load_champion(context.store, context.name)
    if champion is None:
        return CheckResult(subject, AlertKind.INCOMPATIBLE_CHAMPION, None)
    mismatch = FilterGroupData.from_context(context).describe_mismatch(serialization.loads(champion.archive))
    if not mismatch:
        return CheckResult(subject, AlertKind.INCOMPATIBLE_CHAMPION, None, f"Forecasts use version {champion.version}.")
    text = (
        f"Forecasts use the trend, because the champion, version {champion.version}, was trained with {mismatch}. "
        "Revert the config, or promote a version that matches it."
    )
    return CheckResult(subject, AlertKind.INCOMPATIBLE_CHAMPION, Severity.WARNING, text)
