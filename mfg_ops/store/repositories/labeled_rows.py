"""The labeled rows that each model has been trained on, with the snapshot of the first such training.

A row is out of sample for a version if it has no entry up to the version's snapshot. Entries are never deleted.
"""

from typing import TYPE_CHECKING

from psycopg2.sql import SQL

from mfg_ops.store.database import Database, compose
from mfg_ops.store.repositories.records import Snapshot

if TYPE_CHECKING:
    import pandas as pd


def load_labeled_rows(store: Database, model: str, snapshot_id: int) -> pd.Series:
    """Return the feature hashes, indexed by key, of the rows that had a label in a training up to `snapshot_id`."""
    query = compose(
        """SELECT key, feature_hash FROM labeled_rows
           WHERE model = {model} AND first_labeled_snapshot_id <= {snapshot_id}""",
        model=model,
        snapshot_id=snapshot_id,
    )
    return store.fetch_frame(query, {"key": "string", "feature_hash": "int64"}).set_index("key")["feature_hash"]


def list_unseen_keys(
    store: Database, model: str, snapshot: Snapshot, training_snapshot_id: int, time_column: str | None
) -> pd.Index:
    """Return the keys of `snapshot` that had no label in a training up to `training_snapshot_id`, oldest first.

    The order is that of `time_column` or, if it is None, that of the syncs.
    """
    query = compose(
        """SELECT key {from_clause} AND NOT EXISTS (
               SELECT FROM labeled_rows
               WHERE model = {model} AND key = snapshot_row.key AND first_labeled_snapshot_id <= {training_snapshot_id}
           )
           ORDER BY {age} NULLS FIRST, {sort_key}""",
        from_clause=snapshot.from_clause,
        model=model,
        training_snapshot_id=training_snapshot_id,
        age=snapshot.compose_column(time_column) if time_column else SQL("added_in"),
        sort_key=snapshot.compose_sort_key(),
    )
    return store.fetch_frame(query, {"key": "string"}).set_index("key").index


def add_labeled_rows(store: Database, model: str, snapshot_id: int, feature_hashes: pd.Series) -> None:
    """Record that the rows of `feature_hashes`, which is indexed by key, had a label in the snapshot `snapshot_id`.

    A key can already have a later snapshot, if the model was moved to a table that was last changed earlier.
    """
    with store.open_transaction():
        store.execute("CREATE TEMP TABLE new_labeled_rows (key text, feature_hash bigint) ON COMMIT DROP")
        store.copy_frame(SQL("new_labeled_rows"), feature_hashes.reset_index())
        store.execute(
            """INSERT INTO labeled_rows (model, key, feature_hash, first_labeled_snapshot_id)
               SELECT {model}, key, feature_hash, {snapshot_id} FROM new_labeled_rows
               ON CONFLICT (model, key) DO UPDATE
               SET first_labeled_snapshot_id = least(labeled_rows.first_labeled_snapshot_id, {snapshot_id})""",
            model=model,
            snapshot_id=snapshot_id,
        )
