"""The MLflow operations that the pipeline needs. MLflow's aliases are the source of truth for the version in use."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion, ModelVersionTag
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from requests import RequestException

from mfg_ops.enums import ModelAlias
from mfg_ops.errors import DataError, ServiceError, UsageError
from mfg_ops.registry.auth import register_auth_provider
from mfg_ops.registry.entities import (
    ARCHIVE_FILE_NAME,
    RegisteredModelStatus,
    RegisteredVersion,
    RunInfo,
    RunReport,
    StoppedServer,
    TrainingRun,
)
from mfg_ops.registry.reader import RegistryReader
from mfg_ops.registry.settings import client_settings
from mfg_ops.registry.tracking import EXPERIMENT_PREFIX, FINGERPRINT_TAG, delete_run, start_run

AS_OF_TAG = "mfg_ops.as_of"
VERDICT_TAG = "verdict"
CARD_FILE_NAME = "card.html"
# Without this query string, a link opens MLflow's UI for language models.
MACHINE_LEARNING_UI_QUERY = "?workflowType=machine_learning"
MAX_TEXT_LENGTH = 4_900  # MLflow limits a tag or a description to 5,000 characters.
MAX_VERSION_COUNT = 10_000
MARKDOWN_ESCAPES = str.maketrans({"<": "&lt;", "[": "&#91;", "*": "&#42;"})

logger = logging.getLogger(__name__)


class Registry:
    """A client of one MLflow server. Create it with `open_registry`. Only the methods that write need the server.

    In all methods, `name` is the name of a registered model, and `experiment_name` omits the prefix "mfg-ops/".
    """

    def __init__(self, reader: RegistryReader, get_server_url: Callable[[], str]) -> None:
        self._reader = reader
        self._get_server_url = cache(get_server_url)

    @cached_property
    def _client(self) -> MlflowClient:
        return MlflowClient(self._get_server_url(), self._get_server_url())

    @cached_property
    def _model_store(self) -> Any:
        # Before most registry requests, MlflowClient sends another to check whether the model is a prompt.
        return RegistryReader.connect_to_server(self._get_server_url()).models

    def log_report(self, experiment_name: str, fingerprint: str, report: RunReport, keep_since: datetime) -> None:
        """Log a run that has no model, after deleting the unfinished runs and those from before `keep_since`."""
        self.delete_runs(experiment_name, lambda run: not run.is_finished or run.as_of < keep_since)
        with start_run(self._client, experiment_name, fingerprint) as run:
            run.log_results(report)

    def has_finished_run(self, experiment_name: str, fingerprint: str) -> bool:
        """Return whether the experiment has a finished run with `fingerprint`."""
        filter_string = f"tags.`{FINGERPRINT_TAG}` = '{fingerprint}' AND attributes.status = 'FINISHED'"
        return bool(self._search_runs(experiment_name, filter_string))

    def delete_runs(self, experiment_name: str, should_delete: Callable[[RunInfo], bool]) -> None:
        """Delete the runs that `should_delete` selects, with their artifacts.

        A run that mfg-ops did not log, or that is the source of a model version, is never deleted.
        """
        for run in self._search_runs(experiment_name, f"tags.`{FINGERPRINT_TAG}` != ''"):
            if should_delete(_build_run_info(run)) and not self._has_model_version(run):
                logger.info("Deleting MLflow run %s of %s", run.info.run_id, experiment_name)
                delete_run(self._client, run, self._reader.list_logged_models(run))

    def register_version(self, name: str, fingerprint: str, training_run: TrainingRun) -> RegisteredVersion:
        """Log a run with all candidates, and register the first candidate as a new version."""
        selected = training_run.candidates[0]
        report = replace(
            training_run.report,
            params={**training_run.report.params, "method": selected.method, **selected.params},
            metrics={**training_run.report.metrics, **selected.metrics},
        )
        with start_run(self._client, name, fingerprint) as run:
            model_id = run.log_results(report, training_run.candidates)[0]
        with _suppress_error_code("RESOURCE_ALREADY_EXISTS"):
            self._client.create_registered_model(name)
        tags = {FINGERPRINT_TAG: fingerprint, AS_OF_TAG: training_run.as_of.isoformat()}
        model_version = self._client.create_model_version(name, f"models:/{model_id}", run.id, tags, model_id=model_id)
        logger.info("Registered version %s of %s", model_version.version, name)
        return _build_version(model_version)

    def publish_review(
        self, version: RegisteredVersion, description: str, tags: Mapping[str, Any], card_html: str
    ) -> None:
        """Set the description and the tags of `version`, and attach the model card to its run if it has one."""
        if version.run_id:
            self._client.log_text(version.run_id, card_html, CARD_FILE_NAME)
            experiment_id = self._reader.runs.get_run(version.run_id).info.experiment_id
            card_route = f"#/experiments/{experiment_id}/runs/{version.run_id}/artifacts/{CARD_FILE_NAME}"
            link = f"\n\n[Open the model card]({card_route}{MACHINE_LEARNING_UI_QUERY})"
        else:
            link = ""
        # MLflow renders the description as Markdown, and it quotes the user's column and class names.
        escaped_description = description.translate(MARKDOWN_ESCAPES)[: MAX_TEXT_LENGTH - len(link)]
        self._model_store.update_model_version(version.name, str(version.number), escaped_description + link)
        self.set_version_tags(version.name, version.number, tags)

    def set_version_tags(self, name: str, number: int, tags: Mapping[str, Any]) -> None:
        """Set the given tags of a version, and delete those whose value is None."""
        existing_tags = self._reader.models.get_model_version(name, str(number)).tags
        for key, value in tags.items():
            if value is None:
                if key in existing_tags:
                    self._model_store.delete_model_version_tag(name, str(number), key)
            elif str(value) != existing_tags.get(key):
                tag = ModelVersionTag(key, str(value)[:MAX_TEXT_LENGTH])
                self._model_store.set_model_version_tag(name, str(number), tag)

    def find_version_by_fingerprint(self, name: str, fingerprint: str) -> RegisteredVersion | None:
        """Return the version that was trained on the data, config and code that `fingerprint` identifies."""
        return self._find_latest_version(name, f"tags.`{FINGERPRINT_TAG}` = '{fingerprint}'")

    def find_version(self, name: str, number: int | None = None) -> RegisteredVersion | None:
        """Return version `number`, or the latest version if `number` is None. Return None if it does not exist."""
        if number is None:
            return self._find_latest_version(name)
        return self._find_latest_version(name, f"version_number = {number}")

    def require_version(self, name: str, number: int | None = None) -> RegisteredVersion:
        """Return the same version as `find_version`, or raise UsageError if it does not exist."""
        version = self.find_version(name, number)
        if version is not None:
            return version
        if number is None:
            raise UsageError(f"{name} has no version yet.")
        raise UsageError(f"{name} has no version {number}.")

    def list_versions(self, name: str) -> list[RegisteredVersion]:
        """Return the versions of a model, newest first."""
        return self._search_versions(name, limit=MAX_VERSION_COUNT)

    def delete_version(self, version: RegisteredVersion) -> None:
        """Delete `version` from the registry. Its run remains."""
        self._model_store.delete_model_version(version.name, str(version.number))

    def get_aliases(self, name: str) -> dict[str, int]:
        """Return the version number of each alias. The result is empty if the model is not registered."""
        # The results of a version search can omit aliases.
        with _suppress_error_code("RESOURCE_DOES_NOT_EXIST"):
            aliases = self._reader.models.get_registered_model(name).aliases
            return {alias: int(number) for alias, number in aliases.items()}
        return {}

    def set_alias(self, name: str, alias: ModelAlias, number: int | None) -> None:
        """Assign `alias` to version `number`, or delete the alias if `number` is None."""
        if number is None:
            self._model_store.delete_registered_model_alias(name, alias)
        else:
            self._model_store.set_registered_model_alias(name, alias, str(number))

    def get_run_params(self, version: RegisteredVersion) -> dict[str, str]:
        """Return the parameters of the run of `version`. The result is empty if it has no run."""
        if not version.run_id:
            return {}
        return dict(self._reader.runs.get_run(version.run_id).data.params)

    def get_model_status(self, name: str) -> RegisteredModelStatus:
        """Return the aliases of a model, and the verdict and the metrics of its latest version."""
        aliases = self.get_aliases(name)
        latest = self.find_version(name)
        metrics = {}
        if latest and latest.run_id:
            metrics = dict(self._reader.runs.get_run(latest.run_id).data.metrics)
        return RegisteredModelStatus(
            name=name,
            champion=aliases.get(ModelAlias.CHAMPION),
            challenger=aliases.get(ModelAlias.CHALLENGER),
            latest=latest.number if latest else None,
            verdict=latest.tags.get(VERDICT_TAG) if latest else None,
            metrics=metrics,
        )

    def download_archive(self, version: RegisteredVersion) -> bytes:
        """Return the model archive of `version`, which `mfg_ops.serialization.loads` reads."""
        # MLflow would resolve a models:/ URI in the process's default registry, which can be another server.
        artifact_uri = self._reader.models.get_model_version_download_uri(version.name, str(version.number))
        return self._download_archive_at(artifact_uri, version)

    def download_candidate_archives(self, version: RegisteredVersion) -> list[bytes]:
        """Return the archives of all models in the run of `version`, starting with the registered one."""
        models = self._reader.list_logged_models(self._reader.runs.get_run(version.run_id))
        return [self._download_archive_at(model.artifact_location, version) for model in models]

    def _download_archive_at(self, artifact_uri: str, version: RegisteredVersion) -> bytes:
        directory = self._reader.find_local_directory(artifact_uri)
        if directory is None:
            repository = get_artifact_repository(artifact_uri, self._get_server_url())
        else:
            repository = get_artifact_repository(directory.as_uri())
        if ARCHIVE_FILE_NAME not in {artifact.path for artifact in repository.list_artifacts()}:
            raise DataError(
                f"Version {version.number} of {version.name} is not an mfg-ops model: it has no {ARCHIVE_FILE_NAME}. "
                "Move its alias to another version in MLflow."
            )
        with TemporaryDirectory() as temporary_directory:
            return Path(repository.download_artifacts(ARCHIVE_FILE_NAME, temporary_directory)).read_bytes()

    def _search_runs(self, experiment_name: str, filter_string: str) -> list[Run]:
        experiment = self._reader.runs.get_experiment_by_name(EXPERIMENT_PREFIX + experiment_name)
        return self._reader.search_runs(experiment.experiment_id, filter_string) if experiment else []

    def _has_model_version(self, run: Run) -> bool:
        return bool(self._reader.models.search_model_versions(f"run_id = '{run.info.run_id}'", max_results=1))

    def _find_latest_version(self, name: str, *conditions: str) -> RegisteredVersion | None:
        return next(iter(self._search_versions(name, *conditions, limit=1)), None)

    def _search_versions(self, name: str, *conditions: str, limit: int) -> list[RegisteredVersion]:
        """Return up to `limit` versions that satisfy all `conditions`, in MLflow's filter syntax, newest first."""
        filter_string = " AND ".join([f"name = '{name}'", *conditions])
        model_versions = self._reader.models.search_model_versions(filter_string, limit, ["version_number DESC"])
        return [_build_version(model_version) for model_version in model_versions]


