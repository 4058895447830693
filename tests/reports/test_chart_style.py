"""The SVG rendering that all charts share."""

from xml.etree import ElementTree

from mfg_ops.reports.chart_style import MAX_LABEL_LENGTH, create_figure, format_label, render_as_svg


@render_as_svg
def plot_line(label, y_limit=1.0):
    figure, (axes,) = create_figure("A line")
    axes.plot([0, 1])
    axes.set(xlabel=label, ylim=(0, y_limit))
    return figure


def list_texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def test_render_as_svg_keeps_names_as_literal_text():
    label = "<b>온도</b> $x$"
    assert label in list_texts(plot_line(label))


def test_render_as_svg_is_reproducible():
    assert plot_line("x") == plot_line("x")


def test_render_as_svg_returns_placeholder_for_invalid_axis():
    (text,) = list_texts(plot_line("x", y_limit=float("inf")))
    assert text.startswith("This chart could not be drawn")


def test_format_label_strips_control_characters_and_truncates():
    assert format_label("a\n" * 100) == "a" * (MAX_LABEL_LENGTH - 1) + "…"
