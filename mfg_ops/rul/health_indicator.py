"""Conversion of a unit's raw readings to wear, and segmentation into service cycles."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from mfg_ops.preprocessing import FloatArray
from mfg_ops.rul.cycles import ServiceCycle, select_complete_cycles
from mfg_ops.rul.events import EventClassifier, EventKind, UnitEvents
from mfg_ops.rul.events.classifier import MIN_RUNNING_FRACTION_OF_LIMIT, ZERO_SIGNAL_FRACTION
from mfg_ops.rul.events.profile import MAX_CLEAN_WEAR, ReplacementProfile
from mfg_ops.rul.events.steps import MAX_DROP_THRESHOLD, estimate_drop_threshold
from mfg_ops.rul.normalization import NormalizedReadings, SignalNormalizer
from mfg_ops.rul.readings import UnitReadings
from mfg_ops.rul.sampling import hold_sparse_airflow, resample_on_change
from mfg_ops.rul.time_series import apply_median_filter

# On a numeric time axis, a day is this fraction of a service cycle. Before the cycles are known, a unit's history is
# assumed to hold INITIAL_CYCLE_COUNT of them.
DAY_FRACTION_OF_CYCLE = 0.01
INITIAL_CYCLE_COUNT = 5

# Signal magnitudes as fractions of the limit.
LOW_SIGNAL_FRACTION = 0.06
MIN_SIGNAL_RANGE_FRACTION = 0.1

BASELINE_QUANTILE = 0.02
# The largest correction of the initial baseline estimate, in wear.
MAX_BASELINE_CORRECTION = 0.5
DIRECTION_SAMPLE_COUNT = 100


class Segmentation(NamedTuple):
    """A unit's service cycles in time order, and its classified readings."""

    cycles: list[ServiceCycle]
    events: UnitEvents


