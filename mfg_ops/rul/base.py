"""The interface of a remaining useful life (RUL) method."""

from typing import NamedTuple, Protocol

from mfg_ops.preprocessing import FloatArray
from mfg_ops.rul.cycles import ServiceCycle
from mfg_ops.rul.distribution import RULDistribution


class LifetimeCurve(NamedTuple):
    """The lifetime of a new filter at several values of one covariate, with the other covariates averaged."""

    covariate_values: FloatArray
    lifetimes: FloatArray


class RULMethod(Protocol):
    """A fitted method that forecasts the RUL of a service cycle."""

    def predict_distribution(self, cycle: ServiceCycle) -> RULDistribution:
        """Return the RUL at the last reading of `cycle`, which must have at least one valid sample."""

    def compute_lifetime_curves(self) -> list[LifetimeCurve]:
        """Return one curve per covariate, or an empty list if the method does not use covariates."""
