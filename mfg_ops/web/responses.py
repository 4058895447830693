"""HTTP responses with the security headers of the web UI."""

import base64
import hashlib
from collections.abc import Mapping
from http import HTTPMethod, HTTPStatus
from pathlib import Path
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.responses import HTMLResponse
from markupsafe import Markup

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.kinds.remaining_life.alert_checks import format_days_left
from mfg_ops.reports.model_card import create_template_environment, render_card_body, render_card_headline
from mfg_ops.services.messages import format_alert_state
from mfg_ops.web import labels
from mfg_ops.web.urls import URL_PREFIX, build_login_url, build_url

# The pages' only script. The content security policy allows it by its hash.
FRAME_SCRIPT = (Path(__file__).with_name("templates") / "frame_links.js").read_text(encoding="utf-8")
FRAME_SCRIPT_HASH = base64.b64encode(hashlib.sha256(FRAME_SCRIPT.encode()).digest()).decode()
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src 'self' data:; style-src 'unsafe-inline'; "
    f"script-src 'sha256-{FRAME_SCRIPT_HASH}'; form-action 'self'; frame-ancestors 'self'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
DESKTOP_CHART_WIDTH_INCHES = 9.0
PHONE_CHART_WIDTH_INCHES = 4.2

_ENVIRONMENT = create_template_environment("mfg_ops.web")
_ENVIRONMENT.globals.update(
    EVENT_LABELS=labels.EVENT_LABELS,
    FRAME_SCRIPT=Markup(FRAME_SCRIPT),
    STATE_LABELS=labels.STATE_LABELS,
    build_subject=AlertSubject.from_columns,
    build_subject_url=labels.build_subject_url,
    build_url=build_url,
    format_alert_state=format_alert_state,
    format_days_left=format_days_left,
    format_estimate=labels.format_estimate,
    format_step_title=labels.format_step_title,
    format_subject_title=labels.format_subject_title,
    index_by_subject=labels.index_by_subject,
    render_card_body=render_card_body,
    render_card_headline=render_card_headline,
    render_message=labels.render_message,
)


def create_html_response(
    request: Request, template_name: str, variables: Mapping[str, Any], status: HTTPStatus = HTTPStatus.OK
) -> Response:
    """Render a page. The first path segment of `request` selects the active entry of the navigation."""
    _, _, page_path = request.url.path.partition(f"{URL_PREFIX}/")
    active_section, _, _ = page_path.partition("/")
    # An action's URL is not a page, so a login after a form submission returns to the page of the form.
    page_url = str(request.url) if request.method == HTTPMethod.GET else request.headers.get("referer", "")
    login_url = build_login_url(page_url, is_framed=request.headers.get("sec-fetch-dest") == "iframe")
    template = _ENVIRONMENT.get_template(template_name)
    html = template.render(variables, active_section=active_section, login_url=login_url)
    return HTMLResponse(html, status, SECURITY_HEADERS)


def create_svg_response(svg: bytes) -> Response:
    return Response(svg, headers=SECURITY_HEADERS, media_type="image/svg+xml")


def get_chart_width(narrow: bool = False) -> float:
    """Return a chart's width in inches. FastAPI reads `narrow` from the query string, which a phone's page sets."""
    return PHONE_CHART_WIDTH_INCHES if narrow else DESKTOP_CHART_WIDTH_INCHES


def require_found[T](result: T | None, message: str) -> T:
    """Return the result of a `find_*` service, or respond with status 404 and `message` if it is None."""
    if result is None:
        raise HTTPException(HTTPStatus.NOT_FOUND, message)
    return result
