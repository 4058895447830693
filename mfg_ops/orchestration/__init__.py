"""The Airflow adapter, which turns the plan into DAGs."""

from mfg_ops.orchestration.dags import build_dags

__all__ = ["build_dags"]
