"""Local Postgres, MLflow and Airflow servers, which are used when the config names no external ones."""

from mfg_ops.embedded.state_directory import StateDirectory
from mfg_ops.embedded.supervisor import EmbeddedServices, open_plant

__all__ = ["EmbeddedServices", "StateDirectory", "open_plant"]
