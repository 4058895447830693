"""The queries of a scoring run on predictions, each of which uses an index, and the episodes of a high defect rate."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from mfg_ops.enums import PredictionStatus
from mfg_ops.evaluation.defect_rate import ControlLimit
from mfg_ops.store.database import Database, compose

MAX_LISTED_EPISODES = 100


@dataclass(frozen=True)
class Episode:
    """The rows during which a model's flagged share was above `limit`. `last_key` is None until the episode ends."""

    first_key: str
    last_key: str | None
    limit: ControlLimit


def clear_current_flags(store: Database, model: str, keys: Sequence[str]) -> None:
    """Mark the current predictions of `keys` as superseded."""
    store.execute(
        "UPDATE predictions SET is_current = false WHERE model = {model} AND is_current AND key = ANY({keys}::text[])",
        model=model,
        keys=list(keys),
    )


def load_newest_flags(store: Database, model: str, row_count: int) -> pd.Series:
    """Return whether each of the newest `row_count` rows is flagged, by key, oldest first. Abstentions are omitted."""
    query = compose(
        """SELECT key, flagged, status = {ok} FROM predictions WHERE model = {model} AND is_current
           ORDER BY time DESC NULLS LAST, snapshot_id DESC, length(key) DESC, key DESC LIMIT {row_count}""",
        model=model,
        row_count=row_count,
        ok=PredictionStatus.OK,
    )
    rows = store.fetch_frame(query, {"key": "string", "flagged": "bool", "is_predicted": "bool"}).set_index("key")
    return rows["flagged"][rows["is_predicted"]].dropna()[::-1]


def list_episodes(store: Database, model: str) -> list[Episode]:
    """Return the latest episodes of `model`, newest first."""
    rows = store.fetch_all(
        """SELECT first_key, last_key, baseline_share, upper_share, dispersion FROM defect_rate_episodes
           WHERE model = {model} ORDER BY id DESC LIMIT {limit}""",
        model=model,
        limit=MAX_LISTED_EPISODES,
    )
    return [
        Episode(row.first_key, row.last_key, ControlLimit(row.baseline_share, row.upper_share, row.dispersion))
        for row in rows
    ]


def start_episode(store: Database, model: str, first_key: str, limit: ControlLimit) -> None:
    """Insert an open episode."""
    store.execute(
        """INSERT INTO defect_rate_episodes (model, first_key, baseline_share, upper_share, dispersion)
           VALUES ({model}, {first_key}, {baseline_share}, {upper_share}, {dispersion})""",
        model=model,
        first_key=first_key,
        **vars(limit),
    )


def end_episode(store: Database, model: str, last_key: str) -> None:
    """Close the open episode of `model`."""
    store.execute(
        "UPDATE defect_rate_episodes SET last_key = {last_key} WHERE model = {model} AND last_key IS NULL",
        model=model,
        last_key=last_key,
    )
