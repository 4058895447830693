"""The state that detects a repeated or a stale form submission of the web UI."""

from collections.abc import Sequence
from datetime import timedelta

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.enums import NotificationReason
from mfg_ops.store.database import Database

RESULT_LIFETIME = timedelta(minutes=5)


def find_submission_message(store: Database, digest: str) -> str | None:
    """Return the message of the submission `digest`, or None unless it succeeded within `RESULT_LIFETIME`."""
    store.execute("DELETE FROM form_submissions WHERE created_at < now() - {lifetime}", lifetime=RESULT_LIFETIME)
    return store.fetch_value("SELECT message FROM form_submissions WHERE digest = {digest}", digest=digest)


def save_submission_message(store: Database, digest: str, message: str) -> None:
    """Record that the submission `digest` succeeded with `message`."""
    store.execute(
        "INSERT INTO form_submissions (digest, message) VALUES ({digest}, {message})", digest=digest, message=message
    )


def get_subject_revisions(store: Database, subjects: Sequence[AlertSubject]) -> dict[AlertSubject, str]:
    """Return a value for each subject that changes with each operator action and each change of its alerts.

    A reminder does not change it.
    """
    rows = store.fetch_all(
        """SELECT concat(
                      (SELECT max(id) FROM operator_actions WHERE "group" = group_name AND unit = subject_name), '-',
                      (SELECT max(notifications.id) FROM alerts JOIN notifications ON alert_id = alerts.id
                       WHERE "group" = group_name AND unit = subject_name AND reason <> {reminder})
                  ) AS revision
           FROM unnest({groups}::text[], {names}::text[]) WITH ORDINALITY AS subjects(group_name, subject_name, index)
           ORDER BY index""",
        groups=[subject.group or "" for subject in subjects],
        names=[subject.name for subject in subjects],
        reminder=NotificationReason.REMINDER,
    )
    return {subject: row.revision for subject, row in zip(subjects, rows, strict=True)}
