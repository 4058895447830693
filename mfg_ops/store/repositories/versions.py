"""The training metadata and the review of each model version, and a copy of MLflow's aliases."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from mfg_ops.enums import Verdict
from mfg_ops.store.database import Database, compose_json


@dataclass(frozen=True)
class Review:
    """The latest evaluation of a version against the champion."""

    model: str
    version: int
    champion: int | None
    as_of: datetime
    cache_key: str  # A digest of the two versions, the evaluation data and the metric thresholds.
    verdict: Verdict
    is_blocked: bool
    was_better: bool  # True if any review against this champion had the verdict "better".
    trained_at: datetime
    score: float  # The model kind's metric at training time.
    card: dict[str, Any]


@dataclass(frozen=True)
class ChampionCopy:
    """The champion's model archive. The store keeps it so that scoring and forecasting work while MLflow is down."""

    version: int
    fingerprint: str
    archive: bytes


class VersionScore(NamedTuple):
    """The score of a version at training time."""

    version: int
    trained_at: datetime
    score: float


class AliasVersions(NamedTuple):
    """The version number of each alias, or None if the alias is not set."""

    champion: int | None
    challenger: int | None


def save_training_metadata(store: Database, model: str, fingerprint: str, metadata: Mapping[str, Any]) -> None:
    """Insert or replace the metadata of a training. `delete_expired_versions` reads its key `as_of`."""
    store.execute(
        """INSERT INTO training_metadata (model, fingerprint, metadata) VALUES ({model}, {fingerprint}, {metadata})
           ON CONFLICT (model, fingerprint) DO UPDATE SET metadata = excluded.metadata""",
        model=model,
        fingerprint=fingerprint,
        metadata=compose_json(metadata, "json"),
    )


def get_training_metadata(store: Database, model: str, fingerprint: str) -> dict[str, Any] | None:
    """Return the metadata of a training, or None if this store has no record of it."""
    return store.fetch_value(
        "SELECT metadata FROM training_metadata WHERE model = {model} AND fingerprint = {fingerprint}",
        model=model,
        fingerprint=fingerprint,
    )


def save_review(store: Database, review: Review) -> None:
    """Replace the review of a version."""
    store.execute(
        """DELETE FROM reviews WHERE model = {model} AND version = {version};
           INSERT INTO reviews
               (model, version, champion, as_of, cache_key, verdict, is_blocked, was_better, trained_at, score, card)
           VALUES ({model}, {version}, {champion}, {as_of}, {cache_key}, {verdict}, {is_blocked}, {was_better},
                   {trained_at}, {score}, {card})""",
        **vars(review) | {"card": compose_json(review.card, "json")},
    )


def get_review(store: Database, model: str, version: int | None) -> Review | None:
    """Return the review of `version`, or None if `version` is None, was never reviewed, or has been deleted."""
    row = store.fetch_one(
        """SELECT model, version, champion, as_of, cache_key, verdict, is_blocked, was_better, trained_at, score, card
           FROM reviews WHERE model = {model} AND version = {version} AND card IS NOT NULL""",
        model=model,
        version=version,
    )
    if row is None:
        return None
    return Review(**row._asdict() | {"verdict": Verdict(row.verdict)})


def list_version_scores(store: Database, model: str) -> list[VersionScore]:
    """Return the score of every reviewed version, including deleted versions, oldest first."""
    rows = store.fetch_all(
        "SELECT version, trained_at, score FROM reviews WHERE model = {model} ORDER BY version", model=model
    )
    return [VersionScore(**row._asdict()) for row in rows]


def delete_expired_versions(
    store: Database,
    model: str,
    retained_fingerprints: Iterable[str],
    retained_versions: Iterable[int],
    before: datetime,
) -> None:
    """Delete the data of the versions that are not retained.

    Their metadata, training sets and validation predictions are deleted if the training's as-of time is before
    `before`. Their reviews lose the model card and keep the score.
    """
    store.execute(
        """WITH expired AS (
               DELETE FROM training_metadata
               WHERE model = {model} AND fingerprint <> ALL({retained_fingerprints}::text[])
                 AND (metadata->>'as_of')::timestamptz < {before}
               RETURNING fingerprint
           ), expired_predictions AS (
               DELETE FROM validation_predictions
               WHERE model = {model} AND fingerprint IN (SELECT fingerprint FROM expired)
           )
           DELETE FROM training_sets WHERE model = {model} AND fingerprint IN (SELECT fingerprint FROM expired);
           UPDATE reviews SET card = NULL
           WHERE model = {model} AND card IS NOT NULL AND version <> ALL({retained_versions}::integer[])""",
        model=model,
        retained_fingerprints=list(retained_fingerprints),
        retained_versions=list(retained_versions),
        before=before,
    )


def load_champion(store: Database, model: str) -> ChampionCopy | None:
    """Return the store's copy of the champion, or None if `model` has no champion."""
    row = store.fetch_one("SELECT version, fingerprint, archive FROM champions WHERE model = {model}", model=model)
    if row is None:
        return None
    return ChampionCopy(row.version, row.fingerprint, bytes(row.archive))


def save_champion(store: Database, model: str, champion: ChampionCopy | None) -> None:
    """Replace the store's copy of the champion, or delete it if `champion` is None."""
    with store.open_transaction():
        store.execute("DELETE FROM champions WHERE model = {model}", model=model)
        if champion is not None:
            store.execute(
                """INSERT INTO champions (model, version, fingerprint, archive)
                   VALUES ({model}, {version}, {fingerprint}, {archive})""",
                model=model,
                **vars(champion),
            )


def save_challenger(store: Database, model: str, version: int | None) -> None:
    """Record the version that has the challenger alias, or None if no version has it."""
    store.execute(
        """INSERT INTO challengers (model, version) VALUES ({model}, {version})
           ON CONFLICT (model) DO UPDATE SET version = excluded.version""",
        model=model,
        version=version,
    )


def get_alias_versions(store: Database, model: str) -> AliasVersions:
    """Return the champion and the challenger as of the last reconciliation with MLflow."""
    row = store.fetch_one(
        """SELECT (SELECT version FROM champions WHERE model = {model}) AS champion,
                  (SELECT version FROM challengers WHERE model = {model}) AS challenger""",
        model=model,
    )
    return AliasVersions(**row._asdict())


def get_published_version(store: Database, model: str) -> int | None:
    """Return the version whose fingerprint matched the data and config in the model's last training step."""
    return store.fetch_value("SELECT version FROM published_versions WHERE model = {model}", model=model)


def save_published_version(store: Database, model: str, version: int) -> None:
    """Record the version whose fingerprint matches the current data and config."""
    store.execute(
        """INSERT INTO published_versions (model, version) VALUES ({model}, {version})
           ON CONFLICT (model) DO UPDATE SET version = excluded.version""",
        model=model,
        version=version,
    )
