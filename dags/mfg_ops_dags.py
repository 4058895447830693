"""The Airflow DAGs of the plant whose config file is $MFG_OPS_CONFIG."""

from mfg_ops.orchestration import build_dags

globals().update(build_dags())
