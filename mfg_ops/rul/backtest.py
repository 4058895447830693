"""Rolling-origin evaluation: the forecasts and alerts that the data available at each past time would have given."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.base import clone

from mfg_ops.errors import DataError
from mfg_ops.parallel import get_cpu_count, limit_blas_threads
from mfg_ops.preprocessing import FloatArray
from mfg_ops.rul.cross_validation import select_validation_targets
from mfg_ops.rul.cycles import select_recent_cycles
from mfg_ops.rul.distribution import QUANTILE_LEVELS, RULDistribution
from mfg_ops.rul.model import FilterLifeModel
from mfg_ops.rul.readings import UnitReadings
from mfg_ops.rul.segmented_fleet import SegmentedFleet
from mfg_ops.rul.wear import WearMethod

logger = logging.getLogger(__name__)

# The backtest starts when this fraction of the cycles has ended.
INITIAL_TRAINING_FRACTION = 0.35
# The alpha-lambda accuracy accepts a relative error of ALPHA at the fraction LAMBDA of the lifetime.
ALPHA = 0.2
LAMBDA = 0.5
# A warning with less lead time is late.
MIN_LEAD_DAYS = 7
COMPARISON_CHECKPOINT_COUNT = 10
LEAD_TOLERANCE_DAYS = 1e-6
# The fixed-interval baseline is allowed at least this overrun rate.
MIN_CALENDAR_OVERRUN_RATE = 0.02
# A detected start that is at most this much earlier than the true start of a cycle is the same replacement.
START_TOLERANCE_DAYS = 3
MAX_CALENDAR_CYCLES = 200
# The advised interval is at most this multiple of the current one. Beyond the loads that filters have survived, the
# curve can change its regime, and no reading bounds that risk.
MAX_INTERVAL_RATIO = 1.2

BACKTEST_COLUMNS = ["cycle", "unit", "age", "true_rul", "is_replacement_detected", "rul", "lower", "upper"]


@dataclass(frozen=True)
class CompletedCycle:
    """A service cycle that reached a threshold at `failure_time`, with all readings of its unit.

    `threshold` is a normalized signal. It is the limit, unless the filter was replaced earlier.
    """

    readings: UnitReadings
    start_time: float
    failure_time: float
    threshold: float


class _ThresholdForecast(NamedTuple):
    detected_start_time: float
    distribution: RULDistribution


@dataclass(frozen=True)
class CalendarEstimate:
    """The replacement interval of a plant whose filters rarely reach the limit.

    Attributes
    ----------
    threshold : float
        The median of the thresholds against which the forecasts were scored.
    current_interval : float
        The median age at replacement.
    safe_interval : float
        The age before which `MIN_CALENDAR_OVERRUN_RATE` of the filters are forecast to reach the limit, up to
        `MAX_INTERVAL_RATIO` times `current_interval`. It is not extended if the dustiest season may be unobserved.
    """

    threshold: float
    current_interval: float
    safe_interval: float


@dataclass(frozen=True)
class BacktestResult:
    """The forecasts of a backtest, and the alert thresholds at which they are evaluated.

    Attributes
    ----------
    forecasts : DataFrame
        One row per cycle and forecast time, with `BACKTEST_COLUMNS`. `is_replacement_detected` is whether the
        replacement that started the cycle had been detected at that time.
    warn_days, critical_days : float
        An alert of that severity is raised when `lower` is below the threshold.
    calendar_estimate : CalendarEstimate or None
        None if every evaluated cycle reached the limit.
    """

    forecasts: pd.DataFrame
    warn_days: float
    critical_days: float
    calendar_estimate: CalendarEstimate | None = None

    def compute_metrics(self) -> dict[str, float]:
        """Return the accuracy and alert metrics that docs/filter-life.md defines."""
        forecasts = self.forecasts
        row_lifetimes = forecasts["age"] + forecasts["true_rul"]
        lifetimes = row_lifetimes.groupby(forecasts["cycle"]).first()
        absolute_errors = (forecasts["rul"] - forecasts["true_rul"]).abs()
        lambda_rows = (forecasts["age"] / row_lifetimes - LAMBDA).abs().groupby(forecasts["cycle"]).idxmin()

        # Until the replacement is detected, an alert refers to the previous filter.
        alertable = forecasts[forecasts["is_replacement_detected"] & (forecasts["upper"] < np.inf)]
        warnings = alertable[alertable["lower"] < self.warn_days]
        lead_times = warnings.groupby("cycle")["true_rul"].max().reindex(lifetimes.index, fill_value=0)

        # The simulated policy replaces a filter on the date that its first critical alert gives.
        first_alerts = alertable[alertable["lower"] < self.critical_days].sort_values("age").groupby("cycle").first()
        planned_ages = (first_alerts["age"] + first_alerts["lower"]).reindex(lifetimes.index, fill_value=np.inf)
        overrun_rate = (planned_ages > lifetimes).mean()
        metrics = {
            "lives": len(lifetimes),
            "mae": absolute_errors.mean(),
            "rmse": (absolute_errors**2).mean() ** 0.5,
            "coverage": forecasts["true_rul"].between(forecasts["lower"], forecasts["upper"]).mean(),
            "alpha_lambda": (absolute_errors <= ALPHA * forecasts["true_rul"])[lambda_rows].mean(),
            "median_lead": lead_times.median(),
            "shortest_lead": lead_times.min(),
            "late_warnings": (lead_times < MIN_LEAD_DAYS - LEAD_TOLERANCE_DAYS).mean(),
            "overruns": overrun_rate,
        }
        if estimate := self.calendar_estimate:
            return metrics | {
                "threshold": estimate.threshold,
                "current_interval": estimate.current_interval,
                "calendar": estimate.safe_interval,
                "extension": estimate.safe_interval - estimate.current_interval,
            }
        calendar_interval = np.quantile(lifetimes, max(overrun_rate, MIN_CALENDAR_OVERRUN_RATE), method="lower")
        alert_service_time = np.minimum(planned_ages, lifetimes).sum()
        calendar_service_time = lifetimes.clip(upper=calendar_interval).sum()
        return metrics | {"calendar": calendar_interval, "life_saved": alert_service_time / calendar_service_time - 1}


def run_backtest(
    model: FilterLifeModel,
    fleet: list[UnitReadings],
    warn_days: float = 30,
    critical_days: float = 7,
    fit_count: int = 4,
    max_cycles: int = 200,
    max_forecasts_per_cycle: int = 400,
    report_progress: Callable[[str], None] = logger.info,
) -> BacktestResult:
    """Refit `model` at evenly spaced past times, and forecast finished cycles from the data available then.

    If most filters are replaced before the limit, each is scored against a lower threshold that it did reach, and the
    result estimates how far the replacement interval could be extended.

    Parameters
    ----------
    model : FilterLifeModel
        The estimator to clone for each fit. It need not be fitted.
    fleet : list of UnitReadings
        The whole history, with times in days since the Unix epoch.
    warn_days, critical_days : float
        The alert thresholds.
    fit_count : int
        The number of fits. Each runs with its forecasts in a worker process, if there are several CPU cores.
    max_cycles : int
        The number of most recent cycles to evaluate.
    max_forecasts_per_cycle : int
        Forecasts are daily, or less frequent if a cycle would otherwise need more than this many.
    report_progress : callable
        Called with a message at the start and after each fit.

    Raises
    ------
    DataError
        If there are too few finished cycles.
    """
    segmented_fleet = model.segment_fleet(fleet, has_datetime_axis=True)
    cycles, start_time = _select_test_cycles(find_completed_cycles(segmented_fleet), warn_days, max_cycles)
    is_censored = any(cycle.threshold != model.limit for cycle in cycles)
    if is_censored:
        # An age limit is the replacement policy under evaluation, and would reveal when each threshold is reached.
        model = clone(model).set_params(max_age=None)
    fit_times = np.linspace(start_time, cycles[-1].failure_time, fit_count + 1)
    forecast_times = [
        _schedule_forecasts(max(cycle.start_time, start_time), cycle.failure_time, max_forecasts_per_cycle)
        for cycle in cycles
    ]
    report_progress(f"Forecasting {len(cycles)} service cycles")
    # A forecast consists of short NumPy calls that hold the interpreter lock, so threads would not be faster.
    period_rows = Parallel(min(get_cpu_count(), fit_count), return_as="generator", max_nbytes=None)(
        delayed(_forecast_period)(model, fleet, cycles, forecast_times, *period) for period in pairwise(fit_times)
    )
    rows = []
    for fit_number, new_rows in enumerate(period_rows, start=1):
        report_progress(f"Finished fit {fit_number} of {fit_count}")
        rows += new_rows
    calendar_estimate = None
    if is_censored:
        report_progress("Estimating the replacement interval")
        threshold = float(np.median([cycle.threshold for cycle in cycles]))
        calendar_estimate = _estimate_calendar(model.fit_segmented_fleet(segmented_fleet), segmented_fleet, threshold)
    return BacktestResult(pd.DataFrame(rows, columns=BACKTEST_COLUMNS), warn_days, critical_days, calendar_estimate)


def find_completed_cycles(fleet: SegmentedFleet) -> list[CompletedCycle]:
    """Return the validation targets of `fleet` in order of time."""
    limit = fleet.indicator.limit
    readings_by_cycle = {cycle: unit.readings for unit in fleet.units for cycle in unit.cycles}
    completed_cycles = [
        CompletedCycle(
            readings=readings_by_cycle[target.cycle],
            start_time=target.cycle.start_time,
            failure_time=target.crossing_time,
            threshold=limit if target.threshold == 1 else float(fleet.indicator.convert_to_signal(target.threshold)),
        )
        for target in select_validation_targets(fleet.valid_cycles)
    ]
    return sorted(completed_cycles, key=lambda cycle: cycle.failure_time)


def compute_forecast_errors(model: FilterLifeModel, cycles: list[CompletedCycle]) -> pd.DataFrame:
    """Return the errors of a fitted `model` at `COMPARISON_CHECKPOINT_COUNT` evenly spaced times in each of `cycles`.

    The columns are `cycle` (the index in `cycles`), `life_fraction` and `error`. The error is the predicted minus the
    true RUL, or NaN if there is no forecast.
    """
    rows = []
    for cycle_index, cycle in enumerate(cycles):
        for life_fraction in (np.arange(COMPARISON_CHECKPOINT_COUNT) + 0.5) / COMPARISON_CHECKPOINT_COUNT:
            time = cycle.start_time + life_fraction * (cycle.failure_time - cycle.start_time)
            forecast = _forecast_threshold(model, cycle, time)
            rul = np.nan if forecast is None else forecast.distribution.rul
            rows.append((cycle_index, life_fraction, rul - (cycle.failure_time - time)))
    return pd.DataFrame(rows, columns=["cycle", "life_fraction", "error"])


@limit_blas_threads
def _forecast_period(
    model: FilterLifeModel,
    fleet: list[UnitReadings],
    cycles: list[CompletedCycle],
    forecast_times: list[FloatArray],
    fit_time: float,
    end_time: float,
) -> list[dict[str, Any]]:
    """Fit a clone of `model` at `fit_time`, and return a row for each cycle's `forecast_times` up to `end_time`."""
    training_fleet = [readings.truncate(fit_time) for readings in fleet]
    fitted_model = clone(model).fit_fleet(training_fleet, has_datetime_axis=True)
    rows = []
    for cycle_index, (cycle, times) in enumerate(zip(cycles, forecast_times, strict=True)):
        for time in times[(times >= fit_time) & (times < end_time)]:
            forecast = _forecast_threshold(fitted_model, cycle, time)
            if forecast is None:
                continue
            detected_start_time, distribution = forecast
            rows.append(
                {
                    "cycle": cycle_index,
                    "unit": cycle.readings.unit,
                    "age": time - cycle.start_time,
                    "true_rul": cycle.failure_time - time,
                    "is_replacement_detected": detected_start_time > cycle.start_time - START_TOLERANCE_DAYS,
                    "rul": distribution.rul,
                    "lower": distribution.lower,
                    "upper": distribution.upper,
                }
            )
    return rows


