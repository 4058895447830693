"""The columns of a loaded table, and its stored read options.

The options are JSON in the table's comment, so they are dropped, backed up and restored together with the table.
"""

from dataclasses import replace

import pandas as pd
from psycopg2.sql import SQL, Identifier
from pydantic import TypeAdapter

from mfg_ops.errors import DataError
from mfg_ops.files import ColumnFormat, ColumnType, ReadOptions, TableFormat, TypedTable
from mfg_ops.files.columns import derive_text_format
from mfg_ops.files.formats import NUMBER_TYPES, UNDECIDED_TYPES
from mfg_ops.files.raw_cells import SAMPLE_SIZE, match_all
from mfg_ops.names import ROW_ID_COLUMN
from mfg_ops.store.database import Database, compose
from mfg_ops.store.source.column_types import get_stored_type

COMMENT_PREFIX = "mfg-ops read options, version 1: "
# In each sequence, a type can store the values of the types before it.
TYPE_WIDENINGS = (
    (ColumnType.BIGINT, ColumnType.DOUBLE_PRECISION, ColumnType.NUMERIC, ColumnType.MOSTLY_NUMERIC, ColumnType.TEXT),
    (ColumnType.DATE, ColumnType.TIMESTAMP),
)
_FORMAT_ADAPTER = TypeAdapter(TableFormat)


def get_table_identifier(table_name: str) -> Identifier:
    """Return the qualified name of a loaded table."""
    return Identifier("public", table_name)


def fetch_column_types(source: Database, table_name: str) -> dict[str, str]:
    """Return the SQL type of each column of the table, or an empty dict if the table does not exist."""
    table = get_table_identifier(table_name)
    if not source.fetch_value("SELECT to_regclass({name})", name=table.as_string(source.connection)):
        return {}
    type_oids = source.fetch_type_oids(compose("TABLE {table}", table=table))
    return {column: get_stored_type(type_oid) for column, type_oid in type_oids.items()}


def fetch_table_format(source: Database, table_name: str) -> TableFormat:
    """Return the read options of the table. The format of a column that has none stored is derived from its values."""
    table = get_table_identifier(table_name)
    comment = source.fetch_value(
        "SELECT obj_description(to_regclass({name}), 'pg_class')", name=table.as_string(source.connection)
    )
    stored = TableFormat()
    if comment and comment.startswith(COMMENT_PREFIX):
        stored = _FORMAT_ADAPTER.validate_json(comment.removeprefix(COMMENT_PREFIX))
    columns = {}
    for name, sql_type in fetch_column_types(source, table_name).items():
        if name in stored.columns and stored.columns[name].type.sql_type == sql_type:
            columns[name] = stored.columns[name]
        elif name != ROW_ID_COLUMN:
            columns[name] = _derive_column_format(source, table, name, sql_type)
    return replace(stored, columns=columns)


