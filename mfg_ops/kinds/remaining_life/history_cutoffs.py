"""Forecasts whose cost does not grow with the history, because they omit the readings before a verified cutoff.

A forecast from a unit's whole history also proposes a cutoff, shortly before an earlier replacement. The cutoff is
stored only if the readings after it give the same forecast. Later forecasts start at the cutoff until one of the
following happens, and the whole history is then read again:

- The readings show a replacement, the start or end of a fault, or the limit. The whole history decides each of these.
- The champion, the config, the unit's logs or the older readings change.
- The next nightly run starts, or the cutoff expires.
"""

import logging
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property

import numpy as np

from mfg_ops.kinds.remaining_life.dataset import FilterGroupData
from mfg_ops.kinds.remaining_life.economics import RECENT_LIFE_COUNT
from mfg_ops.kinds.remaining_life.unit_results import UnitResult, forecast_stored_units
from mfg_ops.pipeline import compute_digest, compute_fingerprint
from mfg_ops.preprocessing import FloatArray
from mfg_ops.rul import FilterLifeModel
from mfg_ops.rul.events.log import MAX_ALIGNMENT_DAYS
from mfg_ops.rul.readings import from_epoch_days, to_epoch_days
from mfg_ops.store.repositories.history_cutoffs import HistoryCutoff, load_cutoffs, save_cutoffs
from mfg_ops.store.repositories.readings import count_readings_by_unit, fetch_history_revision
from mfg_ops.store.repositories.retired_units import list_retired_units

logger = logging.getLogger(__name__)

# The periods before a filter's installation whose service cycles are read, in the order in which they are tried. The
# first is the period of the wear model's long-term load level.
LOOKBACK_DAYS = (300, 900)
# The readings start this long before the first of those cycles, so that its replacement is detected.
LEAD_DAYS = 2 * MAX_ALIGNMENT_DAYS
MIN_SKIPPED_FRACTION = 0.25  # A cutoff that skips less of the history is not worth its verification.
MAX_CUTOFF_AGE = timedelta(days=2)


