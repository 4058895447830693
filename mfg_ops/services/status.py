"""The status of the latest runs, the tables and the notification channels."""

from dataclasses import dataclass
from datetime import UTC, datetime

from mfg_ops.alerts.system_checks import describe_overdue_run
from mfg_ops.context import PlantContext
from mfg_ops.enums import DagName, RunState
from mfg_ops.services.tables import TableStatus, get_table_status
from mfg_ops.store.database import Database
from mfg_ops.store.repositories import outbox, runs
from mfg_ops.store.repositories.runs import Run, StepResult


@dataclass(frozen=True)
class RunSummary:
    """A run with the results of its steps, in the order of the plan."""

    state: RunState
    as_of: datetime
    started_at: datetime
    finished_at: datetime | None
    steps: list[StepResult]
    is_full_run: bool = True  # False if `--only` limited the run.


@dataclass(frozen=True)
class ChannelStatus:
    """A notification channel. `failing_since` is None unless its latest message failed."""

    config_key: str
    failing_since: datetime | None


@dataclass(frozen=True)
class PlantStatus:
    """The state of a plant's pipelines. `overdue_message` is None unless a nightly run is overdue.

    The last run of a pipeline is its last full run, or a run that `--only` limited if there is no full one.
    `last_partial_run` is the last limited nightly run, if it is later than `last_nightly_run`.
    """

    last_nightly_run: RunSummary | None
    last_monitoring_run: RunSummary | None
    last_scoring_run: RunSummary | None
    last_partial_run: RunSummary | None
    overdue_message: str | None
    tables: dict[str, TableStatus]
    channels: list[ChannelStatus]

    @property
    def last_runs(self) -> list[tuple[DagName, RunSummary]]:
        """The runs that exist, each with its pipeline."""
        pipeline_runs = [
            (DagName.NIGHTLY, self.last_nightly_run),
            (DagName.NIGHTLY, self.last_partial_run),
            (DagName.MONITORING, self.last_monitoring_run),
            (DagName.SCORING, self.last_scoring_run),
        ]
        return [(dag_name, run) for dag_name, run in pipeline_runs if run]

    @property
    def as_of(self) -> datetime | None:
        """The latest as-of time of the runs, or None before the first run."""
        return max((run.as_of for _, run in self.last_runs), default=None)


def get_plant_status(plant: PlantContext) -> PlantStatus:
    """Read the plant's status from the store."""
    from mfg_ops.alerts.channels import build_channels  # Apprise is slow to import.

    config = plant.config
    with plant.open_store() as store:
        failure_times = outbox.get_failing_channels(store)
        nightly_run = _find_reported_run(store, DagName.NIGHTLY)
        partial_run = runs.get_latest_run(store, DagName.NIGHTLY)
        if partial_run and nightly_run and (partial_run.is_full_run or partial_run.id == nightly_run.id):
            partial_run = None
        return PlantStatus(
            last_nightly_run=_summarize_run(store, nightly_run),
            last_monitoring_run=_summarize_run(store, _find_reported_run(store, DagName.MONITORING)),
            last_scoring_run=_summarize_run(store, _find_reported_run(store, DagName.SCORING)),
            last_partial_run=_summarize_run(store, partial_run),
            overdue_message=describe_overdue_run(config, runs.get_nightly_run_times(store), datetime.now(UTC)),
            tables={name: get_table_status(store, name) for name in config.tables},
            channels=[
                ChannelStatus(channel.config_key, failure_times.get(channel.id)) for channel in build_channels(config)
            ],
        )


def find_latest_run(plant: PlantContext, dag_name: DagName) -> RunSummary | None:
    """Return the most recently started run of a DAG, or None if it has never run."""
    with plant.open_store() as store:
        return _summarize_run(store, runs.get_latest_run(store, dag_name))


def _find_reported_run(store: Database, dag_name: DagName) -> Run | None:
    """Prefer the last full run, so that the success of a limited run cannot hide its failure."""
    return runs.get_latest_full_run(store, dag_name) or runs.get_latest_run(store, dag_name)


def _summarize_run(store: Database, run: Run | None) -> RunSummary | None:
    if run is None:
        return None
    steps = runs.list_step_results(store, run)
    return RunSummary(run.state, run.as_of, run.started_at, run.finished_at, steps, run.is_full_run)
