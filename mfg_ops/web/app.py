"""The FastAPI application of the web UI."""

from http import HTTPStatus

from airflow.api_fastapi.core_api.security import requires_authenticated
from fastapi import Depends, FastAPI, Request, Response
from starlette.exceptions import HTTPException

from mfg_ops.data_api.app import create_api_app
from mfg_ops.data_api.error_handling import add_error_handlers
from mfg_ops.web.auth import authorize_request
from mfg_ops.web.request_context import load_current_plant
from mfg_ops.web.responses import create_html_response
from mfg_ops.web.routes import alerts, filters, forecast_accuracy, models, overview, plan, predictions, tables


def create_app() -> FastAPI:
    """Create the application. Authentication and authorization are its dependencies, so they cover every page."""
    app = FastAPI(dependencies=[Depends(requires_authenticated()), Depends(authorize_request)], openapi_url=None)
    for module in (overview, predictions, alerts, filters, forecast_accuracy, plan, models, tables):
        app.include_router(module.router)
    add_error_handlers(app, _render_error_page)
    # A mounted application does not inherit the dependencies. It accepts only its own token.
    app.mount("/api", create_api_app(load_current_plant))
    return app


def _render_error_page(request: Request, error: HTTPException) -> Response:
    status = HTTPStatus(error.status_code)
    return create_html_response(request, "error.html", {"status": status, "message": error.detail}, status)
