"""The chart of the forecasts and alerts that were issued for finished lives."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import date2num
from matplotlib.figure import Figure

from mfg_ops.config import FilterGroupConfig
from mfg_ops.kinds.remaining_life.accuracy import AlertVerdict, LifeOutcome, ScoredLife
from mfg_ops.reports.chart_style import (
    BLUE,
    GRAY,
    GREEN,
    ORANGE,
    PINK,
    YELLOW,
    add_legend,
    create_figure,
    format_date_axis,
    render_as_svg,
)

MAX_FORECAST_LINES = 50
MAX_ALERT_MARKERS = 1_000
# The forecast axes cover this multiple of `warn_days`.
AXIS_WARN_DAYS_MULTIPLE = 3
MIN_TWO_COLUMN_WIDTH_INCHES = 6
# The legend label, the marker and the color of each verdict.
VERDICT_STYLES = {
    AlertVerdict.TIMELY: ("timely alert", "o", GREEN),
    AlertVerdict.LATE: ("late alert", "D", YELLOW),
    AlertVerdict.MISSED: ("missed alert", "X", ORANGE),
    AlertVerdict.FALSE: ("false alert", "s", PINK),
    AlertVerdict.UNKNOWN: ("replaced early", "^", GRAY),
}


@render_as_svg
def plot_forecast_accuracy(lives: Sequence[ScoredLife], group: FilterGroupConfig, width: float) -> Figure:
    """Plot the forecasts against the actual days left, and the alerts' lead times. `lives` is newest first."""
    column_count = 2 if width >= MIN_TWO_COLUMN_WIDTH_INCHES else 1
    figure, panels = create_figure("", 2, column_count, panel_height=2.8, width=width)
    _draw_forecasts(panels[0], lives, AXIS_WARN_DAYS_MULTIPLE * group.warn_days)
    _draw_lead_times(panels[1], lives[:MAX_ALERT_MARKERS], group.critical_days)
    add_legend(figure, *panels)
    return figure


def _draw_forecasts(axes: Axes, lives: Sequence[ScoredLife], max_days: float) -> None:
    completed_lives = [life for life in lives if life.record.outcome != LifeOutcome.REPLACED_EARLY]
    for life in completed_lives[:MAX_FORECAST_LINES]:
        axes.plot(life.days_to_end, life.rul, ".-", color=BLUE, alpha=0.5, lw=0.8, ms=2, label="one filter's forecasts")
    if not completed_lives:
        axes.text(0.95, 0.9, "No filter reached its limit", ha="right", transform=axes.transAxes)
    axes.plot([0, max_days], [0, max_days], color="black", linewidth=0.8, label="exact forecast")
    axes.set(title="Forecasts", xlabel="actual days left", ylabel="forecast days left")
    axes.set(xlim=(max_days, 0), ylim=(0, 1.5 * max_days))


def _draw_lead_times(axes: Axes, lives: Sequence[ScoredLife], critical_days: float) -> None:
    """Draw one marker for each life. A life without an alert before its end has the lead time 0."""
    for verdict, (label, marker, color) in VERDICT_STYLES.items():
        records = [life.record for life in lives if life.record.alert == verdict]
        if records:
            times = date2num([record.ended_at for record in records])
            lead_days = np.clip([record.lead_days or 0 for record in records], 0, None)
            axes.plot(times, lead_days, marker, color=color, markersize=5, label=label, clip_on=False)
    axes.axhline(critical_days, color="black", linewidth=0.8, linestyle="--", label="minimum lead time")
    axes.set(title="First alerts", ylabel="days before the end of the life", ylim=(0, None))
    format_date_axis(axes)
