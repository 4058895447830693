"""Locating and validating plant.yaml, and reporting its errors by key."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mfg_ops.config.plant import PlantConfig
from mfg_ops.config.redaction import redact_quoted_urls
from mfg_ops.config.yaml_file import KeyPath, format_key_path, read_document
from mfg_ops.errors import UsageError

MAX_PROBLEM_COUNT = 1_000
MESSAGES_BY_ERROR_TYPE = {
    "missing": "this key is required.",
    "model_type": "expected indented keys under it.",
    "dict_type": "expected indented names under it.",
    "too_short": "expected at least one value.",
    "tuple_type": "expected a list, as in [0, 100].",
}


def get_config_path(explicit_path: Path | None = None) -> Path:
    """Return `explicit_path`, `$MFG_OPS_CONFIG` or ./plant.yaml, whichever is set first, as an absolute path."""
    return (explicit_path or Path(os.environ.get("MFG_OPS_CONFIG") or "plant.yaml")).absolute()


def load_config(path: Path, *, required: bool = True) -> PlantConfig:
    """Read and validate the config at `path`. If the file is absent and not `required`, return the defaults."""
    if not required and not path.is_file():
        return PlantConfig()
    document, unset_variable_problems = read_document(path)
    if unset_variable_problems:
        raise UsageError("\n".join(unset_variable_problems.values()))
    return validate_config(document, str(path))


def validate_config(document: dict[str, Any], source_name: str) -> PlantConfig:
    """Validate a parsed document. Raise a UsageError that names `source_name` and lists every problem."""
    try:
        return PlantConfig.model_validate(document)
    except ValidationError as error:
        problems = "\n".join(f"  {problem}" for problem in _format_problems(error))
        raise UsageError(f"{source_name} needs changes:\n{problems}") from None


def load_valid_sections(path: Path) -> tuple[PlantConfig | None, list[str]]:
    """Return a config of the valid entries, so that `check` can examine those further, and every problem of the file.

    The config is None if `source` or `store` is invalid, because the embedded database would be used in its place.
    """
    document, unset_variable_problems = read_document(path)
    problems = list(unset_variable_problems.values())
    invalid_entries = [key_path[:2] for key_path in unset_variable_problems]
    removed_tables = set()
    while True:
        for section, *entry_names in invalid_entries:
            if section in ("source", "store"):
                return None, problems
            if entry_names and isinstance(document.get(section), dict):
                document[section].pop(entry_names[0], None)
                if section == "tables":
                    removed_tables.add(entry_names[0])
            else:
                document.pop(section, None)
        try:
            return PlantConfig.model_validate(document), problems
        except ValidationError as error:
            invalid_entries = _find_invalid_entries(document, error)
            # A reference to a table that was removed above is not a problem of the file.
            problems += [
                problem
                for problem in _format_problems(error)
                if not any(f'there is no table "{name}"' in problem for name in removed_tables)
            ]
        if not any(section in document for section, *_ in invalid_entries) or len(problems) > MAX_PROBLEM_COUNT:
            return None, problems


def _find_invalid_entries(document: dict[str, Any], error: ValidationError) -> list[KeyPath]:
    """Return the (section,) or (section, entry name) of each part of `document` that `error` refers to."""
    locations = [details["loc"] for details in error.errors(include_input=False)]
    entries = [tuple(map(str, location[:2])) for location in locations if location]
    entries += [(key,) for key in document if key not in PlantConfig.model_fields]
    for problem in _format_problems(error):  # An invalid reference between sections has no location.
        match = re.match(r"models\.([\w-]+)[. ]", problem)
        if match:
            entries.append(("models", match[1]))
    return entries


def _format_problems(error: ValidationError) -> Iterator[str]:
    """Yield one line for each problem in `error`, starting with its key path."""
    for details in error.errors(include_input=False):
        key_path = format_key_path(details["loc"])
        message = MESSAGES_BY_ERROR_TYPE.get(details["type"], details["msg"].removeprefix("Value error, "))
        if details["type"] == "missing" and key_path.endswith(".limit"):
            message += " Set it to the value of the signal at which a filter must be replaced."
        for line in redact_quoted_urls(message).splitlines():
            yield f"{key_path}: {line}" if key_path else line
