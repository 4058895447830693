"""The objects that are written to and read from MLflow. This module does not import MLflow."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

# The name of the model archive among a logged model's artifacts.
ARCHIVE_FILE_NAME = "model.npz"


@dataclass(frozen=True)
class StoppedServer:
    """An embedded server that is not running. Its start takes seconds, so only a write calls `start`."""

    database_url: str = field(repr=False)
    artifact_directory: Path
    start: Callable[[], str]  # Returns the server's URL.


@dataclass(frozen=True)
class RunReport:
    """The contents of one MLflow run, apart from its models."""

    params: Mapping[str, Any]
    metrics: Mapping[str, float] = field(default_factory=dict)
    tables: Mapping[str, Any] = field(default_factory=dict)  # DataFrames, by title.
    charts: Mapping[str, bytes] = field(default_factory=dict)  # SVG documents, by title.
    datasets: Mapping[str, str] = field(default_factory=dict)  # The SQL query that reads each data set from the store.


@dataclass(frozen=True)
class CellFormats:
    """The units and the lower-case sentinel words with which a served model reads text in its numeric columns."""

    units: dict[str, str] = field(default_factory=dict)
    sentinels: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class CandidateModel:
    """A fitted estimator with its parameters and metrics.

    `input_example` is a small DataFrame, which verifies that the saved model predicts the same as `estimator`.
    """

    method: str
    estimator: Any
    input_example: Any
    params: Mapping[str, Any]
    metrics: Mapping[str, float]
    cell_formats: CellFormats = field(default_factory=CellFormats)


@dataclass(frozen=True)
class TrainingRun:
    """The result of a training. All candidates are logged, and the first one is registered."""

    candidates: Sequence[CandidateModel]
    report: RunReport
    as_of: datetime


@dataclass(frozen=True)
class RunInfo:
    """The attributes of a logged MLflow run that its retention depends on."""

    id: str
    as_of: datetime
    is_finished: bool


@dataclass(frozen=True)
class RegisteredVersion:
    """A version of a registered model. One that mfg-ops did not register has no `fingerprint` and no `as_of`."""

    name: str
    number: int
    run_id: str  # Empty if the version has no run.
    fingerprint: str
    as_of: datetime | None
    tags: Mapping[str, str]


@dataclass(frozen=True)
class RegisteredModelStatus:
    """The aliases of a registered model, and the verdict and the metrics of its latest version."""

    name: str
    champion: int | None
    challenger: int | None
    latest: int | None
    verdict: str | None
    metrics: dict[str, float]
