"""The listings of the JSON API. Their items are the records that the commands print with `--json`.

The response models only describe the schema, and the docstrings of the routes are its descriptions.
"""

from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import Field, create_model

from mfg_ops.data_api.dependencies import PlantDep
from mfg_ops.data_api.responses import OffsetQuery, Page, PageQuery, create_json_response
from mfg_ops.enums import DagName, Severity
from mfg_ops.errors import require_known_name
from mfg_ops.kinds.remaining_life.planning import PlanLine
from mfg_ops.services import alerts, filters, models, planning, predictions, reporting
from mfg_ops.services.listing_records import (
    AlertRecord,
    ModelRecord,
    RunRecord,
    build_alert_record,
    build_model_record,
    build_run_record,
    get_forecast_record_types,
)
from mfg_ops.store.repositories.prediction_listing import ResultFilter

router = APIRouter(prefix="/v1")

MAX_RUN_PAGE_SIZE = 100  # Each run includes its steps.

if TYPE_CHECKING:
    type ForecastRecord = dict[str, Any]
else:
    ForecastRecord = create_model("ForecastRecord", **get_forecast_record_types())


class PipelineRunRecord(RunRecord):
    """A run of a pipeline, with its steps in the order of the plan."""

    id: int
    pipeline: DagName


class ForecastQuery(OffsetQuery):
    group: str | None = Field(None, description="Only the units of this filter group.")
    unit: str | None = Field(None, description="Only the units with this name.")


class PlanQuery(OffsetQuery):
    group: str | None = Field(None, description="Only the units of this filter group.")
    area: str | None = Field(None, description="Only the units in this area.")


class PredictionQuery(PageQuery):
    result: ResultFilter = Field(ResultFilter.ALL, description="Only the rows with this result.")
    since: datetime | None = Field(None, description="Only the rows from this time on, by default in the plant's zone.")
    before: datetime | None = Field(None, description="Only the rows before this time.")
    key: str | None = Field(None, description="Only the row with this key.")


class AlertQuery(OffsetQuery):
    severity: Severity | None = Field(None, description="Only the alerts of this severity.")


class RunQuery(OffsetQuery):
    limit: int = Field(MAX_RUN_PAGE_SIZE, ge=1, le=MAX_RUN_PAGE_SIZE, description="The maximum number of runs.")
    pipeline: DagName | None = Field(None, description="Only the runs of this pipeline.")


@router.get("/forecasts", response_model=Page[ForecastRecord])
def list_forecasts(plant: PlantDep, query: Annotated[ForecastQuery, Query()]) -> Response:
    """List the latest forecast of each unit, most urgent first, as `mfg-ops filters --json` does."""
    if query.group is not None:
        require_known_name(query.group, plant.config.filters, "filter group")
    forecasts = [
        forecast
        for forecast in filters.list_forecasts(plant)
        if query.group in (None, forecast.group) and query.unit in (None, forecast.unit)
    ]
    return query.create_response(query.select_items(forecasts), partial(filters.build_forecast_record, plant.config))


@router.get("/plan", response_model=Page[PlanLine])
def list_plan_lines(plant: PlantDep, query: Annotated[PlanQuery, Query()]) -> Response:
    """List each unit's order date and replacement date, earliest first, as `mfg-ops plan --json` does."""
    return query.create_response(query.select_items(planning.build_plan(plant, query.group, query.area).lines), vars)


@router.get("/alerts", response_model=Page[AlertRecord])
def list_alerts(plant: PlantDep, query: Annotated[AlertQuery, Query()]) -> Response:
    """List the open alerts, most urgent first, as `mfg-ops alerts --json` does."""
    open_alerts = [alert for alert in alerts.list_open_alerts(plant) if query.severity in (None, alert.severity)]
    return query.create_response(query.select_items(open_alerts), build_alert_record)


@router.get("/runs", response_model=Page[PipelineRunRecord])
def list_runs(plant: PlantDep, query: Annotated[RunQuery, Query()]) -> Response:
    """List the runs, newest first. Each has its `id`, its `pipeline` and the keys of a run in `mfg-ops status`."""
    runs = reporting.list_runs(plant, query.pipeline, query.fetch_count, query.offset)
    return query.create_response(
        runs, lambda run: PipelineRunRecord(id=run.id, pipeline=run.pipeline, **build_run_record(run.summary))
    )


@router.get("/models", response_model=Page[ModelRecord])
def list_models(plant: PlantDep, query: Annotated[OffsetQuery, Query()]) -> Response:
    """List the models and filter groups of the config, as `mfg-ops models --json` does. This requires MLflow."""
    return query.create_response(query.select_items(models.list_registered_models(plant)), build_model_record)


@router.get("/models/{model}/predictions", response_model=Page[predictions.PredictionRecord])
def list_predictions(plant: PlantDep, model: str, query: Annotated[PredictionQuery, Query()]) -> Response:
    """List a model's current predictions, newest first, as `mfg-ops predictions --json` does."""
    row_filter = predictions.build_prediction_filter(
        plant.config, model, query.result, query.since, query.before, query.key
    )
    page = predictions.list_predictions(plant, row_filter, query.limit, query.cursor)
    return create_json_response(Page(items=page.records, next_cursor=page.next_cursor))
