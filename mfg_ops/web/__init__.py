"""The web UI, which is an Airflow plugin.

Every Airflow process imports its plugins, so this module is light and the application is created on the first request.
"""

from functools import cache
from typing import TYPE_CHECKING

from airflow.plugins_manager import AirflowPlugin

from mfg_ops.web.urls import URL_PREFIX, build_url

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Receive, Scope, Send


@cache
def _get_app() -> ASGIApp:
    from mfg_ops.web.app import create_app

    return create_app()


async def _handle_request(scope: Scope, receive: Receive, send: Send) -> None:
    """Pass an ASGI request to the application."""
    await _get_app()(scope, receive, send)


class PlantPlugin(AirflowPlugin):
    """Mounts the web UI in Airflow's API server and adds the entry "Plant" to Airflow's navigation."""

    name = "mfg_ops_plant"
    fastapi_apps = [{"app": _handle_request, "url_prefix": URL_PREFIX, "name": "Plant"}]  # noqa: RUF012
    external_views = [  # noqa: RUF012
        {"name": "Plant", "href": build_url(), "destination": "nav", "url_route": "plant", "nav_top_level": True}
    ]
