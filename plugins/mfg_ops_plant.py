"""Registers the web UI from Airflow's plugins directory. An installed mfg-ops registers it through an entry point."""

from mfg_ops.web import PlantPlugin

__all__ = ["PlantPlugin"]
