"""Conversion of service results to the objects that `--json` prints. The keys are a documented interface."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from mfg_ops.services.listing_records import RunRecord, build_run_record

if TYPE_CHECKING:
    from mfg_ops.services.experiments import ImputerScore, SamplerScore
    from mfg_ops.services.status import PlantStatus, RunSummary
    from mfg_ops.services.tables import TableStatus
    from mfg_ops.store.repositories.decisions import Decision

type JsonObject = dict[str, Any]

DECISION_KEYS = ("model", "at", "action", "version", "previous", "by", "reason")


def serialize_plant_status(status: PlantStatus) -> JsonObject:
    """Return the output of `status`."""
    return {
        "last_run": _serialize_run(status.last_nightly_run),
        "last_watch": _serialize_run(status.last_monitoring_run),
        "last_score": _serialize_run(status.last_scoring_run),
        "last_partial_run": _serialize_run(status.last_partial_run),
        "overdue": status.overdue_message,
        "tables": {name: _serialize_table_status(table) for name, table in status.tables.items()},
        "channels": [
            {"setting": channel.config_key, "failing_since": channel.failing_since} for channel in status.channels
        ],
    }


def serialize_decision(decision: Decision) -> JsonObject:
    """Return one element of the output of `decisions`."""
    return {key: getattr(decision, key) for key in DECISION_KEYS}


def serialize_imputer_score(score: ImputerScore) -> JsonObject:
    """Return one element of the output of `compare-imputers`."""
    return {"imputer": score.imputer, **score.metrics, "seconds": score.seconds}


def serialize_sampler_score(score: SamplerScore) -> JsonObject:
    """Return one element of the output of `compare-samplers`."""
    serialized: JsonObject = {"classifier": score.classifier, "sampler": score.sampler}
    for metric, mean in score.means.items():
        serialized[metric] = mean
        serialized[f"{metric}_sd"] = score.standard_deviations[metric]
    return serialized


def _serialize_run(run: RunSummary | None) -> RunRecord | None:
    return None if run is None else build_run_record(run)


def _serialize_table_status(table: TableStatus) -> JsonObject:
    serialized = asdict(table.counts)
    if table.invalid_values:
        serialized["set_aside"] = [
            {"column": entry.column, "n": entry.count, "example": entry.example} for entry in table.invalid_values
        ]
    return serialized | {"filled": table.imputed_cell_count}
