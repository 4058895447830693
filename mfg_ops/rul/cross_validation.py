"""Cross-validation of a remaining useful life (RUL) method over finished service cycles."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mfg_ops.rul.base import RULMethod
from mfg_ops.rul.cycles import ServiceCycle, select_complete_cycles
from mfg_ops.rul.distribution import RULDistribution

logger = logging.getLogger(__name__)

FOLD_COUNT = 4
MIN_VALIDATION_CYCLES = 2
# The forecasts of one cycle are strongly correlated, so a few checkpoints per cycle suffice. Their number is reduced
# to stay within MAX_FORECASTS_PER_FOLD, but each third of a cycle has at least one.
MIN_CHECKPOINT_COUNT = 3
MAX_CHECKPOINT_COUNT = 6
MAX_FORECASTS_PER_FOLD = 50
MAX_EVALUATED_CYCLES_PER_FOLD = 33

# The threshold of a censored cycle is its wear at this fraction of its age. An isotonic fit is biased at its very end.
THRESHOLD_AGE_FRACTION = 0.95
# A censored cycle whose wear rose by less than this has no usable threshold.
MIN_THRESHOLD_RISE = 0.02


@dataclass(frozen=True)
class ValidationTarget:
    """A service cycle, and a wear level `threshold` that it is known to have reached at `crossing_time`."""

    cycle: ServiceCycle
    threshold: float
    crossing_time: float


@dataclass(frozen=True)
class HeldOutForecast:
    """A forecast of the time to `truncated_cycle.limit_wear`, by a method that was fitted without that cycle.

    `cycle_index` is the same for all forecasts of one cycle.
    """

    cycle_index: int
    truncated_cycle: ServiceCycle
    true_rul: float
    distribution: RULDistribution


def is_mostly_complete(cycles: list[ServiceCycle]) -> bool:
    """Return whether the complete cycles represent the fleet: they are at least as many as the censored ones.

    If most filters are replaced early, the few that reach the limit are the fastest, and are a biased sample.
    """
    censored_count = sum(_find_censored_target(cycle) is not None for cycle in cycles)
    return len(select_complete_cycles(cycles)) >= max(censored_count, 1)


def select_validation_targets(cycles: list[ServiceCycle]) -> list[ValidationTarget]:
    """Return the known outcomes against which forecasts are scored.

    A complete cycle has the limit as its threshold. Unless `is_mostly_complete(cycles)`, each censored cycle is also
    used, with the wear that it reached shortly before its replacement. One threshold for all cycles would exclude the
    filters that wear slowly.
    """
    uses_censored_cycles = not is_mostly_complete(cycles)
    targets = []
    for cycle in cycles:
        if cycle.is_complete:
            targets.append(ValidationTarget(cycle, 1.0, cycle.failure_time))
        elif uses_censored_cycles and (target := _find_censored_target(cycle)):
            targets.append(target)
    return targets


def cross_validate_cycles(
    cycles: list[ServiceCycle], targets: list[ValidationTarget], fit_method: Callable[[list[ServiceCycle]], RULMethod]
) -> list[HeldOutForecast]:
    """Forecast each of `targets` at evenly spaced times, by k-fold cross-validation.

    The result is empty with fewer than `MIN_VALIDATION_CYCLES` targets. The other `cycles` are in every training set.
    Unlike the backtest, this function truncates cycles that were segmented on the whole history, so it measures the
    error of the method without that of replacement detection.
    """
    if len(targets) < MIN_VALIDATION_CYCLES:
        return []
    fold_count = min(FOLD_COUNT, len(targets))
    rng = np.random.default_rng(0)
    forecasts = []
    for fold_index in range(fold_count):
        logger.info("Cross-validating the RUL method: fold %d of %d", fold_index + 1, fold_count)
        test_targets = targets[fold_index::fold_count]
        excluded_cycles = {target.cycle for target in test_targets}
        method = fit_method([cycle for cycle in cycles if cycle not in excluded_cycles])
        test_targets = test_targets[-MAX_EVALUATED_CYCLES_PER_FOLD:]
        checkpoint_count = np.clip(
            MAX_FORECASTS_PER_FOLD // len(test_targets), MIN_CHECKPOINT_COUNT, MAX_CHECKPOINT_COUNT
        )
        for target in test_targets:
            cycle = replace(target.cycle, limit_wear=target.threshold)
            duration = target.crossing_time - cycle.start_time
            for fraction in (np.arange(checkpoint_count) + rng.random()) / checkpoint_count:
                truncated_cycle = cycle.truncate(cycle.start_time + fraction * duration)
                if truncated_cycle.has_valid_samples:
                    true_rul = target.crossing_time - truncated_cycle.time[-1]
                    distribution = method.predict_distribution(truncated_cycle)
                    forecasts.append(HeldOutForecast(targets.index(target), truncated_cycle, true_rul, distribution))
    return forecasts


def _find_censored_target(cycle: ServiceCycle) -> ValidationTarget | None:
    """Return the target of a filter that was observed from new, wore measurably and was replaced below the limit."""
    if not cycle.is_replaced or not cycle.is_observed_from_install or cycle.is_complete:
        return None
    curve = cycle.monotone_wear_curve
    crossing_time = min(cycle.start_time + THRESHOLD_AGE_FRACTION * cycle.age, float(curve.time[-1]))
    threshold = float(np.interp(crossing_time, curve.time, curve.wear))
    if threshold < max(cycle.initial_wear, 0) + MIN_THRESHOLD_RISE:
        return None
    return ValidationTarget(cycle, threshold, crossing_time)
