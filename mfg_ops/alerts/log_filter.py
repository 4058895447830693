"""Suppression of the library log records that quote an alert URL or its credentials."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

SUPPRESSED_LIBRARIES = ("apprise", "urllib3", "requests_oauthlib", "oauthlib")

_is_suppressed = ContextVar("is_suppressed", default=False)


def _allow_record(record: logging.LogRecord) -> bool:
    return not _is_suppressed.get()


@contextmanager
def suppress_library_logs() -> Iterator[None]:
    """Drop the records of `SUPPRESSED_LIBRARIES` in the current context, which Apprise copies to its worker threads.

    The filter stays installed, because another thread may depend on it. It passes the records of all other contexts.
    """
    # A logger's filter does not apply to the records of its children, so each logger needs it.
    for logger_name in list(logging.root.manager.loggerDict):
        if logger_name.partition(".")[0] in SUPPRESSED_LIBRARIES:
            logging.getLogger(logger_name).addFilter(_allow_record)
    token = _is_suppressed.set(True)
    try:
        yield
    finally:
        _is_suppressed.reset(token)
