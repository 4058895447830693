"""The texts that both the command line and the web UI show for a service's result."""

from typing import TYPE_CHECKING

from mfg_ops.enums import DagName, DecisionAction

if TYPE_CHECKING:
    from mfg_ops.config import PlantConfig
    from mfg_ops.services.alerts import Acknowledgment, OpenAlert, Silence
    from mfg_ops.services.promotion import DecisionResult
    from mfg_ops.services.replacements import ReplacementResult

RUN_TITLES = {DagName.NIGHTLY: "nightly run", DagName.MONITORING: "monitoring run", DagName.SCORING: "scoring run"}
DECISION_OUTCOMES = {
    DecisionAction.PROMOTE: "is now the champion",
    DecisionAction.REJECT: "is rejected",
    DecisionAction.ROLLBACK: "is the champion again",
}


def format_decision(result: DecisionResult) -> str:
    """Describe the outcome of a promotion, a rejection or a rollback."""
    outcome = DECISION_OUTCOMES[result.action] if result.is_recorded else "is already the champion"
    sentences = [f"Version {result.version} of {result.model_name} {outcome}."]
    if result.pauses_auto_promotion:
        sentences.append("Automatic promotion is paused until someone promotes a version.")
    if result.rescoring_error:
        sentences.append(f"Updating its predictions failed, and the next run retries it: {result.rescoring_error}")
    return " ".join(sentences)


def format_alert_state(alert: OpenAlert, config: PlantConfig) -> str:
    """Return whether an alert is silenced, acknowledged or sent, in that order of precedence."""
    if alert.silenced_until:
        return f"silenced until {config.format_local_time(alert.silenced_until)}"
    if alert.acknowledged_at:
        return "acknowledged"
    return "notification sent" if alert.is_delivered else "no notification sent"


def format_acknowledgment(result: Acknowledgment, subject_title: str | None = None) -> str:
    """Confirm that a subject's alerts are acknowledged. `subject_title` replaces the subject's name."""
    title = subject_title or result.subject.name
    return f"{title} is acknowledged. You will be notified again only if it escalates or is resolved."


def format_silence(result: Silence, config: PlantConfig, subject_title: str | None = None) -> str:
    """Confirm the start or the end of a silence. `subject_title` replaces the subject's name."""
    title = subject_title or result.subject.name
    if result.until is None:
        return f"{title} is no longer silenced."
    return f"{title} is silenced until {config.format_local_time(result.until)}."


def format_replacement(result: ReplacementResult, config: PlantConfig) -> str:
    """Confirm that a replacement is recorded or removed, and state the unit's new forecast."""
    from mfg_ops.kinds.remaining_life.alert_checks import format_days_left  # This imports the config and the store.

    replacement = f"The replacement of {result.subject.name} at {config.format_local_time(result.time)}"
    if result.is_duplicate:
        return f"{replacement} was already recorded."
    confirmation = f"{replacement} is {'removed' if result.is_undone else 'recorded'}."
    if result.forecast is None:
        return confirmation
    if result.forecast.rul_days is None:
        return f"{confirmation} The forecast needs more readings."
    return f"{confirmation} The filter now has {format_days_left(result.forecast)} days left."
