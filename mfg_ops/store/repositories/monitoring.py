"""The live score and the feature drift of each champion, recorded for each snapshot."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from mfg_ops.store.database import Database, compose_json

DEFAULT_RESULT_LIMIT = 400


@dataclass(frozen=True)
class MonitoringResult:
    """The performance of a champion on one snapshot of its table."""

    model: str
    snapshot_id: int
    version: int
    as_of: datetime
    live_row_count: int  # The number of scored rows that were labeled after the version's training.
    live_score: float | None  # The model kind's metric on those rows.
    drift: list[dict[str, Any]]  # One entry for each feature. Only a model's latest result keeps them.
    fingerprint: str = ""  # A digest of the snapshot, the version and the config.
    scoring_hash: str | None = None  # A digest of the scoring settings, once every row has a stored prediction.
    scored_snapshot_id: int | None = None  # The snapshot of those rows. Scoring runs advance it.


def list_monitoring_results(store: Database, model: str, limit: int = DEFAULT_RESULT_LIMIT) -> list[MonitoringResult]:
    """Return the last `limit` results of `model`, newest first."""
    rows = store.fetch_all(
        """SELECT model, snapshot_id, version, as_of, live_row_count, live_score, drift, fingerprint, scoring_hash,
                  scored_snapshot_id
           FROM monitoring_results WHERE model = {model} ORDER BY sequence_number DESC LIMIT {limit}""",
        model=model,
        limit=limit,
    )
    return [MonitoringResult(**row._asdict()) for row in rows]


def get_latest_monitoring_result(store: Database, model: str) -> MonitoringResult | None:
    """Return the latest result of `model`, or None if it has never scored."""
    return next(iter(list_monitoring_results(store, model, limit=1)), None)


def save_monitoring_result(store: Database, result: MonitoringResult) -> None:
    """Append `result`, and clear the drift entries of the model's earlier results."""
    store.execute(
        """UPDATE monitoring_results SET drift = '[]' WHERE model = {model} AND drift <> '[]';
           INSERT INTO monitoring_results
               (model, snapshot_id, version, as_of, live_row_count, live_score, drift, fingerprint)
           VALUES ({model}, {snapshot_id}, {version}, {as_of}, {live_row_count}, {live_score}, {drift},
                   {fingerprint})""",
        **vars(result) | {"drift": compose_json(result.drift)},
    )


def save_scoring_progress(store: Database, model: str, version: int, scoring_hash: str, snapshot_id: int) -> None:
    """Record in the latest result of `model` that `version` has scored every row of a snapshot under `scoring_hash`."""
    store.execute(
        """UPDATE monitoring_results SET scoring_hash = {scoring_hash}, scored_snapshot_id = {snapshot_id}
           WHERE model = {model} AND version = {version}
             AND sequence_number = (SELECT max(sequence_number) FROM monitoring_results WHERE model = {model})""",
        version=version,
        snapshot_id=snapshot_id,
        model=model,
        scoring_hash=scoring_hash,
    )


def find_scoring_hash(store: Database, model: str, version: int) -> str | None:
    """Return the digest of the settings under which `version` last scored, or None if there is no record."""
    return store.fetch_value(
        """SELECT scoring_hash FROM monitoring_results
           WHERE model = {model} AND version = {version} AND scoring_hash IS NOT NULL
           ORDER BY sequence_number DESC LIMIT 1""",
        model=model,
        version=version,
    )
