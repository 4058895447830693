"""Charts of filter signals, remaining useful life (RUL) forecasts, and the effect of the environment on lifetime.

Reading times are days since the Unix epoch, which is also Matplotlib's representation of dates.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import date2num
from matplotlib.figure import Figure

from mfg_ops.preprocessing import FloatArray
from mfg_ops.reports.chart_style import (
    BLUE,
    GRAY,
    GREEN,
    ORANGE,
    add_legend,
    create_figure,
    format_date_axis,
    format_label,
    render_as_svg,
)
from mfg_ops.rul import FilterLifeModel
from mfg_ops.rul.base import LifetimeCurve
from mfg_ops.rul.cycles import ServiceCycle
from mfg_ops.rul.distribution import RULDistribution
from mfg_ops.rul.forecasting import FAN_OFF_NOTE, UnitForecast
from mfg_ops.rul.readings import UnitReadings
from mfg_ops.rul.time_series import downsample_mean
from mfg_ops.rul.wear import WearMethod
from mfg_ops.store.repositories.forecasts import Forecast

MAX_POINTS_PER_CYCLE = 120
MAX_READING_POINTS = 600
FORECAST_PATH_POINTS = 30
INCHES_PER_CYCLE = 1.5
MAX_PANEL_TITLE_LENGTH = 60
# A line with at least this many points is drawn without markers.
DENSE_FORECAST_COUNT = 40
DENSE_COVARIATE_VALUE_COUNT = 10


@render_as_svg
def plot_fan_charts(model: FilterLifeModel, fleet: Sequence[UnitReadings]) -> Figure:
    """Plot the last two service cycles and the forecast of each unit."""
    title = f"{format_label(model.signal)} of the most urgent units, with the 90% interval for reaching the limit"
    figure, panels = create_figure(title, len(fleet), max_columns=2, panel_height=2)
    for readings, axes in zip(fleet, panels, strict=True):
        summary = _draw_unit(axes, model, readings, cycle_count=2)
        axes.set_title(f"{format_label(readings.unit)}: {summary}"[:MAX_PANEL_TITLE_LENGTH])
    add_legend(figure, panels[0])
    return figure


@render_as_svg
def plot_unit_history(model: FilterLifeModel, readings: UnitReadings, width: float) -> Figure:
    """Plot the forecast of one unit, after as many service cycles as fit in `width` inches."""
    figure, (axes,) = create_figure("", panel_height=2.4, width=width)
    _draw_unit(axes, model, readings, cycle_count=round(width / INCHES_PER_CYCLE))
    axes.set_ylabel(format_label(model.signal))
    add_legend(figure, axes)
    return figure


@render_as_svg
def plot_forecast_history(forecasts: Sequence[Forecast], warn_days: float, width: float) -> Figure:
    """Plot the stored RUL forecasts of one unit against their as-of times."""
    figure, (axes,) = create_figure("", panel_height=2.1, width=width)
    times = date2num([forecast.as_of for forecast in forecasts])
    rul_days = np.array([forecast.rul_days for forecast in forecasts], dtype=float)
    lower_days = np.array([forecast.lower_days for forecast in forecasts], dtype=float)
    upper_days = np.array([forecast.upper_days for forecast in forecasts], dtype=float)
    marker = "." if len(forecasts) < DENSE_FORECAST_COUNT else None
    axes.plot(times, rul_days, color=BLUE, linewidth=1.2, marker=marker, label="days left")
    axes.fill_between(times, lower_days, upper_days, color=BLUE, alpha=0.2, linewidth=0, label="90% interval")
    axes.axhline(warn_days, color="black", linewidth=0.8, linestyle="--", label="warning threshold")
    axes.set(ylabel="days", ylim=(0, 1.4 * np.nanmax([*rul_days, warn_days])))
    format_date_axis(axes)
    add_legend(figure, axes)
    return figure


@render_as_svg
def plot_lifetime_curves(covariate_names: Sequence[str], curves: Sequence[LifetimeCurve]) -> Figure:
    """Plot the expected lifetime against each environment column."""
    title = "Filter lifetime in days by each condition, with the other conditions at typical values"
    figure, panels = create_figure(title, len(covariate_names))
    max_lifetime = max(curve.lifetimes.max() for curve in curves)
    for name, curve, axes in zip(covariate_names, curves, panels, strict=True):
        marker = "o" if len(np.unique(curve.covariate_values)) < DENSE_COVARIATE_VALUE_COUNT else None
        axes.plot(curve.covariate_values, curve.lifetimes, color=BLUE, marker=marker)
        axes.set(xlabel=format_label(name), ylim=(0, 1.05 * max_lifetime))
    return figure


@render_as_svg
def plot_backtest(forecasts: pd.DataFrame) -> Figure:
    """Plot the predicted against the true RUL of `BacktestResult.forecasts`."""
    figure, (axes,) = create_figure("Backtest: forecast and actual remaining useful life", panel_height=3.4)
    is_covered = forecasts["true_rul"].between(forecasts["lower"], forecasts["upper"])
    covered = forecasts[is_covered]
    uncovered = forecasts[~is_covered]
    max_rul = forecasts["true_rul"].max()
    axes.plot([0, max_rul], [0, max_rul], color=GRAY, linewidth=0.8)
    axes.plot(covered["true_rul"], covered["rul"], ".", color=BLUE, label="actual value inside the 90% interval")
    axes.plot(uncovered["true_rul"], uncovered["rul"], "x", color=ORANGE, markersize=4, label="outside the interval")
    axes.set(xlabel="actual days left", ylabel="forecast days left", ylim=(0, 1.5 * max_rul))
    add_legend(figure, axes)
    return figure


def _draw_unit(axes: Axes, model: FilterLifeModel, readings: UnitReadings, cycle_count: int) -> str:
    """Draw the limit, a unit's last `cycle_count` service cycles and its forecast. Return a summary of the forecast."""
    limit = model.limit if readings.limit is None else readings.limit
    axes.axhline(limit, color="black", linewidth=0.8, linestyle="--", label="limit")
    forecast = model.forecast_unit(readings)
    cycles = [cycle for cycle in forecast.cycles[-cycle_count:] if cycle.has_valid_samples] if forecast else []
    if forecast is None or not cycles:
        return FAN_OFF_NOTE

    current_cycle = cycles[-1]
    is_cleaned = len(forecast.events.cleaning_times) > 0
    for cycle in cycles:
        times = downsample_mean(cycle.time[cycle.valid_samples.indices], MAX_POINTS_PER_CYCLE)
        signal = _convert_to_signal(model, forecast, _downsample_wear(cycle))
        label = "signal after cleaning" if is_cleaned else "normalized signal"
        axes.plot(times, signal, color=BLUE, linewidth=1.2, label=label if cycle is current_cycle else None)
    replacement_times = [cycle.start_time for cycle in cycles if cycle.starts_at_replacement]
    for index, time in enumerate(replacement_times):
        axes.axvline(time, color=GREEN, linewidth=1, linestyle=":", label="replacement" if index == 0 else None)

    event = forecast.events.active_event
    if is_cleaned or event is not None:
        start_time = cycles[0].start_time if is_cleaned else current_cycle.time[-1]
        rows = np.flatnonzero(readings.time > start_time)
        rows = rows[:: 1 + len(rows) // MAX_READING_POINTS]
        axes.plot(
            readings.time[rows], readings.signal[rows], ".", color=GRAY, markersize=1.5, label="readings", zorder=1
        )
    distribution = model.predict_distribution(current_cycle)
    if 0 < distribution.upper < np.inf:
        _draw_forecast(axes, model, forecast, current_cycle, distribution)
    format_date_axis(axes)
    return event.kind.note if event else distribution.note or f"{distribution.rul:.0f} days left"


def _draw_forecast(
    axes: Axes, model: FilterLifeModel, forecast: UnitForecast, cycle: ServiceCycle, distribution: RULDistribution
) -> None:
    """Draw the path from the end of `cycle` to the limit, along the degradation curve if the model has one."""
    progress = np.linspace(0, 1, FORECAST_PATH_POINTS)
    current_wear = _downsample_wear(cycle)[-1]
    wear = current_wear + (cycle.limit_wear - current_wear) * progress
    if isinstance(model.method_, WearMethod):
        curve = model.method_.degradation_curve
        start_fraction, end_fraction = curve.convert_to_capacity_fraction(wear[[0, -1]])
        wear = curve.convert_to_wear(start_fraction + (end_fraction - start_fraction) * progress)
    signal = _convert_to_signal(model, forecast, wear)

    start_time = cycle.time[-1]
    earliest_times = start_time + progress * distribution.lower
    latest_times = start_time + progress * distribution.upper
    axes.fill_betweenx(signal, earliest_times, latest_times, color=ORANGE, alpha=0.25, linewidth=0)
    axes.plot(start_time + progress * distribution.rul, signal, color=ORANGE, linewidth=1.2, label="forecast")


def _convert_to_signal(model: FilterLifeModel, forecast: UnitForecast, wear: FloatArray) -> FloatArray:
    """Return the normalized signal at `wear`. For a cleanable filter, this is the signal after a cleaning."""
    return model.health_indicator_.convert_to_signal(wear * (1 - forecast.events.cake_wear))


def _downsample_wear(cycle: ServiceCycle) -> FloatArray:
    return downsample_mean(cycle.valid_samples.wear, MAX_POINTS_PER_CYCLE)
