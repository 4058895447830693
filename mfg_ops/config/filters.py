"""The `filters` section of plant.yaml."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, model_validator

from mfg_ops.config.base import ConfigSection
from mfg_ops.config.fields import DurationDays, OneOrMore, PromotionMode, Sentinels, TimeZoneOverride, allow_shorthand
from mfg_ops.config.historian import HistorianConfig, expand_historian_keys
from mfg_ops.config.planning import FilterCostsConfig, LeadTimeDays, PlannedStops
from mfg_ops.config.tables import RelationConfig
from mfg_ops.names import RULMethodName


class TableOrQueryConfig(ConfigSection):
    """A section whose rows come from either a table or a query."""

    table: str | None = None
    query: str | None = None

    @model_validator(mode="after")
    def _validate_single_source(self) -> Self:
        if bool(self.table) == bool(self.query):
            raise ValueError('set either "table" or "query", to define the source of the rows.')
        return self

    @property
    def relation(self) -> RelationConfig:
        """The table or query that the rows come from."""
        return RelationConfig(name=self.table, query=self.query)


class ReplacementLogConfig(TableOrQueryConfig):
    """A table of filter replacements or cleanings."""

    unit: str | None = None
    time: str | None = None
    timezone: TimeZoneOverride = None


class TagsConfig(ConfigSection):
    """The layout of a historian table, which has one row for each tag and time."""

    tag: str
    value: str
    pattern: str | None = None  # Such as "{unit}.{name}", for a table with no unit column.
    units: dict[str, dict[str, str]] = Field(default={})  # Or {unit: {measured column: tag}}.

    @model_validator(mode="after")
    def _validate_pattern(self) -> Self:
        if self.pattern and (self.units or self.pattern.count("{unit}") != 1 or self.pattern.count("{name}") != 1):
            raise ValueError('set either "units", or a "pattern" that contains {unit} and {name} once each.')
        return self

    @property
    def identifies_units(self) -> bool:
        """Whether the tag determines the unit, so that the table needs no unit column."""
        return bool(self.pattern or self.units)


class UnitConfig(ConfigSection):
    """The settings of one unit. `area` and `asset_id` identify it in alerts and listings."""

    limit: float | None = None
    area: str | None = None
    asset_id: str | None = None


DEFAULT_UNIT_CONFIG = UnitConfig()


class FilterGroupConfig(TableOrQueryConfig):
    """A group of filters of one type, whose readings are in one table."""

    kind: ClassVar[str] = "remaining_life"

    unit: str
    time: str
    signal: str
    limit: float
    timezone: TimeZoneOverride = None
    historian: Annotated[HistorianConfig | None, allow_shorthand("kind")] = None
    tags: TagsConfig | None = None
    airflow: str | None = None
    rated_airflow: Annotated[float, Field(gt=0)] | None = None
    environment: Annotated[OneOrMore[str], Field(max_length=20)] = ()
    missing: Sentinels = ()
    replacements: Annotated[ReplacementLogConfig | None, allow_shorthand("table")] = None
    cleanings: Annotated[ReplacementLogConfig | None, allow_shorthand("table")] = None
    units: dict[str, UnitConfig] = Field(default={})
    method: RULMethodName = RULMethodName.WEAR
    max_age_days: DurationDays | None = None
    warn_days: DurationDays = 30
    critical_days: DurationDays = 7
    stale_after: DurationDays = 2
    lead_time_days: LeadTimeDays | None = None
    planned_stops: PlannedStops = None
    costs: FilterCostsConfig | None = None
    retired: OneOrMore[str] = ()
    readings_per_task: Annotated[int, Field(gt=0)] = 10_000_000
    promotion: PromotionMode = PromotionMode.REVIEW

    @model_validator(mode="before")
    @classmethod
    def _set_implied_keys(cls, raw_section: Any) -> Any:
        """Fill in the keys that `historian` replaces, and make `unit` optional if the tags identify the units."""
        if isinstance(raw_section, dict) and raw_section.get("historian"):
            raw_section = expand_historian_keys(raw_section)
        tags = raw_section.get("tags") if isinstance(raw_section, dict) else None
        if isinstance(tags, dict) and tags.keys() & {"pattern", "units"}:
            return {"unit": "unit"} | raw_section
        return raw_section

    @model_validator(mode="after")
    def _validate_single_source(self) -> Self:
        if [bool(self.table), bool(self.query), bool(self.historian)].count(True) != 1:
            raise ValueError('set either "table", "query" or "historian", to define the source of the rows.')
        return self

    @model_validator(mode="after")
    def _validate_unit_tags(self) -> Self:
        tags_by_unit = self.tags.units if self.tags else {}
        for unit, tags_by_column in tags_by_unit.items():
            if self.signal not in tags_by_column or tags_by_column.keys() - set(self.measured_columns):
                raise ValueError(
                    f"tags.units.{unit}: set the tag of {self.signal}. "
                    f"The allowed keys are {', '.join(self.measured_columns)}."
                )
        return self

    @model_validator(mode="after")
    def _validate_columns(self) -> Self:
        if self.rated_airflow and not self.airflow:
            raise ValueError('"rated_airflow" needs "airflow", the column of airflow readings.')
        if isinstance(self.missing, dict):
            unknown_columns = self.missing.keys() - set(self.measured_columns)
            if unknown_columns:
                raise ValueError(
                    f'missing: "{min(unknown_columns)}" is not the signal, the airflow or an environment column.'
                )
        columns = [self.unit, self.time, *self.measured_columns]
        if len(set(columns)) < len(columns):
            raise ValueError('"unit", "time", "signal", "airflow" and "environment" must name different columns.')
        return self

    @model_validator(mode="after")
    def _validate_alert_thresholds(self) -> Self:
        if self.critical_days > self.warn_days:
            raise ValueError(
                f"critical_days ({self.critical_days:g}) is above warn_days ({self.warn_days:g}). "
                "A warning must come first."
            )
        return self

    def get_unit(self, unit: str) -> UnitConfig:
        """Return the settings of `unit`, which are empty if `units` does not list it."""
        return self.units.get(unit, DEFAULT_UNIT_CONFIG)

    def get_limit(self, unit: str) -> float:
        """Return the limit of `unit`, which is the group's unless `units` overrides it."""
        limit = self.get_unit(unit).limit
        return self.limit if limit is None else limit

    @property
    def reading_key(self) -> tuple[str, ...]:
        """The columns that uniquely identify a row of the source table."""
        if not self.tags:
            return self.unit, self.time
        if self.tags.identifies_units:
            return self.tags.tag, self.time
        return self.unit, self.tags.tag, self.time

    @property
    def measured_columns(self) -> tuple[str, ...]:
        """The signal, airflow and environment columns."""
        airflow_columns = [self.airflow] if self.airflow else []
        return (self.signal, *airflow_columns, *self.environment)
