"""Queries for the reports on a table: the outcomes of its syncs, and its imputed cells."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from mfg_ops.enums import StepState
from mfg_ops.store.database import Database
from mfg_ops.store.repositories.records import Snapshot


@dataclass(frozen=True)
class SyncResult:
    """A finished sync step, with the as-of time of its run. `metrics` is empty unless it succeeded."""

    as_of: datetime
    state: StepState
    message: str
    metrics: dict[str, Any]


@dataclass(frozen=True)
class ImputedCell:
    """An imputed value with its 90% interval if it is a number, or its probability if it is a category.

    Attributes
    ----------
    censoring : str or None
        The original text of a censored cell, such as "<0.05".
    is_outdated : bool
        Whether the row has been changed or deleted since the imputation, so that the value is no longer used.
    """

    key: str
    column: str
    value: str
    lower: float | None
    upper: float | None
    probability: float | None
    censoring: str | None
    is_outdated: bool


def list_sync_results(store: Database, step_name: str, limit: int) -> list[SyncResult]:
    """Return the last `limit` finished results of a sync step, from any DAG, newest first."""
    rows = store.fetch_all(
        """SELECT as_of, run_steps.state, message, metrics FROM run_steps JOIN runs ON runs.id = run_id
           WHERE step = {step_name} AND run_steps.state IN {states} ORDER BY run_id DESC LIMIT {limit}""",
        step_name=step_name,
        states=(StepState.SUCCESS, StepState.FAILED),
        limit=limit,
    )
    return [SyncResult(row.as_of, StepState(row.state), row.message, row.metrics) for row in rows]


def list_imputed_cells(
    store: Database, snapshot: Snapshot, column: str, key_text: str, offset: int, limit: int
) -> list[ImputedCell]:
    """Return a page of the imputed cells of the snapshot's table, in descending key order.

    A non-empty `column` selects one column, and a non-empty `key_text` the keys that start with it.
    """
    # The length sorts integer keys, which are stored as text, by value.
    cells = store.fetch_all(
        """SELECT key, "column", value, lower, upper, probability, censoring, snapshot_id FROM imputed_cells
           WHERE table_name = {table_name} AND value IS NOT NULL AND ({column} = '' OR "column" = {column})
             AND ({key_text} = '' OR starts_with(key, {key_text}))
           ORDER BY length(key) DESC, key DESC, "column" OFFSET {offset} LIMIT {limit}""",
        table_name=snapshot.table_name,
        column=column,
        key_text=key_text,
        offset=offset,
        limit=limit,
    )
    if not cells:
        return []
    row_snapshot_ids = dict(
        store.fetch_all(
            "SELECT key, added_in {from_clause} AND key = ANY({keys}::text[])",
            from_clause=snapshot.from_clause,
            keys=[cell.key for cell in cells],
        )
    )
    results = []
    for cell in cells:
        fields = cell._asdict()
        imputed_in = fields.pop("snapshot_id")
        is_outdated = cell.key not in row_snapshot_ids or row_snapshot_ids[cell.key] > imputed_in
        results.append(ImputedCell(**fields, is_outdated=is_outdated))
    return results
