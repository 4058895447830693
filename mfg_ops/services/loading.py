"""Loading a file into the embedded source database."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mfg_ops.config import PlantConfig
from mfg_ops.context import PlantContext
from mfg_ops.errors import DataError, UsageError
from mfg_ops.files import ReadOptions, TableFormat, TypedTable, read_table
from mfg_ops.limits import MAX_NAME_BYTES
from mfg_ops.names import ROW_ID_COLUMN
from mfg_ops.store.database import connect
from mfg_ops.store.loading import LoadRequest, fetch_table_format, load_table


@dataclass(frozen=True)
class LoadResult:
    """The numbers of file rows by outcome, the rows as they were read, and notes for the user."""

    added_count: int
    updated_count: int
    unchanged_count: int
    rows: TypedTable
    notes: list[str]


@dataclass(frozen=True)
class _TableSettings:
    """What the config states about a source table. A key is empty if the table has no entry of that type."""

    options: ReadOptions
    record_key: Sequence[str]
    reading_key: Sequence[str]


def load_file(
    plant: PlantContext,
    path: Path,
    table_name: str,
    options: ReadOptions | None = None,
    key: Sequence[str] = (),
    replace: bool = False,
    append: bool = False,
    dry_run: bool = False,
) -> LoadResult:
    """Add the rows of the file at `path` to a source table. A row that the table already has is updated.

    The file is read under the table's stored options. The default `key` is that of the table's config entry, or else
    the stored one. With `replace`, the table and its options are dropped first. With `append`, every row is new. With
    `dry_run`, the load is rolled back.
    """
    if plant.config.source:
        raise UsageError('load writes only to the embedded database. The config sets "source", which is read-only.')
    if not 0 < len(table_name.encode()) <= MAX_NAME_BYTES:
        raise UsageError(f"--table must have 1 to {MAX_NAME_BYTES} bytes; got {len(table_name.encode())}.")

    settings = _collect_table_settings(plant.config, table_name, options or ReadOptions())
    request = LoadRequest(
        table_name,
        settings.reading_key,
        is_configured=bool(settings.record_key or settings.reading_key),
        needs_row_ids=ROW_ID_COLUMN in (*key, *settings.record_key),
        replace=replace,
        append=append,
        dry_run=dry_run,
    )
    with connect(plant.services.get_url("source"), "source") as source:
        source.acquire_lock(f"load {table_name}")
        table_format = TableFormat() if replace else fetch_table_format(source, table_name)
        keys = (columns for columns in (key, settings.record_key) if columns and ROW_ID_COLUMN not in columns)
        key = tuple(next(keys, table_format.key))
        if key and append:
            raise UsageError(f"--append is for a table without a key, and {table_name} has the key {', '.join(key)}.")
        options = settings.options.apply_table_format(table_format).add_columns(table_format.columns, categorical=key)
        options = dataclasses.replace(options, key_columns=key)
        rows = read_table(path, options)
        if ROW_ID_COLUMN in rows.types:
            raise DataError(f'{path.name}: the column name "{ROW_ID_COLUMN}" is reserved. Rename or delete the column.')
        counts = load_table(source, request, rows, options)

    notes = list(rows.notes)
    if key:
        notes.append(f"Key: {', '.join(key)}")
    if counts.has_new_row_ids:
        notes.append(f'The column "{ROW_ID_COLUMN}" numbers the rows, and can be the key in plant.yaml.')
    return LoadResult(counts.added, counts.updated, counts.unchanged, rows, notes)


def _collect_table_settings(config: PlantConfig, table_name: str, options: ReadOptions) -> _TableSettings:
    """Extend `options` with the columns of all config entries that read the source table `table_name`."""
    relation_names = (table_name, f"public.{table_name}")
    record_key: Sequence[str] = ()
    reading_key: Sequence[str] = ()
    for name, table in config.tables.items():
        if config.get_relation(name).name in relation_names:
            record_key = record_key or table.key
            options = options.add_columns(
                known=[column for _, column in config.list_column_references(name)],
                categorical=config.get_categorical_columns(name),
                time=[table.time] if table.time else [],
            )
            options = options.add_default_zone(table.timezone or config.timezone)
    for group in config.filters.values():
        if group.table in relation_names:
            reading_key = group.reading_key
            options = options.add_columns(
                known=[group.tags.value] if group.tags else group.measured_columns,
                categorical=set(reading_key) - {group.time},
                time=[group.time],
            )
            options = options.add_default_zone(group.timezone or config.timezone)
    return _TableSettings(options.add_default_zone(config.timezone), record_key, reading_key)
