"""The colors, layout helpers and SVG rendering that all charts share."""

import io
import logging
import textwrap
import warnings
from collections.abc import Callable
from functools import wraps
from math import ceil
from threading import Lock
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from mfg_ops.text import strip_control_characters

# The Okabe-Ito palette, which stays distinguishable under the common color vision deficiencies.
BLUE = "#0072b2"
ORANGE = "#d55e00"
GREEN = "#009e73"
PINK = "#cc79a7"
SKY_BLUE = "#56b4e9"
YELLOW = "#e69f00"
GRAY = "#6b7280"
LIGHT_GRAY = "#e5e7eb"
COLORS = (BLUE, ORANGE, GREEN, PINK, SKY_BLUE, YELLOW, GRAY)
MARKERS = "os^vDPX"

DEFAULT_WIDTH_INCHES = 9.0
MAX_LABEL_LENGTH = 28
_TITLE_AND_LEGEND_HEIGHT_INCHES = 0.8
_LEGEND_COLUMN_WIDTH_INCHES = 1.5
_TITLE_CHARACTERS_PER_INCH = 11
_MIN_DATE_RANGE_DAYS = 7
# The formats of ticks that are years, months, days, hours, minutes and seconds apart. A day includes its month, because
# a range can span two months. A zero format applies to the first tick of the next larger unit, such as January.
_DATE_TICK_FORMATS = ["%Y", "%b", "%b %d", "%H:%M", "%H:%M", "%S"]
_ZERO_DATE_TICK_FORMATS = ["%Y", "%Y", "%b %d", "%b %d", "%H:%M", "%H:%M"]

_RC_PARAMS: dict[Any, Any] = {
    "axes.edgecolor": GRAY,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "figure.titlesize": 12,
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",  # Text stays text, so the browser's fonts render names in any script.
    "svg.hashsalt": "mfg-ops",  # A fixed salt makes the element ids, and so the output, reproducible.
    "text.parse_math": False,  # A column name with two dollar signs must not be parsed as a formula.
}
# Matplotlib's rcParams are global to the process, and the web UI draws charts in several threads.
_RENDER_LOCK = Lock()

logger = logging.getLogger(__name__)


def render_as_svg[**P](plot_function: Callable[P, Figure]) -> Callable[P, bytes]:
    """Decorate a function that returns a figure, so that it draws in the shared style and returns an SVG document.

    If Matplotlib cannot draw the data, the document is a placeholder that shows the error.
    """

    @wraps(plot_function)
    def render_chart(*args: P.args, **kwargs: P.kwargs) -> bytes:
        with _RENDER_LOCK, matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            try:
                return _serialize_figure(plot_function(*args, **kwargs))
            except (ValueError, OverflowError) as error:
                # Matplotlib cannot scale an axis to every finite value, and a chart must not fail its step.
                logger.warning("The chart %s could not be drawn.", plot_function.__name__, exc_info=True)
                placeholder, (axes,) = create_figure(f"This chart could not be drawn: {error}", panel_height=0)
                axes.set_axis_off()
                return _serialize_figure(placeholder)

    return render_chart


def _serialize_figure(figure: Figure) -> bytes:
    """Lay out `figure` and return it as an SVG document without a timestamp."""
    ConstrainedLayoutEngine().execute(figure)
    figure.set_layout_engine(None)  # Otherwise savefig would compute the layout a second time.
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()


def create_figure(
    title: str,
    panel_count: int = 1,
    max_columns: int = 3,
    panel_height: float = 2.4,
    width: float = DEFAULT_WIDTH_INCHES,
) -> tuple[Figure, list[Axes]]:
    """Create a titled figure with a grid of `panel_count` axes. `panel_height` and `width` are in inches."""
    column_count = min(panel_count, max_columns)
    row_count = ceil(panel_count / column_count)
    figure = Figure((width, _TITLE_AND_LEGEND_HEIGHT_INCHES + panel_height * row_count), layout="constrained")
    figure.suptitle(textwrap.fill(title, round(width * _TITLE_CHARACTERS_PER_INCH)), x=0.01, ha="left")
    return figure, [figure.add_subplot(row_count, column_count, index + 1) for index in range(panel_count)]


def format_date_axis(axes: Axes, min_range_days: float = _MIN_DATE_RANGE_DAYS) -> None:
    """Label the x axis with dates, and widen it if the data covers less than `min_range_days`."""
    range_days = axes.dataLim.width
    if 0 <= range_days < min_range_days:
        padding_days = min_range_days / 2
        axes.set_xlim(axes.dataLim.x0 - padding_days, axes.dataLim.x1 + padding_days)
    locator = AutoDateLocator(minticks=3, maxticks=7)
    formatter = ConciseDateFormatter(
        locator, formats=_DATE_TICK_FORMATS, zero_formats=_ZERO_DATE_TICK_FORMATS, show_offset=False
    )
    axes.xaxis.set(major_locator=locator, major_formatter=formatter)


def add_legend(figure: Figure, *panels: Axes) -> None:
    """Add the legend entries of `panels` below all panels of `figure`, with one entry for each label."""
    entries: dict[str, Artist] = {}
    for axes in panels:
        handles, labels = axes.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    column_count = int(figure.get_figwidth() / _LEGEND_COLUMN_WIDTH_INCHES)
    figure.legend(entries.values(), entries.keys(), loc="outside lower center", ncols=column_count)


def format_label(name: object) -> str:
    """Return a user-defined name without control characters, truncated to `MAX_LABEL_LENGTH` characters."""
    label = strip_control_characters(name)
    if len(label) <= MAX_LABEL_LENGTH:
        return label
    return f"{label[: MAX_LABEL_LENGTH - 1]}…"
