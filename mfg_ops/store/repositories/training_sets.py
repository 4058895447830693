"""The training set of each model version: the keys of its real rows in a snapshot, and its synthetic rows.

MLflow runs log a query on the SQL function `mfg_ops.training_rows`, so its signature and columns must not change.
"""

from dataclasses import dataclass
from typing import IO

from psycopg2.sql import SQL, Composable, Identifier

from mfg_ops.errors import DataError
from mfg_ops.store.csv_export import export_csv
from mfg_ops.store.database import Database, compose, join_sql
from mfg_ops.store.repositories.records import get_snapshot

ORIGIN_COLUMN_NAME = "origin"


@dataclass(frozen=True)
class TrainingSetRecord:
    """The stored form of a training set. `fingerprint` is also a tag of the model version."""

    model: str
    fingerprint: str
    snapshot_id: int
    columns: list[str]
    keys: list[str]
    sampler: str | None
    is_synthetic_used: bool  # False if the model search preferred no oversampling; `sampler` is then the best sampler.
    synthetic_rows_json: str  # A JSON array of objects with the keys "origin" and "cells".


def save_training_set(store: Database, record: TrainingSetRecord) -> None:
    """Insert or replace a training set."""
    store.execute(
        """DELETE FROM training_sets WHERE model = {model} AND fingerprint = {fingerprint};
           INSERT INTO training_sets
               (model, fingerprint, snapshot_id, columns, keys, sampler, is_synthetic_used, synthetic_rows)
           VALUES ({model}, {fingerprint}, {snapshot_id}, {columns}, {keys}, {sampler}, {is_synthetic_used},
                   {synthetic_rows_json})""",
        **vars(record),
    )


def find_training_columns(store: Database, model: str, fingerprint: str) -> list[str] | None:
    """Return the features of a training set, followed by its target. The result is None if there is no such set."""
    return store.fetch_value(
        "SELECT columns FROM training_sets WHERE model = {model} AND fingerprint = {fingerprint}",
        model=model,
        fingerprint=fingerprint,
    )


def build_training_set_query(store: Database, model: str, fingerprint: str, oversampled: bool) -> str:
    """Return SQL that users can run to read a training set. `oversampled` includes synthetic rows even if unused."""
    return _compose_training_rows_query(model, fingerprint, oversampled).as_string(store.connection)


def export_training_set(store: Database, model: str, fingerprint: str, oversampled: bool, file: IO[bytes]) -> None:
    """Write a training set to `file` as CSV, with each row's origin.

    Real rows have their values at training time, without imputation. `oversampled` includes synthetic rows even if
    the model did not use them.
    """
    training_set = store.fetch_one(
        "SELECT snapshot_id, columns FROM training_sets WHERE model = {model} AND fingerprint = {fingerprint}",
        model=model,
        fingerprint=fingerprint,
    )
    if training_set is None:
        raise DataError(
            f"The store has no training set for this version of {model}: it was trained with another store."
        )
    snapshot = get_snapshot(store, training_set.snapshot_id)
    column_types = {name: snapshot.columns[name] for name in [*snapshot.key, *training_set.columns]}
    column_definitions = join_sql(
        compose("{name} {sql_type}", name=Identifier(name), sql_type=SQL(sql_type))
        for name, sql_type in column_types.items()
    )
    query = compose(
        """SELECT typed_cells.*, training_row.origin
           FROM ({training_rows}) AS training_row, jsonb_to_record(training_row.cells) AS typed_cells({definitions})
           ORDER BY training_row.place""",
        training_rows=_compose_training_rows_query(model, fingerprint, oversampled),
        definitions=column_definitions,
    )
    columns = [*column_types.items(), (snapshot.get_unique_column_name(ORIGIN_COLUMN_NAME), "text")]
    export_csv(store, query, columns, file)


def _compose_training_rows_query(model: str, fingerprint: str, oversampled: bool) -> Composable:
    return compose(
        "SELECT * FROM mfg_ops.training_rows({model}, {fingerprint}){condition}",
        model=model,
        fingerprint=fingerprint,
        condition=SQL("" if oversampled else " WHERE used"),
    )
