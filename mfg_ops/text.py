"""Text rules that several layers share: control characters, CSV formula escaping and the syntax of numbers."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow as pa

FORMULA_ESCAPE_PREFIX = "'"
_FORMULA_START_PATTERN = r"^[=+@\t\r-]"
# These cells start like a formula but cannot call a function: "-1.5", "-inf", or "-" as a placeholder.
_FORMULA_EXEMPTION_PATTERN = r"^[+-]([0-9.]*([eE][+-]?[0-9]+)?|inf)$"
# Matches the empty string at the start of a cell that needs FORMULA_ESCAPE_PREFIX, in Python and in Postgres.
# `\Z` is necessary because Python's `$` also matches before a trailing newline.
FORMULA_ESCAPE_PATTERN = rf"(?!{_FORMULA_EXEMPTION_PATTERN}\Z)(?={_FORMULA_START_PATTERN})"
# Spreadsheet applications also split at semicolons and tabs, which could start a formula inside an unquoted field.
QUOTED_CSV_CHARACTER_PATTERN = r'[",;\t\r\n]'


def strip_control_characters(value: object) -> str:
    """Return `str(value)` without non-printable characters, which include tabs, line breaks and ANSI escapes."""
    text = str(value)
    return text if text.isprintable() else "".join(filter(str.isprintable, text))


def escape_formula(cell: str) -> str:
    """Prefix `cell` with an apostrophe if a spreadsheet application would evaluate it as a formula."""
    return re.sub(FORMULA_ESCAPE_PATTERN, FORMULA_ESCAPE_PREFIX, cell)


def escape_formula_array(cells: pa.Array) -> pa.Array:
    """Apply the rule of `escape_formula` to an Arrow string array."""
    import pyarrow.compute as pc  # The CLI imports this module at startup, and Arrow is slow to import.

    # Arrow's regular expression engine has no lookahead, so it cannot use FORMULA_ESCAPE_PATTERN.
    starts_like_formula = pc.match_substring_regex(cells, _FORMULA_START_PATTERN)
    is_exempt = pc.match_substring_regex(cells, _FORMULA_EXEMPTION_PATTERN)
    escaped_cells = pc.binary_join_element_wise(FORMULA_ESCAPE_PREFIX, cells, "")
    return pc.if_else(pc.and_not(starts_like_formula, is_exempt), escaped_cells, cells)


def build_number_pattern(decimal_mark: str = ".", max_digits: int | None = None, max_exponent_digits: int = 3) -> str:
    """Return an unanchored regular expression for a number with an optional sign, fraction and exponent.

    `max_digits` limits the digits on each side of `decimal_mark`. The pattern is valid in Python, Arrow and Postgres.
    """
    mark = re.escape(decimal_mark)
    digits = "[0-9]+" if max_digits is None else f"[0-9]{{1,{max_digits}}}"
    optional_digits = "[0-9]*" if max_digits is None else f"[0-9]{{0,{max_digits}}}"
    mantissa = f"({digits}({mark}{optional_digits})?|{mark}{digits})"
    exponent = f"([eE][+-]?[0-9]{{1,{max_exponent_digits}}})?"
    return f"[+-]?{mantissa}{exponent}"
