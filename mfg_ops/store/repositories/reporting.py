"""Queries on the reporting views, for the JSON API and the metrics."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from mfg_ops.enums import FilterCondition, FilterState, RunState, Severity
from mfg_ops.store.database import Database


@dataclass(frozen=True)
class PipelineRuns:
    """The full runs of one pipeline. A field is None if there is no such run."""

    pipeline: str
    last_finished_run_key: str | None
    last_success_at: datetime | None


@dataclass(frozen=True)
class UnitLife:
    """The fields of a unit's latest forecast that the metrics report."""

    group: str
    unit: str
    as_of: datetime
    state: FilterState
    condition: FilterCondition
    rul_days: float | None
    lower_days: float | None


@dataclass(frozen=True)
class AlertCount:
    """The open alerts of one kind and severity. `unhandled_count` excludes acknowledged and silenced ones."""

    kind: str
    severity: Severity
    open_count: int
    unhandled_count: int


def list_run_keys(store: Database, pipelines: Iterable[str], limit: int, offset: int) -> list[tuple[str, str]]:
    """Return the pipeline and the key of `limit` runs of `pipelines`, newest first, after skipping `offset` runs."""
    return store.fetch_all(
        "SELECT dag, key FROM runs WHERE dag = ANY({pipelines}::text[]) ORDER BY id DESC LIMIT {limit} OFFSET {offset}",
        pipelines=list(pipelines),
        limit=limit,
        offset=offset,
    )


def list_pipeline_runs(store: Database, pipelines: Iterable[str]) -> list[PipelineRuns]:
    """Return an entry for each of `pipelines` that has started a full run."""
    rows = store.fetch_all(
        """SELECT pipelines.dag, key, last_success_at FROM (
               SELECT dag, max(id) FILTER (WHERE finished_at IS NOT NULL) AS id,
                      max(finished_at) FILTER (WHERE state = {success}) AS last_success_at
               FROM runs WHERE is_full_run AND dag = ANY({pipelines}::text[]) GROUP BY dag
           ) AS pipelines LEFT JOIN runs USING (id) ORDER BY pipelines.dag""",
        success=RunState.SUCCESS,
        pipelines=list(pipelines),
    )
    return [PipelineRuns(*row) for row in rows]


def list_unit_lives(store: Database, groups: Iterable[str]) -> list[UnitLife]:
    """Return the latest forecast of each unit in `groups`."""
    rows = store.fetch_all(
        """SELECT "group", unit, as_of, state, condition, rul_days, lower_days FROM latest_forecasts
           WHERE "group" = ANY({groups}::text[]) ORDER BY "group", unit""",
        groups=list(groups),
    )
    return [
        UnitLife(group, unit, as_of, FilterState(state), FilterCondition(condition), rul_days, lower_days)
        for group, unit, as_of, state, condition, rul_days, lower_days in rows
    ]


def count_open_alerts(store: Database) -> list[AlertCount]:
    """Return the number of open alerts for each kind and severity that has any."""
    rows = store.fetch_all(
        """SELECT kind, severity, count(*) AS open_count,
                  count(*) FILTER (WHERE acknowledged_at IS NULL AND silenced_until IS NULL) AS unhandled_count
           FROM open_alerts GROUP BY kind, severity"""
    )
    return [AlertCount(row.kind, Severity(row.severity), row.open_count, row.unhandled_count) for row in rows]