@dataclass(frozen=True)
class HealthIndicator:
    """Maps a signal that rises or falls to its limit to wear, and splits it at replacements.

        wear = (normalized signal - baseline_signal) / (limit - baseline_signal)

    Attributes
    ----------
    normalizer : SignalNormalizer
        The airflow and environment correction.
    baseline_signal, limit : float
        The normalized signal of a new filter and at failure.
    min_replacement_drop : float
        The smallest drop in wear that can be a replacement.
    has_datetime_axis : bool
        Whether times are in days.
    day_length : float
        The duration that counts as one day in event classification.
    replacement_profile : ReplacementProfile
        The wear of the fleet's filters when they are new and when they are replaced.
    is_cleanable : bool
        Whether most units of the fleet are cleaned.
    """

    normalizer: SignalNormalizer
    baseline_signal: float
    limit: float
    min_replacement_drop: float
    has_datetime_axis: bool
    day_length: float
    replacement_profile: ReplacementProfile
    is_cleanable: bool

    @classmethod
    def fit(cls, fleet: list[UnitReadings], limit: float, rated_airflow: float | None, has_datetime_axis: bool) -> Self:
        """Fit the normalizer, the baseline signal and the parameters of event classification.

        A quantile of the signal gives an initial baseline, with which any deep fall counts as a replacement. Those
        cycles give the noise and the time scale, and then the confirmed replacements give the level of a new filter.
        """
        is_rising = _is_signal_rising(fleet, limit)
        normalizer = SignalNormalizer.fit(fleet, limit, rated_airflow, is_rising, has_datetime_axis)
        baseline_signal = _estimate_baseline_signal(fleet, normalizer, limit, is_rising)
        lowest_wear = (MIN_RUNNING_FRACTION_OF_LIMIT * limit - baseline_signal) / (limit - baseline_signal)
        lowest_wear = lowest_wear if is_rising else -np.inf
        history_duration = float(np.median([np.ptp(readings.time) for readings in fleet]))
        indicator = cls(
            normalizer=normalizer,
            baseline_signal=baseline_signal,
            limit=limit,
            min_replacement_drop=MAX_DROP_THRESHOLD,
            has_datetime_axis=has_datetime_axis,
            day_length=1 if has_datetime_axis else DAY_FRACTION_OF_CYCLE * history_duration / INITIAL_CYCLE_COUNT,
            replacement_profile=ReplacementProfile(min(lowest_wear, -MAX_CLEAN_WEAR), MAX_CLEAN_WEAR, -np.inf, 0),
            is_cleanable=False,
        )
        return indicator._fit_scales(fleet)._fit_profile(fleet, lowest_wear)._fit_baseline(fleet)

    def convert_to_signal(self, wear: FloatArray | float) -> FloatArray:
        """Return the normalized signal that corresponds to `wear`."""
        return self.baseline_signal + np.asarray(wear) * (self.limit - self.baseline_signal)

    def collect_valid_cycles(self, fleet: list[UnitReadings]) -> list[ServiceCycle]:
        """Return the cycles of all units that have at least one valid sample."""
        return [cycle for readings in fleet for cycle in self.split_cycles(readings) if cycle.has_valid_samples]

    def split_cycles(self, readings: UnitReadings) -> list[ServiceCycle]:
        """Return the unit's cycles in time order, or an empty list if it has no signal reading."""
        segmentation = self.segment_readings(readings)
        return segmentation.cycles if segmentation else []

    def segment_readings(self, readings: UnitReadings, as_of_time: float | None = None) -> Segmentation | None:
        """Classify the unit's events and split its readings into cycles. Return None if it has no signal reading.

        A value that is stored on change counts as unchanged up to `as_of_time`.
        """
        normalized = self._normalize_readings(readings, as_of_time)
        if normalized is None:
            return None
        events = self._create_classifier().classify_events(normalized)
        event = events.active_event
        if event is None:
            # The held values of a sensor that stores on change are not measurements of wear.
            last_time = readings.time[~np.isnan(readings.signal)][-1]
            reading_count = int(np.searchsorted(events.time, last_time, side="right"))
        elif event.kind is EventKind.STOP:
            reading_count = len(events.time)
        else:
            reading_count = int(np.searchsorted(events.time, event.start)) or len(events.time)
        return Segmentation(_build_cycles(events, normalized.raw.environment, reading_count), events)

    def _normalize_readings(self, readings: UnitReadings, as_of_time: float | None = None) -> NormalizedReadings | None:
        """Return the readings up to the last one with a signal, with all log entries, or None if there is none."""
        readings = resample_on_change(hold_sparse_airflow(readings, self.day_length), as_of_time, self.day_length)
        signal_indices = np.flatnonzero(~np.isnan(readings.signal))
        if not len(signal_indices):
            return None
        logged_times = readings.logged_replacement_times
        readings = replace(readings.truncate(readings.time[signal_indices[-1]]), logged_replacement_times=logged_times)
        return self.normalizer.transform(readings)

    def _create_classifier(self) -> EventClassifier:
        return EventClassifier(
            baseline_signal=self.baseline_signal,
            limit=self.limit,
            min_step=self.min_replacement_drop,
            day_length=self.day_length,
            profile=self.replacement_profile,
            is_cleanable=self.is_cleanable,
        )

    def _fit_scales(self, fleet: list[UnitReadings]) -> Self:
        """Return a copy with the step threshold and, on a numeric axis, the day length that its cycles imply."""
        cycles = self.collect_valid_cycles(fleet)
        min_drop = estimate_drop_threshold([apply_median_filter(cycle.valid_samples.wear) for cycle in cycles])
        day_length = self.day_length
        if cycles and not self.has_datetime_axis:
            day_length = DAY_FRACTION_OF_CYCLE * float(np.median([cycle.age for cycle in cycles]))
        return replace(self, min_replacement_drop=min_drop, day_length=day_length)

    def _fit_profile(self, fleet: list[UnitReadings], lowest_wear: float) -> Self:
        classifier = self._create_classifier()
        evidence = [classifier.collect_evidence(unit) for unit in map(self._normalize_readings, fleet) if unit]
        changes = [change for unit_changes, _ in evidence for change in unit_changes]
        is_cleanable = 2 * sum(is_cleaned for _, is_cleaned in evidence) > len(evidence)
        profile = ReplacementProfile.fit(changes, lowest_wear)
        return replace(self, replacement_profile=profile, is_cleanable=is_cleanable)

    def _fit_baseline(self, fleet: list[UnitReadings]) -> Self:
        """Return a copy whose baseline is the median signal at the start of the cycles."""
        cycles = self.collect_valid_cycles(fleet)
        profile = self.replacement_profile
        new_filter_cycles = [cycle for cycle in cycles if cycle.starts_at_replacement] or select_complete_cycles(cycles)
        if not new_filter_cycles:
            return self
        initial_wear = float(np.median([cycle.initial_wear for cycle in new_filter_cycles]))
        if self.is_cleanable and any(cycle.starts_at_replacement for cycle in cycles):
            # The residual wear in the cycles has another scale than the signal.
            initial_wear = (profile.min_clean_wear + profile.max_clean_wear) / 2
        correction = float(np.clip(initial_wear, -MAX_BASELINE_CORRECTION, MAX_BASELINE_CORRECTION))
        return replace(
            self,
            baseline_signal=float(self.convert_to_signal(correction)),
            replacement_profile=profile.shift_origin(correction),
        )


