"""The table layouts of Ignition, ThingsBoard and Home Assistant, which keep their tag names in a dictionary."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from psycopg2.sql import SQL, Composable, Identifier

from mfg_ops.config.historian import HistorianKind
from mfg_ops.store.database import Database, compose
from mfg_ops.store.source.cell_parsing import ColumnParser
from mfg_ops.store.source.historians.table import HistorianLayout

MILLISECONDS_PER_SECOND = 1000

type Tables = Mapping[str, Identifier]  # The tables of one schema, by name.


@dataclass(frozen=True)
class HistorianProduct:
    """How a product is recognized and read."""

    required_tables: tuple[str, ...]
    table_name_pattern: str  # It matches the product's own tables, which `init` does not sample.
    build_layout: Callable[[Database, Tables], HistorianLayout]


def compose_text_as_number(text: Composable) -> Composable:
    """Return an expression that reads a number or a switch state from `text`. Any other state is NULL."""
    return compose(
        "(CASE WHEN {text} IN ('on', 'true') THEN 1 WHEN {text} IN ('off', 'false') THEN 0 ELSE {number} END)",
        text=text,
        number=ColumnParser("", "double precision").compose_value(text),
    )


def _build_ignition_layout(source: Database, tables: Tables) -> HistorianLayout:
    """Map the tag historian's tables. A tag is its path, and its scope is the id of the gateway's driver."""
    # A partition with a block size holds preprocessed summaries of the raw partitions.
    partitions = source.fetch_all(
        """SELECT lower(pname) AS name, coalesce(min(start_time), 0) AS start_time FROM {table}
           WHERE coalesce(blocksize, 0) = 0 AND lower(pname) = ANY({table_names}) GROUP BY name ORDER BY name""",
        table=tables["sqlth_partitions"],
        table_names=list(tables),
    )
    template = "SELECT tagid, t_stamp, floatvalue::float8, intvalue::bigint, dataintegrity FROM {table}"
    queries = [compose(template, table=tables[row.name]) for row in partitions]
    no_rows = SQL("SELECT 0, 0::bigint, 0::float8, 0::bigint, 0 WHERE false")
    # The quality codes from 192 to 255 are the variants of "good".
    readings = compose(
        """SELECT tagid, raw_time,
                  CASE WHEN quality BETWEEN 192 AND 255 THEN coalesce(float_value, integer_value) END AS value
           FROM ({partitions}) AS partitions(tagid, raw_time, float_value, integer_value, quality)""",
        partitions=SQL(" UNION ALL ").join(queries or [no_rows]),
    )
    scope: Composable = SQL("NULL")
    if "sqlth_scinfo" in tables:
        scope = compose("(SELECT drvid FROM {table} WHERE id = tags.scid)", table=tables["sqlth_scinfo"])
    # A reconfigured tag is retired and gets a new id, so its history is the readings of all ids with its path.
    dictionary = compose(
        "SELECT id AS tagid, tagpath::text AS tag, {scope}::text AS scope FROM {table} AS tags",
        scope=scope,
        table=tables["sqlth_te"],
    )
    retention_start = min((row.start_time for row in partitions), default=None)
    return HistorianLayout(readings, dictionary, ("tagid",), MILLISECONDS_PER_SECOND, retention_start)


def _build_thingsboard_layout(_source: Database, tables: Tables) -> HistorianLayout:
    """Map the telemetry of devices. A tag is "device/key", and its scope is the tenant's id."""
    readings = compose(
        """SELECT entity_id, key, ts AS raw_time, coalesce(dbl_v, long_v, bool_v::int, {text_value}) AS value
           FROM {table}""",
        text_value=compose_text_as_number(Identifier("str_v")),
        table=tables["ts_kv"],
    )
    # ts_kv_latest would list the pairs that exist, but a rule chain can skip writing to it.
    dictionary = compose(
        """SELECT devices.id AS entity_id, keys.key_id AS key, devices.name || '/' || keys.key AS tag,
                  to_jsonb(devices) ->> 'tenant_id' AS scope
           FROM {devices} AS devices, {keys} AS keys""",
        devices=tables["device"],
        keys=tables.get("ts_kv_dictionary") or tables.get("key_dictionary") or Identifier("key_dictionary"),
    )
    return HistorianLayout(readings, dictionary, ("entity_id", "key"), MILLISECONDS_PER_SECOND)


def _build_home_assistant_layout(_source: Database, tables: Tables) -> HistorianLayout:
    """Map the recorder's states. A tag is an entity id."""
    readings = compose(
        "SELECT metadata_id, last_updated_ts AS raw_time, {value} AS value FROM {table} WHERE last_updated_ts NOTNULL",
        value=compose_text_as_number(Identifier("state")),
        table=tables["states"],
    )
    template = "SELECT metadata_id, entity_id::text AS tag, NULL::text AS scope FROM {table}"
    return HistorianLayout(readings, compose(template, table=tables["states_meta"]), ("metadata_id",), 1)


PRODUCTS = {
    HistorianKind.IGNITION: HistorianProduct(
        ("sqlth_te", "sqlth_partitions"), r"sqlt_data_.*|sqlth_.*|alarm_event.*|audit_events", _build_ignition_layout
    ),
    HistorianKind.THINGSBOARD: HistorianProduct(
        ("ts_kv", "device"),
        r"(alarm|api|asset|calculated_field|device|domain|edge|entity|mobile_app|notification|oauth2|queue|rule|tb"
        r"|tenant|ts_kv|user|widgets?)(_.*)?|(cf_debug|error|lc|stats)_event|admin_settings|attribute_kv|audit_log"
        r"|component_descriptor|customer|dashboard|key_dictionary|ota_package|qr_code_settings|relation|resource|rpc",
        _build_thingsboard_layout,
    ),
    HistorianKind.HOME_ASSISTANT: HistorianProduct(
        ("states", "states_meta"),
        r"events|event_data|event_types|states|states_meta|state_attributes|statistics(_.*)?|recorder_runs"
        r"|schema_changes|migration_changes",
        _build_home_assistant_layout,
    ),
}
