"""The SQL form of the cell grammar gives the same results as its Python form."""

import itertools

import numpy as np
import pytest
from psycopg2.sql import Identifier

from mfg_ops.cells.syntax import DURATION_UNIT, CellKind, parse_cell
from mfg_ops.store.source import open_source
from mfg_ops.store.source.cell_parsing import ColumnParser

PREFIXES = ["", " ", "<", "> ", "≤", ">=", "\uff1c", "~"]
NUMBERS = ["5", "-0.25", "\u22121.5e-3", ".5", "1,5", "1e999", "10³", ""]
SUFFIXES = ["", "\u00a0", "%", " Pa", " kPa", " N/mm²", "m", " s", "h 30m", ":01:41.5", " days 02:00:00", "e"]
WORDS = ["ND", "n.d.", "<LOQ", "Below LOD", "Bad Input", "#DIV/0!", "PT1M2.5S", "P", "1h30m", "-00:00:01", "'; --"]
CELLS = [*map("".join, itertools.product(PREFIXES, NUMBERS, SUFFIXES)), *WORDS]
CENSORING_PREFIXES = {CellKind.BELOW: "<", CellKind.ABOVE: ">", CellKind.NOT_DETECTED: "N"}


def parse_in_postgres(services, parser, texts):
    text = Identifier("cells", "text")
    with open_source(services.get_url("source")) as source:
        return source.fetch_all(
            """SELECT {value} AS value, {censoring} AS censoring, {is_unparseable} AS is_unparseable
               FROM unnest({texts}::text[]) AS cells(text)""",
            value=parser.compose_value(text),
            censoring=parser.compose_censoring(text),
            is_unparseable=parser.compose_unparseable_condition(text),
            texts=texts,
        )


@pytest.mark.parametrize("unit", ["", "%", "Pa", "N/mm²", "m", DURATION_UNIT])
def test_column_parser_agrees_with_parse_cell(embedded_services, unit):
    rows = parse_in_postgres(embedded_services, ColumnParser(unit, "double precision"), CELLS)
    cells = [parse_cell(text, unit) for text in CELLS]
    actual = [(row.value, row.censoring and row.censoring[0], row.is_unparseable) for row in rows]
    expected = [
        (
            None if np.isnan(cell.model_value) else cell.model_value,
            CENSORING_PREFIXES.get(cell.kind),
            cell.kind == CellKind.TEXT,
        )
        for cell in cells
    ]
    assert dict(zip(CELLS, actual, strict=True)) == dict(zip(CELLS, expected, strict=True))


def test_column_parser_reads_sentinel_and_null_as_missing(embedded_services):
    rows = parse_in_postgres(embedded_services, ColumnParser("", sentinels=frozenset({"nd"})), ["ND", None])
    assert [tuple(row) for row in rows] == [(None, None, False)] * 2
