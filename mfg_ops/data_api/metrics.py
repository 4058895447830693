"""The Prometheus endpoint. Each scrape reads the store, so every replica of the server reports the same values."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from mfg_ops.config import PlantConfig
from mfg_ops.data_api.dependencies import PlantDep
from mfg_ops.data_api.responses import RESPONSE_HEADERS
from mfg_ops.enums import AlertKind, FilterCondition, FilterState, RunState, Severity, StepState
from mfg_ops.services.reporting import PipelineStatus, PlantMeasurements, collect_measurements
from mfg_ops.store.repositories.reporting import AlertCount, UnitLife

router = APIRouter()

SECONDS_PER_DAY = 86_400


@dataclass(frozen=True)
class PlantCollector(Collector):
    """Converts the measurements of one scrape to metric families."""

    config: PlantConfig
    measurements: PlantMeasurements

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield from _build_run_gauges(self.measurements.pipelines)
        yield from _build_unit_gauges(self.config, self.measurements.units)
        yield from _build_group_gauges(self.config, self.measurements.units)
        yield from _build_alert_gauges(self.measurements.alert_counts)


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(plant: PlantDep) -> Response:
    """Return the metrics in Prometheus's text format."""
    body = generate_latest(PlantCollector(plant.config, collect_measurements(plant)))
    return Response(body, headers=RESPONSE_HEADERS, media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _create_gauge(name: str, help_text: str, *label_names: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"mfg_ops_{name}", help_text, labels=label_names)


def _build_run_gauges(pipelines: Sequence[PipelineStatus]) -> list[GaugeMetricFamily]:
    last_success = _create_gauge(
        "run_last_success_timestamp_seconds", "End of the last successful full run, or 0 if there is none.", "pipeline"
    )
    run_success = _create_gauge("run_success", "1 if the last finished full run succeeded, otherwise 0.", "pipeline")
    run_duration = _create_gauge("run_duration_seconds", "Duration of the last finished full run.", "pipeline")
    step_success = _create_gauge(
        "step_success", "1 if the step succeeded in the last finished full run, otherwise 0.", "pipeline", "step"
    )
    step_duration = _create_gauge(
        "step_duration_seconds", "Duration of the step in the last finished full run.", "pipeline", "step"
    )
    for status in pipelines:
        last_success.add_metric([status.pipeline], status.last_success_at.timestamp() if status.last_success_at else 0)
        run = status.last_finished_run
        if run is None or run.finished_at is None:
            continue
        run_success.add_metric([status.pipeline], run.state == RunState.SUCCESS)
        run_duration.add_metric([status.pipeline], (run.finished_at - run.started_at).total_seconds())
        for result in run.steps:
            step_success.add_metric([status.pipeline, result.step], result.state == StepState.SUCCESS)
            if result.seconds is not None:
                step_duration.add_metric([status.pipeline, result.step], result.seconds)
    return [last_success, run_success, run_duration, step_success, step_duration]


def _build_unit_gauges(config: PlantConfig, units: Sequence[UnitLife]) -> list[GaugeMetricFamily]:
    """Return the gauges with one series for each unit. A unit without a forecast life has no series."""
    label_names = ("group", "unit", "area")
    life = _create_gauge(
        "filter_remaining_life_seconds", "Remaining useful life at the time of the forecast.", *label_names
    )
    lower_bound = _create_gauge(
        "filter_remaining_life_lower_seconds", "Lower bound of the 90% interval of the remaining life.", *label_names
    )
    for unit in units:
        unit_config = config.filters[unit.group].units.get(unit.unit)
        labels = [unit.group, unit.unit, (unit_config and unit_config.area) or ""]
        if unit.rul_days is not None:
            life.add_metric(labels, round(unit.rul_days * SECONDS_PER_DAY))
        if unit.lower_days is not None:
            lower_bound.add_metric(labels, round(unit.lower_days * SECONDS_PER_DAY))
    return [life, lower_bound]


def _build_group_gauges(config: PlantConfig, units: Sequence[UnitLife]) -> list[GaugeMetricFamily]:
    unit_count = _create_gauge("filter_units", "Number of units.", "group", "state", "condition")
    counts = Counter((unit.group, unit.state, unit.condition) for unit in units)
    for labels in product(config.filters, FilterState, FilterCondition):
        unit_count.add_metric(labels, counts[labels])

    forecast_time = _create_gauge(
        "filter_forecast_timestamp_seconds", "As-of time of the oldest of the units' latest forecasts.", "group"
    )
    for group, as_of in _find_oldest_forecast_times(units).items():
        forecast_time.add_metric([group], as_of)
    return [unit_count, forecast_time]


def _find_oldest_forecast_times(units: Sequence[UnitLife]) -> dict[str, float]:
    """Return the Unix time of the oldest forecast in each group."""
    timestamps: dict[str, float] = {}
    for unit in units:
        timestamp = unit.as_of.timestamp()
        timestamps[unit.group] = min(timestamp, timestamps.get(unit.group, timestamp))
    return timestamps


def _build_alert_gauges(alert_counts: Sequence[AlertCount]) -> list[GaugeMetricFamily]:
    """Return the alert counts. They include zeros, so that a series does not disappear when an alert is resolved."""
    open_alerts = _create_gauge("open_alerts", "Number of open alerts.", "kind", "severity")
    unhandled_alerts = _create_gauge(
        "unhandled_alerts", "Number of open alerts that are neither acknowledged nor silenced.", "kind", "severity"
    )
    zero_counts = [AlertCount(kind, severity, 0, 0) for kind, severity in product(AlertKind, Severity)]
    counts_by_labels = {(count.kind, count.severity): count for count in (*zero_counts, *alert_counts)}
    for labels, count in counts_by_labels.items():
        open_alerts.add_metric(labels, count.open_count)
        unhandled_alerts.add_metric(labels, count.unhandled_count)
    return [open_alerts, unhandled_alerts]
