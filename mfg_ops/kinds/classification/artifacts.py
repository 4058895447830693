"""The records of a classifier's training: its MLflow run, its stored training set and its training metadata."""

import json
from dataclasses import asdict
from typing import Any

import pandas as pd

from mfg_ops.classify import DefectClassifier
from mfg_ops.classify.final_fit import OversamplingResult
from mfg_ops.evaluation.card import TrainingMetadata
from mfg_ops.kinds.classification import charts, smts_charts
from mfg_ops.kinds.classification.backtest import Backtest
from mfg_ops.kinds.classification.config import ClassificationConfig, get_classifier_config
from mfg_ops.kinds.classification.evaluation import CONFUSION_MATRIX_DETAIL_KEY, PROBABILITY_PREFIX
from mfg_ops.kinds.classification.labels import CLASSES_DETAIL_KEY
from mfg_ops.lifecycle.protocols import TrainingResult
from mfg_ops.lifecycle.table_dataset import TableDataset
from mfg_ops.lifecycle.table_rows import TableRows
from mfg_ops.model_selection import downsample_large_classes
from mfg_ops.pipeline import SEED, StepContext, get_provenance
from mfg_ops.preprocessing import get_missing_mask, mask_sentinels
from mfg_ops.registry.entities import CandidateModel, RunReport, TrainingRun
from mfg_ops.store.repositories.training_sets import TrainingSetRecord, build_training_set_query, save_training_set

INPUT_EXAMPLE_ROWS = 80
IMPORTANCE_SAMPLE_ROWS = 80
MAX_CHARTED_ROWS = 20_000
MAX_DISTANCE_ROWS = 4_000
MAX_PARAM_LENGTH = 6_000  # This is MLflow's limit.
MAX_IMPORTANT_FEATURES = 10

type Tables = dict[str, pd.DataFrame]
type Charts = dict[str, bytes]


def build_training_result(
    context: StepContext,
    dataset: TableDataset,
    fingerprint: str,
    backtest: Backtest,
    references: list[tuple[DefectClassifier, dict[str, float]]],
) -> TrainingResult:
    """Save the training set in the store, and build the MLflow run and the metadata of the model in `backtest`.

    `references` has the S-MTS model with its metrics, unless S-MTS was selected.
    """
    estimator = backtest.estimator
    training_indices, oversampling = estimator.get_training_samples()
    training_rows = dataset.labeled[training_indices]
    model_config = get_classifier_config(context.config, context.name)
    table_config = context.config.tables[model_config.table]
    input_example = dataset.labeled.features.tail(INPUT_EXAMPLE_ROWS)
    candidates = [
        _build_candidate(candidate, metrics, input_example)
        for candidate, metrics in [(estimator, backtest.metrics), *references]
    ]

    table_config_json = table_config.model_dump_json(exclude_defaults=True, by_alias=True, exclude={"query"})
    params = get_provenance(context) | {
        "table": model_config.table,
        "snapshot": dataset.snapshot.id,
        "config": model_config.model_dump_json(exclude_defaults=True)[:MAX_PARAM_LENGTH],
        "table_config": table_config_json[:MAX_PARAM_LENGTH],
        "target": model_config.target,
        "features": len(estimator.imputer_.input_columns),
        "training_rows": len(training_rows),
        "synthetic_rows": len(oversampling.rows) if oversampling and oversampling.is_used else 0,
        "validation": estimator.validation_scheme_.value,
        "validation_rows": len(backtest.rows),
    }
    stride = 1 + len(training_rows) // MAX_DISTANCE_ROWS
    smts_tables, smts_svgs = _build_smts_artifacts(candidates[-1].estimator, training_rows[::stride])
    run_report = RunReport(
        params=params,
        metrics={"leaks": len(estimator.leaks_)},
        tables=_build_tables(estimator) | smts_tables,
        charts=_build_validation_charts(backtest) | _build_sampler_charts(training_rows, oversampling) | smts_svgs,
        datasets=_save_training_set(context, dataset.snapshot.id, fingerprint, training_rows, oversampling),
    )
    score_report = backtest.report
    details: dict[str, Any] = {CLASSES_DETAIL_KEY: estimator.classes_.tolist()}
    if score_report:
        details[CONFUSION_MATRIX_DETAIL_KEY] = asdict(score_report.confusion_matrix)
    metadata = TrainingMetadata(
        as_of=context.as_of,
        summary=" ".join([backtest.format_summary(), *(f"Fallback: {text}." for text in estimator.fallbacks_)]),
        score=score_report.f1 if score_report else 0,
        blocking_issues=_find_blocking_issues(backtest),
        summary_fields=_build_summary_fields(estimator, model_config, training_rows, params),
        input_columns=[str(name) for name in estimator.imputer_.input_columns],
        snapshot_id=dataset.snapshot.id,
        feature_importances=_compute_feature_importances(estimator, training_rows),
        details=details,
        validation_scheme=estimator.validation_scheme_.value,
        score_interval=(score_report.ci_lower, score_report.ci_upper) if score_report else None,
        period_scores=backtest.list_period_scores(),
    )
    return TrainingResult(TrainingRun(candidates, run_report, context.as_of), metadata, backtest.predictions)


