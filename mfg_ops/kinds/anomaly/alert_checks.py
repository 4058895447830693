"""The `anomaly` alert, which is raised once for each event."""

from datetime import timedelta

import pandas as pd

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.alerts.rules import CheckResult
from mfg_ops.alerts.state import update_alerts
from mfg_ops.anomaly.events import MIN_EXCESS_SCORE, AnomalyEvent
from mfg_ops.enums import AlertKind, Severity
from mfg_ops.kinds.anomaly.events import ScoreHistory, load_score_history
from mfg_ops.lifecycle.champion import LoadedChampion
from mfg_ops.pipeline import StepContext
from mfg_ops.preprocessing import get_membership_mask
from mfg_ops.store.repositories.anomaly_history import list_previously_flagged_keys

EARLIER_ROW_COUNT = 5_000  # Events are searched among the scored rows and this many rows before them.
MAX_SCORED_ROW_COUNT = 200_000
MAX_SENSORS_IN_ALERT = 3
# An event can begin and end between two runs. It is reported unless it is older than this, relative to the newest
# row, so that loading a table's history sends no flood of alerts.
MAX_FINISHED_EVENT_AGE = timedelta(days=7)
MAX_FINISHED_EVENTS = 3


def check_events(context: StepContext, champion: LoadedChampion, scored: pd.DataFrame) -> list[CheckResult]:
    """Return the check of the model's alert after `scored` was stored.

    A new event replaces the alert of finished ones. While an earlier event is ongoing, which can only be in another
    mode, a new event is added to its alert as a cause. The alert of a finished event is resolved by the next rows.
    """
    if scored.empty:
        return []
    history = load_score_history(context, min(len(scored), MAX_SCORED_ROW_COUNT) + EARLIER_ROW_COUNT)
    new_events = _select_new_events(context, history, scored)
    ongoing_events = [event for event in history.events if event.is_ongoing]
    finished_events = [event for event in new_events if not event.is_ongoing][-MAX_FINISHED_EVENTS:]
    subject = AlertSubject.for_system(context.name)

    def create_result(events: list[AnomalyEvent]) -> CheckResult:
        text = " ".join(_format_event(context, champion, history, event) for event in reversed(events))
        if any(event.is_ongoing for event in events):
            text += f" If this is the new normal, set models.{context.name}.baseline.start to its beginning."
        causes = frozenset(str(event.first_row) for event in events if event in new_events)
        return CheckResult(subject, AlertKind.ANOMALY, Severity.WARNING, text, causes)

    if any(event not in new_events for event in ongoing_events):
        return [create_result([event for event in history.events if event in ongoing_events + finished_events])]
    resolution = CheckResult(subject, AlertKind.ANOMALY, None, "The anomaly has ended.")
    results = [create_result([event]) for event in finished_events]
    if ongoing_events:
        results.append(create_result(ongoing_events))
    # One call of `update_alerts` can replace an alert only once.
    for result in results[:-1]:
        update_alerts(context.store, [resolution, result], context.as_of)
    return [resolution, *results[-1:]]


def _select_new_events(context: StepContext, history: ScoreHistory, scored: pd.DataFrame) -> list[AnomalyEvent]:
    """Return the ongoing or recent events that no earlier run has found, with this champion or with another."""
    times = history.predictions["time"]
    is_old = times < times.max() - MAX_FINISHED_EVENT_AGE
    events = [event for event in history.events if event.is_ongoing or not is_old[event.last_row]]
    flagged_keys = history.predictions.index[history.predictions["flagged"]]
    rescored_keys = list_previously_flagged_keys(context.store, context.name, flagged_keys.intersection(scored.index))
    is_known = ~get_membership_mask(flagged_keys, scored.index) | get_membership_mask(flagged_keys, rescored_keys)
    known_excess_scores = history.predictions.loc[flagged_keys[is_known], "prediction"] - 1
    return [
        event
        for event in events
        if known_excess_scores.reindex(history.get_event_rows(event).index).sum() < MIN_EXCESS_SCORE
    ]


def _format_event(context: StepContext, champion: LoadedChampion, history: ScoreHistory, event: AnomalyEvent) -> str:
    facts = history.describe_event(event, context.config)
    detector = champion.estimator
    subject = "Anomaly"
    if detector.mode is not None:
        subject += f' in {detector.mode} "{facts["mode"]}"'
        if facts["mode"] not in detector.baselines_:
            subject += ", which has no baseline yet,"
    if event.is_ongoing:
        period = f"since {facts['start']}"
    elif event.row_count == 1:
        period = f"at {facts['start']}"
    else:
        period = f"from {facts['start']} to {facts['end']}"
    sensors = "; ".join(sensor["text"] for sensor in facts["sensors"][:MAX_SENSORS_IN_ALERT])
    return f"{subject} {period}: {sensors}."
