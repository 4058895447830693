"""Lookup of historians in the source's catalog. It runs on every sync, so a new month's table is found at once."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from mfg_ops.config.historian import HistorianConfig, HistorianKind
from mfg_ops.errors import DataError
from mfg_ops.store.database import Database, compose
from mfg_ops.store.source.catalog import CatalogEntry, find_relation, list_relations
from mfg_ops.store.source.historians.products import PRODUCTS
from mfg_ops.store.source.historians.table import HistorianLayout, HistorianTable
from mfg_ops.store.source.historians.telegraf import TAG_TABLE_SUFFIX, build_telegraf_layout, is_measurement_table

type SchemaEntries = dict[str, CatalogEntry]  # The tables of one schema, by name.


@dataclass(frozen=True)
class DiscoveredHistorian:
    """A historian in the source: the config that reads it, and the tables that belong to it."""

    config: HistorianConfig
    entries: list[CatalogEntry]


def discover_historians(source: Database, entries: list[CatalogEntry]) -> Iterator[DiscoveredHistorian]:
    """Yield the historians among `entries`. Each Telegraf measurement is one."""
    entries_by_schema = _group_by_schema(entries)
    for kind, product in PRODUCTS.items():
        schemas = _find_schemas(entries_by_schema, kind)
        for schema in schemas:
            config = HistorianConfig.model_validate({"kind": kind, "schema": schema if len(schemas) > 1 else None})
            tables = entries_by_schema[schema].values()
            yield DiscoveredHistorian(
                config, [entry for entry in tables if re.fullmatch(product.table_name_pattern, entry.name)]
            )
    for entry in _find_measurements(source, entries_by_schema):
        config = HistorianConfig.model_validate({"kind": HistorianKind.TELEGRAF, "table": entry.config_name})
        tag_entry = entries_by_schema[entry.schema].get(entry.name + TAG_TABLE_SUFFIX)
        yield DiscoveredHistorian(config, [entry, tag_entry] if tag_entry else [entry])


def open_historian(source: Database, historian: HistorianConfig, config_key: str, timezone: str) -> HistorianTable:
    """Return `historian` as a table of tags, times and values. Raise DataError if the source does not contain it.

    `config_key` is the key of `historian` in the config, such as "filters.air.historian".
    """
    entries = [entry for entry in list_relations(source) if historian.schema_ in (None, entry.schema)]
    if historian.kind == HistorianKind.TELEGRAF:
        layout = _open_measurement(source, entries, historian, config_key)
    else:
        layout = _open_product(source, entries, historian, config_key)
    return HistorianTable.from_layout(source, layout, f"the {historian.kind} historian", timezone)


def _open_product(
    source: Database, entries: list[CatalogEntry], historian: HistorianConfig, config_key: str
) -> HistorianLayout:
    product = PRODUCTS[historian.kind]
    entries_by_schema = _group_by_schema(entries)
    schemas = _find_schemas(entries_by_schema, historian.kind)
    if not schemas:
        location = f'the schema "{historian.schema_}"' if historian.schema_ else "the source"
        raise DataError(
            f"{config_key}: {location} lacks the {historian.kind} tables {' and '.join(product.required_tables)}. "
            'Set "source" to the database of the historian.'
        )
    if len(schemas) > 1:
        raise DataError(
            f"{config_key}: the schemas {', '.join(schemas)} each contain {historian.kind} tables. "
            f"Select one, as in {{kind: {historian.kind}, schema: {schemas[0]}}}."
        )
    tables = {name: entry.identifier for name, entry in entries_by_schema[schemas[0]].items()}
    layout = product.build_layout(source, tables)
    if not historian.scope:
        return layout
    dictionary = compose(
        "SELECT * FROM ({dictionary}) AS dictionary WHERE scope = ANY({scopes})",
        dictionary=layout.dictionary,
        scopes=list(historian.scope),
    )
    return replace(layout, dictionary=dictionary)


def _open_measurement(
    source: Database, entries: list[CatalogEntry], historian: HistorianConfig, config_key: str
) -> HistorianLayout:
    entries_by_schema = _group_by_schema(entries)
    if historian.table:
        table_name = f"{historian.schema_}.{historian.table}" if historian.schema_ else historian.table
        entry = find_relation(entries, table_name, f"{config_key}.table")
    else:
        measurements = list(_find_measurements(source, entries_by_schema))
        if len(measurements) != 1:
            names = ", ".join(entry.config_name for entry in measurements) or "none"
            raise DataError(f'{config_key}: set "table" to a Telegraf measurement. The source has: {names}.')
        entry = measurements[0]
    tag_entry = entries_by_schema[entry.schema].get(entry.name + TAG_TABLE_SUFFIX)
    tag_table = tag_entry.identifier if tag_entry else None
    return build_telegraf_layout(source, entry.identifier, tag_table, historian.unit, config_key)


def _group_by_schema(entries: list[CatalogEntry]) -> dict[str, SchemaEntries]:
    entries_by_schema: dict[str, SchemaEntries] = defaultdict(dict)
    for entry in entries:
        entries_by_schema[entry.schema][entry.name] = entry
    return entries_by_schema


def _find_schemas(entries_by_schema: dict[str, SchemaEntries], kind: HistorianKind) -> list[str]:
    required_tables = set(PRODUCTS[kind].required_tables)
    return [schema for schema, entries in entries_by_schema.items() if required_tables <= entries.keys()]


def _find_measurements(source: Database, entries_by_schema: dict[str, SchemaEntries]) -> Iterator[CatalogEntry]:
    for entries in entries_by_schema.values():
        table_names = set(entries)
        for entry in entries.values():
            if entry.is_user_table and is_measurement_table(source, entry, table_names):
                yield entry
