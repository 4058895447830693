"""The charts of a regression model, for its card, its MLflow run and the web UI."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from mfg_ops.kinds.regression.config import RegressionConfig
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

MEASURED_COLOR = "black"
MAX_CATEGORY_LABEL_LENGTH = 14


@render_as_svg
def plot_predictions(rows: pd.DataFrame, model_config: RegressionConfig, width: float = DEFAULT_WIDTH_INCHES) -> Figure:
    """Plot `prediction`, its interval and `label` against `time` or the row number, with the residuals below."""
    target = format_label(model_config.target)
    figure, (values, residuals) = create_figure(f"Predicted and measured {target}", 2, 1, panel_height=2, width=width)
    residuals.sharex(values)
    has_times = rows["time"].notna().any()
    x = np.arange(1, len(rows) + 1)
    if has_times:
        rows = rows[rows["time"].notna()]
        x = rows["time"].dt.tz_localize(None).to_numpy()

    band_style = {"color": BLUE, "alpha": 0.2, "linewidth": 0}
    values.fill_between(x, rows["lower"], rows["upper"], label="90% interval", **band_style)  # type: ignore[arg-type]
    values.plot(x, rows["prediction"], color=BLUE, linewidth=0.8, label="Predicted")
    values.plot(x, rows["label"], ".", color=MEASURED_COLOR, markersize=3, label="Measured")
    if model_config.spec:
        limits = [limit for limit in (model_config.spec.min, model_config.spec.max) if limit is not None]
        for index, limit in enumerate(limits):
            values.axhline(limit, color=ORANGE, linestyle="--", linewidth=1, label=None if index else "Specification")
    values.set_ylabel(target)
    values.tick_params(labelbottom=False)

    relative = rows[["lower", "upper", "label"]].sub(rows["prediction"], axis=0)
    residuals.fill_between(x, relative["lower"], relative["upper"], **band_style)  # type: ignore[arg-type]
    residuals.axhline(0, color=GRAY, linewidth=0.8)
    residuals.plot(x, relative["label"], ".", color=MEASURED_COLOR, markersize=3)
    residuals.set_title("Residuals: measured minus predicted")
    if has_times:
        format_date_axis(residuals)
    else:
        residuals.set_xlabel("Row")
    add_legend(figure, values)
    return figure


@render_as_svg
def plot_main_effects(effects: pd.DataFrame, target: str) -> Figure:
    """Plot the result of `QualityRegressor.compute_main_effects`, with one panel for each feature on a shared scale."""
    features = effects.groupby("feature", sort=False)
    figure, panels = create_figure(f"Main effects on {format_label(target)}", features.ngroups, panel_height=1.7)
    for axes, (name, points) in zip(panels, features, strict=True):
        if all(isinstance(value, float) for value in points["value"]):
            axes.plot(points["value"].astype(float), points["prediction"], ".-", color=BLUE)
            axes.locator_params(axis="x", nbins=5)
        else:
            labels = [format_label(value)[:MAX_CATEGORY_LABEL_LENGTH] for value in points["value"]]
            axes.plot(points["prediction"].to_numpy(), "o", color=BLUE)
            axes.set_xticks(range(len(labels)), labels, rotation=30 if len(labels) > 3 else 0)
            axes.margins(x=0.2)
        axes.set_title(format_label(name))
        if axes is not panels[0]:
            axes.sharey(panels[0])
    panels[0].autoscale(axis="y")
    return figure
