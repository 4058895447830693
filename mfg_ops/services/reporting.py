"""The run history and the current measurements of a plant, which the JSON API and the metrics report."""

from dataclasses import dataclass
from datetime import datetime

from mfg_ops.context import PlantContext
from mfg_ops.enums import DagName
from mfg_ops.services.status import RunSummary
from mfg_ops.steps.plan import build_plan
from mfg_ops.store.database import Database
from mfg_ops.store.repositories import reporting, runs
from mfg_ops.store.repositories.reporting import AlertCount, UnitLife


@dataclass(frozen=True)
class PipelineRun:
    """A run with its id in the store and its pipeline."""

    id: int
    pipeline: DagName
    summary: RunSummary


@dataclass(frozen=True)
class PipelineStatus:
    """A pipeline's last finished full run, and the end of its last successful one. Each is None if there is none."""

    pipeline: str
    last_finished_run: RunSummary | None
    last_success_at: datetime | None


@dataclass(frozen=True)
class PlantMeasurements:
    """The values from which the metrics are computed."""

    pipelines: list[PipelineStatus]
    units: list[UnitLife]
    alert_counts: list[AlertCount]


def list_runs(plant: PlantContext, pipeline: DagName | None, limit: int, offset: int) -> list[PipelineRun]:
    """Return `limit` runs of `pipeline`, or of all pipelines if it is None, newest first, after skipping `offset`."""
    with plant.open_store() as store:
        run_keys = reporting.list_run_keys(store, [pipeline] if pipeline else DagName, limit, offset)
        return [run for name, key in run_keys if (run := _find_run(store, name, key))]


def collect_measurements(plant: PlantContext) -> PlantMeasurements:
    """Read the state of the config's pipelines and filter groups, and count the open alerts."""
    pipeline_names = [name for name in DagName if build_plan(plant.config, name)]
    with plant.open_store() as store:
        pipelines = []
        for entry in reporting.list_pipeline_runs(store, pipeline_names):
            run_key = entry.last_finished_run_key
            run = None if run_key is None else _find_run(store, entry.pipeline, run_key)
            pipelines.append(PipelineStatus(entry.pipeline, run.summary if run else None, entry.last_success_at))
        units = reporting.list_unit_lives(store, plant.config.filters)
        return PlantMeasurements(pipelines, units, reporting.count_open_alerts(store))


def _find_run(store: Database, pipeline: str, run_key: str) -> PipelineRun | None:
    run = runs.find_run(store, DagName(pipeline), run_key)
    if run is None:
        return None
    steps = runs.list_step_results(store, run)
    summary = RunSummary(run.state, run.as_of, run.started_at, run.finished_at, steps, run.is_full_run)
    return PipelineRun(run.id, DagName(pipeline), summary)
