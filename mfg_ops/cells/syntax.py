"""The syntax of one cell of a numeric column.

The patterns are valid in Python and in Postgres, where `mfg_ops.store.source.cell_parsing` applies them. They match a
whole cell, after `WHITESPACE` is stripped from both ends.
"""

import math
import re
from enum import Enum, auto
from typing import NamedTuple

from mfg_ops.text import build_number_pattern

WHITESPACE = " \t\r\n\u00a0\u202f"
BELOW_SIGNS = "<≤\uff1c"
ABOVE_SIGNS = ">≥\uff1e"
UNICODE_MINUS = "\u2212"
DURATION_UNIT = "h:m:s"  # Durations are converted to seconds. No other unit contains a colon.
BELOW_LIMIT_FACTOR = 0.5

# The word lists are in lower case. These words can also be categories, so they are no evidence of a measurement.
_PLACEHOLDER_WORDS = frozenset({
    "", "-", "--", "---", "?", "na", "n/a", "n.a.", "nan", "null", "none", "nil", "missing", "unknown", "bad", "error",
    "err", "invalid", "pending", "offline", "not tested", "not measured", "inf", "-inf", "+inf", "infinity",
    "-infinity", "#n/a", "#value!", "#ref!", "#name?", "#null!",
})  # fmt: skip
# Historians, OPC servers and spreadsheets write these in place of a number.
STATUS_WORDS = frozenset({
    "bad input", "bad data", "bad quality", "bad value", "bad total", "i/o timeout", "comm fail", "comm failure",
    "calc failed", "calc off", "configure", "pt created", "scan off", "scan timeout", "shutdown", "intf shut",
    "no data", "no sample", "no result", "not connect", "not connected", "out of serv", "out of service", "over range",
    "under range", "overrange", "underrange", "unit down", "equip fail", "sensor failure", "arc off-line",
    "invalid data", "unavailable", "#div/0!", "#num!",
})  # fmt: skip
MISSING_WORDS = _PLACEHOLDER_WORDS | STATUS_WORDS
NOT_DETECTED_PATTERN = (
    r"n\.? ?d\.?|n/d|not detected|non-?detect|bdl|bql|bloq|(?:< ?|below )(?:l?lo[dqr]|m?dl|rl|detection limit)"
)

_SPACE = "[ \u00a0\u202f]*"
_COMPARATOR = f"(?:[{BELOW_SIGNS}{ABOVE_SIGNS}]=?{_SPACE})?"
# The digit limits keep a value within double precision.
NUMBER_PATTERN = build_number_pattern(max_digits=99, max_exponent_digits=2).replace("(", "(?:")
# A unit cannot start with a superscript, which is an exponent or a footnote, nor with the "e3" or "x10" of an exponent.
_UNIT_LETTERS = "A-Za-z%‰°ºµμΩ\u2126Å℃℉\u3380-\u33df"
_UNIT = (
    f"(?![eExX] ?[-+0-9]|[eE]$)(?:1?/)?[{_UNIT_LETTERS}][{_UNIT_LETTERS}0-9²³¹⁻/·*^.()-]{{0,15}}"
    f"(?: [{_UNIT_LETTERS}][{_UNIT_LETTERS}0-9/]{{0,5}})?"
)

_COUNT = "[0-9]{1,6}"
_AMOUNT = rf"{_COUNT}(?:\.[0-9]{{1,9}})?"
# Each pattern captures the sign, days, hours, minutes and seconds. They are matched against lower-case text.
DURATION_PATTERNS = (
    rf"(-)?(?:({_COUNT}) days?,? )?({_COUNT}):([0-5][0-9]):([0-5][0-9](?:\.[0-9]{{1,9}})?)",
    rf"(-)?p(?=t?[0-9])(?:({_AMOUNT})d)?(?:t(?:({_AMOUNT})h)?(?:({_AMOUNT})m)?(?:({_AMOUNT})s)?)?",
    rf"(-)?(?=[0-9])(?:({_AMOUNT}) ?(?:d|days?) ?)?(?:({_AMOUNT}) ?(?:h|hrs?|hours?) ?)?"
    rf"(?:({_AMOUNT}) ?(?:m|mins?|minutes?) ?)?(?:({_AMOUNT}) ?(?:s|secs?|seconds?))?",
)
DURATION_PART_SECONDS = (86_400, 3_600, 60, 1)


