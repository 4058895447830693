"""The text of an anomaly model's reasons. The web UI imports this module, so it imports no numerical library."""

from collections.abc import Mapping
from typing import Any

from mfg_ops.lifecycle.reasons import format_pair

# The text between a sensor's name and its value, for each value of `mfg_ops.anomaly.chart.Signal`.
SIGNAL_PHRASES = {
    "level": "is",
    "change": "changed abruptly to",
    "variability": "has unusual variability at",
    "frozen": "is frozen at",
}


def format_sensor(reason: Mapping[str, Any]) -> str:
    """Describe a reason of a prediction, or a sensor of an event, with its actual and its expected value.

    >>> format_sensor({"feature": "flow", "value": 1012.34, "expected": 1003.21, "signal": "level"})
    'flow is 1012.3, expected 1003.2'
    """
    if reason["value"] is None:
        return f"{reason['feature']} deviates in the preceding rows"
    value, expected = format_pair(reason["value"], reason["expected"])
    return f"{reason['feature']} {SIGNAL_PHRASES[reason['signal']]} {value}, expected {expected}"
