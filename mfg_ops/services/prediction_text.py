"""The text of a prediction's fields in the CLI's table and on the Predictions page."""

from typing import Any

from mfg_ops.enums import PredictionStatus
from mfg_ops.lifecycle.protocols import ModelKind
from mfg_ops.lifecycle.reasons import count_significant_digits, format_number, format_value
from mfg_ops.services.predictions import PredictionRecord

ABSTENTION_TEXTS: dict[str, str] = {
    PredictionStatus.INSUFFICIENT_DATA: "too few measurements",
    PredictionStatus.OUT_OF_RANGE: "measurement out of range",
}
MIN_SHOWN_PROBABILITY = 0.01
MINOR_CONTRIBUTION_RATIO = 0.2  # to the contribution of the first reason
MINOR_REASON_SUFFIX = ", minor effect"


def format_result(record: PredictionRecord) -> str:
    """Return whether the row is flagged, or why it has no prediction."""
    if record["status"] != PredictionStatus.OK:
        return ABSTENTION_TEXTS.get(record["status"], record["status"])
    return "flagged" if record["flagged"] else "not flagged"


def format_prediction(record: PredictionRecord) -> str | None:
    """Return the predicted class, or the predicted number with its interval."""
    prediction = record["prediction"]
    if prediction is None or isinstance(prediction, str):
        return prediction
    lower = record["lower"]
    upper = record["upper"]
    if lower is None or upper is None:
        return format_number(prediction)
    digit_count = count_significant_digits(lower, upper)
    interval = f"{format_number(lower, digit_count)} to {format_number(upper, digit_count)}"
    return f"{format_number(prediction, digit_count)} ({interval})"


def format_probability(probability: float | None) -> str | None:
    """Return a percentage that is never rounded to 0% or 100%.

    >>> [format_probability(probability) for probability in (0.001, 0.847, 0.999)]
    ['<1%', '85%', '>99%']
    """
    if probability is None:
        return None
    if probability < MIN_SHOWN_PROBABILITY:
        return f"<{MIN_SHOWN_PROBABILITY:.0%}"
    if probability > 1 - MIN_SHOWN_PROBABILITY:
        return f">{1 - MIN_SHOWN_PROBABILITY:.0%}"
    return f"{probability:.0%}"


def format_actual(record: PredictionRecord) -> str | None:
    """Return the row's value in the target column, or None if it has none yet."""
    return None if record["actual"] is None else format_value(record["actual"])


def format_reasons(record: PredictionRecord, kind: ModelKind[Any]) -> list[str]:
    """Return the text of each reason. One that contributes much less than the first ends in `MINOR_REASON_SUFFIX`."""
    reasons = record["reasons"]
    contributions = [abs(reason.get("contribution") or 0) if isinstance(reason, dict) else 0 for reason in reasons]
    return [
        kind.format_reason(reason) + (MINOR_REASON_SUFFIX if size < MINOR_CONTRIBUTION_RATIO * contributions[0] else "")
        for reason, size in zip(reasons, contributions, strict=True)
    ]
