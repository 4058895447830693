"""The grammar of `mfg_ops.cells.syntax` as SQL expressions, so that the source server parses its own text columns."""

import re
from dataclasses import dataclass

from psycopg2.sql import SQL, Composable

from mfg_ops.cells import syntax
from mfg_ops.store.database import compose

INTERVAL_OID = 1186
TIME_OF_DAY_OIDS = (1083, 1266)

_PLAIN_NUMBER_PATTERN = f"^{syntax.NUMBER_PATTERN}$"


@dataclass(frozen=True)
class ColumnParser:
    """Reads a text column as numbers of `sql_type` in `unit`. The lower-case `sentinels` are missing values."""

    unit: str
    sql_type: str = "numeric"
    sentinels: frozenset[str] = frozenset()

    def compose_value(self, raw_value: Composable) -> Composable:
        """Return an expression for `Cell.model_value`, which is NULL in place of NaN."""
        number = _compose_number()
        value = compose(
            """CASE WHEN {is_sentinel} THEN NULL
                    WHEN {is_quantity} THEN CASE WHEN {is_below} THEN least({number}, {number} * {factor})
                                                 ELSE {number} END
                    WHEN {is_not_detected} THEN 0
                    ELSE {duration} END""",
            is_sentinel=_compose_word_match(self.sentinels),
            is_quantity=self._compose_quantity_match(),
            is_below=_compose_match(f"[{syntax.BELOW_SIGNS}].*"),
            number=number,
            factor=syntax.BELOW_LIMIT_FACTOR,
            is_not_detected=_compose_match(syntax.NOT_DETECTED_PATTERN, "lower(cell)"),
            duration=_compose_duration() if self.unit == syntax.DURATION_UNIT else None,
        )
        plain_value = compose("{raw_value}::text::numeric", raw_value=raw_value)
        value = _compose_cell_expression(raw_value, plain_value, value)
        return compose("{value}::{sql_type}", value=value, sql_type=SQL(self.sql_type))

    def compose_censoring(self, raw_value: Composable) -> Composable:
        """Return an expression that is "<LIMIT", ">LIMIT" or "ND" for a censored cell, and otherwise NULL."""
        censoring = compose(
            """CASE WHEN {is_sentinel} THEN NULL
                    WHEN {is_quantity} THEN CASE WHEN {is_below} THEN '<' WHEN {is_above} THEN '>' END || {number}
                    WHEN {is_not_detected} THEN 'ND' END""",
            is_sentinel=_compose_word_match(self.sentinels),
            is_quantity=self._compose_quantity_match(),
            is_below=_compose_match(f"[{syntax.BELOW_SIGNS}].*"),
            is_above=_compose_match(f"[{syntax.ABOVE_SIGNS}].*"),
            number=_compose_number(),
            is_not_detected=_compose_match(syntax.NOT_DETECTED_PATTERN, "lower(cell)"),
        )
        return _compose_cell_expression(raw_value, SQL("NULL"), censoring)

    def compose_unparseable_condition(self, raw_value: Composable) -> Composable:
        """Return the condition that the cell has no value, and is not a missing word or a sentinel."""
        is_word = _compose_word_match(syntax.MISSING_WORDS | self.sentinels)
        return compose(
            "({value} IS NULL AND {is_word} IS FALSE)",
            value=self.compose_value(raw_value),
            is_word=_compose_cell_expression(raw_value, SQL("false"), is_word),
        )

    def _compose_quantity_match(self) -> Composable:
        unit_pattern = "" if self.unit == syntax.DURATION_UNIT else re.escape(self.unit)
        return _compose_match(syntax.build_quantity_pattern(unit_pattern))


def _compose_cell_expression(raw_value: Composable, plain_result: Composable, result: Composable) -> Composable:
    """Return `plain_result` for a plain number, and otherwise `result`, in which `cell` is the normalized text."""
    # OFFSET 0 stops the planner from repeating the normalization for each reference to `cell`.
    return compose(
        """(CASE WHEN {text} ~ {plain_pattern} THEN {plain_result} WHEN {text} IS NOT NULL THEN (
               SELECT {result}
               FROM (SELECT regexp_replace(regexp_replace({text}, {padding}, '', 'g'), {minus}, '-', 'g') AS cell
                     OFFSET 0) AS normalized
           ) END)""",
        text=compose('({raw_value}::text COLLATE "C")', raw_value=raw_value),
        plain_pattern=_PLAIN_NUMBER_PATTERN,
        plain_result=plain_result,
        result=result,
        padding=_escape_non_ascii(f"^[{syntax.WHITESPACE}]+|[{syntax.WHITESPACE}]+$"),
        minus=_escape_non_ascii(syntax.UNICODE_MINUS),
    )


def _compose_number() -> Composable:
    return compose("substring(cell FROM {pattern})::numeric", pattern=syntax.NUMBER_PATTERN)


def _compose_duration() -> Composable:
    matches = [
        compose("regexp_match(lower(cell), {pattern})", pattern=f"^{pattern}$") for pattern in syntax.DURATION_PATTERNS
    ]
    terms = [
        compose("coalesce(parts[{index}]::numeric, 0) * {factor}", index=index, factor=factor)
        for index, factor in enumerate(syntax.DURATION_PART_SECONDS, start=2)
    ]
    return compose(
        """(SELECT CASE WHEN parts[1] IS NULL THEN 1 ELSE -1 END * ({seconds})
            FROM (SELECT coalesce({matches}) AS parts OFFSET 0) AS duration WHERE parts IS NOT NULL)""",
        seconds=SQL(" + ").join(terms),
        matches=SQL(", ").join(matches),
    )


def _compose_word_match(words: frozenset[str]) -> Composable:
    return compose("lower(cell) = ANY({words}::text[])", words=sorted(words))


def _compose_match(pattern: str, text: str = "cell") -> Composable:
    return compose("{text} ~ {pattern}", text=SQL(text), pattern=_escape_non_ascii(f"^(?:{pattern})$"))


def _escape_non_ascii(pattern: str) -> str:
    """Escape the characters that a database in an encoding such as LATIN1 would reject in a statement."""
    return "".join(character if character.isascii() else f"\\u{ord(character):04x}" for character in pattern)
