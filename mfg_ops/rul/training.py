"""Fitting and cross-validating a remaining useful life (RUL) method on service cycles."""

import logging
from functools import partial

import numpy as np

from mfg_ops.names import RULMethodName
from mfg_ops.rul.base import RULMethod
from mfg_ops.rul.cross_validation import (
    HeldOutForecast,
    ValidationTarget,
    cross_validate_cycles,
    select_validation_targets,
)
from mfg_ops.rul.cycles import ServiceCycle, get_lifetimes
from mfg_ops.rul.environment_bootstrap import EnvironmentBootstrapMethod
from mfg_ops.rul.time_series import choose_time_step
from mfg_ops.rul.trend import TrendMethod
from mfg_ops.rul.wear import WearMethod

logger = logging.getLogger(__name__)


def fit_method(
    method_name: str, cycles: list[ServiceCycle], has_datetime_axis: bool
) -> tuple[RULMethod, dict[str, float]]:
    """Return the fitted method and its metrics. Until one cycle has a known outcome, the method is the trend."""
    complete_count = len(get_lifetimes(cycles))
    censored_count = sum(cycle.is_replaced and not cycle.is_complete for cycle in cycles)
    logger.info("Found %d complete and %d censored service cycles", complete_count, censored_count)
    metrics: dict[str, float] = {"lives": complete_count, "censored_lives": censored_count}
    trend = TrendMethod(has_datetime_axis)
    targets = select_validation_targets(cycles)
    if not targets:
        return trend, metrics

    median_duration = float(np.median([target.crossing_time - target.cycle.start_time for target in targets]))
    method: RULMethod
    if method_name == RULMethodName.PAPER:
        time_step = choose_time_step(median_duration, has_datetime_axis)
        method = EnvironmentBootstrapMethod.fit(cycles, time_step)
        metrics |= method.compute_metrics()
        fit_fold = partial(EnvironmentBootstrapMethod.fit, time_step=time_step, predict_unobserved=False)
        forecasts = cross_validate_cycles(cycles, targets, fit_fold)
    else:
        method = WearMethod.fit(cycles, has_datetime_axis)
        forecasts = cross_validate_cycles(cycles, targets, method.refit_fold)
        method = method.calibrate_intervals(forecasts, len(targets))
    if forecasts:
        metrics |= _compute_held_out_metrics(forecasts, targets, trend, median_duration)
    return method, metrics


def _compute_held_out_metrics(
    forecasts: list[HeldOutForecast], targets: list[ValidationTarget], trend: TrendMethod, median_duration: float
) -> dict[str, float]:
    """Return the mean absolute error of the method (`mae`) and of two baselines on the same checkpoints.

    `calendar_mae` is the error of assuming that every filter reaches its threshold after `median_duration`. It is
    omitted with censored targets, whose thresholds are defined by the replacement dates. `baseline_mae` is the error of
    `trend`. Where the trend has no point estimate, it takes the calendar's error or, with censored targets, a tie.
    """
    thresholds = [target.threshold for target in targets]
    is_censored = min(thresholds) < 1
    errors = []
    for forecast in forecasts:
        calendar_rul = max(median_duration - forecast.truncated_cycle.age, 0)
        baseline = trend.predict_distribution(forecast.truncated_cycle)
        substitute_rul = forecast.distribution.rul if is_censored else calendar_rul
        trend_rul = baseline.rul if baseline.has_point_estimate else substitute_rul
        errors.append(np.array([forecast.distribution.rul, trend_rul, calendar_rul]) - forecast.true_rul)
    mae, baseline_mae, calendar_mae = np.abs(errors).mean(axis=0).tolist()
    metrics = {"validated_lives": len(targets), "mae": mae, "baseline_mae": baseline_mae}
    if is_censored:
        return metrics | {"validated_wear": float(np.median(thresholds))}
    return metrics | {"calendar_mae": calendar_mae}