def _forecast_threshold(model: FilterLifeModel, cycle: CompletedCycle, time: float) -> _ThresholdForecast | None:
    """Forecast when `cycle` reaches its threshold from the data available at `time`. Return None without readings."""
    forecast = model.forecast_unit(cycle.readings, time)
    if forecast is None:
        return None
    detected_cycle = forecast.cycles[-1]
    distribution = forecast.distribution
    baseline_signal = model.health_indicator_.baseline_signal
    threshold_wear = (cycle.threshold - baseline_signal) / (model.limit - baseline_signal)
    if threshold_wear != detected_cycle.limit_wear:
        distribution = model.predict_distribution(replace(detected_cycle, limit_wear=threshold_wear))
        distribution = distribution.advance_time(time - detected_cycle.time[-1])
    return _ThresholdForecast(detected_cycle.start_time, distribution)


def _estimate_calendar(model: FilterLifeModel, fleet: SegmentedFleet, threshold: float) -> CalendarEstimate:
    """Pool the lifetime distributions of the replaced filters, each forecast by the fitted `model` at its removal."""
    cycles = [cycle for cycle in fleet.valid_cycles if cycle.is_replaced or cycle.is_complete]
    cycles = select_recent_cycles([cycle for cycle in cycles if cycle.is_observed_from_install], MAX_CALENDAR_CYCLES)
    lifetimes = np.empty((len(cycles), len(QUANTILE_LEVELS)))
    for index, cycle in enumerate(cycles):
        (crossing_time,) = cycle.compute_crossing_times(np.array([cycle.limit_wear]))
        if np.isnan(crossing_time):
            lifetimes[index] = cycle.age + model.predict_distribution(cycle).quantiles
        else:
            lifetimes[index] = crossing_time - cycle.start_time
    forecast_interval = float(np.nanquantile(lifetimes, MIN_CALENDAR_OVERRUN_RATE, method="lower"))
    current_interval = float(np.median([cycle.age for cycle in cycles]))
    has_unknown_seasons = isinstance(model.method_, WearMethod) and model.method_.climate.has_unknown_seasons
    max_interval = current_interval if has_unknown_seasons else MAX_INTERVAL_RATIO * current_interval
    return CalendarEstimate(threshold, current_interval, min(forecast_interval, max_interval))


