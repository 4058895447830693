"""The rows of a record table in the source, as SQL expressions for their keys, values and hashes."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from psycopg2.sql import Composable

from mfg_ops.errors import DataError
from mfg_ops.store.database import Database, compose, join_sql
from mfg_ops.store.source import SourceTable

MAX_REPORTED_KEYS = 3
MAX_REPORTED_KEY_LENGTH = 80


@dataclass(frozen=True)
class SourceRecords:
    """The rows of `source` up to `as_of`, for the record table `table_name`."""

    table_name: str
    source: SourceTable
    key: Sequence[str]
    time_column: str | None
    as_of: datetime

    @property
    def from_clause(self) -> Composable:
        """A FROM and WHERE clause that selects the rows under the alias `source_row`."""
        return self.source.compose_from_clause(self.time_column, self.as_of)

    @property
    def column_expressions(self) -> list[Composable]:
        """The value of each column, converted to its stored type."""
        return [self.source.compose_column(column) for column in self.source.columns]

    @property
    def hash_expression(self) -> Composable:
        """The row hash, which is the same on every server. It does not cover the window features."""
        return compose(
            "md5(record_send(ROW({values})) || coalesce(convert_to({censored_cells}::text, 'UTF8'), ''))::uuid",
            values=join_sql(self.column_expressions),
            censored_cells=self.source.compose_censored_cells(),
        )

    @property
    def key_expression(self) -> Composable:
        """The key as text: one column's value, or a JSON array of several. It is NULL if any key column is NULL."""
        key = join_sql(map(self.source.compose_column, self.key))
        if len(self.key) > 1:
            key = compose("(CASE WHEN num_nulls({values}) = 0 THEN json_build_array({values}) END)", values=key)
        return compose('{key}::text COLLATE "C"', key=key)

    def validate_source_keys(self) -> None:
        """Raise DataError if a source row has a NULL or duplicate key. This does not use the store."""
        keys = compose("(SELECT {key} AS key {from_clause})", key=self.key_expression, from_clause=self.from_clause)
        self.require_unique_keys(self.source.database, keys)

    def require_unique_keys(self, database: Database, relation: Composable) -> None:
        """Raise DataError if the column `key` of `relation` has a NULL or a duplicate."""
        violations = database.fetch_all(
            """SELECT key, count(*) AS row_count FROM {relation} AS keyed_rows
               GROUP BY key HAVING count(*) > 1 OR key IS NULL ORDER BY key LIMIT {limit}""",
            relation=relation,
            limit=MAX_REPORTED_KEYS,
        )
        if not violations:
            return
        key_names = ", ".join(self.key)
        problems = []
        for violation in violations:
            subject = f"{violation.row_count} row(s) of {self.source.description}"
            if violation.key is None:
                problems.append(f"{subject} have no {key_names}")
            else:
                problems.append(f"{subject} have the same {key_names}, {violation.key[:MAX_REPORTED_KEY_LENGTH]}")
        raise DataError(
            f"tables.{self.table_name}.key: {'; '.join(problems)}. Correct them, or choose columns that identify each "
            "row uniquely."
        )