def _is_signal_rising(fleet: list[UnitReadings], limit: float) -> bool:
    """Return True unless the median signal is above `limit` and the signal falls at least as often as it rises."""
    signals = [readings.signal[~np.isnan(readings.signal)] for readings in fleet]
    if not any(map(len, signals)):
        return True
    net_rise_count = 0
    for signal in signals:
        stride = max(len(signal) // DIRECTION_SAMPLE_COUNT, 1)
        net_rise_count += int(np.sign(np.diff(signal[::stride])).sum())
    return bool(np.median(np.concatenate(signals)) <= limit or net_rise_count > 0)


def _estimate_baseline_signal(
    fleet: list[UnitReadings], normalizer: SignalNormalizer, limit: float, is_rising: bool
) -> float:
    """Estimate the signal of a new filter as the `BASELINE_QUANTILE` quantile on the side opposite to `limit`."""
    smoothed_signals = []
    for readings in fleet:
        signal = normalizer.transform(readings).signal
        smoothed_signals.append(apply_median_filter(signal[~np.isnan(signal)]))
    signal = np.concatenate(smoothed_signals)
    if not len(signal):
        return limit - (abs(limit) or 1)

    # Without an airflow column, a stopped fan appears as a separate mode of the signal near zero.
    is_zero = np.abs(signal) < ZERO_SIGNAL_FRACTION * abs(limit)
    is_low = ~is_zero & (np.abs(signal) < LOW_SIGNAL_FRACTION * abs(limit))
    if is_zero.sum() > 3 * is_low.sum() and not is_zero.all():
        signal = signal[~is_zero]

    direction = 1 if is_rising else -1
    signal_range = direction * limit - float(np.quantile(direction * signal, BASELINE_QUANTILE))
    signal_range = max(signal_range, MIN_SIGNAL_RANGE_FRACTION * abs(limit)) or 1
    return float(limit - direction * signal_range)


def _build_cycles(events: UnitEvents, environment: FloatArray, reading_count: int) -> list[ServiceCycle]:
    """Split the first `reading_count` readings of a unit at its replacements."""
    time = events.time[:reading_count]
    replacement_times = [replacement.time for replacement in events.replacements]
    starts_at_replacement = bool(replacement_times and replacement_times[0] <= time[0])
    start_times = replacement_times if starts_at_replacement else [time[0], *replacement_times]
    cycles: list[ServiceCycle] = []
    for start_time, end_time in pairwise([*start_times, np.inf]):
        rows = slice(*np.searchsorted(time, [start_time, end_time]))
        cycle = ServiceCycle(
            start_time=float(start_time),
            time=time[rows],
            wear=events.wear[rows],
            relative_airflow=events.relative_airflow[rows],
            raw_environment=environment[rows],
            previous_cycle=cycles[-1] if cycles else None,
            is_replaced=end_time < np.inf,
            starts_at_replacement=starts_at_replacement or bool(cycles),
            limit_wear=events.limit_wear,
        )
        if not len(cycle.time) or (cycle.starts_at_replacement and np.isnan(cycle.wear).all()):
            # No valid reading follows this logged replacement, so one synthetic reading represents the new filter.
            cycle = replace(
                cycle,
                time=np.array([start_time]),
                wear=np.zeros(1),
                relative_airflow=np.ones(1),
                raw_environment=np.full((1, environment.shape[1]), np.nan),
            )
        cycles.append(cycle)
    return cycles
