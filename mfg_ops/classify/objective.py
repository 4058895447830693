"""What a classifier's decisions optimize, in terms of class codes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mfg_ops.classify.validation import resolve_positive_code
from mfg_ops.evaluation.objective import Costs, Floors, list_thresholds
from mfg_ops.preprocessing import IntArray, normalize_label


class ClassFloor(NamedTuple):
    """The minimum of the `"recall"` or the `"precision"` of the class `code`."""

    metric: str
    code: int
    minimum: float


@dataclass(frozen=True)
class Objective:
    """The highest F1 or, with `costs`, the lowest cost, subject to `floors`.

    The F1 is that of the class `positive_code`, or the macro F1 if it is None. `default_code` is the class of a row
    that is not flagged: the other one of two classes, and the largest of more.
    """

    positive_code: int | None
    default_code: int
    costs: Costs | None = None
    floors: tuple[ClassFloor, ...] = ()

    @classmethod
    def from_parameters(
        cls,
        classes: NDArray[Any],
        y: IntArray,
        positive: object,
        costs: Mapping[str, float] | None,
        floors: Floors | None,
    ) -> Self:
        """Resolve the parameters of a `DefectClassifier`.

        An overall floor applies to the positive class or, without one, to every class. A floor on F1 sets no
        threshold, and neither does one on a class that has no row yet.
        """
        positive_code = resolve_positive_code(classes, y, positive)
        default_code = int(np.bincount(y).argmax()) if positive_code is None else 1 - positive_code
        class_floors = []
        for metric, label, minimum in list_thresholds(floors):
            if label is not None:
                codes = [code for code, name in enumerate(classes) if normalize_label(name) == normalize_label(label)]
            else:
                codes = list(range(len(classes))) if positive_code is None else [positive_code]
            if metric != "f1":
                class_floors += [ClassFloor(metric, code, minimum) for code in codes]
        return cls(positive_code, default_code, Costs.from_mapping(costs), tuple(class_floors))

    @property
    def is_plain_f1(self) -> bool:
        """Whether there are neither costs nor floors."""
        return self.costs is None and not self.floors
