"""Authorization and cross-site request forgery (CSRF) protection for the requests that change state.

Airflow's session is a cookie, which a browser also sends with a form that another site submits.
"""

import hmac
from http import HTTPMethod, HTTPStatus

from airflow.api_fastapi.auth.managers.models.base_user import BaseUser
from airflow.api_fastapi.core_api.security import GetUserDep, requires_access_dag
from airflow.configuration import conf
from fastapi import HTTPException, Request
from fastapi.concurrency import run_in_threadpool

from mfg_ops.enums import DagName
from mfg_ops.steps.plan import get_dag_id

READ_ONLY_METHODS = (HTTPMethod.GET, HTTPMethod.HEAD)


def can_edit(request: Request, user: BaseUser) -> bool:
    """Return whether `user` has Airflow's permission to edit the nightly DAG."""
    check_access = requires_access_dag("PUT", param_dag_id=get_dag_id(DagName.NIGHTLY))
    try:
        check_access(request, user)
    except HTTPException:
        return False
    return True


def compute_csrf_token(user: BaseUser) -> str:
    """Return the token that each form of `user` must include: an HMAC of the user id under Airflow's secret key."""
    secret_key = conf.get("api", "secret_key")
    return hmac.digest(secret_key.encode(), f"plant {user.get_id()}".encode(), "sha256").hex()


async def authorize_request(request: Request, user: GetUserDep) -> None:
    """Reject a state-changing request with status 403, unless `user` can edit and submitted a form of this UI."""
    if request.method in READ_ONLY_METHODS:
        return
    if not await run_in_threadpool(can_edit, request, user):
        raise HTTPException(
            HTTPStatus.FORBIDDEN,
            f"This action requires the permission to edit the DAG {get_dag_id(DagName.NIGHTLY)}.",
        )
    form = await request.form()
    submitted_token = str(form.get("token", ""))
    is_token_valid = hmac.compare_digest(submitted_token.encode(), compute_csrf_token(user).encode())
    is_same_origin = request.headers.get("sec-fetch-site", "same-origin") == "same-origin"
    if not (is_token_valid and is_same_origin):
        raise HTTPException(
            HTTPStatus.FORBIDDEN, "The form was not submitted from a Plant page. Reload the page and try again."
        )
