"""The config of an anomaly model."""

from datetime import date, datetime, timedelta
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, model_validator

from mfg_ops.config import ConfigSection, ModelConfig, PlantConfig, PromotionMode
from mfg_ops.config.fields import OneOrMore
from mfg_ops.errors import DataError

MAX_FALSE_ALARM_RATE = 0.2  # as in AnomalyDetector, which is too slow to import here


def _validate_time(raw_value: Any) -> str:
    text = str(raw_value)
    try:
        datetime.fromisoformat(text)
    except ValueError:
        raise ValueError("must be a date or a time, such as 2026-03-02 or 2026-03-02T14:30.") from None
    return text


TimeText = Annotated[str, BeforeValidator(_validate_time)]


class PeriodConfig(ConfigSection):
    """A period that includes `start` and `end`. A date is a whole day, and an omitted bound is open."""

    start: TimeText | None = None
    end: TimeText | None = None

    @model_validator(mode="after")
    def _validate_order(self) -> Self:
        start, end = self.get_bounds("UTC")
        if start and end and start > end:
            raise ValueError(f'"start" is {self.start}, which is after "end", {self.end}. Swap them.')
        return self

    def get_bounds(self, timezone: str) -> tuple[datetime | None, datetime | None]:
        """Return the first and the last instant of the period. A time without an offset is in `timezone`."""
        start = _parse_time(self.start, timezone) if self.start else None
        end = _parse_time(self.end, timezone) if self.end else None
        if end and self.end and len(self.end) <= len(date.max.isoformat()):
            end += timedelta(days=1, microseconds=-1)
        return start, end


class AnomalyConfig(ModelConfig):
    """A model without a target, which flags the rows that deviate from a baseline of normal operation."""

    false_alarm_rate: Annotated[float, Field(gt=0, le=MAX_FALSE_ALARM_RATE)] = 0.01
    mode: str | None = None
    baseline: PeriodConfig = PeriodConfig()
    exclude: OneOrMore[PeriodConfig] = ()
    # The promotion rule needs no reviewer, because it accepts only a version that keeps the champion's alarms.
    promotion: PromotionMode = PromotionMode.AUTO

    @model_validator(mode="after")
    def _validate_exclusions(self) -> Self:
        if PeriodConfig() in self.exclude:
            raise ValueError('each period in "exclude" needs "start", "end" or both.')
        return self

    @property
    def mode_columns(self) -> tuple[str, ...]:
        return (self.mode,) if self.mode else ()

    def get_column_references(self) -> dict[str, tuple[str, ...]]:
        return super().get_column_references() | {"mode": self.mode_columns}

    def describe_normal_state(self) -> dict[str, str]:
        """Return the settings that define what is normal, by config key. Changing one starts a new baseline."""
        return {
            "baseline": f"from {self.baseline.start or 'the first row'} to {self.baseline.end or 'the last row'}",
            "mode": self.mode or "none",
        }


def get_anomaly_config(config: PlantConfig, model_name: str) -> AnomalyConfig:
    model = config.models[model_name]
    assert isinstance(model, AnomalyConfig)
    return model


def validate_periods(config: PlantConfig, model_name: str) -> None:
    """Raise DataError if the model has a `baseline` or an `exclude` although its table has no `time`."""
    model = get_anomaly_config(config, model_name)
    if (model.exclude or model.baseline != PeriodConfig()) and not config.tables[model.table].time:
        raise DataError(
            f'models.{model_name}: "baseline" and "exclude" need the time of each row. Set tables.{model.table}.time.'
        )


def _parse_time(text: str, timezone: str) -> datetime:
    time = datetime.fromisoformat(text)
    return time if time.tzinfo else time.replace(tzinfo=ZoneInfo(timezone))
