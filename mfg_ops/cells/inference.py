"""The decision whether a text column contains measurements, and in which unit."""

import re
from collections import Counter
from collections.abc import Iterable

from mfg_ops.cells.syntax import DURATION_UNIT, STATUS_WORDS, WHITESPACE, CellKind, parse_cell

MAX_CATEGORY_CODES = 20  # A column of integers with at most this many distinct values is categorical.
MIN_UNIT_FRACTION = 0.95  # Of the cells that have a unit, this fraction must have the same one.

_LEADING_ZERO = re.compile(r"0[0-9]+(?![0-9:])")
_FRACTION = re.compile(r"\.[0-9]")
_QUANTITY_KINDS = (CellKind.NUMBER, CellKind.BELOW, CellKind.ABOVE)


def infer_unit(values: Iterable[str]) -> str | None:
    """Return the unit of a numeric column, which is empty for plain numbers, or None if the column is not numeric.

    A column is numeric if it has more numbers than other text, in one unit. Missing and not-detected cells count for
    neither side. Identifiers with a leading zero, category codes, and classes such as "<5" and ">5" are not numeric.

    >>> infer_unit(["1.5 bar", "Bad Input", "2 bar"]), infer_unit(["1", "2", "1"])
    ('bar', None)
    """
    counts = Counter(value.strip(WHITESPACE) for value in values)
    unit = find_dominant_unit(counts)
    cells = {text: parse_cell(text, unit) for text in counts}
    quantities = [text for text, cell in cells.items() if cell.kind in _QUANTITY_KINDS]
    other_texts = [text for text, cell in cells.items() if cell.kind == CellKind.TEXT]
    quantity_count = sum(counts[text] for text in quantities)
    if quantity_count <= sum(counts[text] for text in other_texts):
        return None
    other_unit_count = sum(counts[text] for text in other_texts if parse_cell(text).unit)
    if quantity_count < MIN_UNIT_FRACTION * (quantity_count + other_unit_count):
        return None
    if any(_LEADING_ZERO.match(text) for text in quantities):
        return None

    numbers = [text for text in quantities if cells[text].kind == CellKind.NUMBER]
    if not numbers:
        return unit if len(quantities) == 1 else None
    is_measured = (
        len(numbers) > MAX_CATEGORY_CODES
        or len(numbers) < len(quantities)
        or unit == "%"
        or any(_FRACTION.search(text) for text in numbers)
        or any(cell.kind == CellKind.NOT_DETECTED or text.lower() in STATUS_WORDS for text, cell in cells.items())
    )
    return unit if is_measured else None


def find_dominant_unit(values: Iterable[str] | Counter[str]) -> str:
    """Return the most frequent unit of the numbers among `values`, which is empty if most have none."""
    unit_counts: Counter[str] = Counter()
    counts = Counter(values)
    for text, count in counts.items():
        cell = parse_cell(text)
        if cell.kind in _QUANTITY_KINDS:
            unit_counts[cell.unit] += count
    if unit_counts[DURATION_UNIT]:
        # Next to "1h 30m", "45m" is a duration too.
        unit_counts[DURATION_UNIT] = sum(
            count for text, count in counts.items() if parse_cell(text, DURATION_UNIT).unit == DURATION_UNIT
        )
    return max(sorted(unit_counts), key=lambda unit: (unit_counts[unit], unit == DURATION_UNIT), default="")
