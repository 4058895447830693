"""The overview page: the latest runs, and everything that needs an operator's attention."""

from fastapi import APIRouter, Response

from mfg_ops.enums import AlertKind
from mfg_ops.services.alerts import list_open_alerts, list_silences
from mfg_ops.services.filters import list_forecasts, select_due_forecasts
from mfg_ops.services.models import list_model_statuses
from mfg_ops.services.recent_flags import list_recent_flags
from mfg_ops.services.status import get_plant_status
from mfg_ops.web.request_context import RequestContextDep
from mfg_ops.web.store_sharing import share_store_connection

router = APIRouter()

# The page shows these alerts in the sections for due filters, for orders and for models to review.
ALERT_KINDS_WITH_SECTION = (AlertKind.FILTER_LIFE, AlertKind.ORDER_DUE, AlertKind.REVIEW)


@router.get("/")
def show_overview(context: RequestContextDep) -> Response:
    with share_store_connection(context.plant) as plant:
        status = get_plant_status(plant)
        open_alerts = list_open_alerts(plant)
        forecasts = list_forecasts(plant)
        return context.render_page(
            "overview.html",
            status=status,
            recent_flags=list_recent_flags(plant, status.as_of) if status.as_of else [],
            order_alerts=[alert for alert in open_alerts if alert.kind == AlertKind.ORDER_DUE],
            forecasts=forecasts,
            due_forecasts=select_due_forecasts(forecasts),
            open_alerts=open_alerts,
            silences=list_silences(plant),
            other_alerts=[alert for alert in open_alerts if alert.kind not in ALERT_KINDS_WITH_SECTION],
            models=list_model_statuses(plant),
        )
