"""The report on the forecasts and alerts that a filter group was issued."""

from collections import Counter
from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from statistics import fmean, median

from mfg_ops.config import FilterGroupConfig, PlantConfig
from mfg_ops.kinds.remaining_life.accuracy import AlertVerdict, LifeOutcome, LifeRecord, ScoredLife, score_unit
from mfg_ops.kinds.remaining_life.dataset import FilterGroupData
from mfg_ops.rul.subsampling import MAX_TRAINING_READINGS
from mfg_ops.store.repositories.accuracy_reports import AccuracySummary, save_accuracy_report
from mfg_ops.store.repositories.issued_forecasts import (
    index_issued_alerts,
    index_issued_forecasts,
    list_units_forecast_before,
)

MAX_STORED_ROW_COUNT = 100
STORED_CHART_WIDTHS_INCHES = (9.0, 4.2)
LIFE_COLUMNS = [field.name for field in fields(LifeRecord)]
LIFE_TITLES = ["Unit", "Ended", "Outcome", "Error at 30 days", "Error at 7 days", "In interval", "Lead days", "Alert"]


@dataclass(frozen=True)
class AccuracyReport:
    """The finished lives of `scored_unit_count` of a group's `unit_count` units, newest first."""

    group: FilterGroupConfig
    lives: list[ScoredLife]
    scored_unit_count: int
    unit_count: int

    @property
    def records(self) -> list[LifeRecord]:
        """The record of each life."""
        return [life.record for life in self.lives]

    def render_chart(self, width: float) -> bytes:
        """Return the chart as an SVG document that is `width` inches wide."""
        from mfg_ops.kinds.remaining_life.accuracy_chart import plot_forecast_accuracy  # Matplotlib is slow to import.

        return plot_forecast_accuracy(self.lives, self.group, width)


def build_accuracy_report(data: FilterGroupData, max_reading_count: int | None = None) -> AccuracyReport:
    """Score the finished lives of all units, or of every n-th unit if they exceed `max_reading_count` readings."""
    stride = 1 + sum(data.reading_counts.values()) // max_reading_count if max_reading_count else 1
    units = list(data.reading_counts)[::stride]
    lives: list[ScoredLife] = []
    # A unit whose forecasts began less than `critical_days` ago cannot have a scored life.
    latest_start_time = data.as_of - timedelta(days=data.group.critical_days)
    if forecast_units := list_units_forecast_before(data.store, data.name, units, latest_start_time):
        model, _ = data.load_active_model()
        for batch in data.iter_reading_batches(forecast_units):
            fleet = model.reading_columns.iter_units(batch, data.replacements, data.cleanings)
            readings_by_unit = {str(readings.unit): readings for readings in fleet}
            alerts_by_unit = index_issued_alerts(data.store, data.name, readings_by_unit)
            for unit, forecasts in index_issued_forecasts(data.store, data.name, readings_by_unit).items():
                cycles = model.health_indicator_.split_cycles(readings_by_unit[unit])
                lives += score_unit(unit, cycles, forecasts, alerts_by_unit.get(unit, []), data.group)
    lives.sort(key=lambda life: (-life.record.ended_at.timestamp(), life.record.unit))
    return AccuracyReport(data.group, lives, len(units), len(data.reading_counts))


def update_stored_report(data: FilterGroupData, config: PlantConfig) -> None:
    """Compute the report that the web UI shows, and save it. Segmenting a fleet is too slow for a page request."""
    report = build_accuracy_report(data, MAX_TRAINING_READINGS)
    records = report.records
    summary = AccuracySummary(
        life_count=len(records),
        scored_unit_count=report.scored_unit_count,
        unit_count=report.unit_count,
        figures=summarize_lives(records),
        titles=LIFE_TITLES,
        rows=[format_life(record, config) for record in records[:MAX_STORED_ROW_COUNT]],
        charts=[report.render_chart(width).decode() for width in STORED_CHART_WIDTHS_INCHES] if records else [],
    )
    lives = [
        {name: value.isoformat() if isinstance(value, datetime) else value for name, value in vars(record).items()}
        for record in records
    ]
    save_accuracy_report(data.store, data.name, data.as_of, summary, lives)


def summarize_lives(records: list[LifeRecord]) -> list[tuple[str, str, str]]:
    """Return the title, the value and the details of each summary figure that `records` support."""
    completed = [record for record in records if record.outcome != LifeOutcome.REPLACED_EARLY]
    censored = [record for record in records if record.outcome == LifeOutcome.REPLACED_EARLY]
    figures = [
        ("Finished lives", f"{len(records):,}", f"{len(completed):,} to the limit, {len(censored):,} replaced early")
    ]
    errors_by_horizon = {
        30: [record.error_30_days for record in completed if record.error_30_days is not None],
        7: [record.error_7_days for record in completed if record.error_7_days is not None],
    }
    for horizon_days, errors in errors_by_horizon.items():
        if errors:
            details = f"mean absolute error; bias {fmean(errors):+.1f} days; lives: {len(errors):,}"
            figures.append((f"Error at {horizon_days} days", f"{fmean(map(abs, errors)):.1f} days", details))
    if forecast_count := sum(record.forecasts for record in completed):
        coverage = sum(record.covered_forecasts or 0 for record in completed) / forecast_count
        figures.append(("Inside the 90% interval", f"{coverage:.0%}", f"of {forecast_count:,} daily forecasts"))
    if forecast_count := sum(record.forecasts for record in censored):
        outlived_fraction = sum(record.outlived_forecasts for record in censored) / forecast_count
        details = f"of {forecast_count:,} daily forecasts of filters that were replaced early"
        figures.append(("Upper bound outlived", f"{outlived_fraction:.0%}", details))
    if lead_days := [max(record.lead_days or 0, 0) for record in completed]:
        figures.append(("Alert lead time", f"{median(lead_days):.0f} days", f"median; shortest {min(lead_days):.0f}"))
    counts = Counter(record.alert for record in records)
    details = ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in AlertVerdict if verdict != AlertVerdict.MISSED)
    return [*figures, ("Missed alerts", f"{counts[AlertVerdict.MISSED]:,}", details)]


def format_life(record: LifeRecord, config: PlantConfig) -> list[str | None]:
    """Return the text under each of `LIFE_TITLES`, or None for an unknown value."""
    lead_prefix = "over " if record.outcome == LifeOutcome.REPLACED_EARLY else ""
    return [
        record.unit,
        record.ended_at.astimezone(config.zone).date().isoformat(),
        record.outcome.replace("_", " "),
        None if record.error_30_days is None else f"{record.error_30_days:+.1f}",
        None if record.error_7_days is None else f"{record.error_7_days:+.1f}",
        None if record.covered_forecasts is None else f"{record.covered_forecasts} of {record.forecasts}",
        None if record.lead_days is None else f"{lead_prefix}{max(record.lead_days, 0):.0f}",
        record.alert,
    ]
