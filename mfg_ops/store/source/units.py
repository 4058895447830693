"""The units that have readings in a filter group's source table."""

from datetime import UTC, datetime

from mfg_ops.config import PlantConfig
from mfg_ops.store.database import Database
from mfg_ops.store.source.readings import ALL_TIME, ReadingSource, open_reading_table


def list_source_units(source: Database, config: PlantConfig, group_name: str) -> list[str]:
    """Return the names of the group's units. This scans the table, whose columns must have been validated."""
    group = config.filters[group_name]
    table = open_reading_table(source, group, f"filters.{group_name}", group.timezone or config.timezone)
    value_columns = [group.tags.value] if group.tags else list(group.measured_columns)
    table = table.parse_numeric_text(value_columns, known_numeric=value_columns)
    readings = ReadingSource(table, group, datetime.now(UTC)).compose_query([ALL_TIME])
    return [row.unit for row in source.fetch_all("SELECT DISTINCT unit FROM ({query}) AS readings", query=readings)]
