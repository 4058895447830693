"""The rules that give each lasting step in a unit's wear its cause.

A fall is a replacement only on positive evidence: a log entry, the level of a new filter at the usual time, or more
later wear than a leaking filter can gain. Any other step stays open as a fault until that evidence or its reversal.
"""

from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import numpy as np

from mfg_ops.preprocessing import FloatArray
from mfg_ops.rul.events import evidence
from mfg_ops.rul.events.cleaning import is_logged_cleaning
from mfg_ops.rul.events.kinds import Event, EventKind, Replacement
from mfg_ops.rul.events.log import LOG_PRECISION_DAYS, MAX_ALIGNMENT_DAYS, align_log
from mfg_ops.rul.events.profile import (
    MAX_CLEAN_WEAR,
    MIN_CLEAN_TOLERANCE,
    PREMATURE_FRACTION,
    ReplacementProfile,
    WearChange,
)
from mfg_ops.rul.events.series import CONFIRMATION_DAYS, MIN_WINDOW_SIZE, WearSeries
from mfg_ops.rul.events.steps import MAX_TRANSIENT_DAYS, RECOVERY_STEP_FRACTION, Step

# A fall by less than this fraction of the signal can be weather or, without an airflow reading, the fan's setpoint.
MIN_LEAK_FRACTION = 0.25
# Air bypasses a leaking filter, which therefore gains at most this fraction of the wear that it had left.
MAX_LEAK_GAIN_FRACTION = 0.4
# The least gain that confirms a replacement: one at the usual time and level, and any other. After a small fall, as in
# a season with clean air, a fraction of the fall is enough for the first.
MIN_EXPECTED_GAIN = 0.05
MIN_EXPECTED_GAIN_FRACTION = 0.25
MIN_UNEXPECTED_GAIN = 0.1
# From this fraction of the limit's wear, a filter is due, and the range of new filters is extended by the margin.
MIN_DUE_FRACTION = 0.95
DUE_CLEAN_MARGIN = 0.04
# A log is reliable if it has this many latest replacements of the unit, each dated at most MAX_LOG_DELAY_DAYS late.
RECENT_REPLACEMENT_COUNT = 3
MAX_LOG_DELAY_DAYS = 1
# A positive offset only makes the forecast early. It is ignored once the wear has risen by this multiple of it.
OUTGROWN_OFFSET_MULTIPLE = 2
# A fall that undoes more than this multiple of an offset is not only its end.
MAX_REVERSAL = 2
# A rise and a fall within this period can be the two ends of an offset.
MAX_OFFSET_DAYS = 30


class Interpretation(NamedTuple):
    """A unit's replacements and events, and the periods whose readings could belong to either of two filters."""

    replacements: list[Replacement]
    events: list[Event]
    ambiguous_periods: list[tuple[float, float]]


def _can_be_abrupt(fall: Step) -> bool:
    """Return whether `fall` can be a replacement. Noise can hide the step of a small fall, which then looks gradual."""
    return fall.is_abrupt or fall.size < MAX_CLEAN_WEAR


def _compute_max_leak_gain(fall: Step, final_wear: float) -> float:
    """Return the most wear that a filter can gain after it tore at `fall`, if it would have reached `final_wear`."""
    return max(MAX_LEAK_GAIN_FRACTION * (final_wear - fall.before), MIN_UNEXPECTED_GAIN)


