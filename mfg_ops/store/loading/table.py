"""Loading of a file's rows into a table, in one transaction."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import psycopg2
from psycopg2.sql import Identifier

from mfg_ops.errors import DataError, format_suggestion
from mfg_ops.files import ColumnType, ReadOptions, TypedTable
from mfg_ops.names import ROW_ID_COLUMN
from mfg_ops.store.database import Database, format_database_error, join_identifiers
from mfg_ops.store.loading.binary_copy import copy_cells
from mfg_ops.store.loading.schema import fetch_column_types, get_table_identifier, update_schema
from mfg_ops.store.loading.staging import IDENTIFIER_TYPES, ROW_ID, StagedRows


@dataclass(frozen=True)
class LoadRequest:
    """Where and how to load rows. The unique key is `ReadOptions.key_columns`."""

    table_name: str
    reading_key: Sequence[str] = ()  # Without a unique key, these columns identify a sensor reading.
    is_configured: bool = False  # The config has an entry for the table.
    needs_row_ids: bool = False  # The config's key is ROW_ID_COLUMN.
    replace: bool = False
    append: bool = False
    dry_run: bool = False


@dataclass(frozen=True)
class RowCounts:
    """The numbers of file rows by outcome."""

    added: int
    updated: int
    unchanged: int
    has_new_row_ids: bool


def load_table(source: Database, request: LoadRequest, rows: TypedTable, options: ReadOptions) -> RowCounts:
    """Add `rows`, which were read with `options`, to the table. A row that the table already has is updated."""
    table_name = request.table_name
    for column in options.key_columns:
        if column not in rows.types:
            suggestion = format_suggestion(column, rows.types, "Add it, or pass another --key.")
            raise DataError(f'tables.{table_name}.key: the file has no column "{column}". {suggestion}')
    try:
        with source.open_transaction():
            counts = _write_rows(source, request, rows, options)
            if request.dry_run:
                source.connection.rollback()
            return counts
    except psycopg2.errors.ProgramLimitExceeded as error:
        raise DataError(
            f"Table {table_name} exceeds a limit of Postgres: {format_database_error(error)}. Nothing was loaded. "
            "Split the columns over several files with the same key, load each into its own table, and join them in "
            'a "query".'
        ) from None
    except (psycopg2.DataError, psycopg2.IntegrityError, psycopg2.InternalError, psycopg2.ProgrammingError) as error:
        raise DataError(
            f"{_describe_error_location(table_name, error)}: {format_database_error(error)}. Nothing was loaded. "
            "Correct the file, or recreate the table with --replace."
        ) from None


def _write_rows(source: Database, request: LoadRequest, rows: TypedTable, options: ReadOptions) -> RowCounts:
    table = get_table_identifier(request.table_name)
    if request.replace:
        source.execute("DROP TABLE IF EXISTS {table}", table=table)
    old_columns = fetch_column_types(source, request.table_name)
    table_format = update_schema(source, request.table_name, rows, options)
    types = {name: column_format.type for name, column_format in table_format.columns.items()}

    # A table without a key gets row ids as soon as its first column cannot be the key.
    had_row_ids = ROW_ID_COLUMN in old_columns
    has_no_key = not (had_row_ids or request.is_configured or options.key_columns)
    first_column = next(iter(types))
    has_row_ids = had_row_ids or request.needs_row_ids or (has_no_key and not _is_identifier(rows, first_column))
    if has_row_ids and not had_row_ids:
        _add_row_ids(source, table)

    if old_columns and not request.append:
        file_types = {name: types[name] for name in rows.types}
        staged_rows = StagedRows(source, table, file_types, rows.cells, options.default_zone)
        staged_rows.create()
        added_count, updated_count = _merge_rows(staged_rows, request, options.key_columns, has_row_ids)
    else:
        copy_cells(source, table, rows.cells, types, freeze=not old_columns)
        _require_unique_keys(source, table, request.table_name, options.key_columns)
        added_count = len(rows.cells)
        updated_count = 0

    if old_columns and has_no_key and not has_row_ids and _find_key_violation(source, table, [first_column]):
        _add_row_ids(source, table)
        has_row_ids = True
    unchanged_count = len(rows.cells) - added_count - updated_count
    return RowCounts(added_count, updated_count, unchanged_count, has_row_ids and not had_row_ids)


def _merge_rows(
    staged_rows: StagedRows, request: LoadRequest, key: Sequence[str], has_row_ids: bool
) -> tuple[int, int]:
    if key:
        _require_unique_keys(staged_rows.source, Identifier("incoming"), request.table_name, key)
        return staged_rows.merge_by_key(key)
    reading_key = request.reading_key if set(request.reading_key) <= set(staged_rows.types) else ()
    return staged_rows.merge_by_content(reading_key, has_row_ids)


def _is_identifier(rows: TypedTable, column: str) -> bool:
    """Return whether `column` has a distinct integer, text or time in each of `rows`."""
    if rows.types.get(column) not in IDENTIFIER_TYPES or rows.cells[column].hasnans:
        return False
    values = rows.cells[column]
    if rows.types[column] == ColumnType.BIGINT:  # Integers are much faster to compare.
        values = values.str.removeprefix("+").astype("int64[pyarrow]").astype(int)
    return pd.Index(values).is_unique


def _add_row_ids(source: Database, table: Identifier) -> None:
    source.execute(
        "ALTER TABLE {table} ADD {row_id} bigint GENERATED BY DEFAULT AS IDENTITY", table=table, row_id=ROW_ID
    )


def _describe_error_location(table_name: str, error: psycopg2.Error) -> str:
    """Name the table, and also the column if the context of a COPY error has one."""
    column = (error.diag.context or "").partition(", column ")[2].partition(": ")[0]
    return f"Table {table_name}, column {column}" if column else f"Table {table_name}"


def _find_key_violation(source: Database, table: Identifier, key: Sequence[str]) -> Any:
    """Return the `key_value` of a NULL or duplicate `key` of `table` and whether it `has_null`, or None."""
    return source.fetch_one(
        """SELECT concat_ws(', ', {key}) AS key_value, num_nulls({key}) > 0 AS has_null FROM {table}
           GROUP BY {key} HAVING count(*) > 1 OR num_nulls({key}) > 0 LIMIT 1""",
        key=join_identifiers(key),
        table=table,
    )


def _require_unique_keys(source: Database, table: Identifier, table_name: str, key: Sequence[str]) -> None:
    """Raise DataError if a row of `table` has a NULL or duplicate `key`, unless `key` is empty."""
    violation = _find_key_violation(source, table, key) if key else None
    if violation is None:
        return
    key_names = ", ".join(key)
    if violation.has_null:
        problem = f"a row with no {key_names}"
    else:
        problem = f"more than one row with {violation.key_value} as its {key_names}"
    raise DataError(f"tables.{table_name}.key: the file has {problem}. Correct it; nothing was loaded.")
