"""The FastAPI dependencies of the API's routes: authentication by a static bearer token, and the plant."""

import hmac
import os
from http import HTTPStatus
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from mfg_ops.context import PlantContext
from mfg_ops.errors import ServiceError, UsageError

TOKEN_VARIABLE = "MFG_OPS_API_TOKEN"
MIN_TOKEN_LENGTH = 32
BEARER_SCHEME = HTTPBearer(auto_error=False, scheme_name="token", description=f"The value of {TOKEN_VARIABLE}.")


async def require_api_token(
    credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(BEARER_SCHEME)],
) -> None:
    """Reject the request unless it has the server's token. A server without a valid token rejects every request."""
    expected_token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if len(expected_token) < MIN_TOKEN_LENGTH:
        raise HTTPException(
            HTTPStatus.FORBIDDEN,
            f"The API is disabled. Set {TOKEN_VARIABLE} to at least {MIN_TOKEN_LENGTH} random characters in the "
            "environment of Airflow's API server.",
        )
    if credentials is None or not hmac.compare_digest(credentials.credentials.encode(), expected_token.encode()):
        raise HTTPException(
            HTTPStatus.UNAUTHORIZED,
            f'Send the header "Authorization: Bearer TOKEN", where TOKEN is the value of {TOKEN_VARIABLE}.',
            {"WWW-Authenticate": "Bearer"},
        )


def load_plant(request: Request) -> PlantContext:
    """Return the current plant. An invalid config is reported as a fault of the server, not of the request."""
    try:
        return request.app.state.load_plant()
    except UsageError:
        raise ServiceError("The plant's config is invalid. Run `mfg-ops check` to list its problems.") from None


PlantDep = Annotated[PlantContext, Depends(load_plant)]
