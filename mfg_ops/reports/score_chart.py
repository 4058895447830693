"""The chart of a model's scores over time."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mfg_ops.evaluation.metric import Metric
from mfg_ops.reports.chart_style import (
    BLUE,
    DEFAULT_WIDTH_INCHES,
    GRAY,
    GREEN,
    add_legend,
    create_figure,
    format_date_axis,
    format_label,
    render_as_svg,
)
from mfg_ops.store.repositories.monitoring import MonitoringResult
from mfg_ops.store.repositories.versions import VersionScore

# The fraction of the y range that is added above the highest score, so that its marker is not clipped.
_TOP_MARGIN_FRACTION = 0.06


@render_as_svg
def plot_score_history(
    metric: Metric,
    version_scores: Sequence[VersionScore],
    champion_versions: Collection[int | None],
    monitoring_results: Sequence[MonitoringResult],
    width: float = DEFAULT_WIDTH_INCHES,
) -> Figure:
    """Plot each version's score at training time, and the champion's live score on rows that were labeled later."""
    champion_points: list[tuple[datetime, float]] = []
    other_points: list[tuple[datetime, float]] = []
    for version, trained_at, score in version_scores:
        points = champion_points if version in champion_versions else other_points
        points.append((trained_at, score))
    live_points = [(result.as_of, result.live_score) for result in monitoring_results if result.live_score is not None]

    figure, (axes,) = create_figure("", panel_height=2.1, width=width)
    _draw_points(axes, champion_points, "D", color=BLUE, markersize=6, label="promoted version")
    _draw_points(axes, other_points, "o", color=GRAY, markersize=4, label="other version")
    _draw_points(axes, live_points, "+-", color=GREEN, markersize=4, linewidth=1.2, label="live score")
    _set_score_limits(axes, metric)
    axes.set_ylabel(format_label(metric.label))
    format_date_axis(axes)
    add_legend(figure, axes)
    return figure


def _draw_points(axes: Axes, points: Sequence[tuple[datetime, float]], line_format: str, **style: Any) -> None:
    """Draw (time, score) pairs. An empty sequence adds no legend entry."""
    if points:
        times, scores = zip(*points, strict=True)
        axes.plot(times, scores, line_format, **style)


def _set_score_limits(axes: Axes, metric: Metric) -> None:
    """Extend the y axis to the bounds of `metric`. An unbounded side keeps the limit that the data gives it."""
    bottom, top = axes.get_ylim()
    if metric.minimum is not None:
        bottom = metric.minimum
    if metric.maximum is not None:
        top = metric.maximum
    axes.set_ylim(bottom, top + _TOP_MARGIN_FRACTION * (top - bottom))
