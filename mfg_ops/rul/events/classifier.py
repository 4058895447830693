"""The event classifier, which combines the evidence about one unit's signal."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mfg_ops.enums import FilterCondition
from mfg_ops.preprocessing import BoolArray, FloatArray, IntArray
from mfg_ops.rul.events.cleaning import Sawtooth
from mfg_ops.rul.events.duty import estimate_plausible_duration, estimate_slowdown_fractions
from mfg_ops.rul.events.frozen import find_frozen_runs
from mfg_ops.rul.events.interpretation import StepInterpreter
from mfg_ops.rul.events.kinds import Event, EventKind, Replacement, UnitEvents
from mfg_ops.rul.events.log import LOG_PRECISION_DAYS
from mfg_ops.rul.events.low_signal import (
    classify_low_signal,
    find_airflow_fault_start,
    mark_low_readings,
    mark_nonzero_stop_readings,
)
from mfg_ops.rul.events.profile import ReplacementProfile, WearChange
from mfg_ops.rul.events.series import CONFIRMATION_DAYS, WearSeries
from mfg_ops.rul.events.shifts import detect_shifts
from mfg_ops.rul.events.stall import find_stall_start, has_never_loaded
from mfg_ops.rul.events.steps import detect_steps
from mfg_ops.rul.normalization import NormalizedReadings

# Steps are detected in every n-th reading of a faster sensor.
MAX_READINGS_PER_DAY = 96
# The value that a sensor stored on change can be one deadband off, both before and after a step.
MIN_STEP_DEADBANDS = 2
# A signal below this fraction of the limit is indistinguishable from zero.
ZERO_SIGNAL_FRACTION = 0.02
# Below this fraction of a new filter's pressure drop, or of the limit of a falling signal, no air passes the filter.
MIN_RUNNING_FRACTION_OF_BASELINE = 0.5
MIN_RUNNING_FRACTION_OF_LIMIT = 0.1


class _ScreenedReadings(NamedTuple):
    """A unit's readings after the checks that need no knowledge of its replacements.

    `wear` is NaN for the rejected readings, and `series` holds the others. `is_low` marks those near zero.
    """

    wear: FloatArray
    relative_airflow: FloatArray
    is_low: BoolArray
    series: WearSeries
    sawtooth: Sawtooth | None
    frozen_event: Event | None
    flatline_duration: float


@dataclass(frozen=True)
class EventClassifier:
    """Explains a unit's signal as wear, replacements, cleanings, fan stops and slowdowns, leaks and sensor faults.

    Attributes
    ----------
    baseline_signal, limit : float
        The normalized signal of a new filter and at the fleet's limit.
    min_step : float
        The smallest change in wear that can be a step.
    day_length : float
        The duration that counts as one day.
    profile : ReplacementProfile
        The fleet's normal replacements.
    is_cleanable : bool
        Whether the fleet's filters are known to be cleaned. Otherwise each unit's signal and cleaning log decide.
    """

    baseline_signal: float
    limit: float
    min_step: float
    day_length: float
    profile: ReplacementProfile
    is_cleanable: bool

    def convert_to_wear(self, signal: FloatArray | float) -> FloatArray:
        """Return the wear that corresponds to the normalized `signal`."""
        return (np.asarray(signal) - self.baseline_signal) / (self.limit - self.baseline_signal)

    def collect_evidence(self, readings: NormalizedReadings) -> tuple[list[WearChange], bool]:
        """Return a unit's confirmed replacements and whether it is cleaned, to fit `profile` and `is_cleanable`."""
        screened = self._screen_readings(readings)
        interpreter, _ = self._create_interpreter(readings, screened)
        return interpreter.list_confirmed_changes(), screened.sawtooth is not None

    def classify_events(self, readings: NormalizedReadings) -> UnitEvents:
        """Classify the readings of a unit, whose last reading must have a signal."""
        time = readings.time
        screened = self._screen_readings(readings)
        interpreter, dips = self._create_interpreter(readings, screened)
        replacements, events, ambiguous_periods = interpreter.interpret_steps()

        candidates = [screened.frozen_event, *(event for event in events if event.end == np.inf)]
        candidates.append(self._classify_last_readings(readings, screened, interpreter.plausible_slowdown))
        active_event = min(filter(None, candidates), key=_rank_active_event, default=None)
        if active_event is None or active_event.kind is EventKind.STOP:
            slope_event = _find_slope_event(interpreter, screened.sawtooth, replacements, bool(readings.raw.deadband))
            if slope_event is not None:
                active_event = slope_event
                events.append(slope_event)
                replacements = [item for item in replacements if not item.is_inferred or item.time < slope_event.start]

        measured_wear = screened.wear
        wear = measured_wear.copy()
        cake = 0.0
        cleaning_times: FloatArray = np.zeros(0)
        if screened.sawtooth is not None:
            start_times = [replacement.time for replacement in replacements]
            cake = screened.sawtooth.estimate_final_cake(min(interpreter.limit_wear, 1), start_times)
            wear[~np.isnan(wear)] = screened.sawtooth.interpolate_residual_wear(start_times) / (1 - cake)
            cleaning_times = screened.sawtooth.times

        for period in [*dips, *ambiguous_periods]:
            rows = slice(*np.searchsorted(time, period))
            wear[rows] = measured_wear[rows] = np.nan
        for event in events:
            rows = slice(*np.searchsorted(time, [event.start, event.end]))
            wear[rows] = np.nan
            # A sudden rise to the limit can also be real, such as that of a soaked filter, so it stays an alarm.
            if event.kind is not EventKind.OFFSET:
                measured_wear[rows] = np.nan
        airflow_fault_start = min(
            (event.start for event in candidates if event and event.kind is EventKind.AIRFLOW_ZERO), default=np.inf
        )
        return UnitEvents(
            time=time,
            measured_wear=measured_wear,
            wear=wear,
            relative_airflow=screened.relative_airflow,
            has_airflow=readings.has_airflow & (time < airflow_fault_start),
            environment=readings.raw.environment,
            measured_limit=interpreter.limit_wear,
            cake_wear=cake,
            replacements=replacements,
            cleaning_times=cleaning_times,
            active_event=active_event,
            flatline_duration=screened.flatline_duration,
        )

    def _screen_readings(self, readings: NormalizedReadings) -> _ScreenedReadings:
        """Reject the readings of a stopped or slowed fan and of a zero or frozen sensor, and detect cleanings."""
        wear = self.convert_to_wear(readings.signal)
        is_low = mark_low_readings(readings.signal, self._get_min_running_signal())
        wear[is_low] = np.nan
        relative_airflow = np.where(is_low & ~readings.has_airflow, 0, readings.relative_airflow)

        frozen_event, flatline_duration = self._reject_frozen_readings(readings, wear, is_low)

        series = self._build_series(readings, wear)
        sawtooth = Sawtooth.detect(series, self.is_cleanable or len(readings.raw.logged_cleaning_times) > 0)
        if sawtooth is None and self.baseline_signal < self.limit and not series.has_airflow.all():
            rows = np.flatnonzero(~np.isnan(wear))
            fractions = np.where(series.has_airflow, 1, estimate_slowdown_fractions(series))
            relative_airflow[rows] *= fractions ** (1 / readings.airflow_exponent)
            wear[rows[fractions < 1]] = np.nan
            series = self._build_series(readings, wear)
        return _ScreenedReadings(wear, relative_airflow, is_low, series, sawtooth, frozen_event, flatline_duration)

    def _reject_frozen_readings(
        self, readings: NormalizedReadings, wear: FloatArray, is_low: BoolArray
    ) -> tuple[Event | None, float]:
        """Set `wear` to NaN where the sensor was frozen. Return the active event and the duration of its flatline."""
        if readings.raw.deadband:
            return None, 0.0
        time = readings.time
        zero_signal = ZERO_SIGNAL_FRACTION * abs(self.limit)
        # A value that froze at a low airflow is far below a new filter's after normalization to a higher one.
        is_scaled_down = is_low & (readings.raw.signal > zero_signal) & readings.has_airflow
        rows = np.flatnonzero(~np.isnan(wear) | is_scaled_down | mark_nonzero_stop_readings(readings, zero_signal))
        event = None
        flatline_duration = 0.0
        for run in find_frozen_runs(time[rows], readings.raw.signal[rows], readings.gain[rows], self.day_length):
            # A signal that was never anything but constant is kept, because it is the only estimate of the wear.
            start = rows[run.start + 1] if run.start else len(time)
            wear[start : rows[run.end - 1] + 1] = np.nan
            if run.end < len(rows) or is_low[rows[run.start] :].all():
                continue
            event = event or Event(run.kind, float(time[start]) if run.start else np.inf, np.inf)
            if run.is_flatline:
                flatline_duration = float(time[rows[-1]] - time[rows[run.start]])
        return event, flatline_duration

    def _build_series(self, readings: NormalizedReadings, wear: FloatArray) -> WearSeries:
        rows = np.flatnonzero(~np.isnan(wear))
        deadband_wear = readings.raw.deadband / abs(self.limit - self.baseline_signal)
        return WearSeries(
            time=readings.time[rows],
            wear=wear[rows],
            relative_airflow=readings.relative_airflow[rows],
            has_airflow=readings.has_airflow[rows],
            airflow_exponent=readings.airflow_exponent,
            end_time=float(readings.time[-1]),
            zero_wear=float(self.convert_to_wear(0)),
            min_step=max(self.min_step, MIN_STEP_DEADBANDS * deadband_wear),
            day_length=self.day_length,
        )

    def _create_interpreter(
        self, readings: NormalizedReadings, screened: _ScreenedReadings
    ) -> tuple[StepInterpreter, list[tuple[float, float]]]:
        """Return the interpreter of the unit's steps, and the periods of its dips."""
        time = readings.time
        sawtooth = screened.sawtooth
        series = _subsample_series(screened.series if sawtooth is None else sawtooth.residual_series)
        steps, dips = detect_steps(series)
        dip_periods = [(series.get_time(dip.start), series.get_time(dip.end)) for dip in dips]

        fall_indices = [*(step.index for step in steps if step.sustained_size), *(dip.start for dip in dips)]
        shifts = [] if sawtooth else detect_shifts(series, fall_indices)

        plausible_slowdown = 0.0
        if not readings.has_airflow.all():
            is_reduced = np.isnan(screened.wear) & ~np.isnan(readings.raw.signal)
            for period in dip_periods:
                is_reduced[slice(*np.searchsorted(time, period))] = True
            plausible_slowdown = estimate_plausible_duration(time, is_reduced, self.day_length)

        logged_times = readings.raw.logged_replacement_times
        unit_limit = readings.raw.limit
        interpreter = StepInterpreter(
            series=series,
            steps=steps,
            shifts=shifts,
            profile=self.profile,
            logged_times=logged_times[logged_times >= time[0] - LOG_PRECISION_DAYS * self.day_length],
            logged_cleaning_times=readings.raw.logged_cleaning_times,
            limit_wear=1.0 if unit_limit is None else float(self.convert_to_wear(unit_limit)),
            plausible_slowdown=plausible_slowdown,
            min_offset=0 if sawtooth is None else sawtooth.max_amplitude,
        )
        return interpreter, dip_periods

    def _classify_last_readings(
        self, readings: NormalizedReadings, screened: _ScreenedReadings, plausible_stop: float
    ) -> Event | None:
        """Return the event that explains a signal near zero or a stopped fan at the end of the readings, if any."""
        time = readings.time
        is_off = readings.relative_airflow == 0
        if not (is_off[-1] or screened.is_low[-1]):
            return None
        running_rows = np.flatnonzero(~screened.is_low & ~np.isnan(readings.signal))
        start = int(running_rows[-1]) + 1 if len(running_rows) else 0
        low_rows = start + np.flatnonzero(screened.is_low[start:])
        if not len(low_rows):
            fault_start = find_airflow_fault_start(readings, start, self.baseline_signal, self.day_length)
            if fault_start is not None:
                return Event(EventKind.AIRFLOW_ZERO, fault_start, np.inf)
            return Event(EventKind.STOP, float(time[start]), np.inf)

        start_time = float(time[low_rows[0]])
        if not readings.has_airflow[low_rows[-1]]:
            if time[-1] - time[max(int(low_rows[0]) - 1, 0)] < plausible_stop:
                return Event(EventKind.SLOWDOWN, start_time, np.inf)
        elif not screened.series.is_change_confirmed(time[max(start - 1, 0)], time[low_rows], CONFIRMATION_DAYS):
            return Event(EventKind.STOP if is_off[-1] else EventKind.UNCONFIRMED_FALL, start_time, np.inf)
        zero_signal = ZERO_SIGNAL_FRACTION * abs(self.limit)
        kind = classify_low_signal(readings.signal[running_rows], readings.signal[low_rows], zero_signal)
        return Event(kind, start_time, np.inf)

    def _get_min_running_signal(self) -> float:
        """Return the signal below which no air passes the filter, or -inf if a new filter's signal is near zero."""
        if self.baseline_signal < self.limit:
            min_clean_signal = self.baseline_signal + self.profile.min_clean_wear * (self.limit - self.baseline_signal)
            signal = MIN_RUNNING_FRACTION_OF_BASELINE * self.baseline_signal
            signal = min(signal, max(min_clean_signal, MIN_RUNNING_FRACTION_OF_LIMIT * self.limit))
        else:
            signal = MIN_RUNNING_FRACTION_OF_LIMIT * self.limit
        return signal if signal > ZERO_SIGNAL_FRACTION * abs(self.limit) else -np.inf