def _build_candidate(
    estimator: DefectClassifier, metrics: dict[str, float], input_example: pd.DataFrame
) -> CandidateModel:
    interaction_names = {name for member in estimator.ensemble_members_ for name in member.pipeline.interactions.names}
    params = {
        "arms": " ".join(estimator.pipeline_names_),
        "threshold": estimator.threshold_,
        "derived": ", ".join(sorted(interaction_names)) or None,
    }
    return CandidateModel(estimator.method_, estimator, input_example, params, metrics)


def _find_blocking_issues(backtest: Backtest) -> list[str]:
    """Return a sentence for each suspected target leak, and one if the model does not beat the baseline."""
    issues = [f'Check column "{name}": {reason}.' for name, reason in backtest.estimator.leaks_.items()]
    if issues:
        issues.append(
            'Add a column to "ignore" if it is recorded after the result, and otherwise to "trusted_features".'
        )
    validation_issue = backtest.find_blocking_issue()
    return [*issues, validation_issue] if validation_issue else issues


def _build_summary_fields(
    estimator: DefectClassifier, model_config: ClassificationConfig, training_rows: TableRows, params: dict[str, Any]
) -> dict[str, str]:
    """Return the model card's description of the method, data and settings. `params` are the run's parameters."""
    features = mask_sentinels(training_rows.features[estimator.imputer_.input_columns], estimator.missing)
    imputed_fraction = get_missing_mask(features).mean(axis=None)
    synthetic_fraction = params["synthetic_rows"] / (params["synthetic_rows"] + len(training_rows))
    settings = model_config.model_dump(exclude_defaults=True, exclude={"promotion"}, mode="json")
    return {
        "Method": estimator.trials_[0].name.replace("+none", "").replace("+", " + "),
        "Threshold": "none" if estimator.threshold_ is None else f"{estimator.threshold_:.3f}",
        "Real rows": f"{len(training_rows):,}",
        "Synthetic rows": f"{synthetic_fraction:.1%} of all",
        "Imputed cells": f"{imputed_fraction:.1%} in the real rows",
        "Classes": str(len(estimator.classes_)),
        "Settings": "; ".join(f"{key}: {_format_setting(value)}" for key, value in settings.items()),
        "Snapshot, seed, code": "{snapshot}, {seed}, {mfg_ops_version}".format(**params),
    }


def _format_setting(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_format_setting(item)}" for key, item in value.items()) + "}"
    return "[" + ", ".join(value) + "]" if isinstance(value, list) else str(value)


def _compute_feature_importances(estimator: DefectClassifier, rows: TableRows) -> dict[str, float]:
    """Return the largest permutation importances, measured on a class-balanced sample of `rows`."""
    class_codes, _ = pd.factorize(rows.labels)
    sample_indices, _ = downsample_large_classes(class_codes, IMPORTANCE_SAMPLE_ROWS, SEED)
    importances = estimator.importances(rows.features.iloc[sample_indices])
    return importances[importances > 0].head(MAX_IMPORTANT_FEATURES).to_dict()


def _build_tables(estimator: DefectClassifier) -> Tables:
    tables = {"leaderboard": estimator.leaderboard_}
    if estimator.leaks_:
        tables["leaks"] = pd.DataFrame(estimator.leaks_.items(), columns=["column", "reason"])
    return tables


