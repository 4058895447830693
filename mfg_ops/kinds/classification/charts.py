"""Charts of a classifier's validation predictions and of its training rows."""

from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from sklearn.metrics import precision_recall_curve

from mfg_ops.preprocessing import ObjectArray
from mfg_ops.reports.chart_style import (
    BLUE,
    COLORS,
    GRAY,
    MARKERS,
    ORANGE,
    add_legend,
    create_figure,
    format_label,
    render_as_svg,
)

MAX_CLASSES = 20
MAX_HORIZONTAL_TICK_LABELS = 7
MIN_DARK_CELL_FRACTION = 0.55  # A darker cell of the confusion matrix needs white text.
MAX_SCATTER_POINTS = 600
MAX_SCATTER_COLUMNS = 6


@render_as_svg
def plot_confusion_matrix(y_true: ObjectArray, y_pred: ObjectArray) -> Figure:
    """Plot the row counts of the most frequent classes, shaded by their fraction of the true class."""
    classes = pd.Series(np.append(y_true, y_pred)).value_counts().index[:MAX_CLASSES]
    counts = pd.crosstab(y_true, y_pred).reindex(index=classes, columns=classes, fill_value=0).to_numpy()
    fractions = counts / counts.sum(axis=1, keepdims=True).clip(min=1)

    figure, (axes,) = create_figure(
        "Validation rows by true and predicted class", panel_height=1.6 + 0.35 * len(classes)
    )
    colormap = LinearSegmentedColormap.from_list("", ["#f3f4f6", BLUE])
    axes.pcolormesh(fractions, cmap=colormap, vmin=0, vmax=1, edgecolor="white")
    for (row, column), count in np.ndenumerate(counts):
        color = "white" if fractions[row, column] > MIN_DARK_CELL_FRACTION else "black"
        axes.text(column + 0.5, row + 0.5, f"{count:,}" if count else "", ha="center", va="center", color=color)

    tick_positions = np.arange(len(classes)) + 0.5
    tick_labels = [format_label(name) for name in classes]
    axes.set_xticks(tick_positions, tick_labels, rotation=30 if len(classes) > MAX_HORIZONTAL_TICK_LABELS else 0)
    axes.set_yticks(tick_positions, tick_labels)
    axes.set(xlabel="predicted class", ylabel="true class", ylim=(len(classes), 0))
    return figure


@render_as_svg
def plot_precision_recall(y_true: ObjectArray, y_pred: ObjectArray, probabilities: pd.DataFrame) -> Figure:
    """Plot a precision-recall curve for each class that is a column of `probabilities` and occurs in `y_true`."""
    title = "Precision and recall on the validation rows. Markers show the model's operating point"
    figure, (axes,) = create_figure(title, panel_height=3.6)
    classes = [name for name in probabilities.columns if (y_true == name).any()]
    for name, color, marker in zip(classes, COLORS, cycle(MARKERS)):
        is_actual = y_true == name
        is_predicted = y_pred == name
        precisions, recalls, _ = precision_recall_curve(is_actual, probabilities[name], drop_intermediate=True)
        axes.step(recalls, precisions, where="post", color=color, linewidth=1.2)

        true_positive_count = (is_actual & is_predicted).sum()
        recall = true_positive_count / is_actual.sum()
        precision = true_positive_count / max(is_predicted.sum(), 1)
        label = format_label(name)
        axes.plot(recall, precision, marker, color=color, markeredgecolor="white", markersize=9, label=label)
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1.02), ylim=(0, 1.04))
    if classes:
        add_legend(figure, axes)
    return figure


@render_as_svg
def plot_synthetic_rows(
    real_rows: pd.DataFrame,
    real_labels: ObjectArray,
    synthetic_rows: pd.DataFrame,
    synthetic_labels: ObjectArray,
    sampler_description: str,
) -> Figure:
    """Plot the real and synthetic rows of the most oversampled class, with one panel for each pair of columns."""
    minority_class = pd.Series(synthetic_labels).mode()[0]
    numeric_columns = synthetic_rows.select_dtypes("number").columns.intersection(
        real_rows.select_dtypes("number").columns
    )
    # The columns in which the class is farthest from the median rank separate it best from the other classes.
    ranks = real_rows[numeric_columns].rank(pct=True)
    rank_deviations = (ranks[real_labels == minority_class] - 0.5).pow(2).mean()
    columns = rank_deviations.sort_values(ascending=False).index[:MAX_SCATTER_COLUMNS]
    pair_count = len(columns) // 2
    column_pairs = zip(columns[:pair_count], columns[pair_count:], strict=False)

    title = f'Real and synthetic rows of "{format_label(minority_class)}" ({sampler_description})'
    figure, panels = create_figure(title, max(pair_count, 1), panel_height=2.8)
    layers = [
        (real_rows[real_labels != minority_class], "other classes", GRAY, ".", 0.3),
        (synthetic_rows[synthetic_labels == minority_class], "synthetic", ORANGE, "+", 0.6),
        (real_rows[real_labels == minority_class], "real", BLUE, ".", 1.0),
    ]
    for (x_column, y_column), axes in zip(column_pairs, panels, strict=False):
        for rows, label, color, marker, alpha in layers:
            stride = 1 + len(rows) // MAX_SCATTER_POINTS
            points = rows[[x_column, y_column]][::stride].astype(float)
            axes.plot(points[x_column], points[y_column], marker, color=color, alpha=alpha, markersize=4, label=label)
        axes.set(xlabel=format_label(x_column), ylabel=format_label(y_column))
        axes.locator_params(nbins=4)
    if pair_count:
        add_legend(figure, panels[0])
    return figure
