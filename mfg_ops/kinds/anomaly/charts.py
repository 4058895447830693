"""The control chart of an anomaly model."""

from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import date2num
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from mfg_ops.anomaly.events import AnomalyEvent
from mfg_ops.kinds.anomaly.events import ScoreHistory
from mfg_ops.reports.chart_style import (
    BLUE,
    DEFAULT_WIDTH_INCHES,
    GRAY,
    ORANGE,
    add_legend,
    create_figure,
    format_date_axis,
    format_label,
    render_as_svg,
)

MAX_SENSOR_PANELS = 3
MAX_SHADED_EVENTS = 100
BIN_COUNT = 400  # A series is drawn with the lowest and the highest value of each bin, which keeps every peak.
MIN_SCORE = 0.1
MAX_SCORE = 1000
MIN_TOP_SCORE = 3


def select_chart_sensors(history: ScoreHistory) -> list[str]:
    """Return the sensors that get a panel: the most responsible ones of the newest events."""
    features = [str(sensor.feature) for event in reversed(history.events) for sensor in event.sensors]
    return list(dict.fromkeys(features))[:MAX_SENSOR_PANELS]


@render_as_svg
def plot_control_chart(
    history: ScoreHistory, readings: pd.DataFrame, timezone: str, width: float = DEFAULT_WIDTH_INCHES
) -> Figure:
    """Plot the score with its limit and its events, above the `readings` of `select_chart_sensors`, by key."""
    predictions = history.predictions
    has_times = predictions["time"].notna().any()
    if has_times:
        local_times = predictions["time"].dt.tz_convert(ZoneInfo(timezone)).dt.tz_localize(None)
        positions = pd.Series(date2num(local_times), predictions.index)
    else:
        positions = pd.Series(np.arange(1.0, len(predictions) + 1), predictions.index)

    sensors = [name for name in select_chart_sensors(history) if name in readings]
    figure, panels = create_figure("Control chart", 1 + len(sensors), max_columns=1, panel_height=1.4, width=width)
    _plot_scores(panels[0], positions, predictions["prediction"].astype(float))
    for axes, sensor in zip(panels[1:], sensors, strict=True):
        _plot_sensor(axes, positions, readings[sensor].reindex(predictions.index), predictions["reasons"])
        axes.sharex(panels[0])
    for axes in panels:
        _shade_events(axes, positions, history.events[-MAX_SHADED_EVENTS:])
        if has_times:
            format_date_axis(axes, min_range_days=0)
    if not has_times:
        panels[-1].set_xlabel("Row, in key order")
    add_legend(figure, *panels)
    return figure


def _plot_scores(axes: Axes, positions: pd.Series, scores: pd.Series) -> None:
    scores = scores.clip(MIN_SCORE, MAX_SCORE)
    keys = _select_extreme_keys(scores)
    axes.plot(positions[keys], scores[keys], color=BLUE, linewidth=0.7, label="Score or reading")
    axes.axhline(1, color=GRAY, linestyle="--", linewidth=1, label="Limit")
    axes.set(yscale="log", ylim=(MIN_SCORE, 1.3 * np.fmax(scores.max(), MIN_TOP_SCORE)), title="Score")
    axes.yaxis.set(major_formatter="{x:g}", minor_locator=NullLocator())


def _plot_sensor(axes: Axes, positions: pd.Series, values: pd.Series, reasons: pd.Series) -> None:
    """Plot a sensor's readings, and its expected value in the rows that name it as a reason."""
    values = pd.to_numeric(values, errors="coerce").astype(float)
    keys = _select_extreme_keys(values)
    axes.plot(positions[keys], values[keys], color=BLUE, linewidth=0.7)
    expected_values = pd.Series(
        {key: item["expected"] for key, items in reasons.items() for item in items if item["feature"] == values.name},
        dtype=float,
    )
    keys = expected_values.index.intersection(keys)
    axes.plot(positions[keys], expected_values[keys], ".", color="black", markersize=2.5, label="Expected")
    axes.set_title(format_label(values.name))
    axes.ticklabel_format(axis="y", useOffset=False)


def _shade_events(axes: Axes, positions: pd.Series, events: list[AnomalyEvent]) -> None:
    for event in events:
        # The edge keeps an event of one row visible.
        axes.axvspan(
            positions[event.first_row], positions[event.last_row], color=ORANGE, alpha=0.2, linewidth=2, label="Event"
        )


def _select_extreme_keys(values: pd.Series) -> pd.Index:
    """Return the keys of the lowest and the highest of `values` in each of BIN_COUNT bins, in their order."""
    observed = values.dropna()
    bins = observed.groupby(np.arange(len(observed)) * BIN_COUNT // max(len(observed), 1))
    return observed.index[observed.index.isin([*bins.idxmin(), *bins.idxmax()])]
