"""Enumerations of the states and categories that the store, MLflow and the JSON output share.

The values are persisted and documented, so changing one needs a migration. The module imports only the standard
library.
"""

from enum import StrEnum


class DagName(StrEnum):
    """The pipelines."""

    NIGHTLY = "night"
    MONITORING = "watch"
    SCORING = "score"


class RunState(StrEnum):
    """The state of a pipeline run."""

    RUNNING = "running"
    SUCCESS = "success"
    FAILED = "failed"


class StepState(StrEnum):
    """The state of one step in a run. A blocked step did not start because an upstream step did not succeed."""

    WAITING = "waiting"
    RUNNING = "running"
    SUCCESS = "success"
    FAILED = "failed"
    BLOCKED = "blocked"


class Severity(StrEnum):
    """The severity of an alert, in ascending order. Compare `rank`, because the members compare as strings."""

    INFO = "info"
    WARNING = "warning"
    CRITICAL = "critical"

    @property
    def rank(self) -> int:
        """The position in ascending order of severity, starting at 0."""
        return list(Severity).index(self)


class AlertKind(StrEnum):
    """The condition that an alert reports."""

    FILTER_LIFE = "filter_life"
    STALE_SENSOR = "quiet_sensor"
    STUCK_SENSOR = "stuck_sensor"
    FAILED_STEP = "failed_step"
    MISSING_NIGHTLY_RUN = "missing_night"
    VOLUME_ANOMALY = "odd_pull"
    INVALID_TIME = "invalid_time"
    REVIEW = "review"
    BLOCKED_CHAMPION = "blocked_champion"
    INCOMPATIBLE_CHAMPION = "incompatible_champion"
    DRIFT = "drift"
    LIVE_SCORE = "live_score"
    FAILED_CHAMPION = "failed_champion"
    UNKNOWN_LABEL = "unknown_label"
    SUSPECTED_LEAK = "suspected_leak"
    SENSOR_FAULT = "sensor_fault"
    OUT_OF_SPEC = "out_of_spec"
    ANOMALY = "anomaly"
    DEFECT_RATE = "defect_rate"
    ORDER_DUE = "order_due"


class NotificationReason(StrEnum):
    """The reason that a notification was added to the outbox. `alert_history.event` shows the value."""

    RAISED = "raised"
    ESCALATED = "escalated"
    CAUSES_ADDED = "spread"
    REMINDER = "reminder"
    SILENCE_ENDED = "silence ended"
    RESOLVED = "resolved"


class OperatorAction(StrEnum):
    """An operator's action on an alert subject. `alert_history.event` shows the value."""

    ACKNOWLEDGE = "ack"
    SILENCE = "silence"
    RECORD_REPLACEMENT = "replaced"
    UNDO_REPLACEMENT = "taken back"
    RETIRE_UNIT = "retired"
    MERGE_UNIT = "merged"
    REINSTATE_UNIT = "reinstated"


class Verdict(StrEnum):
    """The result of evaluating a model version against the champion."""

    BETTER = "better"
    INCONCLUSIVE = "too little evidence"
    NOT_BETTER = "not better"
    WORSE = "worse"


class DecisionAction(StrEnum):
    """A change to a model's aliases."""

    PROMOTE = "promote"
    REJECT = "reject"
    ROLLBACK = "rollback"


class ModelAlias(StrEnum):
    """The MLflow aliases that mfg-ops manages."""

    CHAMPION = "champion"
    CHALLENGER = "challenger"


class PredictionStatus(StrEnum):
    """Whether a model produced a prediction for a row, or why it abstained."""

    OK = "ok"
    INSUFFICIENT_DATA = "insufficient_data"
    OUT_OF_RANGE = "out_of_range"


class FilterState(StrEnum):
    """The urgency of a filter's replacement, derived from its remaining useful life."""

    OK = "ok"
    WARNING = "warning"
    CRITICAL = "critical"
    UNKNOWN = "unknown"


class FilterCondition(StrEnum):
    """The state of a unit's filter, fan and sensor, as its signal shows it."""

    NORMAL = "normal"
    STOPPED = "stopped"
    SUSPECTED_LEAK = "suspected_leak"
    SENSOR_FAULT = "sensor_fault"


class DecimalMark(StrEnum):
    """The character before the fraction of a number in a file."""

    POINT = "point"
    COMMA = "comma"


class DateOrder(StrEnum):
    """The first component of a numeric date in a file."""

    DAY_FIRST = "day-first"
    MONTH_FIRST = "month-first"
    YEAR_FIRST = "year-first"


class Quoting(StrEnum):
    """Whether double quotes in a delimited file enclose fields, or are ordinary characters."""

    STANDARD = "standard"
    NONE = "none"
