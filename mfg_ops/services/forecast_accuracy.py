"""Reports on the accuracy of the forecasts and alerts that were issued."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from mfg_ops.context import PlantContext
from mfg_ops.errors import require_known_name
from mfg_ops.steps.runner import parse_as_of
from mfg_ops.store.repositories import accuracy_reports
from mfg_ops.store.repositories.accuracy_reports import AccuracySummary

if TYPE_CHECKING:
    from mfg_ops.kinds.remaining_life.accuracy_report import AccuracyReport


def compute_accuracy_report(plant: PlantContext, group_name: str, since: str | None = None) -> AccuracyReport:
    """Score the lives of all units that ended since the ISO 8601 time `since`."""
    from mfg_ops.kinds.remaining_life.accuracy_report import build_accuracy_report  # This imports scikit-learn.
    from mfg_ops.kinds.remaining_life.dataset import FilterGroupData

    require_known_name(group_name, plant.config.filters, "filter group")
    start_time = parse_as_of(plant.config, since, "--since") if since else None
    with plant.open_store() as store:
        data = FilterGroupData(store, group_name, plant.config.filters[group_name], datetime.now(UTC))
        report = build_accuracy_report(data)
    if start_time is None:
        return report
    return replace(report, lives=[life for life in report.lives if life.record.ended_at >= start_time])


def find_accuracy_summary(plant: PlantContext, group_name: str) -> tuple[datetime, AccuracySummary] | None:
    """Return the as-of time and the summary of the last nightly report, or None if there is none."""
    with plant.open_store() as store:
        return accuracy_reports.find_accuracy_summary(store, group_name)


def list_reported_lives(plant: PlantContext, group_name: str) -> list[dict[str, Any]]:
    """Return the record of each life in the last nightly report."""
    with plant.open_store() as store:
        return accuracy_reports.list_reported_lives(store, group_name)
