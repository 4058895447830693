"""Samples of the source's tables, from which `init` infers a config and `check` validates class labels."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pandas as pd
import psycopg2

from mfg_ops.config import HistorianConfig, RelationConfig
from mfg_ops.store.database import Database, compose, format_database_error, join_sql
from mfg_ops.store.source.catalog import CatalogEntry, list_relations
from mfg_ops.store.source.column_types import get_arrow_type
from mfg_ops.store.source.historians import discover_historians, open_historian
from mfg_ops.store.source.table import SourceTable

MAX_SAMPLE_ROWS = 200_000
MAX_SAMPLE_CELLS = 3_000_000
MAX_SAMPLED_TABLES = 500
MAX_SAMPLED_TAGS = 100_000
STATEMENT_TIMEOUT_SECONDS = 30  # A view can be arbitrarily slow.


@dataclass(frozen=True)
class TableSample:
    """The first rows of a table or view."""

    name: str  # In the form that the config key `from` accepts.
    types: dict[str, str]
    primary_key: list[str]
    rows: pd.DataFrame
    is_referenced: bool = False  # A foreign key of another table refers to it.


@dataclass(frozen=True)
class HistorianSample:
    """The tags of a historian."""

    name: str
    config: HistorianConfig
    tags: list[str]


def sample_source(source: Database, report_skipped: Callable[[str], None]) -> Iterator[TableSample | HistorianSample]:
    """Yield a sample of each historian, and of each other table and view that the role can read.

    `report_skipped` receives a message for each one that is omitted because its query fails or times out.
    """
    all_entries = list_relations(source)
    historian_table_names: set[str] = set()
    for historian in discover_historians(source, all_entries):
        historian_table_names.update(entry.qualified_name for entry in historian.entries)
        name = historian.config.table or historian.config.kind.value
        with _skip_on_error(source, name, report_skipped):
            tags = open_historian(source, historian.config, "init", "UTC").list_tags(MAX_SAMPLED_TAGS)
            yield HistorianSample(name, historian.config, tags)

    entries = [
        entry for entry in all_entries if entry.is_user_table and entry.qualified_name not in historian_table_names
    ]
    for entry in entries[:MAX_SAMPLED_TABLES]:
        with _skip_on_error(source, entry.config_name, report_skipped):
            yield from _sample_table(source, entry)
    if len(entries) > MAX_SAMPLED_TABLES:
        report_skipped(
            f"{entries[MAX_SAMPLED_TABLES].config_name} and all later tables: skipped: the limit is "
            f"{MAX_SAMPLED_TABLES} tables. Add them to the config, or use a role that can read fewer."
        )


@contextmanager
def _skip_on_error(source: Database, name: str, report_skipped: Callable[[str], None]) -> Iterator[None]:
    """Limit the duration of the block's queries, and report a failure without ending the source's transaction."""
    source.execute("SAVEPOINT sample; SET statement_timeout = {timeout}", timeout=f"{STATEMENT_TIMEOUT_SECONDS}s")
    try:
        yield
    except psycopg2.DatabaseError as error:
        source.execute("ROLLBACK TO sample")
        report_skipped(f"{name}: skipped: {format_database_error(error)}")


def _sample_table(source: Database, entry: CatalogEntry) -> Iterator[TableSample]:
    """Yield the sample of `entry`, unless it has no columns."""
    table = SourceTable.from_relation(source, RelationConfig(name=entry.config_name), "init", "UTC")
    if table.columns:
        table = table.parse_numeric_text(table.columns.keys() - set(entry.primary_key))
        rows = _fetch_first_rows(table)
        yield TableSample(entry.config_name, table.columns, entry.primary_key, rows, entry.is_referenced)


def fetch_distinct_values(table: SourceTable, column: str, limit: int) -> list[str]:
    """Return up to `limit` distinct non-blank values of `column`, as text."""
    rows = table.database.fetch_all(
        "SELECT DISTINCT {value}::text AS value {from_clause} AND trim({value}::text) <> '' LIMIT {limit}",
        value=table.compose_column(column),
        from_clause=table.compose_from_clause(),
        limit=limit,
    )
    return [row.value for row in rows]


def _fetch_first_rows(table: SourceTable) -> pd.DataFrame:
    column_types = table.columns
    query = compose(
        "SELECT {columns} {from_clause} LIMIT {limit}",
        columns=join_sql(map(table.compose_column, column_types)),
        from_clause=table.compose_from_clause(),
        limit=min(MAX_SAMPLE_ROWS, MAX_SAMPLE_CELLS // len(column_types)),
    )
    arrow_types = {name: get_arrow_type(sql_type) for name, sql_type in column_types.items()}
    return table.database.fetch_frame(query, arrow_types)
