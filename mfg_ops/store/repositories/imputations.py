"""Imputed values, which are stored apart from the measured values, and the view that merges the two."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, Any

from psycopg2.sql import SQL, Composable, Identifier

from mfg_ops.store.csv_export import export_csv
from mfg_ops.store.database import Database, compose, compose_json, join_identifiers, join_sql
from mfg_ops.store.repositories.records import Snapshot
from mfg_ops.store.views import publish_view

if TYPE_CHECKING:
    import pandas as pd

IMPUTED_VIEW_SCHEMA = "mfg_ops_filled"
# This column of an imputed view lists the columns that were imputed in each row.
IMPUTED_COLUMNS_NAME = "filled_columns"
# If the table has parsed columns, this column follows it, and lists the censored cells, as in "pb <0.05;cd ND".
CENSORED_CELLS_NAME = "censored_cells"
# The columns that `impute_censored_cells` returns. `row` holds the key, and `value` is text.
CELL_COLUMN_TYPES = {
    "row": "string",
    "column": "string",
    "value": "string",
    "lower": "double",
    "upper": "double",
    "probability": "double",
    "censoring": "string",
}


@dataclass(frozen=True)
class ImputationState:
    """The inputs and the summary statistics of a table's latest imputation."""

    fingerprint: str
    settings_hash: str  # A digest of the config and the code version.
    snapshot_id: int
    last_full_snapshot_id: int  # The last snapshot for which all missing values were imputed again.
    imputed_cell_count: int
    column_stats: list[dict[str, Any]]  # Each column's missing fraction, learner and validation scores.
    missing_fraction_by_time: dict[str, float]  # For bins of equal row count, by the first time or key of each bin.
    is_logged: bool  # True once MLflow has the report.


def get_imputation_state(store: Database, table_name: str) -> ImputationState | None:
    """Return the state of the table's latest imputation, or None if it was never imputed."""
    row = store.fetch_one(
        """SELECT fingerprint, settings_hash, snapshot_id, last_full_snapshot_id, imputed_cell_count, column_stats,
                  missing_fraction_by_time, is_logged
           FROM imputation_states WHERE table_name = {table_name}""",
        table_name=table_name,
    )
    return ImputationState(**row._asdict()) if row else None


def replace_imputed_cells(store: Database, snapshot: Snapshot, state: ImputationState, cells: pd.DataFrame) -> None:
    """Replace the imputation state and all imputed values of the snapshot's table, in one transaction.

    `cells` has the columns of `CELL_COLUMN_TYPES`. A cell with a missing `value` replaces a sentinel with NULL.
    """
    json_parameters = {
        "column_stats": compose_json(state.column_stats),
        "missing_fraction_by_time": compose_json(state.missing_fraction_by_time, "json"),
    }
    rows = cells.reindex(columns=list(CELL_COLUMN_TYPES)).rename(columns={"row": "key"})
    rows = rows.assign(table_name=snapshot.table_name, snapshot_id=snapshot.id)
    with store.open_transaction():
        store.execute(
            """DELETE FROM imputed_cells WHERE table_name = {table_name};
               DELETE FROM imputation_states WHERE table_name = {table_name};
               INSERT INTO imputation_states
                   (table_name, fingerprint, settings_hash, snapshot_id, last_full_snapshot_id, imputed_cell_count,
                    column_stats, missing_fraction_by_time, is_logged)
               VALUES ({table_name}, {fingerprint}, {settings_hash}, {snapshot_id}, {last_full_snapshot_id},
                       {imputed_cell_count}, {column_stats}, {missing_fraction_by_time}, {is_logged})""",
            table_name=snapshot.table_name,
            **vars(state) | json_parameters,
        )
        store.copy_frame(compose("imputed_cells ({columns})", columns=join_identifiers(rows.columns)), rows)


def load_imputed_cells(store: Database, table_name: str) -> pd.DataFrame:
    """Return the table's imputed values, with the columns of `CELL_COLUMN_TYPES`."""
    query = compose(
        """SELECT key, "column", value, lower, upper, probability, censoring
           FROM filled_cells WHERE table_name = {table_name}""",
        table_name=table_name,
    )
    return store.fetch_frame(query, CELL_COLUMN_TYPES)


def mark_logged(store: Database, table_name: str) -> None:
    """Record that MLflow has the report of the table's latest imputation."""
    store.execute(
        "UPDATE imputation_states SET is_logged = true WHERE table_name = {table_name}", table_name=table_name
    )


def save_charts(store: Database, table_name: str, charts: Mapping[str, bytes]) -> None:
    """Replace the table's imputation charts. `charts` maps each title to an SVG document."""
    store.execute(
        """DELETE FROM imputation_charts WHERE table_name = {table_name};
           INSERT INTO imputation_charts (table_name, title, svg)
           SELECT {table_name}, title, svg FROM unnest({titles}::text[], {svgs}::bytea[]) AS charts(title, svg)""",
        table_name=table_name,
        titles=list(charts),
        svgs=list(charts.values()),
    )


