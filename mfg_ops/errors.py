"""Exceptions whose messages are shown to users, and validation helpers. Any other exception indicates a bug."""

from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches


class MfgOpsError(Exception):
    """The base class of errors whose message states the cause and the remedy."""


class UsageError(MfgOpsError):
    """The arguments or the config are invalid. No work was started."""


class DataError(MfgOpsError, ValueError):
    """The input data is invalid or insufficient. A retry fails until the data changes."""


class ServiceError(MfgOpsError):
    """A database, server or notification channel failed. A retry may succeed."""


def format_suggestion(name: str, candidates: Iterable[str], default: str = "") -> str:
    """Return a sentence that suggests the candidate most similar to `name`, or `default` if none is similar.

    The comparison is case-insensitive.
    """
    candidates_by_key = {candidate.casefold(): candidate for candidate in candidates}
    matches = get_close_matches(name.casefold(), candidates_by_key, n=1)
    if not matches:
        return default
    return f'Did you mean "{candidates_by_key[matches[0]]}"?'


def require_known_name(name: str, known_names: Collection[str], kind: str) -> str:
    """Return `name`, or raise UsageError if it is not in `known_names`.

    `kind` is the type of config entry that the message names, such as "table" or "model".
    """
    if name not in known_names:
        raise UsageError(f'The config has no {kind} "{name}". {format_suggestion(name, known_names)}')
    return name


def raise_if_problems(problems: Sequence[str]) -> None:
    """Raise one DataError that lists all `problems`, one per line, unless there are none."""
    if problems:
        raise DataError("\n".join(problems))
