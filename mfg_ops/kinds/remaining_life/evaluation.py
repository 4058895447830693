"""The comparison of remaining useful life (RUL) models on the service cycles that ended after both were trained."""

from functools import cached_property
from typing import Any

import numpy as np

from mfg_ops.evaluation.comparison import Comparison, compare_rul_errors
from mfg_ops.kinds.remaining_life.dataset import FilterGroupData
from mfg_ops.lifecycle.evaluator import EvaluatedVersion, ModelEvaluator
from mfg_ops.rul.backtest import CompletedCycle, compute_forecast_errors, find_completed_cycles
from mfg_ops.rul.readings import to_epoch_days

MAX_COMPARED_CYCLES = 100  # The most recent cycles are used.


class RULEvaluator(ModelEvaluator):
    """Compares versions by the mean absolute error of their forecasts."""

    def __init__(self, data: FilterGroupData) -> None:
        self.data = data

    @cached_property
    def completed_cycles(self) -> list[CompletedCycle]:
        """The service cycles of the training units that have a known outcome, in order of that time."""
        return find_completed_cycles(self.data.segmented_fleet)

    def get_cache_key(self) -> Any:
        return len(self.completed_cycles), self.data.create_model().get_params()

    def describe_incompatibility(self, version: EvaluatedVersion) -> str:
        return self.data.describe_mismatch(version.estimator)

    def compare_versions(
        self, champion: EvaluatedVersion, challenger: EvaluatedVersion, alpha: float
    ) -> Comparison | None:
        training_cutoff = to_epoch_days([champion.metadata.as_of, challenger.metadata.as_of]).max()
        cycles = [cycle for cycle in self.completed_cycles if cycle.failure_time > training_cutoff]
        cycles = cycles[-MAX_COMPARED_CYCLES:]
        if not cycles:
            return None

        champion_errors = compute_forecast_errors(champion.estimator, cycles)
        challenger_errors = compute_forecast_errors(challenger.estimator, cycles)
        has_both_forecasts = np.isfinite(champion_errors["error"]) & np.isfinite(challenger_errors["error"])
        if not has_both_forecasts.any():
            return None
        champion_errors = champion_errors[has_both_forecasts]
        challenger_errors = challenger_errors[has_both_forecasts]
        return compare_rul_errors(
            champion_errors["error"].to_numpy(),
            challenger_errors["error"].to_numpy(),
            champion_errors["cycle"].to_numpy(),
            champion_errors["life_fraction"].to_numpy(),
            alpha,
        )
