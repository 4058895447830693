"""The Plan page, and its CSV and calendar downloads."""

from fastapi import APIRouter, Response

from mfg_ops.services.calendar import build_replacement_calendar
from mfg_ops.services.listing_formats import encode_csv
from mfg_ops.services.planning import PLAN_COLUMNS, SAVING_ASSUMPTIONS, build_plan, describe_savings, list_areas
from mfg_ops.web.request_context import RequestContextDep
from mfg_ops.web.responses import SECURITY_HEADERS, require_found

router = APIRouter(prefix="/plan")

# The sections of the whole plan share this number of rows. The page of one section has all of its rows.
OVERVIEW_ROW_COUNT = 500
MIN_SECTION_ROW_COUNT = 5


@router.get("")
def show_plan(context: RequestContextDep, group: str = "", area: str = "", section: str = "") -> Response:
    """Show the plan of `group` and `area`. `section` selects one stop by its date, or one status."""
    config = context.plant.config
    plan = build_plan(context.plant, group, area)
    sections = plan.list_sections()
    lines = plan.lines
    max_row_count = None
    if section:
        matching_section = next((candidate for candidate in sections if candidate.key == section), None)
        sections = [require_found(matching_section, "The plan has no replacements in this section.")]
        lines = sections[0].lines
    elif len(lines) > OVERVIEW_ROW_COUNT:
        max_row_count = max(OVERVIEW_ROW_COUNT // len(sections), MIN_SECTION_ROW_COUNT)
    return context.render_page(
        "plan.html",
        plan=plan,
        sections=sections,
        is_single_section=bool(section),
        max_row_count=max_row_count,
        selection={name: value for name, value in {"group": group, "area": area}.items() if value},
        areas=list_areas(config),
        savings=describe_savings(config, lines),
        saving_assumptions=SAVING_ASSUMPTIONS,
    )


@router.get("/plan.csv")
def download_csv(context: RequestContextDep, group: str = "", area: str = "") -> Response:
    content = encode_csv(PLAN_COLUMNS, map(vars, build_plan(context.plant, group, area).lines))
    return _create_download_response(content, "plan.csv", "text/csv")


@router.get("/calendar.ics")
def download_calendar(context: RequestContextDep, group: str = "", area: str = "") -> Response:
    content = build_replacement_calendar(context.plant, group, area)
    return _create_download_response(content, "filters.ics", "text/calendar")


def _create_download_response(content: bytes, file_name: str, media_type: str) -> Response:
    headers = SECURITY_HEADERS | {"Content-Disposition": f'attachment; filename="{file_name}"'}
    return Response(content, headers=headers, media_type=media_type)
