"""The classification of the events in a unit's signal: replacements, cleanings, fan stops, leaks and sensor faults.

`EventClassifier` is the entry point. The other modules each supply one kind of evidence. Durations in this package are
multiples of `day_length`, which is 1 on a datetime axis and 1% of a typical service cycle on a numeric axis.
"""

from mfg_ops.rul.events.classifier import EventClassifier
from mfg_ops.rul.events.kinds import Event, EventKind, Replacement, UnitEvents

__all__ = ["Event", "EventClassifier", "EventKind", "Replacement", "UnitEvents"]
