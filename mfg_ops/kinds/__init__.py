"""The registry of model kinds. Importing it loads no numerical library.

A built-in kind is a subpackage with an entry in `BUILTIN_KINDS`. Another distribution provides a kind through an entry
point in the group `mfg_ops.kinds`, so that every process finds it: the CLI, Airflow's workers and the MLflow loader.
"""

from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from mfg_ops.errors import DataError, UsageError, format_suggestion
from mfg_ops.lifecycle.protocols import ModelKind, Predictor

if TYPE_CHECKING:
    from mfg_ops.config import PlantConfig

__all__ = [
    "ModelKind",
    "Predictor",
    "create_predictor",
    "get_kind",
    "get_model_kind",
    "list_kinds",
    "load_predictor",
    "register_kind",
]

BUILTIN_KINDS = (
    "mfg_ops.kinds.classification:ClassificationKind",
    "mfg_ops.kinds.remaining_life:RemainingLifeKind",
    "mfg_ops.kinds.anomaly:AnomalyKind",
    "mfg_ops.kinds.regression:RegressionKind",
)
ENTRY_POINT_GROUP = "mfg_ops.kinds"

_kinds_by_name: dict[str, ModelKind[Any]] = {}


def register_kind[KindT: ModelKind[Any]](kind_class: type[KindT]) -> type[KindT]:
    """Register a `ModelKind` subclass and its archive schemas in this process. It can be used as a class decorator.

    Registering the same class again has no effect. Another class with the same `name` raises ValueError.
    """
    existing = _kinds_by_name.get(kind_class.name)
    if existing is not None:
        if type(existing) is not kind_class:
            raise ValueError(f'The model kind name "{kind_class.name}" is already used by {type(existing)}.')
        return kind_class
    if kind_class.schemas:
        from mfg_ops.serialization import register_schemas  # It imports NumPy.

        register_schemas(kind_class.schemas)
    _kinds_by_name[kind_class.name] = kind_class()
    return kind_class


def list_kinds() -> list[ModelKind[Any]]:
    """Return all built-in, installed and explicitly registered kinds."""
    _register_builtin_kinds()
    _register_installed_kinds()
    return list(_kinds_by_name.values())


def get_kind(name: str) -> ModelKind[Any]:
    """Return the kind called `name`, or raise UsageError."""
    _register_builtin_kinds()
    if name not in _kinds_by_name:
        _register_installed_kinds()
    if name not in _kinds_by_name:
        hint = format_suggestion(name, _kinds_by_name, f"The kinds are {', '.join(_kinds_by_name)}.")
        raise UsageError(f'there is no model kind "{name}". {hint}')
    return _kinds_by_name[name]


def get_model_kind(config: PlantConfig, model_name: str) -> ModelKind[Any]:
    """Return the kind of the entry `model_name` under `models` or `filters`."""
    return config.get_model_kind(model_name)


def create_predictor(estimator: Any) -> Predictor:
    """Return a predictor for a fitted `estimator` of any kind."""
    for kind in list_kinds():
        if kind.supports_estimator(estimator):
            return kind.create_predictor(estimator)
    raise DataError(f"No model kind supports the estimator {type(estimator).__name__}. Install the kind's package.")


def load_predictor(archive: bytes) -> Predictor:
    """Load a model archive of any kind and return its predictor."""
    from mfg_ops.serialization import loads

    _register_installed_kinds()  # The archive may use their schemas.
    return create_predictor(loads(archive))


@cache
def _register_builtin_kinds() -> None:
    for class_path in BUILTIN_KINDS:
        register_kind(resolve_name(class_path))


def _register_installed_kinds() -> None:
    """Register the entry points. This scans every installed distribution, so a built-in kind's lookup avoids it."""
    from importlib.metadata import entry_points

    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        register_kind(entry_point.load())
