"""Queries on registered models. Only `list_registered_models` and `export_training_set` require MLflow."""

import os
from dataclasses import dataclass
from datetime import UTC, datetime
from http import HTTPStatus
from typing import IO, Any

from mfg_ops.config.redaction import strip_credentials
from mfg_ops.context import PlantContext
from mfg_ops.errors import require_known_name
from mfg_ops.evaluation.metric import Metric
from mfg_ops.kinds import ModelKind
from mfg_ops.pipeline import StepContext
from mfg_ops.registry.entities import RegisteredModelStatus
from mfg_ops.store.database import Database
from mfg_ops.store.repositories import decisions, monitoring, training_sets, versions
from mfg_ops.store.repositories.decisions import Decision
from mfg_ops.store.repositories.monitoring import MonitoringResult
from mfg_ops.store.repositories.versions import Review, VersionScore

HEALTH_CHECK_TIMEOUT_SECONDS = 0.3
MLFLOW_PAGE_VARIABLE = "MFG_OPS_MLFLOW_PAGE"


@dataclass(frozen=True)
class ModelStatus:
    """A model's champion and challenger, as the store last recorded them.

    `live_score` is the champion's score on rows that were labeled after its training, or None if there are too few.
    """

    name: str
    kind: ModelKind[Any]
    champion: Review | None
    challenger: Review | None
    live_score: float | None

    @property
    def is_awaiting_review(self) -> bool:
        """Whether there is a challenger that has been better than the champion, or a challenger and no champion."""
        return self.challenger is not None and (self.challenger.was_better or self.champion is None)

    def is_review_stale(self, review: Review) -> bool:
        """Return whether a version was last compared with a version other than the current champion."""
        return self.champion is not None and review.champion != self.champion.version


@dataclass(frozen=True)
class ModelDetails:
    """A model's status, the review of one version, its decisions (newest first) and the scores of all versions.

    `page_data` is the data of the kind's own section, or None if there is none.
    """

    status: ModelStatus
    selected_review: Review | None
    decisions: list[Decision]
    version_scores: list[VersionScore]
    page_data: Any

    @property
    def rollback_version(self) -> int | None:
        """The version that a rollback restores, or None if there is no champion or no earlier one."""
        if self.status.champion is None:
            return None
        history = decisions.build_champion_history(reversed(self.decisions))
        return next((version for version in reversed(history) if version != self.status.champion.version), None)


@dataclass(frozen=True)
class ScoreHistory:
    """The score of each version at its training, and the live scores of the champions."""

    metric: Metric
    version_scores: list[VersionScore]
    champion_versions: set[int | None]
    monitoring_results: list[MonitoringResult]


@dataclass(frozen=True)
class RegisteredModel:
    """A model's current state in MLflow, with its kind's metric and the champion's live score."""

    registry_status: RegisteredModelStatus
    metric: Metric
    live_score: float | None


def list_model_statuses(plant: PlantContext) -> list[ModelStatus]:
    """Return the status of each model and filter group of the config."""
    with plant.open_store() as store:
        return [_load_model_status(plant, store, name) for name in plant.config.model_names]


def list_registered_models(plant: PlantContext) -> list[RegisteredModel]:
    """Return the aliases and the latest version of each model and filter group, from MLflow."""
    statuses = list_model_statuses(plant)
    with plant.open_registry() as registry:
        return [
            RegisteredModel(registry.get_model_status(status.name), status.kind.metric, status.live_score)
            for status in statuses
        ]


def find_model_details(plant: PlantContext, name: str, version: int | None = None) -> ModelDetails | None:
    """Return the details of model `name`, or None if the config has no such model.

    The selected review is that of `version`. By default it is the challenger's, or else the champion's.
    """
    if name not in plant.config.model_names:
        return None
    with plant.open_store() as store:
        status = _load_model_status(plant, store, name)
        default_review = status.challenger or status.champion
        return ModelDetails(
            status=status,
            selected_review=versions.get_review(store, name, version) if version else default_review,
            decisions=_list_applied_decisions(store, name)[::-1],
            version_scores=versions.list_version_scores(store, name),
            page_data=status.kind.load_page_data(StepContext(plant, store, name, datetime.now(UTC))),
        )


def find_model_chart(plant: PlantContext, name: str, chart_name: str, width: float) -> bytes | None:
    """Return a chart of the kind's section on the page of model `name` as SVG, or None if there is no such chart."""
    if name not in plant.config.model_names:
        return None
    with plant.open_store() as store:
        context = StepContext(plant, store, name, datetime.now(UTC))
        return plant.config.get_model_kind(name).plot_chart(context, chart_name, width)


def find_score_history(plant: PlantContext, name: str) -> ScoreHistory | None:
    """Return the score history of model `name`, or None if the config has no such model."""
    if name not in plant.config.model_names:
        return None
    with plant.open_store() as store:
        return ScoreHistory(
            metric=plant.config.get_model_kind(name).metric,
            version_scores=versions.list_version_scores(store, name),
            champion_versions=decisions.get_champion_versions(decisions.list_decisions(store, name)),
            monitoring_results=monitoring.list_monitoring_results(store, name),
        )


def list_decisions(plant: PlantContext, name: str) -> list[Decision]:
    """Return the promotions, rejections and rollbacks of model `name`, oldest first."""
    require_known_name(name, plant.config.model_names, "model")
    with plant.open_store() as store:
        return _list_applied_decisions(store, name)


def export_training_set(
    plant: PlantContext, name: str, version: int | None, oversampled: bool, file: IO[bytes]
) -> None:
    """Write the training rows of `version`, by default the latest, to `file` as CSV.

    With `oversampled`, the best sampler's synthetic rows are included even if the model was trained without them.
    """
    require_known_name(name, plant.config.models, "model")
    with plant.open_registry() as registry, plant.open_store() as store:
        fingerprint = registry.require_version(name, version).fingerprint
        training_sets.export_training_set(store, name, fingerprint, oversampled, file)


def find_mlflow_page_url(plant: PlantContext) -> str | None:
    """Return the URL of MLflow's UI for a browser, or None if the server fails its health check."""
    server_url = plant.services.get_url("mlflow").rstrip("/")
    if not _is_server_up(f"{server_url}/health"):
        return None
    return strip_credentials(os.environ.get(MLFLOW_PAGE_VARIABLE) or server_url)


def _is_server_up(health_url: str) -> bool:
    import requests

    try:
        response = requests.get(health_url, timeout=HEALTH_CHECK_TIMEOUT_SECONDS)
    except requests.ReadTimeout:
        return True  # The server accepted the connection, so it is only busy.
    except requests.RequestException:
        return False
    return response.status_code < HTTPStatus.INTERNAL_SERVER_ERROR


def _load_model_status(plant: PlantContext, store: Database, name: str) -> ModelStatus:
    alias_versions = versions.get_alias_versions(store, name)
    latest_result = monitoring.get_latest_monitoring_result(store, name)
    live_score = None
    if latest_result is not None and latest_result.version == alias_versions.champion:
        live_score = latest_result.live_score
    return ModelStatus(
        name=name,
        kind=plant.config.get_model_kind(name),
        champion=versions.get_review(store, name, alias_versions.champion),
        challenger=versions.get_review(store, name, alias_versions.challenger),
        live_score=live_score,
    )


def _list_applied_decisions(store: Database, name: str) -> list[Decision]:
    return [decision for decision in decisions.list_decisions(store, name) if decision.is_applied]
