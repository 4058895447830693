"""The audit log of promotions, rejections and rollbacks."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from psycopg2.sql import SQL

from mfg_ops.enums import DecisionAction
from mfg_ops.store.database import Database

# The values of `Decision.by` for an automatic promotion, and for an alias that was moved directly in MLflow.
AUTOMATIC_ACTOR = "mfg-ops"
MLFLOW_ACTOR = "MLflow"
DECISION_COLUMNS = SQL("id, model, at, action, version, previous, by, reason, is_applied")


@dataclass(frozen=True)
class Decision:
    """A change to a model's aliases. It is logged before the request to MLflow, so a crash cannot lose its author."""

    id: int
    model: str
    at: datetime
    action: DecisionAction
    version: int | None  # The new champion, or the rejected version.
    previous: int | None  # The champion before the decision.
    by: str
    reason: str
    is_applied: bool  # True once MLflow's aliases reflect the decision.


def list_decisions(store: Database, model: str) -> list[Decision]:
    """Return the decisions on `model`, oldest first."""
    rows = store.fetch_all(
        "SELECT {columns} FROM decisions WHERE model = {model} ORDER BY id", columns=DECISION_COLUMNS, model=model
    )
    return [_build_decision(row) for row in rows]


def get_champion_versions(decisions: Iterable[Decision]) -> set[int | None]:
    """Return the versions that `decisions` made champion. None represents a removal of the alias."""
    return {decision.version for decision in decisions if decision.action != DecisionAction.REJECT}


def build_champion_history(decisions: Iterable[Decision]) -> list[int]:
    """Return the champions up to the current one, oldest first, without those that were rolled back."""
    history: list[int] = []
    for decision in decisions:
        if decision.action == DecisionAction.ROLLBACK and decision.version in history:
            while history[-1] != decision.version:
                history.pop()
        elif decision.action != DecisionAction.REJECT and decision.version:
            history.append(decision.version)
    return history


def create_decision(
    store: Database, model: str, action: DecisionAction, version: int | None, previous: int | None, by: str, reason: str
) -> Decision:
    """Insert a decision that is not yet applied, and return it."""
    row = store.fetch_one(
        """INSERT INTO decisions (model, action, version, previous, by, reason)
           VALUES ({model}, {action}, {version}, {previous}, {by}, {reason}) RETURNING {columns}""",
        columns=DECISION_COLUMNS,
        model=model,
        action=action,
        version=version,
        previous=previous,
        by=by,
        reason=reason.replace("\0", ""),  # Postgres text cannot contain NUL.
    )
    return _build_decision(row)


def mark_applied(store: Database, decision: Decision) -> None:
    """Record that MLflow's aliases reflect `decision`."""
    store.execute("UPDATE decisions SET is_applied = true WHERE id = {id}", id=decision.id)


def delete_decision(store: Database, decision: Decision) -> None:
    """Delete a decision that never reached MLflow."""
    store.execute("DELETE FROM decisions WHERE id = {id}", id=decision.id)


def _build_decision(row: Any) -> Decision:
    return Decision(**row._asdict() | {"action": DecisionAction(row.action)})
