"""The records of a regressor's training: its MLflow run and its training metadata."""

from base64 import b64encode
from dataclasses import asdict
from typing import Any

from mfg_ops.evaluation.card import TrainingMetadata
from mfg_ops.kinds.regression import charts
from mfg_ops.kinds.regression.backtest import BASELINE_NAMES, Backtest
from mfg_ops.kinds.regression.config import RegressionConfig, get_regression_config
from mfg_ops.kinds.regression.dataset import find_leaking_columns
from mfg_ops.kinds.regression.evaluation import TARGET_DETAIL_KEY
from mfg_ops.kinds.regression.metric import MAE_METRIC
from mfg_ops.kinds.regression.predictor import build_input_frame
from mfg_ops.lifecycle.protocols import TrainingResult
from mfg_ops.lifecycle.table_dataset import TableDataset, record_training_rows
from mfg_ops.model_selection import ValidationScheme
from mfg_ops.pipeline import StepContext, get_provenance
from mfg_ops.registry.entities import CandidateModel, RunReport, TrainingRun
from mfg_ops.regress import QualityRegressor
from mfg_ops.store.repositories.training_sets import build_training_set_query

INPUT_EXAMPLE_ROWS = 20
MAX_CHARTED_ROWS = 300
MAX_EFFECT_ROWS = 5_000
MAX_PARAM_LENGTH = 6_000  # This is MLflow's limit.


def build_training_result(
    context: StepContext,
    dataset: TableDataset,
    fingerprint: str,
    estimator: QualityRegressor,
    scheme: ValidationScheme,
    backtest: Backtest | None,
) -> TrainingResult:
    """Build the MLflow run and the metadata of `estimator`. `backtest` is None if no row could be held out."""
    model_config = get_regression_config(context.config, context.name)
    recent_rows = build_input_frame(estimator, dataset.rows[-MAX_EFFECT_ROWS:])
    effects = estimator.compute_main_effects(recent_rows)
    svgs = {}
    if backtest:
        predictions = backtest.predictions.assign(label=backtest.rows.labels, time=backtest.rows.times)
        svgs["predictions"] = charts.plot_predictions(predictions.tail(MAX_CHARTED_ROWS), model_config)
    if len(effects):
        svgs["main_effects"] = charts.plot_main_effects(effects, model_config.target)

    params = get_provenance(context) | {
        "table": model_config.table,
        "snapshot": dataset.snapshot.id,
        "config": model_config.model_dump_json(exclude_defaults=True)[:MAX_PARAM_LENGTH],
        "target": model_config.target,
        "features": len(estimator.encoder_.names),
        "training_rows": len(dataset.labeled),
        "validation": scheme.value,
        "validation_rows": len(backtest.rows) if backtest else 0,
    }
    record_training_rows(context, dataset, fingerprint)
    report = RunReport(
        params,
        tables={"leaderboard": estimator.leaderboard_, "main_effects": effects.astype({"value": str})},
        charts=svgs,
        datasets={
            "training set": build_training_set_query(context.store, context.name, fingerprint, oversampled=False)
        },
    )
    pipeline_names = list(estimator.pipeline_weights_)
    candidate = CandidateModel(
        pipeline_names[0].split("/")[0] if len(pipeline_names) == 1 else "blend",
        estimator,
        recent_rows.tail(INPUT_EXAMPLE_ROWS),
        {"pipelines": " ".join(pipeline_names)},
        backtest.metrics if backtest else {},
    )
    summary = _format_summary(backtest, model_config.target) if backtest else "It has no score."
    metadata = TrainingMetadata(
        as_of=context.as_of,
        summary=" ".join([summary, *(f"Fallback: {text}." for text in estimator.fallbacks_)]),
        score=backtest.error if backtest else estimator.trials_[0].mae or 0,
        blocking_issues=_find_leakage_issues(dataset, model_config) + _find_validation_issues(backtest),
        summary_fields=_build_summary_fields(estimator, model_config, params),
        input_columns=[str(name) for name in estimator.encoder_.names],
        snapshot_id=dataset.snapshot.id,
        details=_build_card_details(backtest, svgs) | {TARGET_DETAIL_KEY: model_config.target},
        validation_scheme=scheme.value,
        score_interval=backtest.error_interval if backtest else None,
        period_scores=backtest.list_period_scores() if backtest else [],
    )
    run = TrainingRun([candidate], report, context.as_of)
    return TrainingResult(run, metadata, backtest.predictions if backtest else None)


def _format_summary(backtest: Backtest, target: str) -> str:
    metrics = backtest.metrics
    sentences = [
        f"It predicts {target} with a mean error of {MAE_METRIC.format_number(backtest.error)} on "
        f"{len(backtest.rows):,} validation rows, against {MAE_METRIC.format_number(metrics[MAE_METRIC.baseline_key])} "
        f"for {BASELINE_NAMES[backtest.best_baseline]}."
    ]
    if "coverage" in metrics:
        sentences.append(f"Its 90% intervals contain {metrics['coverage']:.0%} of the measured values.")
    sentences.append(f"Validation: {backtest.scheme.description}.")
    if backtest.abstention_count:
        sentences.append(
            f"It gave no prediction for {backtest.abstention_count:,} row(s), which count as the baseline."
        )
    return " ".join(sentences)


def _find_leakage_issues(dataset: TableDataset, model_config: RegressionConfig) -> list[str]:
    issues = [
        f'Check column "{name}": it almost determines the target (rank correlation {correlation:.4f}).'
        for name, correlation in find_leaking_columns(dataset.labeled, model_config.trusted_features).items()
    ]
    if issues:
        issues.append(
            'Add a column to "ignore" if it is recorded with the result, and otherwise to "trusted_features".'
        )
    return issues


def _find_validation_issues(backtest: Backtest | None) -> list[str]:
    if backtest is None:
        return ["It cannot be validated: too few rows or groups remain to be held out."]
    names = [BASELINE_NAMES[name] for name in backtest.list_unbeaten_baselines()]
    if not names:
        return []
    return [f"The sensors add nothing: the model is not clearly better than {' or '.join(names)}."]


def _build_summary_fields(
    estimator: QualityRegressor, model_config: RegressionConfig, params: dict[str, Any]
) -> dict[str, str]:
    """Return the model card's description of the method, data and settings. `params` are the run's parameters."""
    settings = model_config.model_dump(exclude_defaults=True, exclude={"promotion", "kind", "spec"}, mode="json")
    fields = {
        "Method": ", ".join(f"{name} ({weight:.0%})" for name, weight in estimator.pipeline_weights_.items()),
        "Labeled rows": f"{params['training_rows']:,}",
        "Settings": "; ".join(
            f"{key}: {', '.join(value) if isinstance(value, list) else value}" for key, value in settings.items()
        ),
        "Snapshot, seed, code": "{snapshot}, {seed}, {mfg_ops_version}".format(**params),
    }
    if estimator.series_column_ is not None:
        fields["Separate history for each"] = str(estimator.series_column_)
    return fields


def _build_card_details(backtest: Backtest | None, svgs: dict[str, bytes]) -> dict[str, Any]:
    """Return the data of card.html. The charts are data URLs, so that the card needs no other file."""
    details: dict[str, Any] = {
        "charts": {name: f"data:image/svg+xml;base64,{b64encode(svg).decode()}" for name, svg in svgs.items()}
    }
    if backtest:
        details["metrics"] = backtest.metrics
        details["baselines"] = [
            asdict(difference) | {"name": BASELINE_NAMES[name]}
            for name, difference in backtest.baseline_differences.items()
        ]
    return details
