"""The scoring steps of table models. They use the store's copy of the champion, so they do not need MLflow."""

import logging

import pandas as pd

from mfg_ops.alerts.state import update_alerts
from mfg_ops.enums import PredictionStatus
from mfg_ops.lifecycle.champion import LoadedChampion, load_champion, raise_if_kind_changed
from mfg_ops.lifecycle.table_kind import get_table_kind
from mfg_ops.pipeline import StepContext, StepOutput, compute_digest
from mfg_ops.store.repositories import monitoring, predictions, records, scoring
from mfg_ops.store.repositories.monitoring import MonitoringResult
from mfg_ops.store.repositories.prediction_views import publish_prediction_view
from mfg_ops.store.repositories.records import Snapshot

logger = logging.getLogger(__name__)


def score_table(context: StepContext) -> StepOutput:
    """Check the champion for drift and a degraded score, and predict the rows that have no current prediction."""
    from mfg_ops.lifecycle.monitoring import monitor_champion  # A scoring run rarely needs the drift tests.

    store = context.store
    champion = load_champion(context)
    if champion is None:
        raise_if_kind_changed(context)
        return StepOutput("no champion yet")
    table_name = context.config.models[context.name].table
    full_snapshot = records.require_latest_snapshot(store, table_name, include_partial=False)
    result = monitor_champion(context, champion, full_snapshot)
    snapshot = records.require_latest_snapshot(store, table_name)
    output = _score_unscored_rows(context, champion, snapshot, result)
    # This comes last, so that a user's object that prevents a change of the view does not prevent scoring.
    publish_prediction_view(store, context.name, snapshot, context.config.models[context.name].target_columns)
    return output


def _score_unscored_rows(
    context: StepContext, champion: LoadedChampion, snapshot: Snapshot, result: MonitoringResult
) -> StepOutput:
    store = context.store
    scoring_hash = compute_digest(champion.kind.get_scoring_settings(context))
    if (
        result.scoring_hash == scoring_hash
        and result.scored_snapshot_id == snapshot.id
        and predictions.count_current_predictions(store, context.name, champion.version) == snapshot.row_count
    ):
        return StepOutput("nothing new")

    with store.open_transaction():
        if monitoring.find_scoring_hash(store, context.name, champion.version) != scoring_hash:
            predictions.invalidate_predictions(store, context.name, snapshot, champion.version)
        predictions.update_current_flags(store, context.name, snapshot, champion.version)
        scored = score_keys(context, champion, snapshot, predictions.list_unscored_keys(store, context.name, snapshot))
        monitoring.save_scoring_progress(store, context.name, champion.version, scoring_hash, snapshot.id)
    return StepOutput(_format_message(champion, scored, result), {"scored": len(scored)})


def score_recent_rows(context: StepContext) -> StepOutput:
    """Predict the rows that were added or changed since the model last scored, without reading the other rows.

    After a change of the champion, of its scoring settings or of the table's columns, this does all of `score_table`.
    """
    store = context.store
    store.acquire_lock(get_table_kind(context).build_scoring_step(context.name).name)
    champion = load_champion(context)
    result = monitoring.get_latest_monitoring_result(store, context.name)
    if champion is None or result is None or result.scored_snapshot_id is None:
        return score_table(context)
    snapshot = records.require_latest_snapshot(store, context.config.models[context.name].table)
    scoring_hash = compute_digest(champion.kind.get_scoring_settings(context))
    scored_snapshot = records.get_snapshot(store, result.scored_snapshot_id)
    has_same_champion = result.version == champion.version and result.scoring_hash == scoring_hash
    if not has_same_champion or scored_snapshot.layout_id != snapshot.layout_id:
        return score_table(context)
    if scored_snapshot.id == snapshot.id:
        return StepOutput("nothing new")

    store.prefer_index_scans()
    with store.open_transaction():
        keys = records.read_changed_keys(store, snapshot, scored_snapshot.id)
        scoring.clear_current_flags(store, context.name, keys.tolist())
        scored = score_keys(context, champion, snapshot, keys)
        monitoring.save_scoring_progress(store, context.name, champion.version, scoring_hash, snapshot.id)
    return StepOutput(_format_message(champion, scored), {"scored": len(scored)})


def score_keys(context: StepContext, champion: LoadedChampion, snapshot: Snapshot, keys: pd.Index) -> pd.DataFrame:
    """Store and return the predictions for `keys`, which have no current ones, and update the kind's alerts."""
    logger.info("Scoring %d rows with version %d of %s", len(keys), champion.version, context.name)
    scored = champion.predict_keys(context, snapshot, keys)
    predictions.add_predictions(context.store, context.name, snapshot, champion.version, scored)
    update_alerts(context.store, champion.kind.check_predictions(context, champion, scored), context.as_of)
    return scored


def _format_message(champion: LoadedChampion, scored: pd.DataFrame, result: MonitoringResult | None = None) -> str:
    clauses = [f"{len(scored):,} rows scored by version {champion.version}"]
    if "flagged" in scored:
        clauses.append(f"{int(scored['flagged'].sum()):,} flagged")
    abstention_counts = scored["status"][scored["status"] != PredictionStatus.OK].value_counts()
    clauses += [f"{count:,} without a prediction ({status})" for status, count in abstention_counts.items()]
    if result is None:
        return "; ".join(clauses)
    if result.live_score is not None:
        clauses.append(f"live {champion.kind.metric.format_score(result.live_score)} on {result.live_row_count:,} rows")
    drifted_columns = [drift["column"] for drift in result.drift if drift["is_drifted"]]
    if drifted_columns:
        clauses.append(f"drift in {', '.join(drifted_columns)}")
    return "; ".join(clauses)
