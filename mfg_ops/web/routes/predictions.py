"""The Predictions page, and the download of its rows as CSV."""

import codecs
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from http import HTTPStatus
from itertools import chain
from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Depends, HTTPException, Response
from fastapi.responses import StreamingResponse

from mfg_ops.config import PlantConfig
from mfg_ops.errors import UsageError
from mfg_ops.services import prediction_text
from mfg_ops.services.flagged_rates import load_flagged_rates
from mfg_ops.services.predictions import build_prediction_filter, iter_prediction_csv, list_predictions
from mfg_ops.store.repositories.prediction_listing import PredictionFilter, ResultFilter
from mfg_ops.web.request_context import RequestContextDep
from mfg_ops.web.responses import SECURITY_HEADERS

PAGE_SIZE = 50
PRESET_DAY_COUNTS = {"Today": 1, "7 days": 7, "30 days": 30}

router = APIRouter(prefix="/predictions")


@dataclass(frozen=True)
class FilterParameters:
    """The query parameters of the filter form. `since` and `until` are inclusive dates in the plant's time zone."""

    model: str = ""
    result: ResultFilter | None = None
    since: str = ""
    until: str = ""
    key: str = ""

    def apply_defaults(self, config: PlantConfig) -> FilterParameters:
        """Select the first model if none is given, and remove the period if the model's table has no `time`."""
        model = self.model or next(iter(config.models), "")
        if model not in config.models:
            raise HTTPException(HTTPStatus.NOT_FOUND, "The config has no model with this name.")
        parameters = replace(self, model=model, key=self.key.strip())
        if config.tables[config.models[model].table].time:
            return parameters
        return replace(parameters, since="", until="")

    def build_filter(self, config: PlantConfig) -> PredictionFilter:
        """Convert the parameters. A search for a key ignores the period and the result."""
        start = _parse_day_start(self.since, 0)
        end = _parse_day_start(self.until, 1)
        if start and end and start >= end:
            raise UsageError(f"The period starts on {self.since}, after its end on {self.until}. Swap the dates.")
        if self.key:
            return build_prediction_filter(config, self.model, key=self.key)
        return build_prediction_filter(config, self.model, self.result or ResultFilter.ALL, start, end)


FilterParametersDep = Annotated[FilterParameters, Depends()]


@router.get("")
def show_predictions(context: RequestContextDep, parameters: FilterParametersDep, cursor: str = "") -> Response:
    """Show one page of predictions. Without `result`, it lists the flagged rows if the period has any."""
    plant = context.plant
    config = plant.config
    if not config.models:
        return context.render_page("predictions.html", parameters=None)
    parameters = parameters.apply_defaults(config)
    history = load_flagged_rates(plant, replace(parameters, key="").build_filter(config))
    if parameters.result is None:
        result = ResultFilter.FLAGGED if history.total.flagged_count else ResultFilter.ALL
        parameters = replace(parameters, result=result)
    today = datetime.now(config.zone).date()
    return context.render_page(
        "predictions.html",
        parameters=parameters,
        history=history,
        page=list_predictions(plant, parameters.build_filter(config), PAGE_SIZE, cursor),
        is_first_page=not cursor,
        preset_starts={title: str(today - timedelta(days=count - 1)) for title, count in PRESET_DAY_COUNTS.items()},
        text=prediction_text,
    )


@router.get("/download.csv")
def download_predictions(context: RequestContextDep, parameters: FilterParametersDep) -> Response:
    """Stream all rows that match the filter. The byte order mark makes Excel read the file as UTF-8."""
    plant = context.plant
    row_filter = parameters.apply_defaults(plant.config).build_filter(plant.config)
    chunks = iter_prediction_csv(plant, row_filter)
    # Reading the first chunk here turns a store failure into an error page instead of a truncated file.
    first_chunk = codecs.BOM_UTF8 + next(chunks)
    disposition = f"attachment; filename*=UTF-8''{quote(row_filter.model)}-predictions.csv"
    headers = SECURITY_HEADERS | {"Content-Disposition": disposition}
    return StreamingResponse(chain([first_chunk], chunks), headers=headers, media_type="text/csv")


def _parse_day_start(text: str, day_offset: int) -> datetime | None:
    """Return the local midnight `day_offset` days after the start of the date `text`, or None for empty text."""
    if not text:
        return None
    try:
        return datetime.combine(date.fromisoformat(text), time()) + timedelta(days=day_offset)
    except ValueError, OverflowError:
        raise UsageError(f'"{text}" is not a valid date. Write it as in 2026-12-01.') from None
