"""The table layout of Telegraf's PostgreSQL output, which has one table for each measurement.

Telegraf's own tags, such as `host`, identify a series, and its fields hold the values. Each are either columns or one
jsonb column, and the tags may be in a second table. The historian's tag is "unit/field".
"""

from collections.abc import Sequence

from psycopg2.sql import SQL, Composable, Identifier

from mfg_ops.errors import DataError, format_suggestion
from mfg_ops.store.database import Database, compose, join_sql
from mfg_ops.store.source.catalog import CatalogColumn, CatalogEntry, list_columns
from mfg_ops.store.source.column_types import NUMERIC_TYPES, get_stored_type
from mfg_ops.store.source.historians.products import compose_text_as_number
from mfg_ops.store.source.historians.table import HistorianLayout

TAG_TABLE_SUFFIX = "_tag"
JSONB_OID = 3802
TAG_COMMENT = "tag"  # Telegraf puts this comment on each tag column.


def is_measurement_table(source: Database, entry: CatalogEntry, table_names: set[str]) -> bool:
    """Return whether Telegraf wrote `entry`. `table_names` are the tables of its schema."""
    columns = list_columns(source, entry.identifier)
    if "time" not in columns:
        return False
    has_tag_table = "tag_id" in columns and entry.name + TAG_TABLE_SUFFIX in table_names
    has_tag_comment = any(column.comment == TAG_COMMENT for column in columns.values())
    return has_tag_table or has_tag_comment or _is_jsonb(columns, "tags") or _is_jsonb(columns, "fields")


def build_telegraf_layout(
    source: Database, table: Identifier, tag_table: Identifier | None, unit_tags: Sequence[str], config_key: str
) -> HistorianLayout:
    """Map the measurement in `table`. The unit is the values of `unit_tags`, or by default of all tags but `host`."""
    columns = list_columns(source, table)
    if "time" not in columns:
        raise DataError(f'{config_key}.table: the table has no column "time". Name a table that Telegraf writes.')
    tag_columns = columns
    tag_alias = "measurement"
    join: Composable = SQL("")
    if tag_table and "tag_id" in columns:
        tag_columns = list_columns(source, tag_table)
        tag_alias = "tag_set"
        join = compose("JOIN {tag_table} AS tag_set USING (tag_id)", tag_table=tag_table)
    readings = compose(
        """SELECT {unit} || '/' || field.name AS tag, measurement.time AS raw_time, field.value
           FROM {table} AS measurement {join}, LATERAL ({fields}) AS field(name, value)
           WHERE field.value IS NOT NULL""",
        unit=_compose_unit(tag_columns, tag_alias, unit_tags, config_key),
        table=table,
        join=join,
        fields=_compose_fields(columns),
    )
    return HistorianLayout(readings)


def _is_jsonb(columns: dict[str, CatalogColumn], name: str) -> bool:
    return name in columns and columns[name].type_oid == JSONB_OID


def _compose_unit(
    columns: dict[str, CatalogColumn], alias: str, unit_tags: Sequence[str], config_key: str
) -> Composable:
    """Return an expression that joins the values of the unit's tags with slashes. It is NULL if all are missing."""
    values: list[Composable]
    if _is_jsonb(columns, "tags"):
        tags = Identifier(alias, "tags")
        if not unit_tags:
            return compose(
                """coalesce((SELECT string_agg(value, '/' ORDER BY key) FROM jsonb_each_text({tags} - 'host')),
                            {tags} ->> 'host')""",
                tags=tags,
            )
        values = [compose("{tags} ->> {name}", tags=tags, name=name) for name in unit_tags]
    else:
        text_names = sorted(name for name, column in columns.items() if column.is_text)
        tag_names = [name for name in text_names if columns[name].comment == TAG_COMMENT] or text_names
        for name in unit_tags:
            if name not in columns:
                remedy = format_suggestion(name, tag_names, f"Its tags are: {', '.join(tag_names)}.")
                raise DataError(f'{config_key}.unit: the measurement has no tag "{name}". {remedy}')
        default_names = [name for name in tag_names if name != "host"] or tag_names
        values = [Identifier(alias, name) for name in unit_tags or default_names]
    return compose("nullif(concat_ws('/', {values}), '')", values=join_sql([*values, None]))


def _compose_fields(columns: dict[str, CatalogColumn]) -> Composable:
    """Return a query for the name and the numeric value of each field of the row `measurement`."""
    if _is_jsonb(columns, "fields"):
        value = compose_text_as_number(Identifier("value"))
        return compose("SELECT key, {value} FROM jsonb_each_text(measurement.fields)", value=value)
    rows: list[Composable] = [SQL("(NULL::text, NULL::float8)")]  # VALUES needs at least one row.
    for name, column in columns.items():
        sql_type = get_stored_type(column.type_oid)
        if sql_type == "boolean":
            rows.append(compose("({name}, {column}::int)", name=name, column=Identifier("measurement", name)))
        elif sql_type in NUMERIC_TYPES and name != "tag_id":
            rows.append(compose("({name}, {column}::float8)", name=name, column=Identifier("measurement", name)))
    return compose("VALUES {rows}", rows=join_sql(rows))
