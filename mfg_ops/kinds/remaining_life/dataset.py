"""A filter group's stored readings and replacements, and the estimator that its config describes."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, Self

import pandas as pd

from mfg_ops import serialization
from mfg_ops.config import FilterGroupConfig
from mfg_ops.pipeline import StepContext
from mfg_ops.rul import FilterLifeModel
from mfg_ops.rul.backtest import BacktestResult, run_backtest
from mfg_ops.rul.readings import UnitReadings
from mfg_ops.rul.sampling import align_tags
from mfg_ops.rul.segmented_fleet import SegmentedFleet
from mfg_ops.rul.subsampling import MAX_TRAINING_READINGS, MIN_TRAINING_UNITS
from mfg_ops.store.database import Database
from mfg_ops.store.repositories.readings import StartDays, count_readings_by_unit, read_readings
from mfg_ops.store.repositories.replacements import list_cleanings, list_replacements
from mfg_ops.store.repositories.versions import load_champion

# A fitted model is usable only while these parameters equal the config keys of the same names.
FITTED_PARAMETER_NAMES = ("limit", "unit", "time", "signal", "environment", "airflow", "rated_airflow", "method")


@dataclass(frozen=True)
class FilterGroupData:
    """The data of the filter group `name` in the store, up to the time `as_of`."""

    store: Database
    name: str
    group: FilterGroupConfig
    as_of: datetime

    @classmethod
    def from_context(cls, context: StepContext) -> Self:
        """Return the data of a step's filter group."""
        return cls(context.store, context.name, context.config.filters[context.name], context.as_of)

    @cached_property
    def reading_counts(self) -> dict[str, int]:
        """The number of readings of each unit."""
        return count_readings_by_unit(self.store, self.name, self.as_of)

    @cached_property
    def replacements(self) -> pd.DataFrame:
        """The logged replacements, with the group's unit and time columns."""
        rows = list_replacements(self.store, self.name, self.as_of)
        return pd.DataFrame(rows, columns=[self.group.unit, self.group.time])

    @cached_property
    def cleanings(self) -> pd.DataFrame:
        """The logged cleanings, with the group's unit and time columns."""
        rows = list_cleanings(self.store, self.name, self.as_of) if self.group.cleanings else []
        return pd.DataFrame(rows, columns=[self.group.unit, self.group.time])

    @cached_property
    def training_fleet(self) -> list[UnitReadings]:
        """The readings of the training units."""
        return self.load_fleet()

    @cached_property
    def segmented_fleet(self) -> SegmentedFleet:
        """The service cycles of the training units, which the trainer and the evaluator share. A unit must exist."""
        return self.create_model().segment_fleet(self.training_fleet, has_datetime_axis=True)

    def load_readings(self, units: list[str], start_days: StartDays | None = None) -> pd.DataFrame:
        """Return the readings of `units`, with one row for each unit and time."""
        readings = read_readings(self.store, self.name, self.group, self.as_of, units, start_days)
        if not self.group.tags:
            return readings
        return align_tags(readings, self.create_model().reading_columns, self.group.stale_after)

    def iter_reading_batches(self, units: list[str], start_days: StartDays | None = None) -> Iterator[pd.DataFrame]:
        """Yield the readings of `units` in batches of whole units, so that memory use does not grow with the fleet."""
        reading_counts = count_readings_by_unit(self.store, self.name, self.as_of, units, start_days)
        batch_count = 1 + sum(reading_counts.values()) // MAX_TRAINING_READINGS
        for batch_index in range(min(batch_count, len(units))):
            yield self.load_readings(units[batch_index::batch_count], start_days)

    def load_fleet(self, units: list[str] | None = None) -> list[UnitReadings]:
        """Return the readings and log entries of each of `units`. The default is the units used for training."""
        readings = self.load_readings(units or self._select_training_units())
        return list(self.create_model().reading_columns.iter_units(readings, self.replacements, self.cleanings))

    def create_model(self) -> FilterLifeModel:
        """Return an unfitted estimator with the parameters of the config."""
        parameters = {name: getattr(self.group, name) for name in FITTED_PARAMETER_NAMES}
        parameters["method"] = self.group.method.value
        unit_limits = {name: unit.limit for name, unit in self.group.units.items() if unit.limit is not None}
        return FilterLifeModel(
            **parameters, max_age=self.group.max_age_days, missing=self.group.missing, unit_limits=unit_limits or None
        )

    def describe_mismatch(self, model: FilterLifeModel) -> str:
        """List the parameters in which `model` differs from the config. The result is empty if it is compatible."""
        actual = model.get_params()
        expected = self.create_model().get_params()
        return ", ".join(
            f"{name} {actual[name]!r} (the config has {expected[name]!r})"
            for name in FITTED_PARAMETER_NAMES
            if actual[name] != expected[name]
        )

    def load_active_model(self, fleet: list[UnitReadings] | None = None) -> tuple[FilterLifeModel, int | None]:
        """Return the model that forecasts use, and its version.

        This is the champion if it is compatible with the config. Otherwise it is a trend model with the version None,
        which is fitted to `fleet` or, by default, to the training units.
        """
        configured_model = self.create_model()
        champion = load_champion(self.store, self.name)
        if champion:
            champion_model = serialization.loads(champion.archive)
            if not self.describe_mismatch(champion_model):
                # `max_age`, `missing` and `unit_limits` follow the config without retraining.
                return champion_model.set_params(**configured_model.get_params()), champion.version
        configured_model.fit_health_indicator(fleet or self.load_fleet(), has_datetime_axis=True)
        return configured_model, None

    def run_backtest(self, **options: Any) -> BacktestResult:
        """Backtest the configured model. `options` are keyword arguments of `mfg_ops.rul.backtest.run_backtest`."""
        group = self.group
        return run_backtest(self.create_model(), self.training_fleet, group.warn_days, group.critical_days, **options)

    def _select_training_units(self) -> list[str]:
        """Return every n-th unit, to stay within `MAX_TRAINING_READINGS` while keeping `MIN_TRAINING_UNITS` units."""
        units = list(self.reading_counts)
        required_stride = 1 + sum(self.reading_counts.values()) // MAX_TRAINING_READINGS
        max_stride = max(len(units) // MIN_TRAINING_UNITS, 1)
        return units[:: min(required_stride, max_stride)]
