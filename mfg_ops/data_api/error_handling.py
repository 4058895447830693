"""The HTTP status and the message of each expected error, for the JSON API and the web UI."""

from collections.abc import Callable
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from mfg_ops.errors import MfgOpsError, UsageError


def add_error_handlers(app: FastAPI, render_error: Callable[[Request, HTTPException], Response]) -> None:
    """Respond to each expected error of `app` with `render_error`, which receives it as an HTTPException."""

    def handle_error(request: Request, error: Exception) -> Response:
        return render_error(request, _convert_error(error))

    for error_class in (MfgOpsError, HTTPException, RequestValidationError):
        app.add_exception_handler(error_class, handle_error)


def _convert_error(error: Exception) -> HTTPException:
    match error:
        case HTTPException():
            return error
        case RequestValidationError():
            problems = [f"{problem['loc'][-1]}: {problem['msg']}." for problem in error.errors()]
            return HTTPException(HTTPStatus.BAD_REQUEST, " ".join(problems))
        case UsageError():
            return HTTPException(HTTPStatus.BAD_REQUEST, str(error))
        case _:
            return HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
