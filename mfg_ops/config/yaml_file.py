"""Parsing plant.yaml and substituting its variables. No error quotes a line of the file, which may have a password."""

import os
import re
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any

import yaml
from dotenv import dotenv_values
from yaml.composer import Composer

from mfg_ops.config.redaction import redact_key
from mfg_ops.errors import UsageError

MAX_CONFIG_BYTES = 5_000_000
MAX_NESTING_DEPTH = 8
MAX_VALUE_COUNT = 500_000  # Counted after YAML aliases are expanded.
ENV_FILE_NAME = ".env"  # In the directory of the config.
VARIABLE_PATTERN = re.compile(r"\$\{(\w+)\}")
# PyYAML quotes the text after a "*" or "!", which may be an unquoted password.
YAML_QUOTED_NAME_PATTERN = re.compile(r"\b(alias|tag|handle)( ['\"].*|$)")

type KeyPath = tuple[str, ...]


def read_document(path: Path) -> tuple[dict[str, Any], dict[KeyPath, str]]:
    """Return the document with each ${NAME} substituted, and an error message for each key with an unset variable.

    Variables are substituted after parsing, so that their values are never interpreted as YAML.
    """
    if not path.is_file():
        raise UsageError(f"There is no config at {path}. `mfg-ops init` writes one, and --config selects another.")
    variables = {**read_env_file(path.with_name(ENV_FILE_NAME)), **os.environ}
    unset_variable_problems = {}
    value_count = 0

    def substitute_variables(value: Any, key_path: KeyPath) -> Any:
        nonlocal value_count
        value_count += 1
        if len(key_path) > MAX_NESTING_DEPTH or value_count > MAX_VALUE_COUNT:
            raise UsageError(
                f"The config is nested more than {MAX_NESTING_DEPTH} deep or has over {MAX_VALUE_COUNT:,} values."
            )
        if isinstance(value, dict):
            return {str(key): substitute_variables(item, (*key_path, str(key))) for key, item in value.items()}
        if isinstance(value, list):
            return [substitute_variables(item, (*key_path, str(index))) for index, item in enumerate(value)]
        if not isinstance(value, str):
            return value
        for name in VARIABLE_PATTERN.findall(value):
            if not variables.get(name):
                unset_variable_problems[key_path] = (
                    f"{format_key_path(key_path)}: the variable {name} is not set. "
                    f"Export it, or put it in {ENV_FILE_NAME}."
                )
        return VARIABLE_PATTERN.sub(lambda match: variables.get(match[1]) or "", value)

    return substitute_variables(_parse_yaml(path), ()), unset_variable_problems


def read_env_file(path: Path) -> dict[str, str | None]:
    """Return the variables in the file at `path`, or none if it does not exist."""
    try:
        return dotenv_values(path, interpolate=False, encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def format_key_path(keys: Iterable[str | int]) -> str:
    """Join `keys` with dots for an error message. Pydantic's marker for an invalid dictionary key is omitted."""
    return ".".join(redact_key(str(key)) for key in keys if key != "[key]")


class _StrictLoader(Composer, yaml.CSafeLoader):
    """Rejects a duplicate key, whose first value YAML would silently drop, and a URL as a key.

    Validation, `check` and the steps all print keys, so a URL and its credentials must not get past the parser.

    libyaml parses the text, which is several times faster for thousands of units. The Python composer builds the
    nodes, because the C composer has no recursion limit and can overflow the stack on deep nesting.
    """

    def __init__(self, stream: bytes) -> None:
        yaml.CSafeLoader.__init__(self, stream)
        Composer.__init__(self)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen_keys = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            if "://" in key.value:
                problem = 'unknown key, which is a URL. Write a URL as a quoted value, as in {url: "URL"}'
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            if key.value in seen_keys:
                problem = f'duplicate key "{redact_key(key.value)}"'
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen_keys.add(key.value)
        return super().construct_mapping(node, deep)


# Plants have columns named "no" and labels such as "yes" or "007". Unquoted scalars therefore stay strings, and the
# config classes convert those that must be numbers.
_StrictLoader.yaml_implicit_resolvers = {
    first_character: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
    for first_character, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}


def _parse_yaml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise UsageError(f"{path} is over {MAX_CONFIG_BYTES // 10**6} MB, the limit for a config.")
    try:
        document = yaml.load(path.read_bytes(), _StrictLoader)
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else "?"
        problem = YAML_QUOTED_NAME_PATTERN.sub(r'\1. Quote a value that starts with "*" or "!"', str(error.problem))
        if problem.endswith("cannot start any token"):  # libyaml does not name the character.
            problem += '. Indent with spaces instead of tabs, and quote a value that starts with "@" or "%"'
        raise UsageError(f"{path}, line {line_number}: not valid YAML: {problem}.") from None
    except yaml.YAMLError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError, LookupError, AttributeError, TypeError:  # PyYAML's constructors quote the value in these.
        raise UsageError(f'{path}: not valid YAML: a value does not match its "!!" tag. Remove the tag.') from None
    except RecursionError:
        raise UsageError(f"{path} is nested more than {MAX_NESTING_DEPTH} deep.") from None
    if not isinstance(document, dict | None):
        raise UsageError(f'{path} must contain keys such as "tables:" and "filters:".')
    return document or {}
