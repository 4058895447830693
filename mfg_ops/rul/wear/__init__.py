"""The default method, `method="wear"`: a filter's remaining load capacity divided by a simulated future load rate."""

from mfg_ops.rul.wear.method import WearMethod

__all__ = ["WearMethod"]
