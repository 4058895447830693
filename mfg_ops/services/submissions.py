"""Guards that make an action safe against a repeated form submission and against a stale page."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from mfg_ops.alert_subject import AlertSubject
from mfg_ops.context import PlantContext
from mfg_ops.errors import UsageError
from mfg_ops.store.repositories import submissions


class StaleStateError(UsageError):
    """The subject of an action has changed since the user saw it."""

    def __init__(self, subject_name: str) -> None:
        super().__init__(
            f"Nothing was changed, because {subject_name} was updated after you opened the page. "
            "Check its current state below, and repeat the action if it still applies."
        )


def run_action_once(plant: PlantContext, digest: str, action: Callable[[], str]) -> str:
    """Call `action` and return its message, unless the submission `digest` has just succeeded.

    A repeated submission waits for the first one and returns the same message. An action that raised is called again.
    """
    with plant.open_store() as store, store.hold_lock(f"submission {digest}"):
        message = submissions.find_submission_message(store, digest)
        if message is None:
            message = action()
            submissions.save_submission_message(store, digest, message)
    return message


def get_subject_revisions(plant: PlantContext, subjects: Iterable[AlertSubject]) -> dict[AlertSubject, str]:
    """Return the current revision of each subject, which its forms submit to `require_subject_revision`."""
    with plant.open_store() as store:
        return submissions.get_subject_revisions(store, list(subjects))


@contextmanager
def require_subject_revision(plant: PlantContext, subject: AlertSubject, revision: str) -> Iterator[None]:
    """Serialize the block with other guarded actions on `subject`. Raise StaleStateError if `revision` is outdated."""
    with plant.open_store() as store, store.hold_lock(f"subject {subject.group} {subject.name}"):
        if submissions.get_subject_revisions(store, [subject])[subject] != revision:
            raise StaleStateError(subject.name)
        yield
