"""The `tables` section of plant.yaml."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from mfg_ops.config.base import ConfigSection
from mfg_ops.config.fields import Bounds, OneOrMore, ResourceName, Sentinels, TimeZoneOverride
from mfg_ops.config.sensors import SensorConfig
from mfg_ops.names import ROW_ID_COLUMN, ImputerName


class RelationConfig(ConfigSection):
    """A source of rows: the name of a table or view, or a SELECT query."""

    name: str | None = None
    query: str | None = None


class TableConfig(ConfigSection):
    """A table of records, such as lab results or inspections."""

    key: Annotated[OneOrMore[str], Field(min_length=1)]
    from_: str | None = Field(None, alias="from")
    query: str | None = None
    time: str | None = None
    timezone: TimeZoneOverride = None
    categorical: OneOrMore[str] = ()
    ignore: OneOrMore[str] = ()
    never_fill: OneOrMore[str] = ()
    missing: Sentinels = ()
    bounds: dict[str, Bounds] = Field(default={})
    impute: ImputerName = ImputerName.AUTO
    # The default is omitted from model_dump(), because fingerprints are digests of that dump.
    sensors: dict[ResourceName, SensorConfig] = Field(default={}, exclude_if=lambda sensors: not sensors)

    @model_validator(mode="after")
    def _validate_single_source(self) -> Self:
        if self.from_ and self.query:
            raise ValueError('"from" and "query" both define the source of the rows. Keep one.')
        return self

    @model_validator(mode="after")
    def _validate_sensor_times(self) -> Self:
        for name, sensor in self.sensors.items():
            if sensor.needs_timestamps and not self.time:
                raise ValueError(
                    f'sensors.{name}: "windows", "start", "delay" and "max_gap" need the time of a record. Set the '
                    'table\'s "time".'
                )
        return self

    @property
    def non_feature_columns(self) -> set[str]:
        """The key, time, row number and ignored columns, which no model or imputer uses as features."""
        columns = {*self.key, *self.ignore, ROW_ID_COLUMN}
        if self.time:
            columns.add(self.time)
        return columns

    def is_window_feature(self, column: str) -> bool:
        """Return whether `column` is named like a feature of one of `sensors`."""
        return column.startswith(tuple(f"{name}." for name in self.sensors))

    def get_text_sentinels(self, column: str) -> list[str]:
        """Return the `missing` sentinels of `column` in lower case. They take precedence over a meaning such as ND."""
        sentinels = self.missing.get(column, ()) if isinstance(self.missing, dict) else self.missing
        return [sentinel.strip().lower() for sentinel in sentinels]

    def get_column_references(self) -> dict[str, tuple[str, ...]]:
        """Return the column names that each config key refers to."""
        references = {
            "key": self.key,
            "time": (self.time,) if self.time else (),
            "categorical": self.categorical,
            "ignore": self.ignore,
            "never_fill": self.never_fill,
            "bounds": tuple(self.bounds),
            "missing": tuple(self.missing) if isinstance(self.missing, dict) else (),
        }
        for name, sensor in self.sensors.items():
            references[f"sensors.{name}.join"] = tuple(sensor.join)
            references[f"sensors.{name}.start"] = (sensor.start,) if sensor.start else ()
        return references
