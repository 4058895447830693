"""Alerts, and the actions that operators take on their subjects."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from psycopg2.sql import Composable

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.enums import NotificationReason, OperatorAction, Severity
from mfg_ops.store.database import Database, compose

DEFAULT_EVENT_LIMIT = 1_000
# An ORDER BY list that sorts the most urgent alert first.
URGENCY_ORDER = compose(
    'array_position({severities}, severity) DESC, days_left NULLS FIRST, raised_at, "group", unit',
    severities=list(Severity),
)
# The end of the latest silence on an alert's subject. Only the latest applies, so a new one can shorten a silence.
SILENCED_UNTIL = compose(
    """(SELECT silenced_until FROM operator_actions AS actions
        WHERE actions."group" = alerts."group" AND actions.unit = alerts.unit AND action = {silence}
        ORDER BY actions.id DESC LIMIT 1)""",
    silence=OperatorAction.SILENCE,
)


@dataclass(frozen=True)
class Alert:
    """An open alert. At most one is open for each subject and kind."""

    id: int
    subject: AlertSubject
    kind: str  # An `AlertKind`, or a value that a model kind defines.
    severity: Severity
    max_severity: Severity  # The highest severity since the alert was raised.
    text: str
    causes: list[str]
    raised_at: datetime
    observed_at: datetime | None  # The time of the unit's last reading or replacement when the alert was raised.
    acknowledged_at: datetime | None
    silenced_until: datetime | None
    last_notified_at: datetime  # The creation time of the latest notification.
    delivery_ids: list[str]  # The ids of the channels and recipients that have received that notification.

    def is_silenced(self, now: datetime) -> bool:
        """Return whether the subject has a silence that ends after `now`."""
        return self.silenced_until is not None and self.silenced_until > now


@dataclass(frozen=True)
class AlertState:
    """The fields that can change while an alert is open. `days_left` orders alerts of equal severity."""

    severity: Severity
    max_severity: Severity
    text: str
    causes: list[str]
    days_left: float | None


@dataclass(frozen=True)
class AlertEvent:
    """A row of the view `alert_history`.

    A notification has a `kind` and a `severity`. An operator action has neither, and names the operator in `by`.
    """

    at: datetime
    group: str
    unit: str
    kind: str | None
    event: str
    severity: str | None
    by: str | None
    text: str


@dataclass(frozen=True)
class ActiveSilence:
    """A silence that `actor` set at `created_at`, and that ends at `until`."""

    subject: AlertSubject
    actor: str
    reason: str
    created_at: datetime
    until: datetime


def lock_alerts(store: Database) -> None:
    """Block other writers of alerts and notifications until the transaction ends."""
    store.execute("LOCK alerts IN SHARE ROW EXCLUSIVE MODE")


def list_open_alerts(store: Database, lock: bool = False) -> list[Alert]:
    """Return the open alerts, most urgent first. With `lock`, block other writers until the transaction ends."""
    if lock:
        lock_alerts(store)
    return _list_alerts(store, compose("resolved_at IS NULL"))


def list_resolved_alerts(store: Database, alert_ids: Sequence[int]) -> list[Alert]:
    """Return the resolved alerts among `alert_ids`, as they would be if they were reopened."""
    condition = compose("resolved_at IS NOT NULL AND alerts.id = ANY({ids}::bigint[])", ids=list(alert_ids))
    return _list_alerts(store, condition)


def _list_alerts(store: Database, condition: Composable) -> list[Alert]:
    rows = store.fetch_all(
        """SELECT alerts.id, "group", unit, kind, severity, max_severity, text, causes, raised_at, observed_at,
                  acknowledged_at, {silenced_until} AS silenced_until, latest.created_at AS last_notified_at,
                  ARRAY(SELECT delivery_id FROM deliveries WHERE notification_id = latest.id) AS delivery_ids
           FROM alerts, LATERAL (
               SELECT id, created_at FROM notifications WHERE alert_id = alerts.id ORDER BY id DESC LIMIT 1
           ) AS latest
           WHERE {condition} ORDER BY {order}""",
        condition=condition,
        silenced_until=SILENCED_UNTIL,
        order=URGENCY_ORDER,
    )
    return [_build_alert(row) for row in rows]


def create_alert(
    store: Database, subject: AlertSubject, kind: str, state: AlertState, now: datetime, observed_at: datetime | None
) -> int:
    """Insert an open alert and return its id. The caller must add its first notification in the same transaction."""
    return store.fetch_value(
        """INSERT INTO alerts
               ("group", unit, kind, severity, max_severity, text, causes, days_left, raised_at, observed_at)
           VALUES ({group}, {unit}, {kind}, {severity}, {max_severity}, {text}, {causes}, {days_left}, {now},
                   {observed_at})
           RETURNING id""",
        kind=kind,
        now=now,
        observed_at=observed_at,
        **subject.to_columns(),
        **vars(state),
    )


def update_alert(store: Database, alert_id: int, state: AlertState, clear_acknowledgment: bool) -> None:
    """Overwrite the state of an open alert."""
    store.execute(
        """UPDATE alerts
           SET severity = {severity}, max_severity = {max_severity}, text = {text}, causes = {causes},
               days_left = {days_left},
               acknowledged_at = CASE WHEN NOT {clear_acknowledgment} THEN acknowledged_at END
           WHERE id = {alert_id}""",
        alert_id=alert_id,
        clear_acknowledgment=clear_acknowledgment,
        **vars(state),
    )


def resolve_alert(store: Database, alert_id: int, text: str, now: datetime) -> None:
    """Resolve an alert. A non-empty `text` replaces its text."""
    store.execute(
        "UPDATE alerts SET resolved_at = {now}, text = coalesce(nullif({text}, ''), text) WHERE id = {alert_id}",
        alert_id=alert_id,
        text=text,
        now=now,
    )


def reopen_alert(store: Database, alert_id: int) -> None:
    """Reopen a resolved alert with its acknowledgment, and with its last text before the resolution."""
    store.execute(
        """UPDATE alerts SET resolved_at = NULL, text = (
               SELECT text FROM notifications WHERE alert_id = alerts.id AND reason <> {resolved}
               ORDER BY id DESC LIMIT 1
           ) WHERE id = {alert_id}""",
        alert_id=alert_id,
        resolved=NotificationReason.RESOLVED,
    )


def record_operator_action(
    store: Database,
    subject: AlertSubject,
    now: datetime,
    action: OperatorAction,
    actor: str,
    reason: str,
    until: datetime | None = None,
) -> None:
    """Log an action on `subject`. An acknowledgment also marks its open alerts. `until` is the end of a silence."""
    with store.open_transaction():
        store.execute(
            """INSERT INTO operator_actions ("group", unit, created_at, action, silenced_until, actor, reason)
               VALUES ({group}, {unit}, {now}, {action}, {until}, {actor}, {reason})""",
            now=now,
            action=action,
            until=until,
            actor=actor,
            reason=reason.replace("\0", ""),  # Postgres text cannot contain NUL.
            **subject.to_columns(),
        )
        if action == OperatorAction.ACKNOWLEDGE:
            store.execute(
                """UPDATE alerts SET acknowledged_at = {now}
                   WHERE "group" = {group} AND unit = {unit} AND resolved_at IS NULL""",
                now=now,
                **subject.to_columns(),
            )


def list_active_silences(store: Database, now: datetime) -> list[ActiveSilence]:
    """Return each subject's latest silence if it ends after `now`, in ascending order of the end time."""
    rows = store.fetch_all(
        """SELECT * FROM (
               SELECT DISTINCT ON ("group", unit) "group", unit, actor, reason, created_at, silenced_until
               FROM operator_actions WHERE action = {silence} ORDER BY "group", unit, id DESC
           ) AS latest WHERE silenced_until > greatest({now}, created_at) ORDER BY silenced_until, "group", unit""",
        silence=OperatorAction.SILENCE,
        now=now,
    )
    return [ActiveSilence(AlertSubject.from_columns(group, unit), *values) for group, unit, *values in rows]


