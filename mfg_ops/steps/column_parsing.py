"""The decision which text columns of a record table are read as numbers. It is stable from one sync to the next."""

from dataclasses import dataclass, replace

from mfg_ops.config import PlantConfig, TableConfig
from mfg_ops.store.database import Database
from mfg_ops.store.repositories import records, versions
from mfg_ops.store.repositories.records import Snapshot
from mfg_ops.store.source import NUMERIC_TYPES, SourceTable
from mfg_ops.store.source.cell_parsing import ColumnParser
from mfg_ops.store.source.table import UnparseableValues


@dataclass(frozen=True)
class ParsedTable:
    """A source table with its parsers.

    `retained_categories` are the columns that now look numeric, and stay text because a champion uses their categories.
    """

    table: SourceTable
    unparseable_values: list[UnparseableValues]
    retained_categories: list[str]

    def describe_columns(self, table_name: str) -> list[str]:
        """Return a note for each column with unparseable values, and for each of `retained_categories`."""
        notes = [
            f'{values.unparseable_count:,} unparseable in "{values.column}", such as "{values.example}"'
            for values in self.unparseable_values
        ]
        return notes + [
            f'"{column}" looks numeric, but a champion uses it as a category: list it under "categorical", or run '
            f"`mfg-ops confirm {table_name}` to read it as numbers"
            for column in self.retained_categories
        ]


def parse_text_columns(
    config: PlantConfig,
    table_name: str,
    table: SourceTable,
    store: Database | None,
    previous: Snapshot | None,
    confirmed: bool,
) -> ParsedTable:
    """Return `table` with a parser for each numeric text column. `previous` is its latest snapshot in `store`.

    Unless `confirmed`, a numeric column of `previous` keeps its unit, and stays numeric as long as it has a number. A
    text column stays text as long as a champion uses its categories.
    """
    previous_types = previous.columns if previous else {}
    known_numeric = {column for column, sql_type in previous_types.items() if sql_type in NUMERIC_TYPES}
    candidates = table.columns.keys() - config.get_categorical_columns(table_name)
    parsers = dict(table.parse_numeric_text(candidates, known_numeric).parsers)
    for column, parser in parsers.items():
        parsers[column] = _configure_parser(parser, column, config.tables[table_name], previous, confirmed)

    unparseable_values = replace(table, parsers=parsers).count_unparseable_values()
    for values in unparseable_values:
        is_settled = values.column in known_numeric and values.parsed_count > 0 and not confirmed
        if values.unparseable_count > values.parsed_count and not is_settled:
            del parsers[values.column]

    retained_categories = []
    if store and previous and not confirmed:
        retained_categories = [
            column
            for column in parsers
            if previous_types.get(column) == "text" and _is_champion_category(config, store, previous, column)
        ]
    parsers = {column: parser for column, parser in parsers.items() if column not in retained_categories}
    unparseable_values = [values for values in unparseable_values if values.column in parsers]
    return ParsedTable(replace(table, parsers=parsers), unparseable_values, retained_categories)


def restore_parsers(table: SourceTable, table_config: TableConfig, previous: Snapshot) -> SourceTable:
    """Return `table` with the parsers with which `previous` was read. This reads no rows."""
    parsers = {
        column: _configure_parser(ColumnParser(unit), column, table_config, previous, confirmed=False)
        for column, unit in previous.units.items()
        if table.columns.get(column) == "text"
    }
    return replace(table, parsers=parsers)


def _configure_parser(
    parser: ColumnParser, column: str, table_config: TableConfig, previous: Snapshot | None, confirmed: bool
) -> ColumnParser:
    """Return `parser` with the column's sentinels, and with its type and unit in `previous`."""
    parser = replace(parser, sentinels=frozenset(table_config.get_text_sentinels(column)))
    if previous is None:
        return parser
    if previous.columns.get(column) == "double precision":  # Another type would need a new layout and a new view.
        parser = replace(parser, sql_type="double precision")
    if column in previous.units and not confirmed:
        parser = replace(parser, unit=previous.units[column])
    return parser


def _is_champion_category(config: PlantConfig, store: Database, snapshot: Snapshot, column: str) -> bool:
    """Return whether the text `column` of `snapshot` is an input of a champion, and has several categories."""
    for model_name in config.get_table_models(snapshot.table_name):
        champion = versions.load_champion(store, model_name)
        if champion is None:
            continue
        metadata = versions.get_training_metadata(store, model_name, champion.fingerprint) or {}
        if column in (metadata.get("input_columns") or snapshot.columns):
            return records.count_distinct_values(store, snapshot, column) > 1
    return False
