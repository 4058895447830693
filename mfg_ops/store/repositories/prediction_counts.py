"""The numbers of current predictions by period. Triggers on `predictions` maintain them for intervals of 15 minutes."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from psycopg2.sql import SQL, Composable

from mfg_ops.store.database import Database, compose


@dataclass(frozen=True)
class PredictionCounts:
    """The number of rows in a period, and of those that are flagged or have no prediction."""

    row_count: int = 0
    flagged_count: int = 0
    abstention_count: int = 0

    def __add__(self, other: PredictionCounts) -> PredictionCounts:
        return PredictionCounts(
            self.row_count + other.row_count,
            self.flagged_count + other.flagged_count,
            self.abstention_count + other.abstention_count,
        )

    @property
    def predicted_count(self) -> int:
        """The number of rows that have a prediction."""
        return self.row_count - self.abstention_count

    @property
    def flagged_rate(self) -> float | None:
        """The flagged fraction of the rows that have a prediction, or None if there are none."""
        return self.flagged_count / self.predicted_count if self.predicted_count else None


def find_time_range(
    store: Database, model: str, start: datetime | None, end: datetime | None
) -> tuple[datetime, datetime] | None:
    """Return the starts of the first and last interval with predictions from `start` until before `end`, if any."""
    first_time, last_time = store.fetch_one(
        """SELECT min(interval_start) AS first_time, max(interval_start) AS last_time FROM prediction_counts
           WHERE {condition} AND interval_start > '-infinity' AND row_count > 0""",
        condition=_compose_condition(model, start, end),
    )
    return None if first_time is None else (first_time, last_time)


def count_by_period(
    store: Database, model: str, start: datetime | None, end: datetime | None, period_starts: Sequence[datetime]
) -> list[PredictionCounts]:
    """Count the predictions from `start` until before `end`. All times must be multiples of 15 minutes.

    Element 0 counts the rows before the ascending `period_starts` and those without a time. Element i counts the rows
    from `period_starts[i - 1]` until the next period.
    """
    rows = store.fetch_all(
        """SELECT width_bucket(interval_start, {period_starts}::timestamptz[]) AS period_index,
                  sum(row_count)::bigint AS row_count, sum(flagged_count)::bigint AS flagged_count,
                  sum(abstention_count)::bigint AS abstention_count
           FROM prediction_counts WHERE {condition} GROUP BY 1""",
        period_starts=[time.isoformat() for time in period_starts],
        condition=_compose_condition(model, start, end),
    )
    counts = {period_index: PredictionCounts(*values) for period_index, *values in rows}
    return [counts.get(index, PredictionCounts()) for index in range(len(period_starts) + 1)]


def _compose_condition(model: str, start: datetime | None, end: datetime | None) -> Composable:
    conditions = [compose("model = {model}", model=model)]
    if start is not None:
        conditions.append(compose("interval_start >= {start}", start=start))
    if end is not None:
        conditions.append(compose("interval_start < {end} AND interval_start > '-infinity'", end=end))
    return SQL(" AND ").join(conditions)
