"""Validation of a config against the databases, the MLflow server and the channels that it refers to."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Self

from mfg_ops.alerts.channels import build_channels
from mfg_ops.context import PlantContext
from mfg_ops.errors import MfgOpsError, ServiceError
from mfg_ops.services.route_validation import ROUTES_KEY, check_routes
from mfg_ops.steps.sync_table import check_table
from mfg_ops.store.database import Database


@dataclass(frozen=True)
class ValidationResult:
    """The result of validating one config entry. `error` is None if it is valid, and contains no secret.

    `notes` are facts that the user should know and that are not errors, such as the unused columns.
    """

    config_key: str
    error: MfgOpsError | None
    notes: Sequence[str] = ()

    @property
    def problems(self) -> list[str]:
        """The lines of the error message, each starting with the config key that it concerns."""
        lines = str(self.error).splitlines() if self.error else []
        key_prefixes = ("tables.", "models.", self.config_key)  # A table's check also reports its models' columns.
        return [line if line.startswith(key_prefixes) else f"{self.config_key}: {line}" for line in lines]


@dataclass(frozen=True)
class ValidationReport:
    """All distinct problems. `is_config_invalid` is false if the only problems are unreachable services."""

    problems: list[str]
    is_config_invalid: bool

    @classmethod
    def from_results(cls, file_problems: Sequence[str], results: Sequence[ValidationResult]) -> Self:
        """Combine the problems that were found in the config file with the `results` of `validate_plant`."""
        problems = [*file_problems, *(problem for result in results for problem in result.problems)]
        has_config_error = any(result.error and not isinstance(result.error, ServiceError) for result in results)
        return cls(list(dict.fromkeys(problems)), bool(file_problems) or has_config_error)


def validate_plant(plant: PlantContext) -> Iterator[ValidationResult]:
    """Validate each config entry, and yield its result. If the source is unavailable, its tables are skipped."""
    config = plant.config
    source_result = _run_check(plant, "source", partial(_check_connection, plant.open_source))
    yield source_result
    store_result = _run_check(plant, "store", partial(_check_connection, plant.open_store))
    yield store_result
    if config.mlflow:
        yield _run_check(plant, "mlflow", partial(_check_registry, plant))
    valid_keys = set()
    if source_result.error is None:
        for result in _validate_source_entries(plant, is_store_available=store_result.error is None):
            yield result
            if result.error is None and store_result.error is None:
                valid_keys.add(result.config_key)
    for channel in build_channels(config):
        yield _run_check(plant, channel.config_key, channel.check_connection)
    if config.filters or config.alerts.to:
        readable_groups = [name for name in config.filters if f"filters.{name}" in valid_keys]
        yield _run_check(plant, ROUTES_KEY, partial(check_routes, plant, readable_groups))


def _validate_source_entries(plant: PlantContext, is_store_available: bool) -> Iterator[ValidationResult]:
    for name in plant.config.tables:
        yield _run_check(plant, f"tables.{name}", partial(check_table, plant, name, is_store_available))
    for name in plant.config.model_names:
        kind = plant.config.get_model_kind(name)
        yield _run_check(
            plant, f"{kind.section}.{name}", partial(kind.validate_source, plant, name, is_store_available)
        )


def _run_check(plant: PlantContext, config_key: str, check: Callable[[], Sequence[str] | None]) -> ValidationResult:
    try:
        notes = check()
    except MfgOpsError as error:
        return ValidationResult(config_key, type(error)(plant.redact_secrets(str(error))))
    return ValidationResult(config_key, None, notes or ())


def _check_connection(open_database: Callable[[], AbstractContextManager[Database]]) -> None:
    with open_database():
        pass


def _check_registry(plant: PlantContext) -> None:
    with plant.open_registry() as registry:
        registry.get_aliases("mfg-ops")  # Any model name tests the connection and the login.
