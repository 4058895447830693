"""Evaluation of methods on the plant's own data. No model is registered, and no imputed value is stored."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from time import perf_counter

import pandas as pd

from mfg_ops.classify import sampler_comparison
from mfg_ops.context import PlantContext
from mfg_ops.errors import DataError, require_known_name
from mfg_ops.impute import IMPUTERS
from mfg_ops.impute.evaluation import METRIC_NAMES, evaluate_imputer
from mfg_ops.kinds.classification.config import get_classifier_config
from mfg_ops.kinds.remaining_life.dataset import FilterGroupData
from mfg_ops.names import ImputerName
from mfg_ops.pipeline import SEED, StepContext
from mfg_ops.preprocessing import mask_sentinels
from mfg_ops.rul.backtest import BacktestResult
from mfg_ops.steps.imputation_job import TableImputationJob
from mfg_ops.store.repositories import records


@dataclass(frozen=True)
class ImputerScore:
    """An imputer's metrics, averaged over columns, and its run time. A metric that applies to no column is None."""

    imputer: ImputerName
    metrics: dict[str, float | None]
    seconds: float


@dataclass(frozen=True)
class SamplerScore:
    """The cross-validated metrics of one classifier with one sampler, by metric name."""

    classifier: str
    sampler: str
    means: dict[str, float]
    standard_deviations: dict[str, float]


def compare_imputers(
    plant: PlantContext, table_name: str, on_result: Callable[[ImputerScore], None]
) -> list[ImputerScore]:
    """Score every imputer on masked cells of the incomplete columns, or of all columns if the table is complete.

    `on_result` is called after each imputer. The returned scores are sorted best first.
    """
    require_known_name(table_name, plant.config.tables, "table")
    with plant.open_store() as store:
        job = TableImputationJob.from_snapshot(store, plant.config, records.require_latest_snapshot(store, table_name))
    missing_fractions = job.missing_fractions
    columns = list(missing_fractions.index[missing_fractions > 0]) or list(missing_fractions.index)

    scores = []
    for imputer_name in IMPUTERS:
        start_time = perf_counter()
        means = evaluate_imputer(job.create_imputer(imputer_name), job.frame, columns, SEED).mean()
        metrics = {metric: None if pd.isna(means[metric]) else means[metric] for metric in METRIC_NAMES}
        score = ImputerScore(imputer_name, metrics, perf_counter() - start_time)
        on_result(score)
        scores.append(score)
    return sorted(scores, key=lambda score: (score.metrics["nrmse"] or 0, score.metrics["pfc_5"] or 0))


def compare_samplers(
    plant: PlantContext, model_name: str, report_progress: Callable[[str], None]
) -> list[SamplerScore]:
    """Cross-validate every sampler on a classifier's labeled rows."""
    config = plant.config
    model = get_classifier_config(config, require_known_name(model_name, config.models, "model"))
    kind = config.get_model_kind(model_name)
    with plant.open_store() as store:
        rows = kind.load_dataset(StepContext(plant, store, model_name, datetime.now(UTC))).labeled

    features = mask_sentinels(rows.features, config.tables[model.table].missing)
    summary = sampler_comparison.compare_samplers(
        features, rows.labels.to_numpy(), rows.group_ids, model.positive, SEED, report_progress
    )
    return [
        SamplerScore(
            classifier=row["classifier"],
            sampler=row["sampler"],
            means={metric: row[metric] for metric in sampler_comparison.METRICS},
            standard_deviations={metric: row[f"{metric}_sd"] for metric in sampler_comparison.METRICS},
        )
        for row in summary.reset_index().sort_values("classifier", kind="stable").to_dict("records")
    ]


def run_backtest(plant: PlantContext, group_name: str, report_progress: Callable[[str], None]) -> BacktestResult:
    """Forecast the completed service cycles of a filter group, each from only the data that was known at the time."""
    require_known_name(group_name, plant.config.filters, "filter group")
    with plant.open_store() as store:
        group_data = FilterGroupData(store, group_name, plant.config.filters[group_name], datetime.now(UTC))
        if not group_data.reading_counts:
            raise DataError(f"No readings of {group_name} have been synced yet. Run `mfg-ops watch` first.")
        return group_data.run_backtest(report_progress=report_progress)