def list_chart_titles(store: Database, table_name: str) -> list[str]:
    """Return the titles of the table's imputation charts, in reverse alphabetical order."""
    rows = store.fetch_all(
        "SELECT title FROM imputation_charts WHERE table_name = {table_name} ORDER BY title DESC", table_name=table_name
    )
    return [row.title for row in rows]


def load_chart(store: Database, table_name: str, title: str) -> bytes:
    """Return the SVG document of a chart. `title` must be one of `list_chart_titles`."""
    svg = store.fetch_value(
        "SELECT svg FROM imputation_charts WHERE table_name = {table_name} AND title = {title}",
        table_name=table_name,
        title=title,
    )
    return bytes(svg)


def publish_imputed_view(store: Database, snapshot: Snapshot) -> None:
    """Create or update the view of the imputed table. See `publish_view`."""
    publish_view(store, IMPUTED_VIEW_SCHEMA, snapshot.table_name, _compose_imputed_query(snapshot))


def export_imputed_table(store: Database, snapshot: Snapshot, file: IO[bytes]) -> None:
    """Write the imputed table to `file` as CSV, ordered by key."""
    query = compose(
        "{query} ORDER BY {sort_key}", query=_compose_imputed_query(snapshot), sort_key=snapshot.compose_sort_key()
    )
    columns = [*snapshot.columns.items(), *((name, "text") for name in _compose_marker_columns(snapshot))]
    export_csv(store, query, columns, file)


def _compose_imputed_query(snapshot: Snapshot) -> Composable:
    """Return a query for the rows of the last full sync, with their imputed values and the names of those columns.

    The rows that a scoring run has synced since then are omitted, because they have not been imputed.
    """
    select_list = join_sql(
        compose(
            """CASE WHEN imputed.cells ? {name} THEN (imputed.cells ->> {name})::{sql_type} ELSE {measured} END
               AS {alias}""",
            name=name,
            sql_type=SQL(sql_type),
            measured=_compose_measured_value(snapshot, name),
            alias=Identifier(name),
        )
        for name, sql_type in snapshot.columns.items()
    )
    # The condition on added_in discards the imputed values of a row that has changed since they were computed.
    return compose(
        """SELECT {select_list}, {marker_columns}
           FROM {table} AS snapshot_row LEFT JOIN (
               SELECT key, min(snapshot_id) AS snapshot_id, jsonb_object_agg("column", value) AS cells,
                      string_agg("column", ';' ORDER BY array_position({column_names}, "column"))
                          FILTER (WHERE value IS NOT NULL) AS column_names
               FROM mfg_ops.imputed_cells WHERE table_name = {table_name} GROUP BY key
           ) AS imputed ON imputed.key = snapshot_row.key AND added_in <= snapshot_id
           WHERE added_in <= {full_id} AND (removed_in > {full_id} OR removed_in IS NULL)""",
        full_id=compose(
            "(SELECT max(id) FROM mfg_ops.snapshots WHERE layout_id = {layout_id} AND NOT is_partial)",
            layout_id=snapshot.layout_id,
        ),
        select_list=select_list,
        marker_columns=join_sql(
            compose("{value} AS {alias}", value=value, alias=Identifier(name))
            for name, value in _compose_marker_columns(snapshot).items()
        ),
        table=snapshot.table,
        column_names=list(snapshot.columns),
        table_name=snapshot.table_name,
    )


def _compose_measured_value(snapshot: Snapshot, column: str) -> Composable:
    """Return the value of a cell that was not imputed. That of a censored cell is its limit, or NULL for "ND"."""
    value = snapshot.compose_column(column)
    if column not in snapshot.units:
        return value
    return compose(
        """CASE WHEN censored_cells ? {name} THEN substr(nullif(censored_cells ->> {name}, 'ND'), 2)::{sql_type}
                ELSE {value} END""",
        name=column,
        sql_type=SQL(snapshot.columns[column]),
        value=value,
    )


def _compose_marker_columns(snapshot: Snapshot) -> dict[str, Composable]:
    """Return the expressions of the columns that the imputed view appends to the table's columns, by name."""
    columns: dict[str, Composable] = {
        snapshot.get_unique_column_name(IMPUTED_COLUMNS_NAME): SQL("imputed.column_names")
    }
    if snapshot.units:
        columns[snapshot.get_unique_column_name(CENSORED_CELLS_NAME)] = compose(
            """(SELECT string_agg(cell.key || ' ' || cell.value, ';' ORDER BY array_position({column_names}, cell.key))
                FROM jsonb_each_text(censored_cells) AS cell)""",
            column_names=list(snapshot.columns),
        )
    return columns
