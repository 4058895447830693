"""The monitoring of a table model's champion: its score on newly labeled rows, and the drift of its inputs."""

from dataclasses import asdict, replace

import pandas as pd

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.alerts.rules import CheckResult
from mfg_ops.alerts.state import update_alerts
from mfg_ops.enums import AlertKind, PredictionStatus, Severity
from mfg_ops.evaluation.drift import FeatureDrift
from mfg_ops.lifecycle.champion import LoadedChampion
from mfg_ops.lifecycle.table_drift import detect_table_drift
from mfg_ops.lifecycle.table_inputs import load_model_inputs
from mfg_ops.lifecycle.table_kind import ProductionScore
from mfg_ops.lifecycle.table_rows import load_labels
from mfg_ops.pipeline import StepContext, compute_fingerprint
from mfg_ops.store.repositories import labeled_rows, monitoring
from mfg_ops.store.repositories.monitoring import MonitoringResult
from mfg_ops.store.repositories.record_conditions import compose_key_condition
from mfg_ops.store.repositories.records import Snapshot

MAX_COLUMNS_IN_ALERT = 5


def monitor_champion(context: StepContext, champion: LoadedChampion, snapshot: Snapshot) -> MonitoringResult:
    """Evaluate the champion on `snapshot`, save the result and update the alerts, unless that was already done."""
    store = context.store
    model = context.config.models[context.name]
    sentinels = context.config.tables[model.table].missing
    fingerprint = compute_fingerprint(snapshot.id, champion.version, model.model_dump(exclude={"promotion"}), sentinels)
    last_result = monitoring.get_latest_monitoring_result(store, context.name)
    if last_result and last_result.fingerprint == fingerprint:
        return last_result

    drifts = detect_table_drift(context, champion.metadata, snapshot)
    score, statuses = _measure_production_score(context, champion, snapshot)
    result = MonitoringResult(
        model=context.name,
        snapshot_id=snapshot.id,
        version=champion.version,
        as_of=context.as_of,
        live_row_count=len(statuses),
        live_score=None if score.value is None else float(score.value),
        drift=[asdict(drift) for drift in drifts],
        fingerprint=fingerprint,
    )
    check_results = [_check_drift(context, drifts), *_check_production_score(context, champion, score, statuses)]
    with store.open_transaction():
        monitoring.save_monitoring_result(store, result)
        update_alerts(store, check_results, context.as_of)
    return result


def _measure_production_score(
    context: StepContext, champion: LoadedChampion, snapshot: Snapshot
) -> tuple[ProductionScore, list[str]]:
    """Score the champion on the newest rows that were labeled after its training. Also return their statuses."""
    training_snapshot_id = champion.metadata.snapshot_id
    if training_snapshot_id is None or not context.config.models[context.name].target_columns:
        return ProductionScore(None), []
    time_column = context.config.tables[snapshot.table_name].time
    unseen_keys = labeled_rows.list_unseen_keys(
        context.store, context.name, snapshot, training_snapshot_id, time_column
    )
    labels = load_labels(context, snapshot) if len(unseen_keys) else pd.Series()
    labels = labels[unseen_keys.intersection(labels.index, sort=False)]
    if labels.empty:
        return ProductionScore(None), []

    labels = labels.tail(champion.kind.count_production_rows(labels))
    rows = load_model_inputs(context, champion.metadata, snapshot, condition=compose_key_condition(list(labels.index)))
    rows = replace(rows, labels=labels[rows.keys])
    predictions = champion.predict_keys(context, snapshot, rows.keys)
    return champion.kind.compute_production_score(context, champion, rows, predictions), list(predictions["status"])


def _check_drift(context: StepContext, drifts: list[FeatureDrift]) -> CheckResult:
    subject = AlertSubject.for_system(context.name)
    drifted = [drift for drift in drifts if drift.is_drifted]
    if not drifted:
        return CheckResult(subject, AlertKind.DRIFT, None)
    clauses = [
        f"{drift.column} is {drift.current_summary}, and was {drift.reference_summary}"
        for drift in drifted[:MAX_COLUMNS_IN_ALERT]
    ]
    if len(drifted) > MAX_COLUMNS_IN_ALERT:
        clauses.append(f"and {len(drifted) - MAX_COLUMNS_IN_ALERT} more")
    text = (
        f"New rows differ from the champion's training rows: {'; '.join(clauses)}. Check the sensors and their units."
    )
    return CheckResult(subject, AlertKind.DRIFT, Severity.WARNING, text, frozenset(drift.column for drift in drifted))


def _check_production_score(
    context: StepContext, champion: LoadedChampion, score: ProductionScore, statuses: list[str]
) -> list[CheckResult]:
    """Return the results for `live_score` and `failed_champion`. A failed champion has also degraded."""
    subject = AlertSubject.for_system(context.name)
    degradation = CheckResult(subject, AlertKind.LIVE_SCORE, None)
    resolution = f"The champion, version {champion.version}, has no sign of failure."
    failure = CheckResult(subject, AlertKind.FAILED_CHAMPION, None, resolution)
    if score.value is None:
        return [degradation, failure]

    metric = champion.kind.metric
    measurement = (
        f"The {metric.name} of the champion, version {champion.version}, is {metric.format_value(score.value)} on "
        f"{len(statuses):,} newly labeled rows, against {metric.format_value(champion.metadata.score)} in validation."
    )
    abstention_count = len(statuses) - statuses.count(PredictionStatus.OK)
    if abstention_count:
        measurement += f" It gave no prediction for {abstention_count:,} of them."
    advice = "Check the labels and the process, and see whether a challenger is better."
    if score.has_degraded:
        degradation = replace(degradation, severity=Severity.WARNING, text=f"{measurement} {advice}")
    if score.has_failed:
        text = f"The champion has failed: it is no better than the baseline. {measurement} {advice}"
        failure = replace(failure, severity=Severity.CRITICAL, text=text)
    return [degradation, failure]
