"""Rendering of the model card, which summarizes a version and its evaluation against the champion.

The templates in this package render the sections that every model kind has. A kind adds its own sections with a Jinja
template, which receives the variables `card` and `metric` and can import the macros of components.html. If the
template sets the variable `headline`, that sentence leads the card.
"""

from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from mfg_ops.evaluation.metric import Metric


@cache
def _load_template(environment: Environment, path: Path) -> Template:
    return environment.from_string(path.read_text(encoding="utf-8"))


def format_rate(fraction: float, total: int) -> str:
    """Format `fraction` as a count out of `total`. Only an exact 0 or 1 is shown as none or all.

    >>> format_rate(0.841, 100), format_rate(0.0004, 1000), format_rate(0.996, 100)
    ('84', '0.4', '99.6')
    """
    count = fraction * total
    decimals = 0
    while 0 < count < total and round(count, decimals) in (0, total):
        decimals += 1
    return f"{count:,.{decimals}f}"


def format_significant(number: float, digit_count: int = 3) -> str:
    """Format `number` with `digit_count` significant digits, and with all digits of its integer part.

    >>> format_significant(0.012345), format_significant(12345.6)
    ('0.0123', '12,346')
    """
    return f"{number:,.0f}" if abs(number) >= 10 ** (digit_count - 1) else f"{number:.{digit_count}g}"


def create_template_environment(*package_names: str) -> Environment:
    """Create a Jinja environment for the templates of this package and of the packages in `package_names`."""
    loaders = [PackageLoader(package_name) for package_name in (*package_names, "mfg_ops.reports")]
    environment = Environment(
        loader=ChoiceLoader(loaders), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        format_count="{:,}".format, format_rate=format_rate, format_significant=format_significant
    )
    environment.globals["load_template"] = partial(_load_template, environment)
    return environment


_ENVIRONMENT = create_template_environment()


def render_card_body(card: Mapping[str, Any], metric: Metric, kind_template: Path | None) -> Markup:
    """Render the sections of a model card as an HTML fragment.

    Parameters
    ----------
    card : mapping
        A `ModelCard` as plain data: the result of `dataclasses.asdict`, or the stored JSON.
    metric : Metric
        The metric of the model's kind, which supplies the names, units and number formats.
    kind_template : Path or None
        The template of the kind's own sections, or None if the kind has none.
    """
    return Markup(_render_template("model_card.html", card, metric, kind_template))


def render_card_page(card: Mapping[str, Any], metric: Metric, kind_template: Path | None) -> str:
    """Render a model card as an HTML page that needs no other file. See `render_card_body` for the parameters."""
    return _render_template("model_card_page.html", card, metric, kind_template)


def render_card_headline(card: Mapping[str, Any], metric: Metric, kind_template: Path | None) -> str:
    """Return the sentence that leads a model card. See `render_card_body` for the parameters."""
    headline, _ = _render_kind_template(card, metric, kind_template)
    return headline


def _render_kind_template(card: Mapping[str, Any], metric: Metric, kind_template: Path | None) -> tuple[str, Markup]:
    """Return the headline, which defaults to the training summary, and the kind's own sections."""
    summary = card["metadata"]["summary"]
    if kind_template is None:
        return summary, Markup()
    module = _load_template(_ENVIRONMENT, kind_template).make_module({"card": card, "metric": metric})
    # The headline is escaped markup. Splitting and joining it removes the template's line breaks.
    headline = Markup(" ").join(getattr(module, "headline", "").split())
    return headline or summary, Markup(module)


def _render_template(name: str, card: Mapping[str, Any], metric: Metric, kind_template: Path | None) -> str:
    from mfg_ops.model_selection import ValidationScheme  # Pages without a card do not need its imports.

    stored_metric = card.get("comparison_metric")
    scheme = card["metadata"].get("validation_scheme")
    headline, kind_sections = _render_kind_template(card, metric, kind_template)
    return _ENVIRONMENT.get_template(name).render(
        card=card,
        metric=metric,
        comparison_metric=Metric(**stored_metric) if stored_metric else metric,
        scheme=ValidationScheme(scheme) if scheme else None,
        headline=headline,
        kind_sections=kind_sections,
    )