@contextmanager
def open_registry(server: str | StoppedServer) -> Iterator[Registry]:
    """Yield a client of `server`, which is a URL if it is running. A request that fails raises ServiceError."""
    register_auth_provider()
    try:
        with ExitStack() as exit_stack:

            def apply_settings(url: str) -> str:
                return exit_stack.enter_context(client_settings.apply_for_server(url))

            if isinstance(server, StoppedServer):
                apply_settings("")  # The settings that hold for any server also quiet the database's reader.
                yield Registry(RegistryReader.connect_to_database(server), lambda: apply_settings(server.start()))
            else:
                client_url = apply_settings(server)
                yield Registry(RegistryReader.connect_to_server(client_url), lambda: client_url)
    except (MlflowException, RequestException) as error:
        raise ServiceError(f"mlflow: a request failed. Check the URL and the server. {error}") from None


@contextmanager
def _suppress_error_code(error_code: str) -> Iterator[None]:
    """Suppress an MlflowException that has `error_code`."""
    try:
        yield
    except MlflowException as error:
        if error.error_code != error_code:
            raise


def _build_run_info(run: Run) -> RunInfo:
    """Summarize `run`. A run that failed before it logged its parameters uses its start time as the as-of time."""
    if "as_of" in run.data.params:
        as_of = datetime.fromisoformat(run.data.params["as_of"])
    else:
        as_of = datetime.fromtimestamp(run.info.start_time / 1000, UTC)
    return RunInfo(run.info.run_id, as_of, is_finished=run.info.status == "FINISHED")


def _build_version(model_version: ModelVersion) -> RegisteredVersion:
    tags = model_version.tags
    return RegisteredVersion(
        name=model_version.name,
        number=int(model_version.version),
        run_id=model_version.run_id or "",
        fingerprint=tags.get(FINGERPRINT_TAG, ""),
        as_of=datetime.fromisoformat(tags[AS_OF_TAG]) if AS_OF_TAG in tags else None,
        tags=tags,
    )
