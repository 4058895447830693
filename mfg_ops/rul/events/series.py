"""The wear series in which steps are detected, with its noise level and its time scale."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mfg_ops.preprocessing import BoolArray, FloatArray
from mfg_ops.rul.time_series import (
    MAX_STATISTIC_SAMPLE_SIZE,
    apply_median_filter,
    compute_median,
    estimate_noise_std,
    fit_linear_trend,
    get_median_interval,
)

# A step is at least this fraction of the signal, but the requirement is at most MAX_STEP_THRESHOLD in wear.
MIN_RELATIVE_STEP = 0.1
MAX_STEP_THRESHOLD = 0.3
# The threshold in noise standard deviations, for levels that are medians of MIN_WINDOW_SIZE readings.
STEP_NOISE_MULTIPLE = 3.75
MIN_WINDOW_SIZE = 3
MIN_NOISE_DAYS = 4
MIN_SPIKE_FREE_READINGS = 200
MIN_SPIKE_FRACTION = 0.25
# Keeps relative quantities finite for a signal that starts at zero.
MIN_MAGNITUDE = 0.05
# A change is reported once it has lasted this long and shows in two readings.
CONFIRMATION_DAYS = 0.5
# This long after the last unchanged reading, that also confirms a rise, and one reading of a daily sensor is enough.
MAX_UNCONFIRMED_DAYS = 2.5
MAX_CONSTANT_AIRFLOW_RANGE = 0.1
# The bounds of the error of the fitted airflow exponent. The upper one applies until a unit's airflow has changed
# MIN_AIRFLOW_CHANGE_COUNT times by MIN_LOG_AIRFLOW_CHANGE.
EXPONENT_ERROR_BOUNDS = (0.1, 0.6)
MIN_AIRFLOW_CHANGE_COUNT = 12
MIN_LOG_AIRFLOW_CHANGE = 0.2


@dataclass(frozen=True)
class WearSeries:
    """The valid readings of one unit.

    Attributes
    ----------
    time, wear, relative_airflow : ndarray of shape (n_readings,)
        The readings, with no missing value.
    has_airflow : ndarray of shape (n_readings,)
        Whether the airflow was measured.
    airflow_exponent : float
        The power of the airflow to which the raw signal is proportional.
    end_time : float
        The time of the unit's last reading, which is not among the valid readings if the fan is off.
    zero_wear : float
        The wear that corresponds to a signal of 0.
    min_step : float
        The smallest change in wear that can be a step.
    day_length : float
        The duration that counts as one day.
    """

    time: FloatArray
    wear: FloatArray
    relative_airflow: FloatArray
    has_airflow: BoolArray
    airflow_exponent: float
    end_time: float
    zero_wear: float
    min_step: float
    day_length: float

    @cached_property
    def smoothed_wear(self) -> FloatArray:
        """The wear without spikes.

        A step at the end appears with its second reading. Its first is enough if `has_lasted` accepts it, or for a
        deep fall in a sensor that has never spiked downward.
        """
        wear = apply_median_filter(self.wear)
        if len(wear) > 1 and self.has_lasted(len(wear) - 1, CONFIRMATION_DAYS):
            wear[-1] = self.wear[-1]
        elif len(wear) >= MIN_SPIKE_FREE_READINGS and wear[-1] - self.wear[-1] > MAX_STEP_THRESHOLD:
            has_spiked = (wear[:-1] - self.wear[:-1] > MIN_SPIKE_FRACTION * self.get_magnitude(wear[:-1])).any()
            wear[-1] = wear[-1] if has_spiked else self.wear[-1]
        return wear

    @cached_property
    def sampling_interval(self) -> float:
        """The median time between readings."""
        return get_median_interval(self.time)

    @cached_property
    def relative_noise_std(self) -> float:
        """The standard deviation of the noise as a fraction of the signal.

        Without the airflow, night setbacks can be in most consecutive differences. They cancel at a lag of one day.
        """
        stride = 1 + max(len(self.wear) - 1, 0) // MAX_STATISTIC_SAMPLE_SIZE
        daily_lag = 1 if self.has_airflow.all() else self.count_readings(1, minimum=1)
        return min(
            estimate_noise_std(
                (self.wear[lag::stride] - self.wear[:-lag:stride]) / self.get_magnitude(self.smoothed_wear[lag::stride])
            )
            for lag in {1, daily_lag if len(self.wear) > MIN_NOISE_DAYS * daily_lag else 1}
        )

    @cached_property
    def exponent_error(self) -> float:
        """The largest plausible error of `airflow_exponent`, from how the wear responds to changes of airflow."""
        airflow_changes = np.diff(np.log(self.relative_airflow))
        rows = np.flatnonzero(np.abs(airflow_changes) > MIN_LOG_AIRFLOW_CHANGE)
        min_error, max_error = EXPONENT_ERROR_BOUNDS
        if len(rows) < MIN_AIRFLOW_CHANGE_COUNT:
            return max_error
        signal_changes = np.log(self.get_magnitude(self.wear[rows + 1]) / self.get_magnitude(self.wear[rows]))
        return min(min_error + 2 * compute_median(np.abs(signal_changes / airflow_changes[rows])), max_error)

    def count_readings(self, day_count: float, minimum: int = MIN_WINDOW_SIZE) -> int:
        """Return the number of readings in `day_count` days, or `minimum` if that is more."""
        return max(round(day_count * self.day_length / self.sampling_interval), minimum)

    def count_elapsed_readings(self, index: int) -> float:
        """Return the number of sampling intervals between the reading `index` and the one before it, at least 1."""
        return max(float(self.time[index] - self.time[index - 1]) / self.sampling_interval, 1)

    def is_after_gap(self, index: int, day_count: float) -> bool:
        """Return whether readings are missing for more than `day_count` days before the reading `index`."""
        return bool(self.time[index] - self.time[index - 1] - self.sampling_interval > day_count * self.day_length)

    def has_lasted(self, index: int, day_count: float) -> bool:
        """Return whether a change at the reading `index` has lasted `day_count` days, and is not a spike."""
        return self.is_change_confirmed(self.time[index - 1], self.time[index:], day_count)

    def is_change_confirmed(self, previous_time: float, changed_times: FloatArray, day_count: float) -> bool:
        """Return whether a change after `previous_time`, which shows at `changed_times`, has lasted `day_count` days.

        A sensor with few readings, or a fan that was off, can leave the start of the change unobserved for days.
        """
        is_overdue = self.end_time - previous_time >= MAX_UNCONFIRMED_DAYS * self.day_length
        if is_overdue and self.sampling_interval >= CONFIRMATION_DAYS * self.day_length:
            return True
        observed_days = (self.end_time - changed_times[0]) / self.day_length
        return len(changed_times) > 1 and observed_days >= (
            min(day_count, CONFIRMATION_DAYS) if is_overdue else day_count
        )

    def has_constant_airflow(self, start: int, end: int) -> bool:
        """Return whether the airflow is nearly constant from index `start` to just before `end`."""
        return bool(np.ptp(self.relative_airflow[start:end]) < MAX_CONSTANT_AIRFLOW_RANGE)

    def get_magnitude(self, wear: FloatArray | float) -> FloatArray:
        """Return the absolute signal at `wear`, in units of wear."""
        return np.maximum(np.abs(wear - self.zero_wear), MIN_MAGNITUDE)

    def get_noise_std(self, wear: float) -> float:
        """Return the standard deviation of one reading at the level `wear`."""
        return float(self.relative_noise_std * self.get_magnitude(wear))

    def compute_step_threshold(self, wear: FloatArray, window_size: int) -> FloatArray:
        """Return the smallest significant change from `wear` between two medians of `window_size` readings."""
        magnitude = self.get_magnitude(wear)
        noise_fraction = STEP_NOISE_MULTIPLE * self.relative_noise_std * np.sqrt(MIN_WINDOW_SIZE / window_size)
        threshold = np.clip(MIN_RELATIVE_STEP * magnitude, self.min_step, max(MAX_STEP_THRESHOLD, self.min_step))
        return np.maximum(threshold, noise_fraction * magnitude)

    def compute_level(self, start: int, end: int) -> float:
        """Return the median wear of the readings from index `start` to just before `end`."""
        return compute_median(self.smoothed_wear[start:end])

    def get_time(self, index: int) -> float:
        """Return the time of the reading `index`, or infinity for the index after the last reading."""
        return float(self.time[index]) if index < len(self.time) else np.inf

    def fit_slope(self, start: int, end: int) -> tuple[float, float]:
        """Return the wear gained per reading from index `start` to just before `end`, and its standard error."""
        wear = self.smoothed_wear[start:end]
        slope, offsets = fit_linear_trend(wear)
        return slope, self.get_noise_std(float(wear.mean())) / np.sqrt(offsets @ offsets)
