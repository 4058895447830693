"""The flagged rate of a model over time, by hour, day, week or month of the plant's time zone."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from enum import StrEnum

from mfg_ops.context import PlantContext
from mfg_ops.store.repositories import prediction_counts
from mfg_ops.store.repositories.prediction_counts import PredictionCounts
from mfg_ops.store.repositories.prediction_listing import PredictionFilter

MAX_PERIOD_COUNT = 62


class PeriodUnit(StrEnum):
    """The length of the periods of a history, shortest first."""

    HOUR = "hour"
    DAY = "day"
    WEEK = "week"
    MONTH = "month"


@dataclass(frozen=True)
class FlaggedRateHistory:
    """The counts of a time range, and of each of its newest `MAX_PERIOD_COUNT` periods with its local start time."""

    total: PredictionCounts
    unit: PeriodUnit
    periods: list[tuple[datetime, PredictionCounts]]


def load_flagged_rates(plant: PlantContext, row_filter: PredictionFilter) -> FlaggedRateHistory:
    """Count all predictions in the time range of `row_filter`, whose bounds must be multiples of 15 minutes."""
    selection = (row_filter.model, row_filter.start, row_filter.end)
    with plant.open_store() as store:
        time_range = prediction_counts.find_time_range(store, *selection)
        unit, starts = select_periods(*time_range, plant.config.zone) if time_range else (PeriodUnit.DAY, [])
        counts = prediction_counts.count_by_period(store, *selection, starts)
    return FlaggedRateHistory(sum(counts, PredictionCounts()), unit, list(zip(starts, counts[1:], strict=True)))


def select_periods(first_time: datetime, last_time: datetime, zone: tzinfo) -> tuple[PeriodUnit, list[datetime]]:
    """Return the shortest unit of which `MAX_PERIOD_COUNT` periods cover both times, and those periods' starts.

    If the range is longer than that many months, the newest months are returned.
    """
    for unit in PeriodUnit:
        starts = [_truncate_time(last_time.astimezone(zone), unit)]
        while starts[-1] > first_time and len(starts) < MAX_PERIOD_COUNT:
            # The subtraction is in UTC, because local times repeat when daylight saving time ends.
            previous_time = starts[-1].astimezone(UTC) - timedelta(minutes=1)
            starts.append(_truncate_time(previous_time.astimezone(zone), unit))
        if starts[-1] <= first_time:
            break
    return unit, starts[::-1]


def _truncate_time(local_time: datetime, unit: PeriodUnit) -> datetime:
    """Return the start of the period that contains `local_time`. A week starts on Monday."""
    hour_start = local_time.replace(minute=0, second=0, microsecond=0)
    day_start = hour_start.replace(hour=0, fold=0)
    match unit:
        case PeriodUnit.HOUR:
            return hour_start
        case PeriodUnit.DAY:
            return day_start
        case PeriodUnit.WEEK:
            return day_start - timedelta(days=day_start.weekday())
        case PeriodUnit.MONTH:
            return day_start.replace(day=1)
