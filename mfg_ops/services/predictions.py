"""The listing of a model's stored predictions, for the CLI, the web UI and the JSON API."""

import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import batched, chain
from typing import Any, TypedDict

from mfg_ops.config import PlantConfig
from mfg_ops.context import PlantContext
from mfg_ops.errors import UsageError, require_known_name
from mfg_ops.services.listing_formats import encode_csv, format_json
from mfg_ops.store.database import Database
from mfg_ops.store.repositories import prediction_listing, records
from mfg_ops.store.repositories.prediction_listing import PredictionFilter, ResultFilter, SortPosition

CSV_REASON_COUNT = 3
CSV_REASON_KEYS = ("feature", "value", "expected", "contribution", "imputed")
CSV_BATCH_SIZE = 1_000


class PredictionRecord(TypedDict):
    """The current prediction for one row of a model's table.

    `actual` is the row's value in the target column. `labeled_at_training` is true if the champion's training data
    had that value. `first_flagged` and `first_version` describe the row's first prediction, which a later version or a
    change of the row may have superseded.
    """

    key: str
    time: datetime | None
    prediction: str | float | None
    probability: float | None
    defect_probability: float | None
    lower: float | None
    upper: float | None
    flagged: bool
    status: str
    version: int
    actual: str | bool | float | None
    labeled_at_training: bool
    first_flagged: bool
    first_version: int
    reasons: list[Any]


@dataclass(frozen=True)
class PredictionPage:
    """Consecutive records of a listing. `next_cursor` selects the following page, and is None on the last."""

    records: list[PredictionRecord]
    next_cursor: str | None


def build_prediction_filter(
    config: PlantConfig,
    name: str,
    result: ResultFilter = ResultFilter.ALL,
    start: datetime | None = None,
    end: datetime | None = None,
    key: str | None = None,
) -> PredictionFilter:
    """Validate the arguments of a listing of `models.<name>`. A time without an offset is in the plant's zone."""
    if name in config.filters:
        raise UsageError(f"{name} is a filter group. `mfg-ops filters` lists its forecasts.")
    table_name = config.models[require_known_name(name, config.models, "model")].table
    if (start or end) and not config.tables[table_name].time:
        raise UsageError(f'Predictions of {name} have no time. To select a period, set "time" in tables.{table_name}.')
    if key and "\0" in key:
        raise UsageError("A key cannot contain the character NUL.")
    return PredictionFilter(name, result, _convert_to_utc(config, start), _convert_to_utc(config, end), key)


def list_predictions(
    plant: PlantContext, row_filter: PredictionFilter, limit: int, cursor: str | None = None
) -> PredictionPage:
    """Return the newest `limit` predictions or, with the `next_cursor` of a page, those that follow that page."""
    after = _decode_cursor(cursor) if cursor else None
    with plant.open_store() as store:
        rows = list(
            chain.from_iterable(prediction_listing.iter_prediction_batches(store, row_filter, after, limit + 1))
        )
        page_records = _build_records(store, plant.config, row_filter.model, rows[:limit])
    return PredictionPage(page_records, _encode_cursor(rows[limit - 1]) if len(rows) > limit else None)


def iter_predictions(
    plant: PlantContext, row_filter: PredictionFilter, limit: int | None = None
) -> Iterator[PredictionRecord]:
    """Yield at most `limit` predictions, newest first, with a memory use that is independent of their number."""
    with plant.open_store() as store:
        for rows in prediction_listing.iter_prediction_batches(store, row_filter, limit=limit):
            yield from _build_records(store, plant.config, row_filter.model, rows)


def iter_prediction_csv(plant: PlantContext, row_filter: PredictionFilter, limit: int | None = None) -> Iterator[bytes]:
    """Yield the predictions as chunks of one CSV file, in which each key of each reason has its own column."""
    columns = [name for name in PredictionRecord.__annotations__ if name != "reasons"]
    columns += [f"reason_{number}_{key}" for number in range(1, CSV_REASON_COUNT + 1) for key in CSV_REASON_KEYS]
    header = encode_csv(columns, [])
    batches = batched(map(_flatten_reasons, iter_predictions(plant, row_filter, limit)), CSV_BATCH_SIZE, strict=False)
    yield encode_csv(columns, next(batches, ()))
    for batch in batches:
        yield encode_csv(columns, batch).removeprefix(header)


def _build_records(store: Database, config: PlantConfig, model_name: str, rows: list[Any]) -> list[PredictionRecord]:
    keys = [row.key for row in rows]
    actual_values = _load_actual_values(store, config, model_name, keys)
    first_predictions = prediction_listing.load_first_predictions(store, model_name, keys)
    labeled_keys = prediction_listing.list_keys_labeled_at_training(store, model_name, keys)
    zone = config.zone
    return [
        PredictionRecord(
            key=row.key,
            time=row.time and row.time.astimezone(zone),
            prediction=row.value if row.prediction is None else row.prediction,
            probability=row.probability,
            defect_probability=row.defect_probability,
            lower=row.lower,
            upper=row.upper,
            flagged=bool(row.flagged),
            status=row.status,
            version=row.version,
            actual=actual_values.get(row.key),
            labeled_at_training=row.key in labeled_keys,
            first_flagged=bool(first_predictions.get(row.key, row).flagged),
            first_version=first_predictions.get(row.key, row).version,
            reasons=row.reasons,
        )
        for row in rows
    ]


def _load_actual_values(store: Database, config: PlantConfig, model_name: str, keys: list[str]) -> dict[str, Any]:
    model = config.models[model_name]
    snapshot = records.find_latest_snapshot(store, model.table)
    if snapshot is None or not model.target_columns or model.target_columns[0] not in snapshot.columns:
        return {}
    return prediction_listing.load_cell_values(store, snapshot, model.target_columns[0], keys)


def _flatten_reasons(record: PredictionRecord) -> dict[str, object]:
    fields: dict[str, object] = dict(record)
    for number, reason in enumerate(record["reasons"], 1):
        # A custom model kind can store any JSON value as a reason.
        reason_fields = reason if isinstance(reason, dict) else {"feature": reason}
        fields |= {f"reason_{number}_{key}": value for key, value in reason_fields.items()}
    return fields


def _convert_to_utc(config: PlantConfig, time: datetime | None) -> datetime | None:
    if time is None:
        return None
    try:
        return time.replace(tzinfo=time.tzinfo or config.zone).astimezone(UTC)
    except OverflowError:
        raise UsageError(f"{time.isoformat()} is outside the years 1 to 9999 in UTC.") from None


def _encode_cursor(row: Any) -> str:
    return urlsafe_b64encode(format_json([row.time, row.snapshot_id, row.key]).encode()).decode()


def _decode_cursor(cursor: str) -> SortPosition:
    try:
        match json.loads(urlsafe_b64decode(cursor)):
            case [str() | None as time, int(snapshot_id), str(key)] if b"\0" not in key.encode():
                parsed_time = None if time is None else datetime.fromisoformat(time).astimezone(UTC)
                return SortPosition(parsed_time, int(snapshot_id), key)
    except ValueError, OverflowError:
        pass
    raise UsageError("The cursor is invalid. Request the first page again.")
