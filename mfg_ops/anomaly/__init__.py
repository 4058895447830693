"""Anomaly detection without labels: control charts of the Mahalanobis distance from a baseline of normal rows."""

from mfg_ops.anomaly.detector import AnomalyDetector

__all__ = ["AnomalyDetector"]
