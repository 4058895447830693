"""The per-request state that route functions receive through FastAPI's dependency injection."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from http import HTTPStatus
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote, unquote

from airflow.api_fastapi.core_api.security import GetUserDep
from fastapi import Depends, Form, Query, Request, Response
from fastapi.responses import RedirectResponse

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.config import get_config_path, load_config
from mfg_ops.context import PlantContext
from mfg_ops.embedded import EmbeddedServices
from mfg_ops.errors import MfgOpsError
from mfg_ops.pipeline import compute_digest
from mfg_ops.services.submissions import require_subject_revision, run_action_once
from mfg_ops.web.auth import can_edit, compute_csrf_token
from mfg_ops.web.responses import create_html_response, get_chart_width
from mfg_ops.web.urls import build_url

# The flash cookie passes an action's result to the next page. Its value is a status, a space and a message.
FLASH_COOKIE = "plant_flash"
FLASH_SUCCESS = "success"
FLASH_ERROR = "error"
FLASH_MAX_AGE_SECONDS = 60
MAX_FLASH_BYTES = 1_200  # Percent-encoding can triple the length, and browsers limit a cookie to 4,096 bytes.
MAX_REASON_LENGTH = 1_000
PAGE_ID_BYTES = 8
MAX_PAGE_NUMBER = 10**6
TEXT_PATTERN = r"^[^\x00]*$"  # Postgres rejects text that contains NUL.


@dataclass(frozen=True)
class RunningServices:
    """A `Services` implementation that never starts a server, so that a request does not wait for one."""

    embedded_services: EmbeddedServices

    def get_url(self, service_name: str) -> str:
        return self.embedded_services.get_url_without_starting(service_name)


@lru_cache(maxsize=1)
def _load_plant(config_path: Path, _modified_time: float | None) -> PlantContext:
    """Load the plant at `config_path`. `_modified_time` is part of the cache key, so an edit reloads the file."""
    config = load_config(config_path, required=False)
    return PlantContext(config, RunningServices(EmbeddedServices(config, config_path)))


async def compute_submission_digest(request: Request) -> str:
    """Return a digest of the path and the form fields, which include the random id of the page that showed the form."""
    form = await request.form()
    return compute_digest(request.url.path, [(name, str(value)) for name, value in form.multi_items()])


def load_current_plant() -> PlantContext:
    """Return the plant that the config file currently describes."""
    config_path = get_config_path()
    modified_time = config_path.stat().st_mtime if config_path.exists() else None
    return _load_plant(config_path, modified_time)


@dataclass(frozen=True)
class RequestContext:
    """An HTTP request together with its authenticated Airflow user."""

    request: Request
    user: GetUserDep
    submission_digest: Annotated[str, Depends(compute_submission_digest)]

    @property
    def plant(self) -> PlantContext:
        """The plant that the config file currently describes."""
        return load_current_plant()

    @property
    def username(self) -> str:
        """The name under which the user's actions are recorded."""
        return self.user.get_name()

    def render_page(self, template_name: str, **variables: Any) -> Response:
        """Render a page with any pending flash message. Its forms are omitted for a user who cannot edit."""
        config = self.plant.config
        flash_status, _, flash_message = unquote(self.request.cookies.get(FLASH_COOKIE, "")).partition(" ")
        common_variables = {
            "config": config,
            "format_time": config.format_local_time,
            "csrf_token": compute_csrf_token(self.user) if can_edit(self.request, self.user) else None,
            "page_id": secrets.token_hex(PAGE_ID_BYTES),
            "username": self.username,
            "max_reason_length": MAX_REASON_LENGTH,
            "flash_message": flash_message,
            "is_flash_success": flash_status == FLASH_SUCCESS,
        }
        response = create_html_response(self.request, template_name, variables | common_variables)
        response.delete_cookie(FLASH_COOKIE, path=build_url())
        return response

    def run_and_redirect(self, action: Callable[[], str], redirect_url: str) -> Response:
        """Run `action` and redirect to a page that shows its message or its error.

        The redirect prevents a reload of that page from repeating the action. A second submission of the same form,
        as from a double click, shows the message of the first.
        """
        try:
            flash = f"{FLASH_SUCCESS} {run_action_once(self.plant, self.submission_digest, action)}"
        except MfgOpsError as error:
            flash = f"{FLASH_ERROR} {error}"
        response = RedirectResponse(redirect_url, HTTPStatus.SEE_OTHER)
        response.set_cookie(
            FLASH_COOKIE,
            quote(flash.encode()[:MAX_FLASH_BYTES]),
            max_age=FLASH_MAX_AGE_SECONDS,
            path=build_url(),
            httponly=True,
            samesite="strict",
        )
        return response

    def run_subject_action(
        self, subject: AlertSubject, revision: str, action: Callable[[], str], redirect_url: str
    ) -> Response:
        """Like `run_and_redirect`, but refuse the action if `subject` has changed since the page's `revision`."""

        def run_guarded_action() -> str:
            with require_subject_revision(self.plant, subject, revision):
                return action()

        return self.run_and_redirect(run_guarded_action, redirect_url)


RequestContextDep = Annotated[RequestContext, Depends()]
ChartWidthDep = Annotated[float, Depends(get_chart_width)]
TextField = Annotated[str, Form(pattern=TEXT_PATTERN)]
TextParameter = Annotated[str, Query(pattern=TEXT_PATTERN)]
PageParameter = Annotated[int, Query(ge=1, le=MAX_PAGE_NUMBER)]
ReasonField = Annotated[str, Form(max_length=MAX_REASON_LENGTH)]
