"""MLflow's SQL stores. They are slow to import, and only the reader of a stopped server needs them."""

from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore as RegistrySqlStore
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore as TrackingSqlStore

__all__ = ["RegistrySqlStore", "TrackingSqlStore"]
