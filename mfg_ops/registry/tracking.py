"""Logging and deletion of MLflow runs."""

import json
import logging
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from math import isfinite
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import (
    Dataset,
    DatasetInput,
    InputTag,
    LoggedModel,
    LoggedModelOutput,
    Metric,
    Param,
    Run,
    RunTag,
)
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from mfg_ops.registry.entities import CandidateModel, RunReport

FINGERPRINT_TAG = "mfg_ops.fingerprint"
EXPERIMENT_PREFIX = "mfg-ops/"
RUN_NAME_FINGERPRINT_LENGTH = 8
TABLE_DECIMALS = 4

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ActiveRun:
    """An MLflow run that has started and not yet ended."""

    client: MlflowClient
    id: str
    experiment_id: str
    artifact_uri: str
    fingerprint: str

    def log_results(self, report: RunReport, candidates: Sequence[CandidateModel] = ()) -> list[str]:
        """Log `report` and `candidates`, and return the ids of the logged models in the order of `candidates`."""
        self._log_charts_and_tables(report)
        model_ids = [self._log_model(candidate) for candidate in candidates]

        metrics = _build_metrics(report.metrics)
        for candidate, model_id in zip(candidates, model_ids, strict=True):
            prefixed_metrics = {f"{candidate.method}/{key}": value for key, value in candidate.metrics.items()}
            metrics += _build_metrics(prefixed_metrics, model_id)
        params = [Param(_sanitize_key(key), str(value)) for key, value in report.params.items()]
        # MLflow's UI renders a JSON artifact as a table only if this tag lists it.
        table_artifacts = [{"path": f"{title}.json", "type": "table"} for title in report.tables]
        tags = [RunTag("mlflow.loggedArtifacts", json.dumps(table_artifacts))]
        self.client.log_batch(self.id, metrics, params, tags)

        if model_ids:
            self.client.log_outputs(self.id, [LoggedModelOutput(model_id, step=0) for model_id in model_ids])
        if report.datasets:
            inputs = [self._build_dataset_input(name, query) for name, query in report.datasets.items()]
            self.client.log_inputs(self.id, inputs)
        return model_ids

    def _log_charts_and_tables(self, report: RunReport) -> None:
        with TemporaryDirectory() as temporary_directory:
            for title, svg in report.charts.items():
                Path(temporary_directory, f"{title}.svg").write_bytes(svg)
            for title, table in report.tables.items():
                table_path = Path(temporary_directory, f"{title}.json")
                table.to_json(table_path, orient="split", index=False, double_precision=TABLE_DECIMALS)
            self._upload_directory(temporary_directory, self.artifact_uri)

    def _log_model(self, candidate: CandidateModel) -> str:
        """Save and verify `candidate`, upload it as a logged model, and return the model's id."""
        from mfg_ops.registry.pyfunc import save_model  # mlflow.pyfunc is slow to import, and only training needs it.

        logger.info("Logging the %s model to MLflow run %s", candidate.method, self.id)
        params = {key: str(value) for key, value in candidate.params.items()}
        with TemporaryDirectory() as temporary_directory:
            save_model(candidate.estimator, candidate.input_example, Path(temporary_directory), candidate.cell_formats)
            model = self.client.create_logged_model(self.experiment_id, candidate.method, self.id, params=params)
            self._upload_directory(temporary_directory, model.artifact_location)
        self.client.finalize_logged_model(model.model_id, "READY")
        return model.model_id

    def _upload_directory(self, directory: str, artifact_uri: str) -> None:
        get_artifact_repository(artifact_uri, self.client.tracking_uri).log_artifacts(directory)

    def _build_dataset_input(self, name: str, query: str) -> DatasetInput:
        source = json.dumps({"tags": {"sql": query}})
        dataset = Dataset(name, digest=self.fingerprint, source_type="code", source=source)
        return DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])


@contextmanager
def start_run(client: MlflowClient, experiment_name: str, fingerprint: str) -> Iterator[ActiveRun]:
    """Create a run. It ends as FAILED if the block raises, and otherwise as FINISHED."""
    experiment_id = _ensure_experiment(client, experiment_name)
    resource_name = experiment_name.rpartition("/")[2]
    run_name = f"{resource_name}-{fingerprint[:RUN_NAME_FINGERPRINT_LENGTH]}"
    run_info = client.create_run(experiment_id, tags={FINGERPRINT_TAG: fingerprint}, run_name=run_name).info
    try:
        yield ActiveRun(client, run_info.run_id, experiment_id, run_info.artifact_uri, fingerprint)
    except BaseException:
        with suppress(MlflowException):
            client.set_terminated(run_info.run_id, "FAILED")
        raise
    client.set_terminated(run_info.run_id)


def delete_run(client: MlflowClient, run: Run, models: Sequence[LoggedModel]) -> None:
    """Delete `run`, its logged `models` and their artifacts. MLflow's own deletion leaves the artifacts on disk."""
    artifact_uris = [*(model.artifact_location for model in models), run.info.artifact_uri]
    for artifact_uri in artifact_uris:
        get_artifact_repository(artifact_uri, client.tracking_uri).delete_artifacts()
    for model in models:
        client.delete_logged_model(model.model_id)
    client.delete_run(run.info.run_id)


def _ensure_experiment(client: MlflowClient, experiment_name: str) -> str:
    """Return the id of the experiment `mfg-ops/<experiment_name>`, after creating or restoring it if necessary."""
    full_name = EXPERIMENT_PREFIX + experiment_name
    experiment = client.get_experiment_by_name(full_name)
    if experiment is None:
        return client.create_experiment(full_name, tags={"mlflow.experimentKind": "custom_model_development"})
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    return experiment.experiment_id


def _build_metrics(values: Mapping[str, Any], model_id: str | None = None) -> list[Metric]:
    """Convert the finite entries of `values` to MLflow metrics."""
    timestamp_milliseconds = int(time.time() * 1000)
    finite_values = {_sanitize_key(key): float(value) for key, value in values.items() if isfinite(value)}
    return [
        Metric(key, value, timestamp_milliseconds, step=0, model_id=model_id) for key, value in finite_values.items()
    ]


def _sanitize_key(key: str) -> str:
    """Make `key` a valid metric or parameter name. MLflow allows little punctuation and requires a normalized path."""
    segments = re.sub(r"[^\w\-/ ]", "_", key).split("/")
    return "/".join(segment for segment in segments if segment)
