"""The top level of plant.yaml, and the validation of references between its sections."""

from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Any, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, SerializeAsAny, WithJsonSchema, model_validator

from mfg_ops.config.alerts import AlertsConfig
from mfg_ops.config.base import ConfigSection
from mfg_ops.config.fields import (
    CronExpression,
    DatabaseUrl,
    DurationDays,
    HttpUrl,
    ResourceName,
    TimeZoneName,
    parse_duration_days,
)
from mfg_ops.config.filters import FilterGroupConfig
from mfg_ops.config.models import DEFAULT_KIND, ModelConfig, SupervisedModelConfig
from mfg_ops.config.tables import RelationConfig, TableConfig
from mfg_ops.errors import UsageError, format_suggestion

if TYPE_CHECKING:
    from mfg_ops.kinds import ModelKind

MIN_SCORING_INTERVAL = timedelta(minutes=1)


def _parse_scoring_interval(raw_value: Any) -> timedelta:
    interval = timedelta(days=parse_duration_days(raw_value))
    if str(raw_value).strip()[-1].isdigit() or interval < MIN_SCORING_INTERVAL:
        raise ValueError(f'"{raw_value}" must be at least 1m and have a unit. Write it as in 15m or 1h, or as null.')
    return interval


def _parse_model_entry(raw_entry: Any) -> Any:
    """Validate an entry of `models` with the config class of its kind."""
    from mfg_ops.kinds import get_kind  # The kinds import this package.

    if not isinstance(raw_entry, dict):
        return raw_entry
    try:
        kind = get_kind(str(raw_entry.get("kind") or DEFAULT_KIND))
    except UsageError as error:
        raise ValueError(f"kind: {error}") from None
    if not issubclass(kind.config_class, ModelConfig):
        raise ValueError(f'kind: a model of kind "{kind.name}" belongs under "{kind.section}".')
    return kind.config_class.model_validate(raw_entry)


ModelEntry = Annotated[SerializeAsAny[ModelConfig], BeforeValidator(_parse_model_entry)]
ScoringInterval = Annotated[timedelta, BeforeValidator(_parse_scoring_interval), WithJsonSchema({"type": "string"})]


class PlantConfig(ConfigSection):
    """The config of one plant. A service that has no URL is embedded."""

    source: DatabaseUrl | None = None
    store: DatabaseUrl | None = None
    mlflow: HttpUrl | None = None
    timezone: TimeZoneName = "UTC"
    schedule: CronExpression | None = "0 4 * * *"
    scoring_interval: ScoringInterval | None = Field(default="15m", validate_default=True)
    tables: dict[ResourceName, TableConfig] = Field(default={})
    models: dict[ResourceName, ModelEntry] = Field(default={})
    filters: dict[ResourceName, FilterGroupConfig] = Field(default={})
    alerts: AlertsConfig = AlertsConfig()
    keep_days: DurationDays = 30

    @model_validator(mode="after")
    def _validate_references(self) -> Self:
        problems = []
        for name, model in self.models.items():
            if name in self.filters:
                problems.append(f"models.{name} and filters.{name} would share one registered model. Rename one.")
            if model.table not in self.tables:
                hint = format_suggestion(model.table, self.tables, 'Add it under "tables".')
                problems.append(f'models.{name}.table: there is no table "{model.table}". {hint}')
                continue
            if isinstance(model, SupervisedModelConfig) and model.label_delay and not self.tables[model.table].time:
                problems.append(f'models.{name}.label_delay: table {model.table} has no "time". Set it.')
            reserved_columns = {*self.tables[model.table].non_feature_columns, *model.ignore, *model.group_columns}
            problems += [
                f'models.{name}.target: "{target}" is also a key, time, group or ignored column. Give it one role.'
                for target in model.target_columns
                if target in reserved_columns
            ]
        if problems:
            raise ValueError("\n".join(problems))
        return self

    @property
    def zone(self) -> ZoneInfo:
        """The plant's time zone."""
        return ZoneInfo(self.timezone)

    @property
    def model_names(self) -> list[str]:
        """The names of all registered models: the entries of `models`, then those of `filters`."""
        return [*self.models, *self.filters]

    def format_local_time(self, time: datetime) -> str:
        """Format `time` in the plant's time zone, to the minute."""
        return f"{time.astimezone(self.zone):%Y-%m-%d %H:%M}"

    def get_model_entry(self, model_name: str) -> ModelConfig | FilterGroupConfig:
        """Return the entry of `models` or `filters` that defines the registered model `model_name`."""
        return self.models.get(model_name) or self.filters[model_name]

    def get_model_kind(self, model_name: str) -> ModelKind[Any]:
        """Return the kind of the registered model `model_name`."""
        from mfg_ops.kinds import get_kind  # The kinds import this package.

        return get_kind(self.get_model_entry(model_name).kind)

    def get_relation(self, table_name: str) -> RelationConfig:
        """Return the source table or query of `tables.<table_name>`."""
        table = self.tables[table_name]
        if table.query:
            return RelationConfig(query=table.query)
        return RelationConfig(name=table.from_ or table_name)

    def get_table_models(self, table_name: str) -> dict[str, ModelConfig]:
        """Return the models that are trained on `table_name`, by name."""
        return {name: model for name, model in self.models.items() if model.table == table_name}

    def get_categorical_columns(self, table_name: str) -> set[str]:
        """Return the columns of `table_name` whose values are identifiers or categories, even if they look numeric."""
        table = self.tables[table_name]
        columns = {*table.key, *table.categorical, *table.ignore}
        for model in self.get_table_models(table_name).values():
            columns.update(model.categorical_columns)
        return columns - {table.time}

    def list_column_references(self, table_name: str) -> list[tuple[str, str]]:
        """Return (config key path, column name) for each reference to a column of `table_name`."""
        sections: dict[str, TableConfig | ModelConfig] = {f"tables.{table_name}": self.tables[table_name]}
        sections |= {f"models.{name}": model for name, model in self.get_table_models(table_name).items()}
        return [
            (f"{section_path}.{key}", column)
            for section_path, section in sections.items()
            for key, columns in section.get_column_references().items()
            for column in columns
            if column
        ]
