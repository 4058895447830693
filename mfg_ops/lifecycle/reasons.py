"""The text of the reasons that are stored with a flagged row. This module imports no numerical library."""

from math import floor, inf, log10
from typing import Any

MIN_SIGNIFICANT_DIGITS = 3
MAX_SIGNIFICANT_DIGITS = 9


def format_reason(reason: Any) -> str:
    """Describe a column by its value and its typical value. A reason in another form is converted with `str`.

    >>> format_reason({"feature": "heat", "value": 231.42, "expected": 200.07, "imputed": True})
    'heat has no usable value, estimated at 231 (typically 200)'
    >>> format_reason({"feature": "line", "value": "south", "expected": "north"})
    'line is south'
    """
    if not isinstance(reason, dict) or "feature" not in reason:
        return str(reason)
    value: Any = reason.get("value")
    expected: Any = reason.get("expected")
    if value is None:
        return f"{reason['feature']} is missing"
    comparison = ""
    if _is_number(value) and _is_number(expected):
        value, expected = format_pair(value, expected)
        comparison = f" (typically {expected})"
    verb = "is"
    if reason.get("imputed"):
        verb = "has no usable value, estimated at"
    elif reason.get("earlier"):
        verb = "in earlier rows was"
    return f"{reason['feature']} {verb} {format_value(value)}{comparison}"


def format_value(value: Any) -> str:
    """Format a cell. A float loses only its round-off digits."""
    return format_number(value, MAX_SIGNIFICANT_DIGITS) if isinstance(value, float) else str(value)


def format_pair(first: float, second: float) -> tuple[str, str]:
    """Format two numbers with enough significant digits to show two digits of their difference."""
    digit_count = count_significant_digits(first, second)
    return format_number(first, digit_count), format_number(second, digit_count)


def count_significant_digits(first: float, second: float) -> int:
    """Return the number of significant digits that shows two digits of the difference of two numbers."""
    difference = abs(first - second)
    if not 0 < difference < inf:
        return MIN_SIGNIFICANT_DIGITS
    digit_count = floor(log10(max(abs(first), abs(second)))) - floor(log10(difference)) + 2
    return min(max(digit_count, MIN_SIGNIFICANT_DIGITS), MAX_SIGNIFICANT_DIGITS)


def format_number(number: float, digit_count: int = MIN_SIGNIFICANT_DIGITS) -> str:
    """Round `number` to `digit_count` significant digits."""
    # The second conversion avoids an exponent for a number such as 1230.
    return f"{float(f'{number:.{digit_count}g}'):.12g}"


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
