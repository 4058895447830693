"""The view of each model's predictions, in which the key columns have their own names and types."""

from psycopg2.sql import SQL, Composable, Identifier

from mfg_ops.store.database import Database, compose, join_sql
from mfg_ops.store.repositories.records import Snapshot
from mfg_ops.store.views import publish_view

PREDICTION_VIEW_SCHEMA = "mfg_ops_predictions"
PREDICTION_COLUMNS = (
    "time",
    "prediction",
    "value",
    "probability",
    "defect_probability",
    "lower",
    "upper",
    "flagged",
    "status",
    "version",
    "reasons",
)


def publish_prediction_view(store: Database, model: str, snapshot: Snapshot, target_columns: tuple[str, ...]) -> None:
    """Create or update the view of `model`. A column whose name a key column has gets a trailing underscore."""
    other_columns: dict[str, Composable] = {name: Identifier("latest", name) for name in PREDICTION_COLUMNS}
    has_target = bool(target_columns) and target_columns[0] in snapshot.columns
    other_columns["actual"] = snapshot.compose_column(target_columns[0]) if has_target else SQL("NULL::text")
    columns = {name: snapshot.compose_column(name) for name in snapshot.key}
    for name, expression in other_columns.items():
        alias = name
        while alias in columns:
            alias += "_"
        columns[alias] = expression
    query = compose(
        """SELECT {columns} FROM mfg_ops.latest_predictions AS latest JOIN {table} AS snapshot_row USING (key)
           WHERE model = {model} AND removed_in IS NULL""",
        columns=join_sql(
            compose("{expression} AS {alias}", expression=expression, alias=Identifier(alias))
            for alias, expression in columns.items()
        ),
        table=snapshot.table,
        model=model,
    )
    publish_view(store, PREDICTION_VIEW_SCHEMA, model, query)
