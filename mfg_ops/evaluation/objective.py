"""The user's goals for a classifier: the costs of its errors, and the floors on its scores."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from mfg_ops.preprocessing import BoolArray, FloatArray, IntArray

FLOOR_METRICS = ("f1", "recall", "precision")

# A minimum for each metric: overall, or by class label.
type Floors = Mapping[str, float | Mapping[str, float]]


class Costs(NamedTuple):
    """The cost of a defect that is not flagged, and of a flagged row that is no defect."""

    false_negative: float
    false_positive: float

    @classmethod
    def from_mapping(cls, costs: Mapping[str, float] | None) -> Self | None:
        """Convert a mapping of both field names, or None. Raise ValueError unless both costs are positive."""
        if costs is None:
            return None
        if set(costs) != set(cls._fields) or not all(0 < value < np.inf for value in costs.values()):
            raise ValueError(f"costs must give a positive number for each of {cls._fields}; got {costs!r}.")
        return cls(**costs)

    def compute_row_costs(self, is_defect: BoolArray, is_flagged: BoolArray) -> FloatArray:
        """Return the cost of each row's prediction."""
        return np.where(is_defect == is_flagged, 0.0, np.where(is_defect, self.false_negative, self.false_positive))


class MetricThreshold(NamedTuple):
    """The minimum of one metric, for the class `label`, or overall if `label` is None."""

    metric: str
    label: str | None
    minimum: float


def list_thresholds(floors: Floors | None) -> list[MetricThreshold]:
    """Return one threshold for each metric and class in `floors`. Raise ValueError for an invalid entry."""
    thresholds = []
    for metric, value in (floors or {}).items():
        if metric not in FLOOR_METRICS:
            raise ValueError(f"The keys of floors must be among {FLOOR_METRICS}; got {metric!r}.")
        minimum_by_label = dict(value) if isinstance(value, Mapping) else {None: value}
        for label, minimum in minimum_by_label.items():
            if not 0 <= minimum <= 1:
                raise ValueError(f"floors[{metric!r}] must be between 0 and 1; got {minimum!r}.")
            thresholds.append(MetricThreshold(metric, label, minimum))
    return thresholds


def get_defect_class_mask(support: IntArray | FloatArray, positive_code: int | None) -> BoolArray:
    """Return which classes are defects: the positive class or, without one, all except the largest."""
    codes = np.arange(len(support))
    return codes != support.argmax() if positive_code is None else codes == positive_code