def list_silenced_subjects(store: Database) -> set[AlertSubject]:
    """Return the subjects that have an active or an expired silence."""
    rows = store.fetch_all(
        'SELECT DISTINCT "group", unit FROM operator_actions WHERE action = {silence}', silence=OperatorAction.SILENCE
    )
    return {AlertSubject.from_columns(*row) for row in rows}


def list_alert_events(
    store: Database,
    unit: str | None = None,
    group: str | None = None,
    limit: int = DEFAULT_EVENT_LIMIT,
    timezone: str = "UTC",
) -> list[AlertEvent]:
    """Return notifications and operator actions, newest first. `unit` and `group` filter them unless None.

    The end date in the text of a silence is in `timezone`.
    """
    with store.open_transaction():
        store.execute("SET LOCAL timezone = {timezone}", timezone=timezone)
        rows = store.fetch_all(
            """SELECT at, "group", unit, kind, event, severity, by, text FROM alert_history
               WHERE ({unit} IS NULL OR unit = {unit}) AND ({group} IS NULL OR "group" = {group})
               ORDER BY at DESC, by IS NULL, id DESC LIMIT {limit}""",
            unit=unit,
            group=group,
            limit=limit,
        )
    return [AlertEvent(**row._asdict() | {"at": row.at.astimezone(UTC)}) for row in rows]


def _build_alert(row: Any) -> Alert:
    values = row._asdict()
    values["subject"] = AlertSubject.from_columns(values.pop("group"), values.pop("unit"))
    values["severity"] = Severity(row.severity)
    values["max_severity"] = Severity(row.max_severity)
    return Alert(**values)
