"""The live control chart and the events on the model's page in the web UI."""

from typing import Any

from mfg_ops.kinds.anomaly.charts import plot_control_chart, select_chart_sensors
from mfg_ops.kinds.anomaly.events import CHART_ROW_COUNT, load_score_history, read_columns
from mfg_ops.pipeline import StepContext

CHART_NAME = "control"


def load_page_data(context: StepContext) -> dict[str, Any] | None:
    """Return the events among the newest rows, or None if no row has been scored."""
    history = load_score_history(context, CHART_ROW_COUNT)
    return None if history.predictions.empty else history.summarize_events(context.config)


def plot_page_chart(context: StepContext, chart_name: str, width: float) -> bytes | None:
    """Return the control chart of the newest rows, or None for another `chart_name` or if no row has been scored."""
    if chart_name != CHART_NAME:
        return None
    history = load_score_history(context, CHART_ROW_COUNT)
    if history.predictions.empty:
        return None
    readings = read_columns(context, history.predictions.index, select_chart_sensors(history))
    return plot_control_chart(history, readings, context.config.timezone, width)