@dataclass
class StepInterpreter:
    """Classifies the steps of one unit in time order. An instance is used once.

    Attributes
    ----------
    series : WearSeries
        The readings.
    steps : list of Step
        The steps that are not part of a dip.
    shifts : list of Step
        The level shifts near the wear of a new filter, which are too small for `steps`.
    profile : ReplacementProfile
        The fleet's normal replacements.
    logged_times, logged_cleaning_times : ndarray
        The unit's entries in the replacement log and the cleaning log.
    limit_wear : float
        The wear at the unit's limit.
    plausible_slowdown : float
        For how long a fall without an airflow reading is attributed to the fan.
    min_offset : float
        The smallest rise that can be an offset.
    """

    series: WearSeries
    steps: list[Step]
    shifts: list[Step]
    profile: ReplacementProfile
    logged_times: FloatArray
    logged_cleaning_times: FloatArray
    limit_wear: float
    plausible_slowdown: float
    min_offset: float
    _result: Interpretation = field(default_factory=lambda: Interpretation([], [], []))
    _open_step: Step | None = None
    _start_index: int = 0
    _is_log_misdated: bool = False
    _clean_levels: list[float] = field(default_factory=list)
    _log_delays: list[float] = field(default_factory=list)

    def interpret_steps(self) -> Interpretation:
        """Return the replacements and events that explain the steps and the log."""
        falls = [step for step in self.steps if step.sustained_size]
        alignment = align_log(self.logged_times, falls, self.series, self._is_clean)
        unmatched_times = alignment.unmatched_times
        for step in sorted([*self.steps, *self.shifts], key=lambda step: step.index):
            while unmatched_times and unmatched_times[0] <= self.series.get_time(step.index):
                self._apply_unmatched_entry(unmatched_times.pop(0))
            if step in self.shifts:
                self._apply_shift(step)
            elif step.index in alignment.times_by_index:
                self._close_open_step(step.index)
                self._add_logged_replacement(step, alignment.times_by_index[step.index])
            else:
                self._apply_step(step)
        for time in unmatched_times:
            self._apply_unmatched_entry(time)
        self._close_open_step(len(self.series.time))
        self._result.replacements.sort()
        return self._result

    def list_confirmed_changes(self) -> list[WearChange]:
        """Return the falls that a log entry, a due filter or a later rise shows to be replacements."""
        falls = [step for step in self.steps if step.sustained_size]
        logged_indices = align_log(self.logged_times, falls, self.series, self._is_clean).times_by_index
        # A shift can be a replacement, so the gain after it does not confirm the preceding fall.
        boundaries = sorted({*(step.index for step in [*falls, *self.shifts]), len(self.series.time)})
        end_indices = dict(pairwise(boundaries))
        start_times = {end: self.series.time[start] for start, end in pairwise(boundaries)}
        changes = []
        can_follow_leak = False
        for fall in falls:
            end_index = end_indices[fall.index]
            age = self.series.time[fall.index] - start_times.get(fall.index, np.nan)
            gain = evidence.measure_gain(self.series, fall, end_index)
            is_evident = fall.index in logged_indices or (self._is_due(fall) and fall.after < MAX_CLEAN_WEAR)
            excludes_leak = gain > _compute_max_leak_gain(fall, self.limit_wear)
            is_certain = is_evident or (excludes_leak and not self._can_be_offset_edge(fall))
            if is_evident or (fall.is_abrupt and self._can_be_leak(fall) and gain > MIN_EXPECTED_GAIN):
                changes.append(WearChange(fall.before, fall.after, age, is_certain and not can_follow_leak))
            can_follow_leak = not is_certain
        return changes

    def _can_be_offset_edge(self, fall: Step) -> bool:
        """Return whether a rise of a similar size is near enough to `fall` for both to delimit a sensor offset."""
        max_distance = self.series.count_readings(MAX_OFFSET_DAYS)
        return any(
            step.after - step.before >= RECOVERY_STEP_FRACTION * fall.size
            for step in self.steps
            if abs(step.index - fall.index) <= max_distance
        )

    def _apply_step(self, step: Step) -> None:
        """Apply a step that has no log entry."""
        open_step = self._open_step
        if open_step is not None and self._is_resolved(open_step, step.index):
            self._close_open_step(step.index)
            open_step = None

        if open_step is not None and open_step.is_fall and not step.is_fall:
            self._apply_rise_after_fall(step, open_step)
        elif open_step is not None and step.is_fall and not open_step.is_fall:
            self._apply_fall_after_rise(step, open_step)
        elif step.sustained_size:
            self._apply_fall(step, follows_fault=open_step is not None)
        elif open_step is None and not step.is_fall:
            self._apply_rise(step)

    def _apply_shift(self, shift: Step) -> None:
        """Count a shift to the level of a new filter as a replacement if the filter is torn or due on a calendar."""
        time = self.series.get_time(shift.index)
        is_logged = (np.abs(self.logged_times - time) <= MAX_ALIGNMENT_DAYS * self.series.day_length).any()
        if is_logged or self._has_reliable_log() or not self.profile.is_clean(shift.after, 0, 0):
            return
        is_torn = self._open_step is not None and self._open_step.is_fall
        is_on_calendar = 0 < self.profile.min_replaced_age <= time - self.series.get_time(self._start_index)
        if is_torn or (shift.is_fall and is_on_calendar):
            self._close_open_step(shift.index)
            self._add_inferred_replacement(shift)

    def _apply_fall(self, fall: Step, follows_fault: bool) -> None:
        if self._open_step is not None and self._can_be_slowdown(fall):
            return  # A night setback must not end a suspected leak.
        if self._is_clean(fall) and _can_be_abrupt(fall):
            self._close_open_step(fall.index)
            # The replacement of a leaking filter is not premature.
            is_expected = (follows_fault or not self._is_premature(fall)) and not self._has_reliable_log()
            if is_expected and not self._can_be_slowdown(fall):
                self._add_inferred_replacement(fall)
            else:
                self._open_step = fall
        elif self._open_step is None and self._can_be_leak(fall) and not self._is_logged_cleaning(fall):
            self._open_step = fall

    def _apply_rise(self, rise: Step) -> None:
        if rise.index - self._start_index < MIN_WINDOW_SIZE or rise.size < self.min_offset:
            return
        if self._is_scale_change(rise) or evidence.is_offset_rise(self.series, rise, self._start_index):
            self._open_step = rise

    def _apply_rise_after_fall(self, rise: Step, fall: Step) -> None:
        """End the fault that began with `fall` if `rise` reverses it, or if a new filter replaces the leaking one."""
        is_reversed = evidence.measure_reversal(rise, fall) >= RECOVERY_STEP_FRACTION
        # After a negative offset, the first increase of the airflow can also lift the signal to a new filter's level.
        is_clean = self._is_clean(rise) and rise.index - fall.index > self.series.count_readings(MAX_TRANSIENT_DAYS)
        if not (is_clean or is_reversed):
            return
        if evidence.is_lasting_rise(self.series, rise, fall.index) or (is_clean and rise.size > 2 * rise.threshold):
            self._close_open_step(rise.index)
            if is_clean and fall.before - rise.after > rise.threshold:
                self._add_inferred_replacement(rise)

    def _apply_fall_after_rise(self, fall: Step, rise: Step) -> None:
        """End the fault that began with `rise` if `fall` reverses it. A larger fall also needs a cause of its own."""
        reversal = evidence.measure_reversal(fall, rise)
        is_below_start = fall.after < rise.before - rise.threshold
        if reversal >= RECOVERY_STEP_FRACTION or is_below_start:
            self._close_open_step(fall.index)
            if is_below_start or (reversal > MAX_REVERSAL and not self._is_scale_change(rise)):
                self._apply_fall(fall, follows_fault=True)

    def _apply_unmatched_entry(self, time: float) -> None:
        """Count a log entry that has no fall, unless the readings contradict it and the fall can still follow.

        An entry after the last reading also waits if an earlier one was dated more than `LOG_PRECISION_DAYS` off.
        """
        series = self.series
        index = int(np.searchsorted(series.time, time))
        reading_count = len(series.time)
        is_fault_open = self._open_step is not None and self._open_step.is_fall
        if index == reading_count and self._is_log_misdated and not is_fault_open:
            return
        if index < reading_count and not is_fault_open:
            is_recent = series.time[-1] - time < MAX_ALIGNMENT_DAYS * series.day_length
            lowest_wear = series.wear[index:][-MIN_WINDOW_SIZE:].min()
            if (
                is_recent
                and series.compute_level(index, reading_count) > MAX_CLEAN_WEAR
                and lowest_wear > MAX_CLEAN_WEAR
            ):
                return
        if is_fault_open:
            self._close_open_step(index)
        self._result.replacements.append(Replacement(time, is_inferred=False))
        self._start_index = index
        self._log_delays.append(0)

    def _add_logged_replacement(self, fall: Step, logged_time: float) -> None:
        fall_time = self.series.get_time(fall.index)
        precision = LOG_PRECISION_DAYS * self.series.day_length
        is_in_gap = self.series.time[fall.index - 1] < logged_time <= fall_time
        time = logged_time if is_in_gap or abs(logged_time - fall_time) <= precision else fall_time
        self._is_log_misdated |= abs(time - logged_time) > precision
        self._result.ambiguous_periods.append((min(time, fall_time), max(time, fall_time)))
        self._result.replacements.append(Replacement(time, is_inferred=False))
        self._start_cycle(fall, log_delay=logged_time - fall_time)

    def _add_inferred_replacement(self, step: Step) -> None:
        self._result.replacements.append(Replacement(self.series.get_time(step.index), is_inferred=True))
        self._start_cycle(step, log_delay=np.inf)

    def _start_cycle(self, step: Step, log_delay: float) -> None:
        self._start_index = step.index
        self._clean_levels.append(step.after)
        self._log_delays.append(log_delay)

    def _close_open_step(self, end_index: int) -> None:
        """Record the open step as a replacement or an event, from the readings before `end_index`."""
        step = self._open_step
        self._open_step = None
        if step is None:
            return
        if self._is_new_filter(step, end_index):
            self._add_inferred_replacement(step)
            return
        start_time = self.series.get_time(evidence.find_onset_index(self.series, step, self._start_index))
        end_time = self.series.get_time(self._find_fault_end(step, end_index))
        self._result.events.append(Event(self._classify_step(step, end_index), start_time, end_time))

    def _classify_step(self, step: Step, end_index: int) -> EventKind:
        if not step.is_fall:
            return EventKind.UNIT_CHANGE if self._is_scale_change(step) else EventKind.OFFSET
        if self._can_be_slowdown(step):
            return EventKind.SLOWDOWN
        if not self.series.has_lasted(step.index, CONFIRMATION_DAYS):
            return EventKind.UNCONFIRMED_FALL
        if self._is_clean(step):
            return EventKind.UNLOGGED_FALL if self._has_reliable_log() else EventKind.PREMATURE_FALL
        if self.series.has_airflow[step.index] and self._has_unchanged_slope(step, end_index):
            return EventKind.OFFSET
        return EventKind.COLLAPSE if step.after < self.profile.min_clean_wear else EventKind.LEAK

    def _is_resolved(self, step: Step, end_index: int) -> bool:
        """Return whether the open `step` is no longer a fault at the reading before `end_index`."""
        return self._is_new_filter(step, end_index) or self._find_fault_end(step, end_index) < end_index

    def _is_new_filter(self, step: Step, end_index: int) -> bool:
        """Return whether `step` is a fall after which the wear rises to `end_index` as only a new filter's does."""
        if not step.is_fall or not _can_be_abrupt(step) or self._can_be_slowdown(step):
            return False
        gain = evidence.measure_gain(self.series, step, end_index)
        if self._is_clean(step):
            if self._is_premature(step):
                usual_wear = self._get_min_replaced_wear() / PREMATURE_FRACTION
                return gain > _compute_max_leak_gain(step, min(usual_wear, self.limit_wear))
            return gain > min(MIN_EXPECTED_GAIN, MIN_EXPECTED_GAIN_FRACTION * step.size)
        if gain < _compute_max_leak_gain(step, self.limit_wear):
            return False
        if step.after < min(MAX_CLEAN_WEAR, step.before / 2):
            return True
        # A partial replacement, such as that of a prefilter, takes much of a service cycle to regain the old level.
        return_index = evidence.find_gain_index(self.series, step, step.sustained_size or step.size, end_index)
        is_slow = return_index < end_index and 2 * (return_index - step.index) > step.index - self._start_index
        return is_slow and not (self._has_reliable_log() or self._has_unchanged_slope(step, end_index))

    def _find_fault_end(self, step: Step, end_index: int) -> int:
        """Return the index from which the wear has outgrown the fault that began with `step`, or `end_index`."""
        if not step.is_fall:
            gain = np.inf if self._is_scale_change(step) else OUTGROWN_OFFSET_MULTIPLE * step.size
        elif self._has_unchanged_slope(step, end_index):
            gain = np.inf
        elif self._is_large(step):
            gain = max(step.sustained_size, _compute_max_leak_gain(step, self.limit_wear))
        else:
            gain = step.sustained_size or step.size
        return evidence.find_gain_index(self.series, step, gain, end_index)

    def _has_unchanged_slope(self, fall: Step, end_index: int) -> bool:
        return evidence.has_unchanged_slope(self.series, fall, self._start_index, end_index)

    def _is_scale_change(self, rise: Step) -> bool:
        return evidence.is_scale_change(self.series, rise, self.limit_wear)

    def _is_clean(self, step: Step) -> bool:
        """Return whether `step` ends at the level of a new filter in this fleet or in this unit."""
        time = self.series.time
        # A new filter gains wear during a gap in the readings.
        gap = time[step.index] - time[step.index - 1]
        age = time[step.index] - time[min(self._start_index, step.index - 1)]
        gap_margin = min(max(step.before, 0) * gap / age, MAX_CLEAN_WEAR)
        due_margin = DUE_CLEAN_MARGIN if self._is_due(step) else 0
        if any(
            self.profile.is_clean(wear, due_margin, due_margin + gap_margin)
            for wear in (step.after, step.initial_after)
        ):
            return True
        unit_levels = self._clean_levels[-RECENT_REPLACEMENT_COUNT:]
        return bool(unit_levels) and abs(step.after - median(unit_levels)) < MIN_CLEAN_TOLERANCE / 2

    def _is_due(self, step: Step) -> bool:
        return step.before >= MIN_DUE_FRACTION * self.limit_wear

    def _is_large(self, fall: Step) -> bool:
        return fall.size > min(MIN_LEAK_FRACTION * float(self.series.get_magnitude(fall.before)), 0.5)

    def _can_be_leak(self, fall: Step) -> bool:
        return bool(self.series.has_airflow[fall.index]) or self._is_large(fall)

    def _is_premature(self, fall: Step) -> bool:
        """Return whether the filter was too young and too little worn for a replacement.

        After a shutdown or a sensor fault, that is unknown: the fall can be anywhere in the gap.
        """
        time = self.series.time
        if self.series.is_after_gap(fall.index, MAX_TRANSIENT_DAYS):
            return False
        age = time[fall.index] - time[min(self._start_index, fall.index)]
        is_young = age < self.profile.min_replaced_age
        final_wear = evidence.measure_final_wear(self.series, fall)
        return bool(is_young and final_wear < self._get_min_replaced_wear() * min(self.limit_wear, 1))

    def _get_min_replaced_wear(self) -> float:
        """Return the wear below which an unlogged replacement is unusual. A reliable log has the early ones."""
        return max(self.profile.min_replaced_wear, PREMATURE_FRACTION if self._has_reliable_log() else -np.inf)

    def _is_logged_cleaning(self, fall: Step) -> bool:
        return is_logged_cleaning(self.series.get_time(fall.index), self.logged_cleaning_times, self.series.day_length)

    def _can_be_slowdown(self, fall: Step) -> bool:
        """Return whether `fall` has no airflow reading, and is recent enough for the fan to be its cause."""
        series = self.series
        if series.has_airflow[fall.index]:
            return False
        start_time = max(series.time[fall.index - 1], series.time[fall.index] - series.sampling_interval)
        return bool(series.time[-1] - start_time < self.plausible_slowdown)

    def _has_reliable_log(self) -> bool:
        """Return whether a missing entry is evidence. In a log that has been late or incomplete, it is not."""
        recent_delays = self._log_delays[-RECENT_REPLACEMENT_COUNT:]
        return max(recent_delays, default=np.inf) <= MAX_LOG_DELAY_DAYS * self.series.day_length