def update_schema(source: Database, table_name: str, rows: TypedTable, options: ReadOptions) -> TableFormat:
    """Create the table, or add and convert columns, so that it can store `rows`. Store and return its read options."""
    table = get_table_identifier(table_name)
    stored = options.table_format
    absent_columns = [name for name in stored.columns if name not in rows.formats]
    new_columns = [name for name in rows.formats if name not in stored.columns]
    if absent_columns and new_columns:
        raise DataError(
            f'The file has a column "{new_columns[0]}" that table {table_name} lacks, and lacks its column '
            f'"{absent_columns[0]}". Match the header to the table, or recreate the table with --replace.'
        )

    source.execute("CREATE TABLE IF NOT EXISTS {table} ()", table=table)
    columns = dict(stored.columns)
    changes = []
    for name in rows.formats:
        old = stored.get_column(name)
        columns[name] = _merge_formats(table_name, name, rows, options)
        parameters = {"column": Identifier(name), "type": SQL(columns[name].type.sql_type)}
        if name in new_columns:
            changes.append(compose("ADD {column} {type}", **parameters))
        elif old.type in UNDECIDED_TYPES and columns[name].type not in (old.type, ColumnType.TEXT):
            changes.append(compose("ALTER {column} TYPE {type} USING NULL", **parameters))
        elif old.type.sql_type != columns[name].type.sql_type:
            changes.append(compose("ALTER {column} TYPE {type} USING {column}::text::{type}", **parameters))
    if changes:
        source.execute("ALTER TABLE {table} {changes}", table=table, changes=SQL(", ").join(changes))

    table_format = TableFormat(
        columns=columns,
        key=options.key_columns,
        delimiter=rows.delimiter,
        sheet=options.sheet or stored.sheet,
        all_sheets=options.all_sheets,
        time_format=options.time_format,
        abbreviation_zone=options.abbreviation_zone,
        missing_words=options.missing_words,
        skipped_labels=options.skipped_labels,
        kept_labels=options.kept_labels,
    )
    comment = COMMENT_PREFIX + _FORMAT_ADAPTER.dump_json(table_format, exclude_defaults=True).decode()
    source.execute("COMMENT ON TABLE {table} IS {comment}", table=table, comment=comment)
    return table_format


def _derive_column_format(source: Database, table: Identifier, name: str, sql_type: str) -> ColumnFormat:
    rows = source.fetch_all(
        "SELECT {column}::text AS value FROM {table} WHERE {column} IS NOT NULL LIMIT {limit}",
        column=Identifier(name),
        table=table,
        limit=SAMPLE_SIZE if sql_type in ("text", "bigint") else 1,
    )
    if sql_type == "text":
        return derive_text_format(pd.Series([row.value for row in rows], dtype="str"))
    if not rows and sql_type == ColumnType.EMPTY.sql_type:
        return ColumnFormat(ColumnType.EMPTY)
    has_thousands = sql_type == "bigint" and sum(abs(int(row.value)) >= 1000 for row in rows) >= len(rows) / 2 > 0
    return ColumnFormat(ColumnType(sql_type), has_thousands=has_thousands)


def _merge_formats(table_name: str, name: str, rows: TypedTable, options: ReadOptions) -> ColumnFormat:
    """Return the format of column `name` after `rows` are added. Raise DataError if their types conflict."""
    old = options.table_format.get_column(name)
    new = rows.formats[name]
    if new.type == ColumnType.EMPTY:
        return old
    if old.type in UNDECIDED_TYPES:
        return new
    if (old.type, new.type) == (ColumnType.BOOLEAN, ColumnType.BIGINT) and match_all(rows.cells[name], "[01]"):
        return old
    column_type = _widen_type(old.type, new.type)
    if column_type is None:
        values = rows.cells[name].dropna()
        raise DataError(
            f'Table {table_name}: column "{name}" has type {old.type}, and line {values.index[0]} of the file has '
            f'"{values.iloc[0]}". Nothing was loaded. Correct the file, or recreate the table with --replace.'
        )
    if column_type == ColumnType.TEXT and old.type in NUMBER_TYPES:
        return ColumnFormat(column_type)
    # An explicit --decimal replaces the marks of earlier files.
    decimal_marks = new.decimal_marks if options.decimal_mark else old.decimal_marks | new.decimal_marks
    has_thousands = old.has_thousands and column_type == ColumnType.BIGINT and not decimal_marks
    return ColumnFormat(
        column_type, new.unit or old.unit, decimal_marks, new.date_order or old.date_order, has_thousands
    )


def _widen_type(old_type: ColumnType, new_type: ColumnType) -> ColumnType | None:
    """Return the type that stores values of both types, or None if a conversion would lose or assume information."""
    if old_type in (new_type, ColumnType.TEXT):
        return old_type
    for types in TYPE_WIDENINGS:
        if old_type in types and new_type in types:
            return max(old_type, new_type, key=types.index)
    return None