@dataclass(frozen=True)
class CutoffForecaster:
    """Forecasts the units of `data` with the champion `model`, and maintains their cutoffs."""

    data: FilterGroupData
    model: FilterLifeModel
    model_version: int

    def forecast_units(self, units: list[str], reads_whole_history: bool) -> dict[str, UnitResult]:
        """Return the result of each of `units` that has readings. `reads_whole_history` renews all their cutoffs."""
        data = self.data
        # The digest is computed before any reading is loaded, so a concurrent sync invalidates the new cutoffs.
        group_digest = self._compute_group_digest()
        stored_cutoffs = {} if reads_whole_history else load_cutoffs(data.store, data.name)
        cutoffs = [cutoff for unit in units if (cutoff := stored_cutoffs.get(unit))]
        results = self._forecast_from_cutoffs([cutoff for cutoff in cutoffs if self._is_valid(cutoff, group_digest)])
        remaining_units = [unit for unit in units if unit not in results]
        if remaining_units:
            logger.info("Reading the whole history of %d units of %s", len(remaining_units), data.name)
            whole_results = forecast_stored_units(data, self.model, dict.fromkeys(remaining_units))
            save_cutoffs(data.store, data.name, self._find_cutoffs(whole_results, group_digest))
            results |= whole_results
        return results

    def _forecast_from_cutoffs(self, cutoffs: list[HistoryCutoff]) -> dict[str, UnitResult]:
        """Return the results of the units whose readings after the cutoff show no new event."""
        results = forecast_stored_units(self.data, self.model, {cutoff.unit: cutoff.start_day for cutoff in cutoffs})
        accepted_results = {}
        for cutoff in cutoffs:
            result = results.get(cutoff.unit)
            if result and (cutoff.start_day is None or result.event_digest == cutoff.event_digest):
                replacement_count = result.row["replacements"] + cutoff.skipped_replacement_count
                accepted_results[cutoff.unit] = replace(result, row=result.row | {"replacements": replacement_count})
        return accepted_results

    def _find_cutoffs(self, whole_results: Mapping[str, UnitResult], group_digest: str) -> list[HistoryCutoff]:
        """Return for each unit the first proposed cutoff that reproduces its result, or one without `start_day`."""
        data = self.data
        verified_results: dict[str, UnitResult] = {}
        start_days: dict[str, date] = {}
        for lookback_days in LOOKBACK_DAYS:
            proposed_days = {
                unit: day
                for unit, result in whole_results.items()
                if unit not in start_days and (day := self._propose_start_day(result, lookback_days))
            }
            for unit, result in forecast_stored_units(data, self.model, proposed_days).items():
                if result.has_same_forecast(whole_results[unit]):
                    verified_results[unit] = result
                    start_days[unit] = proposed_days[unit]

        whole_counts = count_readings_by_unit(data.store, data.name, data.as_of, list(start_days))
        read_counts = count_readings_by_unit(data.store, data.name, data.as_of, list(start_days), start_days)
        cutoffs = []
        for unit, whole_result in whole_results.items():
            start_day = start_days.get(unit)
            cutoff = HistoryCutoff(
                unit, data.as_of, self._compute_fingerprint(unit, start_day, group_digest), start_day
            )
            if verified_result := verified_results.get(unit):
                cutoff = replace(
                    cutoff,
                    event_digest=verified_result.event_digest,
                    skipped_replacement_count=whole_result.row["replacements"] - verified_result.row["replacements"],
                    skipped_reading_count=whole_counts[unit] - read_counts[unit],
                )
            cutoffs.append(cutoff)
        return cutoffs

    def _propose_start_day(self, result: UnitResult, lookback_days: int) -> date | None:
        """Return the day from which the readings have all cycles that ended `lookback_days` before the current one."""
        start_times = result.cycle_start_times
        min_past_count = RECENT_LIFE_COUNT if self.data.group.costs else 1
        earlier_times = [time for time in start_times[:-min_past_count] if time <= start_times[-1] - lookback_days]
        if not earlier_times:
            return None
        start_time = earlier_times[-1] - LEAD_DAYS
        if start_time - start_times[0] < MIN_SKIPPED_FRACTION * (result.row["read_at"] - start_times[0]):
            return None
        return from_epoch_days(start_time).date()

    def _is_valid(self, cutoff: HistoryCutoff, group_digest: str) -> bool:
        is_current = timedelta() <= self.data.as_of - cutoff.verified_at < MAX_CUTOFF_AGE
        return is_current and cutoff.fingerprint == self._compute_fingerprint(
            cutoff.unit, cutoff.start_day, group_digest
        )

    def _compute_group_digest(self) -> str:
        """Return a digest of the inputs, other than the logs and the recent readings, that all units share."""
        data = self.data
        merges = [vars(entry) for entry in list_retired_units(data.store, [data.name]) if entry.merged_into]
        history_revision = fetch_history_revision(data.store, data.name)
        return compute_fingerprint(self.model_version, data.group.model_dump(), merges, history_revision)

    def _compute_fingerprint(self, unit: str, start_day: date | None, group_digest: str) -> str:
        """Return a digest of `group_digest`, the unit's logged replacements, and its cleanings before `start_day`."""
        replacement_times, cleaning_times = (times.get(unit, np.zeros(0)) for times in self._log_times)
        start_time = to_epoch_days([start_day.isoformat()])[0] if start_day and len(cleaning_times) else -np.inf
        skipped_cleaning_times = cleaning_times[cleaning_times < start_time]
        return compute_digest(group_digest, replacement_times.tolist(), zlib.crc32(skipped_cleaning_times.tobytes()))

    @cached_property
    def _log_times(self) -> list[dict[str, FloatArray]]:
        """The times in the replacement log and in the cleaning log, by unit."""
        group = self.data.group
        log_times = []
        for log in (self.data.replacements, self.data.cleanings):
            times = to_epoch_days(log[group.time])
            log_times.append({unit: times[rows] for unit, rows in log.groupby(group.unit).indices.items()})
        return log_times
