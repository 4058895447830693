"""Charts of a table's missing values and of the values that were imputed for them."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from mfg_ops.preprocessing import FloatArray, normalize_label
from mfg_ops.reports.chart_style import BLUE, LIGHT_GRAY, ORANGE, add_legend, create_figure, format_label, render_as_svg

MAX_PATTERN_COLUMNS = 30
MAX_ROW_BINS = 600
MAX_DISTRIBUTION_PANELS = 9
MAX_CATEGORY_BARS = 8
HISTOGRAM_BIN_COUNT = 24
_COLUMN_HEIGHT_INCHES = 0.22
# The histogram extends this many times the 5th to 95th percentile range beyond those percentiles.
_OUTLIER_MARGIN_FACTOR = 2
_MIN_RELATIVE_RANGE = 1e-9


@render_as_svg
def plot_missing_pattern(missing_mask: pd.DataFrame) -> Figure:
    """Plot a heat map of the missing values by row, for the columns that have the most."""
    missing_fractions = missing_mask.mean()
    missing_fractions = missing_fractions[missing_fractions > 0].nlargest(MAX_PATTERN_COLUMNS)
    row_count = len(missing_mask)
    column_count = len(missing_fractions)
    row_bins = np.arange(row_count) * MAX_ROW_BINS // row_count
    binned_fractions = missing_mask[missing_fractions.index].groupby(row_bins).mean()

    figure, (axes,) = create_figure(
        "Missing values (dark) by row and column", panel_height=0.6 + _COLUMN_HEIGHT_INCHES * column_count
    )
    axes.imshow(
        binned_fractions.T,
        LinearSegmentedColormap.from_list("missing", [LIGHT_GRAY, BLUE]),
        aspect="auto",
        interpolation="none",
        vmin=0,
        vmax=1,
        extent=(0, row_count, column_count - 0.5, -0.5),
    )
    axes.hlines(np.arange(column_count - 1) + 0.5, 0, row_count, "white", linewidth=2)
    tick_labels = [f"{format_label(name)}  {fraction:.1%}" for name, fraction in missing_fractions.items()]
    axes.set_yticks(range(column_count), tick_labels)
    axes.set_xlabel("row number, in key order")
    return figure


@render_as_svg
def plot_imputed_distributions(observed_values: Mapping[str, pd.Series], imputed_cells: pd.DataFrame) -> Figure:
    """Plot the imputed values stacked on the observed values, for the columns with the most imputed cells.

    `imputed_cells` has the columns `column`, `value` and `lower`. `lower` is missing for a categorical column.
    """
    column_names = imputed_cells["column"].value_counts().index[:MAX_DISTRIBUTION_PANELS]
    figure, panels = create_figure("Observed and imputed values (row counts)", len(column_names), panel_height=1.9)
    for column_name, axes in zip(column_names, panels, strict=True):
        column_cells = imputed_cells[imputed_cells["column"] == column_name]
        if column_cells["lower"].notna().any():
            _draw_histogram(axes, observed_values[column_name], column_cells["value"])
        else:
            _draw_category_bars(axes, observed_values[column_name], column_cells["value"])
        axes.set_title(format_label(column_name))
    add_legend(figure, panels[0])
    return figure


def _draw_histogram(axes: Axes, observed: pd.Series, imputed: pd.Series) -> None:
    """Draw a stacked histogram of a numeric column. Outliers are counted in the outermost bins."""
    samples = [observed.to_numpy(dtype=float), imputed.to_numpy(dtype=float)]
    edges = _compute_bin_edges(np.concatenate(samples))
    axes.hist(
        [sample.clip(edges[0], edges[-1]) for sample in samples],
        edges.tolist(),
        histtype="stepfilled",
        stacked=True,
        color=[BLUE, ORANGE],
        label=["observed", "imputed"],
    )
    axes.locator_params(nbins=4)


def _draw_category_bars(axes: Axes, observed: pd.Series, imputed: pd.Series) -> None:
    """Draw stacked bars for the most frequent categories of a categorical column."""
    observed_counts = observed.map(normalize_label).value_counts()[:MAX_CATEGORY_BARS]
    imputed_counts = imputed.map(normalize_label).value_counts().reindex(observed_counts.index, fill_value=0)
    positions = range(len(observed_counts))
    tick_labels = [format_label(category) for category in observed_counts.index]
    axes.barh(positions, observed_counts, color=BLUE, label="observed", tick_label=tick_labels)
    axes.barh(positions, imputed_counts, left=observed_counts, color=ORANGE, label="imputed")
    axes.invert_yaxis()


def _compute_bin_edges(values: FloatArray) -> FloatArray:
    """Return histogram bin edges that cover `values`, except outliers far beyond the 5th and 95th percentiles."""
    lower, upper = np.quantile(values, [0.05, 0.95], method="nearest")
    magnitude = max(abs(lower), 1)
    margin = _OUTLIER_MARGIN_FACTOR * (upper - lower) if upper > lower else magnitude
    start = max(values.min(), lower - margin)
    stop = min(values.max(), upper + margin)
    min_range = magnitude * _MIN_RELATIVE_RANGE  # The edges must stay distinct in floating point.
    return np.linspace(start, max(stop, start + min_range), HISTOGRAM_BIN_COUNT + 1)