def build_quantity_pattern(unit_pattern: str) -> str:
    """Return a pattern for a number with an optional comparator and unit. It captures the number and the unit."""
    return f"{_COMPARATOR}({NUMBER_PATTERN}){_SPACE}({unit_pattern})?"


_NOT_DETECTED = re.compile(NOT_DETECTED_PATTERN)
_QUANTITY = re.compile(build_quantity_pattern(_UNIT))
_DURATIONS = [re.compile(pattern) for pattern in DURATION_PATTERNS]
_LOCALIZED_QUANTITY = re.compile(
    f"({_COMPARATOR})([-+{UNICODE_MINUS}]?[.,]?[0-9](?:[0-9.,'\u2019]|[ \u00a0\u202f](?=[0-9]{{3}}))*"
    f"(?:[eE][-+]?[0-9]+)?)({_SPACE}(?:{_UNIT})?)"
)


class CellKind(Enum):
    """What a cell reports."""

    NUMBER = auto()
    BELOW = auto()  # The value is below `Cell.number`.
    ABOVE = auto()
    NOT_DETECTED = auto()  # The value is below a limit that the cell does not state.
    MISSING = auto()
    TEXT = auto()


class Cell(NamedTuple):
    """A parsed cell. `number` is the value or the limit, and `unit` is empty for a plain number."""

    kind: CellKind
    number: float = math.nan
    unit: str = ""

    @property
    def model_value(self) -> float:
        """The number that a model receives: half of a positive upper limit, any other limit, or 0 if not detected.

        It depends on no other cell, so training, scoring and serving agree.
        """
        if self.kind == CellKind.NOT_DETECTED:
            return 0.0
        if self.kind == CellKind.BELOW:
            return min(self.number, self.number * BELOW_LIMIT_FACTOR)
        return self.number


def parse_cell(text: str, unit: str | None = None) -> Cell:
    """Parse `text`, whose number has a decimal point and no thousands separators.

    If the column's `unit` is given, a number with another unit is TEXT. A number without a unit is always valid.

    >>> parse_cell("<0.05 mg/l").model_value, parse_cell("00:01:30").number, parse_cell("2 kPa", "Pa").kind.name
    (0.025, 90.0, 'TEXT')
    """
    text = text.strip(WHITESPACE).replace(UNICODE_MINUS, "-")
    lower_text = text.lower()
    if lower_text in MISSING_WORDS:
        return Cell(CellKind.MISSING)
    if _NOT_DETECTED.fullmatch(lower_text):
        return Cell(CellKind.NOT_DETECTED)
    match = _QUANTITY.fullmatch(text)
    cell_unit = (match[2] or "") if match else None
    # "5 m" is a duration only in a column of durations, but "1h 30m" and "1h30m" are durations in any column.
    if cell_unit != "" and unit in (None, DURATION_UNIT):
        parts = _match_duration(lower_text)
        if parts and (unit or not match or sum(map(bool, parts[1:])) > 1):
            return Cell(CellKind.NUMBER, _sum_duration_parts(parts), DURATION_UNIT)
    if match is None or (cell_unit and unit not in (None, cell_unit)):
        return Cell(CellKind.TEXT)
    kind = CellKind.NUMBER
    if text[0] in BELOW_SIGNS:
        kind = CellKind.BELOW
    elif text[0] in ABOVE_SIGNS:
        kind = CellKind.ABOVE
    return Cell(kind, float(match[1]), cell_unit or "")


def split_cell(text: str) -> tuple[str, str, str] | None:
    """Split `text` into a comparator, a number with any separators, and a unit. Return None if it has another form.

    >>> split_cell("< 1.234,5 mg/l")
    ('< ', '1.234,5', ' mg/l')
    """
    match = _LOCALIZED_QUANTITY.fullmatch(text.strip(WHITESPACE))
    return (match[1], match[2], match[3]) if match else None


def _match_duration(lower_text: str) -> tuple[str | None, ...] | None:
    for pattern in _DURATIONS:
        match = pattern.fullmatch(lower_text)
        if match:
            return match.groups()
    return None


def _sum_duration_parts(parts: tuple[str | None, ...]) -> float:
    sign, *amounts = parts
    seconds = sum(float(amount or 0) * factor for amount, factor in zip(amounts, DURATION_PART_SECONDS, strict=True))
    # The rounding removes the error of the sum, so the result equals that of Postgres's decimal arithmetic.
    return round(-seconds if sign else seconds, 9)
