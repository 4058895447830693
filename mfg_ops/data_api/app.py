"""The FastAPI application of the JSON API and the metrics."""

from collections.abc import Callable

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from starlette.exceptions import HTTPException

from mfg_ops import __version__
from mfg_ops.context import PlantContext
from mfg_ops.data_api import listings, metrics
from mfg_ops.data_api.dependencies import require_api_token
from mfg_ops.data_api.error_handling import add_error_handlers
from mfg_ops.data_api.responses import ErrorBody, create_json_response

ERROR_DESCRIPTIONS = {
    "4XX": "400: a parameter is invalid. 401: the token is missing or wrong. 403: the server has no token.",
    "503": "The config is invalid, or the store or MLflow is unavailable.",
}

schema_router = APIRouter()


def create_api_app(load_plant: Callable[[], PlantContext]) -> FastAPI:
    """Create the application. Each request calls `load_plant`, and every route requires the API token."""
    app = FastAPI(
        title="mfg-ops",
        version=__version__,
        dependencies=[Depends(require_api_token)],
        responses={code: {"model": ErrorBody, "description": text} for code, text in ERROR_DESCRIPTIONS.items()},
        generate_unique_id_function=lambda route: route.name,
        openapi_url=None,  # FastAPI's own route would not require the token.
        redirect_slashes=False,
    )
    app.state.load_plant = load_plant
    for router in (listings.router, metrics.router, schema_router):
        app.include_router(router)
    add_error_handlers(app, _render_error)
    return app


@schema_router.get("/openapi.json", include_in_schema=False)
def get_openapi_schema(request: Request) -> Response:
    # The server's URL is relative to the schema's, so it also holds behind a reverse proxy.
    return create_json_response(request.app.openapi() | {"servers": [{"url": "."}]})


def _render_error(_request: Request, error: HTTPException) -> Response:
    return create_json_response(ErrorBody(detail=error.detail), error.status_code, error.headers)
