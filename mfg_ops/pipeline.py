"""The definition of a pipeline step, its input and output, and the fingerprints that make steps idempotent.

Parsing a DAG imports this module, so it must not import pandas, scikit-learn, MLflow or torch.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from mfg_ops import __version__
from mfg_ops.enums import Severity

if TYPE_CHECKING:
    from mfg_ops.config import PlantConfig
    from mfg_ops.context import PlantContext
    from mfg_ops.store.database import Database
    from mfg_ops.store.repositories.runs import Run

SEED = 0
DIGEST_LENGTH = 32

DEFAULT_TIMEOUT = timedelta(minutes=30)
TRAINING_TIMEOUT = timedelta(hours=2)

# Among the steps that are ready, a higher priority starts first. The syncs have the highest, so that all of them read
# the source at about the same time. Long steps and long chains of steps follow. Imputation is last, because no other
# step needs its result, and it can use the cores that have become idle.
SYNC_PRIORITY = 5
TRAINING_PRIORITY = 4
FIT_PRIORITY = 3
DEFAULT_PRIORITY = 2
BACKTEST_PRIORITY = 1
IMPUTATION_PRIORITY = 0

TABLES_SECTION = "tables"
SYNC_ACTION = "pull"
RECENT_SYNC_ACTION = "pull_recent"
PARTITION_COUNT_METRIC = "parts"


def format_step_name(section: str, resource_name: str, action: str) -> str:
    """Return the name of a step, such as "tables.parts.pull". Empty components are omitted."""
    return ".".join(component for component in (section, resource_name, action) if component)


@dataclass(frozen=True)
class Step:
    """One task of a run, with its dependencies and its scheduling settings.

    Attributes
    ----------
    section : str
        The config section of the resource: "tables", "models" or "filters". It is empty for a plant-wide step.
    resource_name : str
        The name of the table, model or filter group. It is empty for a plant-wide step.
    action : str
        The last component of the step's name, such as "train".
    callable : str
        The step's function as "module:function". It takes a `StepContext` and returns a `StepOutput`. The module is
        imported only by the process that executes the step.
    requires_success_of : tuple of str
        The names of the steps that must have succeeded. Otherwise this step is blocked.
    runs_after : tuple of str
        The names of the steps that must have ended. Their failure does not block this step.
    timeout : timedelta
        The execution timeout under Airflow.
    priority : int
        Among the steps that are ready, a higher priority starts first.
    failure_severity : Severity
        The severity of the `failed_step` alert for this step.
    partition_callable : str or None
        A "module:function" that takes a `StepContext` and a `slice`, and does that partition of the step's work.
        Airflow calls it in parallel mapped tasks before the step, which must then do whatever remains. The first step
        of `runs_after` reports the number of partitions as the metric `PARTITION_COUNT_METRIC`.
    """

    section: str
    resource_name: str
    action: str
    callable: str
    requires_success_of: tuple[str, ...] = ()
    runs_after: tuple[str, ...] = ()
    timeout: timedelta = DEFAULT_TIMEOUT
    priority: int = DEFAULT_PRIORITY
    failure_severity: Severity = Severity.WARNING
    partition_callable: str | None = None

    @property
    def name(self) -> str:
        """The step's Airflow task id, which also names its lock, its stored result and its alert."""
        return format_step_name(self.section, self.resource_name, self.action)

    @property
    def module_name(self) -> str:
        """The module that defines `callable`."""
        return self.callable.partition(":")[0]

    @property
    def upstream_names(self) -> tuple[str, ...]:
        """The names of all steps that must end before this step starts."""
        return (*self.requires_success_of, *self.runs_after)


@dataclass(frozen=True)
class StepContext:
    """The input of a step: the table, model or filter group called `name`, at the logical time `as_of`.

    `run` is None when a command or the web UI calls the step's function outside a run.
    """

    plant: PlantContext
    store: Database
    name: str
    as_of: datetime
    run: Run | None = None

    @property
    def config(self) -> PlantConfig:
        """The plant's config."""
        return self.plant.config

    @property
    def retention_cutoff(self) -> datetime:
        """The time before which history may be deleted: `as_of` minus the config's `keep_days`."""
        return self.as_of - timedelta(days=self.config.keep_days)


@dataclass(frozen=True)
class StepOutput:
    """The result of a successful step: a one-line summary, and JSON-serializable metrics that are stored with it."""

    message: str
    metrics: Mapping[str, Any] = field(default_factory=dict)


def compute_digest(*values: Any) -> str:
    """Return a hexadecimal digest of the JSON form of `values` that is stable across processes and versions."""
    serialized_values = json.dumps(values, sort_keys=True, default=str)
    return hashlib.sha256(serialized_values.encode()).hexdigest()[:DIGEST_LENGTH]


def compute_fingerprint(*inputs: Any) -> str:
    """Return a digest of a step's data and config `inputs`, the package version and `SEED`.

    A step skips its work if its stored result has the same fingerprint.
    """
    return compute_digest(__version__, SEED, *inputs)


def get_provenance(context: StepContext) -> dict[str, object]:
    """Return the MLflow parameters that record the as-of time, the seed and the package version of a result."""
    return {"as_of": context.as_of.isoformat(), "seed": SEED, "mfg_ops_version": __version__}
