"""The reference method, `method="paper"`: a wear rate for each discrete environment, summed by a bootstrap."""

from mfg_ops.rul.environment_bootstrap.method import EnvironmentBootstrapMethod

__all__ = ["EnvironmentBootstrapMethod"]
