"""The URLs of the web UI, which depend on the path that Airflow is served under."""

from urllib.parse import quote, urlencode, urlsplit

from airflow.configuration import conf

URL_PREFIX = "/plant"
FRAME_PREFIX = "/plugin/plant"  # Airflow shows the path after this prefix in its frame.


def get_airflow_root_path() -> str:
    """Return the path under which a reverse proxy serves Airflow, without a trailing slash."""
    base_url = conf.get("api", "base_url", fallback="") or ""
    return urlsplit(base_url).path.rstrip("/")


def build_url(*path_segments: str, **query_parameters: object) -> str:
    """Return the host-relative URL of a page. Segments and parameters are percent-encoded."""
    path = "/".join(quote(segment, safe="") for segment in path_segments)
    url = f"{get_airflow_root_path()}{URL_PREFIX}/{path}"
    if query_parameters:
        return f"{url}?{urlencode(query_parameters)}"
    return url


def build_login_url(page_url: str, is_framed: bool) -> str:
    """Return the URL of Airflow's login, which then opens `page_url`, in Airflow's frame if `is_framed`.

    Only the path and the query of `page_url` are used. The overview replaces a path outside the web UI.
    """
    root_path = get_airflow_root_path()
    url_parts = urlsplit(page_url)
    _, prefix, page_path = url_parts.path.partition(f"{URL_PREFIX}/")
    next_url = build_url()
    if prefix:
        next_url += f"{page_path}?{url_parts.query}" if url_parts.query else page_path
    if is_framed:
        next_url = f"{root_path}{FRAME_PREFIX}{next_url}"
    return f"{root_path}/api/v2/auth/login?{urlencode({'next': next_url})}"
