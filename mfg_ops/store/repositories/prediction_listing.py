"""Queries that list current predictions, newest first, at a cost that is independent of the number stored."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

from psycopg2.sql import SQL, Composable

from mfg_ops.store.database import Database, compose
from mfg_ops.store.repositories.records import Snapshot

BATCH_SIZE = 5_000


class ResultFilter(StrEnum):
    """The predictions that a listing includes."""

    ALL = "all"
    FLAGGED = "flagged"
    NOT_FLAGGED = "not_flagged"
    NO_PREDICTION = "no_prediction"


RESULT_CONDITIONS = {
    ResultFilter.ALL: SQL("true"),
    ResultFilter.FLAGGED: SQL("flagged"),
    ResultFilter.NOT_FLAGGED: SQL("flagged IS NOT TRUE AND status = 'ok'"),
    ResultFilter.NO_PREDICTION: SQL("status <> 'ok'"),
}


@dataclass(frozen=True)
class PredictionFilter:
    """Selects the predictions of `model` for the rows with `start <= time < end`, and with `key` if it is given."""

    model: str
    result: ResultFilter = ResultFilter.ALL
    start: datetime | None = None
    end: datetime | None = None
    key: str | None = None


class SortPosition(NamedTuple):
    """The values that determine a prediction's position in a listing."""

    time: datetime | None
    snapshot_id: int
    key: str


def iter_prediction_batches(
    store: Database, row_filter: PredictionFilter, after: SortPosition | None = None, limit: int | None = None
) -> Iterator[list[Any]]:
    """Yield at most `limit` rows of `predictions` that follow `after`, in batches. Rows without a time come last.

    A server-side cursor bounds the memory use, and a concurrent scoring run does not change its result.
    """
    with store.open_transaction():
        # Without this, statistics that predate a large scoring run make the planner sort all rows of the model.
        store.execute("SET LOCAL enable_sort = off; SET LOCAL jit = off")
        for condition in _compose_position_conditions(after):
            store.execute(
                "DECLARE listed_predictions CURSOR FOR {query}", query=_compose_query(row_filter, condition, limit)
            )
            while rows := store.fetch_all("FETCH {row_count} FROM listed_predictions", row_count=BATCH_SIZE):
                if limit is not None:
                    limit -= len(rows)
                yield rows
            store.execute("CLOSE listed_predictions")


def load_cell_values(store: Database, snapshot: Snapshot, column: str, keys: Sequence[str]) -> dict[str, Any]:
    """Return the values of `column` in the rows with `keys`, as JSON values or as in "<0.05", by key."""
    rows = store.fetch_all(
        """SELECT key, coalesce(censored_cells -> {name}, to_jsonb({value})) AS value
           {from_clause} AND key = ANY({keys}::text[])""",
        name=column,
        value=snapshot.compose_column(column),
        from_clause=snapshot.from_clause,
        keys=list(keys),
    )
    return dict(rows)


def load_first_predictions(store: Database, model: str, keys: Sequence[str]) -> dict[str, Any]:
    """Return the `version` and `flagged` of the oldest superseded prediction of each of `keys` that has one."""
    rows = store.fetch_all(
        """SELECT listed.key, version, flagged FROM unnest({keys}::text[]) AS listed(key), LATERAL (
               SELECT version, flagged FROM predictions
               WHERE model = {model} AND key = listed.key AND NOT is_current AND status = 'ok' AND flagged IS NOT NULL
               ORDER BY snapshot_id, version LIMIT 1
           ) AS first_prediction""",
        model=model,
        keys=list(keys),
    )
    return {row.key: row for row in rows}


def list_keys_labeled_at_training(store: Database, model: str, keys: Sequence[str]) -> set[str]:
    """Return those of `keys` that had a label when the champion of `model` was trained."""
    rows = store.fetch_all(
        """SELECT key FROM labeled_rows WHERE model = {model} AND key = ANY({keys}::text[])
           AND first_labeled_snapshot_id <= (
               SELECT snapshot_id FROM champions JOIN training_sets USING (model, fingerprint) WHERE model = {model}
           )""",
        model=model,
        keys=list(keys),
    )
    return {row.key for row in rows}


def _compose_position_conditions(after: SortPosition | None) -> list[Composable]:
    """Return one index condition for each consecutive range of the rows that follow `after`."""
    if after is None:
        return [SQL("true")]
    position = compose("{snapshot_id}, length({key}), {key}", snapshot_id=after.snapshot_id, key=after.key)
    if after.time is None:
        return [compose("time IS NULL AND (snapshot_id, length(key), key) < ({position})", position=position)]
    return [
        compose("(time, snapshot_id, length(key), key) < ({time}, {position})", time=after.time, position=position),
        SQL("time IS NULL"),
    ]


def _compose_query(row_filter: PredictionFilter, position_condition: Composable, limit: int | None) -> Composable:
    conditions = [RESULT_CONDITIONS[row_filter.result], position_condition]
    if row_filter.start is not None:
        conditions.append(compose("time >= {start}", start=row_filter.start))
    if row_filter.end is not None:
        conditions.append(compose("time < {end}", end=row_filter.end))
    # The length sorts integer keys, which are stored as text, by value.
    order = SQL("ORDER BY time DESC NULLS LAST, snapshot_id DESC, length(key) DESC, key DESC")
    if row_filter.key is not None:
        conditions.append(compose("key = {key}", key=row_filter.key))
        order = SQL("")
    return compose(
        """SELECT key, time, snapshot_id, version, prediction, value, probability, defect_probability, lower, upper,
                  flagged, status, reasons
           FROM predictions WHERE model = {model} AND is_current AND {conditions} {order} LIMIT {limit}""",
        model=row_filter.model,
        conditions=SQL(" AND ").join(conditions),
        order=order,
        limit=limit,
    )
