"""The page with a filter group's nightly report on forecast accuracy, and its CSV download."""

from base64 import b64encode

from fastapi import APIRouter, Response

from mfg_ops.kinds.remaining_life.alert_checks import RECOVERY_FACTOR
from mfg_ops.services.forecast_accuracy import find_accuracy_summary, list_reported_lives
from mfg_ops.services.listing_formats import encode_csv
from mfg_ops.web.request_context import RequestContextDep
from mfg_ops.web.responses import SECURITY_HEADERS, require_found

router = APIRouter(prefix="/filters")

UNKNOWN_GROUP_MESSAGE = "There is no such filter group."


@router.get("/{group}/accuracy")
def show_forecast_accuracy(context: RequestContextDep, group: str) -> Response:
    group_config = require_found(context.plant.config.filters.get(group), UNKNOWN_GROUP_MESSAGE)
    as_of, summary = find_accuracy_summary(context.plant, group) or (None, None)
    charts = summary.charts if summary else []
    return context.render_page(
        "forecast_accuracy.html",
        group=group,
        report_time=as_of,
        summary=summary,
        late_alert_days=group_config.critical_days,
        false_alert_days=RECOVERY_FACTOR * group_config.warn_days,
        chart_urls=[f"data:image/svg+xml;base64,{b64encode(chart.encode()).decode()}" for chart in charts],
    )


@router.get("/{group}/accuracy.csv")
def download_forecast_accuracy(context: RequestContextDep, group: str) -> Response:
    require_found(context.plant.config.filters.get(group), UNKNOWN_GROUP_MESSAGE)
    records = list_reported_lives(context.plant, group)
    headers = SECURITY_HEADERS | {"Content-Disposition": 'attachment; filename="forecast-accuracy.csv"'}
    return Response(encode_csv(records[0], records) if records else b"", headers=headers, media_type="text/csv")
