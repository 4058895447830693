"""Change-point detection: the steps in a unit's wear, and the dips that a fall and its recovery form."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mfg_ops.preprocessing import FloatArray, IntArray
from mfg_ops.rul.events.series import WearSeries
from mfg_ops.rul.time_series import compute_median, find_runs

# An abrupt step is complete within STEP_DAYS. Its levels are medians over LEVEL_DAYS on each side.
STEP_DAYS = 0.25
LEVEL_DAYS = 0.5
MAX_LEVEL_SAMPLE_COUNT = 13
# A change that reaches this fraction of the step threshold is examined further.
CANDIDATE_FRACTION = 0.75
# A gradual fall takes up to this many days, and must exceed a multiple of the step threshold.
GRADUAL_FALL_DAYS = 4
GRADUAL_THRESHOLD_MULTIPLE = 1.5

# A fall counts from the median of this period, so that the end of a humid spell is not a fall.
SUSTAINED_DAYS = 8
MIN_SUSTAINED_READINGS = 5
MAX_TRANSIENT_DAYS = 4
# With a shorter history, the earlier level can be a humid spell, whose end lowers the signal by up to this fraction.
MAX_WEATHER_FRACTION = 0.3
# A recovery regains this fraction of a fall. If it is a step, the step alone regains RECOVERY_STEP_FRACTION.
RECOVERY_FRACTION = 0.7
RECOVERY_STEP_FRACTION = 0.6
MAX_OVERSHOOT_FRACTION = 0.25
MAX_OFFSET_GROWTH = 0.5
# Weather can reverse a fall for a day or two, so a recovery must last, unless it ends a short dip that is this deep.
MAX_WEATHER_WEAR = 0.25
# The recovery of a long dip counts once it has been observed for this fraction of the dip, or for MAX_TRANSIENT_DAYS.
MIN_OBSERVED_RECOVERY_FRACTION = 0.05

# The bounds of the drop threshold, for the least and the most noisy signal.
MIN_DROP_THRESHOLD = 0.03
MAX_DROP_THRESHOLD = 0.15
NOISE_LAG = 3
NOISE_QUANTILE = 0.9
NOISE_MULTIPLE = 4
MAX_NOISE_SAMPLE_WEAR = 0.25
MIN_NOISE_SAMPLE_COUNT = 100


@dataclass(frozen=True)
class Step:
    """A change of wear from the level `before` to the level `after`, which starts at the reading `index`.

    `threshold` is the smallest significant size. `sustained_size` is the size of a fall from the level that the filter
    had sustained, or 0 if that is insignificant. `gain_before` and `gain_after` are the factors by which the airflow
    scales the raw signal. `initial_after` is the first level after a fall that settled at another one, or NaN.
    """

    index: int
    before: float
    after: float
    threshold: float
    is_abrupt: bool
    gain_before: float
    gain_after: float
    sustained_size: float = 0.0
    initial_after: float = np.nan

    @property
    def is_fall(self) -> bool:
        """Whether the wear decreases."""
        return self.after < self.before

    @property
    def size(self) -> float:
        """The absolute change of wear."""
        return abs(self.after - self.before)


class Dip(NamedTuple):
    """The readings from index `start` to just before `end`, after which the wear returned to its previous level."""

    start: int
    end: int


def estimate_drop_threshold(smoothed_wear_by_cycle: list[FloatArray]) -> float:
    """Return the smallest drop in wear that counts as a step.

    The threshold is a multiple of the spread of the drops within the cycles at low wear. The quantile is low enough to
    exclude undetected replacements. The replacement of a filter with less wear than the threshold is not detected.
    """
    drops_by_cycle = []
    for wear in smoothed_wear_by_cycle:
        wear_before = wear[:-NOISE_LAG]
        drops_by_cycle.append((wear_before - wear[NOISE_LAG:])[wear_before < MAX_NOISE_SAMPLE_WEAR])
    if sum(map(len, drops_by_cycle)) <= MIN_NOISE_SAMPLE_COUNT:
        return MAX_DROP_THRESHOLD
    median_drop, high_drop = np.quantile(np.concatenate(drops_by_cycle), [0.5, NOISE_QUANTILE])
    return float(np.clip(NOISE_MULTIPLE * (high_drop - median_drop), MIN_DROP_THRESHOLD, MAX_DROP_THRESHOLD))


def detect_steps(series: WearSeries) -> tuple[list[Step], list[Dip]]:
    """Return the steps that are not part of a dip, and the dips, both in time order."""
    if len(series.time) < MIN_SUSTAINED_READINGS:
        return [], []
    abrupt_steps = _find_abrupt_steps(series)
    steps = sorted([*abrupt_steps, *_find_gradual_falls(series, abrupt_steps)], key=lambda step: step.index)

    remaining_steps = []
    dips = []
    is_valid = np.ones(len(series.time), dtype=bool)
    sustained_size = series.count_readings(SUSTAINED_DAYS, MIN_SUSTAINED_READINGS)
    start_index = 0
    resume_index = 0
    for position, step in enumerate(steps):
        if step.index < resume_index:
            continue
        if step.is_fall:
            history = series.smoothed_wear[start_index : step.index][is_valid[start_index : step.index]]
            fall_size = min(step.before, compute_median(history[-sustained_size:])) - step.after
            is_brief = len(history) < series.count_readings(MAX_TRANSIENT_DAYS)
            min_size = MAX_WEATHER_FRACTION * series.get_magnitude(step.before) if is_brief else 0
            if fall_size >= CANDIDATE_FRACTION * step.threshold and step.size >= min(min_size, 2 * MAX_WEATHER_WEAR):
                step = replace(step, sustained_size=fall_size)
        if not step.sustained_size:
            remaining_steps.append(step)
            continue
        recovery_index = _find_recovery(series, step, steps[position + 1 :], start_index)
        if recovery_index is None:
            step, resume_index = _settle_fall(series, step)
            remaining_steps.append(step)
            start_index = step.index
        else:
            dips.append(Dip(step.index, recovery_index))
            is_valid[step.index : recovery_index] = False
            resume_index = recovery_index + series.count_readings(STEP_DAYS, minimum=2)
    return remaining_steps, dips


def _find_abrupt_steps(series: WearSeries) -> list[Step]:
    """Return the significant changes, in either direction, that are complete within `STEP_DAYS`."""
    wear = series.smoothed_wear
    lag = min(series.count_readings(STEP_DAYS), len(wear) - 1)
    window_size = series.count_readings(LEVEL_DAYS)
    sample_count = min(window_size, MAX_LEVEL_SAMPLE_COUNT)
    changes = wear[lag:] - wear[:-lag]
    thresholds = series.compute_step_threshold(wear[:-lag], sample_count)

    indices_by_direction = []
    for direction in (-1, 1):
        run_starts, run_ends = find_runs(direction * changes > CANDIDATE_FRACTION * thresholds)
        search_indices = np.minimum(run_starts[:, None] + np.arange(1, 2 * lag + 1), len(wear) - 1)
        increments = direction * (wear[search_indices] - wear[search_indices - 1])
        indices_by_direction.append(search_indices[np.arange(len(run_starts)), increments.argmax(axis=1)])
        # A steep trend makes one long run, in which a step can come after the searched readings.
        is_long = run_ends - run_starts > lag + 1
        for start, end in zip(run_starts[is_long].tolist(), (run_ends[is_long] + lag).tolist(), strict=True):
            indices_by_direction.append(start + 1 + (direction * np.diff(wear[start:end])).argmax(keepdims=True))
    indices = np.unique(np.concatenate(indices_by_direction))
    return _measure_steps(series, indices, indices, window_size, is_abrupt=True)


def _find_gradual_falls(series: WearSeries, abrupt_steps: list[Step]) -> list[Step]:
    """Return the falls that take up to `GRADUAL_FALL_DAYS`, such as that of a widening tear."""
    block_size = series.count_readings(1, minimum=1)
    first_index = len(series.time) % block_size
    # The median of each day, by partitioning, which is several times faster than numpy.median.
    blocks = np.partition(series.smoothed_wear[first_index:].reshape(-1, block_size), block_size // 2, axis=1)
    levels = blocks[:, block_size // 2]
    lag = GRADUAL_FALL_DAYS + 1
    if len(levels) < lag + 2:
        return []
    levels_before = np.minimum(levels[: -lag - 1], levels[1:-lag])
    levels_after = np.maximum(levels[lag:-1], levels[lag + 1 :])
    thresholds = GRADUAL_THRESHOLD_MULTIPLE * series.compute_step_threshold(levels_before, 2 * block_size + 1)
    run_starts, _ = find_runs(levels_before - levels_after > thresholds)
    start_indices = first_index + (run_starts + 2) * block_size
    end_indices = first_index + (run_starts + lag) * block_size

    abrupt_indices = np.array([step.index for step in abrupt_steps if step.is_fall], dtype=int)
    margin = 2 * block_size
    is_gradual = np.searchsorted(abrupt_indices, start_indices - margin) == np.searchsorted(
        abrupt_indices, end_indices + margin
    )
    steps = _measure_steps(series, start_indices[is_gradual], end_indices[is_gradual], 2 * block_size, is_abrupt=False)
    return [step for step in steps if step.is_fall]


def _measure_steps(
    series: WearSeries, start_indices: IntArray, end_indices: IntArray, window_size: int, is_abrupt: bool
) -> list[Step]:
    """Compare the levels before `start_indices` and from `end_indices`, and return the significant steps."""
    if not len(start_indices):
        return []
    sample_count = min(window_size, MAX_LEVEL_SAMPLE_COUNT)
    fractions = (np.arange(sample_count) + 0.5) / sample_count
    sizes_before = np.minimum(window_size, start_indices)[:, None]
    sizes_after = np.minimum(window_size, len(series.time) - end_indices)[:, None]
    windows = np.array(
        [
            start_indices[:, None] - 1 - (fractions * sizes_before).astype(int),
            end_indices[:, None] + (fractions * sizes_after).astype(int),
        ]
    )
    before, after = _compute_medians(series.smoothed_wear[windows])
    airflows = _compute_medians(series.relative_airflow[windows])
    airflow_errors = series.exponent_error * np.abs(np.log(airflows[1] / airflows[0]))
    thresholds = series.compute_step_threshold(before, sample_count)
    is_significant = np.abs(after - before) > thresholds + airflow_errors * series.get_magnitude(after)
    columns = (start_indices, before, after, thresholds, *airflows**series.airflow_exponent)
    return [
        Step(index, level_before, level_after, threshold, is_abrupt, gain_before, gain_after)
        for index, level_before, level_after, threshold, gain_before, gain_after in zip(
            *(column[is_significant].tolist() for column in columns), strict=True
        )
    ]


def _compute_medians(windows: FloatArray) -> FloatArray:
    """Return the medians along the last axis. For short windows, sorting is several times faster than numpy.median."""
    windows = np.sort(windows)
    size = windows.shape[-1]
    return (windows[..., (size - 1) // 2] + windows[..., size // 2]) / 2


def _settle_fall(series: WearSeries, fall: Step) -> tuple[Step, int]:
    """Return a lasting `fall` with its final level, and the index from which a further step is a separate one.

    Without an airflow reading, a filter can be replaced while the fan is slowed, so the first level is unreliable.
    """
    if series.has_airflow[fall.index]:
        return fall, fall.index + series.count_readings(STEP_DAYS, minimum=2)
    end_index = min(fall.index + series.count_readings(MAX_TRANSIENT_DAYS), len(series.time))
    level = series.compute_level(max(end_index - series.count_readings(1), fall.index), end_index)
    if abs(level - fall.after) > MIN_DROP_THRESHOLD and level < fall.before - fall.threshold:
        sustained_size = max(fall.sustained_size + fall.after - level, fall.threshold)
        fall = replace(fall, after=level, initial_after=fall.after, sustained_size=sustained_size)
    return fall, end_index


def _find_recovery(series: WearSeries, fall: Step, later_steps: list[Step], start_index: int) -> int | None:
    """Return the index at which `fall` is reversed, or None if it does not start a dip.

    The wear of a new filter also reaches the previous level eventually. A recovery differs in that it is a step, or
    follows within `MAX_TRANSIENT_DAYS` and a quarter of the time since `start_index`.
    """
    recovered_wear = fall.after + RECOVERY_FRACTION * fall.sustained_size
    transient_size = series.count_readings(MAX_TRANSIENT_DAYS)

    def is_lasting(rise: Step) -> bool:
        dip_size = rise.index - fall.index
        if fall.sustained_size > MAX_WEATHER_WEAR and dip_size <= transient_size:
            return True
        is_observed = len(series.time) - rise.index >= min(MIN_OBSERVED_RECOVERY_FRACTION * dip_size, transient_size)
        min_level = max(recovered_wear, rise.before + RECOVERY_STEP_FRACTION * rise.size)
        return is_observed and series.compute_level(rise.index, rise.index + transient_size) >= min_level

    resume_index = 0
    for step in later_steps:
        if step.size < RECOVERY_STEP_FRACTION * fall.sustained_size or step.index < resume_index:
            continue
        if step.is_fall:
            break
        growth = step.before - fall.after
        is_equal_size = abs(step.size - fall.size) < (1 - RECOVERY_FRACTION) * fall.size
        # A filter keeps loading during an offset, which a step of the same size ends.
        max_growth = min(3 * fall.size, MAX_OFFSET_GROWTH) if is_equal_size else fall.sustained_size / 3
        # A rise to far above the earlier level is a step of its own, such as a change of unit after a replacement.
        max_wear = fall.before + MAX_OVERSHOOT_FRACTION * series.get_magnitude(fall.before) + 3 * max(growth, 0)
        if recovered_wear <= step.after < max_wear and growth < max_growth and is_lasting(step):
            return step.index
        resume_index = step.index + transient_size

    search_start = fall.index + int(np.argmax(series.smoothed_wear[fall.index :] < recovered_wear))
    search_end = search_start + min(transient_size, (fall.index - start_index) // 4)
    is_recovered = series.smoothed_wear[search_start:search_end] >= fall.after + RECOVERY_FRACTION * fall.size
    if not is_recovered.any():
        return None
    index = search_start + int(is_recovered.argmax())
    return index if series.compute_level(index, index + transient_size) >= recovered_wear else None
