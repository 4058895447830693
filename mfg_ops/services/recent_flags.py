"""The number of recently flagged rows of each model, for the overview."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

from mfg_ops.context import PlantContext
from mfg_ops.services.flagged_rates import load_flagged_rates
from mfg_ops.services.predictions import build_prediction_filter

RECENT_DAY_COUNT = 7


@dataclass(frozen=True)
class RecentFlags:
    """A model's current predictions from the local date `since`. It is None if the table has no `time`."""

    model_name: str
    since: date | None
    row_count: int
    flagged_count: int


def list_recent_flags(plant: PlantContext, as_of: datetime) -> list[RecentFlags]:
    """Count each model's rows in the `RECENT_DAY_COUNT` local days up to `as_of`, or all rows if they have no time."""
    config = plant.config
    first_day = as_of.astimezone(config.zone).date() - timedelta(days=RECENT_DAY_COUNT - 1)
    results = []
    for name, model in config.models.items():
        since = first_day if config.tables[model.table].time else None
        start = datetime.combine(since, time()) if since else None
        total = load_flagged_rates(plant, build_prediction_filter(config, name, start=start)).total
        results.append(RecentFlags(name, since, total.row_count, total.flagged_count))
    return results
