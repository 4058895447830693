"""Creation of the views whose columns depend on the config, such as those of imputed tables."""

import hashlib

import psycopg2
from psycopg2.sql import Composable, Identifier

from mfg_ops.errors import DataError
from mfg_ops.store.database import Database


def publish_view(store: Database, schema: str, name: str, query: Composable) -> None:
    """Create or update a view, outside a transaction. It keeps its grants unless its columns change incompatibly.

    The view's comment has a digest of `query`. An unchanged view is not replaced, because that waits for its readers.

    Raises
    ------
    DataError
        If the view must be dropped and another database object depends on it.
    """
    view = Identifier(schema, name)
    comment = f"Managed by mfg-ops: {hashlib.sha256(query.as_string(store.connection).encode()).hexdigest()}"
    stored_comment = store.fetch_value(
        "SELECT obj_description(to_regclass({name}), 'pg_class')", name=view.as_string(store.connection)
    )
    if stored_comment == comment:
        return
    statements = "CREATE OR REPLACE VIEW {view} AS {query}; COMMENT ON VIEW {view} IS {comment}"
    try:
        store.execute(statements, view=view, query=query, comment=comment)
    except psycopg2.errors.InvalidTableDefinition:
        try:
            store.execute("DROP VIEW {view}; " + statements, view=view, query=query, comment=comment)
        except psycopg2.errors.DependentObjectsStillExist as error:
            raise DataError(
                f"The columns of {schema}.{name} have changed, but {error.diag.message_detail}. "
                "Drop the dependent object, run `mfg-ops run`, and create it again."
            ) from None
