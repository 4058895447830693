"""The results of event classification."""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from mfg_ops.enums import FilterCondition
from mfg_ops.preprocessing import BoolArray, FloatArray


class EventKind(Enum):
    """A reason why readings do not show the wear of a filter, with the unit's condition and a note for the user."""

    STOP = FilterCondition.STOPPED, "the fan is off"
    SLOWDOWN = FilterCondition.STOPPED, "the signal fell, as it does when the fan is slowed or off"
    UNCONFIRMED_FALL = FilterCondition.NORMAL, "the signal has just fallen, and the cause is not known yet"
    LEAK = FilterCondition.SUSPECTED_LEAK, "the signal fell, but not to the level of a new filter"
    COLLAPSE = FilterCondition.SUSPECTED_LEAK, "the signal fell far below the level of a new filter"
    UNLOGGED_FALL = FilterCondition.SUSPECTED_LEAK, "the signal fell, and the log has no replacement"
    PREMATURE_FALL = FilterCondition.SUSPECTED_LEAK, "the signal fell long before filters are usually replaced"
    NO_LOADING = FilterCondition.SUSPECTED_LEAK, "the signal fell and has not risen since"
    ZERO = FilterCondition.SENSOR_FAULT, "the sensor reads zero"
    FROZEN = FilterCondition.SENSOR_FAULT, "the sensor's value is frozen"
    UNRESPONSIVE = FilterCondition.SENSOR_FAULT, "the signal does not follow the airflow, as if it were frozen"
    OFFSET = FilterCondition.SENSOR_FAULT, "the signal shifted by a constant"
    UNIT_CHANGE = FilterCondition.SENSOR_FAULT, "the signal changed its scale, as after a change of measurement unit"
    AIRFLOW_ZERO = FilterCondition.SENSOR_FAULT, "the airflow reads zero, but the signal shows a running fan"

    def __init__(self, condition: FilterCondition, note: str) -> None:
        self.condition = condition
        self.note = note


class Event(NamedTuple):
    """A period from the time `start` to just before `end`. `end` is infinite if the event lasts to the last reading."""

    kind: EventKind
    start: float
    end: float


class Replacement(NamedTuple):
    """The installation of a filter. It is inferred if the signal shows it and the log does not."""

    time: float
    is_inferred: bool


@dataclass(frozen=True)
class UnitEvents:
    """The classified readings of one unit.

    Attributes
    ----------
    time : ndarray of shape (n_readings,)
        The reading times.
    measured_wear : ndarray of shape (n_readings,)
        The wear of each reading. It is NaN if the reading cannot show that the limit is reached.
    wear : ndarray of shape (n_readings,)
        The wear to forecast from. It is NaN during each event, and is the residual wear for a cleanable filter.
    relative_airflow : ndarray of shape (n_readings,)
        The measured or, without an airflow reading, the estimated airflow as a fraction of the rated airflow.
    has_airflow : ndarray of shape (n_readings,)
        Whether `relative_airflow` was measured by a working sensor.
    environment : ndarray of shape (n_readings, n_covariates)
        The covariates.
    measured_limit : float
        The unit's limit on the scale of `measured_wear`.
    cake_wear : float
        The measured wear that the dust cake adds to a cleanable filter at the end of its life, or 0.
    replacements : list of Replacement
        The replacements in time order.
    cleaning_times : ndarray of shape (n_cleanings,)
        The times of the detected cleanings.
    active_event : Event or None
        The event that includes the last reading.
    flatline_duration : float
        For how long the signal has been exactly and abnormally constant, or 0.
    """

    time: FloatArray
    measured_wear: FloatArray
    wear: FloatArray
    relative_airflow: FloatArray
    has_airflow: BoolArray
    environment: FloatArray
    measured_limit: float
    cake_wear: float
    replacements: list[Replacement]
    cleaning_times: FloatArray
    active_event: Event | None
    flatline_duration: float

    @property
    def limit_wear(self) -> float:
        """The unit's limit on the scale of `wear`."""
        return (self.measured_limit - self.cake_wear) / (1 - self.cake_wear)

    @property
    def condition(self) -> FilterCondition:
        """The unit's condition at its last reading."""
        return self.active_event.kind.condition if self.active_event else FilterCondition.NORMAL
