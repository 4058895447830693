"""Display names for the identifiers that the store and the JSON output use, and the markup of messages."""

import re
from collections.abc import Sequence

from markupsafe import Markup, escape

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.config import PlantConfig
from mfg_ops.enums import DagName, NotificationReason, OperatorAction, StepState
from mfg_ops.kinds.regression.metric import count_decimals
from mfg_ops.services.alerts import OpenAlert
from mfg_ops.steps.plan import NOTIFY_STEP_NAME
from mfg_ops.store.repositories.alerts import ActiveSilence
from mfg_ops.web.urls import build_url

# By the last component of a step's name. The placeholder is the table, model or filter group.
STEP_TITLES = {
    "pull": "Sync {}",
    "pull_recent": "Sync new rows of {}",
    "fill": "Impute missing values in {}",
    "train": "Train {}",
    "fit": "Train {}",
    "score": "Predict with {}",
    "score_recent": "Predict new rows with {}",
    "forecast": "Forecast {}",
    "backtest": "Backtest {}",
}
PLANT_WIDE_TITLES: dict[str, str] = {NOTIFY_STEP_NAME: "Send notifications", DagName.NIGHTLY: "Nightly run"}
STATE_LABELS: dict[str, str] = {StepState.SUCCESS: "succeeded", StepState.BLOCKED: "not run"}
EVENT_LABELS: dict[str, str] = {
    NotificationReason.RAISED: "alert raised",
    NotificationReason.ESCALATED: "alert escalated",
    NotificationReason.CAUSES_ADDED: "new causes",
    NotificationReason.RESOLVED: "alert resolved",
    OperatorAction.ACKNOWLEDGE: "acknowledged",
    OperatorAction.SILENCE: "silence set",
    OperatorAction.RECORD_REPLACEMENT: "replacement recorded",
    OperatorAction.UNDO_REPLACEMENT: "replacement undone",
}
STEP_NAME_PATTERN = re.compile(rf"\b(?:tables|models|filters)\.[\w-]+\.(?:{'|'.join(STEP_TITLES)})\b")
CODE_PATTERN = re.compile(r"`([^`]+)`")


def format_step_title(step_name: str) -> str:
    """Return the display name of a step. A name that is not a step's is returned unchanged.

    >>> format_step_title("tables.parts.pull")
    'Sync parts'
    """
    match step_name.split("."):
        case [_, resource_name, action]:
            return STEP_TITLES.get(action, "{}: {}").format(resource_name, action.replace("_", " "))
        case _:
            return PLANT_WIDE_TITLES.get(step_name, step_name)


def format_subject_title(subject: AlertSubject) -> str:
    """Return the display name of a unit, a table, a model, a step or the nightly run."""
    return format_step_title(subject.name) if subject.is_system else subject.name


def build_subject_url(config: PlantConfig, subject: AlertSubject) -> str:
    """Return the URL of the page that shows `subject`. The overview shows the runs and their steps."""
    if subject.group in config.filters:
        return build_url("filters", subject.group or "", unit=subject.name)
    if subject.name in config.model_names:
        return build_url("models", subject.name)
    if subject.name in config.tables:
        return build_url("data", subject.name)
    return build_url()


def index_by_subject[T: (OpenAlert, ActiveSilence)](items: Sequence[T]) -> dict[AlertSubject, T]:
    """Return the first of `items` for each subject."""
    return {item.subject: item for item in reversed(items)}


def format_estimate(value: float, lower: float, upper: float) -> list[str]:
    """Format a value and its interval with the decimal places that show two digits of the interval's width.

    >>> format_estimate(312.3456, 310.1, 315.27)
    ['312.3', '310.1', '315.3']
    """
    decimals = count_decimals(upper - lower, significant_digits=2) if upper > lower else count_decimals(value)
    return [f"{number:,.{decimals}f}" for number in (value, lower, upper)]


def render_message(message: str) -> Markup:
    """Escape a service's message, replace its step names by their titles, and mark its commands as code."""
    message = STEP_NAME_PATTERN.sub(lambda match: f"“{format_step_title(match[0])}”", message)
    return Markup(CODE_PATTERN.sub(r"<code>\1</code>", str(escape(message))))
