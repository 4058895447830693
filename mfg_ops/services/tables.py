"""Queries on record tables: sync counts, imputation results, drift and the CSV export."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import IO, Any, Self

from mfg_ops.context import PlantContext
from mfg_ops.enums import StepState
from mfg_ops.errors import require_known_name
from mfg_ops.pipeline import RECENT_SYNC_ACTION, SYNC_ACTION, TABLES_SECTION, format_step_name
from mfg_ops.store.database import Database
from mfg_ops.store.repositories import imputations, monitoring, records, table_reports
from mfg_ops.store.repositories.imputations import ImputationState
from mfg_ops.store.repositories.monitoring import MonitoringResult
from mfg_ops.store.repositories.table_reports import ImputedCell, SyncResult

RECENT_SYNC_COUNT = 40
CELL_PAGE_SIZE = 25


@dataclass(frozen=True)
class SyncCounts:
    """A table's row count after one sync, and the numbers of rows that the sync added, changed and deleted."""

    rows: int
    new: int = 0
    changed: int = 0
    deleted: int = 0

    @classmethod
    def from_step_metrics(cls, metrics: Mapping[str, Any]) -> Self:
        """Return the counts in the stored metrics of a successful sync step."""
        return cls(metrics["rows"], metrics["new"], metrics["changed"], metrics["deleted"])


@dataclass(frozen=True)
class InvalidValues:
    """The values of a numeric column that cannot be parsed as numbers, and are treated as missing."""

    column: str
    count: int
    example: str


@dataclass(frozen=True)
class TableStatus:
    """The result of a table's latest finished sync and of its imputation. `last_sync` is None before the first."""

    counts: SyncCounts
    imputed_cell_count: int
    invalid_values: list[InvalidValues]
    last_sync: SyncResult | None

    @property
    def has_sync_failed(self) -> bool:
        """Whether the latest finished sync failed."""
        return self.last_sync is not None and self.last_sync.state == StepState.FAILED


@dataclass(frozen=True)
class ImputedCellPage:
    """One page of a table's imputed cells."""

    cells: list[ImputedCell]
    has_next_page: bool


@dataclass(frozen=True)
class TableDetails:
    """A table's status with its history.

    Attributes
    ----------
    recent_syncs : list of SyncResult
        The recent finished syncs, newest first.
    units : dict of str to str
        The unit of each column whose values state one.
    monitoring_results : list of MonitoringResult
        The latest result of each model that is trained on the table.
    """

    name: str
    status: TableStatus
    recent_syncs: list[SyncResult]
    units: dict[str, str]
    imputation: ImputationState | None
    chart_titles: list[str]
    monitoring_results: list[MonitoringResult]


def get_table_status(store: Database, name: str) -> TableStatus:
    """Return the status of table `name`. Unless its latest sync succeeded, only the stored row count is nonzero."""
    last_sync = _find_last_table_sync(store, name)
    metrics = last_sync.metrics if last_sync else {}
    if metrics:
        counts = SyncCounts.from_step_metrics(metrics)
    else:
        snapshot = records.find_latest_snapshot(store, name)
        counts = SyncCounts(snapshot.row_count if snapshot else 0)
    imputation = imputations.get_imputation_state(store, name)
    return TableStatus(
        counts=counts,
        imputed_cell_count=imputation.imputed_cell_count if imputation else 0,
        invalid_values=[
            InvalidValues(entry["column"], entry["n"], entry["example"]) for entry in metrics.get("set_aside", [])
        ],
        last_sync=last_sync,
    )


def find_table_details(plant: PlantContext, name: str) -> TableDetails | None:
    """Return the details of table `name`, or None if the config has no such table."""
    if name not in plant.config.tables:
        return None
    with plant.open_store() as store:
        snapshot = records.find_latest_snapshot(store, name)
        monitoring_results = [
            monitoring.get_latest_monitoring_result(store, model_name)
            for model_name in plant.config.get_table_models(name)
        ]
        return TableDetails(
            name=name,
            status=get_table_status(store, name),
            recent_syncs=_list_sync_results(store, TABLES_SECTION, name, RECENT_SYNC_COUNT),
            units=snapshot.units if snapshot else {},
            imputation=imputations.get_imputation_state(store, name),
            chart_titles=imputations.list_chart_titles(store, name),
            monitoring_results=[result for result in monitoring_results if result is not None],
        )


def load_imputed_cell_page(
    plant: PlantContext, name: str, column: str, key_text: str, page_number: int
) -> ImputedCellPage:
    """Return a page of the imputed cells of table `name`. See `list_imputed_cells` for `column` and `key_text`."""
    offset = (page_number - 1) * CELL_PAGE_SIZE
    with plant.open_store() as store:
        snapshot = records.find_latest_snapshot(store, name)
        cells = []
        if snapshot is not None:
            cells = table_reports.list_imputed_cells(store, snapshot, column, key_text, offset, CELL_PAGE_SIZE + 1)
    return ImputedCellPage(cells[:CELL_PAGE_SIZE], has_next_page=len(cells) > CELL_PAGE_SIZE)


def get_last_reading_syncs(plant: PlantContext) -> dict[str, SyncResult]:
    """Return the latest finished sync of each filter group that has one."""
    with plant.open_store() as store:
        return {
            group: result
            for group in plant.config.filters
            for result in _list_sync_results(store, plant.config.get_model_kind(group).section, group, limit=1)
        }


def find_imputation_chart(plant: PlantContext, name: str, title: str) -> bytes | None:
    """Return the SVG chart that the imputation step stored for table `name`, or None if there is no such chart."""
    if name not in plant.config.tables:
        return None
    with plant.open_store() as store:
        if title not in imputations.list_chart_titles(store, name):
            return None
        return imputations.load_chart(store, name, title)


def export_table(plant: PlantContext, name: str, file: IO[bytes]) -> None:
    """Write table `name`, with its imputed values, to `file` as CSV."""
    require_known_name(name, plant.config.tables, "table")
    with plant.open_store() as store:
        imputations.export_imputed_table(store, records.require_latest_snapshot(store, name), file)


def _find_last_table_sync(store: Database, name: str) -> SyncResult | None:
    """Return the last full sync, or the scoring run's last sync of recent rows if that came later and failed."""
    results = _list_sync_results(store, TABLES_SECTION, name, limit=1)
    recent_step_name = format_step_name(TABLES_SECTION, name, RECENT_SYNC_ACTION)
    recent_results = table_reports.list_sync_results(store, recent_step_name, limit=1)
    results += [result for result in recent_results if result.state == StepState.FAILED]
    return max(results, key=lambda result: result.as_of, default=None)


def _list_sync_results(store: Database, section: str, name: str, limit: int) -> list[SyncResult]:
    return table_reports.list_sync_results(store, format_step_name(section, name, SYNC_ACTION), limit)