def _select_test_cycles(
    cycles: list[CompletedCycle], warn_days: float, max_cycles: int
) -> tuple[list[CompletedCycle], float]:
    """Return the cycles to evaluate and the start time of the backtest.

    A cycle that is in progress at the start is included only if at least `2 * warn_days` of it remain, so that the
    start does not shorten its warning lead time.
    """
    start_time = cycles[int(INITIAL_TRAINING_FRACTION * (len(cycles) - 1))].failure_time if cycles else np.inf
    test_cycles = [cycle for cycle in cycles if max(cycle.start_time, cycle.failure_time - 2 * warn_days) >= start_time]
    test_cycles = test_cycles[-max_cycles:]
    if not test_cycles:
        raise DataError(
            f"Cannot run a backtest: {len(cycles)} filters were observed from new to the limit or to their "
            "replacement, which leaves none to evaluate after the training period. Load a longer history."
        )
    return test_cycles, max(start_time, min(cycle.start_time for cycle in test_cycles))


def _schedule_forecasts(start_time: float, failure_time: float, max_count: int) -> FloatArray:
    """Return evenly spaced forecast times, aligned so that one is exactly `MIN_LEAD_DAYS` before `failure_time`."""
    interval = max((failure_time - start_time) / max_count, 1)
    times = failure_time - MIN_LEAD_DAYS + interval * np.arange(-max_count, MIN_LEAD_DAYS)
    return times[(times >= start_time) & (times < failure_time)]