def _rank_active_event(event: Event) -> tuple[bool, float]:
    """Order events so that a fault precedes a stop or an unconfirmed fall, and otherwise the earliest is first."""
    return event.kind.condition in (FilterCondition.NORMAL, FilterCondition.STOPPED), event.start


def _subsample_series(series: WearSeries) -> WearSeries:
    """Return at most `MAX_READINGS_PER_DAY` readings a day, including the last one."""
    stride = series.count_readings(1 / MAX_READINGS_PER_DAY, minimum=1)
    if stride == 1:
        return series
    rows: IntArray = np.arange((len(series.time) - 1) % stride, len(series.time), stride)
    return replace(
        series,
        time=series.time[rows],
        wear=series.wear[rows],
        relative_airflow=series.relative_airflow[rows],
        has_airflow=series.has_airflow[rows],
    )


def _find_slope_event(
    interpreter: StepInterpreter, sawtooth: Sawtooth | None, replacements: list[Replacement], is_stored_on_change: bool
) -> Event | None:
    """Return the fault that the slope of the latest readings shows, if any."""
    if sawtooth is not None:
        return Event(EventKind.NO_LOADING, sawtooth.times[-1], np.inf) if sawtooth.has_stopped_loading() else None
    series = interpreter.series
    if has_never_loaded(series, replacements):
        return Event(EventKind.NO_LOADING, replacements[-1].time, np.inf)
    if is_stored_on_change:
        return None  # A held value is flat, and a frozen sensor appears as a silent one.
    start_index = int(np.searchsorted(series.time, replacements[-1].time)) if replacements else 0
    last_step_index = interpreter.steps[-1].index if interpreter.steps else 0
    stall_index = find_stall_start(series, max(start_index, last_step_index))
    return None if stall_index is None else Event(EventKind.FROZEN, series.get_time(stall_index), np.inf)
