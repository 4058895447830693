"""The forecast accuracy report that the nightly run computes for each filter group."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from mfg_ops.store.database import Database, compose_json


@dataclass(frozen=True)
class AccuracySummary:
    """A report on `life_count` lives in `scored_unit_count` of `unit_count` units, formatted for display."""

    life_count: int
    scored_unit_count: int
    unit_count: int
    figures: Sequence[Sequence[str]]  # The title, the value and the details of each.
    titles: Sequence[str]
    rows: Sequence[Sequence[str | None]]  # The latest lives, with one cell for each of `titles`.
    charts: Sequence[str]  # The wide and the narrow SVG document, or none if there is no life.


def save_accuracy_report(
    store: Database, group: str, as_of: datetime, summary: AccuracySummary, lives: Sequence[dict[str, Any]]
) -> None:
    """Replace the report of `group`, unless the stored one has a later as-of time."""
    store.execute(
        """INSERT INTO accuracy_reports AS stored VALUES ({group}, {as_of}, {summary}, {lives})
           ON CONFLICT ("group") DO UPDATE SET as_of = excluded.as_of, summary = excluded.summary,
               lives = excluded.lives WHERE stored.as_of <= excluded.as_of""",
        group=group,
        as_of=as_of,
        summary=compose_json(vars(summary), "json"),
        lives=compose_json(lives, "json"),
    )


def find_accuracy_summary(store: Database, group: str) -> tuple[datetime, AccuracySummary] | None:
    """Return the as-of time and the summary of the report of `group`, or None if it has none."""
    row = store.fetch_one('SELECT as_of, summary FROM accuracy_reports WHERE "group" = {group}', group=group)
    return None if row is None else (row.as_of, AccuracySummary(**row.summary))


def list_reported_lives(store: Database, group: str) -> list[dict[str, Any]]:
    """Return the record of each life in the report of `group`."""
    return store.fetch_value('SELECT lives FROM accuracy_reports WHERE "group" = {group}', group=group) or []
