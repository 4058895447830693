"""The privileges of the read-only role for BI tools, which can select from exactly the documented relations.

mfg-ops never creates the role in an external Postgres, so the store's own role needs no CREATEROLE.
"""

from psycopg2.sql import Identifier

from mfg_ops.store.database import Database
from mfg_ops.store.repositories.imputations import IMPUTED_VIEW_SCHEMA
from mfg_ops.store.repositories.prediction_views import PREDICTION_VIEW_SCHEMA

# The database's name follows the prefix, because a role is shared by all databases of a server.
READER_ROLE_PREFIX = "mfg_ops_reader_"
DOCUMENTED_RELATIONS = (
    "alert_history",
    "deleted_readings",
    "filled_cells",
    "forecasts",
    "latest_forecasts",
    "latest_predictions",
    "latest_runs",
    "open_alerts",
    "run_history",
    "run_step_history",
)
# These schemas contain one documented view for each config entry.
VIEW_SCHEMAS = (IMPUTED_VIEW_SCHEMA, PREDICTION_VIEW_SCHEMA)


def grant_reader_privileges(store: Database) -> None:
    """Grant the reader role the privileges that it lacks. Do nothing if the role does not exist."""
    role_name = store.fetch_value(
        "SELECT rolname FROM pg_roles WHERE rolname = ({prefix} || current_database())::name", prefix=READER_ROLE_PREFIX
    )
    if role_name is None or not _list_missing_grants(store, role_name):
        return
    role = Identifier(role_name)
    # Concurrent grants on one object fail, and a migration may be replacing the object.
    with store.hold_lock("migrations"), store.open_transaction():
        for schema_name, relation_name in _list_missing_grants(store, role_name):
            schema = Identifier(schema_name)
            if relation_name is not None:
                relation = Identifier(schema_name, relation_name)
                store.execute("GRANT SELECT ON {relation} TO {role}", relation=relation, role=role)
            else:
                store.execute("GRANT USAGE ON SCHEMA {schema} TO {role}", schema=schema, role=role)
            if schema_name in VIEW_SCHEMAS:
                template = "ALTER DEFAULT PRIVILEGES IN SCHEMA {schema} GRANT SELECT ON TABLES TO {role}"
                store.execute(template, schema=schema, role=role)


def _list_missing_grants(store: Database, role_name: str) -> list[tuple[str, str | None]]:
    """Return the schemas, as (schema, None), and the relations that `role_name` cannot use.

    Objects on which the current role cannot grant privileges are omitted.
    """
    return store.fetch_all(
        """SELECT nspname, NULL AS relname FROM pg_namespace
           WHERE (nspname = 'mfg_ops' OR nspname = ANY({view_schemas}))
             AND has_schema_privilege(oid, 'USAGE WITH GRANT OPTION') AND NOT has_schema_privilege({role}, oid, 'USAGE')
           UNION ALL
           SELECT nspname, relname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
           WHERE (nspname = 'mfg_ops' AND relname = ANY({relations}) OR nspname = ANY({view_schemas}) AND relkind = 'v')
             AND has_table_privilege(pg_class.oid, 'SELECT WITH GRANT OPTION')
             AND NOT has_table_privilege({role}, pg_class.oid, 'SELECT')""",
        role=role_name,
        relations=list(DOCUMENTED_RELATIONS),
        view_schemas=list(VIEW_SCHEMAS),
    )
