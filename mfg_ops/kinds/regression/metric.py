"""The metric of regression models. This module imports only the standard library."""

import math

from mfg_ops.evaluation.metric import Metric

SIGNIFICANT_DIGITS = 3
MAX_DECIMALS = 12


def count_decimals(magnitude: float, significant_digits: int = SIGNIFICANT_DIGITS) -> int:
    """Return the number of decimal places that shows `significant_digits` of `magnitude`."""
    if not magnitude or not math.isfinite(magnitude):
        return 0
    return min(max(significant_digits - 1 - math.floor(math.log10(abs(magnitude))), 0), MAX_DECIMALS)


class TargetUnitMetric(Metric):
    """A metric in the unit of the target, whose magnitude is unknown, so it has no fixed number of decimal places."""

    def format_number(self, score: float) -> str:
        return f"{score:,.{count_decimals(score)}f}"


MAE_METRIC = TargetUnitMetric(
    name="error",
    key="mae",
    description=(
        "The error is the mean absolute difference between the predicted and the measured value, in the unit of the "
        "target. Lower is better."
    ),
    higher_is_better=False,
    is_gain_relative=True,
)
