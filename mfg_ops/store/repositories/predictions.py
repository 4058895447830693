"""The champions' predictions for the rows of their tables, for any model kind.

A class label is stored in the column `prediction`, and a numeric prediction in `value`. A prediction is current if it
is for the row's present values and was made by the version that scored last.
"""

import json
from datetime import datetime
from typing import TYPE_CHECKING

from psycopg2.sql import SQL

from mfg_ops.store.database import Database, compose, join_identifiers
from mfg_ops.store.repositories.records import Snapshot

if TYPE_CHECKING:
    import pandas as pd

OPTIONAL_COLUMNS = ("time", "probability", "defect_probability", "lower", "upper", "status", "reasons")
LOADED_COLUMN_TYPES = {
    "key": "string",
    "time": "string",
    "version": "int64",
    "prediction": "string",
    "value": "double",
    "probability": "double",
    "lower": "double",
    "upper": "double",
    "flagged": "bool",
    "status": "string",
    "reasons": "string",
}


def add_predictions(store: Database, model: str, snapshot: Snapshot, version: int, predictions: pd.DataFrame) -> None:
    """Insert `predictions` as current.

    Parameters
    ----------
    predictions : DataFrame
        It is indexed by key. `prediction` has a float dtype for numbers and any other dtype for class labels, and is
        missing where the model abstains. The optional columns are the row's `time` with a zone, `probability`,
        `defect_probability`, the interval bounds `lower` and `upper`, `flagged`, `status` (a `PredictionStatus`) and
        `reasons` (a list of JSON values). Other columns are ignored.
    """
    rows = predictions[["prediction", *(name for name in OPTIONAL_COLUMNS if name in predictions)]]
    is_flagged = predictions["flagged"].astype("boolean").fillna(False) if "flagged" in predictions else False
    rows = rows.assign(key=rows.index, flagged=is_flagged, model=model, snapshot_id=snapshot.id, version=version)
    if rows["prediction"].dtype.kind == "f":
        rows = rows.rename(columns={"prediction": "value"})
    if "time" in rows and len(rows):
        # Arrow formats timestamps over ten times faster than `to_csv`.
        rows = rows.assign(time=rows["time"].astype("timestamp[us, tz=UTC][pyarrow]").astype("string[pyarrow]"))
    if "reasons" in rows:
        reasons = [json.dumps(item) if isinstance(item, list) and item else "[]" for item in rows["reasons"]]
        rows = rows.assign(reasons=reasons)
    store.copy_frame(compose("predictions ({columns})", columns=join_identifiers(rows.columns)), rows)


def count_current_predictions(store: Database, model: str, version: int) -> int:
    """Return the number of rows that have a current prediction by `version`."""
    return store.fetch_value(
        "SELECT count(*) FROM predictions WHERE model = {model} AND version = {version} AND is_current",
        model=model,
        version=version,
    )


def update_current_flags(store: Database, model: str, snapshot: Snapshot, version: int) -> None:
    """Clear `is_current` for other versions, and for rows that were changed or deleted up to `snapshot`.

    Predictions that `version` made for this same snapshot, in an earlier period as champion, become current again.
    """
    store.execute(
        """UPDATE predictions SET is_current = false WHERE model = {model} AND is_current AND (
               version <> {version} OR snapshot_id NOT IN (SELECT id FROM snapshots WHERE layout_id = {layout_id})
           );
           UPDATE predictions SET is_current = false WHERE model = {model} AND is_current AND NOT EXISTS (
               SELECT {from_clause} AND snapshot_row.key = predictions.key AND added_in <= predictions.snapshot_id
           );
           UPDATE predictions SET is_current = true
           WHERE model = {model} AND version = {version} AND snapshot_id = {snapshot_id} AND NOT is_current""",
        model=model,
        version=version,
        snapshot_id=snapshot.id,
        layout_id=snapshot.layout_id,
        from_clause=snapshot.from_clause,
    )


def invalidate_predictions(store: Database, model: str, snapshot: Snapshot, version: int) -> None:
    """Let `version` score every row of `snapshot` again. Only its predictions for this same snapshot are deleted."""
    store.execute(
        """DELETE FROM predictions WHERE model = {model} AND version = {version} AND snapshot_id = {snapshot_id};
           UPDATE predictions SET is_current = false WHERE model = {model} AND is_current""",
        model=model,
        version=version,
        snapshot_id=snapshot.id,
    )


def list_unscored_keys(store: Database, model: str, snapshot: Snapshot) -> pd.Index:
    """Return the keys of the rows of `snapshot` that have no current prediction."""
    query = compose(
        """SELECT key {from_clause}
           AND NOT EXISTS (SELECT FROM predictions WHERE model = {model} AND key = snapshot_row.key AND is_current)""",
        model=model,
        from_clause=snapshot.from_clause,
    )
    return store.fetch_frame(query, {"key": "string"}).set_index("key").index


def load_current_predictions(
    store: Database,
    model: str,
    start: datetime | None = None,
    end: datetime | None = None,
    limit: int | None = None,
    flagged_only: bool = False,
) -> pd.DataFrame:
    """Return the current predictions of the rows with `start <= time <= end`, indexed by key, oldest first.

    `limit` keeps the newest rows. Rows without a time come first, in the order of their scoring and their keys. The
    columns are those of `add_predictions`, with `time` in UTC, and `version`.
    """
    import pandas as pd

    conditions = [compose("model = {model} AND is_current", model=model)]
    if start is not None:
        conditions.append(compose("time >= {start}", start=start))
    if end is not None:
        conditions.append(compose("time <= {end}", end=end))
    if flagged_only:
        conditions.append(SQL("flagged"))
    # The length sorts integer keys, which are stored as text, by value.
    query = compose(
        """SELECT {columns} FROM predictions WHERE {conditions}
           ORDER BY time DESC NULLS LAST, snapshot_id DESC, length(key) DESC, key DESC LIMIT {limit}""",
        columns=join_identifiers(LOADED_COLUMN_TYPES),
        conditions=SQL(" AND ").join(conditions),
        limit=limit,
    )
    rows = store.fetch_frame(query, LOADED_COLUMN_TYPES).set_index("key")[::-1]
    values = rows.pop("value")
    return rows.assign(
        time=pd.to_datetime(rows["time"], format="ISO8601", utc=True),
        prediction=rows["prediction"] if rows["prediction"].notna().any() else values,
        flagged=rows["flagged"].fillna(False).astype(bool),
        reasons=[json.loads(text) for text in rows["reasons"]],
    )
