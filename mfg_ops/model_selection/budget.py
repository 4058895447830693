"""The time budget of a model search."""

import time

PLANNED_FRACTION = 0.75  # of the budget; the remainder is a margin for a loaded machine


class SearchBudget:
    """Decides which trials fit in a time limit of `seconds`, which starts when the budget is created.

    Trials are charged their estimated single-core run time instead of their measured time, so every machine runs the
    same trials. The wall clock only rejects a trial that would finish after the time limit.
    """

    def __init__(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds
        self._remaining_seconds = PLANNED_FRACTION * seconds

    def charge_seconds(self, estimated_seconds: float) -> None:
        """Subtract the estimated run time of completed work from the budget."""
        self._remaining_seconds -= estimated_seconds

    def get_rejection_reason(self, estimated_seconds: float) -> str | None:
        """Return why a trial with this estimated run time must be skipped, or None if it fits."""
        if estimated_seconds > self._remaining_seconds:
            return "over budget"
        if time.monotonic() + estimated_seconds > self._deadline:
            return "out of time"
        return None
