"""Lookup of the source's tables, views and columns in the Postgres catalog."""

from collections.abc import Iterable
from dataclasses import dataclass

from psycopg2.sql import Identifier

from mfg_ops.errors import DataError, format_suggestion
from mfg_ops.store.database import Database


@dataclass(frozen=True)
class CatalogEntry:
    """A table or view of the source."""

    schema: str
    name: str
    is_visible: bool  # The search path resolves the unqualified name to this relation.
    is_readable: bool
    is_internal: bool  # It is a partition, a TimescaleDB chunk, or another part of a table or an extension.
    is_referenced: bool  # A foreign key of another table refers to it.
    primary_key: list[str]

    @property
    def qualified_name(self) -> str:
        return f"{self.schema}.{self.name}"

    @property
    def config_name(self) -> str:
        """The shortest name by which the config can refer to the relation."""
        return self.name if self.is_visible else self.qualified_name

    @property
    def identifier(self) -> Identifier:
        return Identifier(self.schema, self.name)

    @property
    def is_user_table(self) -> bool:
        """Whether `init` should examine the relation."""
        return self.is_readable and not self.is_internal


@dataclass(frozen=True)
class CatalogColumn:
    """A column of a table or view."""

    type_oid: int
    is_text: bool
    comment: str | None


def list_relations(source: Database) -> list[CatalogEntry]:
    """Return all tables and views outside the system schemas, sorted by schema and name."""
    rows = source.fetch_all(
        """SELECT nspname AS schema, relname AS name, pg_table_is_visible(pg_class.oid) AS is_visible,
                  has_schema_privilege(pg_namespace.oid, 'USAGE') AND has_table_privilege(pg_class.oid, 'SELECT')
                      AS is_readable,
                  nspname ~ '^_?timescaledb_'
                      OR pg_class.oid IN (SELECT inhrelid FROM pg_inherits)
                      OR pg_class.oid IN (
                          SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'e'
                      ) AS is_internal,
                  pg_class.oid IN (SELECT confrelid FROM pg_constraint WHERE confrelid <> conrelid) AS is_referenced,
                  ARRAY(
                      SELECT attname::text
                      FROM pg_constraint, unnest(conkey) WITH ORDINALITY AS key_column(attribute_number, position)
                      JOIN pg_attribute ON attrelid = pg_class.oid AND attnum = attribute_number
                      WHERE conrelid = pg_class.oid AND contype = 'p' ORDER BY key_column.position
                  ) AS primary_key
           FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
           WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname !~ '^(pg_|information_schema$)'
           ORDER BY nspname, relname"""
    )
    return [CatalogEntry(**row._asdict()) for row in rows]


def list_columns(source: Database, relation: Identifier) -> dict[str, CatalogColumn]:
    """Return the columns of `relation` by name, in their order."""
    rows = source.fetch_all(
        """SELECT attname AS name, atttypid AS type_oid, typcategory = 'S' AS is_text,
                  col_description(attrelid, attnum) AS comment
           FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
           WHERE attrelid = {relation}::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum""",
        relation=relation.as_string(source.connection),
    )
    return {row.name: CatalogColumn(row.type_oid, row.is_text, row.comment) for row in rows}


def find_relation(entries: Iterable[CatalogEntry], name: str, config_key: str) -> CatalogEntry:
    """Return the entry whose name or qualified name is exactly `name`, or raise DataError."""
    entries_by_name = {}
    for entry in entries:
        entries_by_name[entry.qualified_name] = entry
        entries_by_name[entry.config_name] = entry
    if name not in entries_by_name:
        remedy = format_suggestion(name, entries_by_name, "Restore or load it, or correct its name in the config.")
        raise DataError(f'{config_key}: the source has no table "{name}". {remedy}')
    return entries_by_name[name]


def resolve_relation(source: Database, name: str, config_key: str) -> Identifier:
    """Return the identifier of the source's relation `name`, or raise DataError."""
    return find_relation(list_relations(source), name, config_key).identifier
