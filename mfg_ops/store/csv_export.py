"""Export of query results as CSV in which a spreadsheet application evaluates no cell as a formula."""

import csv
import io
from collections.abc import Sequence
from typing import IO

from psycopg2.sql import Composable, Identifier

from mfg_ops.store.database import Database, compose, join_sql
from mfg_ops.text import FORMULA_ESCAPE_PATTERN, FORMULA_ESCAPE_PREFIX, escape_formula


def export_csv(store: Database, query: Composable, columns: Sequence[tuple[str, str]], file: IO[bytes]) -> None:
    """Write a header and the rows of `query` to `file`. `columns` has the name and SQL type of each result column."""
    header = io.StringIO()
    csv.writer(header, lineterminator="\n").writerow([escape_formula(name) for name, _ in columns])
    file.write(header.getvalue().encode())
    aliases = [Identifier(f"column_{index}") for index in range(len(columns))]
    cells = [_compose_cell(alias, sql_type) for alias, (_, sql_type) in zip(aliases, columns, strict=True)]
    statement = compose(
        "COPY (SELECT {cells} FROM ({query}) AS exported({aliases})) TO STDOUT (FORMAT csv)",
        cells=join_sql(cells),
        query=query,
        aliases=join_sql(aliases),
    )
    store.execute_copy(statement, file)


def _compose_cell(column: Identifier, sql_type: str) -> Composable:
    """Return an expression for `column` as text. Only a text column can contain a formula."""
    if sql_type != "text":
        return compose("{column}::text", column=column)
    return compose(
        "regexp_replace({column}, {pattern}, {prefix})",
        column=column,
        pattern=FORMULA_ESCAPE_PATTERN,
        prefix=FORMULA_ESCAPE_PREFIX,
    )
