"""Charts of an S-MTS classifier's Mahalanobis distances (MD) and feature selection."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, PercentFormatter

from mfg_ops.classify.smts import FeatureSelectionReport
from mfg_ops.preprocessing import ObjectArray
from mfg_ops.reports.chart_style import BLUE, GRAY, ORANGE, add_legend, create_figure, format_label, render_as_svg

MAX_FEATURES = 30
MAX_CLASSES = 9
DISTANCE_BOUNDS = (0.03, 300)  # Distances are clipped to this range, which lies inside the bins.
LOG_DISTANCE_BIN_EDGES = np.linspace(-1.6, 2.6, 36)


@render_as_svg
def plot_feature_gains(gains: pd.Series, selected_count: int) -> Figure:
    """Plot `gains`, which is ordered by feature rank. The first `selected_count` features are the selected ones."""
    gains = gains[:MAX_FEATURES]
    figure, (axes,) = create_figure(
        "Gain of each feature, given the features above it", panel_height=0.6 + 0.2 * len(gains)
    )
    positions = np.arange(len(gains))
    axes.barh(positions[:selected_count], gains[:selected_count], color=BLUE, label="selected")
    if len(gains) > selected_count:
        axes.barh(positions[selected_count:], gains[selected_count:], color=GRAY, label="dropped")
        axes.axhline(selected_count - 0.5, color=GRAY, linestyle=":")
    axes.set_yticks(positions, [format_label(name) for name in gains.index])
    axes.set(ylim=(len(gains), -1), xlabel="gain: reduction in log loss")
    axes.axvline(0, color=GRAY, linewidth=0.8)
    add_legend(figure, axes)
    return figure


@render_as_svg
def plot_distances(distances: pd.DataFrame, labels: ObjectArray, novelty_threshold: float) -> Figure:
    """Plot histograms of the distance from each class, for the rows of that class and for all other rows."""
    classes = pd.Series(labels).value_counts().index.intersection(distances.columns, sort=False)[:MAX_CLASSES]
    title = "Mahalanobis distance (MD) of the training rows from each class"
    figure, panels = create_figure(title, max(len(classes), 1), panel_height=1.8)
    log_distances = np.log10(distances.clip(*DISTANCE_BOUNDS))
    for name, axes in zip(classes, panels, strict=False):
        is_in_class = labels == name
        layers = [(is_in_class, BLUE, "rows of this class", True), (~is_in_class, ORANGE, "other rows", False)]
        for row_mask, color, label, is_filled in layers:
            counts, _ = np.histogram(log_distances[name][row_mask], LOG_DISTANCE_BIN_EDGES)
            fractions = counts / max(row_mask.sum(), 1)
            axes.stairs(fractions, LOG_DISTANCE_BIN_EDGES, color=color, fill=is_filled, linewidth=1.3, label=label)
        threshold_label = "novel if beyond this for all classes"
        axes.axvline(np.log10(novelty_threshold), color=GRAY, linestyle=":", label=threshold_label)
        axes.set_xticks([-1, 0, 1, 2], ["0.1", "1", "10", "100"])
        axes.yaxis.set_major_locator(NullLocator())
        axes.set_title(format_label(name))
    add_legend(figure, panels[0])
    return figure


@render_as_svg
def plot_feature_selection(report: FeatureSelectionReport) -> Figure:
    """Plot the cross-validated accuracy against the number of selected features."""
    figure, (axes,) = create_figure("Cross-validated accuracy by number of selected features", panel_height=3)
    feature_counts = report.feature_counts
    axes.plot(feature_counts, report.accuracy, "o-", color=BLUE, markersize=4, label="accuracy")
    axes.plot(feature_counts, report.balanced_accuracy, "s--", color=ORANGE, markersize=4, label="balanced accuracy")
    minimal_count = len(report.smallest)
    label = f"fewest features within 1 point of the best: {minimal_count}"
    axes.axvline(minimal_count, color=GRAY, linestyle=":", label=label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set_xlabel("number of features")
    add_legend(figure, axes)
    return figure
