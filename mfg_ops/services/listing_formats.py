"""The JSON and CSV forms of a listing, which the CLI, the web UI and the JSON API share."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from datetime import date
from functools import lru_cache
from operator import methodcaller

from mfg_ops.text import QUOTED_CSV_CHARACTER_PATTERN, escape_formula


def format_json(value: object, indent: int | None = None) -> str:
    """Return `value` as JSON. Dates and times are in ISO 8601 format, and NaN and infinity are null."""
    try:
        return json.dumps(value, indent=indent, default=methodcaller("isoformat"), allow_nan=False)
    except ValueError:
        # The encoder has no hook for non-finite numbers, but the decoder has one.
        text = json.dumps(value, default=methodcaller("isoformat"))
        return json.dumps(json.loads(text, parse_constant=lambda _: None), indent=indent)


def encode_csv(columns: Iterable[str], records: Iterable[Mapping[str, object]]) -> bytes:
    """Return a header of `columns` and one row for each of `records` as UTF-8 CSV, with formulas escaped.

    None, NaN and a missing key give an empty field. Booleans are `true` and `false`, dates and times are in ISO 8601
    format, and a list or dict is written as JSON. Keys that are not in `columns` are ignored.
    """
    header = list(columns)
    rows: list[Iterable[object]] = [header, *([record.get(column) for column in header] for record in records)]
    return "".join(",".join(map(_format_field, row)) + "\n" for row in rows).encode()


def _format_field(value: object) -> str:
    # This runs for every cell, so the frequent types come first, and class patterns are avoided because they are slow.
    if value is None:
        return ""
    if isinstance(value, str):
        return _format_text(value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, float):
        return "" if math.isnan(value) else str(value)
    if isinstance(value, int):
        return str(value).lower()  # This includes booleans.
    if isinstance(value, list | tuple | dict):
        return _format_text(json.dumps(value, ensure_ascii=False, default=methodcaller("isoformat")))
    return _format_text(str(value))


@lru_cache  # Most text columns repeat a few values.
def _format_text(text: str) -> str:
    text = escape_formula(text)
    # The csv module does not quote semicolons and tabs, at which spreadsheet applications also split.
    if re.search(QUOTED_CSV_CHARACTER_PATTERN, text):
        return '"' + text.replace('"', '""') + '"'
    return text
