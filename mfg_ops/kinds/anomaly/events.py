"""The events among a model's predictions, and their description for alerts, the model card and the web UI."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from mfg_ops.anomaly.events import AnomalyEvent, group_events
from mfg_ops.config import PlantConfig
from mfg_ops.kinds.anomaly.config import get_anomaly_config
from mfg_ops.kinds.anomaly.dataset import get_modes
from mfg_ops.kinds.anomaly.reasons import format_sensor
from mfg_ops.pipeline import StepContext
from mfg_ops.store.repositories import predictions, records
from mfg_ops.store.repositories.record_conditions import compose_key_condition

CHART_ROW_COUNT = 5_000  # The chart and the table of events cover this many of the newest rows.
MAX_LISTED_EVENTS = 10
MAX_LISTED_SENSORS = 5


@dataclass(frozen=True)
class ScoreHistory:
    """Predictions in time order, indexed by key, with the further columns `mode` and `time`, which may be NaT."""

    predictions: pd.DataFrame

    @cached_property
    def events(self) -> list[AnomalyEvent]:
        """The events of all modes, in the order of their first rows."""
        events = [event for _, rows in self.predictions.groupby("mode") for event in group_events(rows)]
        return sorted(events, key=lambda event: self.predictions.index.get_loc(event.first_row))

    def get_mode(self, event: AnomalyEvent) -> str:
        return self.predictions.at[event.first_row, "mode"]

    def get_event_rows(self, event: AnomalyEvent) -> pd.DataFrame:
        """Return the rows of the event's mode from its first to its last anomaly."""
        rows = self.predictions.loc[event.first_row : event.last_row]
        return rows[rows["mode"] == self.get_mode(event)]

    def describe_event(self, event: AnomalyEvent, config: PlantConfig) -> dict[str, Any]:
        """Return the facts of `event` as JSON values. `start` and `end` are local times, or keys without `time`."""
        start, end = (
            f"row {key}" if pd.isna(time) else config.format_local_time(time)
            for key, time in self.predictions.loc[[event.first_row, event.last_row], "time"].items()
        )
        sensors = [asdict(sensor) for sensor in event.sensors[:MAX_LISTED_SENSORS]]
        return {
            "mode": self.get_mode(event),
            "start": start,
            "end": end,
            "row_count": event.row_count,
            "peak_score": event.peak_score,
            "is_ongoing": event.is_ongoing,
            "sensors": [{"share": sensor["share"], "text": format_sensor(sensor)} for sensor in sensors],
        }

    def summarize_events(self, config: PlantConfig) -> dict[str, Any]:
        """Return the variables of the event table in sections.html, with the newest event first."""
        return {
            "row_count": len(self.predictions),
            "flagged_count": int(self.predictions["flagged"].sum()),
            "unscored_count": int(self.predictions["prediction"].isna().sum()),
            "event_count": len(self.events),
            "events": [self.describe_event(event, config) for event in self.events[::-1][:MAX_LISTED_EVENTS]],
        }


def load_score_history(context: StepContext, row_count: int) -> ScoreHistory:
    """Return the champion's stored predictions for the newest `row_count` rows."""
    model = get_anomaly_config(context.config, context.name)
    rows = predictions.load_current_predictions(context.store, context.name, limit=row_count)
    features = read_columns(context, rows.index, model.mode_columns)
    return ScoreHistory(rows.assign(mode=get_modes(features, model.mode if model.mode in features else None)))


def read_columns(context: StepContext, keys: pd.Index, columns: Sequence[str]) -> pd.DataFrame:
    """Return those of `columns` that the model's table has, for the rows with `keys`."""
    snapshot = records.find_latest_snapshot(context.store, context.config.models[context.name].table)
    if snapshot is None or not columns:
        return pd.DataFrame(index=keys)
    existing_columns = [name for name in columns if name in snapshot.columns]
    condition = compose_key_condition(keys.tolist())
    return records.read_records(context.store, snapshot, existing_columns, condition=condition).reindex(keys)