def _build_validation_charts(backtest: Backtest) -> Charts:
    """Plot the newest validation rows that have a prediction."""
    estimator = backtest.estimator
    predictions = backtest.predictions.dropna(subset="prediction").tail(MAX_CHARTED_ROWS)
    if predictions.empty:
        return {}
    y_true = backtest.rows.labels[predictions.index].to_numpy(dtype=object)
    y_pred = predictions["prediction"].to_numpy(dtype=object)
    classes = estimator.classes_ if estimator.positive_code_ is None else [estimator.positive_class_]
    probabilities = pd.DataFrame({name: predictions[f"{PROBABILITY_PREFIX}{name}"] for name in classes})
    return {
        "confusion_matrix": charts.plot_confusion_matrix(y_true, y_pred),
        "precision_recall": charts.plot_precision_recall(y_true, y_pred, probabilities),
    }


def _build_sampler_charts(training_rows: TableRows, oversampling: OversamplingResult | None) -> Charts:
    if oversampling is None or not len(oversampling.rows):
        return {}
    description = oversampling.sampler if oversampling.is_used else f"{oversampling.sampler}, not selected"
    chart = charts.plot_synthetic_rows(
        training_rows.features, training_rows.labels.to_numpy(), oversampling.rows, oversampling.labels, description
    )
    return {"real_and_synthetic": chart}


def _build_smts_artifacts(estimator: DefectClassifier, rows: TableRows) -> tuple[Tables, Charts]:
    """Return the feature gains, distances and feature selection of an S-MTS model. Any other model has none."""
    smts = estimator.smts_
    if smts is None:
        return {}, {}
    imputer = estimator.imputer_
    imputed_rows = imputer.encoder_.decode_design_matrix(imputer.build_design_matrix(rows.features))
    distances = smts.distances(imputed_rows).set_axis(estimator.classes_, axis=1)
    gains = smts.gains_.set_axis([*estimator.classes_, "overall"], axis=1)
    # A class may be named "overall" or "variable", so columns are selected by position and may be duplicated.
    tables = {"smts_gains": gains.rename_axis("variable").reset_index(allow_duplicates=True)}
    svgs = {
        "smts_gains": smts_charts.plot_feature_gains(gains.iloc[:, -1], len(smts.selected_)),
        "smts_distances": smts_charts.plot_distances(distances, rows.labels.to_numpy(), smts.novelty_threshold_),
    }
    if smts.sensors_:
        tables["smts_sensors"] = smts.sensors_.table()
        svgs["smts_sensors"] = smts_charts.plot_feature_selection(smts.sensors_)
    return tables, svgs


def _save_training_set(
    context: StepContext,
    snapshot_id: int,
    fingerprint: str,
    training_rows: TableRows,
    oversampling: OversamplingResult | None,
) -> dict[str, str]:
    """Save the training set, and return the SQL that reads it by MLflow dataset name.

    If the selected model uses no synthetic rows, a second query reads the rows of the best sampler too.
    """
    target = get_classifier_config(context.config, context.name).target
    record = TrainingSetRecord(
        model=context.name,
        fingerprint=fingerprint,
        snapshot_id=snapshot_id,
        columns=[*training_rows.features.columns, target],
        keys=training_rows.features.index.tolist(),
        sampler=oversampling.sampler if oversampling else None,
        is_synthetic_used=oversampling is not None and oversampling.is_used,
        synthetic_rows_json=_serialize_synthetic_rows(oversampling, target) if oversampling else "[]",
    )
    store = context.store
    save_training_set(store, record)
    queries = {"training set": build_training_set_query(store, context.name, fingerprint, oversampled=False)}
    if oversampling and not oversampling.is_used:
        queries["best oversampled set"] = build_training_set_query(store, context.name, fingerprint, oversampled=True)
    return queries


def _serialize_synthetic_rows(oversampling: OversamplingResult, target: str) -> str:
    """Return the synthetic rows in the format of `TrainingSetRecord.synthetic_rows_json`."""
    # `convert_dtypes` writes whole numbers without ".0", which Postgres would reject for an integer column.
    rows = oversampling.rows.assign(**{target: oversampling.labels}).convert_dtypes()
    records = json.loads(rows.to_json(orient="records", double_precision=15))
    return json.dumps(
        [{"origin": origin, "cells": cells} for origin, cells in zip(oversampling.origins, records, strict=True)]
    )
