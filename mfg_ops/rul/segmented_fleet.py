"""The training units' readings with their service cycles, which training, review and the backtest share."""

from dataclasses import dataclass
from typing import NamedTuple

from mfg_ops.rul.cycles import ServiceCycle
from mfg_ops.rul.health_indicator import HealthIndicator
from mfg_ops.rul.readings import UnitReadings


class SegmentedUnit(NamedTuple):
    """A unit's readings, and its service cycles in time order."""

    readings: UnitReadings
    cycles: list[ServiceCycle]


@dataclass(frozen=True)
class SegmentedFleet:
    """The health indicator that was fitted to `units`, and the cycles into which it splits them."""

    indicator: HealthIndicator
    units: list[SegmentedUnit]

    @property
    def valid_cycles(self) -> list[ServiceCycle]:
        """The cycles that have at least one valid sample."""
        return [cycle for unit in self.units for cycle in unit.cycles if cycle.has_valid_samples]
